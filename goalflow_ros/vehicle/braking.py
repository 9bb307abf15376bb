"""Constant-deceleration formulas, standstill thresholds and stop line constants.

The functions take scalars or NumPy arrays in SI units. `vehicle.kernels` has them compiled for Numba kernels.
"""

from typing import Any, Final

import numpy as np

STANDSTILL_SPEED_MPS: Final = 0.1  # below this speed the ego counts as not moving
FULL_STOP_SPEED_MPS: Final = 0.05  # below this speed the ego has completed a stop
# An ego that can stop with its front bumper at most this far past a stop line has not entered the intersection.
STOP_LINE_OVERSHOOT_M: Final = 1.5
# The expert decelerates at this rate ahead of a curve, so the networks trained on its labels do too.
CURVE_APPROACH_DECELERATION_MPS2: Final = 1.4


def compute_braking_distance(speed: Any, deceleration: Any) -> Any:
    """Return the distance in m to stop from `speed` at a constant `deceleration`."""
    return speed**2 / (2 * deceleration)


def compute_stopping_distance(speed: Any, deceleration: Any, delay: Any) -> Any:
    """Return the braking distance plus the distance traveled at `speed` during `delay`, in m."""
    return speed * delay + speed**2 / (2 * deceleration)


def compute_approach_speed(target_speed: Any, deceleration: Any, distance: Any) -> Any:
    """Return the highest speed from which `deceleration` reaches `target_speed` within `distance`."""
    return np.sqrt(target_speed**2 + 2 * deceleration * distance)


def compute_curve_speed(lateral_acceleration: Any, curvature: Any) -> Any:
    """Return the speed at which the positive `curvature` causes `lateral_acceleration`."""
    return np.sqrt(lateral_acceleration / curvature)
