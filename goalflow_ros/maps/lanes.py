"""The lane model: a road network as arrays, in the map frame. Every map format fills it."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.scene import Layer, RoadMap

NO_INDEX: Final = -1
LEFT: Final = 0  # the columns of the (N, 2) arrays of `Lanes`, in the driving direction
RIGHT: Final = 1
STOP_ZONE_DEPTH_M: Final = 3.0  # beyond the stop line; the ego vehicle must not enter this zone on red
CROSSING_MARGIN_M: Final = 0.3  # beside a stop line, so that a lane change cannot pass between those of two lanes
MAX_HEADING_ERROR_RAD: Final = np.radians(45)  # between a stop line's direction and the traffic that it controls


class Marking(IntEnum):
    """A lane boundary, as it applies to traffic in that lane: of a double line, the nearer one."""

    NONE = 0  # unmarked or virtual
    DASHED = 1
    SOLID = 2
    CURB = 3  # or another physical boundary


class Turn(IntEnum):
    STRAIGHT = 0
    LEFT = 1
    RIGHT = 2


class StopType(IntEnum):
    LIGHT = 0
    STOP = 1
    YIELD = 2


@dataclass(frozen=True)
class StopLine:
    """A line across one lane of a map, or across the lanes of a trigger volume."""

    source_id: int  # of the light or sign: a Lanelet2 regulatory element, an OpenDRIVE signal or a CARLA actor
    pose: Floats  # (3,) of the center, with the heading of the driving direction
    width: float  # m
    type: StopType = StopType.LIGHT
    segment: int = NO_INDEX  # the controlled segment; NO_INDEX for a trigger volume

    def get_zone_corners(self) -> Floats:
        """Return the corners (4, 2) of the stop zone beyond the line."""
        unit_corners = np.array([[0, -0.5], [1, -0.5], [1, 0.5], [0, 0.5]])
        return to_parent_frame(unit_corners * [STOP_ZONE_DEPTH_M, self.width], self.pose)

    def find_crossings(self, poses: Floats) -> Floats:
        """Return the fractional indices at which `poses` (K, 3) cross the line in the driving direction."""
        x, y, heading = to_local_frame(poses, self.pose).T
        is_crossing = (x[:-1] < 0) & (x[1:] >= 0) & (np.abs(y[1:]) <= self.width / 2 + CROSSING_MARGIN_M)
        indices = np.flatnonzero(is_crossing & (np.abs(heading[1:]) < MAX_HEADING_ERROR_RAD))
        return indices + x[indices] / (x[indices] - x[indices + 1])


@dataclass(frozen=True)
class Lanes:
    """N nodes, about 1 m apart, along the centerline of every driving lane.

    A *segment* is a lanelet in one direction, or one lane of an OpenDRIVE lane section. Its nodes are consecutive and
    in driving order. A *carriageway* is a set of segments side by side that have the same driving direction.
    """

    poses: Floats  # (N, 3) with the heading of the driving direction
    width: Floats  # (N,) m
    speed_limit: Floats  # (N,) m/s; NaN where the map has none
    in_junction: Bools  # (N,)
    carriageway: Integers  # (N,) id
    segment: Integers  # (N,) ascending index into `source_ids` and `turns`
    neighbors: Integers  # (N, 2) the nearest node of the adjacent lane on the LEFT and RIGHT, or NO_INDEX
    is_oncoming: Bools  # (N, 2) whether that lane has the opposite direction
    may_cross: Bools  # (N, 2) whether there is such a lane and the map permits crossing into it
    markings: Integers  # (N, 2) of Marking
    links: Integers  # (E, 2) a node and one of its successors
    source_ids: tuple[str, ...]  # (S,) the lanelet id, or OpenDRIVE's "road/section index/lane"
    turns: Integers  # (S,) of Turn; STRAIGHT outside junctions
    yields_to: Integers  # (Y, 2) a segment, and a segment that has priority over it
    stop_lines: tuple[StopLine, ...]

    def get_segment_nodes(self, segment: int) -> Integers:
        return np.arange(*np.searchsorted(self.segment, [segment, segment + 1]))


@dataclass(frozen=True)
class RoadSurfaces:
    """The polygons of the drivable area, the junctions and the lanes."""

    polygons: Polygons
    layer: Integers  # (P,) of `Layer`
    carriageway: Integers  # (P,) id; NO_INDEX for a polygon that is not a lane

    @cached_property
    def drivable_area(self) -> shapely.Geometry:
        """The polygons of the layer DRIVABLE_AREA, which contain all others, as one prepared geometry."""
        layers = np.where(self.layer == Layer.DRIVABLE_AREA, self.layer, Layer.LANE)
        outlines = RoadMap(self.polygons, layers, np.zeros(len(layers), bool)).get_drivable_outlines()
        area = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in outlines])
        shapely.prepare(area)
        return area
