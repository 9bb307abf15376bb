"""The world model that trajectories are scored and validated against, as arrays in one frame.

The planner builds it in the axle frame; a scene file may use any map frame.
"""

from dataclasses import dataclass, field, fields
from enum import IntEnum

import numpy as np

from goalflow_ros.common.state import STATE_COUNT, STATE_SIZE, STATE_TIMES_S, Bools, Bytes, Floats, Integers
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.transforms import to_local_frame


class Kind(IntEnum):
    """The object type. The first three are agents; the PDM score treats the others as static."""

    VEHICLE = 0
    PEDESTRIAN = 1
    BICYCLE = 2
    CONE = 3
    BARRIER = 4
    SIGN = 5
    GENERIC = 6


class Layer(IntEnum):
    """The semantic layer of a map polygon. The first four form the drivable area."""

    ROADBLOCK = 0
    INTERSECTION = 1
    DRIVABLE_AREA = 2
    CAR_PARK = 3
    LANE = 4
    LANE_CONNECTOR = 5


class SurfaceState(IntEnum):
    """The observation state of the ground in a grid cell. INTERPOLATED and MEASURED are drivable."""

    UNKNOWN = 0
    INTERPOLATED = 1  # between ground returns, in a leader's path, or in the blind zone at start-up
    MEASURED = 2
    HOLE = 3


@dataclass(frozen=True)
class OccupancyGrid:
    """The evidence that the LiDAR has accumulated over sweeps."""

    surface: Bytes  # (rows, columns) of SurfaceState; rows run along the x axis of `corner`
    corner: Floats  # (3,) pose of the corner of cell (0, 0)
    resolution: float  # of `surface`, m
    occupied: Floats  # (K, 3) x, y and height of the static occupied cells near the ego vehicle's path, m

    def get_states(self, points: Floats) -> Bytes:
        """Return the SurfaceState (N,) at `points` (N, 2); UNKNOWN outside the grid."""
        indices = np.floor(to_local_frame(points, self.corner) / self.resolution).astype(int)
        is_inside = ((indices >= 0) & (indices < self.surface.shape)).all(axis=1)
        states = np.zeros(len(points), np.uint8)
        states[is_inside] = self.surface[tuple(indices[is_inside].T)]
        return states


@dataclass(frozen=True)
class RoadMap:
    polygons: Polygons
    layer: Integers  # (P,) of Layer
    on_route: Bools  # (P,) true only for lanes and lane connectors

    def get_drivable_outlines(self) -> list[list[Floats]]:
        """Return the rings of each polygon that belongs to the drivable area."""
        rings = self.polygons.get_rings()
        bounds = np.searchsorted(self.polygons.ring_polygon, np.arange(len(self.layer) + 1))
        return [rings[bounds[index] : bounds[index + 1]] for index in np.flatnonzero(self.layer <= Layer.CAR_PARK)]


@dataclass(frozen=True)
class Lights:
    polygons: Polygons  # the signalized lane connectors
    red: Bools  # (R, 41)


@dataclass(frozen=True)
class Boxes:
    """Objects at one instant."""

    id: Integers  # (M,)
    kind: Integers  # (M,) of Kind
    size: Floats  # (M, 3) length, width, height
    pose: Floats  # (M, 3) of the box center
    velocity: Floats  # (M, 2) over the ground, along the axes of the same frame

    @classmethod
    def concatenate(cls, *groups: "Boxes") -> "Boxes":
        return cls(*(np.concatenate([getattr(group, column.name) for group in groups]) for column in fields(cls)))

    def select(self, mask: Bools) -> "Boxes":
        return Boxes(*(getattr(self, column.name)[mask] for column in fields(self)))

    def select_within(self, point: Floats, distance: float) -> "Boxes":
        return self.select(np.hypot(*(self.pose[:, :2] - point[:2]).T) < distance)


@dataclass(frozen=True)
class Obstacles:
    """Objects with their predicted motion, from 0 s to the horizon."""

    id: Integers  # (M,)
    kind: Integers  # (M,) of Kind
    size: Floats  # (M, 2) length, width
    pose: Floats  # (M, 41, 3) of the box center
    velocity: Floats  # (M, 41, 2)
    valid: Bools  # (M, 41) false where the object does not exist

    @classmethod
    def forecast(cls, boxes: Boxes) -> "Obstacles":
        """Return the constant-velocity prediction of `boxes`."""
        pose = np.repeat(boxes.pose[:, None], STATE_COUNT, axis=1)
        velocity = np.repeat(boxes.velocity[:, None], STATE_COUNT, axis=1)
        pose[..., :2] += velocity * STATE_TIMES_S[:, None]
        return cls(boxes.id, boxes.kind, boxes.size[:, :2], pose, velocity, np.ones(pose.shape[:2], dtype=bool))

    def concatenate(self, other: "Obstacles") -> "Obstacles":
        return Obstacles(**{name: np.concatenate([values, vars(other)[name]]) for name, values in vars(self).items()})


@dataclass(frozen=True)
class World:
    """The world model. A field that is None is unknown, and metrics that depend on it are not evaluated."""

    ego: Floats  # (11,) the current state
    obstacles: Obstacles
    road: RoadMap | None = None
    lights: Lights | None = None
    centerline: Floats | None = None  # (K, 3) poses along the route
    speed_limit: float | None = None  # m/s
    sight: float | None = None  # sensor range ahead of the rear axle, m
    screens: Boxes | None = None  # occluders: static obstacles that are large enough to hide a person
    past_times: Floats = field(default_factory=lambda: np.zeros(0))  # (H,) ascending, the last one 0
    past_states: Floats = field(default_factory=lambda: np.zeros((0, STATE_SIZE)))  # (H, 11)
    cloud: Floats | None = None  # (N, 3) float32 x, y and height above the ground, without ego returns
    vehicle: VehicleSettings = field(default_factory=VehicleSettings)  # the ego vehicle, as an input of the network
    stop_distance: float | None = None  # arc length from the rear axle to the next stop point, m
    grid: OccupancyGrid | None = None
    person_sized_ids: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # of static `obstacles`
    sensor_warning: str = ""  # why perception has lowered `speed_limit`
