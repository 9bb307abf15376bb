"""The boundary of the drivable area, which is a union of map polygons, and distances to it."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.geometry.collision import (
    Bounds,
    Box,
    bounds_overlap,
    compute_point_distance,
    create_segment_box,
    get_bounds,
    inflate_bounds,
)
from goalflow_ros.geometry.polygon_index import PolygonIndex, query_points
from goalflow_ros.scoring.context import DRIVABLE, RoadIndex

MAX_SEAM_WIDTH_M: Final = 0.15  # a narrower gap between two polygons is a map artifact
SAMPLE_SPACING_M: Final = 0.5


class EdgeSpan(NamedTuple):
    """The intervals [start, end) of a polygon edge that is divided into `interval_count` equal intervals."""

    edge_index: int
    interval_count: int
    start: int
    end: int


@jit_compile
def compute_road_distance(index: PolygonIndex, drivable_mask: Integers, x: float, y: float, radius: float) -> float:
    """Return the distance in m from an off-road point to the drivable area. Above `radius` it is an upper bound."""
    word_count, row_count, column_count = index.center_masks.shape
    x, y, radius = (x - index.x) / index.cell_size, (y - index.y) / index.cell_size, radius / index.cell_size
    distance = math.inf
    if not (0 <= x < column_count and 0 <= y < row_count):
        return distance
    for word in range(word_count):
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 1, row_count)):
            for column in range(max(int(x - radius), 0), min(int(x + radius) + 1, column_count)):
                cell = (word * row_count + row) * column_count + column
                for i in range(index.edge_offsets[cell], index.edge_offsets[cell + 1]):
                    if index.edge_masks[i] & drivable_mask[word]:
                        edge = _get_edge_box(index.edges, i)  # relative to the cell's center
                        distance = min(distance, compute_point_distance(edge, x - column - 0.5, y - row - 0.5))
    return distance * index.cell_size


@jit_compile
def find_road_boundaries(road: RoadIndex, drivable_mask: Integers, region: Bounds) -> Floats:
    """Return zero-width boxes (1, B, 6) along the parts of polygon edges in `region` that bound the drivable area.

    Each interval of an edge is sampled MAX_SEAM_WIDTH_M to both sides. It is a boundary unless both are drivable.
    """
    edges, spans = road.polygons.edges, _find_edge_spans(road, inflate_bounds(region, SAMPLE_SPACING_M))
    interval_count = 0
    for span in spans:
        interval_count += span.end - span.start

    samples, i = np.empty((2 * interval_count, 2)), 0
    for span in spans:
        x, y, cos, sin, half_length, _ = _get_edge_box(edges, span.edge_index)
        for interval in range(span.start, span.end):
            offset = half_length * ((2 * interval + 1) / span.interval_count - 1)
            center_x, center_y = x + offset * cos, y + offset * sin
            samples[i] = center_x - MAX_SEAM_WIDTH_M * sin, center_y + MAX_SEAM_WIDTH_M * cos
            samples[i + 1] = center_x + MAX_SEAM_WIDTH_M * sin, center_y - MAX_SEAM_WIDTH_M * cos
            i += 2
    masks, is_drivable = query_points(road.grid, samples), np.zeros(len(samples), np.bool_)
    for word in range(len(masks)):
        for i in range(len(samples)):
            is_drivable[i] |= masks[word, i] & drivable_mask[word] != 0

    boundaries, count, i = np.empty((1, interval_count, 6)), 0, 0
    for span in spans:
        x, y, cos, sin, half_length, _ = _get_edge_box(edges, span.edge_index)
        run_length = 0  # consecutive boundary intervals are merged into one box
        for interval in range(span.start, span.end):
            run_length = 0 if is_drivable[i] and is_drivable[i + 1] else run_length + 1
            i += 2
            if run_length:
                count += run_length == 1
                offset = half_length * ((2 * interval + 2 - run_length) / span.interval_count - 1)
                run_half_length = half_length * run_length / span.interval_count
                boundaries[0, count - 1] = x + offset * cos, y + offset * sin, cos, sin, run_half_length, 0.0
    return boundaries[:, :count].copy()


@jit_compile
def _find_edge_spans(road: RoadIndex, region: Bounds) -> list[EdgeSpan]:
    """Return the parts of the drivable polygons' edges that lie in `region`."""
    polygons, (min_x, min_y, max_x, max_y) = road.polygons, region
    spans = [EdgeSpan(0, 0, 0, 0)]  # an empty span, from which Numba infers the element type
    for polygon in road.grid.polygon_indices:
        if not road.roles[polygon] & DRIVABLE:
            continue
        for i in range(polygons.edge_offsets[polygon], polygons.edge_offsets[polygon + 1]):
            x0, y0, x1, y1 = get_bounds(polygons.edges, i)
            if (x0 != x1 or y0 != y1) and bounds_overlap(region, (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))):
                count = int(math.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2) / SAMPLE_SPACING_M + 0.001) + 1
                entry, exit_ = _clip_fractions(x0, x1, min_x, max_x, *_clip_fractions(y0, y1, min_y, max_y, 0.0, 1.0))
                if entry <= exit_:
                    spans.append(EdgeSpan(i, count, int(entry * count), min(int(exit_ * count) + 1, count)))
    return spans


@jit_compile
def _get_edge_box(edges: Floats, i: int) -> Box:
    x0, y0, x1, y1 = get_bounds(edges, i)
    return create_segment_box(x0, y0, x1, y1, 0.0)


@jit_compile
def _clip_fractions(
    start: float, end: float, low: float, high: float, entry: float, exit_: float
) -> tuple[float, float]:
    """One axis of Liang-Barsky clipping: narrow [entry, exit_] to where the coordinate is within [low, high]."""
    if start == end:
        return entry, exit_
    low_fraction, high_fraction = (low - start) / (end - start), (high - start) / (end - start)
    return max(entry, min(low_fraction, high_fraction)), min(exit_, max(low_fraction, high_fraction))
