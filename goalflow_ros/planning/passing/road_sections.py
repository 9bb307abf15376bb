"""Samples the map's polygons on a grid of arc lengths and offsets along the reference path."""

from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.planning.passing.frenet import FrenetFrame
from goalflow_ros.scene import Layer, RoadMap

SECTION_SPACING_M: Final = 2.0
SECTION_OFFSETS_M: Final = np.arange(21.0)
MIN_OPENING_DEPTH_M: Final = 5.0  # the drivable area widens by more at a side road than for a turn lane


def has_junction(road: RoadMap, frame: FrenetFrame, start_arc: float, end_arc: float) -> bool:
    """Return whether the path has a mapped junction between the arc lengths, or the drivable area a side opening."""
    arcs, is_junction = np.arange(start_arc, end_arc, SECTION_SPACING_M), road.layer == Layer.INTERSECTION
    if is_junction.any() and compute_layer_mask(road, is_junction, frame, arcs, np.zeros(1)).any():
        return True
    offsets = np.r_[SECTION_OFFSETS_M, -SECTION_OFFSETS_M]
    is_drivable = compute_drivable_mask(road, frame, arcs, offsets).reshape(len(arcs), 2, -1)
    widths = np.logical_and.accumulate(is_drivable[is_drivable[:, 0, 0]], axis=2).sum(axis=2)  # (A, 2) m
    return bool(len(widths) and np.ptp(widths, axis=0).max() > MIN_OPENING_DEPTH_M)


def compute_drivable_mask(road: RoadMap, frame: FrenetFrame, arcs: Floats, offsets: Floats) -> Bools:
    return compute_layer_mask(road, road.layer <= Layer.CAR_PARK, frame, arcs, offsets)


def compute_layer_mask(road: RoadMap, polygon_mask: Bools, frame: FrenetFrame, arcs: Floats, offsets: Floats) -> Bools:
    """Return which points (A, O) of the grid of `arcs` and `offsets` lie in a polygon that `polygon_mask` selects."""
    return np.asarray(find_containing_polygons(road, polygon_mask, compute_grid_points(frame, arcs, offsets)).any(0))


def find_containing_polygons(road: RoadMap, polygon_mask: Bools, points: Floats) -> Bools:
    """Return (P, ...) whether each selected polygon near `points` (..., 2) contains each point."""
    polygons, flat_points = road.polygons, points.reshape(-1, 2)
    first_rings = np.searchsorted(polygons.ring_polygon, np.arange(len(road.layer) + 1))
    rings, lower, upper, masks = polygons.get_rings(), flat_points.min(axis=0), flat_points.max(axis=0), []
    for index in np.flatnonzero(polygon_mask):
        outline, *holes = rings[first_rings[index] : first_rings[index + 1]]
        if len(outline) > 2 and (outline.min(axis=0) <= upper).all() and (outline.max(axis=0) >= lower).all():
            polygon = shapely.Polygon(outline, [hole for hole in holes if len(hole) > 2])
            shapely.prepare(polygon)
            masks.append(shapely.intersects_xy(polygon, points[..., 0], points[..., 1]))
    return np.array(masks, bool).reshape(-1, *points.shape[:-1])


def compute_grid_points(frame: FrenetFrame, arcs: Floats, offsets: Floats) -> Floats:
    return frame.compute_poses(*np.broadcast_arrays(arcs[:, None], offsets))[..., :2]
