"""The lateral offsets of the map's lanes relative to the reference path."""

from typing import Final

import numpy as np

from goalflow_ros.planning.passing.frenet import FrenetFrame
from goalflow_ros.planning.passing.road_sections import compute_grid_points, find_containing_polygons
from goalflow_ros.scene import Layer, RoadMap

SECTION_OFFSETS_M: Final = np.linspace(-13.0, 13.0, 131)
# A lane must exist at all of these arc lengths, so that the ego vehicle enters none that is about to end.
SECTION_ARCS_M: Final = np.array([10.0, 35.0, 60.0])
MAX_LANE_SHIFT_M: Final = 1.0  # between two sections of one lane, and between a lane and the path that runs in it


def find_route_lane_offsets(road: RoadMap | None, frame: FrenetFrame) -> list[float]:
    """Return the offsets in m of the centers of the route's other lanes, which have the route's direction."""
    if road is None or not road.on_route.any():
        return []
    points = compute_grid_points(frame, SECTION_ARCS_M, SECTION_OFFSETS_M)
    masks = find_containing_polygons(road, road.on_route & (road.layer == Layer.LANE), points)
    first_centers, *later_centers = (
        np.array([SECTION_OFFSETS_M[mask].mean() for mask in section if mask.any() and not (mask[0] or mask[-1])])
        for section in masks.swapaxes(0, 1)
    )
    return [
        float(center)
        for center in first_centers
        if abs(center) > MAX_LANE_SHIFT_M
        and all((np.abs(centers - center) < MAX_LANE_SHIFT_M).any() for centers in later_centers)
    ]
