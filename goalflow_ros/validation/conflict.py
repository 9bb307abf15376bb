"""A conflict between a candidate and a predicted object, and the geometry that detects one."""

from typing import NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STEP_S, Floats
from goalflow_ros.geometry.collision import (
    EMPTY_BOUNDS,
    Box,
    bounds_overlap,
    compute_bounds,
    get_bounds,
    get_box,
    inflate_bounds,
    merge_bounds,
)
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.clearance import compute_base_clearance, compute_clearance_cap
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.swept_volume import (
    BLOCK_COUNT,
    STEPS_PER_BLOCK,
)


class DynamicObject(NamedTuple):
    object_index: int
    object_type: int
    initial_box: Box  # at its first valid step
    base_clearance: float  # m
    clearance_cap: float  # m


class Conflict(NamedTuple):
    """A contact or a clearance violation during the motion from `step` to `step + 1`."""

    step: int
    gap: float  # minimum SAT distance in m; at most 0 for a contact
    required_gap: float  # m; negative if the ego may leave an existing overlap
    ego_box: Box  # at `step`
    ego_speed: float  # at `step`, m/s
    ego_arc_length: float  # at `step + 1`, m
    object_start: Box
    object_end: Box


@jit_compile
def create_dynamic_object(objects: ObjectBoxes, m: int, ego_box: Box, limits: ValidationLimits) -> DynamicObject:
    object_type, box = objects.object_type[m], get_box(objects.boxes, m, int(np.argmax(objects.valid[m])))
    clearance_cap = compute_clearance_cap(ego_box, box, object_type, objects.valid[m, 0], limits)
    return DynamicObject(m, object_type, box, compute_base_clearance(object_type, limits), clearance_cap)


@jit_compile
def fill_object_bounds(
    object_bounds: Floats, objects: ObjectBoxes, m: int, margin: float, batch_bounds: Floats
) -> bool:
    """Write object `m`'s bounds (BLOCK_COUNT, 4), inflated by `margin`. Return whether any overlaps `batch_bounds`."""
    is_near = False
    for block in range(BLOCK_COUNT):
        bounds = EMPTY_BOUNDS
        for k in range(block * STEPS_PER_BLOCK, (block + 1) * STEPS_PER_BLOCK + 1):
            if objects.valid[m, k]:
                bounds = merge_bounds(bounds, compute_bounds(get_box(objects.boxes, m, k)))
        object_bounds[block] = bounds = inflate_bounds(bounds, margin)
        is_near |= bounds_overlap(bounds, get_bounds(batch_bounds, block))
    return is_near


@jit_compile
def compute_required_gap(other: DynamicObject, step: int, ego_speed: float, limits: ValidationLimits) -> float:
    """Return the clearance in m. It grows with speed and prediction time, and is at most 0 beyond `gate.horizon`."""
    clearance = other.base_clearance + limits.clearance_per_speed * ego_speed + limits.clearance_growth * step * STEP_S
    return min(clearance if step < limits.horizon_steps else 0.0, other.clearance_cap)
