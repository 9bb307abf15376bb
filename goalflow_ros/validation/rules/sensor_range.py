"""Rule: the stopping distance stays within the current sensor range, up to `gate.horizon`."""

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Floats
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.swept_volume import STANDSTILL_DISTANCE_M
from goalflow_ros.validation.violations import NO_OBJECT, Violations, ViolationType, record_violation
from goalflow_ros.vehicle.kernels import compute_braking_distance


def check_sensor_range(context: ValidationContext, violations: Violations) -> None:
    volumes = context.swept_volumes
    _check_sensor_range(volumes.speed, volumes.arc_lengths, context.limits, violations)


@jit_compile
def _check_sensor_range(speeds: Floats, arc_lengths: Floats, limits: ValidationLimits, violations: Violations) -> None:
    """`speeds` and `arc_lengths` are (N, 41). A NaN sensor range rejects every rollout that moves."""
    for n in range(len(speeds)):
        for k in range(limits.reaction_steps, max(limits.horizon_steps, limits.reaction_steps) + 1):
            reaction_distance = arc_lengths[n, k] - arc_lengths[n, k - limits.reaction_steps]
            distance = reaction_distance + compute_braking_distance(speeds[n, k], limits.max_deceleration)
            if distance > STANDSTILL_DISTANCE_M and not distance <= limits.sensor_range:
                record_violation(violations, n, k, ViolationType.SIGHT, NO_OBJECT, distance, limits.sensor_range)
                break
