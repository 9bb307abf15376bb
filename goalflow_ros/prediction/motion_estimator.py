"""Estimates the acceleration and the turn rate of objects from their recent velocities."""

from collections import deque
from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.geometry.transforms import wrap_angle

WINDOW_S: Final = 1.5
MAX_HISTORY_LENGTH: Final = 64
MIN_SAMPLE_COUNT: Final = 4
MIN_SPEED_MPS: Final = 0.5  # a slower object has no reliable course, and a tracker may report it as static
STANDARD_ERROR_FACTOR: Final = 2.0  # a slope within this many standard errors of zero is taken as zero
ACCELERATION_RANGE_MPS2: Final = (-6.0, 2.5)
MAX_TURN_RATE_RADPS: Final = 0.7


class MotionEstimator:
    """Fits a line to the speed and to the course of each object, and shrinks its slope by the fit's uncertainty."""

    def __init__(self) -> None:
        self._history: deque[tuple[float, Integers, Floats]] = deque(maxlen=MAX_HISTORY_LENGTH)

    def add_observation(self, time_s: float, ids: Integers, velocities: Floats) -> None:
        """Record `velocities` (M, 2) in the odometry frame. Objects that share an id are ignored."""
        while self._history and not 0 < time_s - self._history[0][0] <= WINDOW_S + 1e-6:
            self._history.popleft()
        unique_ids, indices, counts = np.unique(ids, return_index=True, return_counts=True)
        velocity_x, velocity_y = velocities[indices].T
        samples = np.c_[np.hypot(velocity_x, velocity_y), np.arctan2(velocity_y, velocity_x)]
        is_usable = (counts == 1) & (samples[:, 0] >= MIN_SPEED_MPS)
        self._history.append((time_s, unique_ids[is_usable], samples[is_usable]))

    def estimate_motion(self, ids: Integers) -> tuple[Floats, Floats]:
        """Return the accelerations (M,) in m/s^2 and turn rates (M,) in rad/s of `ids`; 0 without enough history."""
        samples, weights = np.zeros((len(ids), len(self._history), 2)), np.zeros((len(ids), len(self._history), 1))
        for column, (_, known_ids, known_samples) in enumerate(self._history):
            if len(known_ids):
                indices = np.minimum(np.searchsorted(known_ids, ids), len(known_ids) - 1)
                samples[:, column], weights[:, column, 0] = known_samples[indices], known_ids[indices] == ids
        samples[..., 1] = wrap_angle(samples[..., 1] - samples[:, -1:, 1])
        times = np.array([time_s for time_s, _, _ in self._history])[None, :, None]
        counts = np.maximum(weights.sum(axis=1, keepdims=True), 1)
        times, samples = (
            weights * (values - (weights * values).sum(axis=1, keepdims=True) / counts) for values in (times, samples)
        )
        spreads, counts = np.maximum((times**2).sum(axis=1), 1e-9), counts[:, 0]
        slopes = (times * samples).sum(axis=1) / spreads
        variances = ((samples - slopes[:, None] * times) ** 2).sum(axis=1) / np.maximum(counts - 2, 1) / spreads
        # The nonnegative garrote: significant slopes are nearly unbiased, and the others vanish.
        gains = np.maximum(1 - STANDARD_ERROR_FACTOR**2 * variances / np.maximum(slopes**2, 1e-12), 0.0)
        accelerations, turn_rates = (slopes * gains * (counts >= MIN_SAMPLE_COUNT) * weights[:, -1]).T
        return np.clip(accelerations, *ACCELERATION_RANGE_MPS2), np.clip(
            turn_rates, -MAX_TURN_RATE_RADPS, MAX_TURN_RATE_RADPS
        )
