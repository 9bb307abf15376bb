"""Closed-loop log replay: the ego replaces the recording vehicle, and all other agents follow their recorded tracks."""

import zlib
from dataclasses import replace

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, SPEED, STATE_COUNT, STEP_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.scene import Layer, Obstacles
from goalflow_ros.simulation.datasets.map_matching import build_matched_route, create_virtual_lane, match_lanes
from goalflow_ros.simulation.datasets.scenario_loader import RecordedScenario
from goalflow_ros.simulation.environment import Environment, compute_sensor_area, create_road_map
from goalflow_ros.simulation.sensors.renderer import GroundLayout, SensorRenderer
from goalflow_ros.simulation.sensors.rig import SensorRig

ROUTE_EXTENSION_M = 250.0  # beyond the last recorded pose, so that no planner brakes for the destination
ROAD_EXTENSION_OVERLAP_M = 8.0  # with the mapped road
ROAD_EXTENSION_HALF_WIDTH_M = 2.5
MIN_GOAL_PROGRESS = 0.8  # fraction of the recorded distance
MIN_RECORDED_DISTANCE_M = 5.0  # below this, progress is always 1, as in the PDM score
MAX_LIGHT_ROUTE_DISTANCE_M = 2.0  # a traffic light applies if its stop segment is within this distance of the route
CURB_SETBACK_M = 0.3  # from the edge of the drivable area, to allow for map errors


class LogReplayEnvironment(Environment):
    """With `replays_ego`, the ego follows its recorded trajectory and ignores control commands."""

    def __init__(
        self, recording: RecordedScenario, settings: Settings, rig: SensorRig, replays_ego: bool = False
    ) -> None:
        self.recording, self._replays_ego, ego_states = recording, replays_ego, recording.ego_states
        self.route, lane_speed_limits = _match_route(recording)
        speed_limit = max(lane_speed_limits or [settings.speed_limit, float(np.ceil(ego_states[:, SPEED].max()))])
        dimensions = {name: getattr(recording.vehicle, name) for name in ("wheelbase", "front", "rear", "width")}
        vehicle = settings.vehicle.model_copy(update=dimensions)
        self.settings = settings.model_copy(update={"speed_limit": speed_limit, "vehicle": vehicle})

        self.start_arc = self.route.project_point(ego_states[0], ego_states[0, HEADING])
        self._recorded_end_arc = self.route.project_point(ego_states[-1], ego_states[-1, HEADING])
        self.destination_arc = self.route.length - 10
        self.destination = self.route.interpolate_poses(self.destination_arc)
        self.time_limit_s = round((len(ego_states) - 1) * STEP_S, 1)

        self.road_surface = _extend_road(recording.drivable_area, self.route, self._recorded_end_arc)
        boundaries = [lane.boundaries for lane in recording.lanes]
        lanes = [shapely.Polygon(np.r_[left, right[::-1]]) for left, right in boundaries if len(left) + len(right) > 2]
        self.road = create_road_map({Layer.DRIVABLE_AREA: [self.road_surface], Layer.LANE: lanes})
        self.lane_network = recording.create_lane_network()

        route_line = shapely.LineString(self.route.xy)
        self._stop_lines = [
            (self.route.project_point(light.stop_segment[0]), light.red)
            for light in recording.lights
            if shapely.dwithin(shapely.points(light.stop_segment), route_line, MAX_LIGHT_ROUTE_DISTANCE_M).all()
        ]
        self._is_track_active = np.ones(len(recording.object_type), bool)
        self.state, self.dynamic_objects = ego_states[0], recording.get_boxes(0)
        self.static_objects = self.dynamic_objects.select(np.zeros(len(self.dynamic_objects.id), bool))
        markings = [line for pair in boundaries for line in pair]
        ground = GroundLayout(self.road_surface.buffer(CURB_SETBACK_M, quad_segs=2), markings, [])
        area, sensor_rng = compute_sensor_area(self.route), np.random.default_rng(zlib.crc32(recording.name.encode()))
        self.sensors = SensorRenderer(rig, ground, self.static_objects, np.zeros(0), area, sensor_rng)

    @property
    def progress(self) -> float:
        """The driven distance as a fraction of the recorded distance."""
        recorded_distance = self._recorded_end_arc - self.start_arc
        if recorded_distance < MIN_RECORDED_DISTANCE_M:
            return 1.0
        return float(np.clip((self.ego_arc - self.start_arc) / recorded_distance, 0, 1))

    @property
    def is_done(self) -> bool:
        return self.time >= self.time_limit_s

    @property
    def has_reached_goal(self) -> bool:
        return self.progress >= MIN_GOAL_PROGRESS

    def get_true_futures(self) -> Obstacles:
        """Tracks that reach the end of the recording continue at a constant velocity."""
        futures, last_step = self.recording.get_future_obstacles(self.step_count), len(self.recording.ego_states) - 1
        extra_times_s = np.maximum(self.step_count + np.arange(STATE_COUNT) - last_step, 0) * STEP_S
        futures.pose[..., :2] += futures.velocity * extra_times_s[:, None]
        is_extrapolated = (extra_times_s > 0) & self.recording.valid[:, -1:]
        return replace(futures, valid=(futures.valid | is_extrapolated) & self._is_track_active[:, None])

    def get_red_light_arcs(self) -> list[float]:
        return [arc for arc, is_red in self._stop_lines if is_red[self.step_count]]

    def step(self, command: ControlCommand) -> None:
        # Tracks are non-reactive and would pass through the ego, so each is removed after its first contact.
        self._is_track_active[self.find_contacts().id] = False
        if self._replays_ego:
            self.step_to_state(self._compute_lead_in_state())
        else:
            super().step(command)

    def _compute_lead_in_state(self) -> Floats:
        return self.recording.ego_states[self.step_count + 1]

    def _step_agents(self) -> None:
        boxes = self.recording.get_boxes(self.step_count)
        self.dynamic_objects = boxes.select(self._is_track_active[boxes.id])


def _match_route(recording: RecordedScenario) -> tuple[Polyline, list[float]]:
    """Return the route along the lanes of the recorded trajectory, and their known speed limits in m/s."""
    center_poses, lanes = advance_poses(recording.ego_states, recording.vehicle.center), recording.lanes
    matches = match_lanes(center_poses, lanes)
    if not matches:  # for example in a parking lot
        lanes, matches = [create_virtual_lane(center_poses)], [(0, center_poses[0])]
    speed_limits = [limit for index, _ in matches if (limit := lanes[index].speed_limit)]
    return build_matched_route(matches, lanes, center_poses[-1], ROUTE_EXTENSION_M), speed_limits


def _extend_road(drivable_area: shapely.Geometry, route: Polyline, recorded_end_arc: float) -> shapely.Geometry:
    """Return `drivable_area` with a strip of road under the part of `route` that leaves it after `recorded_end_arc`."""
    points = route.interpolate_poses(np.arange(recorded_end_arc - ROAD_EXTENSION_OVERLAP_M, route.length))[:, :2]
    is_mapped = shapely.contains_xy(drivable_area, *points.T)
    first_unmapped_index = int(np.argmin(np.r_[is_mapped[:-2], False]))
    centerline = shapely.LineString(points[max(first_unmapped_index - round(ROAD_EXTENSION_OVERLAP_M), 0) :])
    return drivable_area.union(centerline.buffer(ROAD_EXTENSION_HALF_WIDTH_M, cap_style="flat").simplify(0.05))
