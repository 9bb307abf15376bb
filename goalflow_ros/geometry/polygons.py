"""Polygon sets as flat arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import shapely

from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame


@dataclass(frozen=True)
class Polygons:
    """Polygons as flat rings. A polygon's first ring is its outline, the others are holes. Rings are not closed."""

    xy: Floats  # (V, 2)
    ring_start: Integers  # (rings + 1,) offsets into xy
    ring_polygon: Integers  # (rings,) ascending

    @classmethod
    def from_shapely(cls, polygons: Iterable[shapely.Polygon]) -> "Polygons":
        rings, polygon_indices = shapely.get_rings(np.array(list(polygons), dtype=object), return_index=True)
        ends = np.cumsum(shapely.get_num_coordinates(rings))
        xy = np.delete(shapely.get_coordinates(rings), ends - 1, axis=0)
        starts = np.r_[0, ends - np.arange(1, len(ends) + 1)]
        return cls(xy, starts.astype(np.int32), polygon_indices.astype(np.int32))

    def get_rings(self) -> list[Floats]:
        return np.split(self.xy, self.ring_start[1:])[:-1]

    def to_local_frame(self, origin: Floats) -> "Polygons":
        return replace(self, xy=to_local_frame(self.xy, origin))

    def to_parent_frame(self, origin: Floats) -> "Polygons":
        return replace(self, xy=to_parent_frame(self.xy, origin))
