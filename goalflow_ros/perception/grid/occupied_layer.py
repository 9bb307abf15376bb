"""Static occupied cells with their height intervals, kept until rays pass through them."""

from typing import TYPE_CHECKING, Final

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.perception.lidar.box_fitting import HEIGHT, LENGTH, WIDTH
from goalflow_ros.perception.lidar.cells import BOTTOM, CELL_SIZE_M, TOP, transform_cells
from goalflow_ros.perception.lidar.free_space import (
    FREE,
    TOP_MARGIN_RATIO,
    FreeSpaceGrid,
    find_crossed_intervals,
    get_occupancy,
    get_probe_height,
)
from goalflow_ros.perception.lidar.preprocessing import Sweep

if TYPE_CHECKING:  # a run-time import would make every change to the settings recompile the kernels
    from goalflow_ros.config import Settings

# A row is x and y in the odometry frame, TOP, BOTTOM and these three.
EVIDENCE: Final = 4  # sweeps with a hit minus sweeps with a pass-through
HIT_TIME, HIT_ODOMETER = 5, 6  # of the last hit, s and m
ROW_SIZE: Final = 7
SAME_VIEWPOINT_M: Final = 0.05  # within this travel, the ray that hit a cell would hit it again
MAX_EVIDENCE: Final = 3
MERGE_RADIUS_M: Final = 0.25
MIN_SUSPENDED_HEIGHT_M: Final = 0.6  # a cell whose lowest return is higher may be a boom, under which rays pass
INTERVAL_MARGIN_M: Final = 0.03
HORIZON_MARGIN_M: Final = 0.3  # rays this close below the sensor's height often have no return, and so cannot clear
STORED_HALF_WIDTH_M, STORED_BEHIND_M = 8.0, 3.0
REPORTED_MARGIN_M: Final = 1.0  # beside the ego vehicle
WEDGE_SLOPE: Final = 0.12  # lateral growth of the stored and the reported region per meter ahead
MAX_TRAIL_AGE_S: Final = 2.0  # a dynamic object clears the cells that it occupied while it was classified as static
TRAIL_MARGIN_M: Final = 0.3
TRAIL_SPEED_ERROR_MPS, OCCLUDED_LENGTH_M = 1.0, 2.0


class OccupiedLayer:
    def __init__(self, settings: "Settings") -> None:
        self._vehicle, self._timeout = settings.vehicle, settings.world.memory
        self._range_ahead = settings.world.range_ahead
        self._odometer = 0.0  # m
        self.rows: Floats = np.zeros((0, ROW_SIZE))

    def clear_rays(self, grid: FreeSpaceGrid, sweep: Sweep, cloud: Floats, travel: float) -> None:
        """Lower the evidence of the cells through which a ray of this sweep passed, at the obstacle's height.

        `cloud` (N, 3) has the heights above the ground; `travel` is the distance since the previous sweep, m.
        """
        self._odometer += travel
        rows = self.rows
        is_passed = _find_passed_cells(grid, rows, self._odometer)
        is_suspended = (rows[:, BOTTOM] > MIN_SUSPENDED_HEIGHT_M) & (rows[:, TOP] < grid.origin[2] - HORIZON_MARGIN_M)
        is_passed &= ~is_suspended
        # One ray also clears a low cell: irregular patterns rarely have low rays on both sides of it.
        is_low = rows[:, TOP] < MIN_SUSPENDED_HEIGHT_M
        intervals = np.column_stack(
            [rows[:, :2], rows[:, BOTTOM] - INTERVAL_MARGIN_M, rows[:, TOP] + INTERVAL_MARGIN_M]
        )
        intervals[is_low, 2], intervals[is_low, 3] = -np.inf, (1 - TOP_MARGIN_RATIO) * rows[is_low, TOP]
        is_tested = is_suspended | (is_low & ~is_passed)
        is_passed[is_tested] = find_crossed_intervals(grid, sweep, cloud, intervals[is_tested])
        rows[:, EVIDENCE] -= is_passed
        if self._timeout >= 0:
            rows[grid.time - rows[:, HIT_TIME] >= self._timeout, EVIDENCE] = 0

    def clear_objects(self, boxes: Floats, velocities: Floats, time: float) -> None:
        """Clear the cells under and behind dynamic objects, given as `boxes` (M, 6) and `velocities` (M, 2)."""
        _clear_trails(self.rows, boxes, velocities, time)

    def insert_cells(self, cells: Floats, is_static: Bools, pose: Floats, time: float) -> Floats:
        """Merge the sweep's `cells` (C, >= 4; odometry frame), of which those with `is_static` are stored.

        Returns the stored cells (R, 6) near the ego vehicle's path that this sweep did not detect.
        """
        vehicle = self._vehicle
        footprint = (vehicle.front, vehicle.rear, vehicle.width / 2)
        local_cells, local_rows = transform_cells(cells, pose, True), transform_cells(self.rows, pose, True)
        self.rows, is_reported = _merge_cells(
            self.rows, local_rows, cells, local_cells, is_static, footprint, self._range_ahead, (time, self._odometer)
        )
        return self.rows[is_reported]


@jit_compile
def _find_passed_cells(grid: FreeSpaceGrid, rows: Floats, odometer: float) -> Bools:
    is_passed = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        has_same_viewpoint = odometer - rows[i, HIT_ODOMETER] < SAME_VIEWPOINT_M
        height = rows[i, TOP] + INTERVAL_MARGIN_M if has_same_viewpoint else get_probe_height(rows[i, TOP])
        is_passed[i] = get_occupancy(grid, rows[i, 0], rows[i, 1], height) == FREE
    return is_passed


@jit_compile
def _clear_trails(rows: Floats, boxes: Floats, velocities: Floats, time: float) -> None:
    """Clear the cells that an object covered when they were last hit, and the tall ones that it covers now."""
    for m in range(len(boxes)):
        cos, sin, half_length, half_width = (
            np.cos(boxes[m, 2]),
            np.sin(boxes[m, 2]),
            boxes[m, LENGTH] / 2,
            boxes[m, WIDTH] / 2,
        )
        vx, vy = velocities[m, 0], velocities[m, 1]
        occluded_length = OCCLUDED_LENGTH_M * (max(half_length, half_width) > 0.6)  # pedestrians have none
        for i in range(len(rows)):
            x, y, age = rows[i, 0] - boxes[m, 0], rows[i, 1] - boxes[m, 1], time - rows[i, HIT_TIME]
            along, across = abs(x * cos + y * sin) - half_length, abs(y * cos - x * sin) - half_width
            if max(along, across) < TRAIL_MARGIN_M and rows[i, TOP] > MIN_SUSPENDED_HEIGHT_M:  # it can straddle debris
                rows[i, EVIDENCE] = 0
            elif age < MAX_TRAIL_AGE_S:
                x, y = x + age * vx, y + age * vy
                along, across = abs(x * cos + y * sin) - half_length, abs(y * cos - x * sin) - half_width
                is_roof = rows[i, EVIDENCE] <= 1 and abs(rows[i, TOP] - boxes[m, HEIGHT]) < TRAIL_MARGIN_M
                if (
                    max(along - occluded_length, across - occluded_length * is_roof)
                    < TRAIL_MARGIN_M + TRAIL_SPEED_ERROR_MPS * age
                ):
                    rows[i, EVIDENCE] = 0


@jit_inline
def _is_in_wedge(x: float, y: float, behind: float, ahead: float, half_width: float) -> bool:
    return -behind < x < ahead and abs(y) < half_width + WEDGE_SLOPE * max(x, 0.0)


@jit_compile
def _merge_cells(
    rows: Floats,
    local_rows: Floats,
    cells: Floats,
    local_cells: Floats,
    is_static: Bools,
    footprint: tuple[float, float, float],
    range_ahead: float,
    stamp: tuple[float, float],
) -> tuple[Floats, Bools]:
    """A detected cell replaces the stored ones within MERGE_RADIUS_M, and inherits their evidence and heights."""
    front, rear, ego_half_width = footprint
    half_width = STORED_HALF_WIDTH_M + ego_half_width
    bucket_size, max_y = 2 * CELL_SIZE_M, half_width + WEDGE_SLOPE * range_ahead
    width = int(2 * max_y / bucket_size) + 4
    heads = np.full((int((range_ahead + STORED_BEHIND_M) / bucket_size) + 4) * width, -1, np.int32)
    links, targets = np.empty(len(cells), np.int32), np.full(len(cells), -1, np.int32)
    merged, count = np.empty((len(rows) + len(cells), ROW_SIZE)), 0
    for i in range(len(cells)):
        x, y = local_cells[i, 0], local_cells[i, 1]
        if _is_in_wedge(x, y, STORED_BEHIND_M, range_ahead, half_width):
            key = (int((x + STORED_BEHIND_M) / bucket_size) + 1) * width + int((y + max_y) / bucket_size) + 1
            links[i], heads[key] = heads[key], i
            if is_static[i]:
                for column in range(EVIDENCE):
                    merged[count, column] = cells[i, column]
                merged[count, HIT_TIME], merged[count, HIT_ODOMETER] = stamp
                merged[count, EVIDENCE], targets[i] = 1, count
                count += 1
    is_reported = np.zeros(len(merged), np.bool_)
    for r in range(len(rows)):
        x, y = local_rows[r, 0], local_rows[r, 1]
        is_under_ego = -rear < x < front and abs(y) < ego_half_width
        if rows[r, EVIDENCE] <= 0 or is_under_ego or not _is_in_wedge(x, y, STORED_BEHIND_M, range_ahead, half_width):
            continue
        key = (int((x + STORED_BEHIND_M) / bucket_size) + 1) * width + int((y + max_y) / bucket_size) + 1
        nearest, min_squared = -1, MERGE_RADIUS_M**2
        for row_offset in (-width, 0, width):
            for bucket in range(key + row_offset - 1, key + row_offset + 2):
                i = heads[bucket]
                while i >= 0:
                    squared = (local_cells[i, 0] - x) ** 2 + (local_cells[i, 1] - y) ** 2
                    if squared < min_squared:
                        nearest, min_squared = i, squared
                    i = links[i]
        target = targets[nearest] if nearest >= 0 else -1
        if target >= 0:
            merged[target, EVIDENCE] = min(max(merged[target, EVIDENCE], rows[r, EVIDENCE] + 1), MAX_EVIDENCE)
            merged[target, TOP] = max(merged[target, TOP], rows[r, TOP])
            merged[target, BOTTOM] = min(merged[target, BOTTOM], rows[r, BOTTOM])
            continue
        for column in range(ROW_SIZE):
            merged[count, column] = rows[r, column]
        is_reported[count] = nearest < 0 and _is_in_wedge(x, y, 0.0, range_ahead, ego_half_width + REPORTED_MARGIN_M)
        count += 1
    return merged[:count], is_reported[:count]
