"""Rule: the braking maneuver avoids a lead vehicle that brakes now, and a pedestrian who stops anywhere.

For a lead vehicle, this is the safe longitudinal distance of Responsibility-Sensitive Safety (RSS), along the path.
"""

from typing import Final

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Integers
from goalflow_ros.geometry.collision import Box, bounds_overlap, create_segment_box, get_bounds, get_box, to_box_frame
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.braking_maneuver import BRAKING_SEGMENT_COUNT, BrakingManeuvers, maneuver_intersects_object
from goalflow_ros.validation.clearance import BICYCLE, PEDESTRIAN, compute_clearance_cap
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.object_motion import Velocity, compute_speed, compute_step_velocity, is_same_direction
from goalflow_ros.validation.swept_volume import (
    STANDSTILL_DISTANCE_M,
    SweptVolumes,
    compute_swept_gap,
)
from goalflow_ros.validation.violations import Violations, ViolationType, record_violation

VELOCITY_ESTIMATE_LAG_S: Final = 0.25
VELOCITY_ESTIMATE_NOISE_MPS: Final = 0.5
MAX_WALKING_SPEED_MPS: Final = 2.5  # a slower bicycle can stop instantly, or is a misclassified group of pedestrians


def check_emergency_braking(context: ValidationContext, violations: Violations) -> None:
    volumes, maneuvers, objects = context.swept_volumes, context.braking_maneuvers, context.evaluation.objects
    _check_emergency_braking(volumes, maneuvers, objects, context.dynamic_indices, context.limits, violations)


@jit_compile
def _check_emergency_braking(
    volumes: SweptVolumes,
    maneuvers: BrakingManeuvers,
    objects: ObjectBoxes,
    indices: Integers,
    limits: ValidationLimits,
    violations: Violations,
) -> None:
    ego_box, step = get_box(volumes.boxes, 0, 0), limits.reaction_steps
    for m in indices:
        object_type, object_box = objects.object_type[m], get_box(objects.boxes, m, 0)
        longitudinal, _ = to_box_frame(ego_box, object_box.x, object_box.y)
        if not (objects.valid[m, 0] and objects.valid[m, 1] and longitudinal > 0):
            continue
        velocity = compute_step_velocity(object_box, get_box(objects.boxes, m, 1))
        speed = compute_speed(velocity)
        is_walking = object_type == PEDESTRIAN or (object_type == BICYCLE and speed < MAX_WALKING_SPEED_MPS)
        if not (is_walking or is_same_direction(ego_box, velocity, limits)):
            continue
        stop_time = _compute_lead_stop_time(speed, volumes.speed[0, 0], limits.lead_deceleration)
        clearance_cap = compute_clearance_cap(ego_box, object_box, object_type, True, limits)
        object_bounds = get_bounds(objects.bounds, m)
        for n in range(len(maneuvers.boxes)):
            is_pending = violations.step[n] > step and volumes.arc_lengths[n, -1] > STANDSTILL_DISTANCE_M
            if not (is_pending and bounds_overlap(object_bounds, get_bounds(maneuvers.bounds, n))):
                continue
            if is_walking:
                if _intersects_walked_area(maneuvers, n, object_box, velocity):
                    record_violation(violations, n, step, ViolationType.PEDESTRIAN, m, 0.0, 0.0)
            elif maneuver_intersects_object(maneuvers, n, objects, m, stop_time, clearance_cap):
                record_violation(violations, n, step, ViolationType.FOLLOWING, m, 0.0, 0.0)


@jit_compile
def _compute_lead_stop_time(lead_speed: float, ego_speed: float, deceleration: float) -> float:
    """Return the duration in s of a uniform stop from `lead_speed` that covers the worst-case braking distance.

    A lead vehicle that is slower than the ego may be braking already, in which case its estimated speed is too high.
    """
    closing_speed = max(ego_speed - lead_speed - VELOCITY_ESTIMATE_NOISE_MPS, 0.0)
    overestimate = min(closing_speed, VELOCITY_ESTIMATE_LAG_S * deceleration)
    return max(lead_speed - overestimate, 1e-3) ** 2 / (lead_speed * deceleration)


@jit_compile
def _intersects_walked_area(maneuvers: BrakingManeuvers, n: int, box: Box, velocity: Velocity) -> bool:
    """Return whether maneuver `n` at any time intersects the area that `box` has swept up to that time."""
    for i in range(1, BRAKING_SEGMENT_COUNT + 1):
        time = maneuvers.duration[n] * i / BRAKING_SEGMENT_COUNT
        path = create_segment_box(box.x, box.y, box.x + time * velocity.x, box.y + time * velocity.y, 0.0)
        cos, sin = abs(path.cos * box.cos + path.sin * box.sin), abs(path.cos * box.sin - path.sin * box.cos)
        half_length = path.half_length + box.half_length * cos + box.half_width * sin
        area = Box(path.x, path.y, path.cos, path.sin, half_length, box.half_length * sin + box.half_width * cos)
        if compute_swept_gap(get_box(maneuvers.boxes, n, i - 1), get_box(maneuvers.boxes, n, i), area, 0.0) <= 0:
            return True
    return False
