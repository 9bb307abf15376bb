"""Rule: outside intersections, the ego does not drive in the route's lane against its direction."""

import math
from typing import Final

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import (
    STATE_COUNT,
    Integers,
)
from goalflow_ros.geometry.collision import (
    Box,
    IndexedPolyline,
    get_box,
    get_segment_box,
    project_onto_polyline,
)
from goalflow_ros.scoring.context import CENTER_IN_JUNCTION
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.swept_volume import (
    STANDSTILL_DISTANCE_M,
    SweptVolumes,
)
from goalflow_ros.validation.violations import (
    NO_OBJECT,
    Violations,
    ViolationType,
    record_violation,
)

HALF_LANE_WIDTH_M: Final = 1.75
OPPOSITE_DIRECTION_COSINE: Final = math.cos(math.radians(120))
SAMPLE_INTERVAL_STEPS: Final = 10


def check_driving_direction(context: ValidationContext, violations: Violations) -> None:
    """If the ego already faces against the route, only the last state is tested."""
    evaluation = context.evaluation
    if evaluation.centerline is not None:
        _check_driving_direction(context.swept_volumes, evaluation.area_flags, evaluation.centerline, violations)


@jit_compile
def _check_driving_direction(
    volumes: SweptVolumes, area_flags: Integers, route: IndexedPolyline, violations: Violations
) -> None:
    boxes = volumes.boxes
    first_step = STATE_COUNT - 1 if _is_against_route(get_box(boxes, 0, 0), route) else SAMPLE_INTERVAL_STEPS
    for n in range(len(boxes)):
        for k in range(first_step, min(STATE_COUNT, violations.step[n]), SAMPLE_INTERVAL_STEPS):
            has_moved = volumes.arc_lengths[n, k] > STANDSTILL_DISTANCE_M
            if (
                has_moved
                and not area_flags[n, k] & CENTER_IN_JUNCTION
                and _is_against_route(get_box(boxes, n, k), route)
            ):
                record_violation(violations, n, k, ViolationType.WRONG_WAY, NO_OBJECT, 0.0, 0.0)
                break


@jit_compile
def _is_against_route(ego_box: Box, route: IndexedPolyline) -> bool:
    _, index = project_onto_polyline(route, ego_box.x, ego_box.y, HALF_LANE_WIDTH_M)
    if index < 0:
        return False
    segment = get_segment_box(route, index)
    cosine = segment.cos * ego_box.cos + segment.sin * ego_box.sin
    return segment.half_length > 0 and cosine < OPPOSITE_DIRECTION_COSINE
