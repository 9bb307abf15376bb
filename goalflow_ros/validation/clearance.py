"""The minimum distance between the ego and an object."""

import math

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.geometry.collision import Box, compute_sat_distance, translate_box
from goalflow_ros.scene import Kind
from goalflow_ros.validation.limits import ValidationLimits

PEDESTRIAN, BICYCLE = int(Kind.PEDESTRIAN), int(Kind.BICYCLE)


@jit_compile
def is_vulnerable(object_type: int) -> bool:
    return object_type in (PEDESTRIAN, BICYCLE)


@jit_compile
def compute_base_clearance(object_type: int, limits: ValidationLimits) -> float:
    """Return the clearance in m at zero speed and zero prediction time."""
    return limits.clearance + limits.vulnerable_clearance * is_vulnerable(object_type)


@jit_compile
def compute_clearance_cap(
    ego_box: Box, object_box: Box, object_type: int, exists_now: bool, limits: ValidationLimits
) -> float:
    """Return an upper bound in m on the required clearance, so that the ego may keep its current gap but not reduce it.

    The bound is negative for an overlap that the ego may drive out of: one with an object that is not vulnerable and
    does not obstruct the ego's front half.
    """
    if not exists_now:
        return math.inf
    gap = compute_sat_distance(ego_box, object_box)
    if gap > 0:
        return max(gap - limits.clearance_tolerance, 0.0)
    x, y, cos, sin, half_length, half_width = translate_box(ego_box, ego_box.half_length / 2)
    front_half = Box(x, y, cos, sin, half_length / 2, max(half_width - limits.side_overlap_tolerance, 0.0))
    is_obstructing = compute_sat_distance(front_half, object_box) <= 0
    return 0.0 if is_obstructing or is_vulnerable(object_type) else gap - limits.clearance_tolerance
