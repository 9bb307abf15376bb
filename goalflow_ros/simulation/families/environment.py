"""Runs a scripted episode."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import SPEED, STATE_COUNT, STATE_SIZE, STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.maps.lanes import StopType
from goalflow_ros.planning.routing.matched_route import MatchedRoute
from goalflow_ros.planning.routing.yield_points import YieldPointFinder
from goalflow_ros.scene import Boxes, Layer, Obstacles
from goalflow_ros.simulation.environment import Environment, compute_sensor_area, create_road_map
from goalflow_ros.simulation.families.script import ROUTE_LENGTH_BEHIND_M, Script
from goalflow_ros.simulation.sensors.renderer import SensorRenderer
from goalflow_ros.simulation.sensors.rig import SensorRig
from goalflow_ros.vehicle.braking import STANDSTILL_SPEED_MPS

ROUTE_EXTENSION_M: Final = 220.0  # beyond the finish, so that no planner brakes for the destination
ROAD_MARGIN_M: Final = 20.0  # the map is cropped to the bounds of the sensor area plus this margin
REST_DURATION_S: Final = 2.0


class ScriptedEnvironment(Environment):
    """The first contact ends the episode as a failure, whoever is at fault, because the actors have priority."""

    forbids_contact = True

    def __init__(self, script: Script, settings: Settings, rig: SensorRig, sensor_seed: int) -> None:
        self._script, self.time_limit_s = script, script.time_limit_s
        self.settings = settings.model_copy(update={"speed_limit": script.speed})
        arcs = np.arange(script.start_arc - ROUTE_LENGTH_BEHIND_M, script.finish_arc + ROUTE_EXTENSION_M)
        self.route = Polyline(script.path.interpolate_poses(arcs))
        self.start_arc, self._finish_arc = ROUTE_LENGTH_BEHIND_M, script.finish_arc - arcs[0]
        self.destination_arc = self.route.length - ROUTE_LENGTH_BEHIND_M
        self.destination = self.route.interpolate_poses(self.destination_arc)

        road, area = script.road, compute_sensor_area(self.route)
        self.road_surface = road.ground.road.intersection(area.envelope.buffer(ROAD_MARGIN_M))
        self.road = create_road_map(
            {Layer.DRIVABLE_AREA: [self.road_surface], Layer.INTERSECTION: road.junctions, Layer.LANE: road.lanes}
        )
        if script.hd_map is not None:
            graph, route = script.hd_map.graph, MatchedRoute(self.route.xy, script.hd_map)
            self.lane_network = YieldPointFinder(graph).create_lane_network(route, self.start_arc, np.zeros(3))
            crossings = route.find_stop_line_crossings(graph.lanes.stop_lines)
            self.stop_sign_arcs = [arc for arc, line in crossings if line.type == StopType.STOP]
        self._object_types = np.array([actor.object_type for actor in script.actors], int)
        self._sizes = np.array([actor.size for actor in script.actors])
        self._poses = np.array([actor.path.interpolate_poses(actor.arcs) for actor in script.actors])  # (M, T, 3)
        self._velocities = np.gradient(self._poses[..., :2], STEP_S, axis=1)

        self.state = np.zeros(STATE_SIZE)
        self.state[:3], self.state[SPEED] = self.route.interpolate_poses(self.start_arc), script.speed
        self._last_motion_time_s = 0.0
        self._step_agents()
        self.static_objects = self.dynamic_objects.select(np.zeros(len(script.actors), bool))
        sensor_rng = np.random.default_rng(sensor_seed)
        self.sensors = SensorRenderer(rig, road.ground, self.static_objects, np.zeros(0), area, sensor_rng)

    @property
    def progress(self) -> float:
        return float(np.clip((self.ego_arc - self.start_arc) / (self._finish_arc - self.start_arc), 0, 1))

    @property
    def is_done(self) -> bool:
        is_at_rest = self.time - self._last_motion_time_s >= REST_DURATION_S
        is_complete = self.has_reached_goal and (is_at_rest or not self._script.ends_at_rest)
        return is_complete or self.time >= self.time_limit_s or len(self.find_contacts().id) > 0

    @property
    def has_reached_goal(self) -> bool:
        return self.progress >= 1

    def get_true_futures(self) -> Obstacles:
        steps, boxes = slice(self.step_count, self.step_count + STATE_COUNT), self.dynamic_objects
        is_valid = np.ones((len(boxes.id), STATE_COUNT), bool)
        return Obstacles(
            boxes.id, boxes.kind, boxes.size[:, :2], self._poses[:, steps], self._velocities[:, steps], is_valid
        )

    def _step_agents(self) -> None:
        if self.state[SPEED] > STANDSTILL_SPEED_MPS:
            self._last_motion_time_s = self.time
        poses, velocities = self._poses[:, self.step_count], self._velocities[:, self.step_count]
        self.dynamic_objects = Boxes(np.arange(len(poses)), self._object_types, self._sizes, poses, velocities)
