"""The reference for tests of the ONNX backends."""

from unittest.mock import patch

from goalflow_ros.planning.factory import create_planner


def create_torch_planner(settings):
    """Return a planner whose compact model runs in torch."""
    with patch("goalflow_ros.model.runtime.load_compact_graphs", return_value=None):
        return create_planner(settings)
