"""Locates the ego vehicle and the goal on a route that may pass the same position more than once."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Floats, X, Y
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, wrap_angle

SAMPLE_SPACING_M: Final = 0.5
MAX_SAMPLE_COUNT: Final = 200_000
HEADING_COST_M: Final = 5.0  # times 1 - cos(heading error), as in `Polyline.project_point`
EGO_PASS_TOLERANCE_M, GOAL_PASS_TOLERANCE_M = 2.0, 1.0  # passes whose distances differ by less are equally near
START_EXTENSION_M: Final = 10.0  # an ego vehicle this far before the start is matched to the start
TRACKING_WINDOW_M: Final = 5.0  # around the last progress, in addition to the distance traveled since
MAX_TRACKING_COST_M: Final = 10.0  # above this, the whole route is searched again
MAX_ROUTE_SHIFT_M, MAX_ROUTE_ROTATION_RAD = 5.0, 0.3  # between two cycles, by a localization correction
SHAPE_SAMPLE_COUNT, RESAMPLING_TOLERANCE_M = 32, 1.0
MAX_EXTENSION_OFFSET_M: Final = 15.0  # a goal with less lateral offset lies on the route's straight extension
PASSED_RADIUS_M: Final = 15.0  # a destination within this radius that is not ahead counts as passed
LOCAL_ROUTE_BEHIND_M, LOCAL_ROUTE_AHEAD_M = 15.0, 200.0


class RouteProgress:
    """Tracks the ego vehicle's arc length by a windowed projection, so that it cannot jump to another pass."""

    def __init__(self) -> None:
        self.arc = 0.0  # m; exceeds the route's length past its end
        self.is_new_route = True  # in the last update
        self._line: Polyline | None = None
        self._position: Floats = np.zeros(2)

    def update(self, line: Polyline, pose: Floats) -> float:
        """Return the arc length in m of `pose` (>= 3,) on `line`. Both are in one fixed frame."""
        self.is_new_route = not self._is_same_route(line)
        if not self.is_new_route:
            window = TRACKING_WINDOW_M + 2 * float(np.hypot(*(pose[:2] - self._position)))
            self.arc = _project_within(line, pose[:3], max(self.arc - window, 0.0), self.arc + window)
        if self.is_new_route or compute_match_costs(line.interpolate_poses(self.arc), pose[:3]) > MAX_TRACKING_COST_M:
            self.arc = _find_first_pass(line, pose[:3])
        self._line, self._position = line, pose[:2].copy()
        return self.arc

    def _is_same_route(self, line: Polyline) -> bool:
        previous = self._line
        if previous is line:
            return True
        if previous is None:
            return False
        shift = line.interpolate_poses(self.arc) - previous.interpolate_poses(self.arc)
        is_near = np.hypot(*shift[:2]) < MAX_ROUTE_SHIFT_M and abs(wrap_angle(shift[HEADING])) < MAX_ROUTE_ROTATION_RAD
        return bool(is_near and _has_same_shape(previous, line))


def _has_same_shape(first: Polyline, second: Polyline) -> bool:
    """Return whether the lines have the same point spacing, or are one curve that is sampled in two ways."""
    first_arcs, second_arcs = first.arc_lengths, second.arc_lengths
    if first_arcs.shape == second_arcs.shape and np.allclose(first_arcs, second_arcs, rtol=1e-3, atol=1e-3):
        return True
    fractions = np.linspace(0.0, 1.0, SHAPE_SAMPLE_COUNT)
    first_poses, second_poses = (line.interpolate_poses(fractions * line.length) for line in (first, second))
    differences = first_poses - second_poses
    return bool(np.hypot(*differences[:, :2].T).max() < RESAMPLING_TOLERANCE_M)


def locate_goal(line: Polyline, goal: Floats, arrival_radius: float) -> float:
    """Return the arc length in m of the last pass of `goal` (2,). It exceeds `line.length` if the route ends short.

    A goal within `arrival_radius` of the route's end belongs to the last pass, even if an earlier one is nearer.
    """
    arc = line.project_point(goal)
    max_distance = float(compute_match_costs(line.interpolate_poses(arc), goal)) + GOAL_PASS_TOLERANCE_M
    if np.hypot(*(goal - line.xy[-1])) <= arrival_radius:
        max_distance = max(max_distance, arrival_radius)
    arcs = _sample_arcs(arc, line.length)
    last_arc = float(arcs[compute_match_costs(line.interpolate_poses(arcs), goal) <= max_distance][-1])
    if last_arc - arc > max_distance + SAMPLE_SPACING_M:
        arc = _project_within(line, goal, max(last_arc - 2 * max_distance, arc), last_arc)
    return extend_arc_length(line, goal, arc)


def extend_arc_length(line: Polyline, point: Floats, arc: float) -> float:
    """Return the arc length of `point` (2,), which projects to `arc`, including its distance past the route's end."""
    if arc < line.length - 1e-6:
        return arc
    end_offset = to_local_frame(point, line.interpolate_poses(arc))
    return arc + float(end_offset[X] if abs(end_offset[Y]) < MAX_EXTENSION_OFFSET_M else np.hypot(*end_offset))


def extract_local_route(line: Polyline, arc: float, pose: Floats) -> Floats:
    """Return the points (K, 2) of `line` around `arc`, cut off before the route returns to `pose` (>= 3,)."""
    arc = min(arc, line.length)
    arcs = _sample_arcs(arc, min(arc + LOCAL_ROUTE_AHEAD_M, line.length))
    costs = compute_match_costs(line.interpolate_poses(arcs), pose[:3])
    is_near = costs < costs[0] + EGO_PASS_TOLERANCE_M
    returns = np.flatnonzero(is_near[1:] & ~is_near[:-1])
    return _slice_line(line, max(arc - LOCAL_ROUTE_BEHIND_M, 0.0), float(arcs[returns[0] if len(returns) else -1])).xy


def compute_match_costs(route_poses: Floats, target: Floats) -> Floats:
    """Return the distances (...) in m from poses (..., 3) to a point (2,) or, with a heading penalty, a pose (3,)."""
    costs: Floats = np.hypot(route_poses[..., X] - target[X], route_poses[..., Y] - target[Y])
    if len(target) > HEADING:
        return costs + HEADING_COST_M * (1 - np.cos(route_poses[..., HEADING] - target[HEADING]))
    return costs


def _find_first_pass(line: Polyline, pose: Floats) -> float:
    """Return the arc length of the earliest pass that is about as near to `pose` (3,) as the nearest one."""
    nearest_arc = line.project_point(pose, float(pose[HEADING]))
    arcs = _sample_arcs(-START_EXTENSION_M, nearest_arc)
    costs = compute_match_costs(line.interpolate_poses(arcs), pose)
    max_cost = float(costs[-1]) + EGO_PASS_TOLERANCE_M
    first_arc = max(float(arcs[np.argmax(costs <= max_cost)]), 0.0)
    return _project_within(line, pose, first_arc, first_arc + 2 * max_cost)


def _project_within(line: Polyline, target: Floats, start_arc: float, end_arc: float) -> float:
    """Return the arc length between `start_arc` and `end_arc` that is nearest to a point (2,) or a pose (3,)."""
    heading = float(target[HEADING]) if len(target) > HEADING else None
    return start_arc + _slice_line(line, start_arc, end_arc).project_point(target, heading)


def _slice_line(line: Polyline, start_arc: float, end_arc: float) -> Polyline:
    start_index = np.searchsorted(line.arc_lengths, start_arc, "right")
    end_index = np.searchsorted(line.arc_lengths, end_arc)
    start_pose, end_pose = line.interpolate_poses(start_arc), line.interpolate_poses(end_arc)
    return Polyline(np.vstack([start_pose[:2], line.xy[start_index:end_index], end_pose[:2]]))


def _sample_arcs(start_arc: float, end_arc: float) -> Floats:
    return np.linspace(start_arc, end_arc, min(int((end_arc - start_arc) / SAMPLE_SPACING_M) + 2, MAX_SAMPLE_COUNT))
