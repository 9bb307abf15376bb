"""Kernels for NAVSIM's collision, time-to-collision, direction, traffic light, progress and lane keeping metrics."""

import math
from typing import Any, Final

import numpy as np
from numba.cpython.unsafe import numbers

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.reference_counting import without_reference_counting
from goalflow_ros.common.state import STEP_S, Bools, Floats, Integers, X, Y
from goalflow_ros.geometry.collision import (
    Box,
    IndexedPolyline,
    PolygonEdges,
    bounds_overlap,
    compute_bounds,
    compute_sat_distance,
    get_bounds,
    get_box,
    polygon_intersects_box,
    project_onto_polyline,
    to_box_frame,
    translate_box,
)
from goalflow_ros.geometry.polygon_index import BITS_PER_WORD
from goalflow_ros.scene import Kind
from goalflow_ros.scoring.broad_phase import ContactCandidates
from goalflow_ros.scoring.context import (
    CENTER_IN_JUNCTION,
    JUNCTION,
    OFF_ROAD,
    OFF_ROUTE,
    EgoFootprints,
    ObjectBoxes,
    RoadIndex,
    is_in_multiple_lanes,
    is_in_role,
)

STOPPED_SPEED_MPS: Final = 0.05
MAX_AHEAD_BEARING_RAD: Final = math.radians(30)
MIN_BEHIND_BEARING_RAD: Final = math.radians(150)
TTC_STRIDE_STEPS: Final = 3
LAST_AGENT_TYPE: Final = int(Kind.BICYCLE)  # higher types are static objects

count_trailing_zeros: Any = numbers.trailing_zeros


@jit_compile
def _compute_bearing(ego_box: Box, center_offset: float, object_box: Box) -> float:
    """Return the unsigned angle between the ego heading and the vector from the rear axle to the object's center."""
    longitudinal, lateral = to_box_frame(ego_box, object_box.x, object_box.y)
    return math.atan2(abs(lateral), longitudinal + center_offset)


@without_reference_counting
@jit_compile
def _is_object_stopped(objects: ObjectBoxes, m: int) -> bool:
    """As in NAVSIM, the speed at the object's first valid step holds for all steps."""
    k = 0
    while not objects.valid[m, k]:
        k += 1
    speed = math.sqrt(objects.velocity[m, k, 0] ** 2 + objects.velocity[m, k, 1] ** 2)
    return objects.object_type[m] > LAST_AGENT_TYPE or speed <= STOPPED_SPEED_MPS


@without_reference_counting
@jit_compile
def _is_outside_single_lane(road: RoadIndex, ego_box: Box, flags: int) -> bool:
    return flags & OFF_ROAD != 0 or is_in_multiple_lanes(road, ego_box)


@without_reference_counting
@jit_compile
def _is_ego_at_fault(ego_box: Box, center_offset: float, object_box: Box, road: RoadIndex, flags: int) -> bool:
    """Classify a contact between the moving ego vehicle and a moving object as rear, front or lateral."""
    if _compute_bearing(ego_box, center_offset, object_box) > MIN_BEHIND_BEARING_RAD:
        return False
    x, y, cos, sin, _, half_width = translate_box(ego_box, ego_box.half_length)
    is_front_contact = compute_sat_distance(Box(x, y, cos, sin, 0.0, half_width), object_box) <= 0
    return is_front_contact or _is_outside_single_lane(road, ego_box, flags)


@without_reference_counting
@jit_compile
def _is_ttc_violation(ego_box: Box, center_offset: float, object_box: Box, road: RoadIndex, flags: int) -> bool:
    """Classify a projected contact. `ego_box` is the footprint before the projection."""
    bearing = _compute_bearing(ego_box, center_offset, object_box)
    if not MAX_AHEAD_BEARING_RAD <= bearing <= MIN_BEHIND_BEARING_RAD:
        return bearing < MAX_AHEAD_BEARING_RAD
    rear_axle = translate_box(ego_box, -center_offset)
    return _is_outside_single_lane(road, ego_box, flags) or is_in_role(road, JUNCTION, rear_axle.x, rear_axle.y)


@jit_compile
def find_at_fault_collisions(
    footprints: EgoFootprints,
    objects: ObjectBoxes,
    candidates: ContactCandidates,
    road: RoadIndex,
    area_flags: Integers,
) -> tuple[Floats, Integers]:
    """Return NC (N,) and the step (N,) of the first at-fault contact, or -1. Only an object's first contact counts."""
    word_count, trajectory_count, step_count = candidates.masks.shape
    nc, collision_steps = np.ones(trajectory_count), np.full(trajectory_count, -1)
    for word in range(word_count):
        for n in range(trajectory_count):
            contacted_mask = 0
            for k in range(step_count):
                mask = candidates.masks[word, n, k] & ~contacted_mask
                while mask:
                    bit, mask = count_trailing_zeros(mask), mask & (mask - 1)
                    m = candidates.object_indices[word * BITS_PER_WORD + bit]
                    ego_box, object_box = get_box(footprints.boxes, n, k), get_box(objects.boxes, m, k)
                    if not (objects.valid[m, k] and compute_sat_distance(ego_box, object_box) <= 0):
                        continue
                    contacted_mask |= 1 << bit
                    if footprints.speed[n, k] > STOPPED_SPEED_MPS and (
                        _is_object_stopped(objects, m)
                        or _is_ego_at_fault(ego_box, footprints.center_offset, object_box, road, area_flags[n, k])
                    ):
                        nc[n] = min(nc[n], 0.5 if objects.object_type[m] > LAST_AGENT_TYPE else 0.0)
                        collision_steps[n] = k if collision_steps[n] < 0 else min(collision_steps[n], k)
    return nc, collision_steps


@jit_compile
def find_ttc_violations(
    footprints: EgoFootprints,
    objects: ObjectBoxes,
    candidates: ContactCandidates,
    road: RoadIndex,
    area_flags: Integers,
    projection_steps: int,
    step_count: int,
    min_speed: float,
) -> Integers:
    """Return the first of `step_count` steps (N,) whose constant-velocity projection violates TTC, or -1.

    Only an object's first projected contact counts. `objects` must cover `step_count` + `projection_steps` steps.
    """
    word_count, trajectory_count, _ = candidates.masks.shape
    violation_steps = np.full(trajectory_count, -1)
    for word in range(word_count):
        for n in range(trajectory_count):
            contacted_mask = 0
            for k in range(step_count):
                if 0 <= violation_steps[n] <= k:
                    break
                speed = footprints.speed[n, k]
                mask = 0 if speed < min_speed else candidates.masks[word, n, k] & ~contacted_mask
                while mask:
                    bit, mask = count_trailing_zeros(mask), mask & (mask - 1)
                    m = candidates.object_indices[word * BITS_PER_WORD + bit]
                    ego_box = get_box(footprints.boxes, n, k)
                    for j in range(0, projection_steps + 1, TTC_STRIDE_STEPS):
                        projected_box = translate_box(ego_box, speed * j * STEP_S)
                        object_box = get_box(objects.boxes, m, k + j)
                        if objects.valid[m, k + j] and compute_sat_distance(projected_box, object_box) <= 0:
                            contacted_mask |= 1 << bit
                            if _is_ttc_violation(ego_box, footprints.center_offset, object_box, road, area_flags[n, k]):
                                violation_steps[n] = k
                            break
    return violation_steps


@jit_compile
def compute_off_route_distance(boxes: Floats, area_flags: Integers, window_steps: int, exempt_flags: int) -> Floats:
    """Return the largest distance (N,) driven off the route in `window_steps` + 1 consecutive steps.

    States that have one of `exempt_flags` do not count.
    """
    trajectory_count, step_count = area_flags.shape
    max_distances, cumulative = np.zeros(trajectory_count), np.zeros(step_count)
    for n in range(trajectory_count):
        for k in range(1, step_count):
            cumulative[k] = cumulative[k - 1]
            if area_flags[n, k] & (OFF_ROUTE | exempt_flags) == OFF_ROUTE:
                dx, dy = boxes[n, k, X] - boxes[n, k - 1, X], boxes[n, k, Y] - boxes[n, k - 1, Y]
                cumulative[k] += math.sqrt(dx * dx + dy * dy)
                max_distances[n] = max(max_distances[n], cumulative[k] - cumulative[max(k - window_steps - 1, 0)])
    return max_distances


@jit_compile
def find_red_light_violations(boxes: Floats, lights: PolygonEdges, is_red: Bools) -> Bools:
    """Return which rollouts (N,) intersect a polygon of `lights` at a step at which `is_red` (R, T) holds."""
    is_violating = np.zeros(len(boxes), np.bool_)
    for light in range(len(is_red)):
        light_bounds = get_bounds(lights.bounds, light)
        for n in range(len(boxes)):
            for k in range(boxes.shape[1]):
                if is_violating[n]:
                    break
                if is_red[light, k] and bounds_overlap(light_bounds, compute_bounds(get_box(boxes, n, k))):
                    is_violating[n] = polygon_intersects_box(lights, light, get_box(boxes, n, k))
    return is_violating


@jit_compile
def compute_progress(boxes: Floats, centerline: IndexedPolyline) -> Floats:
    """Return the nonnegative arc length (N,) along `centerline` from the first box center to the last."""
    progress, start_arc = np.empty(len(boxes)), 0.0
    for n in range(len(boxes)):
        x, y = boxes[n, 0, X], boxes[n, 0, Y]
        if n == 0 or x != boxes[n - 1, 0, X] or y != boxes[n - 1, 0, Y]:
            start_arc = project_onto_polyline(centerline, x, y, math.inf)[0]
        end_arc = project_onto_polyline(centerline, boxes[n, -1, X], boxes[n, -1, Y], math.inf)[0]
        progress[n] = max(end_arc - start_arc, 0.0)
    return progress


@jit_compile
def check_lane_keeping(
    boxes: Floats, area_flags: Integers, centerline: IndexedPolyline, max_deviation: float, run_length: int
) -> Bools:
    """Return which rollouts (N,) have no `run_length` consecutive states beyond `max_deviation` from `centerline`.

    States in a junction are skipped, and do not interrupt a run.
    """
    trajectory_count, step_count = area_flags.shape
    is_compliant, steps = np.ones(trajectory_count, np.bool_), np.empty(step_count, np.int64)
    for n in range(trajectory_count):
        count = 0
        for k in range(step_count):
            steps[count] = k
            count += area_flags[n, k] & CENTER_IN_JUNCTION == 0
        # As in Boyer-Moore search, each window is read from its end: one compliant state skips all windows with it.
        start, i = 0, run_length - 1
        while start + run_length <= count and i >= start:
            if project_onto_polyline(centerline, boxes[n, steps[i], X], boxes[n, steps[i], Y], max_deviation)[1] >= 0:
                start, i = i + 1, i + run_length
            else:
                i -= 1
        is_compliant[n] = i >= start
    return is_compliant
