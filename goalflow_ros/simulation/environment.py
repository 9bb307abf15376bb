"""The base class of the simulated environments: an ego vehicle with sensors, a route and the surrounding objects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, SPEED, STATE_COUNT, STEP_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.lane_network import LaneNetwork
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners
from goalflow_ros.scene import Boxes, Kind, Layer, Lights, Obstacles, RoadMap
from goalflow_ros.simulation.sensors.renderer import SensorRenderer
from goalflow_ros.simulation.vehicle import simulate_vehicle
from goalflow_ros.vehicle.braking import STOP_LINE_OVERSHOOT_M

START_NS = 1_000_000_000  # ROS treats a stamp of 0 as unset
SENSOR_AREA_MARGIN_M = 70.0  # scenery and lane markings are rendered within this distance of the route
CONTACT_RANGE_M = 20.0  # upper bound on the distance from the rear axle to the center of an object in contact
RED_LIGHT_ZONE_SIZE_M = np.array([3.0, 3.5])  # length and width
LEAD_IN_S = 0.5  # control commands are ignored for this long, while object tracking initializes

Self = TypeVar("Self", bound="Environment")


class Environment(ABC):
    """A context manager; only one can be open per process.

    Poses are in the odometry frame, and every `*_arc` is an arc length along `route` in m.
    """

    settings: Settings  # with this episode's vehicle dimensions and speed limit
    sensors: SensorRenderer
    road: RoadMap
    road_surface: shapely.Geometry
    route: Polyline
    destination: Floats  # (3,) pose
    start_arc: float
    destination_arc: float
    time_limit_s: float
    state: Floats  # (11,) of the ego
    static_objects: Boxes  # at ground level, constant during the episode
    dynamic_objects: Boxes  # at the current step
    lane_network: LaneNetwork | None = None  # with the yield points, where the planner receives no map file
    stop_sign_arcs: Sequence[float] = ()  # of the lines at which the ego must come to a full stop
    time_step_s = STEP_S
    step_count = 0
    forbids_contact = False  # any contact fails the episode, also one for which the ego is not at fault

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @property
    def time(self) -> float:
        """The time since the start of the episode, in s."""
        return round(self.step_count * self.time_step_s, 6)

    @property
    def stamp_ns(self) -> int:
        return START_NS + self.step_count * round(self.time_step_s * 1e9)

    @property
    def ego_arc(self) -> float:
        """The arc length of the rear axle."""
        return self.route.project_point(self.state, self.state[HEADING])

    @property
    def route_deviation(self) -> float:
        """The distance from the rear axle to the route, in m."""
        return float(np.hypot(*(self.route.interpolate_poses(self.ego_arc)[:2] - self.state[:2])))

    @property
    def ego_box(self) -> Boxes:
        return create_ego_box(self.state, self.settings.vehicle)

    def step(self, command: ControlCommand) -> None:
        """Advance by one time step. `command` has no effect during the first LEAD_IN_S."""
        if self.time < LEAD_IN_S:
            self.step_to_state(self._compute_lead_in_state())
        else:
            self.step_to_state(simulate_vehicle(self.state, command, self.time_step_s, self.settings.vehicle))

    def step_to_state(self, state: Floats) -> None:
        """Advance by one time step that ends with the ego in `state` (11,), bypassing the vehicle model."""
        self.state = state
        self.step_count += 1
        self._step_agents()

    def get_nearby_objects(self, max_distance: float) -> Boxes:
        """Return the ground-truth boxes whose centers are within `max_distance` m of the rear axle."""
        return Boxes.concatenate(self.dynamic_objects, self.static_objects).select_within(self.state, max_distance)

    def find_contacts(self) -> Boxes:
        """Return the objects that intersect the ego footprint."""
        ego_box, objects = self.ego_box, self.get_nearby_objects(CONTACT_RANGE_M)
        ego_footprint = shapely.Polygon(compute_box_corners(ego_box.pose, ego_box.size)[0])
        footprints = shapely.polygons(compute_box_corners(objects.pose, objects.size))
        return objects.select(shapely.intersects(ego_footprint, footprints))

    def render_frame(self, with_cameras: bool = True) -> Frame:
        return Frame(
            stamp_ns=self.stamp_ns,
            state=self.state,
            cameras=self.sensors.render_cameras(self.state, self.dynamic_objects) if with_cameras else {},
            points=self.sensors.render_lidar(self.state, self.dynamic_objects),
            lidar_origin=self.sensors.rig.lidar_origin,
            destination=self.destination[:2],
            route=self.route.xy,
            road=self.road,
        )

    def get_true_futures(self) -> Obstacles:
        """Return what the objects will do in the next 4 s. It is known only for agents that do not react."""
        raise GoalflowError("reactive traffic has no predetermined future; use --scenarios or --family")

    def get_red_light_arcs(self) -> list[float]:
        """Return the arc lengths of the stop lines whose light is currently red."""
        return []

    def get_red_lights(self) -> Lights | None:
        """Return a keep-out zone behind each red stop line ahead, in the format used for a map's traffic lights."""
        stop_line_arcs = [
            arc
            for arc in self.get_red_light_arcs()
            if arc > self.ego_arc + self.settings.vehicle.front - STOP_LINE_OVERSHOOT_M
        ]
        if not stop_line_arcs:
            return None
        zone_poses = self.route.interpolate_poses(np.add(stop_line_arcs, RED_LIGHT_ZONE_SIZE_M[0] / 2))
        zones = shapely.polygons(compute_box_corners(zone_poses, RED_LIGHT_ZONE_SIZE_M))
        return Lights(Polygons.from_shapely(zones), np.ones((len(stop_line_arcs), STATE_COUNT), bool))

    def close(self) -> None:  # noqa: B027
        """Release the environment's resources."""

    @property
    @abstractmethod
    def progress(self) -> float:
        """The completed fraction of the episode's distance, from 0 to 1."""

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether the episode is complete or has reached `time_limit_s`."""

    @property
    @abstractmethod
    def has_reached_goal(self) -> bool: ...

    def _compute_lead_in_state(self) -> Floats:
        """Return the next ego state (11,) during the lead-in: by default on the route, at a constant speed."""
        state = self.state.copy()
        state[:3] = self.route.interpolate_poses(self.ego_arc + state[SPEED] * self.time_step_s)
        return state

    @abstractmethod
    def _step_agents(self) -> None:
        """Update `dynamic_objects` to the current step."""


def create_ego_box(state: Floats, vehicle: VehicleSettings) -> Boxes:
    size, pose = np.array([[vehicle.length, vehicle.width, vehicle.height]]), advance_poses(state, vehicle.center)
    return Boxes(np.array([-1]), np.array([Kind.VEHICLE]), size, pose[None], np.zeros((1, 2)))


def create_road_map(areas_by_layer: dict[Layer, Iterable[shapely.Geometry]]) -> RoadMap:
    """Return a map of the non-empty polygons in `areas_by_layer`. No lane is marked as part of the route."""
    parts = [(layer, part) for layer, areas in areas_by_layer.items() for part in shapely.get_parts(list(areas))]
    parts = [(layer, part) for layer, part in parts if isinstance(part, shapely.Polygon) and not part.is_empty]
    layers = np.array([layer for layer, _ in parts], np.int8)
    return RoadMap(Polygons.from_shapely(part for _, part in parts), layers, np.zeros(len(parts), bool))


def compute_sensor_area(route: Polyline) -> shapely.Geometry:
    """Return the prepared polygon within SENSOR_AREA_MARGIN_M of `route`."""
    points = route.interpolate_poses(np.r_[0 : route.length : 10, route.length])[:, :2]
    area = shapely.LineString(points).buffer(SENSOR_AREA_MARGIN_M, quad_segs=3)
    shapely.prepare(area)
    return area
