"""Planar rigid transforms of points, poses and states."""

from typing import Any

import numpy as np

from goalflow_ros.common.state import HEADING, Floats, X, Y


def wrap_angle(angle: Any) -> Any:
    """Return `angle`, a scalar or an array, wrapped to [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def rotate_vectors(vectors: Floats, angle: float) -> Floats:
    """Return `vectors` (..., 2) rotated counterclockwise by `angle` in rad."""
    cos, sin = np.cos(angle), np.sin(angle)
    return vectors @ np.array([[cos, sin], [-sin, cos]])


def to_parent_frame(values: Floats, origin: Floats) -> Floats:
    """Transform points (..., 2), poses (..., 3) or states (..., 11) from the frame at pose `origin` to its parent."""
    transformed = np.array(values, dtype=np.float64)
    transformed[..., :2] = rotate_vectors(transformed[..., :2], origin[HEADING]) + origin[:2]
    transformed[..., 2:3] = wrap_angle(transformed[..., 2:3] + origin[HEADING])
    return transformed


def to_local_frame(values: Floats, origin: Floats) -> Floats:
    """Transform points, poses or states into the frame at pose `origin`. The inverse of `to_parent_frame`."""
    transformed = np.array(values, dtype=np.float64)
    transformed[..., :2] = rotate_vectors(transformed[..., :2] - origin[:2], -origin[HEADING])
    transformed[..., 2:3] = wrap_angle(transformed[..., 2:3] - origin[HEADING])
    return transformed


def compute_box_corners(poses: Floats, sizes: Floats) -> Floats:
    """Return the corners (..., 4, 2) of boxes, counterclockwise from the front left.

    `poses` (..., 3) are the centers, and `sizes` (..., 2) the lengths and widths in m.
    """
    offsets = np.array([[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]]) * sizes[..., None, :2]
    cos, sin = np.cos(poses[..., None, HEADING]), np.sin(poses[..., None, HEADING])
    longitudinal, lateral = offsets[..., 0], offsets[..., 1]
    return poses[..., None, :2] + np.stack(
        [longitudinal * cos - lateral * sin, longitudinal * sin + lateral * cos], axis=-1
    )


def advance_poses(poses: Floats, distance: Floats | float) -> Floats:
    """Return `poses` (..., 3) translated by `distance` in m along their headings."""
    transformed = np.array(poses[..., :3], dtype=np.float64)
    transformed[..., X] += distance * np.cos(transformed[..., HEADING])
    transformed[..., Y] += distance * np.sin(transformed[..., HEADING])
    return transformed


def compute_left_normals(poses: Floats) -> Floats:
    """Return the unit vectors (..., 2) that point to the left of `poses` (..., 3)."""
    return np.stack([-np.sin(poses[..., HEADING]), np.cos(poses[..., HEADING])], axis=-1)
