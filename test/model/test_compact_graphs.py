"""The packaged ONNX graphs, which run any compact model on a CPU."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from torch_planner import create_torch_planner

from goalflow_ros.benchmarks.frame_sources import create_rig, open_frame_source
from goalflow_ros.config import Settings
from goalflow_ros.model import device_name
from goalflow_ros.model.compact.backend import GRAPH_DIRECTORY, CompactBackend, read_manifest
from goalflow_ros.model.compact.network import CompactNetwork
from goalflow_ros.model.folder import load_model, save_model
from goalflow_ros.model.inference import TorchBackend
from goalflow_ros.model.migrations import export_state_dict
from goalflow_ros.model.runtime import load_runtime
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.training.example_inputs import create_example_inputs
from goalflow_ros.training.traced_sources import compute_source_sha256

TOLERANCE = 1e-3  # of goal scores, and of poses in m and rad


@pytest.fixture(scope="module")
def frames():
    with open_frame_source("synthetic street", 0, create_rig(320, 30_000), Settings()) as frame_source:
        return list(islice(frame_source.frames, 4))


@pytest.fixture(scope="module")
def generator_inputs(frames):
    """The generator's arguments in the planner's cycles."""
    inputs, generate_candidates = [], GoalFlowGenerator.generate_candidates

    def record_inputs(generator, *arguments):
        inputs.append(arguments)
        return generate_candidates(generator, *arguments)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(GoalFlowGenerator, "generate_candidates", record_inputs)
        planner = create_planner(Settings(device="cpu"))
        for frame in frames:
            planner.compute_plan(frame)
    return [inputs[0], inputs[-1], create_example_inputs()]


def assert_graphs_match_torch(settings, generator_inputs):
    runtime = load_runtime(settings)
    settings = runtime.card.apply_settings(settings)
    assert isinstance(runtime.backend, CompactBackend)
    generator = GoalFlowGenerator(runtime.frontend, settings, backend=runtime.backend)
    reference = GoalFlowGenerator(load_model(settings.model).network, settings)
    for inputs in generator_inputs:
        actual, expected = generator.generate_candidates(*inputs), reference.generate_candidates(*inputs)
        for name in ("goal_scores", "goal_point", "candidates"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=TOLERANCE, err_msg=name)
        if expected.shadow is not None:
            np.testing.assert_allclose(actual.shadow, expected.shadow, atol=TOLERANCE)
        # Min-max normalization over nearly equal candidates amplifies rounding errors.
        np.testing.assert_allclose(actual.costs, expected.costs, atol=0.02 if settings.ep_score_weight else TOLERANCE)
        actual, expected = generator.generate_alternatives(expected), reference.generate_alternatives(expected)
        np.testing.assert_allclose(actual.candidates, expected.candidates, atol=TOLERANCE)


def test_graphs_are_up_to_date():
    manifest, model = read_manifest(), load_model("compact")
    assert manifest.source_sha256 == compute_source_sha256(), "run tools/export_graphs.py"
    assert manifest.weight_shapes == {key: tensor.shape for key, tensor in export_state_dict(model.network).items()}
    assert manifest.settings.items() <= model.card.settings.items()


def test_graphs_contain_no_weights_and_no_paths():
    paths = sorted(GRAPH_DIRECTORY.glob("*.onnx"))
    assert [path.stem for path in paths] == ["encoder", "lanes", "sampler"]
    for path in paths:
        assert path.stat().st_size < 100_000
        assert b".py" not in path.read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"theta": 1.0, "alpha": 1.0, "seed": 7, "test_scale": 0.3, "ep_score_weight": 0.0, "fusion": "none"},
        {"anchor_size": 1, "ep_point_weight": 0.2},
        {"anchor_size": 37, "use_nearest": False},
    ],
)
def test_shipped_model_matches_torch(generator_inputs, changes):
    assert_graphs_match_torch(Settings(device="cpu", **changes), generator_inputs)


def test_other_weights_match_torch(generator_inputs, tmp_path):
    """Every weight differs from the shipped one, so a value that the export folded into a graph would show."""
    model, generator = load_model("compact"), torch.Generator().manual_seed(0)
    for tensor in (*model.network.state_dict().values(), model.network.vocabulary):
        if tensor.is_floating_point():
            tensor += 0.01 * torch.rand(tensor.shape, generator=generator) * (tensor.abs() + 0.1)
    save_model(tmp_path, model.network, model.card)
    assert_graphs_match_torch(Settings(model=str(tmp_path), device="cpu"), generator_inputs)


def test_planner_matches_torch_without_route_and_is_repeatable(frames):
    settings = Settings(device="cpu")
    planners = create_planner(settings), create_planner(settings), create_torch_planner(settings)
    for frame in frames:
        actual, repeated, expected = (planner.compute_plan(frame).debug_info for planner in planners)
        np.testing.assert_array_equal(actual.candidates, repeated.candidates)
        np.testing.assert_allclose(actual.detected_lane, expected.detected_lane, atol=0.02)
        np.testing.assert_allclose(actual.candidates[0], expected.candidates[0], atol=0.05)


@pytest.mark.parametrize("changes", [{"topk": 5}, {"infer_steps": 3}, {"precision": "bf16"}])
def test_settings_that_are_graph_constants_select_torch(changes):
    assert isinstance(load_runtime(Settings(device="cpu", **changes)).backend, TorchBackend)


def test_other_vocabulary_size_selects_torch(tmp_path):
    save_model(tmp_path, CompactNetwork(torch.rand(64, 3), True), load_model("compact").card)
    assert isinstance(load_runtime(Settings(model=str(tmp_path), device="cpu")).backend, TorchBackend)


@pytest.mark.parametrize(("library", "expected"), [("libm.so.6", "cuda:0"), ("libmissing.so", "cpu")])
def test_auto_device_queries_torch_only_with_driver(library, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(device_name, "CUDA_DRIVER_LIBRARY", library)
    monkeypatch.setattr(device_name, "ROCM_DEVICE_PATH", tmp_path / "missing")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert device_name.resolve_device_name("auto") == expected


def test_planner_runs_without_importing_torch():
    code = (
        "import sys, goalflow_ros.benchmarks.cycle, goalflow_ros as api;"
        "api.create_planner(api.load_settings(overrides={'device': 'cpu'})).warm_up();"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
