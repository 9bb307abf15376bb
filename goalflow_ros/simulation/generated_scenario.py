"""A procedurally generated episode with reactive traffic, in a generated town or on an OpenDRIVE map."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, SPEED, STATE_SIZE, STEP_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.scene import Boxes, Layer, RoadMap
from goalflow_ros.simulation.agents.street_actors import CrossingPedestrians, generate_lane_obstructions
from goalflow_ros.simulation.agents.sumo_traffic import SumoTraffic
from goalflow_ros.simulation.environment import SENSOR_AREA_MARGIN_M, Environment, compute_sensor_area, create_road_map
from goalflow_ros.simulation.road.routes import NetworkRoute, sample_route
from goalflow_ros.simulation.road.scenery import generate_scenery
from goalflow_ros.simulation.road.town import Town, compute_lane_markings, generate_town, import_town
from goalflow_ros.simulation.road.traffic_lights import generate_traffic_lights
from goalflow_ros.simulation.sensors.renderer import GroundLayout, SensorRenderer
from goalflow_ros.simulation.sensors.rig import SensorRig
from goalflow_ros.vehicle.braking import FULL_STOP_SPEED_MPS

FIRST_TRAINING_SEED = 1_000_000  # training uses the seeds from here upward; smaller seeds are held out for evaluation
START_ARC_M = 5.0  # route length behind the initial ego pose
ROUTE_EXTENSION_M = 60.0  # route length beyond the destination
# The episode ends when the ego has been at rest within GOAL_RADIUS_M of the destination for GOAL_HOLD_TIME_S.
GOAL_RADIUS_M = 1.5
GOAL_HOLD_TIME_S = 1.0
GOAL_MAX_SPEED_MPS = FULL_STOP_SPEED_MPS
# Probability that a generated town has no traffic, and obstructions that protrude far into the ego lane instead.
TRAFFIC_FREE_PROBABILITY = 0.12
TRAINING_TRAFFIC_FREE_PROBABILITY = 0.25
TRAFFIC_JAM_SEED_INTERVAL = 5
TRAFFIC_JAM_LENGTH_FACTOR = 0.45  # scales the route length


class GeneratedEnvironment(Environment):
    """An episode that is a deterministic function of the constructor's arguments.

    The distance to the destination is drawn from `route_length_range_m`, and reduced if the route would cross more
    than `max_junction_count` junctions. `is_training_scenario` selects a harder distribution: denser traffic that
    oscillates within its lanes, narrower highway lanes, more lane obstructions, and a highway traffic jam for every
    TRAFFIC_JAM_SEED_INTERVAL-th seed.
    """

    def __init__(
        self,
        seed: int,
        settings: Settings,
        rig: SensorRig,
        opendrive: Path | None = None,
        route_length_range_m: tuple[float, float] = (140.0, 260.0),
        max_junction_count: int | None = None,
        has_traffic_lights: bool = False,
        time_step_s: float = STEP_S,
        is_training_scenario: bool = False,
    ) -> None:
        # The order of the draws from `rng` defines the episode of each seed.
        rng, speed_limit = np.random.default_rng(seed), settings.speed_limit
        is_traffic_jam = is_training_scenario and (seed + 1) % TRAFFIC_JAM_SEED_INTERVAL == 0
        self.settings, self.time_step_s = settings, time_step_s
        if opendrive:
            town = import_town(opendrive, speed_limit)
        else:
            town = generate_town(rng, speed_limit, has_narrow_lanes=is_training_scenario, force_highway=is_traffic_jam)
        self.town = town

        distance = rng.uniform(*route_length_range_m)
        if is_traffic_jam:
            distance = distance * TRAFFIC_JAM_LENGTH_FACTOR + 35
        start = rng.uniform(8, 40) + (120 if town.is_highway else 0)
        min_length = start + distance + 50 + ROUTE_EXTENSION_M
        network_route = sample_route(town, rng, min_length, require_shortest=opendrive is not None)
        start, end = _select_route_segment(network_route, start, distance, max_junction_count)
        self.traffic_lights = generate_traffic_lights(town, rng) if has_traffic_lights else []
        self._set_route(network_route, start, end)

        probability = TRAINING_TRAFFIC_FREE_PROBABILITY if is_training_scenario else TRAFFIC_FREE_PROBABILITY
        is_traffic_free = not (opendrive or town.is_highway) and rng.random() < probability
        self._spawn_static_objects(rig, is_traffic_free, rng, sensor_rng=np.random.default_rng([seed, 1]))

        self.state = np.zeros(STATE_SIZE)
        self.state[:3] = self.route.interpolate_poses(self.start_arc)
        initial_speed = _sample_initial_speed(town, speed_limit, rng)
        self.state[SPEED] = 0.0 if opendrive or is_traffic_jam else initial_speed
        self._traffic = SumoTraffic(
            town, network_route, self.state, settings.vehicle, self.traffic_lights, time_step_s, rng
        )
        if is_traffic_jam:
            self._traffic.spawn_traffic_jam(self.state, start)
        elif not is_traffic_free:
            self._traffic.spawn_traffic(self.state, is_training_scenario)
        self._step_agents()

    def close(self) -> None:
        self._traffic.close()

    @property
    def progress(self) -> float:
        fraction = (self.ego_arc - self.start_arc) / (self.destination_arc - self.start_arc)
        return 1.0 if self.has_reached_goal else float(np.clip(fraction, 0, 1))

    @property
    def is_done(self) -> bool:
        return self.time >= min(self._last_time_before_goal + GOAL_HOLD_TIME_S, self.time_limit_s)

    @property
    def has_reached_goal(self) -> bool:
        goal_distance = np.hypot(*(self.state[:2] - self.destination[:2]))
        return bool(goal_distance < GOAL_RADIUS_M and self.state[SPEED] < GOAL_MAX_SPEED_MPS)

    def get_red_light_arcs(self) -> list[float]:
        return [arc for arc, light in self._stop_lines if light.get_color(self.time) == "red"]

    def _set_route(self, network_route: NetworkRoute, start: float, end: float) -> None:
        """Set the route, its stop lines and the time limit from the arc lengths `start` to `end` of `network_route`."""
        centerline, origin_arc = network_route.centerline, start - START_ARC_M
        arcs = np.arange(origin_arc, min(end + ROUTE_EXTENSION_M, centerline.length))
        self.route = Polyline(centerline.interpolate_poses(arcs))
        self.junction_arcs: Floats = network_route.junction_arcs - origin_arc
        self.lane_change_arcs: Floats = network_route.lane_change_arcs - origin_arc
        self.destination = centerline.interpolate_poses(min(end, centerline.length - 10))
        self.start_arc = START_ARC_M
        self.destination_arc = self.route.project_point(self.destination, self.destination[HEADING])
        self._stop_lines = [
            (arc, light)
            for edge_id, arc in zip(network_route.edge_ids, network_route.edge_end_arcs - origin_arc, strict=True)
            for light in self.traffic_lights
            if light.edge.getID() == edge_id
        ]
        # The time limit allows for a low mean speed, queues and one full cycle of each traffic light.
        light_cycles_s = sum(light.period_s for arc, light in self._stop_lines if arc < self.destination_arc)
        min_mean_speed = min(4.0, self.settings.speed_limit / 2)
        self.time_limit_s = 40.0 + light_cycles_s + (self.destination_arc - self.start_arc) / min_mean_speed

    def _spawn_static_objects(
        self, rig: SensorRig, is_traffic_free: bool, rng: np.random.Generator, sensor_rng: np.random.Generator
    ) -> None:
        """Create the scenery, the scripted objects, the sensor renderer and the road map around the route."""
        town, area = self.town, compute_sensor_area(self.route)
        # Scripted objects keep 45 m from the start, the destination and every junction.
        arcs = np.arange(self.start_arc + 45, self.destination_arc - 45, 30.0)
        arcs = arcs[(np.abs(arcs[:, None] - self.junction_arcs[None] + 5) > 45).all(axis=1)]
        self.scenery = generate_scenery(town, area, rng)
        obstruction_arcs = arcs[:0] if town.is_highway else arcs
        obstructions = generate_lane_obstructions(town, self.route, obstruction_arcs, is_traffic_free, rng)
        self._crossing_pedestrians = CrossingPedestrians(town, self.route, arcs - 8, rng)
        boxes = Boxes.concatenate(self.scenery.static_objects, obstructions)
        base_heights = np.r_[self.scenery.base_heights, np.zeros(len(obstructions.id))]
        self.static_objects = boxes.select(base_heights == 0)
        ground = GroundLayout(town.road, *compute_lane_markings(town, area))
        self.sensors = SensorRenderer(rig, ground, boxes, base_heights, area, sensor_rng)
        self.road_surface, self.road = town.road, _create_town_map(town, area)

    def _step_agents(self) -> None:
        if not self.has_reached_goal:
            self._last_time_before_goal = self.time
        vehicles, bumper_arc = self._traffic.step(self.state, self.time), self.ego_arc + self.settings.vehicle.front
        crossing_pedestrians = self._crossing_pedestrians.step(
            bumper_arc, self.state, Boxes.concatenate(vehicles, self.ego_box), self.time_step_s
        )
        pedestrians = Boxes.concatenate(self.scenery.get_pedestrians(self.time), crossing_pedestrians)
        self.dynamic_objects = Boxes.concatenate(vehicles, pedestrians.select_within(self.state, SENSOR_AREA_MARGIN_M))


def _select_route_segment(
    route: NetworkRoute, start: float, distance: float, max_junction_count: int | None
) -> tuple[float, float]:
    """Return the arc lengths in m of the start and the destination.

    `start` moves back to precede the first junction and lane change, and the destination moves out of any junction.
    """
    first_maneuver_arc = np.r_[route.junction_arcs, route.lane_change_arcs[:, 0]].min(initial=np.inf)
    start = max(min(start, first_maneuver_arc - 30), START_ARC_M)
    end = start + distance
    for junction_arc in route.junction_arcs:
        if junction_arc - 10 < end < junction_arc + 45:
            end = junction_arc + 45
    if max_junction_count is not None:
        end = min(end, route.junction_arcs[max_junction_count:].min(initial=np.inf) - 15)
    return start, end


def _sample_initial_speed(town: Town, speed_limit: float, rng: np.random.Generator) -> float:
    if town.is_highway:
        return rng.uniform(0.4, 0.8) * speed_limit
    return float(rng.choice([0, rng.uniform(0, min(speed_limit, 8))]))


def _create_town_map(town: Town, area: shapely.Geometry) -> RoadMap:
    lanes = [(lane.getShape(), lane.getWidth()) for lane in town.lanes]
    connectors = [(points, turn.getFromLane().getWidth()) for turn, points in town.turns.items() if len(points) > 1]
    return create_road_map(
        {
            Layer.DRIVABLE_AREA: [town.road.intersection(area)],
            Layer.INTERSECTION: filter(area.contains, town.junctions),
            Layer.LANE: _create_lane_polygons(lanes, area),
            Layer.LANE_CONNECTOR: _create_lane_polygons(connectors, area),
        }
    )


def _create_lane_polygons(lanes: list[tuple[Any, float]], area: shapely.Geometry) -> list[shapely.Geometry]:
    """Return the polygons of the `lanes`, given as centerline points and width, whose centerline intersects `area`."""
    lines = [(shapely.LineString(points), width) for points, width in lanes]
    return [line.buffer(width / 2, cap_style="flat").simplify(0.05) for line, width in lines if area.intersects(line)]
