"""Converts an upstream trajectory to 41 states without changing its path or its timing."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STATE_TIMES_S,
    STEERING,
    STEERING_RATE,
    YAW_ACCELERATION,
    YAW_RATE,
    Floats,
)
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import Polyline, compute_arc_lengths
from goalflow_ros.geometry.transforms import to_local_frame, wrap_angle
from goalflow_ros.inputs.decoders.odometry import shift_states
from goalflow_ros.inputs.decoders.trajectory import UpstreamTrajectory
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.validation.rules.vehicle_limits import MAX_REVERSE_DISTANCE_M
from goalflow_ros.validator.differentiation import estimate_slopes
from goalflow_ros.validator.path_geometry import MIN_EXTENT_M, sample_path
from goalflow_ros.validator.speed_profile import (
    TIME_WINDOW_S,
    SpeedProfile,
    assume_path_profile,
    sample_spatial_profile,
    sample_timed_profile,
)
from goalflow_ros.vehicle.braking import STANDSTILL_SPEED_MPS

MAX_LEAD_TIME_S: Final = 1.5  # by which the first point may be ahead of the vehicle
MAX_SLIP_ANGLE_RAD: Final = 0.5  # orientations that differ more from the path's tangent are assumed to be unset
DECIMAL_COUNT: Final = 3  # of speeds and accelerations, so that rounding errors do not exceed a limit that is met


class UnfollowableTrajectoryError(GoalflowError):
    """The trajectory prescribes no forward motion from the ego state. `cause` is a ViolationType name in lowercase."""

    def __init__(self, cause: str, explanation: str) -> None:
        super().__init__(f"{cause}: {explanation}")
        self.cause = cause


class ResampledTrajectory(NamedTuple):
    """Rear axle states (41, 11) in the odometry frame, from the sweep's stamp on."""

    nominal: Floats  # the motion that the points prescribe
    setpoints: Floats  # the same, with the speeds, accelerations and yaw rates that the message declares


def resample_trajectory(
    trajectory: UpstreamTrajectory, ego_state: Floats, stamp_ns: int, settings: Settings
) -> ResampledTrajectory:
    """`trajectory` and `ego_state` (11,), the state at `stamp_ns`, are in the odometry frame.

    Raises UnfollowableTrajectoryError if it reverses, has ended, or does not start at the vehicle.
    """
    points = _compute_axle_states(trajectory, ego_state, settings)
    if points[:, SPEED].min() < -STANDSTILL_SPEED_MPS and trajectory.speeds is not None:
        raise UnfollowableTrajectoryError("reversing", f"has a speed of {points[:, SPEED].min():.2f} m/s")
    arc_lengths, ego_speed = compute_arc_lengths(points), max(float(ego_state[SPEED]), 0.0)
    times_s = None
    if trajectory.times_s is not None:
        times_s = trajectory.times_s + (trajectory.stamp_ns - stamp_ns) / NS_PER_S
        final_speed = None if trajectory.speeds is None else float(points[-1, SPEED])
        profile = sample_timed_profile(times_s, arc_lengths, final_speed, settings)
        _check_time_range(times_s, profile)
    elif trajectory.speeds is not None:
        profile = sample_spatial_profile(arc_lengths, points[:, SPEED], _project_ego(points, ego_state), settings)
    else:
        profile = assume_path_profile(arc_lengths[-1], _project_ego(points, ego_state), ego_speed, settings)

    nominal = _compute_nominal_states(points, profile, ego_state, settings)
    # The abscissas of the points and of the states, in the variable by which the trajectory is indexed.
    knots, queries = (arc_lengths, profile.arc_lengths) if times_s is None else (times_s, STATE_TIMES_S)
    declared_columns = [ACCELERATION] * (trajectory.accelerations is not None)
    if trajectory.yaw_rates is not None:
        declared_columns += [HEADING, SPEED, YAW_RATE]
    setpoints, is_covered = nominal.copy(), (knots[0] <= queries) & (queries <= knots[-1])
    for column in declared_columns:
        setpoints[is_covered, column] = np.interp(queries[is_covered], knots, points[:, column])
    return ResampledTrajectory(nominal, setpoints)


def _compute_axle_states(trajectory: UpstreamTrajectory, ego_state: Floats, settings: Settings) -> Floats:
    """Return the rear axle states (K, 11) at the points, with unwrapped headings. Undeclared columns are zero."""
    states = np.zeros((len(trajectory.positions), STATE_SIZE))
    states[:, :2] = trajectory.positions[:, :2]
    states[:, HEADING] = np.unwrap(np.arctan2(trajectory.directions[:, 1], trajectory.directions[:, 0]))
    columns = {SPEED: trajectory.speeds, ACCELERATION: trajectory.accelerations, YAW_RATE: trajectory.yaw_rates}
    for column, values in columns.items():
        states[:, column] = 0.0 if values is None else values
    offset = np.array([settings.inputs.base.x, settings.inputs.base.y])
    if offset.any() and trajectory.speeds is None:
        arc_lengths, speeds = compute_arc_lengths(states), np.full(len(states), abs(ego_state[SPEED]))
        tangents = sample_path(states[:, :2], arc_lengths, speeds, settings.vehicle.wheelbase, ego_state[HEADING])
        is_unset = len(np.unique(states[:, HEADING])) <= 2  # a grid planner may set only the goal's orientation
        if is_unset or np.abs(wrap_angle(states[:, HEADING] - tangents.poses[:, HEADING])).max() > MAX_SLIP_ANGLE_RAD:
            states[:, HEADING] = np.unwrap(tangents.poses[:, HEADING])
    return shift_states(states, -offset)


def _check_time_range(times_s: Floats, profile: SpeedProfile) -> None:
    if times_s[0] > MAX_LEAD_TIME_S:
        raise UnfollowableTrajectoryError(
            "invalid", f"its first point is {times_s[0]:.1f} s in the future, more than {MAX_LEAD_TIME_S}"
        )
    if times_s[-1] < 0 and profile.speeds[0] > STANDSTILL_SPEED_MPS:
        raise UnfollowableTrajectoryError(
            "invalid", f"its last point is {-times_s[-1]:.1f} s in the past, at {profile.speeds[0]:.1f} m/s"
        )


def _project_ego(points: Floats, ego_state: Floats) -> float:
    """Return the arc length in m of the ego vehicle along `points` (K, >= 2). It is negative before the first point."""
    if np.ptp(points[:, :2], axis=0).max() < MIN_EXTENT_M:
        return 0.0
    polyline = Polyline(points)
    arc_length = polyline.project_point(ego_state, float(ego_state[HEADING]))
    if arc_length > 0:
        return arc_length
    longitudinal_offset = to_local_frame(ego_state[:2], polyline.interpolate_poses(0.0))[0]
    return float(np.clip(longitudinal_offset, -MAX_LEAD_TIME_S * abs(ego_state[SPEED]), 0.0))


def _compute_nominal_states(points: Floats, profile: SpeedProfile, ego_state: Floats, settings: Settings) -> Floats:
    wheelbase, max_error = settings.vehicle.wheelbase, settings.gate.max_tracking_error
    path = sample_path(points[:, :2], profile.arc_lengths, profile.speeds, wheelbase, ego_state[HEADING])
    if not (distance := math.dist(path.poses[0, :2], ego_state[:2])) <= max_error:
        raise UnfollowableTrajectoryError(
            "tracking", f"its current point is {distance:.2f} m from the vehicle, more than {max_error:.2f}"
        )
    if (heading_error := abs(wrap_angle(path.poses[0, HEADING] - ego_state[HEADING]))) > math.pi / 2:
        raise UnfollowableTrajectoryError(
            "reversing", f"its direction is {math.degrees(heading_error):.0f} degrees from the vehicle's heading"
        )
    if path.reverse_distance > MAX_REVERSE_DISTANCE_M:
        raise UnfollowableTrajectoryError(
            "reversing", f"moves {path.reverse_distance:.2f} m backward, more than {MAX_REVERSE_DISTANCE_M:.2f}"
        )
    states = np.zeros((STATE_COUNT, STATE_SIZE))
    states[:, :SPEED], states[:, SPEED] = path.poses, profile.speeds
    states[:, STEERING] = np.arctan(wheelbase * path.curvatures)
    states[:, YAW_RATE] = profile.speeds * path.curvatures
    states[:, LATERAL_ACCELERATION] = profile.speeds * states[:, YAW_RATE]
    for column, source_column in ((ACCELERATION, SPEED), (STEERING_RATE, STEERING), (YAW_ACCELERATION, YAW_RATE)):
        slopes = estimate_slopes(STATE_TIMES_S, states[:, source_column], TIME_WINDOW_S)
        states[:, column] = np.interp(STATE_TIMES_S, *slopes)
    states[:, [SPEED, ACCELERATION]] = states[:, [SPEED, ACCELERATION]].round(DECIMAL_COUNT)
    return states
