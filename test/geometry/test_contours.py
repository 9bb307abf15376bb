"""Vectorization of binary masks."""

import numpy as np

from goalflow_ros.geometry.contours import trace_mask_rings


def test_trace_mask_rings_groups_holes_with_exterior_and_drops_single_cells():
    mask = np.zeros((12, 30), bool)
    mask[1:10, 1:10], mask[4:7, 4:7], mask[2:6, 15:25], mask[10, 28] = True, False, True, True
    rings = trace_mask_rings(mask)
    bounds_by_polygon = [[] for _ in range(rings.polygon_count)]
    for ring, polygon_index in zip(np.split(rings.vertices, rings.ring_start[1:-1]), rings.ring_polygon, strict=True):
        bounds_by_polygon[polygon_index].append([*ring.min(axis=0), *ring.max(axis=0)])
    assert sorted(bounds_by_polygon) == [[[1, 1, 9, 9], [3, 3, 7, 7]], [[15, 2, 24, 5]]]


def test_trace_mask_rings_simplifies_within_tolerance():
    rows, columns = np.mgrid[:40, :120]
    mask = columns > 3 * rows
    assert len(trace_mask_rings(mask, 1.0).vertices) <= 5 < len(trace_mask_rings(mask).vertices)


def test_trace_mask_rings_returns_no_polygon_for_empty_mask():
    rings = trace_mask_rings(np.zeros((4, 4), bool))
    assert (rings.polygon_count, rings.vertices.shape, rings.ring_start.tolist()) == (0, (0, 2), [0])
