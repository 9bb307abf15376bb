"""State estimation from odometry, its plausibility checks, and conversion to the base frame."""

import numpy as np
import pytest

from goalflow_ros.common.state import (
    ACCELERATION,
    LATERAL_SPEED,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STEERING,
    STEERING_RATE,
    YAW_RATE,
    X,
)
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo, OdometryBuffer, read_trajectory, shift_states
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.messages import inputs, outputs

START_NS, TICK_NS = 1_700_000_000 * NS_PER_S, NS_PER_S // 10


def create_odometry(stamp_ns, values_by_column):
    state = np.zeros(STATE_SIZE)
    state[list(values_by_column)] = list(values_by_column.values())
    return inputs.build_odometry(stamp_ns, state).to_message()


@pytest.mark.parametrize(
    ("column", "value", "expected_message"),
    [
        (SPEED, 150, "linear.x is 150"),
        (LATERAL_SPEED, 40, "linear.y"),
        (YAW_RATE, 20, "angular.z"),
        (SPEED, 40, "jumps"),
    ],
)
def test_odometry_buffer_rejects_implausible_twist(column, value, expected_message):
    buffer = OdometryBuffer(Settings(), 0.5)
    buffer.receive_message(create_odometry(START_NS, {SPEED: 10.0}), START_NS)
    buffer.receive_message(create_odometry(START_NS + TICK_NS, {SPEED: 10.0} | {column: value}), START_NS + TICK_NS)
    assert buffer.latest.state[SPEED] == 10
    assert expected_message in buffer.get_error_message(START_NS + NS_PER_S)


def test_odometry_buffer_rejects_child_frame_with_z_down():
    buffer, message = OdometryBuffer(Settings(), 0.5), create_odometry(START_NS, {SPEED: 10.0})
    message.pose.pose.orientation.w, message.pose.pose.orientation.x = 0.0, 1.0
    buffer.receive_message(message, START_NS)
    assert "not upright" in buffer.get_error_message(START_NS)


@pytest.mark.parametrize(
    ("twist_speed", "jump_m", "expects_error"),
    [(0.0, 0.0, True), (-5.0, 0.0, True), (5.0, 30.0, False)],
    ids=["zero twist", "negated twist", "one localization jump"],
)
def test_odometry_buffer_reports_persistent_mismatch_of_twist_and_pose(twist_speed, jump_m, expects_error):
    buffer = OdometryBuffer(Settings(), 0.5)
    for tick in range(20):
        stamp_ns = START_NS + tick * TICK_NS
        buffer.receive_message(
            create_odometry(stamp_ns, {X: 0.5 * tick + jump_m * (tick > 7), SPEED: twist_speed}), stamp_ns
        )
    assert ("twist does not match" in buffer.get_error_message(stamp_ns)) == expects_error


def test_odometry_buffer_filters_acceleration_and_steering_from_noisy_twist():
    settings, rng = load_settings(None, ["inputs.base.x=1.5"], {}), np.random.default_rng(0)
    buffer = OdometryBuffer(settings, 0.5)
    for step in range(100):
        speed = 10 - 2 * step / 50
        values = {X: step, SPEED: speed + rng.normal(0, 0.01), YAW_RATE: speed / 30, LATERAL_SPEED: 1.5 * speed / 30}
        buffer.receive_message(create_odometry(START_NS + step * 20_000_000, values), START_NS)
    state = buffer.latest.state
    assert state[ACCELERATION] == pytest.approx(-2, abs=0.25)
    assert state[STEERING] == pytest.approx(np.arctan(settings.vehicle.wheelbase / 30), abs=0.002)
    assert state[LATERAL_SPEED] == pytest.approx(0)


def test_trajectory_is_published_in_base_frame_and_read_back_at_rear_axle():
    states = np.random.default_rng(1).uniform(-3, 3, (STATE_COUNT, STATE_SIZE))
    states[:, [STEERING, STEERING_RATE]] = 0
    trajectory, base_frame = Trajectory(START_NS, states), BaseFrameInfo("odom", "base_link", np.array([1.5, 0.0]), 0.3)
    path = outputs.build_path(trajectory, base_frame).to_message()
    positions = [[stamped.pose.position.x, stamped.pose.position.y] for stamped in path.poses]
    assert np.allclose(positions, advance_poses(states, 1.5)[:, :2])
    assert path.poses[40].header.stamp.sec == path.header.stamp.sec + 4
    message = outputs.build_trajectory(trajectory, base_frame).to_message()
    assert np.allclose(read_trajectory(message, base_frame.offset).states, states)
    assert np.allclose(shift_states(shift_states(states, np.ones(2)), -np.ones(2)), states)
