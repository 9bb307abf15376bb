"""Factories for small synthetic scenes. The ego's rear axle is at the origin and it heads along +x."""

from typing import NamedTuple

import numpy as np
import shapely

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_COUNT, STATE_SIZE, STEERING, YAW_RATE
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.scene import Boxes, Kind, Layer, Lights, Obstacles, RoadMap, World

VEHICLE = Settings().vehicle
POSE_TIMES_S = np.arange(1, 9) * 0.5
DEFAULT_SIZES_M = {Kind.VEHICLE: (4.6, 1.9), Kind.PEDESTRIAN: (0.6, 0.6), Kind.BICYCLE: (1.8, 0.6)}
FIRST_OBJECT_ID = 100
HALF_WIDTH_M = VEHICLE.width / 2
STATIONARY_PLAN = np.zeros((8, 3))


class ObstacleSpec(NamedTuple):
    object_type: Kind
    size: tuple[float, float, float]  # length, width and height, m
    pose: tuple[float, float, float]  # x, y and heading of the center
    velocity: tuple[float, float]  # m/s


def create_ego_state(speed, curvature=0.0, acceleration=0.0):
    state = np.zeros(STATE_SIZE)
    state[[SPEED, ACCELERATION, YAW_RATE]] = speed, acceleration, speed * curvature
    state[STEERING] = np.arctan(VEHICLE.wheelbase * curvature)
    return state


def create_arc(arc_lengths, curvature=0.0, lateral_offset=0.0):
    """Return poses (..., 3) along a circle through the origin, shifted to the left by `lateral_offset`."""
    arc_lengths = np.asarray(arc_lengths, dtype=float)
    headings = curvature * arc_lengths
    x = arc_lengths * np.sinc(headings / np.pi)
    y = arc_lengths * np.sin(headings / 2) * np.sinc(headings / 2 / np.pi)
    return np.stack([x - lateral_offset * np.sin(headings), y + lateral_offset * np.cos(headings), headings], axis=-1)


def create_plan(speed, acceleration=0.0, curvature=0.0, lateral_shift=0.0):
    """Return poses (8, 3) at constant acceleration along an arc. `lateral_shift` adds a lane change of 3 s."""
    times = np.minimum(POSE_TIMES_S, -speed / acceleration) if acceleration < 0 else POSE_TIMES_S
    poses = create_arc(speed * times + acceleration * times**2 / 2, curvature)
    phase = np.pi * np.minimum(POSE_TIMES_S / 3, 1)
    poses[:, 1] += lateral_shift * (1 - np.cos(phase)) / 2
    poses[:, 2] += np.arctan2(lateral_shift * np.sin(phase) * np.pi / 6, max(speed, 1e-9))
    return poses


def create_obstacle(object_type, x, y, vx=0.0, vy=0.0, size=None, heading=None):
    """`size` is length and width. `heading` defaults to the direction of the velocity."""
    heading = np.arctan2(vy, vx) if heading is None else heading
    length, width = size or DEFAULT_SIZES_M.get(object_type, (0.5, 0.5))
    return ObstacleSpec(object_type, (length, width, 1.5), (x, y, heading), (vx, vy))


def create_lead_vehicle(gap, speed=0.0):
    """Return a vehicle whose rear bumper is `gap` ahead of the ego's front bumper."""
    return create_obstacle(Kind.VEHICLE, VEHICLE.front + gap + 2.3, 0.0, speed)


def create_curbs(curvature=0.0, gap=0.3, sides=(-1, 1), length=90):
    """Return rows of small boxes `gap` from the ego's sides, as LiDAR perception reports curbs."""
    offsets = [side * (VEHICLE.width / 2 + gap + 0.05) for side in sides]
    poses = np.concatenate([create_arc(np.arange(-10, length, 0.5), curvature, offset) for offset in offsets])
    return [create_obstacle(Kind.GENERIC, x, y, size=(0.5, 0.1), heading=heading) for x, y, heading in poses]


def predict_obstacles(*obstacles):
    """Return constant-velocity predictions. The IDs count up from FIRST_OBJECT_ID."""
    types, sizes, poses, velocities = (np.array([spec[i] for spec in obstacles], dtype=float) for i in range(4))
    columns = types.astype(int), sizes.reshape(-1, 3), poses.reshape(-1, 3), velocities.reshape(-1, 2)
    return Obstacles.forecast(Boxes(FIRST_OBJECT_ID + np.arange(len(obstacles)), *columns))


def create_world(speed, *obstacles, curvature=0.0, **world_fields):
    return World(create_ego_state(speed, curvature), predict_obstacles(*obstacles), **world_fields)


def create_road(*polygons):
    """Return a map whose drivable area is the union of the Shapely `polygons`."""
    count = len(polygons)
    return RoadMap(Polygons.from_shapely(polygons), np.full(count, Layer.DRIVABLE_AREA), np.zeros(count, bool))


def create_traffic_light(distance, red=True):
    """Return a signalized intersection, 20 m long, whose stop line is `distance` ahead of the front bumper."""
    start = VEHICLE.front + distance
    polygons = Polygons.from_shapely([shapely.box(start, -1.75, start + 20, 1.75)])
    return Lights(polygons, np.broadcast_to(red, (1, STATE_COUNT)))
