"""The record of one track and its lifecycle: tentative, confirmed, coasting."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from goalflow_ros.common.jit import jit_inline
from goalflow_ros.perception.lidar.box_fitting import BOX_COLUMN_COUNT

# Positions and velocities are in the odometry frame, times in s since the start of the session.
TRACK: Final = np.dtype(
    [
        ("id", "i8"),
        ("status", "i8"),
        ("detection", "i8"),  # index in the current sweep, or -1
        ("hit_count", "i8"),
        ("start_time", "f8"),
        ("update_time", "f8"),  # of the last detection, to which the filter's fields refer
        ("box", "f8", (BOX_COLUMN_COUNT,)),
        ("side_variances", "f8", (4,)),  # of the box's back, front, right and left side, m^2
        ("mean", "f8", (4,)),  # position relative to the box center, m, and velocity, m/s
        ("covariance", "f8", (4, 4)),
        ("deceleration", "f8"),  # low-pass filtered, m/s^2
        ("mean_step", "f8", (2,)),  # low-pass filtered displacement of the box center in one sweep, m
        ("mean_step_length", "f8"),  # the same of its length, m
        ("mean_step_error", "f8"),  # the same of its distance from the displacement that the velocity predicts, m
        ("mean_height_change", "f8"),  # the same of the absolute change of the box's height, m
        ("motion_time", "f8"),  # when the velocity was last confirmed, or MOTION_REJECTED
        ("crossing_distance", "f8"),  # uninterrupted leftward displacement across the line of sight, m
        ("evidence_count", "i8"),  # sweeps with new evidence that it is a dynamic object
        ("object_time", "f8"),  # when it was last measured as a dynamic object, to which the next fields refer
        ("object_type", "i8"),
        ("object_box", "f8", (BOX_COLUMN_COUNT,)),
        ("object_velocity", "f8", (2,)),
    ]
)
Tracks = NDArray[Any]

TENTATIVE, CONFIRMED, COASTING = range(3)
CONFIRMATION_HIT_COUNT: Final = 3
COASTING_TIMEOUT_S: Final = 0.45
PEDESTRIAN_COASTING_TIMEOUT_S: Final = 2.5  # long enough to cross behind a van
MOTION_TIMEOUT_S: Final = 0.75  # a confirmed velocity stays valid this long
STATIC_HIT_COUNT: Final = 5
MOTION_REJECTED: Final = -1e9
MIN_SPEED_MPS, MAX_SPEED_MPS = 0.4, 45.0


@jit_inline
def get_directional_variance(covariance: Any, start: int, x: float, y: float) -> float:
    """Return the variance of the position (`start` 0) or the velocity (`start` 2) along the unit vector (x, y)."""
    return (
        x * x * covariance[start, start]
        + 2 * x * y * covariance[start, start + 1]
        + y * y * covariance[start + 1, start + 1]
    )


@jit_inline
def has_significant_speed(track: Any) -> bool:
    """Return whether the filtered speed exceeds both MIN_SPEED_MPS and its own standard deviation."""
    vx, vy = track.mean[2], track.mean[3]
    speed = np.sqrt(vx * vx + vy * vy)
    return MIN_SPEED_MPS < speed < MAX_SPEED_MPS and speed**2 > get_directional_variance(
        track.covariance, 2, vx / speed, vy / speed
    )


@jit_inline
def is_observed_static(track: Any) -> bool:
    """Return whether free space contradicts the velocity, or STATIC_HIT_COUNT detections show no significant speed."""
    if track.motion_time == MOTION_REJECTED:
        return True
    return track.hit_count >= STATIC_HIT_COUNT and not has_significant_speed(track)
