"""Export of the compact architecture to ONNX graphs without weights, which `model/compact/backend.py` runs."""

from pathlib import Path
from typing import Any, Final

import torch
from onnxscript import ir, optimizer

from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Arrays, Stage
from goalflow_ros.model.compact.backend import MANIFEST_FILE, SAMPLER_DIMENSIONS, GraphManifest
from goalflow_ros.model.files import WEIGHTS_FILE
from goalflow_ros.model.folder import load_model
from goalflow_ros.model.migrations import export_state_dict, find_stored_key
from goalflow_ros.model.network import Network
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.training.example_inputs import create_example_inputs
from goalflow_ros.training.export import trace_stage
from goalflow_ros.training.traced_sources import compute_source_sha256

MODULE_PREFIX: Final = "network."


def export_compact_graphs(output_directory: Path) -> None:
    """Write one graph per stage and their manifest, for the shipped model's settings and vocabulary size."""
    model = load_model("compact")
    settings = model.card.apply_settings(ModelSettings(device="cpu"))
    exporter = _GraphExporter(model.network, output_directory)
    generator = GoalFlowGenerator(model.network, settings, backend=exporter)
    generator.generate_candidates(*create_example_inputs())
    lane_detector = generator.create_lane_detector()
    assert lane_detector is not None
    lane_detector.warm_up()
    manifest = GraphManifest(
        source_sha256=compute_source_sha256(),
        settings=settings.model_dump(include={"topk", "infer_steps"}),
        vocabulary_size=len(generator.vocabulary),
        weight_shapes={key: tuple(tensor.shape) for key, tensor in export_state_dict(model.network).items()},
        initializers=exporter.initializers,
    )
    (output_directory / MANIFEST_FILE).write_text(manifest.model_dump_json() + "\n")


class _GraphExporter:
    """A backend that traces each stage and returns zeros. The sampler has dynamic axes, so it is traced once."""

    device_name = "cpu"
    needs_warm_up = False

    def __init__(self, network: Network, output_directory: Path) -> None:
        self.initializers: dict[str, list[str]] = {}
        self._network, self._output_directory = network, output_directory

    def prepare_network(self, network: Any, settings: ModelSettings) -> None:
        """Do nothing: the initializers must remain the stored tensors."""

    def run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        graph_name, dynamic_axes = name.partition("_")[0], None
        if graph_name == "sampler":
            goal_count, candidate_count = map(torch.export.Dim, SAMPLER_DIMENSIONS)
            dynamic_axes = {"goals": {0: goal_count}, "guided": {0: goal_count}, "initial_states": {0: candidate_count}}
        program, outputs = trace_stage(self._network, stage, inputs, dynamic_axes, optimize=False)
        graph = program.model.graph
        if graph_name == "sampler":
            _rename_dimensions(graph)
        self.initializers[graph_name] = self._optimize_and_remove_weights(program.model)
        for value in (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)):
            value.metadata_props.clear()
        graph.metadata_props.clear()
        ir.save(program.model, self._output_directory / f"{graph_name}.onnx")
        return outputs

    def _optimize_and_remove_weights(self, model: ir.Model) -> list[str]:
        """Make the network's tensors external initializers under their stored keys, and return the keys."""
        graph = model.graph
        weights = [value for name, value in graph.initializers.items() if name.startswith(MODULE_PREFIX)]
        for value in weights:  # the optimizer does not fold the values of inputs into the graph
            del graph.initializers[str(value.name)]
            value.const_value = None
            graph.inputs.append(value)
        optimizer.optimize(model)
        keys = []
        for value in weights:
            graph.inputs.remove(value)
            if value.uses():
                assert value.dtype is not None and value.shape is not None
                value.name = key = find_stored_key(self._network, str(value.name).removeprefix(MODULE_PREFIX))
                value.const_value = ir.ExternalTensor(
                    WEIGHTS_FILE, None, None, value.dtype, shape=value.shape, name=key
                )
                graph.register_initializer(value)
                keys.append(key)
        return keys


def _rename_dimensions(graph: ir.Graph) -> None:
    """Replace the exporter's symbols for the sampler's dynamic axes by SAMPLER_DIMENSIONS."""
    shapes = {value.name: value.shape for value in graph.inputs if value.shape is not None}
    names = dict(zip((shapes["goals"][0], shapes["initial_states"][0]), SAMPLER_DIMENSIONS, strict=True))
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if value.shape is not None:
            value.shape = ir.Shape([names.get(size, size) for size in value.shape])
