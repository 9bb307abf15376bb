"""The follower's Ackermann and Twist messages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.messages.commands import build_stamped_ackermann, build_unstamped_ackermann, build_velocity_command
from goalflow_ros.messages.message_builder import TYPESTORE

SPEEDS = st.floats(0, 60)


def round_trip_drive(command, speed, signed=False):
    """Return the AckermannDrive that a subscriber receives."""
    spec = build_stamped_ackermann(0, "base_link", command, speed, signed)
    return TYPESTORE.deserialize_cdr(spec.to_cdr(), spec.type).drive


@given(st.floats(-12, 12), SPEEDS, SPEEDS)
def test_stamped_ackermann_encodes_acceleration_as_magnitude_and_target_speed(acceleration, target_speed, speed):
    command = ControlCommand(0.0, acceleration, target_speed)
    drive = round_trip_drive(command, speed)
    assert drive.acceleration > 0, "zero means as quickly as possible"
    assert drive.speed >= 0, "a negative speed means reverse"
    sign = 1 if drive.speed > speed else -1
    assert sign * drive.acceleration == pytest.approx(acceleration, abs=0.002)
    signed_drive = round_trip_drive(command, speed, signed=True)
    assert (signed_drive.speed, signed_drive.acceleration) == (drive.speed, sign * drive.acceleration)


@pytest.mark.parametrize(("acceleration", "target_speed"), [(1.0, 5.3), (-2.0, 4.4), (-4.0, 0.0)])
def test_stamped_ackermann_keeps_target_speed_consistent_with_acceleration(acceleration, target_speed):
    assert round_trip_drive(ControlCommand(0.0, acceleration, target_speed), 5.0).speed == np.float32(target_speed)


def test_unstamped_ackermann_has_signed_acceleration():
    assert build_unstamped_ackermann(ControlCommand(0.0, -2.0, 4.0)).to_message().acceleration == -2


@given(st.floats(-0.6, 0.6), st.floats(0, 40), st.booleans())
def test_twist_has_target_speed_and_commanded_curvature(steering, speed, stamped):
    spec = build_velocity_command(7, "base_link", ControlCommand(steering, -1.0, speed), 0.5, stamped)
    message = TYPESTORE.deserialize_cdr(spec.to_cdr(), spec.type)
    twist = message.twist if stamped else message
    assert (twist.linear.x, twist.linear.y) == (speed, 0.0)
    assert twist.angular.z == pytest.approx(speed * np.tan(steering) / 0.5)
    assert not stamped or (message.header.stamp.nanosec, message.header.frame_id) == (7, "base_link")
