"""Parity with every field of NAVSIM's stored results: discrete values exactly, the others to 1e-6."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from goalflow_ros.config import Settings
from goalflow_ros.geometry.collision import Box
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scoring.batch import score_trajectories
from goalflow_ros.scoring.comfort import compute_signal_ranges, compute_two_frame_differences, sample_history
from goalflow_ros.scoring.context import OFF_ROAD, OFF_ROUTE, create_evaluation_context, is_in_multiple_lanes
from goalflow_ros.scoring.pdm_closed import plan_pdm_closed
from goalflow_ros.scoring.pdm_scorer import METRICS, score_states
from goalflow_ros.scoring.pdm_simulator import fit_profiles, resample_trajectories, simulate_trajectories

pytestmark = pytest.mark.parity
SETTINGS = Settings()
VEHICLE = SETTINGS.vehicle


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def assert_poses_close(actual, expected):
    difference = actual - expected
    difference[..., 2] = wrap_angle(difference[..., 2])
    assert_close(difference, 0)


def assert_scores_match(scores, golden):
    for name in ("nc", "dac", "ddc", "tlc", "ttc", "lk", "hc", "ec"):
        assert_array_equal(getattr(scores, name), golden[name], name)
    assert_array_equal(scores.collision_index, golden["collision_idx"])
    assert_array_equal(scores.ttc_index, golden["ttc_idx"])
    for name in ("progress_raw", "ep", "score", "score_with_ec"):
        assert_close(getattr(scores, name), golden[name])


@pytest.fixture
def golden(pdm_golden):
    with np.load(pdm_golden, allow_pickle=False) as arrays:
        return dict(arrays)


@pytest.fixture
def scene(pdm_golden):
    return load_scene(pdm_golden)


@pytest.fixture
def states(scene):
    return simulate_trajectories(scene.plans, scene.world.ego, VEHICLE)


@pytest.fixture
def previous(scene):
    return scene.simulate_previous_plan(VEHICLE)


def test_simulator_matches_navsim(golden, scene, states):
    reference = resample_trajectories(scene.plans[golden["sim_index"]], scene.world.ego)
    assert_poses_close(reference, golden["ref_poses"])
    velocity, curvature, _ = fit_profiles(np.ascontiguousarray(reference.T))
    assert_close(velocity.T, golden["ref_velocity"])
    is_moving = np.abs(golden["ref_velocity"]).max(axis=1) >= 0.01  # at rest the curvature fit is ill-conditioned
    assert_close(curvature.T[is_moving], golden["ref_curvature"][is_moving])
    assert_poses_close(states[golden["sim_index"]], golden["sim_states"])
    assert_poses_close(states[:, -1], golden["sim_final"])


def test_metrics_match_navsim(golden, scene, states, previous):
    context = create_evaluation_context(states, scene.world, VEHICLE)
    boxes = context.footprints.boxes.reshape(-1, 6).tolist()
    assert_array_equal(
        [is_in_multiple_lanes(context.road, Box(*box)) for box in boxes], golden["ego_areas"][..., 0].ravel()
    )
    assert_array_equal(context.area_flags[..., None] & [OFF_ROAD, OFF_ROUTE] != 0, golden["ego_areas"][..., 1:])
    assert_scores_match(score_states(states, scene.world, SETTINGS, previous), golden)
    assert_scores_match(score_trajectories(scene.plans, scene.world, previous=previous), golden)


def test_comfort_signals_match_navsim(golden, scene, states, previous):
    assert_poses_close(previous[0], golden["prev_sim_states"])
    assert_close(compute_two_frame_differences(states, *previous), golden["ec_rms"])
    if len(golden["hc_range"]):
        history = sample_history(scene.world.past_times, scene.world.past_states)
        assert_close(compute_signal_ranges(states, history, VEHICLE.center), golden["hc_range"])


def test_pdm_closed_matches_navsim(golden, scene):
    plan = plan_pdm_closed(scene.world, SETTINGS)
    assert_poses_close(plan.proposals[:, ::5], golden["closed_proposals"])
    assert_poses_close(plan.proposals[golden["closed_best"]], golden["closed_poses"])
    assert_close(plan.scores, golden["closed_score"])
    assert_close(golden["closed_score"][plan.best_index], golden["closed_score"][golden["closed_best"]])


def test_benchmark_rules_match_navsim(golden, scene, previous):
    options = {"benchmark": True, "previous": previous}
    unfiltered = score_trajectories(scene.plans, scene.world, **options)
    for case, (index, human_index) in enumerate(golden["bench_pairs"]):
        filtered = score_trajectories(
            scene.plans, scene.world, human_trajectory=scene.plans[human_index], **options
        ).of(index)
        assert_close([unfiltered.of(index)[name] for name in METRICS[:8]], golden["bench_unfiltered"][case])
        assert_close([filtered[name] for name in METRICS[:8]], golden["bench_filtered"][case])
        assert_close(filtered["score_with_ec"], golden["bench_epdms"][case])
        assert_close(filtered["score"], golden["bench_epdms_no_ec"][case])
