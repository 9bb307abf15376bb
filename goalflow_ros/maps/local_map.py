"""Crops a map and a route to the region around the ego vehicle, in the axle frame."""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.scene import RoadMap

CENTERLINE_BEHIND_M: Final = 10.0
CENTERLINE_AHEAD_M: Final = 150.0
MAP_RADIUS_M: Final = 120.0
RECROP_DISTANCE_M: Final = 20.0  # ego displacement after which the map is cropped again


class _Crop(NamedTuple):
    full_road: RoadMap
    center: Floats  # (2,) m
    cropped_road: RoadMap


class LocalMap:
    """Caches the crop of a large map, so that most cycles only transform it."""

    def __init__(self) -> None:
        self._crop: _Crop | None = None

    def crop_road(self, road: RoadMap, pose: Floats) -> RoadMap:
        """Return at least the polygons of `road` within `MAP_RADIUS_M` of `pose` (>= 3,), in the frame of `pose`."""
        crop = self._crop
        if crop is None or crop.full_road is not road or np.hypot(*(pose[:2] - crop.center)) > RECROP_DISTANCE_M:
            crop = self._crop = _Crop(road, pose[:2].copy(), _select_polygons(road, pose[:2]))
        cropped = crop.cropped_road
        return RoadMap(cropped.polygons.to_local_frame(pose), cropped.layer, cropped.on_route)


def _select_polygons(road: RoadMap, center: Floats) -> RoadMap:
    """Return the unclipped rings whose bounding box is within the crop radius of `center` (2,)."""
    xy, ring_start, ring_polygon = road.polygons.xy, road.polygons.ring_start, road.polygons.ring_polygon
    lower, upper = np.minimum.reduceat(xy, ring_start[:-1]), np.maximum.reduceat(xy, ring_start[:-1])
    # A hole's box lies within that of its exterior ring, so no hole is selected alone.
    is_selected = np.hypot(*(np.clip(center, lower, upper) - center).T) < MAP_RADIUS_M + RECROP_DISTANCE_M
    polygon_indices, new_ring_polygon = np.unique(ring_polygon[is_selected], return_inverse=True)
    ring_sizes = np.diff(ring_start)
    new_ring_start = np.r_[0, np.cumsum(ring_sizes[is_selected])].astype(np.int32)
    polygons = Polygons(xy[np.repeat(is_selected, ring_sizes)], new_ring_start, new_ring_polygon.astype(np.int32))
    return RoadMap(polygons, road.layer[polygon_indices], road.on_route[polygon_indices])


def crop_centerline(route: Floats, pose: Floats) -> Floats:
    """Return poses (K, 3) about 1 m apart along `route` (N, 2) around `pose` (>= 3,), in the frame of `pose`."""
    line = Polyline(route)
    ego_arc = line.project_point(pose, float(pose[HEADING]))
    start, stop = max(ego_arc - CENTERLINE_BEHIND_M, 0.0), min(ego_arc + CENTERLINE_AHEAD_M, line.length)
    return to_local_frame(line.interpolate_poses(np.linspace(start, stop, int(np.ceil(stop - start)) + 1)), pose)
