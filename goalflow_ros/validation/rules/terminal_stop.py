"""Rule: from a rollout's last state, the ego can stop `gate.standoff` short of every static object."""

import math
from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import (
    STATE_COUNT,
    STEERING,
    Bools,
    Floats,
    Integers,
)
from goalflow_ros.geometry.collision import (
    Box,
    bounds_overlap,
    compute_bounds,
    compute_sat_distance,
    get_bounds,
    get_box,
    inflate_bounds,
    translate_box,
)
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.object_motion import (
    StaticObjects,
)
from goalflow_ros.validation.swept_volume import (
    STANDSTILL_DISTANCE_M,
    SweptVolumes,
    compute_swept_box,
    compute_swept_gap,
)
from goalflow_ros.validation.violations import (
    NO_OBJECT,
    NO_VIOLATION_STEP,
    Violations,
    ViolationType,
    record_violation,
)
from goalflow_ros.vehicle.kernels import compute_braking_distance, compute_curvature

# The road beyond the rollout is unknown, so arcs with these additional lateral accelerations are tried. One suffices.
LATERAL_ACCELERATIONS_MPS2: Final = (0.0, 1.5, -1.5, 3.0, -3.0)
MIN_ARC_SPEED_MPS: Final = 5.0  # lower bound of the speed that converts them to curvatures
MAX_SEGMENT_LENGTH_M: Final = 2.0
MAX_SEGMENT_COUNT: Final = 32


def check_terminal_stop(context: ValidationContext, violations: Violations) -> None:
    states, valid = context.evaluation.states, context.evaluation.objects.valid
    _check_terminal_stop(states, context.swept_volumes, context.static_objects, valid, context.limits, violations)


@jit_compile
def _check_terminal_stop(
    states: Floats,
    volumes: SweptVolumes,
    static: StaticObjects,
    valid: Bools,
    limits: ValidationLimits,
    violations: Violations,
) -> None:
    max_curvature = compute_curvature(limits.max_steering, limits.wheelbase)
    nearby = np.empty(len(static.indices), np.int64)  # indices into `static`
    object_bounds = np.empty((len(static.indices), 4))
    for i in range(len(object_bounds)):
        object_bounds[i] = compute_bounds(get_box(static.boxes, 0, i))
    for n in range(len(states)):
        if violations.step[n] < NO_VIOLATION_STEP or volumes.arc_lengths[n, -1] <= STANDSTILL_DISTANCE_M:
            continue
        final_box, final_speed = get_box(volumes.boxes, n, STATE_COUNT - 1), volumes.speed[n, -1]
        final_curvature = compute_curvature(states[n, -1, STEERING], limits.wheelbase)
        length = compute_braking_distance(final_speed, limits.max_deceleration) + limits.standoff
        region, count = inflate_bounds(compute_bounds(final_box), length + final_box.half_length), 0
        for i, m in enumerate(static.indices):
            nearby[count] = i
            count += bounds_overlap(region, get_bounds(object_bounds, i)) & valid[m, -1]

        reported_length, reported_index = 0.0, NO_OBJECT
        for lateral_acceleration in LATERAL_ACCELERATIONS_MPS2:
            curvature = final_curvature + lateral_acceleration / max(final_speed, MIN_ARC_SPEED_MPS) ** 2
            curvature = min(max(curvature, -max_curvature), max_curvature)
            free_length, m = _sweep_arc(final_box, volumes.center_offset, curvature, length, static, nearby[:count])
            if m == NO_OBJECT:
                break
            if lateral_acceleration == 0:
                reported_length, reported_index = free_length, m
        else:
            cause = ViolationType.ROOM_TO_STOP
            record_violation(violations, n, STATE_COUNT, cause, reported_index, reported_length, length)


@jit_compile
def _sweep_arc(
    start: Box, center_offset: float, curvature: float, length: float, static: StaticObjects, nearby: Integers
) -> tuple[float, int]:
    """Return the approximate collision-free length of an arc and the index of the obstacle hit, or NO_OBJECT."""
    segment_count = int(min(length / MAX_SEGMENT_LENGTH_M + 1, MAX_SEGMENT_COUNT))
    segment_length = length / segment_count
    cos, sin = math.cos(curvature * segment_length / 2), math.sin(curvature * segment_length / 2)
    for segment in range(segment_count if len(nearby) else 0):
        axle = _rotate_box(translate_box(start, -center_offset), cos, sin)
        axle = _rotate_box(translate_box(axle, segment_length), cos, sin)
        end = translate_box(axle, center_offset)
        swept_box = compute_swept_box(start, end)
        for i in nearby:
            object_box, required_gap = get_box(static.boxes, 0, i), min(static.clearance_caps[i], 0.0)
            may_collide = compute_sat_distance(swept_box, object_box) <= required_gap
            if may_collide and compute_swept_gap(start, end, object_box, required_gap) <= required_gap:
                remaining_gap = min(max(compute_sat_distance(start, object_box), 0.0), segment_length)
                return segment * segment_length + remaining_gap, static.indices[i]
        start = end
    return length, NO_OBJECT


@jit_compile
def _rotate_box(box: Box, cos: float, sin: float) -> Box:
    """Rotate `box` about its center by the angle with the given cosine and sine."""
    heading_cos, heading_sin = box.cos * cos - box.sin * sin, box.sin * cos + box.cos * sin
    return Box(box.x, box.y, heading_cos, heading_sin, box.half_length, box.half_width)
