"""The compact network's input features, in the axle frame. Their keys are also keys of cached training samples."""

from typing import Final

import cv2
import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import HEADING, SPEED, Bytes, Floats, Integers, Y
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_box_corners, compute_left_normals
from goalflow_ros.model.backend import Arrays
from goalflow_ros.model.bev_grid import (
    CELL_SIZE_M,
    COLUMN_COUNT,
    LATERAL_RANGE_M,
    REAR_RANGE_M,
    ROW_COUNT,
    TRAINING_VEHICLE,
)
from goalflow_ros.model.compact.object_features import CORRIDOR_MARGIN_M, encode_objects
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.prediction.path_conflicts import MAX_CLEARANCE_M, compute_path_conflicts
from goalflow_ros.scene import World

# Channels of the int8 BEV raster. The first three are height bands of the point cloud.
GROUND, LOW_OBSTACLE, HIGH_OBSTACLE, VELOCITY_X, VELOCITY_Y, ROAD, ROUTE = range(7)
CHANNEL_COUNT: Final = 7
FULL_SCALE: Final = 64  # the raster value for an occupancy of 1, and for 10 m/s
MAX_GROUND_HEIGHT_M: Final = 0.06
MAX_LOW_OBSTACLE_HEIGHT_M: Final = 0.3
MAX_OBSTACLE_HEIGHT_M: Final = 2.5
ROAD_CELL_SIZE_M: Final = CELL_SIZE_M / 2
ROAD_SAMPLE_SPACING_M: Final = 0.2
FRACTION_BITS: Final = 4  # of the fixed-point coordinates in OpenCV's drawing functions

PANORAMA_SIZE: Final = (32, 128)  # rows, columns
PATH_SPACING_M: Final = 2.0
PATH_POINT_COUNT: Final = 56
STRAIGHT_PATH: Final = np.column_stack(
    [np.arange(PATH_POINT_COUNT) * PATH_SPACING_M, np.zeros((PATH_POINT_COUNT, 2))]
).astype(np.float32)
CLEARANCE_POINT_COUNT: Final = 36  # the first path points, at which the lateral clearance is an input

STATUS_SIZE: Final = 14
HAS_ROUTE: Final = 3  # index into the status vector
# The permutation and the signs that mirror a status vector about the x axis.
MIRRORED_STATUS_ORDER: Final = [2, 1, 0, *range(3, STATUS_SIZE)]
MIRRORED_STATUS_SIGNS: Final = [1] * 12 + [-1] * 2

# A route that deviates more from the ego pose is treated as missing.
MAX_ROUTE_OFFSET_M: Final = 5.0
MAX_ROUTE_HEADING_ERROR_RAD: Final = 1.0


def compute_features(world: World, road_mask: Bytes, navigation_target: NavigationTarget) -> Arrays:
    """Return all inputs except the panorama. `road_mask` is `rasterize_road(world)`."""
    path = sample_reference_path(world)
    speed = np.array([max(world.ego[SPEED], 0.0)], dtype=np.float32)
    raster = rasterize_world(world, road_mask, path)
    return {"raster": raster, "speed": speed} | compute_path_features(path, world, road_mask, navigation_target)


def compute_path_features(
    path: Floats | None, world: World, road_mask: Bytes, navigation_target: NavigationTarget
) -> Arrays:
    """Return the inputs that depend on the reference `path` (56, 3). None selects STRAIGHT_PATH.

    `sides` (2, 2, 36) holds the clearance in m to static obstacles and to the road boundary, right side first.
    """
    poses, obstacles, vehicle = STRAIGHT_PATH if path is None else path, world.obstacles, world.vehicle
    conflicts, obstacle_clearances = compute_path_conflicts(
        poses, obstacles.pose[:, 0], obstacles.size, obstacles.velocity[:, 0], vehicle.width / 2 + CORRIDOR_MARGIN_M
    )
    road_clearances = _measure_road_clearances(road_mask, poses[:CLEARANCE_POINT_COUNT])
    clearances = np.stack([obstacle_clearances[:, :CLEARANCE_POINT_COUNT], road_clearances])
    # Shift the measured clearances so that TRAINING_VEHICLE would have the same gap as `vehicle`.
    is_measured = (clearances != 0) & (clearances < MAX_CLEARANCE_M - 0.01)
    clearances -= (vehicle.width - TRAINING_VEHICLE.width) / 2 * is_measured
    return {
        "path": poses,
        "status": encode_status(world, navigation_target, has_route=path is not None),
        "objects": encode_objects(conflicts, max(float(world.ego[SPEED]), 0.0), vehicle),
        "sides": clearances.astype(np.float32),
    }


def sample_reference_path(world: World) -> Floats | None:
    """Return route poses (56, 3) from the ego's projection on, with unwrapped headings. None without a usable route."""
    if world.centerline is None:
        return None
    route = Polyline(world.centerline)
    ego_arc_length = route.project_point(np.zeros(2), 0.0)
    segment = route.smooth_segment(ego_arc_length - 1, ego_arc_length + PATH_POINT_COUNT * PATH_SPACING_M)
    path = segment.interpolate_poses(1 + STRAIGHT_PATH[:, 0].astype(float))
    path[:, HEADING] = np.unwrap(path[:, HEADING])
    is_usable = np.hypot(*path[0, :2]) < MAX_ROUTE_OFFSET_M and abs(path[0, HEADING]) < MAX_ROUTE_HEADING_ERROR_RAD
    return path.astype(np.float32) if is_usable else None


def encode_status(world: World, navigation_target: NavigationTarget, has_route: bool) -> Floats:
    """Return (14,) the driving command, speed, speed limit, stop distance and destination, at about unit magnitude."""
    assert world.speed_limit is not None
    speed = max(world.ego[SPEED], 0.0)
    stop_distance = np.clip(min(navigation_target.remaining_distance, navigation_target.distance_to_stop), 0.0, 250.0)
    destination = np.array([1.0, 0.0]) if has_route else navigation_target.destination  # a route gives the direction
    direction = destination / max(np.hypot(*destination), 1e-3)
    commands = (DrivingCommand.LEFT, DrivingCommand.STRAIGHT, DrivingCommand.RIGHT)
    values = [
        *(navigation_target.command == command for command in commands),
        has_route,
        speed / 8,
        min(speed, 3.0) / 2,
        min(world.speed_limit, 25.0) / 8,
        np.clip(world.speed_limit - speed, -4, 6) / 3,
        np.sqrt(stop_distance) / 6,
        min(stop_distance, 16.0) / 8,
        min(speed**2 / (2 * stop_distance + 0.5), 3.0),  # the deceleration that stops in time
        direction[0],
        direction[Y] * 2,
        np.clip(destination[Y], -6, 6) / 3,
    ]
    return np.array(values, dtype=np.float32)


def rasterize_world(world: World, road_mask: Bytes, path: Floats | None) -> Integers:
    """Return the int8 BEV raster (7, 160, 96) of the point cloud, the object velocities, the road and the route."""
    assert world.cloud is not None
    raster = np.zeros((CHANNEL_COUNT, ROW_COUNT, COLUMN_COUNT), np.int8)
    _rasterize_points(np.ascontiguousarray(world.cloud, dtype=np.float32), raster)

    obstacles = world.obstacles
    for index in np.flatnonzero(obstacles.velocity[:, 0].any(axis=1)):
        corners = _to_fixed_point_cells(
            compute_box_corners(obstacles.pose[index, 0], obstacles.size[index] + CELL_SIZE_M)
        )
        for channel, velocity in zip((VELOCITY_X, VELOCITY_Y), obstacles.velocity[index, 0].tolist(), strict=True):
            value = min(max(velocity * FULL_SCALE / 10, -127.0), 127.0)
            cv2.fillConvexPoly(raster[channel], corners, value, shift=FRACTION_BITS)
    raster[ROAD] = cv2.resize(road_mask, (COLUMN_COUNT, ROW_COUNT), interpolation=cv2.INTER_AREA)
    if path is not None:
        cv2.polylines(raster[ROUTE], [_to_fixed_point_cells(path)], False, FULL_SCALE, thickness=4, shift=FRACTION_BITS)
    return raster


def rasterize_road(world: World) -> Bytes:
    """Return the mask (320, 192) of the drivable area, at twice the grid's resolution. It is zero without a map."""
    road_mask = np.zeros((2 * ROW_COUNT, 2 * COLUMN_COUNT), np.uint8)
    for rings in world.road.get_drivable_outlines() if world.road else ():
        contours = [_to_fixed_point_cells(ring, ROAD_CELL_SIZE_M) for ring in rings]
        cv2.fillPoly(road_mask, contours, FULL_SCALE, shift=FRACTION_BITS)
    return road_mask


def _measure_road_clearances(road_mask: Bytes, poses: Floats) -> Floats:
    """Return the distances (2, P) in m from `poses` (P, 3) to the right and left road boundaries; 0 if unknown."""
    offsets = np.array([[-1], [1]]) * np.arange(ROAD_SAMPLE_SPACING_M / 2, MAX_CLEARANCE_M, ROAD_SAMPLE_SPACING_M)
    points = poses[:, None, :2] + offsets.reshape(-1, 1) * compute_left_normals(poses)[:, None]
    cells = _to_fixed_point_cells(points.reshape(-1, 2), ROAD_CELL_SIZE_M) / 2**FRACTION_BITS
    samples = cv2.remap(road_mask, cells.astype(np.float32).reshape(points.shape), None, cv2.INTER_LINEAR)
    road_fractions = samples.reshape(len(poses), *offsets.shape) / FULL_SCALE
    return ROAD_SAMPLE_SPACING_M * np.minimum.accumulate(road_fractions, axis=2).sum(axis=2).T


def _to_fixed_point_cells(points: Floats, cell_size_m: float = CELL_SIZE_M) -> np.ndarray:
    """Return the int32 column and row (N, 2) of `points` (N, 2 or 3), with FRACTION_BITS fractional bits."""
    return _round_cells(as_contiguous_array(points), cell_size_m)


@jit_compile
def _round_cells(points: Floats, cell_size_m: float) -> Integers:
    cells = np.empty((len(points), 2), np.int32)
    for index in range(len(points)):
        cells[index, 0] = np.rint(((points[index, 1] + LATERAL_RANGE_M) / cell_size_m - 0.5) * 2**FRACTION_BITS)
        cells[index, 1] = np.rint(((points[index, 0] + REAR_RANGE_M) / cell_size_m - 0.5) * 2**FRACTION_BITS)
    return cells


@jit_compile
def _rasterize_points(cloud: Floats, raster: Integers) -> None:
    """Fill the height bands of `raster`. A cell saturates at two points, which limits the effect of LiDAR density."""
    for index in range(len(cloud)):
        x, y, height = cloud[index, 0], cloud[index, 1], cloud[index, 2]
        fractional_row, fractional_column = (x + REAR_RANGE_M) / CELL_SIZE_M, (y + LATERAL_RANGE_M) / CELL_SIZE_M
        if 0 <= fractional_row < ROW_COUNT and 0 <= fractional_column < COLUMN_COUNT and height < MAX_OBSTACLE_HEIGHT_M:
            row, column = np.uint32(fractional_row), np.uint32(fractional_column)
            if height < MAX_GROUND_HEIGHT_M:
                channel = GROUND
            else:
                channel = LOW_OBSTACLE if height < MAX_LOW_OBSTACLE_HEIGHT_M else HIGH_OBSTACLE
            raster[channel, row, column] = FULL_SCALE if raster[channel, row, column] else FULL_SCALE * 3 // 4
