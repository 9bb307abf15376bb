"""Rule: the ego keeps the clearance from the predictions of dynamic objects, unless an exemption applies.

This module detects the conflicts. `validation.responsibility` decides which of them are exempt.
"""

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Floats, Integers
from goalflow_ros.geometry.collision import EMPTY_POLYLINE, IndexedPolyline, bounds_overlap, get_bounds, get_box
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.braking_maneuver import BrakingManeuvers
from goalflow_ros.validation.conflict import (
    Conflict,
    DynamicObject,
    compute_required_gap,
    create_dynamic_object,
    fill_object_bounds,
)
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.responsibility import (
    PERSISTENT_EXEMPTIONS,
    Encounter,
    ExemptionThresholds,
    collect_exemption_thresholds,
    find_encounter_exemption,
    find_prediction_exemption,
)
from goalflow_ros.validation.swept_volume import (
    BLOCK_COUNT,
    MAX_SAT_DISTANCE_RATIO,
    STEPS_PER_BLOCK,
    SweptVolumes,
    compute_relative_swept_gap,
    get_block_bounds,
)
from goalflow_ros.validation.violations import (
    Exemption,
    Violations,
    ViolationType,
    record_exempt_contact,
    record_violation,
)


def check_dynamic_collisions(context: ValidationContext, violations: Violations) -> None:
    _check_dynamic_collisions(
        context.swept_volumes,
        context.braking_maneuvers,
        context.evaluation.objects,
        context.dynamic_indices,
        context.evaluation.centerline or EMPTY_POLYLINE,
        context.limits,
        collect_exemption_thresholds(context.settings.gate),
        violations,
    )


@jit_compile
def _check_dynamic_collisions(
    volumes: SweptVolumes,
    maneuvers: BrakingManeuvers,
    objects: ObjectBoxes,
    indices: Integers,
    route: IndexedPolyline,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
    violations: Violations,
) -> None:
    """Run the broad phase of each object against the whole batch."""
    ego_now, object_bounds = get_box(volumes.boxes, 0, 0), np.empty((BLOCK_COUNT, 4))
    max_speed_clearance = limits.clearance_per_speed * volumes.speed.max()
    max_added_clearance = max_speed_clearance + limits.clearance_growth * limits.horizon_steps * STEP_S
    for m in indices:
        other = create_dynamic_object(objects, m, ego_now, limits)
        margin = MAX_SAT_DISTANCE_RATIO * (other.base_clearance + max_added_clearance)
        if fill_object_bounds(object_bounds, objects, m, margin, volumes.batch_bounds):
            _check_object(other, object_bounds, volumes, maneuvers, objects, route, limits, thresholds, violations)


@jit_compile
def _check_object(
    other: DynamicObject,
    object_bounds: Floats,
    volumes: SweptVolumes,
    maneuvers: BrakingManeuvers,
    objects: ObjectBoxes,
    route: IndexedPolyline,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
    violations: Violations,
) -> None:
    """Check every candidate against one object.

    The helpers that run at every step take no arrays, because Numba reference-counts each array argument.
    """
    boxes, speeds, arc_lengths, block_bounds = volumes.boxes, volumes.speed, volumes.arc_lengths, volumes.block_bounds
    object_boxes, valid, contacts = objects.boxes, objects.valid, violations.contacts
    m, ego_now, center_offset = other.object_index, get_box(boxes, 0, 0), volumes.center_offset
    for n in range(len(boxes)):
        encounter, is_near = Encounter(-2, Exemption.NONE), False
        for k in range(min(STATE_COUNT, violations.step[n]) - 1):
            # Detection.
            if k % STEPS_PER_BLOCK == 0:
                block = k // STEPS_PER_BLOCK
                is_near = bounds_overlap(get_bounds(object_bounds, block), get_block_bounds(block_bounds, n, block))
            if not (is_near and (valid[m, k] or valid[m, k + 1])):
                continue
            ego_start, ego_end = get_box(boxes, n, k), get_box(boxes, n, k + 1)
            object_start = get_box(object_boxes, m, k if valid[m, k] else k + 1)
            object_end = get_box(object_boxes, m, k + 1 if valid[m, k + 1] else k)
            required_gap = compute_required_gap(other, k, speeds[n, k], limits)
            gap = compute_relative_swept_gap(ego_start, ego_end, object_start, object_end, max(required_gap, 0.0))
            if gap > max(required_gap, 0.0):
                continue
            conflict = Conflict(
                k, gap, required_gap, ego_start, speeds[n, k], arc_lengths[n, k + 1], object_start, object_end
            )

            # Responsibility.
            exemption = find_encounter_exemption(conflict, encounter, other, ego_now, center_offset, limits, thresholds)
            if exemption == Exemption.NONE:
                exemption = find_prediction_exemption(
                    conflict, other, n, boxes, maneuvers, objects, route, limits, thresholds
                )
            if exemption != Exemption.EXISTING_OVERLAP:  # which neither starts nor extends an encounter
                encounter = Encounter(k, exemption)

            # Recording.
            if exemption == Exemption.NONE:
                record_violation(violations, n, k + 1, ViolationType.OBSTACLE, m, gap, required_gap)
                break
            if gap <= 0:
                record_exempt_contact(contacts, n, k + 1, m, exemption)
                if exemption in PERSISTENT_EXEMPTIONS:
                    break
