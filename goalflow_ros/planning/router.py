"""The routing stage of a cycle: the published route, else a detected lane, else a turn towards the goal."""

import math
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import X
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.maps.local_map import crop_centerline
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.constraints.destination import compute_navigation_target, has_arrived
from goalflow_ros.planning.constraints.geofence import GoalGeofence
from goalflow_ros.planning.constraints.right_of_way import RightOfWayDecider
from goalflow_ros.planning.passing.path_shifter import PathShifter
from goalflow_ros.planning.routing.lane_route import LaneRouteProvider
from goalflow_ros.planning.routing.route_tracker import RouteStatus, RouteTracker
from goalflow_ros.planning.routing.turn_planner import TurnPlanner
from goalflow_ros.scene import World

MAX_GOAL_OFFSET_M: Final = 10.0  # a route is kept for a new goal this near to it; the vehicle stops beside the goal
GEOFENCE_TOLERANCE_M: Final = 2.0


@dataclass(frozen=True)
class Routing:
    frame: Frame  # its route is the reference path
    world: World  # for the candidate generator: its centerline is the reference path
    navigation_target: NavigationTarget
    has_arrived: bool
    stop_reason: str  # empty if the vehicle may drive
    warning: str  # why the published route was dropped


class Router:
    """Call `track_route`, build the world from its result, and then call `compute_routing`."""

    def __init__(self, lane_route_provider: LaneRouteProvider, shifts_path: bool = False) -> None:
        self._path_shifter = PathShifter() if shifts_path else None
        self._lane_route_provider = lane_route_provider
        self._route_tracker = RouteTracker(MAX_GOAL_OFFSET_M)
        self._turn_planner = TurnPlanner()
        self._geofence = GoalGeofence()
        self._right_of_way = RightOfWayDecider()

    def track_route(self, frame: Frame, settings: Settings) -> RouteStatus:
        """Update the progress along the published route, and return the part around the ego vehicle."""
        return self._route_tracker.update(frame.route, frame.state, frame.destination, settings.goal)

    def compute_routing(
        self, frame: Frame, world: World, status: RouteStatus, session_id: int, settings: Settings
    ) -> Routing:
        """Return the reference path and the navigation target.

        `frame.route` must be `status.local_route`. `session_id` changes whenever the world builder is reset.
        """
        frame, world = self._lane_route_provider.compute_route(frame, world, session_id, settings)
        turn = self._turn_planner.update(frame, world, settings)
        if turn.points is not None:
            frame = replace(frame, route=turn.points)
            world = replace(world, centerline=crop_centerline(turn.points, frame.state))
        geofence_distance = math.inf
        if status.is_followed:
            self._geofence.reset()
        else:
            geofence_distance = self._geofence.update(frame.state, frame.destination, settings)
        yield_stop = self._right_of_way.decide_stop(frame, world, settings)
        stop_distance = min(status.stop_distance, geofence_distance, yield_stop.distance)
        target = compute_navigation_target(frame, settings, status.remaining_distance, stop_distance)
        waiting_reason = yield_stop.reason
        if self._path_shifter and (shift := self._path_shifter.compute_shift(frame, world, target, status, settings)):
            frame = replace(frame, route=to_parent_frame(shift.centerline[:, :2], frame.state))
            world, waiting_reason = replace(world, centerline=shift.centerline), waiting_reason or shift.stop_reason
            stop_distance = min(target.distance_to_stop, shift.stop_distance)  # the shifted path may miss a light
            target = compute_navigation_target(frame, settings, target.remaining_distance, stop_distance)
        arrived = has_arrived(target, settings.goal)
        if arrived:
            stop_reason = "arrived at the destination"
        else:
            stop_reason = turn.stop_reason or _find_unreachable_reason(target, geofence_distance, settings)
        return Routing(
            frame, world, target, arrived, stop_reason or waiting_reason, frame.route_warning or status.warning
        )


def _find_unreachable_reason(target: NavigationTarget, geofence_distance: float, settings: Settings) -> str:
    """Return why driving forward cannot reach the destination, or "" if it can."""
    goal_distance = np.hypot(*target.destination)
    if target.remaining_distance <= settings.goal.tolerance:
        return f"the destination is not ahead: it is {goal_distance:.1f} m beside or behind"
    if settings.goal.mode == "direct" and target.destination[X] < -settings.goal.tolerance:
        return f"the goal point is not ahead: it is {goal_distance:.1f} m beside or behind"
    if geofence_distance <= GEOFENCE_TOLERANCE_M:
        return f"moving away from the destination, now {goal_distance:.0f} m: goal.max_detour is reached"
    return ""
