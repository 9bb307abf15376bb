"""Rule: at a red light the ego stays `gate.standoff` behind the stop line."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import Bools
from goalflow_ros.geometry.collision import (
    Box,
    PolygonEdges,
    bounds_overlap,
    get_bounds,
    get_box,
    inflate_bounds,
    polygon_intersects_box,
    translate_box,
)
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.swept_volume import (
    BLOCK_COUNT,
    STANDSTILL_DISTANCE_M,
    STEPS_PER_BLOCK,
    SweptVolumes,
    get_block_bounds,
)
from goalflow_ros.validation.violations import NO_OBJECT, Violations, ViolationType, record_violation
from goalflow_ros.vehicle.braking import STOP_LINE_OVERSHOOT_M

NO_ENTRY_STEP: Final = -1


def check_traffic_lights(context: ValidationContext, violations: Violations) -> None:
    """An ego that is inside the intersection, or cannot stop within STOP_LINE_OVERSHOOT_M of the line, may clear it."""
    polygons, lights = context.evaluation.lights, context.world.lights
    if polygons is not None and lights is not None:
        is_red = as_contiguous_array(lights.red, np.bool_)
        _check_traffic_lights(context.swept_volumes, polygons, is_red, context.limits, violations)


@jit_compile
def _check_traffic_lights(
    volumes: SweptVolumes, polygons: PolygonEdges, is_red: Bools, limits: ValidationLimits, violations: Violations
) -> None:
    """`is_red` is (L, 41), for the L `polygons` that the lights control."""
    for light in range(len(is_red)):
        if not is_red[light].any():
            continue
        for n in range(len(volumes.boxes)):
            standoff_step = _find_entry_step(volumes, n, polygons, light, limits.standoff)
            if standoff_step == NO_ENTRY_STEP or volumes.arc_lengths[n, -1] <= STANDSTILL_DISTANCE_M:
                continue
            entry_step = _find_entry_step(volumes, n, polygons, light, -STOP_LINE_OVERSHOOT_M)
            if entry_step == NO_ENTRY_STEP:  # the rollout ends at the stop line
                is_violation = is_red[light, -1]
            else:
                can_stop = volumes.arc_lengths[n, entry_step] > limits.stopping_distance
                is_violation = is_red[light, entry_step] and can_stop
            if is_violation:
                step = max(standoff_step, 1)
                record_violation(violations, n, step, ViolationType.RED_LIGHT, NO_OBJECT, 0.0, limits.stopping_distance)


@jit_compile
def _find_entry_step(volumes: SweptVolumes, n: int, polygons: PolygonEdges, light: int, front_extension: float) -> int:
    """Return the first step by which the footprint, lengthened by `front_extension`, intersects the light's polygon."""
    bounds = inflate_bounds(get_bounds(polygons.bounds, light), max(front_extension, 0.0))
    for block in range(BLOCK_COUNT):
        if bounds_overlap(bounds, get_block_bounds(volumes.block_bounds, n, block)):
            for k in range(block * STEPS_PER_BLOCK + (block > 0), (block + 1) * STEPS_PER_BLOCK + 1):
                box = get_box(volumes.swept_boxes, n, k - 1) if k else get_box(volumes.boxes, n, 0)
                x, y, cos, sin, half_length, half_width = translate_box(box, front_extension / 2)
                extended_box = Box(x, y, cos, sin, half_length + front_extension / 2, half_width)
                if polygon_intersects_box(polygons, light, extended_box):
                    return k
    return NO_ENTRY_STEP
