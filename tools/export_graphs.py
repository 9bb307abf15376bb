"""Writes the compact architecture's ONNX graphs into the package. Run it after a change to the torch code."""

from goalflow_ros.model.compact.backend import GRAPH_DIRECTORY
from goalflow_ros.training.compact_graphs import export_compact_graphs

if __name__ == "__main__":
    GRAPH_DIRECTORY.mkdir(exist_ok=True)
    export_compact_graphs(GRAPH_DIRECTORY)
