"""Rule: a static object of a person's size is passed with PASSING_CLEARANCE_M, or at walking speed."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Integers
from goalflow_ros.config.passing import PASSING_CLEARANCE_M, WALKING_SPEED_MPS
from goalflow_ros.geometry.collision import (
    bounds_overlap,
    compute_bounds,
    compute_sat_distance,
    get_bounds,
    get_box,
    inflate_bounds,
    to_box_frame,
    translate_box,
)
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.swept_volume import SweptVolumes
from goalflow_ros.validation.violations import Violations, ViolationType, record_violation

# An object that is recognized late requires only the speed that this deceleration reaches, not an emergency stop.
DECELERATION_MPS2: Final = 3.0
BRAKING_DELAY_S: Final = 0.5
# That allowance does not cover steering toward an object that the front bumper reaches within this time.
IMMINENT_TIME_S: Final = 0.8
GAP_TOLERANCE_M: Final = 0.05


def check_passing_clearance(context: ValidationContext, violations: Violations) -> None:
    indices = np.flatnonzero(np.isin(context.world.obstacles.id, context.world.person_sized_ids))
    _check_passing_clearance(context.swept_volumes, context.evaluation.objects, indices, violations)


@jit_compile
def _check_passing_clearance(
    volumes: SweptVolumes, objects: ObjectBoxes, indices: Integers, violations: Violations
) -> None:
    """`indices` select the person-sized `objects`. The rule ends once the rear bumper has passed one."""
    for m in indices:
        person = get_box(objects.boxes, m, 0)
        region, is_near = inflate_bounds(compute_bounds(person), 2 * PASSING_CLEARANCE_M), False
        for segment in range(len(volumes.batch_bounds)):
            is_near |= bounds_overlap(region, get_bounds(volumes.batch_bounds, segment))
        for n in range(len(volumes.boxes) if is_near else 0):
            start_box = get_box(volumes.boxes, n, 0)
            distance, held_gap = to_box_frame(start_box, person[0], person[1])[0], 0.0
            if distance < start_box[4] + IMMINENT_TIME_S * volumes.speed[n, 0]:
                held_gap = compute_sat_distance(translate_box(start_box, distance), person) - GAP_TOLERANCE_M
            for k in range(min(STATE_COUNT, violations.step[n]) - 1):
                ego_box = get_box(volumes.boxes, n, k)
                if to_box_frame(ego_box, person[0], person[1])[0] < -ego_box[4]:
                    break
                braked_speed = volumes.speed[n, 0] - DECELERATION_MPS2 * ((k + 1) * STEP_S - BRAKING_DELAY_S)
                min_gap = PASSING_CLEARANCE_M
                if volumes.speed[n, k + 1] <= braked_speed:
                    min_gap = min(min_gap, held_gap)
                if volumes.speed[n, k + 1] > WALKING_SPEED_MPS and min_gap > 0:
                    gap = compute_sat_distance(get_box(volumes.swept_boxes, n, k), person)
                    if 0 < gap < min_gap:
                        record_violation(violations, n, k + 1, ViolationType.STANDING_PERSON, m, gap, min_gap)
                        break
