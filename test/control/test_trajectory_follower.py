"""The trajectory follower's control law."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    create_arc,
)

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_COUNT, STATE_SIZE, STATE_TIMES_S, STEP_S, YAW_RATE, Y
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import compute_control_command, compute_open_loop_command
from goalflow_ros.geometry.transforms import (
    to_local_frame,
    to_parent_frame,
)
from goalflow_ros.safety.stop import controlled_stop
from goalflow_ros.simulation.vehicle import simulate_vehicle

SETTINGS = Settings(follower={"timeout": 4.0})


def create_circular_trajectory(speed, curvature):
    states = np.zeros((STATE_COUNT, STATE_SIZE))
    states[:, :SPEED] = create_arc(speed * STATE_TIMES_S, curvature)
    states[:, SPEED], states[:, YAW_RATE] = speed, speed * curvature
    return Trajectory(0, states)


@given(st.floats(6, 15), st.sampled_from([-0.015, 1e-4, 0.01]), st.floats(-0.5, 0.5), st.floats(-1, 1))
def test_follower_converges_from_initial_errors(speed, curvature, initial_offset, speed_error):
    trajectory = create_circular_trajectory(speed, curvature)
    state = trajectory.states[0].copy()
    state[Y] += initial_offset
    state[SPEED] += speed_error
    for step in range(35):
        command = compute_control_command(trajectory, state, step * 10**8, SETTINGS)
        state = simulate_vehicle(state, command, STEP_S, SETTINGS.vehicle)
    _, lateral_error, heading_error = to_local_frame(state[:3], trajectory.states[35])
    assert abs(lateral_error) < 0.15
    assert abs(heading_error) < 0.03
    assert state[SPEED] == pytest.approx(speed, abs=0.1)


@given(st.floats(0.1, 5), st.floats(-7, 1), st.floats(2, 7), st.floats(0, 0.2))
def test_follower_never_accelerates_along_a_stop(speed, acceleration, deceleration, age_s):
    state = np.zeros(STATE_SIZE)
    state[[SPEED, ACCELERATION]] = speed, acceleration
    stop = Trajectory(0, controlled_stop(state, None, deceleration, SETTINGS.vehicle))
    for time_s in age_s + STATE_TIMES_S[:30]:
        state[SPEED] = np.interp(time_s, STATE_TIMES_S, stop.states[:, SPEED])
        assert compute_control_command(stop, state, round(time_s * 1e9), SETTINGS).acceleration <= 1e-6


@given(st.floats(0.3, 3), st.floats(0, 1), st.floats(2, 7))
def test_vehicle_comes_to_rest_when_the_stop_is_replanned_in_every_cycle(speed, acceleration, deceleration):
    state = np.zeros(STATE_SIZE)
    state[[SPEED, ACCELERATION]] = speed, acceleration
    for _ in range(25):
        stop = Trajectory(0, controlled_stop(state, None, deceleration, SETTINGS.vehicle))
        state = simulate_vehicle(state, compute_control_command(stop, state, 10**8, SETTINGS), STEP_S, SETTINGS.vehicle)
    assert state[SPEED] < 1e-3


def test_follower_brakes_along_timed_out_trajectory():
    trajectory, settings = create_circular_trajectory(10, 0.02), Settings()
    command = compute_control_command(trajectory, trajectory.states[10], 10**9, settings)
    assert command.acceleration == -settings.follower.deceleration
    assert command.steering == pytest.approx(np.arctan(0.02 * settings.vehicle.wheelbase), abs=1e-3)


@pytest.mark.parametrize("trajectory", [None, Trajectory(0, np.full((STATE_COUNT, STATE_SIZE), np.nan))])
def test_follower_brakes_without_valid_trajectory(trajectory):
    command = compute_control_command(trajectory, np.zeros(STATE_SIZE), 0, SETTINGS)
    assert (command.steering, command.acceleration, command.speed) == (0, -SETTINGS.follower.deceleration, 0)


def test_follower_brakes_straight_beyond_max_path_deviation():
    trajectory = create_circular_trajectory(10, 0.02)
    state = trajectory.states[0].copy()
    state[Y] = -8
    command = compute_control_command(trajectory, state, 0, SETTINGS)
    assert (command.steering, command.acceleration) == (0, -SETTINGS.follower.deceleration)


def test_open_loop_command_brakes_with_planned_steering():
    command = compute_open_loop_command(create_circular_trajectory(10, 0.02), 3 * 10**8, SETTINGS)
    assert command.acceleration == -SETTINGS.follower.deceleration
    assert command.steering == pytest.approx(np.arctan(0.02 * SETTINGS.vehicle.wheelbase), abs=1e-3)


def test_follower_holds_brake_at_standstill():
    trajectory = Trajectory(0, np.zeros((STATE_COUNT, STATE_SIZE)))
    assert compute_control_command(trajectory, np.zeros(STATE_SIZE), 0, SETTINGS).acceleration < -1


@given(st.floats(0.5, 12), st.floats(1.1, 3))
def test_follower_never_exceeds_max_speed(max_speed, speed_ratio):
    settings, state = Settings(vehicle={"max_speed": max_speed}), np.zeros(STATE_SIZE)
    state[SPEED] = 0.7 * max_speed
    local_states = create_circular_trajectory(speed_ratio * max_speed + 2, 1e-4).states
    for _ in range(40):
        command = compute_control_command(Trajectory(0, to_parent_frame(local_states, state)), state, 0, settings)
        state = simulate_vehicle(state, command, STEP_S, settings.vehicle)
        assert max(state[SPEED], command.speed) <= max_speed * 1.001
    assert state[SPEED] > 0.98 * max_speed
