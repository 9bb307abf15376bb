"""CUDA graphs, fused kernels and repeatability on a real GPU. These tests need only the core dependencies."""

import itertools
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import torch

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.benchmarks.clip import MessageClip, SensorLoad
from goalflow_ros.benchmarks.commands import write_clip_bag
from goalflow_ros.benchmarks.frame_sources import create_rig, open_frame_source
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.model.folder import load_model
from goalflow_ros.model.inference import TorchBackend
from goalflow_ros.model.released import cuda
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator

pytestmark = pytest.mark.gpu

TUNED_SETTINGS = [
    {"theta": 1.0, "ep_point_weight": 3.0},
    {"alpha": 1.0, "test_scale": 0.3, "seed": 7},
    {"ep_score_weight": 0.0, "fusion": "none"},
    {"use_nearest": False, "fusion": "blend"},
]


@contextmanager
def forbid_eager_execution():
    """Fail if any module's Python code runs, as it does in an eager call and during a graph capture."""
    with patch.object(torch.nn.Module, "__call__", side_effect=AssertionError("a module ran outside a CUDA graph")):
        yield


def test_graph_that_differs_from_eager_stage_is_rejected():
    call_counter, backend = itertools.count(), TorchBackend(torch.device("cuda", 0))
    with pytest.raises(GoalflowError, match="CUDA graph differs from the eager model by 1"):
        backend.run_stage("add", lambda inputs: {"y": inputs["x"] + next(call_counter)}, {"x": np.zeros(4, np.float32)})


@pytest.mark.parametrize("changes", TUNED_SETTINGS, ids=lambda changes: "+".join(changes))
def test_updated_settings_apply_without_capture(seeded_inputs, changes):
    inputs, settings = seeded_inputs(11), Settings(device="cuda")
    reference = GoalFlowGenerator(load_model("compact").network, Settings(device="cpu", **changes))
    expected = reference.generate_candidates(*inputs)
    expected_alternatives = reference.generate_alternatives(expected)
    generator = GoalFlowGenerator(load_model("compact").network, settings)
    generator.generate_candidates(*seeded_inputs(12))

    with forbid_eager_execution():
        generator.update_settings(settings.model_copy(update=changes))
        actual = generator.generate_candidates(*inputs)
        alternatives = generator.generate_alternatives(actual)

    np.testing.assert_allclose(actual.goal_scores, expected.goal_scores, atol=1e-2)
    np.testing.assert_allclose(actual.candidates, expected.candidates, atol=1e-3)
    np.testing.assert_allclose(alternatives.candidates, expected_alternatives.candidates, atol=1e-3)
    assert (actual.shadow is None) == (changes.get("fusion") == "none")


def test_warm_planner_detects_lanes_and_updates_settings_without_eager_execution():
    planner, reference = create_planner(Settings(device="cuda")), create_planner(Settings(device="cpu"))
    planner.warm_up()
    with open_frame_source("synthetic street", 0, create_rig(320, 30_000), Settings()) as frame_source:
        for frame, changes in zip(frame_source.frames, TUNED_SETTINGS, strict=False):
            reference.update_settings(reference.settings.model_copy(update=changes))
            expected = reference.compute_plan(frame).debug_info
            with forbid_eager_execution():
                planner.update_settings(planner.settings.model_copy(update=changes))
                actual = planner.compute_plan(frame).debug_info
            np.testing.assert_allclose(actual.detected_lane, expected.detected_lane, atol=0.02)
            np.testing.assert_allclose(actual.candidates[0], expected.candidates[0], atol=0.05)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.inference_mode()
def test_fused_operators_match_unfused_fp32(released_directory, dtype):
    pytest.importorskip("triton")
    network = load_model(released_directory).network
    generator = torch.Generator().manual_seed(0)
    cases = [
        (network.denoiser.layers[1], (5, 14, 1024)),
        (network.denoiser.layers[7], (5, 14, 1024)),  # 12 queries and 14 keys
        (network.image_encoder.stages[1][1], (16, 48, 512)),
    ]
    for module, shape in cases:
        torch.full((1 << 22,), torch.nan, device="cuda", dtype=dtype)  # freed at once; no kernel may read stale memory
        x = torch.randn(shape, generator=generator)
        expected = module(x.clone())
        x = x.to("cuda", dtype)
        assert cuda.get_triton_kernels(x) is not None
        actual = module.to("cuda", dtype)(x).float().cpu()
        assert (actual - expected).norm() / expected.norm() < 2 * torch.finfo(dtype).eps


@pytest.mark.parametrize("architecture", ["compact", "released"])
def test_replays_in_two_processes_are_identical(architecture, request, tmp_path):
    model = request.getfixturevalue("released_directory") if architecture == "released" else "compact"
    clip = MessageClip(SensorLoad(640, 360, 30_000), 0, Settings(), "synthetic street")
    write_clip_bag(clip, 30, tmp_path / "input")
    command = [
        sys.executable,
        "-m",
        "goalflow_ros.cli",
        "replay",
        tmp_path / "input",
        f"--model={model}",
        "--device=cuda",
    ]
    processes = [subprocess.Popen([*command, f"--out={tmp_path / name}"]) for name in ("first", "second")]
    assert [process.wait() for process in processes] == [0, 0]

    with open_bag(tmp_path / "first" / "bag") as first, open_bag(tmp_path / "second" / "bag") as second:
        topics = [f"/goalflow_planner/{name}" for name in ("trajectory", "markers")]  # the markers hold the candidates
        assert [first.message_counts[topic] for topic in topics] == [30, 30]
        assert list(first.read_messages(topics)) == list(second.read_messages(topics))
