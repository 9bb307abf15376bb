"""A sweep reduced to the lowest return in each polar bin, as radial profiles of the terrain."""

from typing import Any, Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.perception.lidar.preprocessing import Sweep

COLUMN_COUNT: Final = 360  # of 1 degree, counter-clockwise from the negative x axis
BIN_COUNT: Final = 256
BIN_SCALE: Final = 18.0  # a range bin's index is this times the square root of the range in m
RANGE, Z, HEIGHT, SPAN, BIN = range(5)  # columns of a sample


class Profiles(NamedTuple):
    """One sample for each bin that has a return, ordered by column and then by range."""

    samples: Floats  # (S, 5) float32 range, z and height of the lowest return, the span of heights in m, and the bin
    starts: Integers  # (COLUMN_COUNT + 1,) offsets into `samples`
    point_bins: Integers  # (N,) uint32 column * BIN_COUNT + bin of each return


@jit_inline
def get_range_bin(distance: Any) -> int:
    return min(int(np.float32(BIN_SCALE) * np.sqrt(distance)), BIN_COUNT - 1)


@jit_compile
def compute_profiles(sweep: Sweep, cloud: Floats, max_span_height: float) -> Profiles:
    """`cloud` (N, 3) has the heights above the ground. Returns above `max_span_height` do not add to a span."""
    points, ranges, azimuths, _ = sweep
    point_bins = np.empty(len(cloud), np.uint32)
    for i in range(len(cloud)):
        point_bins[i] = np.int32(azimuths[i] * np.float32(COLUMN_COUNT)) * BIN_COUNT + get_range_bin(ranges[i])
    slots = np.zeros(COLUMN_COUNT * BIN_COUNT, np.uint32)
    lowest, limits = np.empty(len(slots) + 1, np.uint32), np.empty((len(slots) + 1, 2), np.float32)
    count = np.uint32(0)
    for i in range(len(cloud)):
        key, height = point_bins[i], cloud[i, 2]
        slot = slots[key]
        if slot == 0:
            count += np.uint32(1)
            slots[key], lowest[count], limits[count, 0], limits[count, 1] = count, i, height, height
        elif height < limits[slot, 0]:
            if limits[slot, 1] > max_span_height:
                limits[slot, 1] = height
            lowest[slot], limits[slot, 0] = i, height
        elif limits[slot, 1] < height < max_span_height:
            limits[slot, 1] = height
    samples, starts, row = np.empty((np.int64(count), 5), np.float32), np.zeros(COLUMN_COUNT + 1, np.int64), 0
    for column in range(COLUMN_COUNT):
        for index in range(BIN_COUNT):
            slot = slots[np.uint32(column * BIN_COUNT + index)]
            if slot:
                point, height = lowest[slot], limits[slot, 0]
                samples[row, RANGE], samples[row, Z], samples[row, HEIGHT] = ranges[point], points[point, 2], height
                samples[row, SPAN], samples[row, BIN] = limits[slot, 1] - height, index
                row += 1
        starts[column + 1] = row
    return Profiles(samples, starts, point_bins)
