"""A cached transform of road polygons to the odometry frame."""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.scene import RoadMap

POSITION_TOLERANCE_M: Final = 0.05
HEADING_TOLERANCE_RAD: Final = 0.001


class _CacheEntry(NamedTuple):
    source_road: RoadMap
    origin: Floats
    transformed_road: RoadMap


class RoadTransformCache:
    """Returns the same object until the road's frame has shifted beyond the tolerances, measured at the ego pose."""

    def __init__(self) -> None:
        self._entry: _CacheEntry | None = None

    def transform_road(self, road: RoadMap, origin: Floats, ego_pose: Floats) -> RoadMap:
        """Return `road` in the odometry frame. `origin` (3,), its frame's pose, and `ego_pose` are in that frame."""
        if self._entry and self._entry.source_road is road:
            shift = to_parent_frame(to_local_frame(ego_pose[:3], self._entry.origin), origin) - ego_pose[:3]
            if np.hypot(*shift[:2]) < POSITION_TOLERANCE_M and abs(shift[HEADING]) < HEADING_TOLERANCE_RAD:
                return self._entry.transformed_road
        self._entry = _CacheEntry(road, origin, replace(road, polygons=road.polygons.to_parent_frame(origin)))
        return self._entry.transformed_road
