import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.state import CANDIDATE_POSE_SLICE
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.selection import compute_candidate_costs
from goalflow_ros.model.trajectory_fusion import fuse_trajectories

CASES = [
    "distance_only",
    "distance_progress",
    "progress_heavy",
    "mean_only",
    "threshold_keeps_main",
    "threshold_takes_shadow",
    "threshold_small",
    "beta_blend",
    "beta_zero",
    "beta_mean",
    "identical_candidates",
]
GOAL = np.array([50.0, 0.0])


def create_straight_trajectories(*endpoints):
    return np.linspace(1 / 8, 1, 8)[:, None] * np.array([[[x, y, 0.0]] for x, y in endpoints])


def compute_costs(samples, goal, settings):
    candidates = samples if settings.use_nearest else samples.mean(0, keepdims=True)
    inputs = (
        torch.from_numpy(np.asarray(value, samples.dtype)) for value in (candidates, goal, settings.ep_score_weight)
    )
    return candidates, compute_candidate_costs(*inputs).numpy()


@pytest.mark.parity
@pytest.mark.parametrize("name", CASES)
def test_selection_matches_authors(goldens, name):
    archive = np.load(goldens / "network" / "selection.npz")
    assert {key.split("/")[0] for key in archive} == set(CASES)
    case = {key.split("/")[1]: archive[key] for key in archive if key.startswith(f"{name}/")}
    settings = ModelSettings(
        fusion="none" if not case["fusion"] else "threshold" if case["cond_threshold"] > 0 else "blend",
        **{key: case[key].item() for key in ("use_nearest", "ep_score_weight", "cond_threshold", "beta")},
    )
    shadow = case["shadow_candidates"][:, CANDIDATE_POSE_SLICE].mean(0) if case["fusion"] else None

    candidates, costs = compute_costs(case["candidates"][:, CANDIDATE_POSE_SLICE], case["goal"], settings)
    trajectory = fuse_trajectories(candidates[costs.argmin()], shadow, case["goal"], settings)

    np.testing.assert_allclose(trajectory, case["trajectory"], atol=1e-5, rtol=0)
    if name == "identical_candidates":
        assert not costs.any()
    elif settings.use_nearest:
        np.testing.assert_allclose(costs, case["costs"], atol=1e-5, rtol=0)
        assert costs.argmin() == case["best_index"]
    if "used_shadow" in case:
        assert (trajectory is shadow) == case["used_shadow"]


@pytest.mark.parity
@pytest.mark.parametrize("weight", [0.0, 0.3])
def test_candidate_nearest_goal_has_minimum_cost(weight):
    samples = create_straight_trajectories((48, 0), (50, 8), (40, 15), (30, 0))
    assert compute_costs(samples, GOAL, ModelSettings(ep_score_weight=weight))[1].argmin() == 0


@pytest.mark.parity
def test_fusion_both_blends_below_threshold_and_selects_shadow_above():
    main, near_shadow, far_shadow = create_straight_trajectories((48, 0), (45, 2), (20, 2))
    settings = ModelSettings(fusion="both", cond_threshold=0.5, beta=0.6)
    np.testing.assert_allclose(fuse_trajectories(main, near_shadow, GOAL, settings)[-1, :2], [46.8, 0.8])
    assert fuse_trajectories(main, far_shadow, GOAL, settings) is far_shadow


def test_stationary_shadow_is_selected_unless_goal_is_at_ego():
    main, shadow = create_straight_trajectories((1, 0), (0, 0))
    assert fuse_trajectories(main, shadow, GOAL, ModelSettings()) is shadow
    assert fuse_trajectories(main, shadow, np.zeros(2), ModelSettings()) is main


@given(st.lists(st.tuples(st.floats(-80, 80), st.floats(-80, 80)), min_size=1, max_size=9), st.floats(0.01, 1))
def test_costs_are_bounded_by_weight(endpoints, weight):
    costs = compute_costs(create_straight_trajectories(*endpoints), GOAL, ModelSettings(ep_score_weight=weight))[1]
    assert ((costs >= -weight - 1e-9) & (costs <= 1 - weight + 1e-9)).all()
