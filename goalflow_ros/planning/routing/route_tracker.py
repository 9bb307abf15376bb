"""Decides whether the published route still leads to the goal, and how much of it remains."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Floats, X, Y
from goalflow_ros.config.goal import GoalSettings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.planning.routing.route_matching import (
    MAX_EXTENSION_OFFSET_M,
    MAX_ROUTE_SHIFT_M,
    RouteProgress,
    extract_local_route,
    locate_goal,
)

GOAL_CHANGE_TOLERANCE_M: Final = 0.5  # a goal that moves less is the same goal
ROUTE_END_TOLERANCE_M: Final = 2.0
MAX_FOLLOWING_OFFSET_M: Final = 5.0


@dataclass(frozen=True)
class RouteStatus:
    local_route: Floats | None = None  # (K, 2) around the ego vehicle, in the route's frame; None without a valid route
    remaining_distance: float | None = None  # along the route to the goal, m
    stop_distance: float = math.inf  # to the end of a route that does not lead to the goal, m
    is_followed: bool = False  # the ego vehicle is on the route and heads along it
    warning: str = ""  # why the route was dropped


class RouteTracker:
    """A goal is on the route if it is within `max_goal_offset` m of it, or within `goal.lateral_tolerance`."""

    def __init__(self, max_goal_offset: float) -> None:
        self._max_goal_offset = max_goal_offset
        self._progress = RouteProgress()
        self._goal_positions: Floats = np.zeros((2, 2))  # at the last shift: in the fixed frame, and from the route
        self._drop_reason = ""
        self._cache: tuple[Floats, Polyline, float] | None = None  # the key and the result of `_match_goal`
        self._anchor_arc = 0.0  # the arc length and position of a route point when the route was last valid
        self._anchor_point: Floats = np.zeros(2)

    def update(self, route: Floats | None, pose: Floats, goal: Floats, settings: GoalSettings) -> RouteStatus:
        """Return the status of `route` (K, 2). It, `pose` (>= 3,) and `goal` (2,) are in one fixed frame."""
        if route is None:
            self._progress = RouteProgress()
            return RouteStatus()
        line, goal_arc = self._match_goal(route, goal, settings.lateral_tolerance)
        ego_arc = self._progress.update(line, pose)
        if settings.mode == "direct":
            self._drop_reason, goal_arc, stop_distance = "", math.inf, math.inf
        else:
            stop_distance = self._validate_route(line, goal, goal_arc, settings)
        if self._drop_reason:
            return RouteStatus(warning=f"route dropped: {self._drop_reason}")
        error = to_local_frame(pose[:3], line.interpolate_poses(min(ego_arc, line.length)))
        is_followed = bool(np.hypot(*error[:2]) < MAX_FOLLOWING_OFFSET_M and abs(error[HEADING]) < math.pi / 2)
        return RouteStatus(extract_local_route(line, ego_arc, pose), goal_arc - ego_arc, stop_distance, is_followed)

    def _match_goal(self, route: Floats, goal: Floats, arrival_radius: float) -> tuple[Polyline, float]:
        """Return `route` as a line and the goal's arc length on it, cached while the arguments are unchanged."""
        key = np.concatenate([route.ravel(), goal, [arrival_radius]])
        if self._cache is None or not np.array_equal(self._cache[0], key):
            line = Polyline(route)
            self._cache = key, line, locate_goal(line, goal, arrival_radius)
        return self._cache[1:]

    def _validate_route(self, line: Polyline, goal: Floats, goal_arc: float, settings: GoalSettings) -> float:
        """Update the reason to drop the route, and return the distance in m at which to stop for its end."""
        ego_arc = self._progress.arc
        offset = to_local_frame(goal, line.interpolate_poses(min(goal_arc, line.length)))
        goal_distance = float(np.hypot(*offset))
        is_on_route = goal_distance <= max(self._max_goal_offset, settings.lateral_tolerance)
        is_passed = goal_arc < ego_arc - settings.lateral_tolerance
        is_beyond_end = goal_arc > line.length and offset[X] > abs(offset[Y])
        # A sliding window keeps its shape and shifts little per cycle, so only the total shift shows that it is new.
        shift = np.hypot(*(line.interpolate_poses(self._anchor_arc)[:2] - self._anchor_point))
        is_new_route = self._progress.is_new_route or shift > MAX_ROUTE_SHIFT_M
        if is_new_route or not self._drop_reason:
            self._anchor_arc, self._anchor_point = ego_arc, line.interpolate_poses(ego_arc)[:2]
        # A localization correction shifts the goal only in the fixed frame, a sliding window only from the route.
        goal_positions = np.array([goal, to_local_frame(goal, line.interpolate_poses(0.0))])
        has_shifted = np.hypot(*(goal_positions - self._goal_positions).T) > GOAL_CHANGE_TOLERANCE_M
        if is_new_route or has_shifted.any():
            self._goal_positions = goal_positions
        if is_new_route or has_shifted.all():
            self._drop_reason = ""
            # A new route is always accepted: it may be a local window of a longer route to a distant goal.
            if not is_new_route:
                if not (is_on_route or is_beyond_end):
                    self._drop_reason = f"the new goal is {goal_distance:.0f} m from it"
                elif is_passed:
                    self._drop_reason = f"the new goal is {ego_arc - goal_arc:.0f} m back along it"
        if is_on_route or goal_arc < line.length + MAX_EXTENSION_OFFSET_M:
            return math.inf
        if ego_arc >= line.length - ROUTE_END_TOLERANCE_M:
            self._drop_reason = self._drop_reason or f"it ends {goal_distance:.0f} m from the goal"
        return math.inf if is_beyond_end else line.length - ego_arc
