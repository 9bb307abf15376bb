"""Rule: a rollout respects the speed limits and the stop point, as far as braking allows."""

import math
from typing import Final

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import (
    ACCELERATION,
    SPEED,
    STATE_COUNT,
    STEP_S,
    Floats,
)
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.speed_constraints import (
    MAX_OCCLUDER_CLEARANCE_M,
    SpeedConstraints,
    add_speed_tolerance,
    compute_arc_lengths,
    compute_occlusion_limits,
)
from goalflow_ros.validation.violations import (
    NO_OBJECT,
    Violations,
    ViolationType,
    record_violation,
)
from goalflow_ros.vehicle.kernels import compute_stopping_distance

MIN_DECELERATION_MPS2: Final = 0.5  # required of an ego that is above the road's speed limit
BRAKING_DELAY_S: Final = 1.0  # no deceleration is required before this time
ACCELERATION_DECAY_S: Final = 0.3  # the current acceleration may continue for this long
OCCLUDER_CLEARANCE_TOLERANCE_M: Final = 0.3  # retiming shifts a rollout laterally by less than this
STOP_POINT_TOLERANCE_M: Final = 0.5


def check_speed_constraints(context: ValidationContext, violations: Violations) -> None:
    _check_speed_constraints(context.evaluation.states, context.speed_constraints, violations)


@jit_compile
def _check_speed_constraints(states: Floats, constraints: SpeedConstraints, violations: Violations) -> None:
    """The comparisons are negated so that NaN fails them."""
    max_road_speed = add_speed_tolerance(constraints.speed_limit, constraints)
    max_clearance = MAX_OCCLUDER_CLEARANCE_M - OCCLUDER_CLEARANCE_TOLERANCE_M
    min_deceleration = min(MIN_DECELERATION_MPS2, constraints.approach_deceleration)
    for n in range(len(states)):
        arc_lengths = compute_arc_lengths(states[n])
        occlusion_limits = compute_occlusion_limits(states[n], arc_lengths, constraints, max_clearance)
        start_speed = max(states[n, 0, SPEED], 0.0) + ACCELERATION_DECAY_S * max(states[n, 0, ACCELERATION], 0.0)
        stopping_distance = compute_stopping_distance(start_speed, constraints.firm_deceleration, BRAKING_DELAY_S)
        max_arc_length = max(constraints.stop_distance, stopping_distance) + STOP_POINT_TOLERANCE_M
        for k in range(1, STATE_COUNT):
            braking_time = max(k * STEP_S - BRAKING_DELAY_S, 0.0)
            max_speed = max(max_road_speed, start_speed - min_deceleration * braking_time)
            if occlusion_limits[k] < math.inf:
                braked_speed = start_speed - constraints.approach_deceleration * braking_time
                max_speed = min(max_speed, max(add_speed_tolerance(occlusion_limits[k], constraints), braked_speed))
            if not states[n, k, SPEED] <= max_speed + 1e-6:
                record_violation(violations, n, k, ViolationType.SPEED_LIMIT, NO_OBJECT, states[n, k, SPEED], max_speed)
                break
            if not arc_lengths[k] <= max_arc_length:
                length, max_length = arc_lengths[-1], constraints.stop_distance
                record_violation(violations, n, k, ViolationType.STOP_POINT, NO_OBJECT, length, max_length)
                break
