"""The duration of a maneuver with a constant acceleration up to a maximum speed."""

from typing import Any

import numpy as np

from goalflow_ros.vehicle.braking import compute_approach_speed


def compute_travel_time(distance: Any, speed: float, acceleration: float, max_speed: float) -> Any:
    """Return the time in s to cover `distance` (a scalar or an array) from `speed`, which is at most `max_speed`."""
    peak_speed = np.maximum(np.minimum(compute_approach_speed(speed, acceleration, distance), max_speed), 1e-6)
    return (distance + (peak_speed - speed) ** 2 / (2 * acceleration)) / peak_speed
