"""The kinematic bicycle model, referenced to the rear axle, and the lateral feedback law.

`steering` is the front wheel angle in rad. Angles, offsets and curvatures are positive to the left.
`vehicle.kernels` has these functions compiled for Numba kernels.
"""

import math

import numpy as np


def compute_curvature(steering: float, wheelbase: float) -> float:
    """Return the path curvature in 1/m."""
    return math.tan(steering) / wheelbase


def compute_steering_angle(curvature: float, wheelbase: float) -> float:
    """Return the front wheel angle in rad that produces `curvature`."""
    return np.arctan(wheelbase * curvature)


def compute_yaw_rate(speed: float, steering: float, wheelbase: float) -> float:
    """Return the yaw rate in rad/s."""
    return speed * np.tan(steering) / wheelbase


def integrate_pose(
    x: float, y: float, heading: float, distance: float, heading_change: float
) -> tuple[float, float, float]:
    """Return x, y and the unwrapped heading after one step of length `distance`, by the midpoint rule."""
    mean_heading = heading + heading_change / 2
    return x + distance * math.cos(mean_heading), y + distance * math.sin(mean_heading), heading + heading_change


def compute_lateral_feedback(
    lateral_error: float, heading_error: float, settling_distance: float
) -> tuple[float, float]:
    """Return the proportional and the derivative term in 1/m, which are subtracted from the reference curvature.

    The closed loop is critically damped over arc length, with the length constant `settling_distance`.
    """
    return lateral_error / settling_distance**2, 2 * heading_error / settling_distance
