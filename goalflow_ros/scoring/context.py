"""The geometry that the score and the validator share: ego footprints, object boxes and map queries."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile, jit_inline
from goalflow_ros.common.reference_counting import without_reference_counting
from goalflow_ros.common.state import HEADING, LATERAL_SPEED, SPEED, Bools, Bytes, Floats, Integers, X, Y
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.collision import (
    EMPTY_BOUNDS,
    Bounds,
    Box,
    IndexedPolyline,
    PolygonEdges,
    compute_bounds,
    compute_corner,
    compute_sat_distance,
    create_indexed_polyline,
    extract_polygon_edges,
    get_box,
    inflate_bounds,
    merge_bounds,
)
from goalflow_ros.geometry.polygon_index import (
    MAX_CELL_COUNT,
    PolygonIndex,
    build_polygon_index,
    compute_role_mask,
    query_point,
)
from goalflow_ros.scene import Layer, Obstacles, RoadMap, World

# Role flags of a map polygon.
DRIVABLE, LANE, ROUTE, JUNCTION = 1, 2, 4, 8
ROLE_COUNT: Final = 4
UNKNOWN_ROLES: Final = np.uint8(0xF0)  # an entry of RoadIndex.cell_roles that requires the exact query for every role
LAYER_ROLES: Final = np.array([DRIVABLE if layer < Layer.LANE else LANE for layer in Layer])
LAYER_ROLES[Layer.INTERSECTION] |= JUNCTION

# Area flags of a state. OFF_ROAD has one bit for each corner that is outside the drivable area.
OFF_ROAD, OFF_ROUTE, CENTER_IN_JUNCTION = 15, 16, 32

MAP_INDEX_MARGIN_M: Final = 4.0  # around the ego footprints
MAX_MAP_INDEX_RANGE_M: Final = 1e4  # Manhattan distance from the first footprint


class EgoFootprints(NamedTuple):
    """The ego vehicle in each of T states of N rollouts, in the world frame."""

    boxes: Floats  # (N, T, 6)
    speed: Floats  # (N, T) magnitude, m/s
    center_offset: float  # from the rear axle to the box center, m


class ObjectBoxes(NamedTuple):
    """M objects at each step, in the world frame."""

    boxes: Floats  # (M, 41, 6)
    valid: Bools  # (M, 41)
    object_type: Integers  # (M,) of Kind
    velocity: Floats  # (M, 41, 2) m/s
    bounds: Floats  # (M, 4) of all valid boxes of an object


class RoadIndex(NamedTuple):
    polygons: PolygonEdges
    roles: Integers  # (P,) role flags
    grid: PolygonIndex
    bounds: Bounds  # the area in which queries are valid
    role_masks: Integers  # (JUNCTION + 1, words) the polygons that have a role, indexed by its flag
    # (rows, columns) Low ROLE_COUNT bits: the roles of the polygons that contain the whole cell. High bits: the other
    # roles with an edge in the cell. Only those need the exact query.
    cell_roles: Bytes


@dataclass(frozen=True)
class EvaluationContext:
    states: Floats  # (N, T, 11)
    footprints: EgoFootprints
    objects: ObjectBoxes
    area_flags: Integers  # (N, T); 0 without a map
    road: RoadIndex | None
    lights: PolygonEdges | None
    centerline: IndexedPolyline | None


class SceneGeometry:
    """The part of an `EvaluationContext` that does not depend on the rollouts. Threads may share it.

    `road_index` is reused for every batch of rollouts that it covers. Any other batch gets its own index.
    """

    def __init__(self, world: World, road_index: RoadIndex | None = None) -> None:
        self._road, self._road_index = world.road, road_index
        self._objects = compute_object_boxes(world.obstacles)
        self._lights = None if world.lights is None else extract_polygon_edges(world.lights.polygons)
        centerline = world.centerline
        self._centerline = None if centerline is None or len(centerline) < 2 else create_indexed_polyline(centerline)

    def create_context(self, states: Floats, footprints: EgoFootprints) -> EvaluationContext:
        road, area_flags = None, np.zeros(states.shape[:2], np.int64)
        if self._road is not None:
            road, bounds = self._road_index, _compute_map_bounds(footprints.boxes)
            if road is None or merge_bounds(road.bounds, bounds) != road.bounds:
                road = create_road_index(self._road, bounds)
            _write_area_flags(footprints.boxes, road, area_flags)
        return EvaluationContext(states, footprints, self._objects, area_flags, road, self._lights, self._centerline)


def create_evaluation_context(states: Floats, world: World, vehicle: VehicleSettings) -> EvaluationContext:
    """`states` (N, T, 11) are in the world frame."""
    states = as_contiguous_array(states)
    return SceneGeometry(world).create_context(states, compute_ego_footprints(states, vehicle))


def compute_ego_footprints(states: Floats, vehicle: VehicleSettings, directions: Floats | None = None) -> EgoFootprints:
    """`directions` (N, T, 2) are the cosine and sine of the headings, if the caller already has them."""
    states = as_contiguous_array(states)
    if directions is None:
        directions = _compute_directions(states)
    boxes, speed = _compute_footprints(states, directions, vehicle.center, vehicle.length / 2, vehicle.width / 2)
    return EgoFootprints(boxes, speed, vehicle.center)


def compute_object_boxes(obstacles: Obstacles) -> ObjectBoxes:
    valid, object_types = as_contiguous_array(obstacles.valid, np.bool_), as_contiguous_array(obstacles.kind, np.int64)
    boxes, bounds = _compute_object_boxes(
        as_contiguous_array(obstacles.pose), as_contiguous_array(obstacles.size), valid
    )
    return ObjectBoxes(boxes, valid, object_types, as_contiguous_array(obstacles.velocity), bounds)


def find_initial_contacts(world: World, vehicle: VehicleSettings) -> Bools:
    """Return the mask (M,) of the objects that intersect the ego footprint at step 0."""
    obstacles = world.obstacles
    valid, poses = as_contiguous_array(obstacles.valid[:, :1], np.bool_), as_contiguous_array(obstacles.pose[:, :1])
    boxes, _ = _compute_object_boxes(poses, as_contiguous_array(obstacles.size), valid)
    return valid[:, 0] & _find_intersections(compute_ego_footprints(world.ego[None, None], vehicle).boxes, boxes)


@jit_compile
def _compute_directions(states: Floats) -> Floats:
    trajectory_count, step_count, _ = states.shape
    directions = np.empty((trajectory_count, step_count, 2))
    for n in range(trajectory_count):
        for k in range(step_count):
            directions[n, k, 0], directions[n, k, 1] = math.cos(states[n, k, HEADING]), math.sin(states[n, k, HEADING])
    return directions


@jit_compile
def _compute_footprints(
    states: Floats, directions: Floats, center_offset: float, half_length: float, half_width: float
) -> tuple[Floats, Floats]:
    trajectory_count, step_count, _ = states.shape
    boxes, speed = np.empty((trajectory_count, step_count, 6)), np.empty((trajectory_count, step_count))
    for n in range(trajectory_count):
        for k in range(step_count):
            cos, sin = directions[n, k, 0], directions[n, k, 1]
            x, y = states[n, k, X] + center_offset * cos, states[n, k, Y] + center_offset * sin
            boxes[n, k] = Box(x, y, cos, sin, half_length, half_width)
            speed[n, k] = math.sqrt(states[n, k, SPEED] ** 2 + states[n, k, LATERAL_SPEED] ** 2)
    return boxes, speed


@jit_compile
def _compute_object_boxes(poses: Floats, sizes: Floats, valid: Bools) -> tuple[Floats, Floats]:
    object_count, step_count, _ = poses.shape
    boxes, bounds = np.empty((object_count, step_count, 6)), np.empty((object_count, 4))
    for m in range(object_count):
        heading, cos, sin, object_bounds = 0.0, 1.0, 0.0, EMPTY_BOUNDS
        for k in range(step_count):
            if poses[m, k, HEADING] != heading:
                heading = poses[m, k, HEADING]
                cos, sin = math.cos(heading), math.sin(heading)
            box = Box(poses[m, k, X], poses[m, k, Y], cos, sin, sizes[m, 0] / 2, sizes[m, 1] / 2)
            boxes[m, k] = box
            if valid[m, k]:
                object_bounds = merge_bounds(object_bounds, compute_bounds(box))
        bounds[m] = object_bounds
    return boxes, bounds


@jit_compile
def _find_intersections(ego_boxes: Floats, object_boxes: Floats) -> Bools:
    intersects = np.empty(len(object_boxes), np.bool_)
    for m in range(len(object_boxes)):
        intersects[m] = compute_sat_distance(get_box(ego_boxes, 0, 0), get_box(object_boxes, m, 0)) <= 0
    return intersects


@jit_compile
def _compute_map_bounds(boxes: Floats) -> Bounds:
    bounds = EMPTY_BOUNDS
    for n in range(len(boxes)):
        for k in range(boxes.shape[1]):
            if abs(boxes[n, k, X] - boxes[0, 0, X]) + abs(boxes[n, k, Y] - boxes[0, 0, Y]) < MAX_MAP_INDEX_RANGE_M:
                bounds = merge_bounds(bounds, compute_bounds(get_box(boxes, n, k)))
    return inflate_bounds(bounds if bounds[0] < bounds[2] else (0.0, 0.0, 0.0, 0.0), MAP_INDEX_MARGIN_M)


def _create_empty_road_index() -> RoadIndex:
    indices, segments = np.zeros(0, np.int64), np.zeros((0, 4))
    grid = PolygonIndex(0.0, 0.0, 1.0, indices, np.zeros((0, 0, 0), np.int64), indices, segments, indices)
    role_masks, cell_roles = np.zeros((JUNCTION + 1, 0), np.int64), np.zeros((0, 0), np.uint8)
    return RoadIndex(PolygonEdges(segments, indices, segments), indices, grid, EMPTY_BOUNDS, role_masks, cell_roles)


EMPTY_ROAD_INDEX: Final = _create_empty_road_index()


def create_road_index(road: RoadMap, bounds: Bounds, max_cell_count: int = MAX_CELL_COUNT) -> RoadIndex:
    polygons = extract_polygon_edges(road.polygons)
    roles = LAYER_ROLES[road.layer] | ROUTE * road.on_route
    grid = build_polygon_index(polygons, bounds, max_cell_count)
    return RoadIndex(polygons, roles, grid, bounds, *_classify_cells(grid, roles))


@jit_compile
def _classify_cells(grid: PolygonIndex, roles: Integers) -> tuple[Integers, Bytes]:
    word_count, row_count, column_count = grid.center_masks.shape
    role_masks = np.zeros((JUNCTION + 1, word_count), np.int64)
    for bit in range(ROLE_COUNT):
        role_mask = compute_role_mask(grid, roles, 1 << bit)
        for word in range(word_count):
            role_masks[1 << bit, word] = role_mask[word]
    cell_roles = np.zeros((row_count, column_count), np.uint8)
    for row in range(row_count):
        for column in range(column_count):
            containing_roles = boundary_roles = 0
            for word in range(word_count):
                cell, boundary_mask = (word * row_count + row) * column_count + column, 0
                for i in range(grid.edge_offsets[cell], grid.edge_offsets[cell + 1]):
                    boundary_mask |= grid.edge_masks[i]
                containing_mask = grid.center_masks[word, row, column] & ~boundary_mask
                for bit in range(ROLE_COUNT if containing_mask | boundary_mask else 0):
                    containing_roles |= (containing_mask & role_masks[1 << bit, word] != 0) << bit
                    boundary_roles |= (boundary_mask & role_masks[1 << bit, word] != 0) << bit
            cell_roles[row, column] = containing_roles | (boundary_roles & ~containing_roles) << ROLE_COUNT
    return role_masks, cell_roles


@without_reference_counting
@jit_compile
def is_in_role(road: RoadIndex, role: int, x: float, y: float) -> bool:
    """Return whether a polygon with the flag `role` contains the point."""
    mask = 0
    for word in range(road.role_masks.shape[1]):
        mask |= query_point(road.grid, word, x, y) & road.role_masks[role, word]
    return mask != 0


@without_reference_counting
@jit_compile
def is_in_multiple_lanes(road: RoadIndex, box: Box) -> bool:
    """Return whether at least two lanes contain a corner of `box`, and none contains all four."""
    lane_count, is_within_lane = 0, False
    for word in range(road.role_masks.shape[1]):
        lane_mask = road.role_masks[LANE, word]
        union, intersection = 0, lane_mask
        for index in range(4):
            mask = query_point(road.grid, word, *compute_corner(box, index)) & lane_mask
            union, intersection = union | mask, intersection & mask
        lane_count += (union != 0) + (union & (union - 1) != 0)  # saturates at 2 per word
        is_within_lane |= intersection != 0
    return lane_count > 1 and not is_within_lane


@without_reference_counting
@jit_compile
def _write_area_flags(boxes: Floats, road: RoadIndex, area_flags: Integers) -> None:
    """Write the `area_flags` (N, T) of the ego footprints `boxes` (N, T, 6)."""
    cell_roles, scale = road.cell_roles, 1 / road.grid.cell_size
    row_count, column_count = cell_roles.shape
    for n in range(len(boxes)):
        for k in range(boxes.shape[1]):
            box = get_box(boxes, n, k)
            x, y = (box.x - road.grid.x) * scale, (box.y - road.grid.y) * scale
            cell_box = Box(x, y, box.cos, box.sin, box.half_length * scale, box.half_width * scale)
            margin = cell_box.half_length + cell_box.half_width + 1
            is_in_grid = (x >= margin) & (x < column_count - margin) & (y >= margin) & (y < row_count - margin)

            roles = cell_roles[np.uint32(y), np.uint32(x)] if is_in_grid else UNKNOWN_ROLES
            is_on_route = _has_role(road, roles, ROUTE, box.x, box.y)
            flags = OFF_ROUTE * (not is_on_route) | CENTER_IN_JUNCTION * _has_role(road, roles, JUNCTION, box.x, box.y)
            for index in range(4):
                x, y = compute_corner(cell_box, index)
                roles = cell_roles[np.uint32(y), np.uint32(x)] if is_in_grid else UNKNOWN_ROLES
                if not roles & DRIVABLE:
                    x, y = compute_corner(box, index)
                    flags |= (not _has_role(road, roles, DRIVABLE, x, y)) << index
            area_flags[n, k] = flags


@jit_inline
def _has_role(road: RoadIndex, cell_roles: np.uint8, role: int, x: float, y: float) -> bool:
    """As `is_in_role`, but without the exact query where the point's entry of `road.cell_roles` decides."""
    return is_in_role(road, role, x, y) if cell_roles & role << ROLE_COUNT else cell_roles & role != 0
