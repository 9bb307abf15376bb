"""The routing step on an HD map: adds the route, its lanes, the speed limit and the traffic lights to a frame."""

from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.maps.lane_graph import MAX_LANE_DISTANCE_M, NoRouteError
from goalflow_ros.maps.lanes import StopType
from goalflow_ros.maps.map_input import HdMap, LaneletRoute, MapInput, TrafficLightInput
from goalflow_ros.maps.road_transform import RoadTransformCache
from goalflow_ros.maps.route_fitting import fit_route
from goalflow_ros.maps.stop_lines import LightState
from goalflow_ros.planning.routing.map_traffic_lights import TrafficLightDecider
from goalflow_ros.planning.routing.matched_route import LOOKAHEAD_M, MatchedRoute
from goalflow_ros.planning.routing.route_matching import RouteProgress
from goalflow_ros.planning.routing.route_tracker import RouteTracker
from goalflow_ros.planning.routing.yield_points import YieldPointFinder

CHANGE_TOLERANCE_M: Final = 0.5  # a goal or a published route that shifts by less is unchanged
# The route is searched again when the ego vehicle deviates from it by more than these.
MAX_ROUTE_DEVIATION_M: Final = 4.5
MAX_LANE_DEVIATION_M: Final = 1.5  # with `goal.mode=direct`
MAX_ROUTE_OVERRUN_M: Final = 8.0  # beyond either end
# A new goal within these bounds in the axle frame counts as reached, so that no loop back to it is searched.
REACHED_GOAL_X_RANGE_M: Final = (-8.0, 1.0)
REACHED_GOAL_MAX_OFFSET_M: Final = 3.0
REACHED_GOAL_NODE_COUNT: Final = 10  # the length of the route in that case


class RoutePlanner:
    """Keeps the route and the traffic light decisions between cycles, for as long as the map is unchanged."""

    def __init__(self) -> None:
        self._router: _MapRouter | None = None

    def route_frame(self, frame: Frame, map_input: MapInput | None, settings: Settings) -> Frame:
        """Return `frame` with what the map adds, or unchanged without a map. Raises `NoRouteError`."""
        if map_input is None:
            return frame
        if self._router is None or self._router.hd_map is not map_input.hd_map:
            self._router = _MapRouter(map_input.hd_map)
        try:
            return self._router.route_frame(frame, map_input, settings)
        except NoRouteError as error:
            raise NoRouteError(f"goal_pose: no route: {error}") from None


class _MapRouter:
    """The routing state for one map. Its private methods work in the map frame."""

    def __init__(self, hd_map: HdMap) -> None:
        self.hd_map = hd_map
        self._route_tracker = RouteTracker(max_goal_offset=0.0)
        self._progress = RouteProgress()
        self._traffic_lights = TrafficLightDecider(hd_map.graph)
        self._yield_points = YieldPointFinder(hd_map.graph)
        self._light_ids = {line.source_id for line in hd_map.graph.lanes.stop_lines if line.type == StopType.LIGHT}
        self._road_cache = RoadTransformCache()
        self._published_route: MatchedRoute | None = None
        self._computed_route: MatchedRoute | None = None
        self._computed_route_goal: Floats | None = None  # (2,); None if the route only follows the lane
        self._lanelet_route: LaneletRoute | None = None  # that `_computed_route` was searched in

    def route_frame(self, frame: Frame, map_input: MapInput, settings: Settings) -> Frame:
        origin = map_input.origin
        state, goal = to_local_frame(frame.state, origin), to_local_frame(frame.destination, origin)
        published_points = None if frame.route is None else to_local_frame(frame.route, origin)
        route, warning = self._match_published_route(published_points, state, goal, settings)
        route_points = frame.route
        if route is None and settings.goal.mode == "direct":
            route = self._computed_route = self._follow_ego_lane(state)
        elif route is None:
            route = self._computed_route = self._search_route(state, goal, map_input.lanelet_route, settings)
            route_points = to_parent_frame(route.points, origin)

        ego_arc = min(self._progress.update(route.line, state), route.line.length)
        light_input, lights, light_warning = map_input.traffic_lights, None, ""
        if light_input is None and self._light_ids and settings.map.file and settings.map.require_light_states:
            light_input = TrafficLightInput()
        inactive_light_ids = self._light_ids
        if light_input is not None:
            inactive_light_ids = {key for key, value in light_input.states.items() if value == LightState.OFF}
            front_arc, speed = ego_arc + settings.vehicle.front, float(state[SPEED])
            lights, light_warning = self._traffic_lights.decide_stops(light_input, route, front_arc, speed)
            lights = replace(lights, polygons=lights.polygons.to_parent_frame(origin))
        return replace(
            frame,
            route=route_points,
            road=frame.road or self._road_cache.transform_road(route.road, origin, frame.state),
            lights=lights,
            lanes=self._yield_points.create_lane_network(route, ego_arc, origin, inactive_light_ids),
            speed_limit=route.compute_speed_limit(ego_arc, settings),
            route_warning="; ".join(filter(None, [warning and f"{warning}; following the map instead", light_warning])),
        )

    def _match_published_route(
        self, points: Floats | None, state: Floats, goal: Floats, settings: Settings
    ) -> tuple[MatchedRoute | None, str]:
        """Return the published route (K, 2) matched to the map if it is usable, and the warning if it is dropped."""
        warning = self._route_tracker.update(points, state, goal, settings.goal).warning
        if points is None or warning:
            return None, warning
        route = self._published_route
        if not (
            route and route.points.shape == points.shape and np.abs(route.points - points).max() < CHANGE_TOLERANCE_M
        ):
            route = self._published_route = MatchedRoute(points, self.hd_map)
        if np.hypot(*(route.poses[:, :2] - state[:2]).T).min() < MAX_LANE_DISTANCE_M:
            return route, ""
        return None, f"route dropped: the vehicle is more than {MAX_LANE_DISTANCE_M:.0f} m from it"

    def _search_route(
        self, state: Floats, goal: Floats, lanelet_route: LaneletRoute | None, settings: Settings
    ) -> MatchedRoute:
        """Return the previous route while it is valid for `goal`, and a new one otherwise."""
        route, previous_goal, graph = self._computed_route, self._computed_route_goal, self.hd_map.graph
        if lanelet_route and np.hypot(*(goal - lanelet_route.goal_pose[:2])) >= CHANGE_TOLERANCE_M:
            lanelet_route = None  # a newer goal has replaced it
        is_same_goal = previous_goal is not None and np.hypot(*(goal - previous_goal)) < CHANGE_TOLERANCE_M
        is_same_request = is_same_goal and lanelet_route == self._lanelet_route
        if route and is_same_request and _is_on_route(route, state, MAX_ROUTE_DEVIATION_M):
            return route
        x, y = to_local_frame(goal, state)
        if REACHED_GOAL_X_RANGE_M[0] < x < REACHED_GOAL_X_RANGE_M[1] and abs(y) < REACHED_GOAL_MAX_OFFSET_M:
            points = graph.follow_lane(state, REACHED_GOAL_NODE_COUNT)
        elif lanelet_route:
            corridor = lanelet_route.resolve_corridor(graph.lanes)
            points = graph.find_corridor_route(state, np.array(lanelet_route.goal_pose), corridor)
        else:
            points = graph.find_route(state, goal)
        if settings.map.file:
            points = fit_route(points, self.hd_map.surfaces.drivable_area, settings.vehicle)
        self._computed_route_goal, self._lanelet_route = goal, lanelet_route
        return MatchedRoute(points, self.hd_map)

    def _follow_ego_lane(self, state: Floats) -> MatchedRoute:
        """Return a route along the ego lane, renewed after a quarter of the lookahead."""
        route, self._computed_route_goal = self._computed_route, None
        is_on_lane = route is not None and _is_on_route(route, state, MAX_LANE_DEVIATION_M)
        if route and is_on_lane and route.line.project_point(state) < LOOKAHEAD_M / 4:
            return route
        return MatchedRoute(self.hd_map.graph.follow_lane(state, LOOKAHEAD_M), self.hd_map)  # nodes are 1 m apart


def _is_on_route(route: MatchedRoute, state: Floats, max_deviation_m: float) -> bool:
    projected_pose = route.line.interpolate_poses(route.line.project_point(state, state[HEADING]))
    x, y, heading_error = to_local_frame(state[:3], projected_pose)
    return bool(abs(y) < max_deviation_m and abs(x) < MAX_ROUTE_OVERRUN_M and abs(heading_error) < np.pi / 2)
