"""The space that the rays of one sweep passed through, on a polar grid around the sensor."""

from typing import Any, Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.cells import TOP
from goalflow_ros.perception.lidar.preprocessing import Sweep, compute_azimuth

FREE, UNKNOWN, OCCUPIED = 0, 1, 2
RAY_COUNT: Final = 1080
MAX_RAY_GAP: Final = 3  # a LiDAR fires in at least one of this many adjacent rays
RING_COUNT: Final = 400
RING_SCALE: Final = 36.0  # a ring's index is this times the square root of the range in m
SLOPE_SCALE: Final = 8192.0
NO_RAY, RETURN = 32766, 32767  # special values of `slopes`
RETURN_MARGIN_M: Final = 0.15  # around a return, for the cell size and for range noise
TOP_MARGIN_M: Final = 0.15  # a ray this far below an object's top would have hit it
TOP_MARGIN_RATIO: Final = 0.3  # limits that margin for low objects
MAX_GROUND_HEIGHT_M: Final = 0.04
MIN_OCCLUDER_HEIGHT_M: Final = 0.8


class FreeSpaceGrid(NamedTuple):
    time: float  # s
    heading: float  # of the ego vehicle, with whose axes the grid is aligned, rad
    origin: Floats  # (3,) of the sensor, odometry frame
    slopes: Integers  # (RING_COUNT, RAY_COUNT) int16 slope of the lowest ray that passed each bin
    occluder_ranges: Floats  # (RAY_COUNT,) to the first cell above MIN_OCCLUDER_HEIGHT_M, m


@jit_inline
def _get_ring(distance: Any) -> int:
    return min(int(np.float32(RING_SCALE) * np.sqrt(distance)), RING_COUNT - 1)


@jit_inline
def get_probe_height(top: float) -> float:
    """Return the height below which a passing ray shows that an object of height `top` is absent."""
    return top - min(TOP_MARGIN_M, TOP_MARGIN_RATIO * top)


@jit_compile
def trace_rays(sweep: Sweep, cloud: Floats, sensor_height: float) -> Integers:
    """Return the `slopes` of a grid, without its returns. `cloud` (N, 3) has the heights above the ground."""
    slopes = np.full((RING_COUNT, RAY_COUNT), NO_RAY, np.int16)
    ranges, azimuths, flat, origin_z = sweep.ranges, sweep.azimuths, slopes.reshape(-1), np.float32(sensor_height)
    keys, values = np.empty(len(cloud), np.uint32), np.empty(len(cloud), np.int16)
    for i in range(len(cloud)):
        ring = max(_get_ring(max(ranges[i] - np.float32(RETURN_MARGIN_M), np.float32(0))) - 1, 0)
        slope = min(max((cloud[i, 2] - origin_z) / ranges[i], np.float32(-3)), np.float32(3))
        keys[i] = ring * RAY_COUNT + np.int32(azimuths[i] * np.float32(RAY_COUNT))
        values[i] = np.int16(slope * np.float32(SLOPE_SCALE))
    for i in range(len(cloud)):
        flat[keys[i]] = min(flat[keys[i]], values[i])
    for ring in range(RING_COUNT - 2, -1, -1):
        inner, outer = slopes[ring], slopes[ring + 1]
        for ray in range(RAY_COUNT):
            inner[ray] = min(inner[ray], outer[ray])
    return slopes


@jit_inline
def to_polar(grid: FreeSpaceGrid, x: float, y: float) -> tuple[float, int]:
    """Return the range and the ray of a position in the odometry frame."""
    x, y = x - grid.origin[0], y - grid.origin[1]
    cos, sin = np.cos(grid.heading), np.sin(grid.heading)
    return np.sqrt(x * x + y * y) + 1e-6, int(compute_azimuth(x * cos + y * sin, y * cos - x * sin) * RAY_COUNT)


@jit_compile
def mark_returns(grid: FreeSpaceGrid, cells: Floats) -> None:
    """Mark `cells` (odometry frame) as occupied, and fill in `grid.occluder_ranges`."""
    slopes, occluder_ranges = grid.slopes, grid.occluder_ranges
    for i in range(len(cells)):
        distance, center = to_polar(grid, cells[i, 0], cells[i, 1])
        distance += RETURN_MARGIN_M
        half_width = max(RETURN_MARGIN_M / distance * RAY_COUNT / (2 * np.pi), 0.5)
        inner, outer = _get_ring(max(distance - 2 * RETURN_MARGIN_M, 0.0)), _get_ring(distance)
        for offset in range(-int(half_width + 0.5), int(half_width + 0.5) + 1):
            ray = (center + offset) % RAY_COUNT
            for ring in range(inner, outer + 1):
                slopes[ring, ray] = RETURN
            if cells[i, TOP] > MIN_OCCLUDER_HEIGHT_M:
                occluder_ranges[ray] = min(occluder_ranges[ray], distance)


@jit_inline
def get_occupancy(grid: FreeSpaceGrid, x: float, y: float, height: float) -> int:
    """Return FREE if rays passed below `height` at (x, y) and on both sides of it, else OCCUPIED or UNKNOWN."""
    distance, ray = to_polar(grid, x, y)
    slopes, ring = grid.slopes, _get_ring(distance)
    if slopes[ring, ray] == RETURN:
        return OCCUPIED
    max_slope = -RETURN if slopes[ring, ray] == NO_RAY else slopes[ring, ray]
    for side in (-1, 1):
        for step in range(1, MAX_RAY_GAP + 1):
            adjacent = (ray + step * side) % RAY_COUNT
            if slopes[0, adjacent] != NO_RAY:
                break
        max_slope = max(max_slope, slopes[ring, adjacent])
    return FREE if grid.origin[2] + distance * max_slope / SLOPE_SCALE < height else UNKNOWN


@jit_compile
def query_cells(grid: FreeSpaceGrid, cells: Floats, dx: float, dy: float) -> Integers:
    """Return the occupancy (C,) of `cells`, translated by (dx, dy), at their probe heights."""
    states = np.empty(len(cells), np.int8)
    for i in range(len(cells)):
        states[i] = get_occupancy(grid, cells[i, 0] + dx, cells[i, 1] + dy, get_probe_height(cells[i, TOP]))
    return states


@jit_compile
def find_crossed_intervals(grid: FreeSpaceGrid, sweep: Sweep, cloud: Floats, intervals: Floats) -> Bools:
    """Return for each vertical interval (I, 4) of x, y, bottom and top whether a ray passed through it.

    `cloud` (N, 3) has the heights of the sweep's returns above the ground. A ray must end twice RETURN_MARGIN_M behind
    the interval, or once that if it ends on the ground: a steep ray through a low interval gets no farther.
    """
    is_crossed, limits = np.zeros(len(intervals), np.bool_), np.empty((len(intervals), 3))
    heads, links = np.full(RAY_COUNT, -1, np.int32), np.empty(3 * len(intervals), np.int32)
    for i in range(len(intervals)):
        distance, center = to_polar(grid, intervals[i, 0], intervals[i, 1])
        limits[i, 0] = distance
        limits[i, 1] = (intervals[i, 2] - grid.origin[2]) / distance
        limits[i, 2] = (intervals[i, 3] - grid.origin[2]) / distance
        for offset in range(3):
            ray = (center + offset - 1) % RAY_COUNT
            if offset == 1 or grid.slopes[0, center] == NO_RAY:
                links[3 * i + offset], heads[ray] = heads[ray], 3 * i + offset
    ranges, azimuths = sweep.ranges, sweep.azimuths
    for n in range(len(ranges) if len(intervals) else 0):
        entry = heads[np.uint32(azimuths[n] * np.float32(RAY_COUNT))]
        while entry >= 0:
            i = entry // 3
            margin = RETURN_MARGIN_M if cloud[n, 2] < MAX_GROUND_HEIGHT_M else 2 * RETURN_MARGIN_M
            slope = (cloud[n, 2] - grid.origin[2]) / ranges[n]
            if ranges[n] > limits[i, 0] + margin and limits[i, 1] <= slope <= limits[i, 2]:
                is_crossed[i] = True
            entry = links[entry]
    return is_crossed
