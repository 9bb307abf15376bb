"""The tracker's measurements: clusters, and the person-sized parts of larger clusters.

A pedestrian next to a parked car or a wall falls into its cluster, so the upper body is clustered again more finely.
"""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.box_fitting import BOX_COLUMN_COUNT, HEIGHT, LENGTH, WIDTH, enclose_cells, is_near
from goalflow_ros.perception.lidar.cells import CELL_SIZE_M, FULL_HEIGHT, MAX_CURB_HEIGHT_M, TOP
from goalflow_ros.perception.lidar.clustering import Clusters, cluster_cells
from goalflow_ros.perception.lidar.free_space import MAX_RAY_GAP, RAY_COUNT, FreeSpaceGrid, to_polar

MAX_LENGTH_M, MAX_WIDTH_M = 20.0, 4.0  # of a cluster that can move
MIN_HEIGHT_M: Final = 0.45  # lower clusters are tracked only if they have the size of an animal
MIN_ANIMAL_HEIGHT_M, MAX_ANIMAL_LENGTH_M = 0.2, 1.3
BASE_MARGIN_M: Final = 0.4  # a cluster of curb height this near a taller one is its base, and has no track of its own
MIN_PERSON_HEIGHT_M, MAX_PERSON_HEIGHT_M = 0.8, 2.2
MIN_PERSON_WIDTH_M, MAX_PERSON_WIDTH_M = 0.25, 1.1
PART_RANGE_AHEAD_M, PART_RANGE_SIDE_M = 50.0, 15.0
PART_GAP_M: Final = 0.35  # between two cells of one person, and between their tops
SAME_RING_RAD, ADJACENT_RAD = 0.004, 0.01  # in elevation and in azimuth
OCCLUDER_LEAD_M: Final = 0.7  # an occluder is at least this much nearer than the cluster


class Detections(NamedTuple):
    """The K clusters, followed by the parts. Positions are in the odometry frame."""

    cells: Floats  # (C, CELL_COLUMN_COUNT), ordered by detection
    starts: Integers  # (D + 1,)
    boxes: Floats  # (D, 6)
    occluded_edges: Bools  # (D, 2) whether the right and the left edge border on an occlusion
    is_trackable: Bools  # (D,)
    is_person_sized: Bools  # (D,)
    cluster_count: int


@jit_inline
def is_person_sized(cells: Floats, box: Floats) -> bool:
    """Posts and trunks are taller than a person, and foliage continues above the ceiling."""
    if max(box[LENGTH], box[WIDTH]) >= MAX_PERSON_WIDTH_M or box[HEIGHT] <= MIN_PERSON_HEIGHT_M:
        return False
    return cells[:, FULL_HEIGHT].max() < MAX_PERSON_HEIGHT_M


def find_parts(clusters: Clusters, is_large: Bools) -> Clusters:
    """Cluster again the upper cells ahead of those `clusters` (axle frame) that are larger than a person."""
    x, y = clusters.cells[:, :2].T
    is_large = np.repeat(is_large, np.diff(clusters.starts))
    is_ahead = (x > 0) & (x < PART_RANGE_AHEAD_M) & (np.abs(y) < PART_RANGE_SIDE_M)
    selected = clusters.cells[is_large & is_ahead & (clusters.cells[:, TOP] > MIN_PERSON_HEIGHT_M)]
    return cluster_cells(selected, PART_GAP_M, 0.0, PART_GAP_M)


@jit_inline
def find_edges(cells: Floats, box: Floats, origin: Floats) -> tuple[float, int, int]:
    """Return a cluster's minimum range, and its rightmost and leftmost cell as seen from the sensor."""
    x, y = box[0] - origin[0], box[1] - origin[1]
    min_range, right, left, right_index, left_index = np.inf, np.inf, -np.inf, 0, 0
    for i in range(len(cells)):
        dx, dy = cells[i, 0] - origin[0], cells[i, 1] - origin[1]
        distance = np.sqrt(dx * dx + dy * dy) + 1e-6
        min_range, offset = min(min_range, distance), (dy * x - dx * y) / distance
        if offset < right:
            right, right_index = offset, i
        if offset > left:
            left, left_index = offset, i
    return min_range, right_index, left_index


@jit_compile
def create_detections(clusters: Clusters, cluster_boxes: Floats, parts: Clusters, grid: FreeSpaceGrid) -> Detections:
    cluster_count, origin = len(cluster_boxes), grid.origin
    cells = np.concatenate((clusters.cells, parts.cells))
    starts = np.concatenate((clusters.starts, parts.starts[1:] + len(clusters.cells)))
    boxes = np.concatenate((cluster_boxes, np.empty((len(parts.starts) - 1, BOX_COLUMN_COUNT))))
    occluded_edges = np.zeros((len(boxes), 2), np.bool_)
    is_trackable, is_person = np.zeros(len(boxes), np.bool_), np.zeros(len(boxes), np.bool_)
    heads, links = np.full(RAY_COUNT, -1, np.int32), np.empty(len(clusters.cells), np.int32)  # tall cells by ray
    for i in range(len(clusters.cells)):
        if cells[i, TOP] > MIN_HEIGHT_M:
            _, ray = to_polar(grid, cells[i, 0], cells[i, 1])
            links[i], heads[ray] = heads[ray], i
    tall_boxes = cluster_boxes[cluster_boxes[:, HEIGHT] > MAX_CURB_HEIGHT_M]
    for d in range(len(boxes)):
        object_cells, box = cells[starts[d] : starts[d + 1]], boxes[d]
        if d >= cluster_count:
            enclose_cells(object_cells, np.arctan2(object_cells[0, 1] - origin[1], object_cells[0, 0] - origin[0]), box)
        is_person[d] = is_person_sized(object_cells, box)
        min_height = MIN_ANIMAL_HEIGHT_M if box[LENGTH] < MAX_ANIMAL_LENGTH_M else MIN_HEIGHT_M
        can_move = box[LENGTH] < MAX_LENGTH_M and box[WIDTH] < MAX_WIDTH_M and box[HEIGHT] > min_height
        if can_move and box[HEIGHT] <= MAX_CURB_HEIGHT_M:
            can_move = not is_near(box, tall_boxes, BASE_MARGIN_M)
        is_trackable[d] = can_move if d < cluster_count else is_person[d]
        if not is_trackable[d]:
            continue
        min_range, right, left = find_edges(object_cells, box, origin)
        for edge, (index, side) in enumerate(((right, -1), (left, 1))):
            if is_person[d]:
                occluded_edges[d, edge] = _is_top_occluded(grid, object_cells[index], side, cells, heads, links)
            else:
                occluded_edges[d, edge] = _is_occluded(grid, object_cells[index], side, min_range - OCCLUDER_LEAD_M)
    return Detections(cells, starts, boxes, occluded_edges, is_trackable, is_person, cluster_count)


@jit_compile
def _is_occluded(grid: FreeSpaceGrid, cell: Floats, side: int, max_range: float) -> bool:
    """Return whether a return nearer than `max_range` occludes the left (`side` 1) or right (-1) of `cell`."""
    _, ray = to_polar(grid, cell[0], cell[1])
    for step in range(MAX_RAY_GAP + 1):  # noqa: SIM110
        if grid.occluder_ranges[(ray + step * side) % RAY_COUNT] < max_range:
            return True
    return False


@jit_compile
def _is_top_occluded(
    grid: FreeSpaceGrid, cell: Floats, side: int, cells: Floats, heads: Integers, links: Integers
) -> bool:
    """Like `_is_occluded`, but only for the top of `cell`: a head is visible over a car."""
    origin = grid.origin
    distance, ray = to_polar(grid, cell[0], cell[1])
    x, y, slope = (cell[0] - origin[0]) / distance, (cell[1] - origin[1]) / distance, (cell[TOP] - origin[2]) / distance
    for step in range(-1, int((ADJACENT_RAD + 2 * CELL_SIZE_M / max(distance, 2.0)) * RAY_COUNT / (2 * np.pi)) + 2):
        i = heads[(ray + step * side) % RAY_COUNT]
        while i >= 0:
            dx, dy = cells[i, 0] - origin[0], cells[i, 1] - origin[1]
            other_range = np.sqrt(dx * dx + dy * dy) + 1e-6
            is_higher = (cells[i, TOP] - origin[2]) / other_range > slope - SAME_RING_RAD
            angle = side * (dy * x - dx * y) / other_range
            is_adjacent = 1e-6 < angle < ADJACENT_RAD + CELL_SIZE_M / other_range
            if other_range < distance + PART_GAP_M and is_higher and is_adjacent:
                return True
            i = links[i]
    return False
