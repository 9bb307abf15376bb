"""An episode on a map file: a random route on an empty road, with traffic lights that cycle."""

from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, SPEED, STATE_SIZE, Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_box_corners
from goalflow_ros.maps.lanes import Lanes, StopLine, StopType
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.maps.stop_lines import LightState
from goalflow_ros.planning.routing.matched_route import MatchedRoute
from goalflow_ros.planning.routing.yield_points import MAX_LIGHT_DISTANCE_M
from goalflow_ros.simulation.environment import Environment, compute_sensor_area, create_ego_box
from goalflow_ros.simulation.generated_scenario import GOAL_MAX_SPEED_MPS, GOAL_RADIUS_M
from goalflow_ros.simulation.log_replay import CURB_SETBACK_M
from goalflow_ros.simulation.road.traffic_lights import PHASE_DURATION_S, TrafficLight
from goalflow_ros.simulation.sensors.renderer import GroundLayout, SensorRenderer
from goalflow_ros.simulation.sensors.rig import SensorRig

ROUTE_LENGTH_RANGE_M: Final = (80.0, 160.0)
MAX_ROUTE_ATTEMPT_COUNT: Final = 300
END_POSE_MARGIN_M: Final = 0.3  # between the vehicle and the edge of the road, at the start and at the goal
LIGHT_PERIOD_S: Final = 2 * PHASE_DURATION_S
TIME_MARGIN_S: Final = 20.0
MAX_EXPECTED_SPEED_MPS: Final = 4.0  # the time limit assumes this, or two thirds of a lower speed limit


class MapEnvironment(Environment):
    """A deterministic function of the constructor's arguments. The vehicle starts at rest."""

    def __init__(self, hd_map: HdMap, seed: int, settings: Settings, rig: SensorRig) -> None:
        rng, lanes = np.random.default_rng(seed), hd_map.graph.lanes
        self.settings, self.state = settings, np.zeros(STATE_SIZE)
        self.road_surface = hd_map.surfaces.drivable_area
        self.state[:3], self.destination, self.route = _sample_route(
            hd_map, self.road_surface, settings.vehicle, rng, prefers_light=seed % 2 == 0
        )
        self.start_arc, self.destination_arc = self.ego_arc, self.route.length
        matched_route = MatchedRoute(self.route.xy, hd_map)
        self.road = matched_route.road

        self._lights = _create_lights(lanes, rng.uniform(0, LIGHT_PERIOD_S))
        self._stop_lines = _find_light_crossings(lanes, self.route, self.start_arc + settings.vehicle.front)
        self.light_count = len({round(arc) for arc, _ in self._stop_lines})  # signalized stop lines on the route
        self.stop_sign_arcs = _find_stop_sign_arcs(matched_route, lanes)
        arcs = np.arange(self.start_arc, self.destination_arc)
        limits = np.array([matched_route.compute_speed_limit(arc, settings) for arc in arcs], float)
        driving_time_s = float(np.sum(1 / np.fmin(limits * 2 / 3, MAX_EXPECTED_SPEED_MPS)))
        self.time_limit_s = TIME_MARGIN_S + driving_time_s + self.light_count * LIGHT_PERIOD_S

        self.static_objects = self.dynamic_objects = self.ego_box.select(np.zeros(1, bool))
        area = compute_sensor_area(self.route)
        ground = GroundLayout(self.road_surface.intersection(area).buffer(CURB_SETBACK_M, quad_segs=2), [], [])
        self.sensors = SensorRenderer(rig, ground, self.static_objects, np.zeros(0), area, rng)

    @property
    def progress(self) -> float:
        fraction = (self.ego_arc - self.start_arc) / (self.destination_arc - self.start_arc)
        return 1.0 if self.has_reached_goal else float(np.clip(fraction, 0, 1))

    @property
    def is_done(self) -> bool:
        return self.has_reached_goal or self.time >= self.time_limit_s

    @property
    def has_reached_goal(self) -> bool:
        goal_distance = np.hypot(*(self.state[:2] - self.destination[:2]))
        return bool(goal_distance < GOAL_RADIUS_M and self.state[SPEED] < GOAL_MAX_SPEED_MPS)

    def get_light_states(self) -> dict[int, LightState]:
        return {light_id: LightState[light.get_color(self.time).upper()] for light_id, light in self._lights.items()}

    def get_red_light_arcs(self) -> list[float]:
        return [arc for arc, line in self._stop_lines if self._lights[line.source_id].get_color(self.time) == "red"]

    def _compute_lead_in_state(self) -> Floats:
        return self.state

    def _step_agents(self) -> None:
        """There are no other agents."""


def _sample_route(
    hd_map: HdMap, road: shapely.Geometry, vehicle: VehicleSettings, rng: np.random.Generator, prefers_light: bool
) -> tuple[Floats, Floats, Polyline]:
    """Return a start pose, a goal pose and their route. Only the two ends are checked for the vehicle's size.

    The route passes a junction, and with `prefers_light` a light, unless no attempt yields such a route.
    """
    graph, lanes = hd_map.graph, hd_map.graph.lanes
    end_nodes = np.flatnonzero(~lanes.in_junction)
    needs_light = prefers_light and any(line.type == StopType.LIGHT for line in lanes.stop_lines)
    best, best_rank = None, (-1, -1)
    for start in rng.permutation(end_nodes)[:MAX_ROUTE_ATTEMPT_COUNT]:
        costs = graph.compute_costs(start, ROUTE_LENGTH_RANGE_M[1])[end_nodes]
        goals = end_nodes[np.isfinite(costs) & (costs >= ROUTE_LENGTH_RANGE_M[0])]
        if not len(goals):
            continue
        start_pose, goal_pose = lanes.poses[[start, rng.choice(goals)]]
        if not all(_is_on_road(pose, road, vehicle) for pose in (start_pose, goal_pose)):
            continue
        route = Polyline(graph.find_route(start_pose, goal_pose))
        start_arc = route.project_point(start_pose, start_pose[HEADING])
        nodes = graph.match_poses(route.interpolate_poses(np.arange(start_arc, route.length)))[1]
        if len(nodes) < ROUTE_LENGTH_RANGE_M[0] / 2:  # the goal is also on a nearer lane, such as its reverse
            continue
        rank = (
            not needs_light or bool(_find_light_crossings(lanes, route, start_arc + vehicle.front)),
            bool(lanes.in_junction[nodes].any() or not lanes.in_junction.any()),
        )
        if rank > best_rank:
            best, best_rank = (start_pose, route.interpolate_poses(route.length), route), rank
        if all(rank):
            break
    if best is None:
        raise GoalflowError(
            f"found no route of {ROUTE_LENGTH_RANGE_M[0]:.0f} m or more on the map "
            f"whose ends fit a vehicle of width {vehicle.width} m"
        )
    return best


def _is_on_road(pose: Floats, road: shapely.Geometry, vehicle: VehicleSettings) -> bool:
    box = create_ego_box(pose, vehicle)
    return road.contains(shapely.Polygon(compute_box_corners(box.pose, box.size + 2 * END_POSE_MARGIN_M)[0]))


def _create_lights(lanes: Lanes, offset_s: float) -> dict[int, TrafficLight]:
    """Return the lights by id. Approaches along the x axis are green in one phase, and the others in the second."""
    lights = {}
    for line in lanes.stop_lines:
        if line.type == StopType.LIGHT:
            green_start_s = offset_s + round(line.pose[HEADING] / (np.pi / 2)) % 2 * PHASE_DURATION_S
            lights[line.source_id] = TrafficLight(None, line.pose, line.width, green_start_s, LIGHT_PERIOD_S)
    return lights


def _find_stop_sign_arcs(route: MatchedRoute, lanes: Lanes) -> list[float]:
    """Return the arc lengths in m of the stop signs on `route`, except those that a light supersedes."""
    crossings = route.find_stop_line_crossings(lanes.stop_lines)
    light_arcs = np.array([arc for arc, line in crossings if line.type == StopType.LIGHT])
    sign_arcs = {round(float(arc), 1) for arc, line in crossings if line.type == StopType.STOP}
    return [arc for arc in sign_arcs if (np.abs(light_arcs - arc) >= MAX_LIGHT_DISTANCE_M).all()]


def _find_light_crossings(lanes: Lanes, route: Polyline, start_arc: float) -> list[tuple[float, StopLine]]:
    """Return the arc length in m and the line of every light that `route` crosses after `start_arc`."""
    poses = route.interpolate_poses(np.arange(start_arc, route.length + 1))
    lines = [line for line in lanes.stop_lines if line.type == StopType.LIGHT]
    return [(start_arc + index, line) for line in lines for index in line.find_crossings(poses)]
