"""The controlled stop, open loop and closed loop."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scenes import (
    STATIONARY_PLAN,
    VEHICLE,
    create_arc,
    create_curbs,
    create_ego_state,
    create_lead_vehicle,
    create_obstacle,
    create_plan,
    create_traffic_light,
    create_world,
    predict_obstacles,
)

from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    SPEED,
    STATE_COUNT,
    STEERING,
    STEP_S,
    YAW_RATE,
    X,
    Y,
)
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_parent_frame, wrap_angle
from goalflow_ros.safety.check import check
from goalflow_ros.safety.stop import controlled_stop, gentlest_stop
from goalflow_ros.scene import Kind, World
from goalflow_ros.scoring.pdm_simulator import simulate_trajectories
from goalflow_ros.simulation.vehicle import simulate_vehicle

SETTINGS = Settings()


def compute_path_distances(states, path):
    polyline = Polyline(path)
    projections = np.array([polyline.interpolate_poses(polyline.project_point(state)) for state in states])
    return np.hypot(*(projections[:, :2] - states[:, :2]).T)


@given(st.floats(-5, 60), st.floats(-7, 3), st.floats(-1, 1), st.floats(1, 7), st.booleans())
def test_controlled_stop_is_kinematically_consistent(speed, acceleration, curvature_fraction, deceleration, has_path):
    curvature = curvature_fraction * min(0.15, 3 / max(speed**2, 1))
    state = create_ego_state(speed, curvature, acceleration)
    path = create_arc(np.arange(-3, 30.0), curvature) if has_path else None
    stop = controlled_stop(state, path, deceleration, VEHICLE)
    speeds = stop[:, SPEED]
    mean_speeds = (speeds[1:] + speeds[:-1]) / 2
    assert_allclose(stop[0], state)
    assert (np.diff(np.abs(speeds)) <= 0).all() and (speeds * speed >= 0).all()
    assert abs(speeds[-1]) <= max(abs(speed) - 3.7 * deceleration, 0)
    assert np.abs(stop[1:, ACCELERATION]).max() <= deceleration + 1e-9
    assert_allclose(np.diff(speeds), STEP_S * stop[1:, ACCELERATION], atol=1e-9)
    assert_allclose(np.hypot(*np.diff(stop[:, :2], axis=0).T), STEP_S * np.abs(mean_speeds), atol=0.01)
    assert_allclose(stop[:, YAW_RATE], speeds * np.tan(stop[:, STEERING]) / VEHICLE.wheelbase, atol=1e-9)
    assert_allclose(stop[1:, LATERAL_ACCELERATION], (speeds * stop[:, YAW_RATE])[1:], atol=1e-9)
    assert_allclose(wrap_angle(np.diff(stop[:, HEADING])), STEP_S * (stop[1:] + stop[:-1])[:, YAW_RATE] / 2, atol=2e-3)


@pytest.mark.parametrize(("speed", "curvature", "lateral_shift"), [(5, 0.12, 0), (14, 0, 3.5), (25, 0, -3)])
@pytest.mark.parametrize("start_step", [0, 1, 8])
def test_controlled_stop_follows_previous_rollout(speed, curvature, lateral_shift, start_step):
    ego = to_parent_frame(create_ego_state(speed), np.array([6e5, 4e6, 3.0]))
    path = simulate_trajectories(create_plan(speed, 0, curvature, lateral_shift)[None], ego, VEHICLE)[0]
    stop = controlled_stop(path[start_step], path, max(2, speed / 5), VEHICLE)
    assert compute_path_distances(stop, path).max() < 0.2


OFFSET_PATH = create_arc(np.arange(60.0), lateral_offset=0.5)


def test_controlled_stop_converges_to_offset_path():
    assert controlled_stop(create_ego_state(12), OFFSET_PATH, 2, VEHICLE)[-1, Y] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "path",
    [OFFSET_PATH + 50, OFFSET_PATH[::-1], OFFSET_PATH[:1], np.zeros((41, 3)), np.full((41, 3), np.nan)],
    ids=["distant", "reversed", "single_point", "zero_length", "nan"],
)
def test_controlled_stop_ignores_unusable_path(path):
    assert_allclose(controlled_stop(create_ego_state(12), path, 2, VEHICLE)[:, [Y, HEADING]], 0)


def test_controlled_stop_holds_state_at_rest():
    state = create_ego_state(0, 0.1)
    assert_allclose(controlled_stop(state, create_arc(np.arange(9.0)), 2, VEHICLE), np.tile(state, (STATE_COUNT, 1)))


def test_controlled_stop_is_finite_for_nan_acceleration():
    assert np.isfinite(controlled_stop(create_ego_state(10, acceleration=np.nan), None, 2, VEHICLE)).all()


@pytest.mark.parametrize(("gap", "expected_deceleration"), [(100, 2), (30, 3), (20, 4), (15, 5.5)])
def test_gentlest_stop_selects_lowest_sufficient_deceleration(gap, expected_deceleration):
    stop = gentlest_stop(create_world(12, create_lead_vehicle(gap)), None, SETTINGS)
    assert -stop[:, ACCELERATION].min() == pytest.approx(expected_deceleration)
    assert stop[-1, X] < gap - SETTINGS.gate.standoff


def test_gentlest_stop_brakes_fully_when_collision_is_unavoidable():
    stop = gentlest_stop(create_world(12, create_lead_vehicle(5)), None, SETTINGS)
    assert -stop[:, ACCELERATION].min() == pytest.approx(7)


def test_gentlest_stop_ends_before_stopped_vehicle():
    assert gentlest_stop(create_world(10, create_lead_vehicle(14)), None, SETTINGS)[-1, X] < 14


def test_gentlest_stop_is_shorter_than_tracking_stationary_plan(tracker):
    world = create_world(10, create_lead_vehicle(9.5))
    assert check(STATIONARY_PLAN[None], world, SETTINGS, tracker=tracker).states[0, -1, X] > 9.5
    stop = gentlest_stop(world, None, SETTINGS)
    assert stop[-1, X] < 9.5
    assert stop[20:, SPEED].max() == 0


def test_gentlest_stop_ignores_tailgating_vehicle_and_curbs():
    world = create_world(12, create_obstacle(Kind.VEHICLE, -5, 0, vx=13), *create_curbs(0.005), curvature=0.005)
    stop = gentlest_stop(world, create_arc(np.arange(48.0), 0.005), SETTINGS)
    assert stop[:, ACCELERATION].min() == pytest.approx(-2)


def simulate_closed_loop(target_speed, get_world, duration=14):
    """Return the states of an ego whose only plan accelerates to `target_speed`. It stops if that is rejected."""
    state, path, states = create_ego_state(target_speed), None, []
    for step in range(round(duration / STEP_S)):
        world = get_world(step * STEP_S, state)
        plan = create_plan(state[SPEED], min(2, (target_speed - state[SPEED]) / 4))
        result = check(plan[None], world, SETTINGS)
        path = result.states[0] if result.safe[0] else gentlest_stop(world, path, SETTINGS)
        states.append(state)
        command = compute_control_command(Trajectory(0, path), state, 0, SETTINGS)
        state = simulate_vehicle(state, command, STEP_S, VEHICLE)
    return np.array(states)


@pytest.mark.parametrize("speed", [3, 10, 25])
def test_closed_loop_avoids_lead_vehicle_that_brakes_fully(speed):
    def compute_lead_motion(time):
        """Return the position and speed of a lead vehicle that decelerates at 7 m/s^2 from 1 s on."""
        braking_time = np.clip(time - 1, 0, speed / 7)
        position = 0.6 * speed + 1 + speed * (np.minimum(time, 1) + braking_time) - 3.5 * braking_time**2
        return position, speed - 7 * braking_time

    def get_world(time, state):
        return World(state, predict_obstacles(create_lead_vehicle(*compute_lead_motion(time))))

    states = simulate_closed_loop(speed, get_world)
    lead_positions, _ = compute_lead_motion(np.arange(len(states)) * STEP_S)
    assert (lead_positions - states[:, X]).min() > 0.5
    assert states[-1, SPEED] == 0


@pytest.mark.parametrize(("speed", "line_distance"), [(3, 3), (10, 10), (14, 40), (25, 52), (25, 130)])
def test_closed_loop_stops_at_red_light_and_resumes_on_green(speed, line_distance):
    def get_world(time, state):
        return World(state, predict_obstacles(), lights=create_traffic_light(line_distance, red=time < 12))

    states = simulate_closed_loop(speed, get_world, duration=18)
    assert states[:120, X].max() < line_distance + 0.5
    assert states[-1, X] > line_distance + 3
