"""The planner's LQR tracker."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scenes import VEHICLE, create_arc, create_ego_state, create_lead_vehicle, create_plan, create_world

from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    SPEED,
    STATE_TIMES_S,
    STEERING,
    STEP_S,
    X,
    Y,
)
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import allow_full_braking, simulate_lqr_tracking
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, to_parent_frame
from goalflow_ros.safety.check import check
from goalflow_ros.safety.stop import gentlest_stop
from goalflow_ros.scoring.pdm_simulator import resample_trajectories, simulate_trajectories

SETTINGS = Settings()


def track_plan(plan, ego, settings=SETTINGS):
    return simulate_lqr_tracking(resample_trajectories(plan[None], ego), ego, settings)[0]


@given(arrays(float, (8, 3), elements=st.floats(-60, 60)), st.floats(0, 30), st.floats(-0.15, 0.15), st.floats(-3, 2.9))
def test_tracker_respects_vehicle_limits_for_any_plan(plan, speed, curvature, acceleration):
    states = track_plan(plan, create_ego_state(speed, curvature, acceleration))
    speeds = states[:, SPEED]
    assert (speeds >= 0).all()
    assert (np.abs(states[:, STEERING]) <= VEHICLE.max_steering).all()
    assert (np.abs(np.diff(states[:, STEERING])) <= STEP_S * SETTINGS.gate.max_steering_rate).all()
    assert -SETTINGS.gate.firm_deceleration <= states[:, ACCELERATION].min()
    assert states[:, ACCELERATION].max() <= VEHICLE.max_acceleration
    assert_allclose(np.diff(speeds), STEP_S * states[1:, ACCELERATION], atol=1e-9)
    assert_allclose(np.hypot(*np.diff(states[:, :2], axis=0).T), STEP_S * (speeds[1:] + speeds[:-1]) / 2, atol=1e-9)


@given(st.floats(2, 30), st.floats(-1, 1), st.floats(-np.pi, np.pi))
def test_tracker_holds_constant_curvature_in_any_frame(speed, curvature_fraction, heading):
    curvature, origin = curvature_fraction * min(0.15, 3 / speed**2), np.array([6e5, -4e6, heading])
    ego = to_parent_frame(create_ego_state(speed, curvature), origin)
    states = track_plan(create_plan(speed, curvature=curvature), ego)
    expected_poses = to_parent_frame(create_arc(speed * STATE_TIMES_S, curvature), origin)
    assert_allclose(states[:, :2], expected_poses[:, :2], atol=0.1)
    assert_allclose(states[:, STEERING], states[0, STEERING], atol=0.01)
    assert_allclose(states[:, LATERAL_ACCELERATION], speed**2 * curvature, atol=0.15)


def test_tracker_has_smaller_error_than_navsim_in_tight_turn():
    turn = create_arc(np.linspace(0, 3 * np.pi, 60), 1 / 6) + np.array([3.0, 0.0, 0.0])
    path = Polyline(np.vstack([np.zeros(3), turn, advance_poses(turn[-1], 20.0)]))
    plan, ego = path.interpolate_poses(4 * 0.5 * np.arange(1, 9)), create_ego_state(4.0)

    def compute_max_error(states):
        return max(np.hypot(*(path.interpolate_poses(path.project_point(state))[:2] - state[:2])) for state in states)

    assert compute_max_error(track_plan(plan, ego)) < 0.3
    assert compute_max_error(simulate_trajectories(plan[None], ego, VEHICLE)[0]) > 0.6


def test_tracker_ends_lane_change_parallel_to_lane():
    final_state = track_plan(create_plan(10, lateral_shift=3.5), create_ego_state(10))[-1]
    assert final_state[Y] == pytest.approx(3.5, abs=0.2)
    assert final_state[HEADING] == pytest.approx(0, abs=0.03)
    assert final_state[STEERING] == pytest.approx(0, abs=0.01)


def test_tracker_saturates_at_firm_deceleration():
    states = track_plan(create_plan(12, -7), create_ego_state(12))
    assert states[:, ACCELERATION].min() == pytest.approx(-3.5, abs=0.1)


def test_allow_full_braking_lifts_deceleration_limit():
    states = track_plan(create_plan(12, -7), create_ego_state(12), allow_full_braking(SETTINGS))
    assert states[:, ACCELERATION].min() < -5


def test_emergency_braking_requires_controlled_stop():
    world = create_world(12, create_lead_vehicle(17))
    assert not check(create_plan(12, -7)[None], world, SETTINGS, tracker="planner").safe[0]
    assert gentlest_stop(world, None, SETTINGS)[-1, X] < 16.5
