"""Ego state estimation from Odometry messages, and conversion between the base frame and the rear axle."""

import math
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    LATERAL_SPEED,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STEERING,
    YAW_ACCELERATION,
    YAW_RATE,
    Floats,
    X,
    Y,
)
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_local_frame, wrap_angle
from goalflow_ros.inputs.decoders.primitives import (
    normalize_frame_id,
    pose_to_matrix,
    read_planar_pose,
    read_pose,
    read_stamp_ns,
    require_finite,
)
from goalflow_ros.inputs.errors import InputError, InputErrorType, InvalidMessageError
from goalflow_ros.inputs.message_buffer import NS_PER_S, MessageBuffer

BUFFER_DEPTH: Final = 256
MAX_SPEED_MPS: Final = 100.0
MAX_LATERAL_SPEED_MPS: Final = 15.0
MAX_YAW_RATE_RADPS: Final = 5.0
MAX_LATERAL_ACCELERATION_MPS2: Final = 30.0
MAX_TILT_RAD: Final = math.radians(50)
# The speed may change by MAX_SPEED_STEP_MPS + MAX_ACCELERATION_MPS2 * dt between consecutive messages.
MAX_SPEED_STEP_MPS: Final = 5.0
MAX_ACCELERATION_MPS2: Final = 30.0
# The twist is compared with the pose derivative. A localization jump fails only one comparison.
TWIST_CHECK_INTERVAL_NS: Final = NS_PER_S // 2
MIN_TWIST_MISMATCH_COUNT: Final = 3  # consecutive failed comparisons that constitute an error
SPEED_ABSOLUTE_TOLERANCE_MPS: Final = 1.5
SPEED_RELATIVE_TOLERANCE: Final = 0.25
MIN_STEERING_SPEED_MPS: Final = 0.5  # below it the steering angle is unobservable, and the last estimate is kept


@dataclass(frozen=True)
class BaseFrameInfo:
    """The relation between the rear axle, for which the planner plans, and the base frame of the messages."""

    odometry_frame_id: str
    base_frame_id: str
    offset: Floats  # (2,) m, the base frame's origin in the axle frame
    z: float  # m, the base frame's height in the odometry frame
    grade: float = 0.0  # the rise of the base frame's x axis per meter; positive uphill


@dataclass(frozen=True)
class OdometrySample:
    stamp_ns: int
    state: Floats  # (11,) of the rear axle in the odometry frame
    base_frame: BaseFrameInfo
    odometer_m: float  # the integral of the absolute speed

    def extrapolate_state(self, stamp_ns: int) -> Floats:
        """Return the state (11,) at `stamp_ns` under constant acceleration and yaw rate. The speed keeps its sign."""
        state, dt = self.state.copy(), (stamp_ns - self.stamp_ns) / 1e9
        speed = state[SPEED] + state[ACCELERATION] * dt
        state[SPEED] = speed if speed * state[SPEED] > 0 else 0.0
        longitudinal_m, lateral_m = (self.state[SPEED] + state[SPEED]) / 2 * dt, state[LATERAL_SPEED] * dt
        mean_heading = state[HEADING] + state[YAW_RATE] * dt / 2
        state[X] += longitudinal_m * math.cos(mean_heading) - lateral_m * math.sin(mean_heading)
        state[Y] += longitudinal_m * math.sin(mean_heading) + lateral_m * math.cos(mean_heading)
        state[HEADING] = wrap_angle(state[HEADING] + state[YAW_RATE] * dt)
        return state


class OdometryBuffer(MessageBuffer):
    """A buffer of `OdometrySample` that also checks the twist against the pose."""

    def __init__(self, settings: Settings, timeout_s: float) -> None:
        super().__init__("odom", BUFFER_DEPTH, timeout_s, timeout_s)
        self._settings = settings
        self._twist_reference: OdometrySample | None = None  # the sample of the last comparison
        self._twist_mismatch_count = 0

    @property
    def latest(self) -> OdometrySample | None:
        return self.samples[-1].content if self.samples else None

    def receive_message(self, message: Any, now_ns: int) -> None:
        try:
            sample = _read_odometry(message, self.latest, self._settings)
        except InvalidMessageError as error:
            self.record_error(error.input_error)
            return
        if self.add_sample(sample.stamp_ns, now_ns, sample, sample.state[:3].tobytes(), sample.odometer_m):
            self._compare_pose_and_twist(sample)

    def get_error(self, now_ns: int) -> InputError | None:
        error = super().get_error(now_ns)
        if error is None and self._twist_mismatch_count >= MIN_TWIST_MISMATCH_COUNT:
            return InputError(InputErrorType.INVALID, "its twist does not match the derivative of its pose")
        return error

    def _compare_pose_and_twist(self, sample: OdometrySample) -> None:
        """Detect publishers that leave the twist at zero or express it in the odometry frame."""
        reference = self._twist_reference
        if reference and sample.stamp_ns > reference.stamp_ns:
            elapsed_ns = sample.stamp_ns - reference.stamp_ns
            if elapsed_ns < TWIST_CHECK_INTERVAL_NS:
                return
            pose_speed = to_local_frame(sample.state[:2], reference.state)[0] * NS_PER_S / elapsed_ns
            twist_speed = (reference.state[SPEED] + sample.state[SPEED]) / 2
            tolerance = SPEED_ABSOLUTE_TOLERANCE_MPS + SPEED_RELATIVE_TOLERANCE * abs(twist_speed)
            is_consistent = abs(pose_speed - twist_speed) <= tolerance
            self._twist_mismatch_count = 0 if is_consistent else self._twist_mismatch_count + 1
        self._twist_reference = sample


def shift_states(states: Floats, offset: Floats) -> Floats:
    """Return the states (..., 11) of the rigid-body point at `offset` (2,), in m forward and to the left."""
    offset_x, offset_y = offset
    shifted = np.array(states, dtype=np.float64)
    cos, sin, yaw_rate = np.cos(states[..., HEADING]), np.sin(states[..., HEADING]), states[..., YAW_RATE]
    shifted[..., X] += offset_x * cos - offset_y * sin
    shifted[..., Y] += offset_x * sin + offset_y * cos
    shifted[..., SPEED] -= yaw_rate * offset_y
    shifted[..., LATERAL_SPEED] += yaw_rate * offset_x
    shifted[..., ACCELERATION] -= states[..., YAW_ACCELERATION] * offset_y + yaw_rate**2 * offset_x
    shifted[..., LATERAL_ACCELERATION] += states[..., YAW_ACCELERATION] * offset_x - yaw_rate**2 * offset_y
    return shifted


def read_trajectory(message: Any, base_offset: Floats) -> Trajectory:
    """Decode the planner's MultiDOFJointTrajectory into rear-axle states. `base_offset` is `BaseFrameInfo.offset`."""
    points = message.points
    is_complete = all(point.transforms and point.velocities and point.accelerations for point in points)
    if len(points) != STATE_COUNT or not is_complete:
        raise InvalidMessageError(
            f"a trajectory needs {STATE_COUNT} points, each with a pose, a velocity and an acceleration"
        )
    states = np.array(
        [
            _read_state(point.transforms[0].translation, point.transforms[0].rotation, point.velocities[0])
            for point in points
        ]
    )
    accelerations = [_read_planar_twist(point.accelerations[0]) for point in points]
    states[:, [ACCELERATION, LATERAL_ACCELERATION, YAW_ACCELERATION]] = accelerations
    return Trajectory(read_stamp_ns(message.header.stamp), shift_states(states, -base_offset))


def _read_odometry(message: Any, previous: OdometrySample | None, settings: Settings) -> OdometrySample:
    """Decode `message`. Acceleration and steering are low-pass filtered if `previous` is within `inputs.timeout`."""
    stamp_ns, pose = read_stamp_ns(message.header.stamp), message.pose.pose
    base_state = _read_state(pose.position, pose.orientation, message.twist.twist)
    rotation = pose_to_matrix(read_pose(pose.position, pose.orientation, "the pose"))[:3, :3]
    _check_upright(rotation, message.child_frame_id)
    _check_twist(base_state)
    base_frame = BaseFrameInfo(
        odometry_frame_id=normalize_frame_id(message.header.frame_id) or "odom",
        base_frame_id=normalize_frame_id(message.child_frame_id) or "base_link",
        offset=np.array([settings.inputs.base.x, settings.inputs.base.y]),
        z=pose.position.z,
        grade=float(rotation[2, 0] / np.hypot(*rotation[:2, 0])),
    )
    state = shift_states(base_state, -base_frame.offset)

    vehicle, speed = settings.vehicle, state[SPEED]
    state[ACCELERATION], state[LATERAL_ACCELERATION] = 0.0, speed * state[YAW_RATE]
    if abs(speed) >= MIN_STEERING_SPEED_MPS / settings.scene_scale:
        steering = math.atan(vehicle.wheelbase * state[YAW_RATE] / speed)
        state[STEERING] = min(max(steering, -vehicle.max_steering), vehicle.max_steering)
    elif previous:
        state[STEERING] = previous.state[STEERING]
    dt = (stamp_ns - previous.stamp_ns) / 1e9 if previous else 0.0
    if previous is None or not 0 < dt <= settings.inputs.timeout:
        return OdometrySample(stamp_ns, state, base_frame, previous.odometer_m if previous else 0.0)

    previous_speed = previous.state[SPEED]
    if abs(speed - previous_speed) > MAX_SPEED_STEP_MPS + MAX_ACCELERATION_MPS2 * dt:
        raise InvalidMessageError(f"twist.linear.x jumps from {previous_speed:.1f} to {speed:.1f} m/s in {dt:.2f} s")
    state[ACCELERATION] = (speed - previous_speed) / dt
    decay = math.exp(-dt / settings.inputs.filter_time) if settings.inputs.filter_time else 0.0
    for column in (ACCELERATION, STEERING):
        state[column] += decay * (previous.state[column] - state[column])
    return OdometrySample(stamp_ns, state, base_frame, previous.odometer_m + abs(speed) * dt)


def _check_upright(rotation: Floats, child_frame_id: str) -> None:
    tilt_rad = math.acos(min(max(rotation[2, 2], -1.0), 1.0))
    if tilt_rad > MAX_TILT_RAD:
        raise InvalidMessageError(
            f"the child frame '{child_frame_id}' is not upright: its z axis is {math.degrees(tilt_rad):.0f} "
            "degrees from vertical; publish the odometry of a frame with x forward and z up"
        )


def _check_twist(state: Floats) -> None:
    for name, value, limit, unit in (
        ("twist.linear.x", state[SPEED], MAX_SPEED_MPS, "m/s"),
        ("twist.linear.y", state[LATERAL_SPEED], MAX_LATERAL_SPEED_MPS, "m/s"),
        ("twist.angular.z", state[YAW_RATE], MAX_YAW_RATE_RADPS, "rad/s"),
        ("twist.linear.x * twist.angular.z", state[SPEED] * state[YAW_RATE], MAX_LATERAL_ACCELERATION_MPS2, "m/s^2"),
    ):
        if abs(value) > limit:
            raise InvalidMessageError(f"{name} is {value:.1f} {unit}; its magnitude must not exceed {limit:.0f} {unit}")


def _read_state(position: Any, orientation: Any, twist: Any) -> Floats:
    state = np.zeros(STATE_SIZE)
    state[:3] = read_planar_pose(position, orientation, "the pose")
    state[[SPEED, LATERAL_SPEED, YAW_RATE]] = _read_planar_twist(twist)
    return state


def _read_planar_twist(twist: Any) -> Floats:
    return require_finite([twist.linear.x, twist.linear.y, twist.angular.z], "the twist")
