"""Decoders for another planner's trajectory: a Path, a MultiDOFJointTrajectory or Autoware's Trajectory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_stamp_ns, require_finite
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.message_buffer import NS_PER_S

MAX_POINT_COUNT: Final = 100_000
# Stamps with a smaller mean interval record when the publisher created each pose, not when it is to be reached.
MIN_POSE_INTERVAL_S: Final = 1e-3


@dataclass(frozen=True)
class UpstreamTrajectory:
    """K >= 1 poses of the base frame. With `times_s` it is indexed by time, otherwise by position."""

    stamp_ns: int
    positions: Floats  # (K, 3) m
    directions: Floats  # (K, 3) along the x axis of each pose
    times_s: Floats | None = None  # (K,) strictly increasing, relative to `stamp_ns`
    speeds: Floats | None = None  # (K,) m/s
    accelerations: Floats | None = None  # (K,) m/s^2
    yaw_rates: Floats | None = None  # (K,) rad/s

    def apply_transform(self, transform: Floats) -> "UpstreamTrajectory":
        """Return the trajectory in the target frame of `transform` (4, 4)."""
        rotation = transform[:3, :3].T
        return replace(
            self, positions=self.positions @ rotation + transform[:3, 3], directions=self.directions @ rotation
        )


def read_path(message: Any, stamp_ns: int) -> UpstreamTrajectory:
    """Decode a Path. In all decoders, `stamp_ns` is `header.stamp`, or the arrival time if that is zero."""
    poses = _require_points(message.poses)
    trajectory = _read_poses(stamp_ns, [(item.pose.position, item.pose.orientation) for item in poses])
    if frame_ids := {get_frame_id(item) for item in poses} - {"", get_frame_id(message)}:
        raise InvalidMessageError(
            f"a pose is in the frame '{min(frame_ids)}', but header.frame_id is '{get_frame_id(message)}'"
        )
    stamps_ns = np.array([read_stamp_ns(item.header.stamp) for item in poses])
    times_s = (stamps_ns - stamp_ns) / NS_PER_S
    # Zero stamps do not count: some planners stamp only the last pose, which they copy from the goal.
    assigned_times_s = times_s[stamps_ns != 0]
    if len(np.unique(assigned_times_s)) < min(3, max(len(poses), 2)):
        return trajectory
    if np.ptp(assigned_times_s) < MIN_POSE_INTERVAL_S * (len(assigned_times_s) - 1):
        return trajectory
    return replace(trajectory, times_s=_require_increasing(times_s, "header.stamp"))


def read_joint_trajectory(message: Any, stamp_ns: int) -> UpstreamTrajectory:
    """Decode the only joint of a MultiDOFJointTrajectory. Twists are optional, and along the base frame's axes."""
    points = _require_points(message.points)
    for index, point in enumerate(points):
        if len(point.transforms) != 1:
            raise InvalidMessageError(f"point {index} has {len(point.transforms)} transforms; expected 1")
    poses = [(point.transforms[0].translation, point.transforms[0].rotation) for point in points]
    times_s = np.array([read_stamp_ns(point.time_from_start) for point in points]) / NS_PER_S
    speeds, yaw_rates = _read_twists([point.velocities for point in points], "velocities")
    return replace(
        _read_poses(stamp_ns, poses),
        times_s=_require_increasing(times_s, "time_from_start"),
        speeds=speeds,
        accelerations=_read_twists([point.accelerations for point in points], "accelerations")[0],
        yaw_rates=yaw_rates,
    )


def read_autoware_trajectory(message: Any, stamp_ns: int) -> UpstreamTrajectory:
    """Decode Autoware's Trajectory. As in its follower's default mode, `time_from_start` is ignored."""
    points = _require_points(message.points)
    speeds, accelerations, *_ = require_finite(
        [
            (
                point.longitudinal_velocity_mps,
                point.acceleration_mps2,
                point.lateral_velocity_mps,
                point.heading_rate_rps,
                point.front_wheel_angle_rad,
                point.rear_wheel_angle_rad,
            )
            for point in points
        ],
        "the velocities, accelerations or wheel angles",
    ).T
    trajectory = _read_poses(stamp_ns, [(point.pose.position, point.pose.orientation) for point in points])
    return replace(trajectory, speeds=speeds, accelerations=accelerations if accelerations.any() else None)


# By the setting `validator.message_type`.
TRAJECTORY_DECODERS: Final[dict[str, Callable[[Any, int], UpstreamTrajectory]]] = {
    "path": read_path,
    "trajectory": read_joint_trajectory,
    "autoware": read_autoware_trajectory,
}


def _require_points(points: Sequence[Any]) -> Sequence[Any]:
    if not 0 < len(points) <= MAX_POINT_COUNT:
        raise InvalidMessageError(f"it has {len(points):,} points; expected 1 to {MAX_POINT_COUNT:,}")
    return points


def _require_increasing(times_s: Floats, field_name: str) -> Floats:
    if len(indices := np.flatnonzero(np.diff(times_s) <= 0)):
        raise InvalidMessageError(f"{field_name} does not increase from point {indices[0]} to point {indices[0] + 1}")
    return times_s


def _read_poses(stamp_ns: int, poses: list[tuple[Any, Any]]) -> UpstreamTrajectory:
    """`poses` are pairs of a position and a quaternion, which need not be normalized."""
    values = require_finite([(p.x, p.y, p.z, q.w, q.x, q.y, q.z) for p, q in poses], "the poses")
    w, x, y, z = values[:, 3:].T
    directions = np.column_stack([w * w + x * x - y * y - z * z, 2 * (x * y + w * z), 2 * (x * z - w * y)])
    directions[~directions.any(axis=1), 0] = 1.0  # an all-zero quaternion is the identity rotation
    return UpstreamTrajectory(stamp_ns, values[:, :3], directions)


def _read_twists(twist_lists: list[Any], field_name: str) -> tuple[Floats | None, Floats | None]:
    """Return linear.x (K,) and angular.z (K,) of each point's twist, or None for both if no point has one."""
    twists = [twist_list[0] for twist_list in twist_lists if len(twist_list)]
    if not twists:
        return None, None
    if len(twists) < len(twist_lists):
        raise InvalidMessageError(f"{len(twists)} of {len(twist_lists)} points have {field_name}; expected all or none")
    values = require_finite(
        [(twist.linear.x, twist.angular.z, twist.linear.y) for twist in twists], f"the {field_name}"
    )
    return values[:, 0], values[:, 1]
