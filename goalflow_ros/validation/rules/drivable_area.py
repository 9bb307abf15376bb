"""Rule: the swept footprint stays within `gate.road_tolerance` of the drivable area, including holes and gaps."""

import math

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import (
    STATE_COUNT,
    Floats,
    Integers,
)
from goalflow_ros.geometry.collision import (
    EMPTY_BOUNDS,
    Box,
    bounds_overlap,
    compute_bounds,
    compute_corner,
    compute_sat_distance,
    get_bounds,
    get_box,
    merge_bounds,
)
from goalflow_ros.geometry.polygon_index import PolygonIndex, compute_role_mask
from goalflow_ros.scoring.context import DRIVABLE, OFF_ROAD, RoadIndex
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.road_boundary import compute_road_distance, find_road_boundaries
from goalflow_ros.validation.swept_volume import (
    BLOCK_COUNT,
    STANDSTILL_DISTANCE_M,
    STEPS_PER_BLOCK,
    SweptVolumes,
    compute_swept_gap,
    get_block_bounds,
)
from goalflow_ros.validation.violations import (
    NO_OBJECT,
    Violations,
    ViolationType,
    record_violation,
)


def check_drivable_area(context: ValidationContext, violations: Violations) -> None:
    """An ego that already overhangs the boundary may continue if the overhang does not grow."""
    road, gate = context.evaluation.road, context.settings.gate
    if road is not None:
        tolerances = gate.road_tolerance, gate.road_recovery_tolerance, gate.road_recovery_distance
        _check_drivable_area(context.swept_volumes, context.evaluation.area_flags, road, *tolerances, violations)


@jit_compile
def _check_drivable_area(
    volumes: SweptVolumes,
    area_flags: Integers,
    road: RoadIndex,
    road_tolerance: float,
    recovery_tolerance: float,
    recovery_distance: float,
    violations: Violations,
) -> None:
    drivable_mask, ego_box = compute_role_mask(road.grid, road.roles, DRIVABLE), get_box(volumes.boxes, 0, 0)
    overhang = _compute_corner_overhang(road.grid, drivable_mask, ego_box, area_flags[0, 0], recovery_distance)
    is_recovering = 0 < overhang <= recovery_distance
    tolerance = max(road_tolerance, overhang + recovery_tolerance) if is_recovering else road_tolerance
    _check_corners(volumes, area_flags, road.grid, drivable_mask, tolerance, violations)
    if overhang > ego_box.half_width:
        return  # returning to the road crosses its boundary

    region = EMPTY_BOUNDS
    for block in range(BLOCK_COUNT):
        region = merge_bounds(region, get_bounds(volumes.batch_bounds, block))
    boundaries = find_road_boundaries(road, drivable_mask, region)
    for i in range(boundaries.shape[1]):
        penetration = -compute_sat_distance(ego_box, get_box(boundaries, 0, i))
        if penetration > 0:
            tolerance = max(tolerance, penetration + recovery_tolerance)
    _check_boundaries(volumes, boundaries, tolerance, violations)


@jit_compile
def _compute_corner_overhang(
    index: PolygonIndex, drivable_mask: Integers, box: Box, flags: int, radius: float
) -> float:
    """Return the maximum distance in m of a corner from the drivable area. Above `radius` it is an upper bound."""
    overhang = 0.0
    for corner in range(4):
        if flags >> corner & 1:
            x, y = compute_corner(box, corner)
            overhang = max(overhang, compute_road_distance(index, drivable_mask, x, y, radius))
    return overhang


@jit_compile
def _check_corners(
    volumes: SweptVolumes,
    area_flags: Integers,
    index: PolygonIndex,
    drivable_mask: Integers,
    tolerance: float,
    violations: Violations,
) -> None:
    """Record states with a corner more than `tolerance` outside the drivable area."""
    for n in range(len(volumes.boxes)):
        for k in range(1, min(STATE_COUNT, violations.step[n])):
            if area_flags[n, k] & OFF_ROAD and volumes.arc_lengths[n, k] > STANDSTILL_DISTANCE_M:
                box = get_box(volumes.boxes, n, k)
                if _compute_corner_overhang(index, drivable_mask, box, area_flags[n, k], tolerance) > tolerance:
                    record_violation(violations, n, k, ViolationType.OFF_ROAD, NO_OBJECT, math.nan, tolerance)
                    break


@jit_compile
def _check_boundaries(volumes: SweptVolumes, boundaries: Floats, tolerance: float, violations: Violations) -> None:
    """Record steps in which one of `boundaries` (1, B, 6) penetrates the swept footprint by more than `tolerance`."""
    boxes, swept_boxes, arc_lengths = volumes.boxes, volumes.swept_boxes, volumes.arc_lengths
    for i in range(boundaries.shape[1]):
        boundary = get_box(boundaries, 0, i)
        bounds = compute_bounds(boundary)
        for block in range(BLOCK_COUNT):
            if not bounds_overlap(bounds, get_bounds(volumes.batch_bounds, block)):
                continue
            for n in range(len(boxes)):
                if not bounds_overlap(bounds, get_block_bounds(volumes.block_bounds, n, block)):
                    continue
                for k in range(block * STEPS_PER_BLOCK, min((block + 1) * STEPS_PER_BLOCK, violations.step[n] - 1)):
                    min_gap = compute_sat_distance(get_box(swept_boxes, n, k), boundary)
                    if min_gap >= -tolerance or arc_lengths[n, k + 1] <= STANDSTILL_DISTANCE_M:
                        continue
                    gap = compute_swept_gap(get_box(boxes, n, k), get_box(boxes, n, k + 1), boundary, -tolerance)
                    if gap < -tolerance:
                        record_violation(violations, n, k + 1, ViolationType.OFF_ROAD, NO_OBJECT, math.nan, tolerance)
                        break
