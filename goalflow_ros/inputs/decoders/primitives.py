"""Decoders for stamps, frame ids and poses."""

import math
from typing import Any, Final

import numpy as np
from transforms3d.quaternions import quat2mat

from goalflow_ros.common.state import Floats
from goalflow_ros.inputs.errors import InvalidMessageError

MAX_MAGNITUDE: Final = 1e8  # exceeds the coordinates in m of any map projection


def read_stamp_ns(stamp: Any) -> int:
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)


def normalize_frame_id(frame_id: str) -> str:
    """Remove the leading slash that bags converted from ROS 1 have."""
    return frame_id.lstrip("/")


def get_frame_id(message: Any, camera_info: Any = None) -> str:
    """Return the normalized frame id of `message`, or that of `camera_info` if it is empty."""
    return normalize_frame_id(message.header.frame_id or (camera_info.header.frame_id if camera_info else ""))


def require_finite(values: Any, description: str) -> Floats:
    """Return `values` as a float64 array. `description` names them in the `InvalidMessageError`."""
    array = np.asarray(values, dtype=np.float64)
    if not (np.abs(array) < MAX_MAGNITUDE).all():
        raise InvalidMessageError(f"NaN or a magnitude of at least {MAX_MAGNITUDE:.0e} in {description}")
    return array


def read_pose(position: Any, orientation: Any, description: str) -> Floats:
    """Return the pose (7,): x, y, z in m, and the quaternion w, x, y, z."""
    quaternion = orientation.w, orientation.x, orientation.y, orientation.z
    return require_finite([position.x, position.y, position.z, *quaternion], description)


def read_planar_pose(position: Any, orientation: Any, description: str) -> Floats:
    """Return the pose (3,): x, y in m, and the heading in rad."""
    return matrix_to_planar_pose(pose_to_matrix(read_pose(position, orientation, description)))


def pose_to_matrix(pose: Floats) -> Floats:
    """Return the transform (4, 4) for a `pose` (7,). An all-zero quaternion is the identity rotation."""
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = quat2mat(pose[3:]), pose[:3]
    return transform


def matrix_to_planar_pose(transform: Floats) -> Floats:
    """Return x, y and heading (3,) of `transform` (4, 4)."""
    return np.array([transform[0, 3], transform[1, 3], math.atan2(transform[1, 0], transform[0, 0])])


def planar_pose_to_matrix(pose: Floats, z: float = 0.0) -> Floats:
    """Return the transform (4, 4) for x, y and heading in `pose` (>= 3,), at the height `z` in m."""
    return pose_to_matrix(np.array([pose[0], pose[1], z, math.cos(pose[2] / 2), 0.0, 0.0, math.sin(pose[2] / 2)]))
