"""Simulates braking to rest along a path, with a jerk-limited deceleration and lateral feedback."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STEERING,
    STEP_S,
    Floats,
    X,
    Y,
)
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.collision import Box, create_segment_box, to_box_frame, wrap_scalar_angle
from goalflow_ros.vehicle.kernels import (
    compute_curvature,
    compute_lateral_feedback,
    compute_steering_angle,
    compute_yaw_rate,
    integrate_pose,
)

MIN_DECELERATION_MPS2: Final = 0.1
# Ramp time multiplied by the target deceleration, so a higher deceleration is reached sooner.
BRAKE_RAMP_PRODUCT_MPS: Final = 0.6
MAX_STEERING_RATE_RADPS: Final = 0.8
MAX_LATERAL_ACCELERATION_MPS2: Final = 5.0
MIN_SETTLING_DISTANCE_M: Final = 4.0
SETTLING_TIME_S: Final = 0.7
MIN_SEGMENT_LENGTH_M: Final = 0.3  # the heading of a shorter segment is dominated by noise
MAX_PATH_DEVIATION_M: Final = 3.0  # beyond this distance or heading error the path is ignored
MAX_HEADING_ERROR_RAD: Final = math.radians(45)
NO_SEGMENT: Final = -1
LENGTH, CURVATURE = 3, 4  # columns of a segment array, after X, Y and HEADING


class PathErrors(NamedTuple):
    """A pose relative to the circular arc through the midpoint of a path segment."""

    longitudinal: float  # m
    lateral: float  # m, positive to the left
    heading: float  # rad


def simulate_stops(
    state: Floats, path: Floats | None, decelerations: Floats, vehicle: VehicleSettings, max_jerk: float = math.inf
) -> Floats:
    """Return the states (N, 41, 11) that brake from `state` (11,) along `path` (K, >= 2) at `decelerations` (N,).

    `max_jerk` in m/s^3 is the limit of a controller that cannot build up the deceleration as fast as the brakes can.
    """
    state = np.array(state, dtype=np.float64)
    state[SPEED:] = np.nan_to_num(state[SPEED:], posinf=0.0, neginf=0.0)
    segments = _compute_segments(as_contiguous_array(np.zeros((0, 2)) if path is None else path[:, :2]))
    decelerations = np.clip(as_contiguous_array(decelerations), MIN_DECELERATION_MPS2, vehicle.max_deceleration)
    return _simulate_stops(state, segments, decelerations, vehicle.wheelbase, vehicle.max_steering, float(max_jerk))


@jit_compile
def _compute_segments(points: Floats) -> Floats:
    """Return midpoint x and y, heading, length and curvature (S, 5) of the segments between `points` (K, 2)."""
    segments, count, start = np.zeros((len(points), 5)), 0, 0
    for end in range(1, len(points)):
        chord = create_segment_box(points[start, X], points[start, Y], points[end, X], points[end, Y], 0.0)
        heading, length = math.atan2(chord.sin, chord.cos), 2 * chord.half_length
        if count and abs(wrap_scalar_angle(heading - segments[count - 1, HEADING])) > math.pi / 2:
            continue  # NAVSIM's tracker reverses slightly at the end of a stop
        if MIN_SEGMENT_LENGTH_M <= length < math.inf:
            segments[count] = chord.x, chord.y, heading, length, 0.0
            count, start = count + 1, end
    for i in range(count if count > 1 else 0):
        before, after = segments[max(i - 1, 0)], segments[min(i + 1, count - 1)]
        distance = math.hypot(after[X] - before[X], after[Y] - before[Y])
        segments[i, CURVATURE] = wrap_scalar_angle(after[HEADING] - before[HEADING]) / distance
    return segments[:count]


@jit_compile
def _compute_path_errors(segment: Floats, x: float, y: float, heading: float) -> PathErrors:
    frame = Box(segment[X], segment[Y], math.cos(segment[HEADING]), math.sin(segment[HEADING]), 0.0, 0.0)
    longitudinal, lateral = to_box_frame(frame, x, y)
    curvature = segment[CURVATURE]
    arc_angle = math.atan2(curvature * longitudinal, 1 - curvature * lateral)
    return PathErrors(
        longitudinal,
        lateral - curvature * (longitudinal**2 + lateral**2) / 2,
        wrap_scalar_angle(heading - segment[HEADING] - arc_angle),
    )


@jit_compile
def _match_segment(segments: Floats, state: Floats) -> int:
    """Return the index of the nearest aligned segment, or NO_SEGMENT if there is none or the ego does not advance."""
    nearest_index, min_distance = NO_SEGMENT, MAX_PATH_DEVIATION_M
    for i in range(len(segments) if state[SPEED] > 0 else 0):
        errors = _compute_path_errors(segments[i], state[X], state[Y], state[HEADING])
        distance = math.hypot(max(abs(errors.longitudinal) - segments[i, LENGTH] / 2, 0.0), errors.lateral)
        if distance < min_distance and abs(errors.heading) < MAX_HEADING_ERROR_RAD:
            nearest_index, min_distance = i, distance
    return nearest_index


@jit_compile
def _track_path(segments: Floats, index: int, x: float, y: float, heading: float, speed: float) -> tuple[int, float]:
    """Return the index of the segment at the pose, searched from `index` on, and the curvature command in 1/m."""
    errors, last_index = _compute_path_errors(segments[index], x, y, heading), len(segments) - 1
    while index < last_index and errors.longitudinal > segments[index, LENGTH] / 2:
        index += 1
        errors = _compute_path_errors(segments[index], x, y, heading)
    settling_distance = max(MIN_SETTLING_DISTANCE_M, SETTLING_TIME_S * speed)
    lateral_term, heading_term = compute_lateral_feedback(errors.lateral, errors.heading, settling_distance)
    return index, segments[min(index + 1, last_index), CURVATURE] - lateral_term - heading_term


@jit_compile
def _compute_steering_change(
    curvature: float, steering: float, speed: float, wheelbase: float, max_steering: float
) -> float:
    """Return one step's steering change toward `curvature`, within the angle, rate and lateral acceleration limits."""
    if not speed > 0:
        return 0.0
    max_angle = min(math.atan(wheelbase * MAX_LATERAL_ACCELERATION_MPS2 / max(speed, 1.0) ** 2), max_steering)
    change = min(max(compute_steering_angle(curvature, wheelbase), -max_angle), max_angle) - steering
    return min(max(change, -MAX_STEERING_RATE_RADPS * STEP_S), MAX_STEERING_RATE_RADPS * STEP_S)


@jit_compile
def _simulate_stops(
    state: Floats, segments: Floats, decelerations: Floats, wheelbase: float, max_steering: float, max_jerk: float
) -> Floats:
    stops = np.empty((len(decelerations), STATE_COUNT, STATE_SIZE))
    first_index, direction = _match_segment(segments, state), -1.0 if state[SPEED] < 0 else 1.0
    for n, target_deceleration in enumerate(decelerations):
        x, y, heading, speed, steering = state[X], state[Y], state[HEADING], abs(state[SPEED]), state[STEERING]
        deceleration, index = max(-direction * state[ACCELERATION], 0.0), first_index
        yaw_rate = compute_yaw_rate(state[SPEED], steering, wheelbase)
        for column in range(STATE_SIZE):
            stops[n, 0, column] = state[column]
        for k in range(1, STATE_COUNT):
            deceleration_step = min(STEP_S * target_deceleration**2 / BRAKE_RAMP_PRODUCT_MPS, STEP_S * max_jerk)
            deceleration = min(deceleration + deceleration_step, target_deceleration)
            next_speed = max(speed - STEP_S * deceleration, 0.0)
            distance = direction * (speed**2 - next_speed**2) / (2 * deceleration)

            curvature = compute_curvature(steering, wheelbase)
            if index != NO_SEGMENT:
                index, curvature = _track_path(segments, index, x, y, heading, speed)
            steering_change = _compute_steering_change(curvature, steering, speed, wheelbase, max_steering)

            # The yaw rate formula is linear in speed, so a distance gives the heading change.
            heading_change = compute_yaw_rate(distance, steering + steering_change / 2, wheelbase)
            x, y, heading = integrate_pose(x, y, heading, distance, heading_change)
            heading, steering = wrap_scalar_angle(heading), steering + steering_change
            acceleration, speed = direction * (next_speed - speed) / STEP_S, next_speed
            previous_yaw_rate, yaw_rate = yaw_rate, compute_yaw_rate(direction * speed, steering, wheelbase)
            motion = x, y, heading, direction * speed, 0.0, acceleration, direction * speed * yaw_rate
            rotation = steering, steering_change / STEP_S, yaw_rate, (yaw_rate - previous_yaw_rate) / STEP_S
            stops[n, k] = (*motion, *rotation)
    return stops
