"""A route matched to the lanes of an HD map, with its speed limits and stop lines."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final

import numpy as np
from scipy.spatial import KDTree

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.maps.lanes import NO_INDEX, StopLine, Turn
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.scene import RoadMap
from goalflow_ros.vehicle.braking import compute_approach_speed, compute_curve_speed

LOOKAHEAD_M: Final = 160  # for speed limits and stop lines
MAX_SAMPLE_COUNT: Final = 100_000  # shorter routes are sampled about every meter
MAX_MATCH_DISTANCE_M: Final = 3.0  # from a route sample to its lane
LATERAL_ACCELERATION_MPS2: Final = 2.5
CURVATURE_WINDOW_M: Final = 12.0
MIN_CURVE_SPEED_MPS: Final = 5.0
SHARED_LINE_TOLERANCE_M: Final = 3.0  # stop lines that are closer along the route are alternatives for one approach
SEGMENT_MATCH_TOLERANCE_M: Final = 0.3
MAX_JUNCTION_DISTANCE_M: Final = 60.0  # from a stop line to the junction that it belongs to


class MatchedRoute:
    """All geometry is in the map frame."""

    def __init__(self, points: Floats, hd_map: HdMap) -> None:
        lanes, surfaces = hd_map.graph.lanes, hd_map.surfaces
        self.points, self.line = points, Polyline(points)  # (K, 2)
        self._arc_lengths = np.linspace(0.0, self.line.length, int(min(self.line.length, MAX_SAMPLE_COUNT)) + 2)
        self._spacing_m = self._arc_lengths[1]
        self.poses = self.line.interpolate_poses(self._arc_lengths)  # (S, 3)
        distances, nodes = hd_map.graph.match_poses(self.poses)
        is_matched = distances < MAX_MATCH_DISTANCE_M
        is_on_route = np.isin(surfaces.carriageway, lanes.carriageway[nodes[is_matched]])
        self.road = RoadMap(surfaces.polygons, surfaces.layer, is_on_route)
        # Junction lanes seldom have a speed limit, so the preceding one is filled forward.
        limits = np.where(is_matched, lanes.speed_limit[nodes], np.nan)
        is_specified = ~np.isnan(limits) | ~lanes.in_junction[nodes]
        self._posted_limits = limits[np.maximum.accumulate(np.where(is_specified, np.arange(len(limits)), 0))]
        self._curve_limits = _compute_curve_limits(self.line, self._arc_lengths)
        self._lanes, self._nodes = lanes, nodes
        self._stop_lines: Sequence[StopLine] | None = None  # the key of `_crossings`
        self._crossings: list[tuple[float, StopLine]] = []

    def find_stop_line_crossings(self, stop_lines: Sequence[StopLine]) -> list[tuple[float, StopLine]]:
        """Return the arc length in m and the line of each crossing. Cached by the identity of `stop_lines`."""
        if stop_lines is self._lanes.stop_lines:
            return self._map_crossings
        if stop_lines is not self._stop_lines:
            self._crossings, self._stop_lines = self._compute_crossings(stop_lines), stop_lines
        return self._crossings

    def get_turn(self, arc_length: float, line: StopLine) -> Turn:
        """Return the route's direction in the junction behind `line`, which it crosses at `arc_length`."""
        lanes, segment = self._lanes, line.segment
        if segment == NO_INDEX or not lanes.in_junction[lanes.get_segment_nodes(segment)[0]]:
            distances = self._arc_lengths - arc_length
            nodes = self._nodes[(distances > 0) & (distances < MAX_JUNCTION_DISTANCE_M)]
            indices = np.flatnonzero(lanes.in_junction[nodes])
            if not len(indices):
                return Turn.STRAIGHT
            first_run = indices[indices - indices[0] == np.arange(len(indices))]
            segment = lanes.segment[nodes[first_run[len(first_run) // 2]]]  # lanes overlap at both ends of a junction
        return Turn(lanes.turns[segment])

    def compute_speed_limit(self, ego_arc: float, settings: Settings) -> float | None:
        """Return the highest speed in m/s at `ego_arc` from which all limits ahead can be met. None past the end."""
        distances = self._arc_lengths - ego_arc
        is_in_range = (distances > -self._spacing_m) & (distances < LOOKAHEAD_M)
        if not is_in_range.any():
            return None
        max_speed = settings.vehicle.max_speed
        limits = np.nan_to_num(self._posted_limits[is_in_range], nan=settings.speed_limit, posinf=max_speed)
        limits = np.minimum(limits, self._curve_limits[is_in_range])
        # Retiming does not decelerate harder than this.
        deceleration = min(settings.goal.deceleration, settings.gate.comfortable_deceleration)
        approach_speeds = compute_approach_speed(limits, deceleration, np.maximum(distances[is_in_range], 0.0))
        return min(float(approach_speeds.min()), max_speed)

    @cached_property
    def _map_crossings(self) -> list[tuple[float, StopLine]]:
        """The crossings of the map's lines. Where lanes fork at a line, only the lane nearest to the route counts."""
        lanes, tree = self._lanes, KDTree(self.poses[:, :2])
        crossings = self._compute_crossings(lanes.stop_lines)
        arcs, types = np.array([arc for arc, _ in crossings]), np.array([line.type for _, line in crossings])
        offsets = np.array(
            [tree.query(lanes.poses[lanes.get_segment_nodes(line.segment), :2])[0].mean() for _, line in crossings]
        )
        is_alternative = (np.abs(arcs[:, None] - arcs) < SHARED_LINE_TOLERANCE_M) & (types[:, None] == types)
        is_superseded = (is_alternative & (offsets[:, None] > offsets + SEGMENT_MATCH_TOLERANCE_M)).any(axis=1)
        return [crossings[index] for index in np.flatnonzero(~is_superseded)]

    def _compute_crossings(self, stop_lines: Sequence[StopLine]) -> list[tuple[float, StopLine]]:
        return [(index * self._spacing_m, line) for line in stop_lines for index in line.find_crossings(self.poses)]


def _compute_curve_limits(line: Polyline, arc_lengths: Floats) -> Floats:
    """Return the speed (S,) in m/s that gives `LATERAL_ACCELERATION_MPS2` at the mean curvature of the window."""
    end_poses = line.interpolate_poses(arc_lengths + CURVATURE_WINDOW_M / 2)
    start_poses = line.interpolate_poses(arc_lengths - CURVATURE_WINDOW_M / 2)
    heading_changes = np.abs(wrap_angle(end_poses - start_poses)[:, HEADING])
    # Both arguments are scaled by the window length.
    speeds = compute_curve_speed(LATERAL_ACCELERATION_MPS2 * CURVATURE_WINDOW_M, np.maximum(heading_changes, 1e-6))
    return np.maximum(speeds, MIN_CURVE_SPEED_MPS)
