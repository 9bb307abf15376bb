"""Collision and distance primitives for Numba kernels: oriented boxes, polygons and polylines.

Lengths are in m. Two shapes intersect if they share a point, including a boundary point.
"""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.reference_counting import without_reference_counting
from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.geometry.polygons import Polygons

Bounds = tuple[float, float, float, float]  # an axis-aligned bounding box: min x, min y, max x, max y

EMPTY_BOUNDS: Final = (math.inf, math.inf, -math.inf, -math.inf)
SEGMENTS_PER_CHUNK: Final = 8  # polyline segments that share one bounding box


class Box(NamedTuple):
    """An oriented box. Arrays of boxes store these six values along their last axis."""

    x: float  # of the center
    y: float
    cos: float  # of the heading
    sin: float
    half_length: float
    half_width: float


class PolygonEdges(NamedTuple):
    """Polygons as edge lists, including the edges of their holes."""

    edges: Floats  # (E, 4) x and y of the start point, x and y of the end point
    edge_offsets: Integers  # (P + 1,) polygon i owns edges[edge_offsets[i] : edge_offsets[i + 1]]
    bounds: Floats  # (P, 4)


class IndexedPolyline(NamedTuple):
    """A polyline with the bounding boxes that accelerate `project_onto_polyline`."""

    xy: Floats  # (K, 2)
    arc_lengths: Floats  # (K,)
    chunk_bounds: Floats  # (ceil((K - 1) / SEGMENTS_PER_CHUNK), 4)


EMPTY_POLYLINE: Final = IndexedPolyline(np.zeros((0, 2)), np.zeros(0), np.zeros((0, 4)))


@jit_compile
def wrap_scalar_angle(angle: float) -> float:
    """Return `angle` wrapped to [-pi, pi)."""
    return angle - 2 * math.pi * np.floor((angle + math.pi) / (2 * math.pi))


@jit_compile
def get_box(boxes: Floats, i: int, j: int) -> Box:
    return Box(boxes[i, j, 0], boxes[i, j, 1], boxes[i, j, 2], boxes[i, j, 3], boxes[i, j, 4], boxes[i, j, 5])


@jit_compile
def translate_box(box: Box, distance: float) -> Box:
    """Return `box` translated by `distance` along its heading."""
    x, y, cos, sin, half_length, half_width = box
    return Box(x + distance * cos, y + distance * sin, cos, sin, half_length, half_width)


@jit_compile
def to_box_frame(box: Box, x: float, y: float) -> tuple[float, float]:
    """Return the longitudinal and lateral coordinates of a point relative to the center of `box`."""
    center_x, center_y, cos, sin, _, _ = box
    return (x - center_x) * cos + (y - center_y) * sin, (y - center_y) * cos - (x - center_x) * sin


@jit_compile
def compute_corner(box: Box, index: int) -> tuple[float, float]:
    """Return corner `index`, counted counterclockwise from the front left."""
    x, y, cos, sin, half_length, half_width = box
    longitudinal = half_length if index == 0 or index == 3 else -half_length
    lateral = half_width if index < 2 else -half_width
    return x + longitudinal * cos - lateral * sin, y + longitudinal * sin + lateral * cos


@jit_compile
def compute_bounds(box: Box) -> Bounds:
    x, y, cos, sin, half_length, half_width = box
    dx, dy = half_length * abs(cos) + half_width * abs(sin), half_length * abs(sin) + half_width * abs(cos)
    return x - dx, y - dy, x + dx, y + dy


@jit_compile
def get_bounds(bounds: Floats, i: int) -> Bounds:
    return bounds[i, 0], bounds[i, 1], bounds[i, 2], bounds[i, 3]


@jit_compile
def merge_bounds(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


@jit_compile
def inflate_bounds(bounds: Bounds, margin: float) -> Bounds:
    min_x, min_y, max_x, max_y = bounds
    return min_x - margin, min_y - margin, max_x + margin, max_y + margin


@jit_compile
def bounds_overlap(a: Bounds, b: Bounds) -> bool:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


@jit_compile
def compute_sat_distance(a: Box, b: Box) -> float:
    """Return the largest gap along the four axes of the separating axis test.

    It is a lower bound on the distance of disjoint boxes, and the negative penetration depth of intersecting boxes.
    """
    a_x, a_y, a_cos, a_sin, a_half_length, a_half_width = a
    b_x, b_y, b_cos, b_sin, b_half_length, b_half_width = b
    cos, sin = abs(a_cos * b_cos + a_sin * b_sin), abs(a_cos * b_sin - a_sin * b_cos)
    longitudinal_in_a, lateral_in_a = to_box_frame(a, b_x, b_y)
    longitudinal_in_b, lateral_in_b = to_box_frame(b, a_x, a_y)
    return max(
        abs(longitudinal_in_a) - a_half_length - b_half_length * cos - b_half_width * sin,
        abs(lateral_in_a) - a_half_width - b_half_length * sin - b_half_width * cos,
        abs(longitudinal_in_b) - b_half_length - a_half_length * cos - a_half_width * sin,
        abs(lateral_in_b) - b_half_width - a_half_length * sin - a_half_width * cos,
    )


@jit_compile
def create_segment_box(x0: float, y0: float, x1: float, y1: float, half_width: float) -> Box:
    """Return the box whose longitudinal axis is the segment from (`x0`, `y0`) to (`x1`, `y1`)."""
    length = math.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
    cos, sin = ((x1 - x0) / length, (y1 - y0) / length) if length > 0 else (1.0, 0.0)
    return Box((x0 + x1) / 2, (y0 + y1) / 2, cos, sin, length / 2, half_width)


@jit_compile
def compute_point_distance(box: Box, x: float, y: float) -> float:
    """Return the Euclidean distance from a point to `box`; 0 inside it."""
    _, _, _, _, half_length, half_width = box
    longitudinal, lateral = to_box_frame(box, x, y)
    return math.sqrt(max(abs(longitudinal) - half_length, 0.0) ** 2 + max(abs(lateral) - half_width, 0.0) ** 2)


@jit_compile
def compute_box_distance(a: Box, b: Box) -> float:
    """Return the Euclidean distance between two boxes; 0 if they intersect."""
    if compute_sat_distance(a, b) <= 0:
        return 0.0
    distance = math.inf
    for index in range(4):
        distance = min(
            distance,
            compute_point_distance(a, *compute_corner(b, index)),
            compute_point_distance(b, *compute_corner(a, index)),
        )
    return distance


def extract_polygon_edges(polygons: Polygons) -> PolygonEdges:
    ring_offsets = as_contiguous_array(polygons.ring_start, np.int64)
    ring_polygons = as_contiguous_array(polygons.ring_polygon, np.int64)
    return PolygonEdges(*_extract_edges(as_contiguous_array(polygons.xy), ring_offsets, ring_polygons))


@jit_compile
def _extract_edges(xy: Floats, ring_offsets: Integers, ring_polygons: Integers) -> tuple[Floats, Integers, Floats]:
    polygon_count = ring_polygons[-1] + 1 if len(ring_polygons) else 0
    edges, bounds = np.empty((len(xy), 4)), np.empty((polygon_count, 4))
    edge_offsets = np.zeros(polygon_count + 1, np.int64)
    for ring, polygon in enumerate(ring_polygons):
        start, end = ring_offsets[ring], ring_offsets[ring + 1]
        edge_offsets[polygon + 1] = end
        for i in range(start, end):
            j = i + 1 if i + 1 < end else start
            edges[i] = xy[i, 0], xy[i, 1], xy[j, 0], xy[j, 1]
    for polygon in range(polygon_count):
        bounds[polygon] = _compute_vertex_bounds(xy, edge_offsets[polygon], edge_offsets[polygon + 1])
    return edges, edge_offsets, bounds


@jit_compile
def _compute_vertex_bounds(xy: Floats, start: int, end: int) -> Bounds:
    bounds = EMPTY_BOUNDS
    for i in range(start, end):
        bounds = merge_bounds(bounds, (xy[i, 0], xy[i, 1], xy[i, 0], xy[i, 1]))
    return bounds


@without_reference_counting
@jit_compile
def polygon_contains(polygons: PolygonEdges, polygon: int, x: float, y: float) -> bool:
    """Test a point by ray casting, with the even-odd rule."""
    is_inside = False
    for i in range(polygons.edge_offsets[polygon], polygons.edge_offsets[polygon + 1]):
        x0, y0, x1, y1 = get_bounds(polygons.edges, i)
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            is_inside = not is_inside
    return is_inside


@without_reference_counting
@jit_compile
def boundary_intersects_box(polygons: PolygonEdges, polygon: int, box: Box) -> bool:
    box_bounds = compute_bounds(box)
    for i in range(polygons.edge_offsets[polygon], polygons.edge_offsets[polygon + 1]):
        x0, y0, x1, y1 = get_bounds(polygons.edges, i)
        is_candidate = bounds_overlap(box_bounds, (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))
        if is_candidate and compute_sat_distance(box, create_segment_box(x0, y0, x1, y1, 0.0)) <= 0:
            return True
    return False


@without_reference_counting
@jit_compile
def polygon_intersects_box(polygons: PolygonEdges, polygon: int, box: Box) -> bool:
    if not bounds_overlap(compute_bounds(box), get_bounds(polygons.bounds, polygon)):
        return False
    x, y, _, _, _, _ = box
    return boundary_intersects_box(polygons, polygon, box) or polygon_contains(polygons, polygon, x, y)


@jit_compile
def compute_polygon_distance(polygons: PolygonEdges, polygon: int, box: Box) -> float:
    """Return the Euclidean distance between a polygon and `box`; 0 if they intersect."""
    x, y, _, _, _, _ = box
    if polygon_contains(polygons, polygon, x, y):
        return 0.0
    distance = math.inf
    for i in range(polygons.edge_offsets[polygon], polygons.edge_offsets[polygon + 1]):
        distance = min(distance, compute_box_distance(box, create_segment_box(*get_bounds(polygons.edges, i), 0.0)))
    return distance


def create_indexed_polyline(points: Floats) -> IndexedPolyline:
    """Index the polyline through `points` (K, 2 or more)."""
    xy = as_contiguous_array(points[:, :2])
    return IndexedPolyline(xy, *_index_polyline(xy))


@jit_compile
def _index_polyline(xy: Floats) -> tuple[Floats, Floats]:
    arc_lengths = np.zeros(len(xy))
    for i in range(1, len(xy)):
        arc_lengths[i] = arc_lengths[i - 1] + math.sqrt((xy[i, 0] - xy[i - 1, 0]) ** 2 + (xy[i, 1] - xy[i - 1, 1]) ** 2)
    chunk_bounds = np.empty(((len(xy) + SEGMENTS_PER_CHUNK - 2) // SEGMENTS_PER_CHUNK, 4))
    for chunk in range(len(chunk_bounds)):
        start = chunk * SEGMENTS_PER_CHUNK
        chunk_bounds[chunk] = _compute_vertex_bounds(xy, start, min(start + SEGMENTS_PER_CHUNK + 1, len(xy)))
    return arc_lengths, chunk_bounds


@jit_compile
def get_segment_box(line: IndexedPolyline, i: int) -> Box:
    """Return segment `i` as a box of zero width."""
    return create_segment_box(line.xy[i, 0], line.xy[i, 1], line.xy[i + 1, 0], line.xy[i + 1, 1], 0.0)


@without_reference_counting
@jit_compile
def project_onto_polyline(line: IndexedPolyline, x: float, y: float, max_distance: float) -> tuple[float, int]:
    """Return the arc length and the segment index of the nearest point of `line` within `max_distance`.

    The first segment wins a tie. The index is -1 if no point is within `max_distance`.
    """
    xy, arc_lengths, chunk_bounds = line
    min_squared_distance = max_distance * max_distance
    for chunk in range(len(chunk_bounds) if max_distance == math.inf else 0):  # an upper bound, for pruning
        i = chunk * SEGMENTS_PER_CHUNK
        min_squared_distance = min(min_squared_distance, (xy[i, 0] - x) ** 2 + (xy[i, 1] - y) ** 2 + 1e-6)
    arc_length, segment = 0.0, -1
    for chunk in range(len(chunk_bounds)):
        min_x, min_y, max_x, max_y = get_bounds(chunk_bounds, chunk)
        if max(min_x - x, x - max_x, 0.0) ** 2 + max(min_y - y, y - max_y, 0.0) ** 2 > min_squared_distance:
            continue
        for i in range(chunk * SEGMENTS_PER_CHUNK, min((chunk + 1) * SEGMENTS_PER_CHUNK, len(xy) - 1)):
            dx, dy = xy[i + 1, 0] - xy[i, 0], xy[i + 1, 1] - xy[i, 1]
            offset_x, offset_y = x - xy[i, 0], y - xy[i, 1]
            fraction = min(max((offset_x * dx + offset_y * dy) / max(dx * dx + dy * dy, 1e-300), 0.0), 1.0)
            squared_distance = (offset_x - fraction * dx) ** 2 + (offset_y - fraction * dy) ** 2
            if squared_distance < min_squared_distance or (squared_distance == min_squared_distance and segment < 0):
                min_squared_distance, segment = squared_distance, i
                arc_length = arc_lengths[i] + fraction * (arc_lengths[i + 1] - arc_lengths[i])
    return arc_length, segment
