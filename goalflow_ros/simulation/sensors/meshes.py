"""Triangle meshes (T, 3, 3) for ray casting: terrain along a road, rounded bodies and foliage."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_left_normals, to_parent_frame

SEGMENT_COUNT: Final = 12  # around a rounded body
LEAF_SIZE_M: Final = 0.25


def triangulate_grid(vertices: Floats) -> Floats:
    """Return two triangles for each quad of `vertices` (rows, columns, 3)."""
    a, b, c, d = vertices[:-1, :-1], vertices[1:, :-1], vertices[1:, 1:], vertices[:-1, 1:]
    return np.concatenate([np.stack(corners, axis=2).reshape(-1, 3, 3) for corners in ((a, b, c), (a, c, d))])


def create_terrain(lane: Polyline, profile: Floats, cross_section: Floats) -> Floats:
    """Sweep `cross_section` (K, 2) of left offset and height along `lane`.

    `profile` (P, 2) holds arc lengths and their heights. All values are in m.
    """
    poses = lane.interpolate_poses(profile[:, 0])
    positions = poses[:, None, :2] + cross_section[:, :1] * compute_left_normals(poses)[:, None]
    return triangulate_grid(np.dstack([positions, profile[:, 1:] + cross_section[:, 1]]))


def create_rounded_body(pose: Floats, size: Floats, bottom: float = 0.0) -> Floats:
    """Return an elliptic cylinder with a domed top that fills the box of `size` (3,) at `pose` (3,)."""
    angles = np.linspace(0, 2 * np.pi, SEGMENT_COUNT + 1)
    radii, heights = np.array([[0.0, 1.0, 1.0, 0.7, 0.0], [0.0, 0.0, 0.8, 0.95, 1.0]])
    outline = to_parent_frame(radii[:, None, None] * np.c_[np.cos(angles), np.sin(angles)] * size[:2] / 2, pose)
    return triangulate_grid(np.dstack([outline, np.repeat(bottom + size[2] * heights[:, None], len(angles), axis=1)]))


def create_foliage(center: Floats, radius: float, leaf_count: int, rng: np.random.Generator) -> Floats:
    """Return randomly oriented leaves in a sphere around `center` (3,). Some rays pass between them."""
    directions = rng.normal(size=(leaf_count, 3))
    scales = radius * rng.random(leaf_count) ** (1 / 3) / np.linalg.norm(directions, axis=1)
    return (center + directions * scales[:, None])[:, None] + rng.uniform(-1, 1, (leaf_count, 3, 3)) * LEAF_SIZE_M
