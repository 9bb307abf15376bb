"""Greedy nearest-neighbor association of detections with tracks, and the transitions of the track lifecycle."""

from typing import Any, Final

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Floats
from goalflow_ros.perception.lidar.box_fitting import HEIGHT, LENGTH, WIDTH
from goalflow_ros.perception.tracking.detections import MAX_PERSON_WIDTH_M, Detections
from goalflow_ros.perception.tracking.kalman_filter import (
    ASSOCIATION_MARGIN_M,
    compute_innovations,
    compute_side_variances,
    correct_state,
    predict_state,
)
from goalflow_ros.perception.tracking.track import (
    COASTING,
    COASTING_TIMEOUT_S,
    CONFIRMATION_HIT_COUNT,
    CONFIRMED,
    MAX_SPEED_MPS,
    MOTION_TIMEOUT_S,
    PEDESTRIAN_COASTING_TIMEOUT_S,
    TENTATIVE,
    TRACK,
    Tracks,
)
from goalflow_ros.scene import Kind

NOISE_DENSITY, PEDESTRIAN_NOISE_DENSITY = 0.4, 1.5  # of the acceleration, m^2/s^3
INITIAL_SPEED_STD_MPS, PART_SPEED_STD_MPS = 12.0, 1.5
INITIAL_POSITION_STD_M: Final = 0.1
MAX_PEDESTRIAN_SPEED_MPS: Final = 3.0
DYNAMIC_TRACK_BONUS: Final = 2.0  # subtracted from the association cost of a track with confirmed motion
DECELERATION_FILTER_S: Final = 0.15
CHANGE_FILTER_S: Final = 0.35


@jit_inline
def get_coasting_timeout(track: Any) -> float:
    return PEDESTRIAN_COASTING_TIMEOUT_S if track.object_type == Kind.PEDESTRIAN.value else COASTING_TIMEOUT_S


@jit_compile
def update_tracks(tracks: Tracks, detections: Detections, origin: Floats, time: float, first_id: int) -> Tracks:
    """Return the tracks after this sweep. An unmatched detection starts a track with id `first_id` plus its index."""
    boxes, is_unmatched = detections.boxes, detections.is_trackable.copy()
    candidates = np.flatnonzero(is_unmatched)
    candidates = candidates[np.argsort(boxes[:, 0][candidates], kind="mergesort")]
    sorted_x, max_half_length = boxes[:, 0][candidates], 0.0
    for d in candidates:
        max_half_length = max(max_half_length, boxes[d, LENGTH] / 2)
    means, covariances, innovations = np.empty((len(tracks), 4)), np.empty((len(tracks), 4, 4)), np.empty((2, 4))
    costs, pairs = [0.0][:0], [(0, 0)][:0]
    for t in range(len(tracks)):
        track, mean, covariance = tracks[t], means[t], covariances[t]
        dt = time - track.update_time
        if track.status == COASTING and dt > COASTING_TIMEOUT_S + 0.1:  # its gate would match any cluster
            continue
        is_small = max(track.box[LENGTH], track.box[WIDTH]) < MAX_PERSON_WIDTH_M
        may_be_pedestrian = is_small and track.mean[2] ** 2 + track.mean[3] ** 2 < MAX_PEDESTRIAN_SPEED_MPS**2
        predict_state(track, dt, PEDESTRIAN_NOISE_DENSITY if may_be_pedestrian else NOISE_DENSITY, mean, covariance)
        radius = min(3.0 * np.sqrt(max(covariance[0, 0], covariance[1, 1])), MAX_SPEED_MPS * dt)
        radius += ASSOCIATION_MARGIN_M + track.box[LENGTH] / 2
        x, y = track.box[0] + mean[0], track.box[1] + mean[1]
        for position in range(np.searchsorted(sorted_x, x - radius - max_half_length), len(candidates)):
            d = candidates[position]
            if sorted_x[position] > x + radius + max_half_length:
                break
            squared_distance = (boxes[d, 0] - x) ** 2 + (boxes[d, 1] - y) ** 2
            if d >= detections.cluster_count and not (
                may_be_pedestrian and squared_distance < (1.0 + MAX_PEDESTRIAN_SPEED_MPS * dt) ** 2
            ):
                continue
            if squared_distance < (radius + boxes[d, LENGTH] / 2) ** 2:
                cost = compute_innovations(track, mean, covariance, detections, d, origin, innovations)
                if cost < np.inf:
                    costs.append(
                        cost
                        - DYNAMIC_TRACK_BONUS * (time - max(track.motion_time, track.object_time) < MOTION_TIMEOUT_S)
                    )
                    pairs.append((t, d))
    result = np.zeros(len(tracks) + len(candidates), TRACK)
    for t in range(len(result)):
        if t < len(tracks):
            result[t] = tracks[t]
        result[t].detection = -1
    for pair in np.argsort(np.array(costs), kind="mergesort"):
        t, d = pairs[pair]
        if result[t].detection < 0 and is_unmatched[d]:
            compute_innovations(result[t], means[t], covariances[t], detections, d, origin, innovations)
            correct_state(means[t], covariances[t], innovations)
            _store_state(result[t], means[t], covariances[t], time)
            result[t].detection, is_unmatched[d] = d, False
    for t, d in enumerate(np.flatnonzero(is_unmatched)):
        track = result[len(tracks) + t]
        track.id, track.detection, track.motion_time, track.object_time = first_id + d, d, -np.inf, -np.inf
        track.start_time = time
        speed_std = INITIAL_SPEED_STD_MPS if d < detections.cluster_count else PART_SPEED_STD_MPS
        track.covariance[0, 0] = track.covariance[1, 1] = INITIAL_POSITION_STD_M**2
        track.covariance[2, 2] = track.covariance[3, 3] = speed_std**2
    count = 0
    for t in range(len(result)):
        if _advance_lifecycle(result[t], detections, origin, time):
            result[count] = result[t]
            count += 1
    return result[:count]


@jit_compile
def _store_state(track: Any, mean: Floats, covariance: Floats, time: float) -> None:
    if track.status != TENTATIVE:
        dt, speed_loss = time - track.update_time, np.hypot(track.mean[2], track.mean[3]) - np.hypot(mean[2], mean[3])
        track.deceleration += (speed_loss - track.deceleration * dt) / (dt + DECELERATION_FILTER_S)
    for a in range(4):
        track.mean[a] = mean[a]
        for b in range(4):
            track.covariance[a, b] = covariance[a, b]


@jit_inline
def _filter_changes(track: Any, box: Floats, dt: float) -> None:
    weight = max(dt / (dt + CHANGE_FILTER_S), 1 / track.hit_count)
    dx, dy = box[0] - track.box[0], box[1] - track.box[1]
    track.mean_step[0] += weight * (dx - track.mean_step[0])
    track.mean_step[1] += weight * (dy - track.mean_step[1])
    track.mean_step_length += weight * (np.sqrt(dx * dx + dy * dy) - track.mean_step_length)
    step_error = np.hypot(dx - track.mean[2] * dt, dy - track.mean[3] * dt)
    track.mean_step_error += weight * (step_error - track.mean_step_error)
    track.mean_height_change += weight * (abs(box[HEIGHT] - track.box[HEIGHT]) - track.mean_height_change)


@jit_compile
def _advance_lifecycle(track: Any, detections: Detections, origin: Floats, time: float) -> bool:
    """Update the track's status, and return whether it is kept."""
    d = track.detection
    if d >= 0:
        if track.hit_count:
            _filter_changes(track, detections.boxes[d], time - track.update_time)
        for column in range(detections.boxes.shape[1]):
            track.box[column] = detections.boxes[d, column]
        for side, variance in enumerate(compute_side_variances(detections, d, track.box[2], origin)):
            track.side_variances[side] = variance
        track.update_time, track.hit_count = time, track.hit_count + 1
        track.status = CONFIRMED if track.hit_count >= CONFIRMATION_HIT_COUNT else TENTATIVE
        return True
    if track.status == TENTATIVE:
        return False
    track.status = COASTING
    return time - track.update_time < COASTING_TIMEOUT_S or time - track.object_time < get_coasting_timeout(track)
