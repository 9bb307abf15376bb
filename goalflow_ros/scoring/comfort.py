"""NAVSIM's comfort metrics: bounds on Savitzky-Golay filtered accelerations, jerks and yaw derivatives.

Signals have the shape (samples, trajectories), so that the filters' inner loops use SIMD.
"""

import math
from functools import lru_cache
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.reference_counting import without_reference_counting
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    STATE_SIZE,
    STEP_S,
    YAW_ACCELERATION,
    YAW_RATE,
    Floats,
)
from goalflow_ros.geometry.collision import wrap_scalar_angle
from goalflow_ros.scoring.pdm_simulator import TILE_SIZE

# Longitudinal and lateral acceleration (m/s^2), jerk magnitude and longitudinal jerk (m/s^3), yaw rate (rad/s) and
# yaw acceleration (rad/s^2). The bounds are exclusive.
COMFORT_LOWER_BOUNDS: Final = np.array([-4.05, -4.89, -8.37, -4.13, -0.95, -1.93])
COMFORT_UPPER_BOUNDS: Final = np.array([2.40, 4.89, 8.37, 4.13, 0.95, 1.93])
# Maximum RMS differences of acceleration, jerk, yaw rate and yaw acceleration.
TWO_FRAME_LIMITS: Final = np.array([0.7, 0.5, 0.1, 0.1])
TWO_FRAME_AGE_RANGE_S: Final = (0.05, 0.55)  # exclusive
TWO_FRAME_BATCH_SIZE: Final = 250  # its signals fit in the CPU cache
EMPTY_HISTORY: Final = np.zeros((0, STATE_SIZE))


class ComfortFilters(NamedTuple):
    """Filter weights, each (samples, window)."""

    acceleration: Floats  # smooths the accelerations that are bounded
    jerk_input: Floats  # smooths the accelerations that are differentiated
    jerk: Floats
    yaw_rate: Floats
    yaw_acceleration: Floats


def sample_history(times: Floats, states: Floats) -> Floats:
    """Resample `states` (H, 11) every 0.1 s. As in NAVSIM, the last sample is dropped and the yaw rate is 0."""
    sample_count = max(math.ceil((times[-1] - times[0]) / STEP_S - 1e-6) - 1, 0)
    sample_times = times[0] + STEP_S * np.arange(sample_count)
    samples = np.zeros((sample_count, STATE_SIZE))
    samples[:, HEADING] = np.interp(sample_times, times, np.unwrap(states[:, HEADING]))
    for column in (ACCELERATION, LATERAL_ACCELERATION):
        samples[:, column] = np.interp(sample_times, times, states[:, column])
    return samples


def compute_signal_ranges(states: Floats, history: Floats, center_offset: float) -> Floats:
    """Return the extrema (N, 6, 2) of the comfort signals over `history` (H, 11) and `states` (N, T, 11)."""
    return _compute_ranges(history, states, center_offset, _create_filters(len(history) + states.shape[1], 8, 15))


def compute_history_comfort(states: Floats, history: Floats, center_offset: float) -> Floats:
    """Return HC (N,) of NAVSIM v2. `history` is the result of `sample_history`."""
    return _check_bounds(compute_signal_ranges(states, history, center_offset))


def compute_rollout_comfort(states: Floats) -> Floats:
    """Return the comfort (N,) of NAVSIM v1: no history, and filters that span the whole rollout."""
    step_count = states.shape[1]
    return _check_bounds(
        _compute_ranges(EMPTY_HISTORY, states, 0.0, _create_filters(step_count, step_count, step_count))
    )


def compute_two_frame_differences(states: Floats, previous_states: Floats, age_s: float) -> Floats:
    """Return the RMS differences (N, 4) from `previous_states` (41, 11), a rollout in any frame that is `age_s` old."""
    previous_states = previous_states[round(age_s / STEP_S) :][: states.shape[1]]
    overlaps = np.concatenate([states[:, : len(previous_states)], previous_states[None]])
    _, _, magnitude, heading = _extract_signals(EMPTY_HISTORY, as_contiguous_array(overlaps), 0.0)

    def filter_signal(signal: Floats, window: int, derivative: int) -> Floats:
        return _apply_filter(_compute_savitzky_golay_weights(len(signal), window, 2, derivative), signal)

    magnitude = filter_signal(magnitude, 8, 0)
    signals = np.array(
        [magnitude, filter_signal(magnitude, 15, 1), filter_signal(heading, 5, 1), filter_signal(heading, 5, 2)]
    )
    return np.sqrt(np.mean((signals[..., :-1] - signals[..., -1:]) ** 2, axis=1)).T


def compute_extended_comfort(states: Floats, previous_states: Floats, age_s: float) -> Floats | None:
    """Return EC (N,), or None if `age_s` is outside TWO_FRAME_AGE_RANGE_S."""
    if not TWO_FRAME_AGE_RANGE_S[0] < age_s < TWO_FRAME_AGE_RANGE_S[1]:
        return None
    batches = np.array_split(states, len(states) // TWO_FRAME_BATCH_SIZE + 1)
    differences = np.concatenate([compute_two_frame_differences(batch, previous_states, age_s) for batch in batches])
    return (differences <= TWO_FRAME_LIMITS).all(axis=1).astype(float)


def _check_bounds(ranges: Floats) -> Floats:
    return ((ranges[..., 0] > COMFORT_LOWER_BOUNDS) & (ranges[..., 1] < COMFORT_UPPER_BOUNDS)).all(axis=1).astype(float)


def _create_filters(sample_count: int, acceleration_window: int, jerk_window: int) -> ComfortFilters:
    return ComfortFilters(
        acceleration=_compute_savitzky_golay_weights(sample_count, acceleration_window, 2, 0),
        jerk_input=_compute_savitzky_golay_weights(sample_count, 8, 2, 0),
        jerk=_compute_savitzky_golay_weights(sample_count, jerk_window, 2, 1),
        yaw_rate=_compute_savitzky_golay_weights(sample_count, 5, 2, 1),
        yaw_acceleration=_compute_savitzky_golay_weights(sample_count, 5, 3, 2),
    )


@lru_cache(maxsize=256)
def _compute_savitzky_golay_weights(sample_count: int, window: int, degree: int, derivative: int) -> Floats:
    """Return the weights (sample_count, window) of each output. As in SciPy, an even window is half a sample late."""
    weights, half_window, center = np.empty((sample_count, window)), window // 2, (window - 1) / 2
    fit = np.linalg.pinv(np.vander(np.arange(window) - center, degree + 1, increasing=True))
    coefficients = np.polynomial.polynomial.polyder(fit, derivative, 1 / STEP_S)
    for i in range(sample_count):
        is_interior = half_window <= i < sample_count - half_window
        position = 0.0 if is_interior else i - _get_window_start(i, window, sample_count) - center
        weights[i] = np.polynomial.polynomial.polyval(position, coefficients)
    return weights


@jit_compile
def _get_window_start(index: int, window: int, sample_count: int) -> int:
    return min(max(index - (window - 1) // 2, 0), sample_count - window)


@jit_compile
def _extract_signals(history: Floats, states: Floats, center_offset: float) -> Floats:
    """Return longitudinal, lateral and total acceleration and the unwrapped heading, as (4, H + T, N)."""
    history_count, count = len(history), len(states)
    signals = np.empty((4, history_count + states.shape[1], count))
    for i in range(history_count):
        yaw_term = history[i, YAW_RATE] ** 2 + history[i, YAW_ACCELERATION]
        for n in range(count):
            signals[0, i, n], signals[1, i, n] = history[i, ACCELERATION], history[i, LATERAL_ACCELERATION]
            signals[2, i, n], signals[3, i, n] = yaw_term, history[i, HEADING]
    for n in range(count):
        for k in range(states.shape[1]):
            i, yaw_term = history_count + k, states[n, k, YAW_RATE] ** 2 + states[n, k, YAW_ACCELERATION]
            signals[0, i, n], signals[1, i, n] = states[n, k, ACCELERATION], states[n, k, LATERAL_ACCELERATION]
            signals[2, i, n], signals[3, i, n] = yaw_term, states[n, k, HEADING]
    for i in range(signals.shape[1]):
        for n in range(count):
            longitudinal, lateral, yaw_term = signals[0, i, n], signals[1, i, n], signals[2, i, n]
            signals[0, i, n] = longitudinal + center_offset * yaw_term
            signals[2, i, n] = math.sqrt(longitudinal**2 + lateral**2)
    for i in range(1, signals.shape[1]):
        for n in range(count):
            signals[3, i, n] = signals[3, i - 1, n] + wrap_scalar_angle(signals[3, i, n] - signals[3, i - 1, n])
    return signals


@jit_compile
def _round_output(value: float) -> float:
    """NAVSIM rounds every filter output to 8 decimals."""
    return np.rint(value * 1e8) / 1e8


@without_reference_counting
@jit_compile
def _convolve_sample(weights: Floats, signal: Floats, index: int, output: Floats) -> None:
    """Write sample `index` of the filtered `signal` (samples, N) to `output` (N,)."""
    sample_count, window = weights.shape
    start = _get_window_start(index, window, sample_count)
    for n in range(len(output)):
        output[n] = 0.0
    for j in range(0, window - 3, 4):  # unrolled, so that one store serves four products
        w0, w1, w2, w3 = weights[index, j], weights[index, j + 1], weights[index, j + 2], weights[index, j + 3]
        i = start + j
        for n in range(len(output)):
            output[n] = (
                output[n] + w0 * signal[i, n] + w1 * signal[i + 1, n] + w2 * signal[i + 2, n] + w3 * signal[i + 3, n]
            )
    for j in range(window - window % 4, window):
        weight = weights[index, j]
        for n in range(len(output)):
            output[n] += weight * signal[start + j, n]


@jit_compile
def _apply_filter(weights: Floats, signal: Floats) -> Floats:
    filtered, sample = np.empty(signal.shape), np.empty(signal.shape[1])
    for i in range(len(signal)):
        _convolve_sample(weights, signal, i, sample)
        for n in range(len(sample)):
            filtered[i, n] = _round_output(sample[n])
    return filtered


@jit_compile
def _write_filtered_range(weights: Floats, signal: Floats, ranges: Floats, column: int) -> None:
    """Write the extrema of the filtered `signal` (samples, N) to `ranges[:, column]`. NaN propagates to the minimum."""
    count = signal.shape[1]
    sample, minimum, maximum = np.empty(count), np.full(count, math.inf), np.full(count, -math.inf)
    for i in range(len(signal)):
        _convolve_sample(weights, signal, i, sample)
        for n in range(count):
            value = sample[n]
            minimum[n] = value if (value < minimum[n]) | (value != value) else minimum[n]
            maximum[n] = value if value > maximum[n] else maximum[n]
    for n in range(count):  # rounding is monotonic, so it commutes with both extrema
        ranges[n, column, 0], ranges[n, column, 1] = _round_output(minimum[n]), _round_output(maximum[n])


@jit_compile
def _compute_ranges(history: Floats, states: Floats, center_offset: float, filters: ComfortFilters) -> Floats:
    ranges = np.empty((len(states), 6, 2))
    for start in range(0, len(states), TILE_SIZE):
        signals = _extract_signals(history, states[start : start + TILE_SIZE], center_offset)
        longitudinal, lateral, magnitude, heading = signals[0], signals[1], signals[2], signals[3]
        inputs = (
            (filters.acceleration, longitudinal),
            (filters.acceleration, lateral),
            (filters.jerk, _apply_filter(filters.jerk_input, magnitude)),
            (filters.jerk, _apply_filter(filters.jerk_input, longitudinal)),
            (filters.yaw_rate, heading),
            (filters.yaw_acceleration, heading),
        )
        for column, (weights, signal) in enumerate(inputs):
            _write_filtered_range(weights, signal, ranges[start : start + TILE_SIZE], column)
    return ranges
