"""Ray casting against triangulated boxes and ground, with Embree."""

from dataclasses import dataclass

import numpy as np
import shapely
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore import EmbreeDevice
from embreex.rtcore_scene import EmbreeScene

from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.geometry.transforms import compute_box_corners
from goalflow_ros.scene import Boxes

GROUND_ID = -1  # the object ID of a ray that hits the ground or nothing
TRIANGLES_PER_BOX = 12
QUAD_TRIANGLE_INDICES = [[0, 1, 2], [0, 2, 3]]
GROUND_MARGIN_M = 200.0  # extent of the ground mesh beyond the road
_DEVICE = EmbreeDevice()


@dataclass(frozen=True)
class RayHits:
    distance: Floats  # (N,) m; infinite for a miss
    object_id: Integers  # (N,) box ID or GROUND_ID
    face_index: Integers  # (N,) index of the triangle within its box

    def merge_nearest(self, ray_indices: Integers, other: "RayHits") -> "RayHits":
        """Return the nearer hit of each ray. `other` holds the hits of the rays `ray_indices` (K,)."""
        nearer_indices = np.flatnonzero(other.distance < self.distance[ray_indices])
        merged = {name: values.copy() for name, values in vars(self).items()}
        for name, values in merged.items():
            values[ray_indices[nearer_indices]] = getattr(other, name)[nearer_indices]
        return RayHits(**merged)


class RaycastScene:
    """An Embree scene of `boxes`, whose undersides are at `base_heights` m, and `ground` triangles (T, 3, 3)."""

    def __init__(self, boxes: Boxes, base_heights: Floats | float = 0.0, ground: Floats | None = None) -> None:
        corners = compute_box_corners(boxes.pose, boxes.size)
        bottom = np.broadcast_to(base_heights, len(corners))[:, None]
        top = bottom + boxes.size[:, 2:]
        horizontal_faces = [_append_height(corners, height)[:, QUAD_TRIANGLE_INDICES] for height in (top, bottom)]
        side_faces = _triangulate_walls(corners, np.roll(corners, -1, axis=1), bottom, top).reshape(-1, 8, 3, 3)
        triangles = np.concatenate([side_faces, *horizontal_faces], axis=1).reshape(-1, 3, 3)
        if ground is not None:
            triangles = np.concatenate([triangles, ground])
        # Embree reports a miss as triangle -1, which indexes the additional last entry.
        ground_ids = np.full(len(triangles) - TRIANGLES_PER_BOX * len(corners) + 1, GROUND_ID)
        self._object_ids = np.r_[np.repeat(boxes.id, TRIANGLES_PER_BOX), ground_ids]
        self._scene = EmbreeScene(_DEVICE)
        if len(triangles):
            TriangleMesh(self._scene, triangles.astype(np.float32))

    def cast_rays(self, origin: Floats, directions: Floats) -> RayHits:
        """Return the first hits along unit `directions` (N, 3), from a shared `origin` (3,) or one per ray (N, 3)."""
        origins = np.tile(origin.astype(np.float32), (len(directions) if origin.ndim == 1 else 1, 1))
        result = self._scene.run(origins, np.ascontiguousarray(directions, dtype=np.float32), output=1)
        triangle_indices = result["primID"]
        distances = np.where(triangle_indices < 0, np.inf, result["tfar"])
        return RayHits(distances, self._object_ids[triangle_indices], triangle_indices % TRIANGLES_PER_BOX)


def triangulate_ground(road: shapely.Geometry, curb_height: float) -> Floats:
    """Return the triangles (T, 3, 3) of `road` at height 0, the terrain at `curb_height` m and the curb faces."""
    extent = shapely.envelope(road.buffer(GROUND_MARGIN_M, quad_segs=1))
    triangles = []
    for area, height in ((extent, 0.0), (extent.difference(road), curb_height)):
        corners = shapely.get_coordinates(shapely.constrained_delaunay_triangles(area)).reshape(-1, 4, 2)
        triangles.append(_append_height(corners[:, :3], height))
    for ring in shapely.get_rings(shapely.get_parts(road)):
        points = shapely.get_coordinates(ring)
        triangles.append(_triangulate_walls(points[:-1], points[1:], 0.0, curb_height).reshape(-1, 3, 3))
    return np.concatenate(triangles)


def _append_height(points: Floats, height: Floats | float) -> Floats:
    return np.concatenate([points, np.broadcast_to(height, points.shape[:-1])[..., None]], axis=-1)


def _triangulate_walls(starts: Floats, ends: Floats, bottom: Floats | float, top: Floats | float) -> Floats:
    """Return two triangles (..., 2, 3, 3) for each vertical rectangle from `starts` to `ends` (..., 2)."""
    corners = (starts, bottom), (ends, bottom), (ends, top), (starts, top)
    quads = np.stack([_append_height(points, height) for points, height in corners], axis=-2)
    return quads[..., QUAD_TRIANGLE_INDICES, :]
