"""Decides whether a conflict with a dynamic object is a hard violation or exempt.

Constant-velocity predictions of normal traffic intersect the ego's path: a faster vehicle behind, lateral drift within
a lane, oncoming traffic in a curve. Rejecting these conflicts would stop the ego without reducing any risk.
"""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.safety import GateSettings
from goalflow_ros.geometry.collision import (
    Box,
    IndexedPolyline,
    get_box,
    get_segment_box,
    project_onto_polyline,
    to_box_frame,
    translate_box,
)
from goalflow_ros.scene import Obstacles
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.braking_maneuver import BrakingManeuvers, maneuver_intersects_object
from goalflow_ros.validation.clearance import BICYCLE, PEDESTRIAN, is_vulnerable
from goalflow_ros.validation.conflict import Conflict, DynamicObject
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.object_motion import (
    Velocity,
    compute_longitudinal_speed,
    compute_speed,
    compute_step_velocity,
    is_same_direction,
)
from goalflow_ros.validation.swept_volume import STANDSTILL_DISTANCE_M
from goalflow_ros.validation.violations import Exemption, Violation

# These exemptions also cover every later conflict of the same candidate with the same object.
PERSISTENT_EXEMPTIONS: Final = (
    Exemption.ADJACENT_DRIFT,
    Exemption.ONCOMING_LANE,
    Exemption.LATE_FROM_BEHIND,
    Exemption.AVOIDABLE_BY_BRAKING,
)


class ExemptionThresholds(NamedTuple):
    """The `gate` settings of the same names, as a tuple that Numba kernels accept."""

    rear_lateral_margin: float
    lane_keeping_tolerance: float
    adjacent_drift_speed: float
    oncoming_drift_speed: float
    drift_correction_steps: int  # `gate.drift_correction_time`
    oncoming_passing_distance: float
    oncoming_route_distance: float


class Encounter(NamedTuple):
    """What is carried from one conflict of a candidate with an object to the next.

    An encounter is a run of conflicts at consecutive steps.
    """

    last_step: int
    exemption: Exemption  # of the conflict at `last_step`


def collect_exemption_thresholds(gate: GateSettings) -> ExemptionThresholds:
    return ExemptionThresholds(
        rear_lateral_margin=gate.rear_lateral_margin,
        lane_keeping_tolerance=gate.lane_keeping_tolerance,
        adjacent_drift_speed=gate.adjacent_drift_speed,
        oncoming_drift_speed=gate.oncoming_drift_speed,
        drift_correction_steps=math.ceil(gate.drift_correction_time / STEP_S - 1e-9),
        oncoming_passing_distance=gate.oncoming_passing_distance,
        oncoming_route_distance=gate.oncoming_route_distance,
    )


@jit_compile
def find_encounter_exemption(
    conflict: Conflict,
    encounter: Encounter,
    other: DynamicObject,
    ego_now: Box,
    center_offset: float,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
) -> Exemption:
    """Return the first exemption that follows from how the ego and the object meet, or Exemption.NONE."""
    if encounter.exemption in PERSISTENT_EXEMPTIONS:
        return encounter.exemption
    if conflict.gap > conflict.required_gap:
        return Exemption.EXISTING_OVERLAP
    if encounter.last_step < conflict.step - 1:  # these two are evaluated at the start of an encounter only
        if _is_adjacent_drift(conflict, other, ego_now, limits, thresholds):
            return Exemption.ADJACENT_DRIFT
        if _is_from_behind(conflict, other, ego_now, center_offset, limits, thresholds):
            return Exemption.FROM_BEHIND
    elif encounter.exemption == Exemption.FROM_BEHIND and not _has_overtaken_and_slowed(conflict):
        return Exemption.FROM_BEHIND
    if conflict.ego_arc_length <= STANDSTILL_DISTANCE_M:
        return Exemption.EGO_STATIONARY
    return Exemption.NONE


@jit_compile
def find_prediction_exemption(
    conflict: Conflict,
    other: DynamicObject,
    n: int,
    ego_boxes: Floats,
    maneuvers: BrakingManeuvers,
    objects: ObjectBoxes,
    route: IndexedPolyline,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
) -> Exemption:
    """Return the first exemption that follows from the prediction's uncertainty for candidate `n`, or NONE."""
    if _stays_in_oncoming_lane(conflict, other, n, ego_boxes, route, limits, thresholds):
        return Exemption.ONCOMING_LANE
    if conflict.step >= limits.horizon_steps:
        ego_now, velocity = get_box(ego_boxes, n, 0), _compute_object_velocity(conflict)
        is_trailing = _is_behind(ego_now, other.initial_box) and is_same_direction(ego_now, velocity, limits)
        if is_trailing and other.object_type != PEDESTRIAN:
            return Exemption.LATE_FROM_BEHIND
        if not maneuver_intersects_object(maneuvers, n, objects, other.object_index, math.inf, other.clearance_cap):
            return Exemption.AVOIDABLE_BY_BRAKING
    return Exemption.NONE


def is_adjacent_contact(contact: Violation, obstacles: Obstacles, settings: Settings) -> bool:
    """Return whether an exempt `contact` is one that the planner should still try to avoid.

    That is a contact within `gate.adjacent_contact_horizon` with an object that is now beside or behind the ego, in
    another lane. The relative drift may be the ego's own. `obstacles` must be in the axle frame.
    """
    gate, vehicle = settings.gate, settings.vehicle
    if contact.time > gate.adjacent_contact_horizon:
        return False
    index = np.argmax(obstacles.id == contact.object_id)
    x, y = obstacles.pose[index, 0, :2]
    rear_x = x - obstacles.size[index, 0] / 2
    return bool(rear_x < vehicle.front and abs(y) > vehicle.width / 2 + gate.rear_lateral_margin)


@jit_compile
def _is_behind(ego_box: Box, object_box: Box) -> bool:
    """Return whether both the object's center and its front are behind the ego's. A bus alongside is not behind."""
    longitudinal, _ = to_box_frame(ego_box, object_box.x, object_box.y)
    return longitudinal + max(object_box.half_length - ego_box.half_length, 0.0) < 0


@jit_compile
def _is_adjacent_drift(
    conflict: Conflict, other: DynamicObject, ego_now: Box, limits: ValidationLimits, thresholds: ExemptionThresholds
) -> bool:
    """Return whether an adjacent vehicle drifts slowly toward an ego that drives straight, with time to correct."""
    if conflict.step < thresholds.drift_correction_steps or is_vulnerable(other.object_type):
        return False
    object_now, velocity = other.initial_box, _compute_object_velocity(conflict)
    longitudinal, lateral = to_box_frame(ego_now, object_now.x, object_now.y)
    side = math.copysign(1.0, lateral)
    if side * _compute_lateral_offset(ego_now, conflict.ego_box) > thresholds.lane_keeping_tolerance:
        return False
    return (
        abs(lateral) > ego_now.half_width + thresholds.rear_lateral_margin
        and longitudinal - object_now.half_length < ego_now.half_length
        and is_same_direction(ego_now, velocity, limits)
        and _compute_drift_speed(ego_now, side, velocity) <= thresholds.adjacent_drift_speed
    )


@jit_compile
def _is_from_behind(
    conflict: Conflict,
    other: DynamicObject,
    ego_now: Box,
    center_offset: float,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
) -> bool:
    """Return whether the object hits the ego from behind, and the ego has not moved into its path.

    Each lateral offset is measured from the ego's heading and from its current arc; the smaller one counts.
    """
    object_now, object_then = other.initial_box, conflict.object_start
    ego_then, velocity = conflict.ego_box, _compute_object_velocity(conflict)
    longitudinal_then, _ = to_box_frame(ego_then, object_then.x, object_then.y)
    if other.object_type == PEDESTRIAN or not is_same_direction(ego_then, velocity, limits) or longitudinal_then >= 0:
        return False
    if object_now.half_length > ego_now.half_length and not _is_behind(ego_now, object_now):
        return False

    axle_now, curvature = translate_box(ego_now, -center_offset), limits.current_curvature
    longitudinal, lateral = to_box_frame(axle_now, object_now.x, object_now.y)
    arc_offset = lateral - curvature * longitudinal**2 / 2
    if longitudinal < 0 and min(abs(lateral), abs(arc_offset)) <= ego_now.half_width + thresholds.rear_lateral_margin:
        return True  # in the ego's lane

    side, axle_then = math.copysign(1.0, arc_offset), translate_box(ego_then, -center_offset)
    longitudinal, lateral = to_box_frame(axle_now, axle_then.x, axle_then.y)
    ego_lateral_motion = min(side * lateral, side * (lateral - curvature * longitudinal**2 / 2))
    return other.object_type != BICYCLE and ego_lateral_motion <= thresholds.lane_keeping_tolerance


@jit_compile
def _has_overtaken_and_slowed(conflict: Conflict) -> bool:
    """Return whether the object is ahead at less than half the ego's speed, so that the ego causes the collision."""
    longitudinal, _ = to_box_frame(conflict.ego_box, conflict.object_end.x, conflict.object_end.y)
    object_speed = compute_longitudinal_speed(conflict.ego_box, _compute_object_velocity(conflict))
    return longitudinal > 0 and object_speed < conflict.ego_speed / 2


@jit_compile
def _stays_in_oncoming_lane(
    conflict: Conflict,
    other: DynamicObject,
    n: int,
    ego_boxes: Floats,
    route: IndexedPolyline,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
) -> bool:
    """Return whether the object is oncoming in its own lane, so that a curve or velocity noise explains the conflict.

    The ego's lane at the object's position is estimated from candidate `n` of `ego_boxes`, then from `route`.
    """
    if other.object_type == PEDESTRIAN:
        return False
    step, object_now, object_then = conflict.step, other.initial_box, conflict.object_start
    ego_then, lane, velocity = conflict.ego_box, conflict.ego_box, _compute_object_velocity(conflict)
    for k in range(step + 1, STATE_COUNT):
        longitudinal, _ = to_box_frame(lane, object_now.x, object_now.y)
        if longitudinal > 0:
            lane = get_box(ego_boxes, n, k)
    side = math.copysign(1.0, _compute_lateral_offset(ego_then, object_then))
    offset = min(side * _compute_lateral_offset(lane, object_now), side * _compute_lateral_offset(ego_then, object_now))
    if _passes_outside_lane(lane, offset - ego_then.half_width, side, object_now, velocity, step, limits, thresholds):
        return True

    _, ego_segment = project_onto_polyline(route, ego_then.x, ego_then.y, thresholds.oncoming_route_distance)
    _, object_segment = project_onto_polyline(route, object_now.x, object_now.y, thresholds.oncoming_route_distance)
    if not 0 <= ego_segment <= object_segment:
        return False
    ego_lane, lane = get_segment_box(route, ego_segment), get_segment_box(route, object_segment)
    offset = _compute_lateral_offset(lane, object_now) - _compute_lateral_offset(ego_lane, ego_then)
    heading_error_sine = abs(ego_lane.cos * ego_then.sin - ego_lane.sin * ego_then.cos)
    distance = abs(offset) - (ego_then.half_width + ego_then.half_length * heading_error_sine)
    side = math.copysign(1.0, offset)
    return _passes_outside_lane(lane, distance, side, object_now, velocity, step, limits, thresholds)


@jit_compile
def _passes_outside_lane(
    lane: Box,
    center_distance: float,
    side: float,
    object_now: Box,
    velocity: Velocity,
    step: int,
    limits: ValidationLimits,
    thresholds: ExemptionThresholds,
) -> bool:
    """Return whether an object moves against `lane` and its drift leaves it outside the ego's corridor at `step`.

    Its center is now `center_distance` outside the corridor, on the left for `side` 1 and on the right for -1.
    """
    drift_speed, conflict_time = _compute_drift_speed(lane, side, velocity), (step + 1) * STEP_S
    if drift_speed > thresholds.oncoming_drift_speed:
        drift_time = conflict_time + thresholds.oncoming_passing_distance / compute_speed(velocity)
    else:
        drift_time = conflict_time if step < thresholds.drift_correction_steps else 0.0
    cos = abs(object_now.cos * lane.cos + object_now.sin * lane.sin)
    sin = abs(object_now.cos * lane.sin - object_now.sin * lane.cos)
    lateral_extent = object_now.half_length * sin + object_now.half_width * cos
    is_oncoming = is_same_direction(lane, Velocity(-velocity.x, -velocity.y), limits)
    return is_oncoming and center_distance - max(drift_speed, 0.0) * drift_time > lateral_extent


@jit_compile
def _compute_object_velocity(conflict: Conflict) -> Velocity:
    return compute_step_velocity(conflict.object_start, conflict.object_end)


@jit_compile
def _compute_lateral_offset(frame: Box, box: Box) -> float:
    """Return the distance in m by which the center of `box` is to the left of `frame`."""
    _, lateral = to_box_frame(frame, box.x, box.y)
    return lateral


@jit_compile
def _compute_drift_speed(lane: Box, side: float, velocity: Velocity) -> float:
    """Return the lateral speed toward `lane` of an object on its left (`side` 1) or right (-1)."""
    return side * (velocity.x * lane.sin - velocity.y * lane.cos)
