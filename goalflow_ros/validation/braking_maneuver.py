"""The emergency braking maneuver of a candidate: follow it for the reaction time, then brake fully along its path."""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Floats
from goalflow_ros.geometry.collision import EMPTY_BOUNDS, Box, compute_bounds, get_box, merge_bounds, translate_box
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.swept_volume import SweptVolumes, compute_relative_swept_gap, interpolate_box

BRAKING_SEGMENT_COUNT: Final = 12


class BrakingManeuvers(NamedTuple):
    boxes: Floats  # (N, BRAKING_SEGMENT_COUNT + 1, 6) equally spaced in time; the last is `standoff` past the stop
    duration: Floats  # (N,) until rest, s
    bounds: Floats  # (N, 4)


@jit_compile
def compute_braking_maneuvers(volumes: SweptVolumes, limits: ValidationLimits) -> BrakingManeuvers:
    ego_boxes, arc_lengths, count = volumes.boxes, volumes.arc_lengths, len(volumes.boxes)
    boxes, durations, all_bounds = (
        np.empty((count, BRAKING_SEGMENT_COUNT + 1, 6)),
        np.empty(count),
        np.empty((count, 4)),
    )
    reaction_time, deceleration = limits.reaction_steps * STEP_S, limits.max_deceleration
    for n in range(count):
        speed, k, bounds = volumes.speed[n, limits.reaction_steps], 0, EMPTY_BOUNDS
        durations[n] = reaction_time + speed / deceleration
        for i in range(BRAKING_SEGMENT_COUNT + 1):
            time = durations[n] * i / BRAKING_SEGMENT_COUNT
            if time < reaction_time:
                step = int(time / STEP_S)
                step_length = arc_lengths[n, step + 1] - arc_lengths[n, step]
                arc_length = arc_lengths[n, step] + (time / STEP_S - step) * step_length
            else:
                braking_time = time - reaction_time
                mean_speed = speed - deceleration * braking_time / 2
                arc_length = arc_lengths[n, limits.reaction_steps] + mean_speed * braking_time
            arc_length += limits.standoff * i / BRAKING_SEGMENT_COUNT

            while k < STATE_COUNT - 2 and arc_lengths[n, k + 1] < arc_length:
                k += 1
            fraction = min((arc_length - arc_lengths[n, k]) / max(arc_lengths[n, k + 1] - arc_lengths[n, k], 1e-9), 1.0)
            box = interpolate_box(get_box(ego_boxes, n, k), get_box(ego_boxes, n, k + 1), fraction)
            boxes[n, i] = box = translate_box(box, max(arc_length - arc_lengths[n, -1], 0.0))
            bounds = merge_bounds(bounds, compute_bounds(box))
        all_bounds[n] = bounds
    return BrakingManeuvers(boxes, durations, all_bounds)


@jit_compile
def maneuver_intersects_object(
    maneuvers: BrakingManeuvers, n: int, objects: ObjectBoxes, m: int, object_stop_time: float, clearance_cap: float
) -> bool:
    """Return whether the maneuver of candidate `n` collides with object `m` before the ego is at rest.

    The object decelerates uniformly along its predicted path and stops after `object_stop_time`, which may be infinite.
    """
    boxes, valid, required_gap = objects.boxes, objects.valid, min(clearance_cap, 0.0)
    object_end, is_end_valid = get_box(boxes, m, 0), valid[m, 0]
    for i in range(1, BRAKING_SEGMENT_COUNT + 1):
        time = min(maneuvers.duration[n] * i / BRAKING_SEGMENT_COUNT, object_stop_time)
        fractional_step = (time - time * time / (2 * object_stop_time)) / STEP_S
        k = int(min(fractional_step, STATE_COUNT - 2))  # the last step of the prediction is extrapolated
        object_start, is_start_valid = object_end, is_end_valid
        object_end = _interpolate_center(get_box(boxes, m, k), get_box(boxes, m, k + 1), fractional_step - k)
        is_end_valid = valid[m, k] & valid[m, k + 1]
        if is_start_valid and is_end_valid:
            start, end = get_box(maneuvers.boxes, n, i - 1), get_box(maneuvers.boxes, n, i)
            if compute_relative_swept_gap(start, end, object_start, object_end, required_gap) <= required_gap:
                return True
    return False


@jit_compile
def _interpolate_center(start: Box, end: Box, fraction: float) -> Box:
    x, y = start.x + fraction * (end.x - start.x), start.y + fraction * (end.y - start.y)
    return Box(x, y, start.cos, start.sin, start.half_length, start.half_width)
