"""The expert's speed profile: the intelligent driver model (IDM), with gap acceptance for objects that enter the path.

A conflict is one row of `prediction.path_conflicts.compute_path_conflicts`.
"""

import math

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STEP_S, Bools, Floats
from goalflow_ros.prediction.path_conflicts import (
    ARC_LENGTH,
    CONFLICT_END,
    CONFLICT_START,
    ENTRY_TIME,
    ENTRY_VELOCITY,
    EXIT_TIME,
    HALF_LENGTH,
    HALF_WIDTH,
    MAX_PEDESTRIAN_SPEED_MPS,
    PREDICTION_HORIZON_S,
)

MAX_ACCELERATION_MPS2 = 2.0
COMFORTABLE_DECELERATION_MPS2 = 2.5
MAX_SERVICE_DECELERATION_MPS2 = 3.2  # exceeded only to avoid a collision
MAX_DECELERATION_MPS2 = 6.5
MAX_JERK_MPS3 = 3.0  # while accelerating
INITIAL_ACCELERATION_MPS2 = 1.4  # from which the jerk limit of the first step applies
TIME_HEADWAY_S = 1.0
STANDSTILL_GAP_M = 3.0
TRACKING_DELAY_S = 1.0  # of the trajectory tracker under braking
SPEED_TIME_CONSTANT_S = 1.1  # of the convergence to the speed limit
MIN_PASS_FIRST_MARGIN_S = 1.2  # between the ego leaving a conflict zone and a crossing object entering it
EXIT_MARGIN_S = 0.6  # an object constrains the ego for this long after it has left the corridor
MAX_EXIT_TIME_S = PREDICTION_HORIZON_S - 0.1  # with a later exit time, the object is assumed to stay in the corridor
MAX_PEDESTRIAN_HALF_SIZE_M = 0.6


@jit_compile
def compute_arc_profile(
    speed_limits: Floats, speed: float, conflicts: Floats, front: float, rear: float, step_count: int
) -> Floats:
    """Return the arc lengths (step_count + 1,) in m of the rear axle, starting at 0.

    `speed_limits` (K,) are at 1 m intervals, and `front` and `rear` are the distances from the rear axle to the
    bumpers. A first pass follows only the leaders, and decides for each of the other `conflicts` (M, 11) whether the
    ego passes first or yields. A second pass includes those to which it yields.
    """
    is_leader = (conflicts[:, ENTRY_TIME] == 0) & (conflicts[:, ARC_LENGTH] > (front - rear) / 2)
    arcs, speeds = _integrate_profile(speed_limits, speed, conflicts, is_leader, front, step_count)
    is_active = is_leader.copy()
    for index in np.flatnonzero(conflicts[:, ENTRY_TIME] > 0):
        conflict = conflicts[index]
        if conflict[ENTRY_VELOCITY] > MAX_PEDESTRIAN_SPEED_MPS:
            must_yield = _must_yield_to_merging(conflict, arcs, speeds, rear)
        else:
            must_yield = _must_yield_to_crossing(conflict, arcs, speed, front, rear)
        is_active[index] = must_yield and conflict[CONFLICT_START] > front
    return _integrate_profile(speed_limits, speed, conflicts, is_active, front, step_count)[0]


@jit_compile
def _must_yield_to_merging(conflict: Floats, arcs: Floats, speeds: Floats, rear: float) -> bool:
    """Return whether the ego, following `arcs` and `speeds`, is not safely ahead when the object enters the lane."""
    entry_step = min(round(conflict[ENTRY_TIME] / STEP_S), len(arcs) - 1)
    closing_speed = max(conflict[ENTRY_VELOCITY] - speeds[entry_step], 0.0)
    return not arcs[entry_step] - rear > conflict[CONFLICT_END] + 1 + 1.5 * closing_speed


@jit_compile
def _must_yield_to_crossing(conflict: Floats, arcs: Floats, speed: float, front: float, rear: float) -> bool:
    """Return whether the ego yields to a crossing object that it cannot pass with MIN_PASS_FIRST_MARGIN_S.

    It does unless it cannot stop in time, following `arcs` avoids the object, and the object is not a pedestrian.
    """
    last_step, start, end = len(arcs) - 1, conflict[CONFLICT_START], conflict[CONFLICT_END]
    margin_step = min(max(round((conflict[ENTRY_TIME] - MIN_PASS_FIRST_MARGIN_S) / STEP_S), 0), last_step)
    if not arcs[margin_step] - rear < end:
        return False
    braking_distance = start - front - 1.0 - 0.5 * TRACKING_DELAY_S * speed
    can_stop = speed**2 < 2 * MAX_SERVICE_DECELERATION_MPS2 * braking_distance or speed < 2
    entry_step = min(max(round(conflict[ENTRY_TIME] / STEP_S) - 4, 0), last_step)
    exit_step = min(round(conflict[EXIT_TIME] / STEP_S) + 3, last_step)
    would_collide = arcs[entry_step] - rear < end and arcs[exit_step] + front > start - 1.0
    is_pedestrian = max(conflict[HALF_LENGTH], conflict[HALF_WIDTH]) < MAX_PEDESTRIAN_HALF_SIZE_M
    return bool(can_stop or would_collide or is_pedestrian)


@jit_compile
def _integrate_profile(
    speed_limits: Floats, initial_speed: float, conflicts: Floats, is_active: Bools, front: float, step_count: int
) -> tuple[Floats, Floats]:
    """Return the arc lengths and speeds (step_count + 1,) under `speed_limits` and the active `conflicts`."""
    arcs, speeds = np.zeros(step_count + 1), np.full(step_count + 1, initial_speed)
    acceleration = INITIAL_ACCELERATION_MPS2
    for step in range(step_count):
        arc, speed = arcs[step], speeds[step]
        preview_arc = arc + SPEED_TIME_CONSTANT_S * speed
        speed_limit = min(_interpolate_limit(speed_limits, arc), _interpolate_limit(speed_limits, preview_arc))
        acceleration = min(
            max((speed_limit - speed) / SPEED_TIME_CONSTANT_S, -MAX_SERVICE_DECELERATION_MPS2),
            MAX_ACCELERATION_MPS2,
            max(acceleration, 0.0) + MAX_JERK_MPS3 * STEP_S,
        )
        for index in np.flatnonzero(is_active):
            bound = _compute_acceleration_bound(conflicts[index], step * STEP_S, arc + front, speed)
            acceleration = min(acceleration, bound)
        acceleration = max(acceleration, -MAX_DECELERATION_MPS2)
        speeds[step + 1] = max(speed + STEP_S * acceleration, 0.0)
        arcs[step + 1] = arc + STEP_S * (speed + speeds[step + 1]) / 2
    return arcs, speeds


@jit_compile
def _interpolate_limit(speed_limits: Floats, arc: float) -> float:
    position = min(arc, len(speed_limits) - 1.001)
    index = int(position)
    return speed_limits[index] + (position % 1) * (speed_limits[index + 1] - speed_limits[index])


@jit_compile
def _compute_acceleration_bound(conflict: Floats, time: float, bumper_arc: float, speed: float) -> float:
    """Return the maximum acceleration in m/s^2 that one `conflict` permits at `time` s."""
    start, entry_time, exit_time = conflict[CONFLICT_START], conflict[ENTRY_TIME], conflict[EXIT_TIME]
    exits_corridor = exit_time < MAX_EXIT_TIME_S
    if conflict[ENTRY_VELOCITY] <= MAX_PEDESTRIAN_SPEED_MPS and (entry_time > 0 or exits_corridor):
        # The conflict zone of a crossing object acts as a stationary leader until the object has left.
        is_occupied = time < exit_time + EXIT_MARGIN_S
        return _compute_idm_acceleration(start - bumper_arc, speed, 0.0) if is_occupied else math.inf
    if exits_corridor and time > exit_time + EXIT_MARGIN_S:
        return math.inf
    leader_speed = max(conflict[ENTRY_VELOCITY], 0.0)
    gap, time_to_entry = start + leader_speed * (time - entry_time) - bumper_arc, entry_time - time
    if time_to_entry <= 0:
        return _compute_idm_acceleration(gap, speed, leader_speed)

    # The constant acceleration that keeps the ego behind the merge point until the object has entered.
    distance = max(start - bumper_arc - STANDSTILL_GAP_M - 0.5 * leader_speed, 0.1)
    if speed * time_to_entry < 2 * distance:
        merge_bound = 2 * (distance - speed * time_to_entry) / time_to_entry**2
    else:
        merge_bound = -(speed**2) / (2 * distance)
    following_bound = _compute_idm_acceleration(max(gap, STANDSTILL_GAP_M + 0.7 * speed), speed, leader_speed)
    return max(min(merge_bound, following_bound), -MAX_SERVICE_DECELERATION_MPS2)


@jit_compile
def _compute_idm_acceleration(gap: float, speed: float, leader_speed: float) -> float:
    """Return the IDM acceleration in m/s^2 behind a leader at `gap` m, without the free-road term.

    The IDM overreacts to a short gap at a low closing speed, so its deceleration is capped near the kinematic minimum.
    """
    gap, closing_speed = max(gap, 0.05), speed - leader_speed
    approach_gap = speed * closing_speed / (2 * math.sqrt(MAX_ACCELERATION_MPS2 * COMFORTABLE_DECELERATION_MPS2))
    desired_gap = STANDSTILL_GAP_M + max(TIME_HEADWAY_S * speed + TRACKING_DELAY_S * closing_speed + approach_gap, 0.0)

    # The decelerations that match the leader's speed with a comfortable and with a minimal remaining gap.
    comfort_distance = max(gap - 2.0 - 0.5 * leader_speed - TRACKING_DELAY_S * closing_speed, 0.3)
    critical_distance = max(gap - 1.0 - 0.3 * leader_speed - 0.7 * TRACKING_DELAY_S * closing_speed, 0.2)
    comfort_deceleration = max(closing_speed, 0.0) ** 2 / (2 * comfort_distance)
    critical_deceleration = max(closing_speed, 0.0) ** 2 / (2 * critical_distance)
    gap_deficit = max(0.6 * speed + 2.0 - gap, 0.0) / (0.3 * speed + 1.0)
    max_deceleration = min(
        0.7 + 1.2 * comfort_deceleration + 2.0 * gap_deficit, max(MAX_SERVICE_DECELERATION_MPS2, critical_deceleration)
    )
    return max(MAX_ACCELERATION_MPS2 * (1 - (desired_gap / gap) ** 2), -max_deceleration)
