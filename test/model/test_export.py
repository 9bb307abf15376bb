"""`goalflow export`, and exported models under ONNX Runtime on a CPU."""

import json
import shutil
import zlib
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from torch_planner import create_torch_planner
from typer.testing import CliRunner

from goalflow_ros.benchmarks.frame_sources import create_rig, open_frame_source
from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.model import onnx_backend
from goalflow_ros.model.camera_rig import summarize_rig
from goalflow_ros.model.card import ModelCard
from goalflow_ros.model.files import SHIPPED_MODEL_DIRECTORY
from goalflow_ros.model.folder import load_model, save_model
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.model.released import backbone, decoders, denoiser
from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.network import ReleasedNetwork
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")

STEP_COUNT = 2  # the export time is proportional to it
POSE_TOLERANCE = 1e-3  # m and rad


def run_export(*arguments):
    return json.loads(
        CliRunner().invoke(app, ["export", *map(str, arguments), "--json"], catch_exceptions=False).stdout
    )


def create_generator(directory, **changes):
    model = load_model(directory, allow_exported=True)
    settings = model.card.apply_settings(Settings(**{"device": "cpu", "infer_steps": STEP_COUNT, **changes}))
    return GoalFlowGenerator(model.network, settings, backend=model.create_backend(settings))


@pytest.fixture(scope="module")
def exported_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported") / "compact"
    assert run_export("--out", directory, "--set", f"infer_steps={STEP_COUNT}")["settings"]["precision"] == "fp32"
    return directory


@pytest.mark.parametrize(
    "changes",
    [{}, {"theta": 1.0, "alpha": 1.0, "seed": 7, "test_scale": 0.3, "ep_score_weight": 0.0, "fusion": "none"}],
)
def test_exported_compact_matches_torch(exported_directory, seeded_inputs, changes):
    exported, reference = create_generator(exported_directory, **changes), create_generator("compact", **changes)
    for seed in (11, 12):
        inputs = seeded_inputs(seed)
        actual, expected = exported.generate_candidates(*inputs), reference.generate_candidates(*inputs)
        np.testing.assert_allclose(actual.goal_scores, expected.goal_scores, atol=1e-3)
        np.testing.assert_allclose(actual.candidates, expected.candidates, atol=POSE_TOLERANCE)
        actual, expected = exported.generate_alternatives(actual), reference.generate_alternatives(expected)
        np.testing.assert_allclose(actual.candidates, expected.candidates, atol=POSE_TOLERANCE)


class RandomCheckpointReader(CheckpointReader):
    """Supplies seeded weights for any key, scaled so that activations stay near unit variance."""

    def read_tensor(self, name, *shape):
        generator = torch.Generator().manual_seed(zlib.crc32((self.prefix + name).encode()))
        values = 2 * torch.rand(shape, generator=generator) - 1
        if len(shape) > 1:
            return values * (3 / values[0].numel()) ** 0.5
        return 0.1 * values + (name in ("weight", "running_var"))


@pytest.mark.parametrize(
    ("device", "precision", "tolerance"),
    [("cpu", "fp32", 1e-3), pytest.param("auto", "fp16", 0.2, marks=pytest.mark.slow)],
)
def test_exported_shallow_released_matches_torch(seeded_inputs, tmp_path, monkeypatch, device, precision, tolerance):
    """Every layer type with fewer repetitions. The full depth is a slow test in test_released.py."""
    monkeypatch.setattr(
        backbone, "IMAGE_STAGES", {2: (1, 128, 8, 16), 3: (2, 16, 8, 32), 4: (1, 32, 8, 48), 5: (1, 48, 8, 1024)}
    )
    monkeypatch.setattr(backbone, "LIDAR_LAYERS", [(1, *widths) for _, *widths in backbone.LIDAR_LAYERS])
    monkeypatch.setattr(backbone, "FUSION_BLOCK_COUNT", 1)
    monkeypatch.setattr(decoders, "DECODER_LAYER_COUNT", 2)  # the goal scorer's first layer differs from the others
    monkeypatch.setattr(denoiser, "LAYER_COUNT", 2)
    vocabulary = torch.rand(1100, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([40.0, 4.0, 0.1])
    network = ReleasedNetwork(vocabulary, "backbone", RandomCheckpointReader(), RandomCheckpointReader())
    settings = {"anchor_size": 4, "infer_steps": 1}
    card = ModelCard(
        architecture="released", options={"shared": "backbone"}, settings=settings, rig=summarize_rig(NUPLAN_RIG)
    )
    save_model(tmp_path / "model", network, card)
    summary = run_export("--model", tmp_path / "model", "--out", tmp_path / "exported", "--device", device)
    assert summary["settings"]["precision"] == precision

    frame, world, navigation_target = seeded_inputs(11)
    # A fixed goal point, which rounding errors in the goal scores cannot change.
    inputs = frame, world, replace(navigation_target, max_goal_distance=0.0, braking_goal_point=np.array([20.0, 1.0]))
    actual, expected = (
        create_generator(tmp_path / name, infer_steps=1).generate_candidates(*inputs) for name in ("exported", "model")
    )

    np.testing.assert_allclose(actual.goal_scores, expected.goal_scores, atol=tolerance)
    np.testing.assert_allclose(actual.candidates, expected.candidates, atol=tolerance)
    np.testing.assert_allclose(actual.shadow, expected.shadow, atol=tolerance)
    for name, values in expected.extras.items():
        np.testing.assert_allclose(actual.extras[name], values, atol=tolerance)


def test_planner_with_exported_model_matches_torch_without_route(exported_directory):
    exported = create_planner(Settings(model=str(exported_directory), device="cpu"))
    reference = create_torch_planner(Settings(device="cpu", infer_steps=STEP_COUNT))
    with open_frame_source("synthetic street", 0, create_rig(320, 30_000), Settings()) as frame_source:
        for frame in islice(frame_source.frames, 4):
            actual, expected = exported.compute_plan(frame).debug_info, reference.compute_plan(frame).debug_info
            np.testing.assert_allclose(actual.detected_lane, expected.detected_lane, atol=0.02)
            np.testing.assert_allclose(actual.candidates[0], expected.candidates[0], atol=0.05)


def test_exported_graphs_have_fixed_shapes_standard_operators_and_no_paths(exported_directory):
    paths = sorted(exported_directory.glob("*.onnx"))
    assert [path.stem for path in paths] == ["encoder", "lanes", "sampler_10x2", "sampler_1x128", "sampler_2x128"]
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
        graph = onnx.load(path).graph
        shapes = [value.type.tensor_type.shape for value in (*graph.input, *graph.output)]
        assert all(dimension.dim_value for shape in shapes for dimension in shape.dim)
        assert {node.domain for node in graph.node} == {""}
        assert str(SHIPPED_MODEL_DIRECTORY.parent.parent).encode() not in path.read_bytes()


def test_exported_model_rejects_other_shapes_and_training(exported_directory):
    with pytest.raises(GoalflowError, match="anchor_size is 64, but the model was exported with anchor_size=128"):
        create_generator(exported_directory, anchor_size=64)
    with pytest.raises(GoalflowError, match=r"is an exported model, which has no weights\.safetensors"):
        load_model(exported_directory)
    assert create_generator(exported_directory, precision="auto", anchor_size=128).settings.precision == "fp32"


def test_corrupt_graph_is_rejected(exported_directory, tmp_path):
    directory = shutil.copytree(exported_directory, tmp_path / "model")
    (directory / "lanes.onnx").write_bytes(b"truncated")
    with pytest.raises(GoalflowError, match=r"lanes\.onnx is damaged"):
        create_generator(directory)


def test_export_rejects_input_as_output_directory(tmp_path):
    directory = shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "model")
    with pytest.raises(GoalflowError, match="would overwrite the input"):
        run_export("--model", directory, "--out", directory)
    assert load_model(directory).card == load_model("compact").card


def test_export_rejects_unsupported_precision(tmp_path):
    with pytest.raises(GoalflowError, match="precision is bf16; this model exports in fp32"):
        run_export("--out", tmp_path / "model", "--set", "precision=bf16")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("device", "provider", "available", "expected"),
    [
        ("auto", "cuda", ["CPU"], ["CPU"]),
        ("cpu", "tensorrt", ["Tensorrt", "CUDA", "CPU"], ["CPU"]),
        ("auto", "cuda", ["Tensorrt", "CUDA", "CPU"], ["CUDA", "CPU"]),
        ("auto", "tensorrt", ["CUDA", "CPU"], ["CUDA", "CPU"]),
        ("cuda:1", "tensorrt", ["Tensorrt", "CUDA", "CPU"], ["Tensorrt", "CUDA", "CPU"]),
    ],
)
def test_select_providers_follows_settings(device, provider, available, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = Settings(device=device, execution_provider=provider)
    providers = onnx_backend.select_providers(settings, [f"{name}ExecutionProvider" for name in available], "0" * 64)
    assert [name.removesuffix("ExecutionProvider") for name, _ in providers] == expected
    assert all(options["device_id"] == (device == "cuda:1") for _, options in providers[:-1])


def test_select_providers_rejects_missing_provider():
    with pytest.raises(GoalflowError, match="has no CUDAExecutionProvider, only CPUExecutionProvider"):
        onnx_backend.select_providers(Settings(device="cuda"), ["CPUExecutionProvider"], "0" * 64)
