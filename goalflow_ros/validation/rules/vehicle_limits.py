"""Rule: a rollout respects the limits on acceleration and steering, and does not reverse."""

from typing import Final

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import (
    ACCELERATION,
    SPEED,
    STATE_COUNT,
    STEERING,
    STEERING_RATE,
    STEP_S,
    YAW_RATE,
    Floats,
)
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.violations import (
    NO_OBJECT,
    Violations,
    ViolationType,
    record_violation,
)
from goalflow_ros.vehicle.kernels import compute_braking_distance

MAX_REVERSE_DISTANCE_M: Final = 0.3  # NAVSIM's tracker overshoots a stop slightly
REVERSE_DECELERATION_MPS2: Final = 0.5  # an initial reverse speed adds its braking distance at this rate


def check_vehicle_limits(context: ValidationContext, violations: Violations) -> None:
    """A limit that the ego exceeds now is raised to the current value, so that the recovery is not rejected."""
    _check_vehicle_limits(context.evaluation.states, context.limits, violations)


@jit_compile
def _check_vehicle_limits(states: Floats, limits: ValidationLimits, violations: Violations) -> None:
    """The comparisons are negated so that NaN fails them."""
    for n in range(len(states)):
        initial = states[n, 0]
        max_acceleration = max(limits.max_acceleration, initial[ACCELERATION])
        max_deceleration = max(limits.max_deceleration, -initial[ACCELERATION])
        max_lateral_acceleration = max(limits.max_lateral_acceleration, abs(initial[SPEED] * initial[YAW_RATE]))
        max_steering = max(limits.max_steering, abs(initial[STEERING]))
        reverse_distance = compute_braking_distance(min(initial[SPEED], 0.0), REVERSE_DECELERATION_MPS2)
        for k in range(1, STATE_COUNT):
            speed, acceleration = states[n, k, SPEED], states[n, k, ACCELERATION]
            lateral_acceleration = abs(speed * states[n, k, YAW_RATE])
            steering, steering_rate = abs(states[n, k, STEERING]), abs(states[n, k, STEERING_RATE])
            reverse_distance += STEP_S * max(-speed, 0.0)
            if not acceleration <= max_acceleration:
                cause, value, limit = ViolationType.ACCELERATION, acceleration, max_acceleration
            elif not -acceleration <= max_deceleration:
                cause, value, limit = ViolationType.BRAKING, -acceleration, max_deceleration
            elif not reverse_distance <= MAX_REVERSE_DISTANCE_M:
                cause, value, limit = ViolationType.REVERSING, reverse_distance, MAX_REVERSE_DISTANCE_M
            elif not lateral_acceleration <= max_lateral_acceleration:
                cause, value, limit = ViolationType.CORNERING, lateral_acceleration, max_lateral_acceleration
            elif not steering <= max_steering:
                cause, value, limit = ViolationType.STEERING, steering, max_steering
            elif not steering_rate <= limits.max_steering_rate:
                cause, value, limit = ViolationType.STEERING_RATE, steering_rate, limits.max_steering_rate
            else:
                continue
            record_violation(violations, n, k, cause, NO_OBJECT, value, limit)
            break
