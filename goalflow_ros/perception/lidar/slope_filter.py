"""Ray ground filter: distinguishes slopes from steps where the terrain rises above the fitted ground surface.

A ramp, a verge or a speed hump rises gradually over several consecutive rings. A curb rises once, and behind debris the
next ring is back on the road.
"""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.perception.lidar.polar_bins import BIN_SCALE, COLUMN_COUNT, HEIGHT, RANGE, SPAN, Profiles, Z

MAX_GRADE: Final = 0.25
MAX_RING_GAP_M: Final = 12.0  # returns further apart do not show that the surface between them is continuous
NOISE_M: Final = 0.04
ROUGHNESS_M, ROUGHNESS_PER_M = 0.06, 0.01  # by which the next return of a slope may exceed its extrapolation
MIN_GRADE_RATIO: Final = 0.4  # a new slope continues with at least this fraction of its change of grade
MIN_GRADE_CHANGE: Final = 0.02
MIN_BASELINE_M: Final = 0.8  # over which a grade is measured


@jit_inline
def _is_traversable(samples: Floats, start: int, stop: int) -> bool:
    """Return whether the segment between two samples is short, and flat enough to drive on."""
    run, bin_length = samples[stop, RANGE] - samples[start, RANGE], 2 * np.sqrt(samples[stop, RANGE]) / BIN_SCALE
    is_flat = samples[stop, SPAN] < MAX_GRADE * bin_length + NOISE_M
    return is_flat and run < MAX_RING_GAP_M and abs(samples[stop, Z] - samples[start, Z]) < MAX_GRADE * run + NOISE_M


@jit_inline
def _compute_grade(samples: Floats, start: int, stop: int) -> float:
    return (samples[stop, Z] - samples[start, Z]) / max(samples[stop, RANGE] - samples[start, RANGE], 0.1)


@jit_compile
def find_slopes(profiles: Profiles, min_height: float) -> Bools:
    """Return for each sample (S,) whether it reaches above `min_height` on a slope that starts on the ground."""
    samples, starts = profiles.samples, profiles.starts
    is_slope, ground = np.zeros(len(samples), np.bool_), np.empty(len(samples), np.int64)
    for column in range(COLUMN_COUNT):
        count, stop = 0, starts[column + 1]  # `ground[:count]` are the column's ground samples so far
        for i in range(starts[column], stop):
            height = samples[i, HEIGHT]
            is_raised = height > min_height / 2 and height + samples[i, SPAN] > min_height
            if (
                is_raised
                and count >= 2
                and ground[count - 1] >= i - 2
                and _is_traversable(samples, ground[count - 1], i)
            ):
                last, anchor = ground[count - 1], count - 2
                while anchor > 0 and samples[last, RANGE] - samples[ground[anchor], RANGE] < MIN_BASELINE_M:
                    anchor -= 1
                is_slope[i] = _continues_ground(samples, ground[anchor], last, i, stop, is_slope[last])
            if is_slope[i] or height <= min_height:
                ground[count] = i
                count += 1
    return is_slope


@jit_compile
def _continues_ground(samples: Floats, anchor: int, last: int, index: int, stop: int, is_on_slope: bool) -> bool:
    """Return whether sample `index` continues the ground through `anchor` and `last`, or begins a steeper slope."""
    base_grade, run = _compute_grade(samples, anchor, last), samples[index, RANGE] - samples[last, RANGE]
    grade_change = _compute_grade(samples, last, index) - base_grade
    is_extrapolated = grade_change * run < ROUGHNESS_M + ROUGHNESS_PER_M * run
    if (is_extrapolated and is_on_slope) or grade_change * run < NOISE_M / 2:
        return True
    if index + 1 >= stop or not _is_traversable(samples, index, index + 1):
        return False
    next_run = samples[index + 1, RANGE] - samples[index, RANGE]
    next_change = _compute_grade(samples, index, index + 1) - base_grade
    if is_extrapolated and abs(next_change) * next_run < ROUGHNESS_M and base_grade > MIN_GRADE_CHANGE:
        return True
    if index + 2 >= stop or not _is_traversable(samples, index + 1, index + 2):
        return False
    later_change = _compute_grade(samples, index, index + 2) - base_grade
    return next_change * next_run > -NOISE_M and later_change > max(
        MIN_GRADE_RATIO * min(grade_change, MAX_GRADE), MIN_GRADE_CHANGE
    )
