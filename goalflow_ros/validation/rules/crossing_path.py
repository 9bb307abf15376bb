"""Rule: a rollout does not end at low speed on the path of a crossing object, even beyond the 4 s horizon."""

import math
from typing import Final

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import (
    HORIZON_S,
    SPEED,
    STATE_COUNT,
    STEP_S,
    Floats,
)
from goalflow_ros.geometry.collision import (
    compute_sat_distance,
    create_segment_box,
    get_box,
    translate_box,
)
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.object_motion import (
    Velocity,
    compute_longitudinal_speed,
    compute_speed,
)
from goalflow_ros.validation.swept_volume import (
    STANDSTILL_DISTANCE_M,
    compute_swept_box,
)
from goalflow_ros.validation.violations import (
    Violations,
    ViolationType,
    record_violation,
)
from goalflow_ros.vehicle.kernels import compute_braking_distance

MAX_FINAL_SPEED_MPS: Final = 3.0  # a rollout that ends at a higher speed is assumed to clear the path
PREDICTION_HORIZON_S: Final = 10.0
MAX_PREDICTION_DISTANCE_M: Final = 50.0
MAX_CROSSING_COSINE: Final = math.cos(math.radians(50))  # of the angle between the path and the ego's final heading
MIN_OBJECT_SPEED_MPS: Final = 0.7


def check_crossing_paths(context: ValidationContext, violations: Violations) -> None:
    """A path is ignored if `gate.blocking_deceleration` cannot stop the ego short of it."""
    evaluation, deceleration = context.evaluation, context.settings.gate.blocking_deceleration
    speeds = as_contiguous_array(evaluation.states[..., SPEED])
    _check_crossing_paths(context.swept_volumes.boxes, speeds, evaluation.objects, deceleration, violations)


@jit_compile
def _check_crossing_paths(
    ego_boxes: Floats, speeds: Floats, objects: ObjectBoxes, deceleration: float, violations: Violations
) -> None:
    """`ego_boxes` is (N, 41, 6). `speeds` (N, 41) is signed."""
    applies = (speeds[:, -1] < MAX_FINAL_SPEED_MPS) & (speeds[:, 1:].sum(axis=1) * STEP_S > STANDSTILL_DISTANCE_M)
    if not applies.any():
        return
    ego_box, braking_distance = get_box(ego_boxes, 0, 0), compute_braking_distance(speeds[0, 0], deceleration)
    braking_area = compute_swept_box(ego_box, translate_box(ego_box, braking_distance))
    for m in range(len(objects.boxes)):
        start, end = get_box(objects.boxes, m, 0), get_box(objects.boxes, m, STATE_COUNT - 1)
        velocity = Velocity((end.x - start.x) / HORIZON_S, (end.y - start.y) / HORIZON_S)
        speed = compute_speed(velocity)
        if not (objects.valid[m, 0] and objects.valid[m, -1] and speed > MIN_OBJECT_SPEED_MPS):
            continue
        time = min(PREDICTION_HORIZON_S, MAX_PREDICTION_DISTANCE_M / speed)
        end_x, end_y = start.x + time * velocity.x, start.y + time * velocity.y
        path = create_segment_box(start.x, start.y, end_x, end_y, min(start.half_length, start.half_width))
        if compute_sat_distance(braking_area, path) <= 0:
            continue
        for n in range(len(ego_boxes)):
            final_box = get_box(ego_boxes, n, STATE_COUNT - 1)
            is_crossing = abs(compute_longitudinal_speed(final_box, velocity)) < MAX_CROSSING_COSINE * speed
            if applies[n] and is_crossing and compute_sat_distance(final_box, path) <= 0:
                record_violation(violations, n, STATE_COUNT, ViolationType.BLOCKING, m, 0.0, 0.0)
