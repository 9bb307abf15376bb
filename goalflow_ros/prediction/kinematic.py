"""Prediction without a map: an acceleration and a curvature that both decay exponentially."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import STATE_TIMES_S, STEP_S, Floats

ACCELERATION_TIME_CONSTANT_S: Final = 1.0
# Heading changes on straight roads are brief corrections, whereas a turn at a junction lasts.
CURVATURE_TIME_CONSTANTS_S: Final = (0.1, 2.5)
CURVATURE_TURN_RATES_RADPS: Final = (0.05, 0.15)  # at which they apply
MAX_CURVATURE_PER_M: Final = 0.2


def predict_speeds(speeds: Floats, accelerations: Floats) -> Floats:
    """Return the speeds (M, 41) in m/s of objects with the present `speeds` (M,). They never reverse."""
    durations_s = -ACCELERATION_TIME_CONSTANT_S * np.expm1(-STATE_TIMES_S / ACCELERATION_TIME_CONSTANT_S)
    return np.maximum(speeds[:, None] + accelerations[:, None] * durations_s, 0.0)


def predict_displacements(courses: Floats, turn_rates: Floats, speeds: Floats) -> Floats:
    """Return the displacements (M, 41, 2) in m from the present `courses` (M,), at the future `speeds` (M, 41)."""
    curvatures = np.clip(turn_rates / speeds[:, 0], -MAX_CURVATURE_PER_M, MAX_CURVATURE_PER_M)
    time_constants_s = np.interp(np.abs(turn_rates), CURVATURE_TURN_RATES_RADPS, CURVATURE_TIME_CONSTANTS_S)
    future_turn_rates = speeds * curvatures[:, None] * np.exp(-STATE_TIMES_S / time_constants_s[:, None])
    future_courses = courses[:, None] + integrate_over_time(future_turn_rates)
    return integrate_over_time(speeds[..., None] * np.stack([np.cos(future_courses), np.sin(future_courses)], axis=-1))


def integrate_over_time(values: Floats) -> Floats:
    """Return the running integral of `values` (M, 41, ...) along the time axis, by the trapezoidal rule."""
    return STEP_S * (np.cumsum(values, axis=1) - (values + values[:, :1]) / 2)
