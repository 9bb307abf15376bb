"""Cases that NAVSIM's stored results do not cover: unknown inputs, other settings and variable speed limits."""

import numpy as np
import pytest
import shapely
from scenes import create_arc, create_lead_vehicle, create_obstacle, create_plan, create_road, create_world

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.scene import Kind
from goalflow_ros.scoring import context, pdm_simulator
from goalflow_ros.scoring.pdm_closed import plan_pdm_closed
from goalflow_ros.scoring.pdm_scorer import score_states
from goalflow_ros.scoring.pdm_simulator import simulate_trajectories

SETTINGS = Settings()


def score_plan(world, plan, settings=SETTINGS, previous=None):
    return score_states(simulate_trajectories(plan[None], world.ego, settings.vehicle), world, settings, previous).of(0)


def test_score_omits_metrics_with_unknown_inputs():
    result = score_plan(create_world(10, create_lead_vehicle(50)), create_plan(10))
    assert [name for name in ("dac", "ddc", "tlc", "lk", "ec") if result[name] is not None] == []
    assert result["progress_raw"] == pytest.approx(40)
    result = score_plan(create_world(10, create_obstacle(Kind.CONE, 35, 0)), create_plan(10))
    assert (result["nc"], result["ttc"], result["score"]) == (0.5, 0, pytest.approx(0.5 * 7 / 12))


def test_road_without_lanes_gives_dac_but_no_ddc():
    result = score_plan(create_world(10, road=create_road(shapely.box(-9, -9, 30, 9))), create_plan(10))
    assert (result["dac"], result["ddc"], result["score"]) == (0, None, 0)


def test_scores_report_collision_and_ttc_times():
    result = score_plan(create_world(10, create_lead_vehicle(20.5)), create_plan(10))
    assert (result["collision_time"], result["ttc_time"]) == (2.1, 1.2)


def test_score_uses_weights_thresholds_and_vehicle_from_settings():
    world, plan = create_world(10, centerline=create_arc(np.arange(60), lateral_offset=0.8)), create_plan(10)
    assert score_plan(world, plan)["score"] == pytest.approx(12 / 14)
    assert score_plan(world, plan, Settings(pdm={"lane_keeping_weight": 12}))["score"] == pytest.approx(0.5)
    assert score_plan(world, plan, Settings(pdm={"lane_deviation": 1}))["score"] == 1
    world = create_world(10, create_lead_vehicle(42))
    assert score_plan(world, plan)["ttc"] == 1
    assert score_plan(world, plan, Settings(vehicle={"front": 7}))["nc"] == 0


@pytest.mark.parametrize(("age_s", "expected"), [(0.0, None), (0.1, 1), (0.5, 1), (0.6, None)])
def test_extended_comfort_requires_recent_rollout(age_s, expected):
    world, plan = create_world(10), create_plan(10)
    previous = simulate_trajectories(plan[None], world.ego, SETTINGS.vehicle)[0], age_s
    assert score_plan(world, plan, previous=previous)["ec"] == expected


def test_score_states_rejects_wrong_shape():
    with pytest.raises(GoalflowError, match="shape"):
        score_states(np.zeros((1, 42, 11)), create_world(0), SETTINGS)


def test_kernels_compile_once_for_all_dtypes_and_layouts():
    world, plans = create_world(10, create_lead_vehicle(30, 5)), np.array([create_plan(10)] * 2)
    for variant in (plans, plans.astype(np.float32), np.asfortranarray(plans), np.broadcast_to(plans, plans.shape)):
        score_states(simulate_trajectories(variant, world.ego, SETTINGS.vehicle), world, SETTINGS)
    kernels = pdm_simulator._resample, pdm_simulator._simulate_tracking, context._compute_object_boxes
    assert [len(kernel.signatures) for kernel in kernels] == [1, 1, 1]


def test_pdm_closed_follows_speed_limits_along_centerline():
    centerline = create_arc(np.arange(-9, 300))
    plan = plan_pdm_closed(create_world(10, centerline=centerline), SETTINGS, np.where(centerline[:, 0] < 10, 10, 5))
    speeds = np.diff(plan.proposals[4, :, 0]) / 0.1
    assert speeds[[0, 1, -1]] == pytest.approx([10, 9.7, 5], abs=0.01)  # NAVSIM brakes in the first step


def test_pdm_closed_requires_centerline():
    with pytest.raises(GoalflowError, match="centerline"):
        plan_pdm_closed(create_world(8), SETTINGS)
