"""Rule: the ego keeps the clearance from static objects within `gate.horizon`, and never collides with one."""

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.geometry.collision import (
    bounds_overlap,
    compute_bounds,
    compute_sat_distance,
    get_bounds,
    get_box,
    inflate_bounds,
)
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.clearance import compute_base_clearance
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.object_motion import StaticObjects
from goalflow_ros.validation.swept_volume import (
    BLOCK_COUNT,
    MAX_SAT_DISTANCE_RATIO,
    STANDSTILL_DISTANCE_M,
    STEPS_PER_BLOCK,
    SweptVolumes,
    compute_swept_gap,
    get_block_bounds,
)
from goalflow_ros.validation.violations import Violations, ViolationType, record_violation


def check_static_collisions(context: ValidationContext, violations: Violations) -> None:
    volumes, objects = context.swept_volumes, context.evaluation.objects
    _check_static_collisions(volumes, objects, context.static_objects, context.limits, violations)


@jit_compile
def _check_static_collisions(
    volumes: SweptVolumes, objects: ObjectBoxes, static: StaticObjects, limits: ValidationLimits, violations: Violations
) -> None:
    boxes, swept_boxes, speeds, arc_lengths = volumes.boxes, volumes.swept_boxes, volumes.speed, volumes.arc_lengths
    max_speed_clearance = limits.clearance_per_speed * speeds.max()
    for i, m in enumerate(static.indices):
        object_box, clearance_cap = get_box(static.boxes, 0, i), static.clearance_caps[i]
        base_clearance = compute_base_clearance(objects.object_type[m], limits)
        margin = MAX_SAT_DISTANCE_RATIO * (base_clearance + max_speed_clearance)
        bounds = inflate_bounds(compute_bounds(object_box), margin)
        for block in range(BLOCK_COUNT):
            if not bounds_overlap(bounds, get_bounds(volumes.batch_bounds, block)):
                continue
            for n in range(len(boxes)):
                if not bounds_overlap(bounds, get_block_bounds(volumes.block_bounds, n, block)):
                    continue
                for k in range(block * STEPS_PER_BLOCK, min((block + 1) * STEPS_PER_BLOCK, violations.step[n] - 1)):
                    clearance = base_clearance + limits.clearance_per_speed * speeds[n, k]
                    required_gap = min(clearance if k < limits.horizon_steps else 0.0, clearance_cap)
                    min_gap = compute_sat_distance(get_box(swept_boxes, n, k), object_box)
                    if min_gap > required_gap or arc_lengths[n, k + 1] <= STANDSTILL_DISTANCE_M:
                        continue
                    gap = compute_swept_gap(get_box(boxes, n, k), get_box(boxes, n, k + 1), object_box, required_gap)
                    if gap <= required_gap and (objects.valid[m, k] or objects.valid[m, k + 1]):
                        record_violation(violations, n, k + 1, ViolationType.OBSTACLE, m, gap, required_gap)
                        break
