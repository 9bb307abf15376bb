"""Shifts a route sideways where a vehicle whose rear axle tracks it would leave the road or turn too tightly.

The offsets minimize a least-squares cost with one-sided penalties, by Gauss-Newton iterations with backtracking.
"""

from typing import Final

import numpy as np
import shapely
from scipy import sparse
from scipy.ndimage import uniform_filter1d
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, compute_left_normals, wrap_angle

SAMPLE_SPACING_M: Final = 1.0
EDGE_SPACING_M: Final = 0.25
EDGE_MARGIN_M: Final = 0.3  # the target clearance of the body from the edge of the road
MAX_OFFSET_M: Final = 1.2  # keeps the route within its lanes and their stop lines
SOFT_MAX_OFFSET_M: Final = 1.0  # a penalty starts here, because clipping alone leaves corners
MAX_EDGE_DISTANCE_M: Final = 1.5  # a body point further outside is beyond the end of the map
MIN_EDGE_ALIGNMENT: Final = 0.5  # cosine; a lateral shift does not avoid an edge across the route
TURN_RADIUS_FACTOR: Final = 1.4  # times the vehicle's minimum turning radius
CORNER_WINDOW_M: Final = 12.0  # a vehicle at speed spreads a corner of the route over about this length
MIN_CORNER_CUT_M: Final = 0.1
ITERATION_COUNT: Final = 14
STEP_FRACTION: Final = 0.7  # damps the oscillation of the set of active penalties
# Weights of the squared residuals, relative to that of a missing clearance in m.
OFFSET_WEIGHT: Final = 0.01
CORNER_CUT_WEIGHT: Final = 0.25  # of a clearance that is missing only if the vehicle cuts a corner
SMOOTHNESS_WEIGHT: Final = 5.0  # of the offset's second derivative
CURVATURE_WEIGHT: Final = 100.0  # of the curvature above the limit
OVERSHOOT_WEIGHT: Final = 10.0  # of the offset beyond SOFT_MAX_OFFSET_M


def fit_route(points: Floats, drivable_area: shapely.Geometry, vehicle: VehicleSettings) -> Floats:
    """Return the fitted route (M, 2), or `points` (K, 2) themselves if the vehicle fits everywhere."""
    line = Polyline(points)
    count = int(line.length / SAMPLE_SPACING_M) + 3
    arc_lengths, spacing_m = np.linspace(0.0, line.length, count, retstep=True)
    poses = line.interpolate_poses(arc_lengths)
    normals, edge = compute_left_normals(poses), _RoadEdge(drivable_area, poses, vehicle)
    identity = sparse.identity(count, format="csr")
    slope = sparse.diags([-0.5, 0.5], [0, 2], (count - 2, count), format="csr") / spacing_m
    second_derivative = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], (count - 2, count), format="csr") / spacing_m**2
    regularizer = OFFSET_WEIGHT * identity + SMOOTHNESS_WEIGHT * second_derivative.T @ second_derivative
    body_xs = (-vehicle.rear, 0.0, vehicle.front / 2, vehicle.front)
    body_jacobian = sparse.vstack([identity[1:-1] + x * slope for x in body_xs] * 4, format="csr")
    corner_cuts = _estimate_corner_cuts(poses, spacing_m)[1:-1]
    cut_factors = np.tile(np.sqrt(CORNER_CUT_WEIGHT) * (np.abs(corner_cuts) > MIN_CORNER_CUT_M), 2 * len(body_xs))
    max_curvature = np.tan(vehicle.max_steering) / vehicle.wheelbase / TURN_RADIUS_FACTOR

    offsets = best_offsets = np.zeros(count)
    best_cost = np.inf
    for _ in range(ITERATION_COUNT):
        interior_poses, curvatures = _differentiate_path(poses[:, :2] + normals * offsets[:, None])
        cut_poses = interior_poses + np.c_[normals[1:-1] * corner_cuts[:, None], np.zeros(count - 2)]
        on_route, on_cut = (
            edge.compute_deficits(item, body_xs, vehicle.width / 2) for item in (interior_poses, cut_poses)
        )
        deficits, gains = np.hstack([on_route, cut_factors * on_cut])
        excess = curvatures - np.clip(curvatures, -max_curvature, max_curvature)
        overshoots = offsets - np.clip(offsets, -SOFT_MAX_OFFSET_M, SOFT_MAX_OFFSET_M)
        cost = offsets @ regularizer @ offsets + deficits @ deficits
        cost += CURVATURE_WEIGHT * excess @ excess + OVERSHOOT_WEIGHT * overshoots @ overshoots
        if cost == 0:
            return points
        if cost >= best_cost:  # backtrack
            offsets = (offsets + best_offsets) / 2
            continue
        best_cost, best_offsets = cost, offsets
        clearance_rows = sparse.diags(gains) @ body_jacobian
        curvature_rows = second_derivative[excess != 0]
        hessian = regularizer + clearance_rows.T @ clearance_rows + CURVATURE_WEIGHT * curvature_rows.T @ curvature_rows
        gradient = regularizer @ offsets - clearance_rows.T @ deficits + CURVATURE_WEIGHT * second_derivative.T @ excess
        hessian += sparse.diags(OVERSHOOT_WEIGHT * (overshoots != 0))
        gradient += OVERSHOOT_WEIGHT * overshoots
        offsets = np.clip(offsets - STEP_FRACTION * spsolve(hessian.tocsc(), gradient), -MAX_OFFSET_M, MAX_OFFSET_M)
    return poses[:, :2] + normals * best_offsets[:, None]


class _RoadEdge:
    """Samples of the boundary of the drivable area near a route."""

    def __init__(self, area: shapely.Geometry, route_poses: Floats, vehicle: VehicleSettings) -> None:
        rings = shapely.get_rings(shapely.get_parts(shapely.normalize(area)))  # the area is then on their right
        vertices, ring_indices = shapely.get_coordinates(rings, return_index=True)
        is_edge = np.diff(ring_indices) == 0
        starts, vectors = vertices[:-1][is_edge], np.diff(vertices, axis=0)[is_edge]
        lengths = np.hypot(*vectors.T)
        range_m = vehicle.length + vehicle.width + MAX_OFFSET_M + MAX_EDGE_DISTANCE_M
        is_near = KDTree(route_poses[:, :2]).query(starts + vectors / 2)[0] < lengths / 2 + range_m
        counts = np.where(is_near, np.ceil(lengths / EDGE_SPACING_M), 0).astype(int)
        edges = np.repeat(np.arange(len(counts)), counts)
        fractions = (np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges] + 0.5) / counts[edges]
        self._area, self._tree = area, KDTree(starts[edges] + vectors[edges] * fractions[:, None])
        self._inward_normals = vectors[edges, ::-1] * [1, -1] / lengths[edges, None]

    def compute_deficits(self, poses: Floats, body_xs: tuple[float, ...], half_width_m: float) -> tuple[Floats, Floats]:
        """Return for each body point the missing clearance in m, and its gain in clearance per meter to the left.

        Both are 0 where the clearance suffices. The points are ordered by side, by `body_xs` and by `poses` (K, 3).
        """
        normals = compute_left_normals(poses)
        points = np.concatenate(
            [advance_poses(poses, x)[:, :2] + y * normals for y in (half_width_m, -half_width_m) for x in body_xs]
        )
        distances, samples = self._tree.query(points, distance_upper_bound=MAX_EDGE_DISTANCE_M)
        near = np.flatnonzero(np.isfinite(distances))
        inward_normals = self._inward_normals[samples[near]]
        edge_distances = np.abs(((points[near] - self._tree.data[samples[near]]) * inward_normals).sum(axis=1))
        clearances = np.where(shapely.contains_xy(self._area, *points[near].T), edge_distances, -edge_distances)
        deficits, gains = np.zeros((2, len(points)))
        deficits[near] = EDGE_MARGIN_M - clearances
        gains[near] = (inward_normals * normals[near % len(poses)]).sum(axis=1)
        is_active = (deficits > 0) & (np.abs(gains) > MIN_EDGE_ALIGNMENT)
        return deficits * is_active, gains * is_active


def _estimate_corner_cuts(poses: Floats, spacing_m: float) -> Floats:
    """Return how far to the left (K,) in m of equidistant `poses` (K, 3) a vehicle passes that smooths the route.

    A curve of constant radius is tracked, so only the curvature that differs from its moving average counts.
    """
    size = 2 * round(CORNER_WINDOW_M / 2 / max(spacing_m, SAMPLE_SPACING_M / 2)) + 1
    headings = np.unwrap(poses[:, HEADING])
    deviations = uniform_filter1d(headings, size, mode="nearest") - headings
    offsets = np.cumsum(deviations) * spacing_m
    return offsets - uniform_filter1d(offsets, size, mode="nearest")


def _differentiate_path(points: Floats) -> tuple[Floats, Floats]:
    """Return the poses (K - 2, 3) and curvatures (K - 2,) in 1/m at the interior `points` (K, 2)."""
    steps = np.diff(points, axis=0)
    headings, lengths = np.arctan2(steps[:, 1], steps[:, 0]), np.hypot(*steps.T)
    turns = wrap_angle(np.diff(headings))
    poses = np.column_stack([points[1:-1], headings[:-1]])
    poses[:, HEADING] += turns / 2
    return poses, 2 * turns / (lengths[:-1] + lengths[1:])
