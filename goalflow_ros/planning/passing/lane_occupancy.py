"""What occupies the lane ahead. It runs in every cycle, and is much cheaper than a Frenet projection."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import HEADING, SPEED, Floats, X, Y
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.scene import World

MAX_STATIC_SPEED_MPS: Final = 0.4
MAX_STOPPING_SPEED_MPS: Final = 5.0
MIN_CLOSING_SPEED_MPS, MAX_OPENING_SPEED_MPS = 1.0, 0.5  # a hysteresis of `is_leader_stopping`
LOOKAHEAD_LENGTHS, LOOKAHEAD_TIME_S = 5.0, 3.0  # in ego lengths, and at the ego speed
# Fractions of the ego's width.
MIN_COVERAGE_WIDTHS: Final = 0.15  # objects that extend this far to both sides of the path cover it
MIN_VEHICLE_WIDTHS: Final = 0.55

_LENGTH, _WIDTH, _VELOCITY_X, _VELOCITY_Y = range(3, 7)  # columns of the kernel's `boxes`, after the pose


class LaneOccupancy(NamedTuple):
    is_obstructed: bool = False  # a static object extends into the ego's corridor
    is_covered: bool = False  # static objects cover the path itself
    leader_position: Floats | None = None  # (2,) of the rear of the nearest moving leader, axle frame
    is_leader_stopping: bool = False  # it is a slow vehicle, and the ego vehicle is closing in


def compute_lane_occupancy(world: World, vehicle: VehicleSettings, was_leader_stopping: bool) -> LaneOccupancy:
    """Return what is on `world.centerline`, whose poses are about 1 m apart, within the lookahead."""
    path, obstacles = world.centerline, world.obstacles
    if path is None:
        return LaneOccupancy()
    boxes = np.concatenate([obstacles.pose[:, 0], obstacles.size, obstacles.velocity[:, 0]], axis=1)
    coverage, leader_index, leader_speed, leader_width = _scan_lane(
        as_contiguous_array(path),
        as_contiguous_array(boxes[obstacles.valid[:, 0]]),
        int(compute_lookahead(world, vehicle)) + 2,
        float(vehicle.front),
        vehicle.width / 2,
    )
    max_relative_speed = MAX_OPENING_SPEED_MPS if was_leader_stopping else -MIN_CLOSING_SPEED_MPS
    max_stopping_speed = min(MAX_STOPPING_SPEED_MPS, float(world.ego[SPEED]) + max_relative_speed)
    return LaneOccupancy(
        is_obstructed=coverage > -math.inf,
        is_covered=coverage > MIN_COVERAGE_WIDTHS * vehicle.width,
        leader_position=path[leader_index, :2] if leader_index >= 0 else None,
        is_leader_stopping=leader_speed < max_stopping_speed and leader_width > MIN_VEHICLE_WIDTHS * vehicle.width,
    )


def compute_lookahead(world: World, vehicle: VehicleSettings) -> float:
    """Return the distance in m within which objects are considered."""
    return LOOKAHEAD_LENGTHS * vehicle.length + LOOKAHEAD_TIME_S * max(float(world.ego[SPEED]), 0.0)


@jit_compile
def _scan_lane(
    path: Floats, boxes: Floats, point_count: int, front: float, ego_half_width: float
) -> tuple[float, int, float, float]:
    """Return how far the static `boxes` (M, 7) in the corridor extend to both sides of `path` (K, 3), in m; and the
    path index of the nearest leader's rear (-1 without one), its speed and its width."""
    first_index = _find_nearest_index(path, 0, min(point_count, len(path)), 0.0, 0.0)
    end_index = min(first_index + point_count, len(path))
    left, right, leader_index, leader_speed, leader_width = -math.inf, -math.inf, -1, math.inf, 0.0
    for box in boxes:
        index = _find_nearest_index(path, first_index, end_index, box[X], box[Y])
        x, y, angle = box[X] - path[index, X], box[Y] - path[index, Y], box[HEADING] - path[index, HEADING]
        path_cos, path_sin = math.cos(path[index, HEADING]), math.sin(path[index, HEADING])
        offset, residual = y * path_cos - x * path_sin, x * path_cos + y * path_sin
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        half_width = (sin * box[_LENGTH] + cos * box[_WIDTH]) / 2
        if abs(offset) >= half_width + ego_half_width or residual >= 1.0 or index - first_index + residual <= front:
            continue
        speed = math.hypot(box[_VELOCITY_X], box[_VELOCITY_Y])
        is_along_path = box[_VELOCITY_X] * path_cos + box[_VELOCITY_Y] * path_sin > speed * math.sqrt(0.5)
        if speed <= MAX_STATIC_SPEED_MPS:
            left, right = max(left, half_width + offset), max(right, half_width - offset)
        elif is_along_path and abs(offset) < ego_half_width:
            rear_index = max(round(index - (cos * box[_LENGTH] + sin * box[_WIDTH]) / 2), first_index)
            if leader_index < 0 or rear_index < leader_index:
                leader_index, leader_speed, leader_width = rear_index, speed, 2 * half_width
    return min(left, right), leader_index, leader_speed, leader_width


@jit_compile
def _find_nearest_index(path: Floats, first_index: int, end_index: int, x: float, y: float) -> int:
    nearest_index, min_squared_distance = first_index, math.inf
    for index in range(first_index, end_index):
        squared_distance = (x - path[index, X]) ** 2 + (y - path[index, Y]) ** 2
        if squared_distance < min_squared_distance:
            nearest_index, min_squared_distance = index, squared_distance
    return nearest_index
