"""The expert's path: lateral offsets from the route, optimized as a quadratic program with soft clearance bounds."""

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.linalg import spsolve

from goalflow_ros.common.state import Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_box_corners, compute_left_normals
from goalflow_ros.scene import Boxes

SAMPLE_OFFSETS_M = np.linspace(-4.0, 4.0, 81)  # lateral offsets at which free space is sampled; left is positive
UNBOUNDED_OFFSET_M = 9.0  # the bound on a side where no sample is blocked
ROAD_EDGE_MARGIN_M = 0.3
OBJECT_MARGIN_M = 0.5
BODY_POINT_COUNT = 6  # constrained points along the vehicle's longitudinal axis
PENALTY_WEIGHT = 300.0  # of a bound violation, relative to the deviation from the route
SMOOTHING_TIME_S = 0.5  # the smoothing length is this time multiplied by the speed
MIN_SMOOTHING_LENGTH_M = 2.5
ACTIVE_SET_HYSTERESIS_M = 0.01  # an active bound stays active until it is satisfied by this margin
ITERATION_COUNT = 12


def optimize_path(
    route: Polyline, speeds: Floats, road_surface: shapely.Geometry, obstacles: Boxes, vehicle: VehicleSettings
) -> Polyline:
    """Return a smooth rear-axle path near `route` that keeps the vehicle on `road_surface` and clear of `obstacles`.

    `route` has K points at 1 m intervals, and `speeds` (K,) are the expected speeds there in m/s.
    """
    poses, point_count = route.interpolate_poses(route.arc_lengths), len(route.arc_lengths)
    normals = compute_left_normals(poses)
    samples = poses[:, None, :2] + SAMPLE_OFFSETS_M[:, None] * normals[:, None]
    min_offsets, max_offsets = _find_free_intervals(route, samples, road_surface, obstacles)

    # Linearized, a body point's offset is the rear axle's offset, plus terms for the path's slope and the curvature.
    first_difference = sparse.diags([-0.5, 0.5], [-1, 1], shape=(point_count, point_count))
    blocks, lower_bounds, upper_bounds = [], [], []
    for body_x in np.linspace(-vehicle.rear, vehicle.front, BODY_POINT_COUNT):
        arcs = route.arc_lengths + body_x
        displacements = poses[:, :2] - route.interpolate_poses(arcs)[:, :2] + body_x * normals @ [[0, -1], [1, 0]]
        curvature_offsets = (displacements * normals).sum(axis=1)
        blocks.append(sparse.identity(point_count) + body_x * first_difference)
        lower_bounds.append(np.interp(arcs, route.arc_lengths, min_offsets) + vehicle.width / 2 - curvature_offsets)
        upper_bounds.append(np.interp(arcs, route.arc_lengths, max_offsets) - vehicle.width / 2 - curvature_offsets)

    second_difference = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(point_count - 2, point_count))
    smoothing_lengths = np.maximum(SMOOTHING_TIME_S * speeds[1:-1], MIN_SMOOTHING_LENGTH_M)
    weighted_curvature = sparse.diags(smoothing_lengths**2) @ second_difference
    hessian = sparse.identity(point_count) + weighted_curvature.T @ weighted_curvature
    constraints = sparse.vstack(blocks).tocsr()
    offsets = _solve_penalty_qp(hessian, constraints, np.concatenate(lower_bounds), np.concatenate(upper_bounds))
    return Polyline(poses[:, :2] + offsets[:, None] * normals)


def _solve_penalty_qp(hessian: sparse.spmatrix, constraints: sparse.csr_matrix, lower: Floats, upper: Floats) -> Floats:
    """Minimize `x.T @ hessian @ x` plus a quadratic penalty where `constraints @ x` is outside `lower` to `upper`.

    Runs ITERATION_COUNT active-set iterations, without a convergence check.
    """
    solution = np.zeros(hessian.shape[0])
    is_lower_active, is_upper_active = np.zeros((2, len(lower)), bool)
    for _ in range(ITERATION_COUNT):
        values = constraints @ solution
        is_lower_active = values < lower + ACTIVE_SET_HYSTERESIS_M * is_lower_active
        is_upper_active = values > upper - ACTIVE_SET_HYSTERESIS_M * is_upper_active
        active_rows = sparse.vstack([constraints[is_lower_active], constraints[is_upper_active]])
        active_bounds = np.r_[lower[is_lower_active], upper[is_upper_active]]
        system = hessian + PENALTY_WEIGHT * active_rows.T @ active_rows
        solution = spsolve(system.tocsc(), PENALTY_WEIGHT * active_rows.T @ active_bounds)
    return solution


def _find_free_intervals(
    route: Polyline, samples: Floats, road_surface: shapely.Geometry, obstacles: Boxes
) -> tuple[Floats, Floats]:
    """Return the minimum and maximum offsets (K,) in m of the free interval nearest to each route point.

    `samples` (K, S, 2) are the positions at SAMPLE_OFFSETS_M. A point with no free sample is off the map and unbounded.
    """
    offsets, footprints = SAMPLE_OFFSETS_M, shapely.polygons(compute_box_corners(obstacles.pose, obstacles.size))
    footprints = footprints[shapely.dwithin(footprints, shapely.LineString(route.xy[::4]), offsets[-1] + 1)]
    occupied_area = shapely.union_all(shapely.buffer(footprints, OBJECT_MARGIN_M, quad_segs=2))
    free_area = road_surface.buffer(-ROAD_EDGE_MARGIN_M, quad_segs=2).difference(occupied_area)
    shapely.prepare(free_area)
    is_free = shapely.contains_xy(free_area, samples[..., 0], samples[..., 1])
    nearest_free_offsets = offsets[np.argmin(np.where(is_free, np.abs(offsets), np.inf), axis=1), None]
    is_blocked = ~is_free & is_free.any(axis=1, keepdims=True)
    right_limits = np.where(is_blocked & (offsets < nearest_free_offsets), offsets, -UNBOUNDED_OFFSET_M).max(axis=1)
    left_limits = np.where(is_blocked & (offsets > nearest_free_offsets), offsets, UNBOUNDED_OFFSET_M).min(axis=1)
    return right_limits + 0.05, left_limits - 0.05  # half of the sample spacing
