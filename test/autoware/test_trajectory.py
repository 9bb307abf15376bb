"""The conversion of plans, against the model of Autoware's follower and validator."""

import numpy as np
import pytest
from autoware_rules import FollowerVehicle, ReferencePath, find_violations
from hypothesis import given, settings
from hypothesis import strategies as st

from goalflow_ros.autoware.trajectory import build_trajectory
from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STATE_SIZE, STATE_TIMES_S, STEERING, STEP_S
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.messages.message_builder import deserialize_message
from goalflow_ros.safety.stop import controlled_stop

START_POSE = np.array([81234.5, 43210.9, 3.1])  # MGRS coordinates, with a heading that wraps in a left turn


def create_states(speeds, curvature=0.0):
    states = np.zeros((len(speeds), STATE_SIZE))
    step_lengths = STEP_S * (speeds[1:] + speeds[:-1]) / 2
    states[1:, HEADING] = np.cumsum(curvature * step_lengths)
    mean_headings = (states[1:, HEADING] + states[:-1, HEADING]) / 2
    states[1:, :2] = np.cumsum(step_lengths[:, None] * np.c_[np.cos(mean_headings), np.sin(mean_headings)], axis=0)
    states[:, SPEED], states[1:, ACCELERATION] = speeds, np.diff(speeds) / STEP_S
    return to_parent_frame(states, START_POSE)


def encode_states(states, grade=0.0):
    spec = build_trajectory(Trajectory(10**9, states), BaseFrameInfo("map", "base_link", np.zeros(2), 40.0, grade))
    return deserialize_message(spec.to_cdr(), spec.type)


def follow_states(states, duration_s):
    vehicle = FollowerVehicle(*states[0, :4])
    vehicle.follow_path(ReferencePath(encode_states(states)), duration_s)
    return vehicle, abs(vehicle.position - complex(*states[0, :2]))


def test_vehicle_starts_from_rest_only_with_converted_first_point():
    states = create_states(STATE_TIMES_S)
    assert follow_states(states, 2.0)[0].speed == pytest.approx(2.0, abs=0.6)
    path = ReferencePath(encode_states(states))
    path.speeds[path.times == 0] = 0.0
    vehicle = FollowerVehicle(*states[0, :4])
    vehicle.follow_path(path, 2.0)
    assert vehicle.speed == 0


@pytest.mark.parametrize(
    "speeds",
    [0 * STATE_TIMES_S, 0.01 * STATE_TIMES_S, 2 * np.maximum(STATE_TIMES_S - 1.5, 0)],
    ids=["standstill", "creep", "delayed start"],
)
def test_vehicle_stays_at_rest(speeds):
    assert follow_states(create_states(speeds), 2.0)[1] == 0


def test_vehicle_stops_at_first_stop_of_plan():
    states = create_states(np.abs(2.0 - STATE_TIMES_S))
    vehicle, distance_m = follow_states(states, 5.0)
    assert (vehicle.mode, distance_m) == ("stopped", pytest.approx(2.0, abs=0.4))


def test_moving_plan_keeps_its_states_and_times():
    states = create_states(8 + 0.5 * STATE_TIMES_S, 0.02)
    path = ReferencePath(encode_states(states))
    is_plan = path.times >= 0
    assert path.times[is_plan] == pytest.approx(STATE_TIMES_S)
    assert np.abs(path.positions[is_plan] - states[:, :2] @ [1, 1j]).max() < 1e-9
    assert path.speeds[is_plan] == pytest.approx(states[:, SPEED])
    assert path.compute_curvatures() == pytest.approx(0.02, abs=1e-3)


def test_heights_follow_grade():
    message = encode_states(create_states(5 + 0 * STATE_TIMES_S), grade=0.08)
    heights = [point.pose.position.z for point in message.points]
    assert heights == pytest.approx(40 + 0.08 * (ReferencePath(message).arcs - 5))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.floats(0, 22), st.lists(st.floats(-4.5, 1.5), min_size=4, max_size=4), st.floats(-0.2, 0.2))
def test_any_plan_passes_rules_and_is_never_longer_or_faster(speed, accelerations, curvature):
    speeds = [speed]
    for acceleration in np.repeat(accelerations, 10):
        speeds.append(max(speeds[-1] + STEP_S * acceleration, 0.0))
    # Only the plan's braking must be within the lateral jerk limit, because it may begin at once.
    max_curvature = min(2.0 / max(-min(accelerations), 1e-3), 4.9) / max(*speeds, 0.1) ** 2
    states = create_states(np.array(speeds), np.clip(curvature, -max_curvature, max_curvature))
    path, vehicle = ReferencePath(encode_states(states)), FollowerVehicle(*states[0, :4])
    assert find_violations(path, path, vehicle, 1.0) == []
    assert path.compute_stop_distance(vehicle.position) <= np.hypot(*np.diff(states[:, :2].T)).sum() + 0.06
    assert path.speeds[path.times >= 0].max() <= max(speeds) + 1e-5


@pytest.mark.parametrize(
    "speeds",
    [4 + 0.8 * STATE_TIMES_S**1.3, np.clip(6 - 2 * (STATE_TIMES_S - 2.5), 0, 6)],
    ids=["acceleration", "braking"],
)
def test_speed_change_in_turn_is_retimed_for_lateral_jerk(speeds):
    states = create_states(speeds, 0.06 * (STATE_TIMES_S[1:] > 1.5))
    assert np.abs(3 * speeds**2 * states[:, ACCELERATION] * 0.06)[20:].max() > 10
    path = ReferencePath(encode_states(states))
    assert find_violations(path, None, FollowerVehicle(*states[0, :4]), 1.0) == []
    arcs, new_speeds, times = (values[path.times >= 0] for values in (path.arcs, path.speeds, path.times))
    assert new_speeds[0] == pytest.approx(speeds[0])
    assert np.all(new_speeds <= speeds + 1e-5)
    assert np.abs(np.diff(new_speeds**2) / np.diff(arcs) * 1.5 * new_speeds[:-1] ** 2 * 0.06)[20:].max() < 7
    assert np.diff(times) == pytest.approx(2 * np.diff(arcs) / (new_speeds[1:] + new_speeds[:-1]), rel=1e-3)


@pytest.mark.parametrize(("speed", "deceleration", "curvature"), [(8, 4, 0.05), (6, 3, 0.03), (3, 4, 0.1)])
def test_immediate_hard_braking_in_turn_is_not_reduced_for_lateral_jerk(speed, deceleration, curvature):
    states = create_states(np.maximum(speed - deceleration * STATE_TIMES_S, 0), curvature)
    path = ReferencePath(encode_states(states))
    is_braking = (path.times > 0) & (path.times < speed / deceleration - 0.25)
    assert path.speeds[is_braking] == pytest.approx(speed - deceleration * path.times[is_braking])
    assert path.accelerations[is_braking] == pytest.approx(-deceleration)


@pytest.mark.parametrize("speed", [-2.0, 0.0, 0.03, 0.3, 5.0, 14.0, 22.0])
def test_controlled_stop_passes_rules(speed):
    state = np.r_[START_POSE, speed, np.zeros(STATE_SIZE - 4)]
    state[STEERING] = 0.002
    path = ReferencePath(encode_states(controlled_stop(state, None, 4.5, VehicleSettings())))
    assert find_violations(path, None, FollowerVehicle(*state[:4]), 1.0) == []
    assert path.speeds.min() >= 0
    assert path.compute_stop_distance(complex(*state[:2])) <= max(speed, 0) ** 2 / 9 + 0.1 * max(speed, 0) + 0.06


@pytest.mark.parametrize(
    ("rule", "vehicle_arguments", "now_s"),
    [
        ("missing forward length", (*START_POSE, 25.0), 1.0),
        ("longitudinal deviation", (START_POSE[0] + 7, *START_POSE[1:]), 1.0),
        ("yaw deviation", (*START_POSE[:2], 0.0), 1.0),
        ("age", START_POSE, 2.5),
    ],
)
def test_rule_model_reports_violation(rule, vehicle_arguments, now_s):
    path = ReferencePath(encode_states(create_states(5 + 0 * STATE_TIMES_S)))
    violations = find_violations(path, None, FollowerVehicle(*vehicle_arguments), now_s)
    assert [violation.partition(":")[0] for violation in violations] == [rule]
