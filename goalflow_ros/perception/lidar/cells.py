"""The returns above the ground, reduced to one row for each occupied cell of a Cartesian grid."""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar import polar_bins
from goalflow_ros.perception.lidar.ground_estimation import Ground

CELL_SIZE_M: Final = 0.2
# Columns of a cell, after the mean x and y of its returns. Heights are above the ground, m.
TOP, BOTTOM = 2, 3
FULL_HEIGHT: Final = 4  # like TOP, but including returns above the ceiling, up to MAX_FULL_HEIGHT_M
RETURN_COUNT: Final = 5
INDEX: Final = 6  # its row index in the output of `extract_cells`
CELL_COLUMN_COUNT: Final = 7
MAX_FULL_HEIGHT_M: Final = 3.2
MAX_CURB_HEIGHT_M: Final = 0.3  # up to here a return may be a curb, a sidewalk or debris
HEIGHT_ERROR_PER_M: Final = 0.001  # of the ground surface, per meter of distance


class Cells(NamedTuple):
    rows: Floats  # (C, CELL_COLUMN_COUNT) axle frame
    point_cells: Integers  # (N,) int32 the row of each return, or -1
    neighbor_counts: Floats  # (C,) returns in the 3 x 3 cells around each, at an adjacent height


@jit_compile
def extract_cells(
    ground: Ground,
    profiles: polar_bins.Profiles,
    is_slope: Bools,
    height_limits: tuple[float, float],
    range_limits: tuple[float, float],
    index_buffer: Integers,
) -> Cells:
    """`height_limits` are `world.min_height` and the ceiling; `range_limits` are the ranges ahead and around.

    `index_buffer` comes from `create_index_buffer`. It is all zeros before and after the call.
    """
    (cloud, tiles, local_min_heights), (min_height, ceiling), (_, range_around) = ground, height_limits, range_limits
    samples, point_bins = profiles.samples, profiles.point_bins
    slope_tops = np.zeros(polar_bins.COLUMN_COUNT * polar_bins.BIN_COUNT, np.float32)
    for column in range(polar_bins.COLUMN_COUNT):
        for s in range(profiles.starts[column], profiles.starts[column + 1]):
            if is_slope[s]:
                bin_index = column * polar_bins.BIN_COUNT + int(samples[s, polar_bins.BIN])
                slope_tops[bin_index] = samples[s, polar_bins.HEIGHT] + samples[s, polar_bins.SPAN] + 1e-3
    width, offset = int(2 * range_around / CELL_SIZE_M) + 4, range_around + CELL_SIZE_M
    sums, keys = np.empty((len(cloud), 6), np.float32), np.empty(len(cloud), np.uint32)
    point_cells, overhead = np.full(len(cloud), -1, np.int32), np.empty((len(cloud), 2), np.uint32)
    count, overhead_count, max_height = 0, 0, max(ceiling, MAX_FULL_HEIGHT_M)
    for i in range(len(cloud)):
        height = cloud[i, 2]
        if not min_height < height < max_height:
            continue
        x, y = cloud[i, 0], cloud[i, 1]
        threshold = min(local_min_heights[tiles[i]] + min_height, max(MAX_CURB_HEIGHT_M, min_height))
        if height - HEIGHT_ERROR_PER_M * (abs(x) + abs(y)) < threshold or height < slope_tops[point_bins[i]]:
            continue
        key = np.uint32(int((x + offset) * (1 / CELL_SIZE_M)) * width + int((y + offset) * (1 / CELL_SIZE_M)))
        if height >= ceiling:
            overhead[overhead_count, 0], overhead[overhead_count, 1] = i, key
            overhead_count += 1
            continue
        if index_buffer[key] == 0:
            sums[count, 0] = sums[count, 1] = sums[count, RETURN_COUNT] = sums[count, FULL_HEIGHT] = 0
            sums[count, TOP] = sums[count, BOTTOM] = height
            keys[count] = key
            count += 1
            index_buffer[key] = count
        cell = np.uint32(index_buffer[key] - 1)
        point_cells[i] = cell
        sums[cell, 0] += x
        sums[cell, 1] += y
        sums[cell, TOP], sums[cell, BOTTOM] = max(sums[cell, TOP], height), min(sums[cell, BOTTOM], height)
        sums[cell, RETURN_COUNT] += 1
    for i in range(overhead_count):
        slot = index_buffer[overhead[i, 1]]
        if slot:
            sums[slot - 1, FULL_HEIGHT] = max(sums[slot - 1, FULL_HEIGHT], cloud[overhead[i, 0], 2])
    rows, neighbor_counts = np.empty((count, CELL_COLUMN_COUNT)), np.zeros(count)
    for i in range(count):
        top, bottom, return_count = sums[i, TOP], sums[i, BOTTOM], sums[i, RETURN_COUNT]
        rows[i, 0], rows[i, 1] = sums[i, 0] / return_count, sums[i, 1] / return_count
        rows[i, TOP], rows[i, BOTTOM], rows[i, FULL_HEIGHT] = top, bottom, max(top, sums[i, FULL_HEIGHT])
        rows[i, RETURN_COUNT], rows[i, INDEX] = return_count, i
        for row_offset in (-width, 0, width):
            for neighbor in range(keys[i] + row_offset - 1, keys[i] + row_offset + 2):
                j = index_buffer[neighbor] - 1
                if j >= 0 and max(sums[j, BOTTOM] - top, bottom - sums[j, TOP]) < 2 * CELL_SIZE_M:
                    neighbor_counts[i] += sums[j, RETURN_COUNT]
    for i in range(count):
        index_buffer[keys[i]] = 0
    return Cells(rows, point_cells, neighbor_counts)


@jit_compile
def transform_cells(cells: Floats, pose: Floats, is_inverse: bool) -> Floats:
    """Return a copy of `cells` (C, >= 2) in the parent frame of `pose`, or in the frame at `pose` if `is_inverse`."""
    result, cos, sin = cells.copy(), np.cos(pose[2]), np.sin(pose[2])
    for i in range(len(cells)):
        if is_inverse:
            x, y = cells[i, 0] - pose[0], cells[i, 1] - pose[1]
            result[i, 0], result[i, 1] = x * cos + y * sin, y * cos - x * sin
        else:
            x, y = cells[i, 0], cells[i, 1]
            result[i, 0], result[i, 1] = pose[0] + x * cos - y * sin, pose[1] + x * sin + y * cos
    return result


def create_index_buffer(range_ahead: float, range_around: float) -> Integers:
    row_count = int((range_ahead + range_around) / CELL_SIZE_M) + 4
    return np.zeros(row_count * (int(2 * range_around / CELL_SIZE_M) + 4), np.int32)
