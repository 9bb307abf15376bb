"""Rule: the lateral distance between a rollout and its plan is at most `gate.max_tracking_error`."""

import math

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import (
    HEADING,
    STATE_COUNT,
    Floats,
    X,
    Y,
)
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.violations import (
    NO_OBJECT,
    Violations,
    ViolationType,
    record_violation,
)


def check_tracking_error(context: ValidationContext, violations: Violations) -> None:
    max_error = context.settings.gate.max_tracking_error
    _check_tracking_error(context.evaluation.states, context.reference, max_error, violations)


@jit_compile
def _check_tracking_error(states: Floats, reference: Floats, max_error: float, violations: Violations) -> None:
    for n in range(len(states)):
        for k in range(STEPS_PER_POSE, STATE_COUNT, STEPS_PER_POSE):
            dx, dy = states[n, k, X] - reference[n, k, X], states[n, k, Y] - reference[n, k, Y]
            if dx * dx + dy * dy > max_error**2:
                heading = reference[n, k, HEADING]
                lateral_error = abs(dy * math.cos(heading) - dx * math.sin(heading))
                if lateral_error > max_error:
                    record_violation(violations, n, k, ViolationType.TRACKING, NO_OBJECT, lateral_error, max_error)
                    break
