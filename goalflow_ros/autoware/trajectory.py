"""Converts a plan into the trajectory that Autoware's follower and validator expect.

The follower finds its reference by position, and stops at the first point of the whole trajectory whose speed is
zero. A plan's first state is the vehicle's own, so an unconverted plan would never start a vehicle at rest.
"""

import math
from typing import Final

import numpy as np

from goalflow_ros.autoware.lateral_jerk import compute_max_accelerations, estimate_curvatures, limit_lateral_jerk
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    SPEED,
    STATE_SIZE,
    STATE_TIMES_S,
    STEERING,
    STEP_S,
    YAW_RATE,
    Floats,
    X,
    Y,
)
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo, shift_states
from goalflow_ros.messages.message_builder import Fields, MessageSpec
from goalflow_ros.messages.primitives import build_header, build_pose, build_time
from goalflow_ros.vehicle.braking import compute_braking_distance

TRAJECTORY_TYPE: Final = "autoware_planning_msgs/msg/Trajectory"
TIME, ARC_LENGTH = STATE_SIZE, STATE_SIZE + 1  # the columns of a point, after those of its state
# A plan that does not reach MIN_DEPARTURE_SPEED_MPS within MAX_DEPARTURE_TIME_S keeps the vehicle at rest.
MIN_DEPARTURE_SPEED_MPS: Final = 0.05
MAX_DEPARTURE_TIME_S: Final = 1.0
FOLLOWER_STOP_SPEED_MPS: Final = 1e-3  # Autoware's follower stops at the first point below this speed
# After its departure, a plan stops at the first state below this, so that no earlier point is near that threshold.
MIN_MOVING_SPEED_MPS: Final = 10 * FOLLOWER_STOP_SPEED_MPS
# The reference at the vehicle's position when it starts, as in Autoware's velocity smoother.
ENGAGE_SPEED_MPS: Final = 0.25
ENGAGE_ACCELERATION_MPS2: Final = 0.5
MIN_SPACING_M: Final = 0.05  # Autoware derives directions from consecutive points, so none may coincide
# With points behind the vehicle, the validator does not count the vehicle's own motion as a shift of the trajectory.
REAR_OFFSETS_M: Final = np.arange(-5.0, 0.0)
# The validator requires the braking distance at this deceleration ahead, and the lateral controller 5 m.
VALIDATOR_DECELERATION_MPS2: Final = 3.0
MIN_FORWARD_LENGTH_M: Final = 6.0
EXTENSION_SPACING_M: Final = 1.0
MIN_EXTENSION_POINT_COUNT: Final = 3
# The curvature at an end of the path is the mean over CURVATURE_WINDOW_M. A path below the minimum length is straight.
CURVATURE_WINDOW_M: Final = 1.0
MIN_CURVATURE_WINDOW_M: Final = 0.2


def build_trajectory(trajectory: Trajectory, base_frame: BaseFrameInfo) -> MessageSpec:
    """Return a plan or a controlled stop as an Autoware Trajectory of the base frame, in the odometry frame."""
    return MessageSpec(TRAJECTORY_TYPE, build_trajectory_fields(trajectory, base_frame))


def build_trajectory_fields(trajectory: Trajectory, base_frame: BaseFrameInfo) -> Fields:
    """Return `header` and `points`. The heights continue the base frame's grade, for the slope compensation."""
    points = [
        {
            "time_from_start": build_time(round(point[TIME] * 1e9)),
            "pose": build_pose(point, base_frame.z + base_frame.grade * point[ARC_LENGTH]),
            "longitudinal_velocity_mps": point[SPEED],
            "acceleration_mps2": point[ACCELERATION],
            "heading_rate_rps": point[YAW_RATE],
            "front_wheel_angle_rad": point[STEERING],
        }
        for point in compute_reference_points(shift_states(trajectory.states, base_frame.offset)).tolist()
    ]
    return {"header": build_header(trajectory.stamp_ns, base_frame.odometry_frame_id), "points": points}


def compute_reference_points(states: Floats) -> Floats:
    """Return the points (K, 13) for `states` (41, 11): the path behind, the plan up to its stop, and an extension."""
    points = _remove_close_points(_compute_motion(np.c_[states, STATE_TIMES_S, compute_arc_lengths(states)]))
    rear, extension = _create_rear_points(points), _create_extension(points, abs(states[0, SPEED]))
    curvatures = estimate_curvatures(np.concatenate([rear, points, extension])[:, :2])
    rear_limits = compute_max_accelerations(rear[:, SPEED], curvatures[: len(rear)])
    rear[:, ACCELERATION] = np.clip(rear[:, ACCELERATION], -rear_limits, rear_limits)
    retimed = _retime_for_lateral_jerk(points, curvatures[len(rear) :][: len(points)])
    extension[:, TIME] += retimed[-1, TIME] - points[-1, TIME]
    return np.concatenate([rear, retimed, extension])


def _retime_for_lateral_jerk(points: Floats, curvatures: Floats) -> Floats:
    """Return `points` (K, 13) at the same poses, with the speeds of `limit_lateral_jerk` and the resulting times."""
    retimed, old_speeds = points.copy(), points[:, SPEED]
    speeds, retimed[:, ACCELERATION] = limit_lateral_jerk(
        points[:, ARC_LENGTH], old_speeds, points[:, ACCELERATION], curvatures
    )
    retimed[:, SPEED] = speeds
    retimed[:, YAW_RATE] *= np.divide(speeds, old_speeds, out=np.ones(len(speeds)), where=old_speeds > 0)
    slowdowns = (old_speeds[1:] + old_speeds[:-1]) / (speeds[1:] + speeds[:-1])
    retimed[1:, TIME] += np.cumsum(np.diff(points[:, TIME]) * (slowdowns - 1))
    return retimed


def _compute_motion(points: Floats) -> Floats:
    """Return `points` (41, 13) up to the first stop. Only the last of the result can have a zero speed."""
    speeds = points[:, SPEED]
    is_departing = (speeds >= MIN_DEPARTURE_SPEED_MPS) & (points[:, TIME] <= MAX_DEPARTURE_TIME_S)
    departure_index = int(np.argmax(is_departing))
    is_stopped = (speeds < MIN_MOVING_SPEED_MPS) & (np.arange(len(points)) > departure_index)
    if not is_departing.any() or speeds[0] <= -MIN_DEPARTURE_SPEED_MPS:
        return _stop_at_last_point(points[:1])
    motion = _stop_at_last_point(points[: np.argmax(is_stopped) + 1]) if is_stopped.any() else points.copy()
    # The start is never faster than the plan's maximum speed, nor harder than its maximum acceleration.
    engage_speed = min(ENGAGE_SPEED_MPS, motion[:, SPEED].max())
    engage_acceleration = min(ENGAGE_ACCELERATION_MPS2, motion[:, ACCELERATION].max())
    start = motion[: np.argmax(motion[:, SPEED] >= engage_speed)]
    start[:, SPEED], start[:, ACCELERATION] = engage_speed, np.maximum(start[:, ACCELERATION], engage_acceleration)
    return motion


def _stop_at_last_point(points: Floats) -> Floats:
    stopping = points.copy()
    stopping[-1, [SPEED, YAW_RATE]] = 0.0
    stopping[-1, ACCELERATION] = min(stopping[-1, ACCELERATION], 0.0)
    return stopping


def _remove_close_points(points: Floats) -> Floats:
    """Return points at least MIN_SPACING_M apart, including the last. The first is dropped only for a nearby last."""
    arc_lengths, indices = points[:, ARC_LENGTH].tolist(), [0]
    for index, arc_length in enumerate(arc_lengths):
        if min(arc_length - arc_lengths[indices[-1]], arc_lengths[-1] - arc_length) >= MIN_SPACING_M:
            indices.append(index)
    return points[[*(indices if arc_lengths[-1] >= MIN_SPACING_M else []), -1]]


def _create_rear_points(points: Floats) -> Floats:
    """Return points behind the first. Their speed is positive, because a zero would be a stop point already passed."""
    rear = _extrapolate_arc(points[0], _estimate_curvature(points, points[0, ARC_LENGTH]), REAR_OFFSETS_M)
    rear[:, SPEED] = max(points[0, SPEED], ENGAGE_SPEED_MPS)
    rear[:, TIME] += REAR_OFFSETS_M / rear[:, SPEED]
    return rear


def _create_extension(points: Floats, ego_speed: float) -> Floats:
    """Return zero-speed points beyond the last, if the plan stops or is shorter than Autoware requires."""
    last = points[-1]
    required_length_m = max(compute_braking_distance(ego_speed, VALIDATOR_DECELERATION_MPS2), MIN_FORWARD_LENGTH_M)
    missing_length_m = required_length_m - last[ARC_LENGTH]
    if last[SPEED] > 0 and missing_length_m <= 0:
        return points[:0]
    indices = np.arange(max(math.ceil(missing_length_m / EXTENSION_SPACING_M) + 1, MIN_EXTENSION_POINT_COUNT))
    # The first is next to the plan's end and after its horizon, so that it moves neither the stop point nor its time.
    offsets_m = MIN_SPACING_M + EXTENSION_SPACING_M * indices
    extension = _extrapolate_arc(last, _estimate_curvature(points, last[ARC_LENGTH]), offsets_m)
    extension[:, TIME] = STATE_TIMES_S[-1] + STEP_S * (1 + indices)
    extension[:, [SPEED, ACCELERATION, YAW_RATE]] = 0.0
    return extension


def _estimate_curvature(points: Floats, arc_length: float) -> float:
    """Return the mean curvature in 1/m of the path within CURVATURE_WINDOW_M of `arc_length`."""
    arc_lengths = points[:, ARC_LENGTH]
    start, end = np.clip(arc_length + np.array([-1, 1]) * CURVATURE_WINDOW_M, arc_lengths[0], arc_lengths[-1])
    start_heading, end_heading = np.interp([start, end], arc_lengths, np.unwrap(points[:, HEADING]))
    return float((end_heading - start_heading) / (end - start)) if end - start >= MIN_CURVATURE_WINDOW_M else 0.0


def _extrapolate_arc(point: Floats, curvature: float, offsets_m: Floats) -> Floats:
    """Return copies (K, 13) of `point`, moved by the signed `offsets_m` (K,) along a circular arc."""
    half_angles = curvature * offsets_m / 2
    chords = offsets_m * np.sinc(half_angles / np.pi)
    local_poses = np.c_[chords * np.cos(half_angles), chords * np.sin(half_angles), 2 * half_angles]
    points = np.tile(point, (len(offsets_m), 1))
    points[:, [X, Y, HEADING]] = to_parent_frame(local_poses, point)
    points[:, ARC_LENGTH] += offsets_m
    return points
