"""Lowers a speed profile until it passes the lateral jerk check of Autoware's planning validator.

That check is |3 v^2 a k| <= 7 m/s^3 at each point, for the speed v, the acceleration a and the curvature k.
"""

import math
from typing import Final

import numpy as np
from scipy.ndimage import maximum_filter1d

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import compute_arc_lengths

# Below the validator's limit, because it resamples the points before it estimates their curvature.
MAX_LATERAL_JERK_MPS3: Final = 6.7
CURVATURE_DISTANCE_M: Final = 1.0  # the validator's minimum distance between the three points of a curvature
MIN_CURVATURE_PER_M: Final = 1e-6
EARLY_DECELERATION_MPS2: Final = 1.0  # before a turn; the follower builds it up within 0.2 s
START_POINT_COUNT: Final = 3  # braking within these points counts as immediate; the first has the measured state
START_SPEED_TOLERANCE_MPS: Final = 0.2  # the follower's feedback removes this difference from the vehicle's speed


def estimate_curvatures(positions: Floats) -> Floats:
    """Return an upper bound (K,) in 1/m of the curvature that the validator finds at `positions` (K, 2)."""
    arc_lengths, points = compute_arc_lengths(positions), positions[:, 0] + 1j * positions[:, 1]
    before = np.searchsorted(arc_lengths, arc_lengths - CURVATURE_DISTANCE_M, "right") - 1
    after = np.searchsorted(arc_lengths, arc_lengths + CURVATURE_DISTANCE_M)
    is_inner = (before >= 0) & (after < len(points))
    first, middle, last = points[before[is_inner]], points[is_inner], points[after[is_inner]]
    curvatures = np.abs(2 * np.sin(np.angle((last - middle) * np.conj(middle - first))) / (last - first))
    curvatures = np.interp(arc_lengths, arc_lengths[is_inner], curvatures)
    return np.maximum(maximum_filter1d(curvatures, 3), MIN_CURVATURE_PER_M)


def compute_max_accelerations(speeds: Floats, curvatures: Floats) -> Floats:
    """Return the highest magnitude (K,) of the acceleration in m/s^2 that passes the check."""
    return MAX_LATERAL_JERK_MPS3 / (3 * np.maximum(speeds**2, 1e-6) * curvatures)


def limit_lateral_jerk(
    arc_lengths: Floats, speeds: Floats, accelerations: Floats, curvatures: Floats
) -> tuple[Floats, Floats]:
    """Return speeds (K,) that are nowhere higher than `speeds`, and their accelerations (K,).

    The profile brakes earlier and accelerates less, by a backward and a forward pass. If it is too late to brake
    earlier, its braking is unchanged and may fail the check: a stop has priority over comfort.
    """
    if (np.abs(accelerations) <= compute_max_accelerations(speeds, curvatures)).all():
        return speeds, accelerations
    step_lengths = np.diff(arc_lengths)
    # The check allows v^2 to change by `step_limits / v^2` over each step.
    step_limits = 2 * step_lengths * MAX_LATERAL_JERK_MPS3 / (3 * curvatures[:-1])
    squared_speeds = _brake_earlier(speeds**2, step_lengths, step_limits)
    is_braking = accelerations[:START_POINT_COUNT].min() < -EARLY_DECELERATION_MPS2
    tolerance = 1e-3 if is_braking else START_SPEED_TOLERANCE_MPS
    can_brake_earlier = math.sqrt(squared_speeds[0]) >= speeds[0] - tolerance
    squared_speeds = squared_speeds if can_brake_earlier else speeds**2
    for index, step_limit in enumerate(step_limits):
        max_squared_speed = squared_speeds[index] + step_limit / max(squared_speeds[index], 1e-6)
        squared_speeds[index + 1] = min(squared_speeds[index + 1], max_squared_speed)

    is_lowered, new_speeds = squared_speeds < speeds**2, np.sqrt(squared_speeds)
    is_changed = is_lowered | np.r_[is_lowered[1:], False]
    slopes = np.diff(squared_speeds) / (2 * step_lengths)
    new_accelerations = np.where(is_changed, np.r_[slopes, slopes[-1:]] if len(slopes) else 0.0, accelerations)
    limits = compute_max_accelerations(new_speeds, curvatures)
    return new_speeds, np.clip(new_accelerations, -limits if can_brake_earlier else -np.inf, limits)


def _brake_earlier(squared_speeds: Floats, step_lengths: Floats, step_limits: Floats) -> Floats:
    """Return the highest squared speeds (K,) up to `squared_speeds` that decrease within `step_limits` (K - 1,)."""
    max_decreases = np.maximum(-np.diff(squared_speeds), 2 * step_lengths * EARLY_DECELERATION_MPS2)
    lowered = squared_speeds.copy()
    for index in reversed(range(len(step_limits))):
        following = lowered[index + 1]
        max_squared_speed = (following + math.sqrt(following**2 + 4 * step_limits[index])) / 2
        lowered[index] = min(lowered[index], following + max_decreases[index] + 1e-9, max_squared_speed)
    return lowered
