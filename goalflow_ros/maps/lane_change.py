"""Cubic Hermite interpolation of route poses, which makes lane changes drivable."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.transforms import wrap_angle

MIN_STEP_M: Final = 0.2  # between consecutive route points; closer poses are dropped
MAX_STEP_M: Final = 3.0  # longer steps are interpolated
MAX_SEGMENT_POINT_COUNT: Final = 1000
MIN_LATERAL_JUMP_M: Final = 1.5
LANE_CHANGE_LENGTH_M: Final = 26.0


def interpolate_poses(poses: Floats) -> Floats:
    """Return points (K, 2) through `poses` (N, 3). A step longer than `MAX_STEP_M` becomes a Hermite curve."""
    segments, start = [poses[:1, :2]], poses[0]
    for end in poses[1:]:
        length_m = float(np.hypot(*(end[:2] - start[:2])))
        if length_m >= MIN_STEP_M:
            segments.append(_sample_hermite_curve(start, end, length_m) if length_m > MAX_STEP_M else end[None, :2])
            start = end
    return np.concatenate(segments)


def smooth_lane_changes(poses: Floats) -> Floats:
    """Return points (K, 2) along `poses` (N, 3), with a curve for each lateral jump, such as CARLA's routes have."""
    steps = np.diff(poses[:, :2], axis=0)
    mean_headings = poses[:-1, HEADING] + wrap_angle(np.diff(poses[:, HEADING])) / 2
    lateral_steps = steps[:, 1] * np.cos(mean_headings) - steps[:, 0] * np.sin(mean_headings)
    arc_lengths = np.r_[0.0, np.cumsum(np.hypot(*steps.T))]
    is_kept = np.ones(len(poses), dtype=bool)
    for index in np.flatnonzero(np.abs(lateral_steps) > MIN_LATERAL_JUMP_M):
        is_kept &= np.abs(arc_lengths - arc_lengths[index : index + 2].mean()) > LANE_CHANGE_LENGTH_M / 2
    is_kept[[0, -1]] = True
    return interpolate_poses(poses[is_kept])


def _sample_hermite_curve(start: Floats, end: Floats, length_m: float) -> Floats:
    """Return points (K, 2) about 1 m apart on the cubic between two poses, excluding `start`."""
    t = np.linspace(0.0, 1.0, int(min(length_m, MAX_SEGMENT_POINT_COUNT)) + 1)[1:, None]
    start_tangent, end_tangent = (
        length_m * np.array([np.cos(pose[HEADING]), np.sin(pose[HEADING])]) for pose in (start, end)
    )
    position_weight = t**2 * (3 - 2 * t)
    tangent_term = t * (1 - t) * ((1 - t) * start_tangent - t * end_tangent)
    return start[:2] + position_weight * (end[:2] - start[:2]) + tangent_term
