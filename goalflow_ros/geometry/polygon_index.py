"""Exact point-in-polygon queries against many polygons, on a uniform grid.

Each indexed polygon owns one bit of a mask. A cell stores the mask of the polygons that contain its center, and the
edges that cross it. The mask of a point is that of its cell, toggled for each edge between the center and the point.
"""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.reference_counting import without_reference_counting
from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.geometry.collision import Bounds, PolygonEdges, bounds_overlap, get_bounds

BITS_PER_WORD: Final = 63  # of an int64; the sign bit is unused
MIN_CELL_SIZE_M: Final = 0.7
MAX_CELL_COUNT: Final = 8192
# Shifts the grid, so that no cell center lies on the round coordinates at which synthetic maps have edges.
ORIGIN_OFFSET_M: Final = 0.0123456789


class PolygonIndex(NamedTuple):
    x: float  # of the grid's minimum corner, m
    y: float
    cell_size: float  # m
    polygon_indices: Integers  # (P,) entry i owns bit i % BITS_PER_WORD of word i // BITS_PER_WORD
    center_masks: Integers  # (words, rows, columns)
    edge_offsets: Integers  # offsets into `edges` and `edge_masks`, by flat index into `center_masks`
    edges: Floats  # (E, 4) relative to the cell center, in cells
    edge_masks: Integers  # (E,) the bit of the edge's polygon


def build_polygon_index(polygons: PolygonEdges, area: Bounds, max_cell_count: int = MAX_CELL_COUNT) -> PolygonIndex:
    """Index the polygons that overlap `area`. A point outside the grid is in no polygon."""
    return _build_index(polygons, area, max_cell_count)


@jit_compile
def _build_index(polygons: PolygonEdges, area: Bounds, max_cell_count: int) -> PolygonIndex:
    min_x, min_y, max_x, max_y = area
    x, y = min_x - ORIGIN_OFFSET_M, min_y - ORIGIN_OFFSET_M * math.pi
    width, height = max_x - x, max_y - y
    cell_size = max(MIN_CELL_SIZE_M, math.sqrt(width * height / max_cell_count), max(width, height) / max_cell_count)
    row_count, column_count = int(height / cell_size) + 1, int(width / cell_size) + 1
    polygon_indices, polygon_count = np.empty(len(polygons.bounds), np.int64), 0
    for i in range(len(polygon_indices)):
        polygon_indices[polygon_count] = i
        polygon_count += bounds_overlap(area, get_bounds(polygons.bounds, i))
    polygon_indices = polygon_indices[:polygon_count]
    word_count = (polygon_count + BITS_PER_WORD - 1) // BITS_PER_WORD
    center_masks = np.zeros((word_count, row_count, column_count), np.int64)
    edge_offsets = np.zeros(center_masks.size + 2, np.int64)
    edges, edge_masks = np.empty((0, 4)), np.empty(0, np.int64)

    for is_filling in range(2):  # a counting sort: the first pass counts the edges of each cell
        for index, polygon in enumerate(polygon_indices):
            word, bit = index // BITS_PER_WORD, 1 << index % BITS_PER_WORD
            for i in range(polygons.edge_offsets[polygon], polygons.edge_offsets[polygon + 1]):
                x0, y0, x1, y1 = get_bounds(polygons.edges, i)
                x0, y0, x1, y1 = (x0 - x) / cell_size, (y0 - y) / cell_size, (x1 - x) / cell_size, (y1 - y) / cell_size
                if y1 < y0:
                    x0, y0, x1, y1 = x1, y1, x0, y0
                if y1 < 0 or y0 >= row_count or min(x0, x1) >= column_count:
                    continue
                slope = (x1 - x0) / (y1 - y0)
                for row in range(int(max(y0, 0.0)), int(min(y1, row_count - 1.0)) + 1):
                    if is_filling and y0 <= row + 0.5 < y1:
                        crossing_column = max(x0 + (row + 0.5 - y0) * slope + 0.5, 0.0)
                        if crossing_column < column_count:
                            center_masks[word, row, int(crossing_column)] ^= bit
                    entry_x = x0 if y0 >= row else x0 + (row - y0) * slope
                    exit_x = x1 if y1 <= row + 1 else x0 + (row + 1 - y0) * slope
                    left, right = min(entry_x, exit_x), max(entry_x, exit_x)
                    if right < 0 or left >= column_count:
                        continue
                    for column in range(int(max(left, 0.0)), int(min(right, column_count - 1.0)) + 1):
                        cell = (word * row_count + row) * column_count + column
                        if is_filling:
                            offset = edge_offsets[cell + 1]
                            edges[offset] = x0 - column - 0.5, y0 - row - 0.5, x1 - column - 0.5, y1 - row - 0.5
                            edge_masks[offset] = bit
                        edge_offsets[cell + 2 - is_filling] += 1
        if not is_filling:
            for i in range(1, len(edge_offsets)):
                edge_offsets[i] += edge_offsets[i - 1]
            edges, edge_masks = np.empty((edge_offsets[-1], 4)), np.empty(edge_offsets[-1], np.int64)

    for word in range(word_count):  # scanline fill: a prefix XOR turns edge crossings into containment
        for row in range(row_count):
            for column in range(1, column_count):
                center_masks[word, row, column] ^= center_masks[word, row, column - 1]
    return PolygonIndex(x, y, cell_size, polygon_indices, center_masks, edge_offsets, edges, edge_masks)


@without_reference_counting
@jit_compile
def query_point(grid: PolygonIndex, word: int, x: float, y: float) -> int:
    """Return word `word` of the mask of the polygons that contain a point."""
    _, row_count, column_count = grid.center_masks.shape
    scale = 1 / grid.cell_size
    x, y = (x - grid.x) * scale, (y - grid.y) * scale
    mask = 0
    if 0 <= x < column_count and 0 <= y < row_count:
        row, column = int(y), int(x)
        x, y = x - column - 0.5, y - row - 0.5
        mask = grid.center_masks[word, row, column]
        cell = (word * row_count + row) * column_count + column
        for i in range(grid.edge_offsets[cell], grid.edge_offsets[cell + 1]):
            x0, y0, x1, y1 = grid.edges[i, 0], grid.edges[i, 1], grid.edges[i, 2], grid.edges[i, 3]
            # Orientation tests between the edge and the segment from the cell center to the point.
            start_side, end_side, center_side = x * y0 - y * x0, x * y1 - y * x1, x0 * y1 - y0 * x1
            point_side = center_side + start_side - end_side
            mask ^= grid.edge_masks[i] * (
                ((start_side > 0) != (end_side > 0)) & ((center_side > 0) != (point_side > 0))
            )
    return mask


@jit_compile
def query_points(grid: PolygonIndex, points: Floats) -> Integers:
    """Return the masks (words, N) of the polygons that contain each of `points` (N, 2)."""
    masks = np.empty((len(grid.center_masks), len(points)), np.int64)
    for word in range(len(masks)):
        for n in range(len(points)):
            masks[word, n] = query_point(grid, word, points[n, 0], points[n, 1])
    return masks


@jit_compile
def compute_role_mask(grid: PolygonIndex, roles: Integers, role: int) -> Integers:
    """Return the mask (words,) of the polygons whose flags in `roles`, one entry per map polygon, include `role`."""
    mask = np.zeros(len(grid.center_masks), np.int64)
    for index, polygon in enumerate(grid.polygon_indices):
        if roles[polygon] & role:
            mask[index // BITS_PER_WORD] |= 1 << index % BITS_PER_WORD
    return mask
