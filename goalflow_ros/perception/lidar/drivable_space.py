"""The ground that one sweep shows to be drivable, and the negative obstacles in it, on a polar grid."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Bytes, Floats
from goalflow_ros.perception.lidar.polar_bins import (
    BIN,
    BIN_COUNT,
    BIN_SCALE,
    COLUMN_COUNT,
    HEIGHT,
    RANGE,
    SPAN,
    Profiles,
    Z,
    get_range_bin,
)

# Evidence for one polar bin.
NO_EVIDENCE: Final = 0
INTERPOLATED: Final = 1  # between two ground returns of a continuous surface
MEASURED: Final = 2  # holds a ground return
DROP: Final = 3  # a ray passed below the extrapolated surface, and the terrain does not rise again
HOLE: Final = 4  # the same, but the surface continues behind it

MAX_SURFACE_HEIGHT_M: Final = 0.3  # sidewalks count as surface; their curbs are obstacles
MAX_DROPOUT_LENGTH_M: Final = 4.0  # a gap this short is interpolated whatever its angle: a puddle, a dark patch
MAX_LATERAL_GAP_M: Final = 1.5
MIN_DEPTH_M: Final = 0.15  # of a negative obstacle
HOLE_DEPTH_PER_M: Final = 0.01  # added for each meter over which the surface is extrapolated
DROP_DEPTH_PER_M: Final = 0.02
MAX_HOLE_LENGTH_M: Final = 8.0
MAX_DOWNGRADE: Final = 0.25  # of a ramp whose returns are at most MAX_DROPOUT_LENGTH_M apart
GRADE_FILTER_LENGTH_M: Final = 4.0
OBSTACLE_OVERLAP_M: Final = 0.75  # drivable space extends this far into an obstacle, whose box determines the clearance


@jit_inline
def _fill_bins(evidence: Bytes, column: int, start_range: float, stop_range: float, value: int) -> None:
    for index in range(get_range_bin(start_range), get_range_bin(stop_range) + 1):
        evidence[column, index] = max(evidence[column, index], value)


@jit_inline
def _find_far_edge(samples: Floats, index: int, stop: int, start_range: float, start_z: float, grade: float) -> int:
    """Return the first sample after `index` that is back on the extrapolated surface, or -1."""
    for j in range(index + 1, stop):
        run = samples[j, RANGE] - start_range
        if samples[j, RANGE] - samples[index, RANGE] > MAX_HOLE_LENGTH_M:
            break
        if abs(samples[j, Z] - start_z - grade * run) < MIN_DEPTH_M / 2 + HOLE_DEPTH_PER_M * run / 2:
            return j
    return -1


@jit_compile
def classify_surface(
    profiles: Profiles, is_slope: Bools, sensor_height: float, ceiling: float, max_elevation_gap: float
) -> tuple[Bytes, Floats]:
    """Return the evidence (COLUMN_COUNT, BIN_COUNT), and each column's first and last ground range (COLUMN_COUNT, 2).

    The surface between two consecutive ground returns is interpolated if they are at most `max_elevation_gap` rad
    apart as seen from the sensor, and the second does not lie below the extrapolation of the first.
    """
    samples, starts = profiles.samples, profiles.starts
    evidence, ground_ranges = np.zeros((COLUMN_COUNT, BIN_COUNT), np.uint8), np.zeros((COLUMN_COUNT, 2))
    for column in range(COLUMN_COUNT):
        last_range = last_z = grade = 0.0
        is_occluded, resume_index, stop = False, 0, starts[column + 1]
        for i in range(starts[column], stop):
            distance, z, height = samples[i, RANGE], samples[i, Z], samples[i, HEIGHT]
            if i < resume_index or (height > ceiling and not is_slope[i]):
                continue
            is_surface = height < MAX_SURFACE_HEIGHT_M or is_slope[i]
            surface_z = z if is_slope[i] else z - max(height, 0.0)
            if last_range == 0:
                if is_surface and height > -MAX_SURFACE_HEIGHT_M:
                    last_range, last_z, grade = distance, surface_z, 0.0
                    ground_ranges[column, 0] = ground_ranges[column, 1] = distance
                    evidence[column, int(samples[i, BIN])] = MEASURED
                continue
            run = distance - last_range
            depth = last_z + grade * run - z
            is_continuous = True
            if depth > MIN_DEPTH_M + HOLE_DEPTH_PER_M * run:
                ray_slope = (z - sensor_height) / distance
                crossing = (last_z - grade * last_range - sensor_height) / min(ray_slope - grade, -1e-6)
                if crossing < last_range - 1.0:  # the ray would have passed through measured ground: a reflection
                    continue
                crossing = min(max(crossing, last_range), distance)
                far_edge = _find_far_edge(samples, i, stop, last_range, last_z, grade)
                if far_edge >= 0 and height < -MIN_DEPTH_M / 2:
                    _fill_bins(evidence, column, crossing, distance, HOLE)
                    last_range, last_z, resume_index = samples[far_edge, RANGE], samples[far_edge, Z], far_edge + 1
                    continue
                is_ramp = run < MAX_DROPOUT_LENGTH_M and depth < MAX_DOWNGRADE * run and samples[i, SPAN] < MIN_DEPTH_M
                if depth > MIN_DEPTH_M + DROP_DEPTH_PER_M * run and not is_ramp:
                    is_continuous = False
                    if not is_occluded:
                        _fill_bins(evidence, column, crossing, distance, DROP)
            foot_z = z if is_surface else last_z + grade * run
            elevation_gap = (foot_z - sensor_height) / distance - (last_z - sensor_height) / last_range
            is_adjacent = run < MAX_DROPOUT_LENGTH_M or elevation_gap < max_elevation_gap
            if is_continuous and is_adjacent and (is_surface or not is_occluded):
                _fill_bins(evidence, column, last_range, distance + OBSTACLE_OVERLAP_M * (not is_surface), INTERPOLATED)
            is_occluded = not is_surface
            if is_surface:
                if is_continuous:
                    grade += (surface_z - last_z - grade * run) / (run + GRADE_FILTER_LENGTH_M)
                last_range, last_z, ground_ranges[column, 1] = distance, surface_z, distance
                evidence[column, int(samples[i, BIN])] = MEASURED
    _remove_isolated_holes(evidence)
    _close_lateral_gaps(evidence)
    return evidence, ground_ranges


@jit_compile
def _close_lateral_gaps(evidence: Bytes) -> None:
    """Interpolate ahead between two drivable bins at one range, as between the petals of a rosette pattern."""
    for index in range(1, BIN_COUNT):
        column_width, last = (index / BIN_SCALE) ** 2 * 2 * np.pi / COLUMN_COUNT, -1
        if column_width > MAX_LATERAL_GAP_M:
            break
        for column in range(COLUMN_COUNT * 3 // 8, COLUMN_COUNT * 5 // 8):
            if evidence[column, index] >= DROP:
                last = -1
            elif evidence[column, index] != NO_EVIDENCE:
                if last >= 0 and (column - last - 1) * column_width < MAX_LATERAL_GAP_M:
                    for between in range(last + 1, column):
                        evidence[between, index] = INTERPOLATED
                last = column


@jit_compile
def _remove_isolated_holes(evidence: Bytes) -> None:
    """A hole needs support from an adjacent column, since single returns from below the road are multipath."""
    for column in range(COLUMN_COUNT):
        row, right, left = evidence[column], evidence[column - 1], evidence[(column + 1) % COLUMN_COUNT]
        if row.max() == HOLE:
            for index in range(BIN_COUNT):
                if row[index] == HOLE and right[index] != HOLE and left[index] != HOLE:
                    row[index] = NO_EVIDENCE
