"""Motion compensation (deskewing) of a LiDAR sweep, and detection of sweeps that the driver has already deskewed."""

from collections import deque
from typing import Final, Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from goalflow_ros.common.state import LATERAL_SPEED, SPEED, YAW_RATE, Floats, Integers
from goalflow_ros.geometry.transforms import to_parent_frame

DeskewMode = Literal["auto", "always", "never"]

MIN_SKEW_M: Final = 0.3  # sweeps with less ego motion between their first and last return are ignored
HEIGHT_LIMITS_M: Final = (0.5, 3.0)  # of the compared returns, above the road
MAX_RANGE_M: Final = 40.0
VOXEL_SIZE_M: Final = 0.2
MIN_SAMPLE_COUNT: Final = 50
MAX_SAMPLE_COUNT: Final = 1500
HISTORY_LENGTH: Final = 32  # sweeps
BASELINE_LIMITS_M: Final = (3.0, 15.0)  # ego displacement between two compared sweeps
MAX_RESIDUAL_M: Final = 0.3
MIN_RESIDUAL_RATIO: Final = 1.05  # a comparison whose residuals differ by a smaller factor casts no vote
DECISION_VOTE_COUNT: Final = 3  # net votes for "already deskewed" that disable deskewing
FINAL_VOTE_COUNT: Final = 15  # net votes for either hypothesis that end the test
MAX_COMPARISON_COUNT: Final = 300


class _SweepSample(NamedTuple):
    """Returns of one sweep under both hypotheses, in m in the odometry frame."""

    ego_position: Floats  # (2,)
    published_points: Floats  # (N, 2)
    deskewed_points: Floats  # (N, 2)


def deskew_points(points: Floats, times: Floats, state: Floats) -> None:
    """Transform `points` (3, N) in place to the axle frame at the stamp, assuming a constant twist.

    `times` (N,) are the measurement times in s after the stamp. `state` (11,) is the ego state at the stamp.
    """
    speed, lateral_speed, yaw_rate = (float(state[column]) for column in (SPEED, LATERAL_SPEED, YAW_RATE))
    yaw = yaw_rate * times
    cos, sin = np.cos(yaw), np.sin(yaw)
    x, y = points[0].copy(), points[1]
    points[0] = cos * x - sin * y + times * (speed - lateral_speed * yaw / 2)
    points[1] = sin * x + cos * y + times * (lateral_speed + speed * yaw / 2)


class DeskewDetector:
    """Decides for one topic whether its sweeps need deskewing.

    Some drivers deskew and keep the time field. The time offset of a static structure changes with its azimuth, so
    two sweeps overlap only under the correct hypothesis. Each pair of sweeps votes for the smaller residual.
    """

    def __init__(self, mode: DeskewMode) -> None:
        self._mode = mode
        self._history: deque[_SweepSample] = deque(maxlen=HISTORY_LENGTH)
        self._net_votes = 0  # positive for "already deskewed"
        self._comparison_count = 0

    @property
    def needs_deskew(self) -> bool:
        return self._mode == "always" or (self._mode == "auto" and self._net_votes < DECISION_VOTE_COUNT)

    def observe_sweep(self, points: Floats, times: Floats, state: Floats) -> None:
        """Add a sweep: `points` (3, N) in the axle frame as published, with `times` (N,) in s after the stamp."""
        is_final = abs(self._net_votes) >= FINAL_VOTE_COUNT or self._comparison_count >= MAX_COMPARISON_COUNT
        if self._mode != "auto" or is_final or abs(state[SPEED]) * np.ptp(times) < MIN_SKEW_M:
            return
        indices = _sample_structure(points)
        if len(indices) < MIN_SAMPLE_COUNT:
            return
        published, deskewed = points[:, indices], points[:, indices]
        deskew_points(deskewed, times[indices], state)
        current = _SweepSample(
            state[:2].copy(), to_parent_frame(published[:2].T, state), to_parent_frame(deskewed[:2].T, state)
        )
        for previous in self._history:
            if BASELINE_LIMITS_M[0] < np.hypot(*(previous.ego_position - state[:2])) < BASELINE_LIMITS_M[1]:
                self._compare_sweeps(previous, current)
                break
        self._history.append(current)

    def _compare_sweeps(self, previous: _SweepSample, current: _SweepSample) -> None:
        published_residual = _compute_residual(previous.published_points, current.published_points)
        deskewed_residual = _compute_residual(previous.deskewed_points, current.deskewed_points)
        self._net_votes += int(deskewed_residual > MIN_RESIDUAL_RATIO * published_residual)
        self._net_votes -= int(published_residual > MIN_RESIDUAL_RATIO * deskewed_residual)
        self._comparison_count += 1


def _sample_structure(points: Floats) -> Integers:
    """Return the indices of at most one return above the road for each horizontal voxel."""
    x, y, z = points
    is_structure = (z > HEIGHT_LIMITS_M[0]) & (z < HEIGHT_LIMITS_M[1]) & (x * x + y * y < MAX_RANGE_M**2)
    indices = np.flatnonzero(is_structure)
    indices = indices[:: len(indices) // (8 * MAX_SAMPLE_COUNT) + 1]
    rows, columns = np.floor(points[:2, indices] / VOXEL_SIZE_M).astype(np.int64)
    indices = indices[np.unique(rows * 4096 + columns, return_index=True)[1]]
    return indices[:: len(indices) // MAX_SAMPLE_COUNT + 1]


def _compute_residual(previous_points: Floats, current_points: Floats) -> float:
    """Return the mean truncated nearest-neighbor distance in m from `current_points` (N, 2) to `previous_points`."""
    distances, _ = KDTree(previous_points).query(current_points, distance_upper_bound=MAX_RESIDUAL_M)
    return float(np.minimum(distances, MAX_RESIDUAL_M).mean())
