"""Property tests of the collision kernels and the polygon index against Shapely."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from random_shapes import RANDOM_GENERATORS, sample_box_pair

from goalflow_ros.geometry.collision import (
    compute_box_distance,
    compute_polygon_distance,
    compute_sat_distance,
    create_indexed_polyline,
    extract_polygon_edges,
    polygon_intersects_box,
    project_onto_polyline,
)
from goalflow_ros.geometry.polygon_index import BITS_PER_WORD, build_polygon_index, query_points
from goalflow_ros.geometry.polygons import Polygons


def sample_polygon(rng, max_center_offset=8):
    """Return a star-shaped, non-convex polygon with a hole."""
    angles = np.linspace(0, 2 * np.pi, rng.integers(6, 30), endpoint=False)
    directions, center = np.c_[np.cos(angles), np.sin(angles)], rng.uniform(-max_center_offset, max_center_offset, 2)
    radii = rng.uniform(3, 12, (len(angles), 1))
    return shapely.Polygon(center + directions * radii, [center + directions * radii * rng.uniform(0.1, 0.8)])


@given(RANDOM_GENERATORS)
def test_box_distances_agree_with_shapely(rng):
    for _ in range(20):
        (box_a, polygon_a), (box_b, polygon_b) = sample_box_pair(rng), sample_box_pair(rng)
        assert (compute_sat_distance(box_a, box_b) <= 0) == polygon_a.intersects(polygon_b)
        assert compute_sat_distance(box_a, box_b) <= polygon_a.distance(polygon_b) + 1e-9
        assert compute_box_distance(box_a, box_b) == pytest.approx(polygon_a.distance(polygon_b), abs=1e-9)


@given(RANDOM_GENERATORS)
def test_polygon_intersection_and_distance_agree_with_shapely(rng):
    polygons = [sample_polygon(rng) for _ in range(8)]
    edges = extract_polygon_edges(Polygons.from_shapely(polygons))
    for index, polygon in enumerate(polygons):
        box, box_polygon = sample_box_pair(rng)
        assert polygon_intersects_box(edges, index, box) == polygon.intersects(box_polygon)
        assert compute_polygon_distance(edges, index, box) == pytest.approx(polygon.distance(box_polygon), abs=1e-9)


@given(RANDOM_GENERATORS, st.sampled_from([3.0, 20.0, 300.0]))
def test_polygon_index_agrees_with_shapely(rng, extent):
    tiles = [shapely.box(x, y, x + 7, y + 3.5) for x in (-7, 0) for y in (-3.5, 0)]
    polygons = np.array(tiles + [sample_polygon(rng, 30) for _ in range(rng.integers(1, 150))])
    edges = extract_polygon_edges(Polygons.from_shapely(polygons))
    index = build_polygon_index(edges, (-extent, -extent, extent, extent))
    points = rng.uniform(-min(extent, 45), min(extent, 45), (300, 2))
    words, bits = np.divmod(np.arange(len(index.polygon_indices)), BITS_PER_WORD)
    is_inside = np.zeros((len(polygons), len(points)), bool)
    is_inside[index.polygon_indices] = query_points(index, points)[words] >> bits[:, None] & 1
    assert_array_equal(is_inside, shapely.contains_xy(polygons[:, None], *points.T))


@given(RANDOM_GENERATORS)
def test_polyline_projection_agrees_with_shapely(rng):
    points = rng.normal(0.3, 2, (rng.integers(2, 80), 2)).cumsum(axis=0)
    polyline, line_string = create_indexed_polyline(points), shapely.LineString(points)
    for x, y in rng.uniform(-10, 30, (20, 2)):
        arc_length, _ = project_onto_polyline(polyline, x, y, np.inf)
        assert arc_length == pytest.approx(line_string.project(shapely.Point(x, y)), abs=1e-6)
        _, segment_index = project_onto_polyline(polyline, x, y, 4.0)
        assert (segment_index >= 0) == (line_string.distance(shapely.Point(x, y)) <= 4)
