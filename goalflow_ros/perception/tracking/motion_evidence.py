"""Tests of a track's velocity against free space.

The visible part of a wall shifts with the viewpoint, but only a moving object enters space that was observed to be
free, or vacates space that was observed to be occupied.
"""

from typing import Any, Final

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Floats
from goalflow_ros.perception.lidar.box_fitting import HEIGHT, LENGTH, WIDTH, compute_extent
from goalflow_ros.perception.lidar.cells import CELL_SIZE_M
from goalflow_ros.perception.lidar.free_space import FREE, OCCUPIED, FreeSpaceGrid, query_cells
from goalflow_ros.perception.tracking.association import MAX_PEDESTRIAN_SPEED_MPS
from goalflow_ros.perception.tracking.detections import (
    MAX_ANIMAL_LENGTH_M,
    MIN_PERSON_HEIGHT_M,
    MIN_PERSON_WIDTH_M,
    Detections,
)
from goalflow_ros.perception.tracking.track import (
    CONFIRMED,
    MOTION_REJECTED,
    MOTION_TIMEOUT_S,
    Tracks,
    has_significant_speed,
)

MAX_POST_WIDTH_M: Final = 0.15  # anything thinner appears and disappears between the rays without moving
MIN_CROSSING_SPEED_MPS, MAX_CROSSING_SPEED_MPS = 0.5, 2.3
MIN_CROSSING_RATIO: Final = 0.8  # of the speed, across the line of sight; fragments of a wall slide along it
MIN_CROSSING_DISTANCE_M: Final = 0.3
UNSTEADY_CROSSING_WEIGHT: Final = 0.5  # of the displacement of an animal whose box is narrow or not steady
MIN_DISPLACEMENT_M, MIN_RECONFIRMATION_DISPLACEMENT_M = 0.35, 0.25  # between two grids
MAX_DRIFT_MPS: Final = 0.4  # apparent speed of a static object, from odometry errors; adds to MIN_DISPLACEMENT_M
MIN_MATCHED_FRACTION: Final = 0.6  # of the cells, which lie on earlier returns when moved back along the velocity
MIN_CHANGED_FRACTION: Final = 0.15  # of the cells, which entered free space or whose source is free now
MIN_CHANGE_RATIO: Final = 0.4  # of the fraction that a rigid body with this displacement would change
MIN_HISTORY_AGE_S: Final = 0.3  # older grids show whether a position has been occupied throughout
MIN_COHERENCE: Final = 0.8  # of the box center: displacement along the velocity over path length
STEP_NOISE_M: Final = 0.02
STEP_NOISE_PER_M: Final = 0.003  # of range, across the line of sight: sparse rays hit different parts in each sweep
MAX_STEP_ERROR_M, STEP_ERROR_PER_LENGTH = 0.3, 0.15  # the center of a long box shifts with its visible part
MAX_HEIGHT_CHANGE_M, HEIGHT_CHANGE_PER_M = 0.12, 0.004  # per sweep; rings are further apart at a distance
DYNAMIC_TOLERANCE_FACTOR: Final = 2.0  # of the limits of `is_rigid`, for a track whose motion is already confirmed
MIN_SPARSE_RANGE_M: Final = 45.0  # beyond it, the few rays that hit a person may all miss the head and the shoulders
SPARSE_TOLERANCE_FACTOR: Final = 2.0  # of the limits of `is_rigid`, for an unoccluded crossing track beyond that range
MIN_RECEDING_COSINE: Final = 0.9
MIN_FACE_RANGE_M, MIN_FACE_HEIGHT_M = 35.0, 0.9
MIN_FACE_WIDTH_M, MAX_FACE_WIDTH_M = 0.9, 3.0
MIN_RECESSION_M, MAX_RECESSION_TIME_S = 5.5, 1.0
STRONG_CELL_COUNT, STRONG_FRACTION = 6, 0.75  # such evidence needs no steady shape


@jit_compile
def confirm_motion(
    tracks: Tracks, detections: Detections, current: FreeSpaceGrid, earlier: tuple[FreeSpaceGrid, ...]
) -> None:
    """Set `motion_time` in place: to `current.time` if free space confirms the track's velocity, to MOTION_REJECTED if
    it contradicts it. Without evidence it is left unchanged."""
    cells, starts = detections.cells, detections.starts
    for t in range(len(tracks)):
        track, d = tracks[t], tracks[t].detection
        is_post = max(track.box[LENGTH], track.box[WIDTH]) <= MAX_POST_WIDTH_M
        if track.status != CONFIRMED or is_post or not has_significant_speed(track):
            continue
        is_dynamic = current.time - track.motion_time <= MOTION_TIMEOUT_S
        is_steady, speed = _is_steady(track, detections, current.origin), np.hypot(track.mean[2], track.mean[3])
        is_steady |= is_dynamic and is_rigid(track, current.origin, DYNAMIC_TOLERANCE_FACTOR)
        is_confirmed, is_rejected, excess_history = False, False, 0.0
        for grid in earlier:
            age = current.time - grid.time
            changed, matched, unmatched, persistent = _compare_occupancy(
                cells[starts[d] : starts[d + 1]], track, current, grid
            )
            expected = _get_expected_change(track, speed * age)
            is_rejected |= persistent > max(matched, 0.5) and changed == 0
            if age > MIN_HISTORY_AGE_S:
                excess_history += persistent - (1 - max(MIN_CHANGE_RATIO * expected, MIN_CHANGED_FRACTION))
            cell_count = starts[d + 1] - starts[d]
            is_strong = cell_count >= STRONG_CELL_COUNT and min(changed, matched, 1 - persistent) >= STRONG_FRACTION
            is_confirmed |= (
                (is_steady or is_strong)
                and grid.time >= track.start_time  # the velocity is not valid before the track began
                and speed * age
                > (MIN_RECONFIRMATION_DISPLACEMENT_M if is_dynamic else MIN_DISPLACEMENT_M + MAX_DRIFT_MPS * age)
                and changed >= max(MIN_CHANGE_RATIO * expected, MIN_CHANGED_FRACTION, 1.99 / cell_count)
                and persistent <= 1 - MIN_CHANGE_RATIO * expected
                and matched >= max(MIN_MATCHED_FRACTION, 2 * unmatched)
            )
        if is_confirmed and (is_dynamic or excess_history <= 0):
            track.motion_time = current.time
        elif is_rejected:
            track.motion_time, track.evidence_count = MOTION_REJECTED, 0
        elif _is_receding_face(track, cells[starts[d] : starts[d + 1]], current):
            track.motion_time = current.time


@jit_compile
def _is_receding_face(track: Any, cells: Floats, grid: FreeSpaceGrid) -> bool:
    """Return whether a distant surface that faces the sensor has receded along the line of sight for several meters.

    Few rays pass under a distant vehicle in traffic, so free space cannot confirm its motion. Returns that shift over
    static structure do not meet this condition: a wall lies along the line of sight, and a roof is too short.
    """
    x, y = track.box[0] - grid.origin[0], track.box[1] - grid.origin[1]
    distance = np.hypot(x, y)
    if distance < MIN_FACE_RANGE_M or track.box[HEIGHT] < MIN_FACE_HEIGHT_M:
        return False
    x, y, vx, vy = x / distance, y / distance, track.mean[2], track.mean[3]
    back, front, right, left = compute_extent(cells, 0.0, 0.0, x, y, 1)
    is_face = max(MIN_FACE_WIDTH_M, front - back) < left - right < MAX_FACE_WIDTH_M
    recession = (vx * x + vy * y) * min(grid.time - track.start_time, MAX_RECESSION_TIME_S)
    return is_face and recession > MIN_RECESSION_M and is_receding(vx, vy, x, y) and is_rigid(track, grid.origin, 1.0)


@jit_inline
def is_receding(vx: float, vy: float, x: float, y: float) -> bool:
    """Return whether the velocity is that of a vehicle which moves along the unit vector (x, y)."""
    return vx * x + vy * y > max(MAX_PEDESTRIAN_SPEED_MPS, MIN_RECEDING_COSINE * np.hypot(vx, vy))


@jit_inline
def _get_expected_change(track: Any, displacement: float) -> float:
    return min(displacement / (max(track.box[LENGTH], track.box[WIDTH]) + CELL_SIZE_M), 1.0)


@jit_compile
def _is_steady(track: Any, detections: Detections, origin: Floats) -> bool:
    """Return whether the box is rigid and moves coherently, which foliage and ring fragments do not."""
    vx, vy, noise = track.mean[2], track.mean[3], STEP_NOISE_M
    progress = (track.mean_step[0] * vx + track.mean_step[1] * vy) / (np.hypot(vx, vy) + 1e-9)
    x, y = track.box[0] - origin[0], track.box[1] - origin[1]
    distance = np.hypot(x, y) + 1e-6
    is_crossing = abs(vy * x - vx * y) / distance > max(MIN_CROSSING_SPEED_MPS, MIN_CROSSING_RATIO * np.hypot(vx, vy))
    tolerance_factor = 1.0
    if is_crossing and not (
        detections.occluded_edges[track.detection, 0] or detections.occluded_edges[track.detection, 1]
    ):
        noise += STEP_NOISE_PER_M * distance
        tolerance_factor = SPARSE_TOLERANCE_FACTOR if distance > MIN_SPARSE_RANGE_M else 1.0
    return is_rigid(track, origin, tolerance_factor) and progress > MIN_COHERENCE * (track.mean_step_length - noise)


@jit_compile
def is_rigid(track: Any, origin: Floats, tolerance_factor: float) -> bool:
    """Return whether the box keeps its height and follows the velocity, unlike a track that jumps between clusters."""
    distance = np.hypot(track.box[0] - origin[0], track.box[1] - origin[1])
    max_height_change = MAX_HEIGHT_CHANGE_M + HEIGHT_CHANGE_PER_M * distance
    max_step_error = MAX_STEP_ERROR_M + STEP_ERROR_PER_LENGTH * track.box[LENGTH] + STEP_NOISE_PER_M * distance
    return max(track.mean_height_change / max_height_change, track.mean_step_error / max_step_error) < tolerance_factor


@jit_compile
def _compare_occupancy(
    cells: Floats, track: Any, current: FreeSpaceGrid, earlier: FreeSpaceGrid
) -> tuple[float, float, float, float]:
    """Return the fractions of `cells` that changed occupancy, whose source was occupied, whose source was free, and
    whose own position was occupied. A cell's source is where the track's velocity puts it in the `earlier` grid."""
    dx, dy = track.mean[2] * (earlier.time - current.time), track.mean[3] * (earlier.time - current.time)
    source, source_now = query_cells(earlier, cells, dx, dy), query_cells(current, cells, dx, dy)
    target = query_cells(earlier, cells, 0.0, 0.0)
    entered = vacated = matched = unmatched = persistent = 0
    for i in range(len(cells)):
        matched += source[i] == OCCUPIED
        unmatched += source[i] == FREE
        entered += target[i] == FREE
        persistent += target[i] == OCCUPIED
        vacated += source[i] == OCCUPIED and source_now[i] == FREE
    return max(entered, vacated) / len(cells), matched / len(cells), unmatched / len(cells), persistent / len(cells)


@jit_compile
def confirm_crossing(tracks: Tracks, detections: Detections, origin: Floats, time: float, dt: float) -> None:
    """Confirm the motion of people and animals that have moved MIN_CROSSING_DISTANCE_M across the line of sight.

    Free space cannot confirm it in time: no ray passes under a head that is visible over a car, and few rays pass under
    an animal's back. Nor does it contradict an animal's motion, because the body is longer than that distance.
    """
    for t in range(len(tracks)):
        track = tracks[t]
        if track.detection < 0:
            continue
        x, y, vx, vy = track.box[0] - origin[0], track.box[1] - origin[1], track.mean[2], track.mean[3]
        across, speed = (vy * x - vx * y) / (np.hypot(x, y) + 1e-6), np.hypot(vx, vy)
        is_crossing = abs(across) > max(MIN_CROSSING_SPEED_MPS, MIN_CROSSING_RATIO * speed)
        occluded_count = detections.occluded_edges[track.detection].sum()
        is_person = detections.is_person_sized[track.detection] and track.motion_time != MOTION_REJECTED
        is_animal = track.box[HEIGHT] <= MIN_PERSON_HEIGHT_M and track.box[LENGTH] < MAX_ANIMAL_LENGTH_M
        is_animal &= occluded_count == 0
        is_plausible = (is_person and speed < MAX_CROSSING_SPEED_MPS) or (
            is_animal and speed < MAX_PEDESTRIAN_SPEED_MPS
        )
        if not (is_crossing and is_plausible and across * track.crossing_distance >= 0):
            track.crossing_distance = 0.0
            continue
        is_steady = abs(track.crossing_distance) > MIN_CROSSING_DISTANCE_M or _is_steady(track, detections, origin)
        is_wide = max(track.box[LENGTH], track.box[WIDTH]) > MIN_PERSON_WIDTH_M
        if is_animal and not (is_steady and is_wide):  # sparse rays hit another part of the body in each sweep
            _add_crossing(track, UNSTEADY_CROSSING_WEIGHT * across * dt, is_wide and is_rigid(track, origin, 1.0))
        elif occluded_count < 2 and (is_wide or (occluded_count == 1 and track.crossing_distance != 0)):
            _add_crossing(track, across * dt, is_steady)


@jit_inline
def _add_crossing(track: Any, distance: float, may_confirm: bool) -> None:
    """Add `distance` in m to `crossing_distance`, which first exceeds MIN_CROSSING_DISTANCE_M only if `may_confirm`."""
    is_unlimited = may_confirm or abs(track.crossing_distance) > MIN_CROSSING_DISTANCE_M
    limit = np.inf if is_unlimited else MIN_CROSSING_DISTANCE_M
    track.crossing_distance = min(max(track.crossing_distance + distance, -limit), limit)
