"""The speed at which the rule-based planners drive through curves."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.vehicle.braking import CURVE_APPROACH_DECELERATION_MPS2

MAX_LATERAL_ACCELERATION_MPS2: Final = 2.6


def compute_curve_speed_profile(path: Polyline, speed_limit: float) -> Floats:
    """Return the maximum speed (K,) in m/s at each point of `path`.

    It satisfies `speed_limit` and MAX_LATERAL_ACCELERATION_MPS2, and a backward pass over the squared speeds limits
    the deceleration before each curve to CURVE_APPROACH_DECELERATION_MPS2.
    """
    headings = np.unwrap(path.interpolate_poses(path.arc_lengths)[:, HEADING])
    curvatures = np.abs(np.gradient(headings, path.arc_lengths))
    squared_speeds = np.minimum(speed_limit**2, MAX_LATERAL_ACCELERATION_MPS2 / np.maximum(curvatures, 1e-6))
    braking_terms = 2 * CURVE_APPROACH_DECELERATION_MPS2 * path.arc_lengths
    return np.sqrt(np.minimum.accumulate((squared_speeds + braking_terms)[::-1])[::-1] - braking_terms)
