"""The LiDAR's resolution, field of view and blocked sectors, estimated from its sweeps."""

from typing import Final

import numpy as np
from scipy import ndimage

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.polar_bins import COLUMN_COUNT
from goalflow_ros.perception.lidar.preprocessing import SensorFault, Sweep

UPDATE_INTERVAL_S: Final = 1.0  # of the resolution
SECTOR_COUNT: Final = 36
WINDOW_HALF_ANGLE_RAD: Final = np.radians(5.0)  # the resolution is measured within this angle of the x axis
PROBE_COUNT: Final = 48
AZIMUTH_RESOLUTION_LIMITS_RAD: Final = (np.radians(0.1), np.radians(2.0))
ELEVATION_RESOLUTION_LIMITS_RAD: Final = (np.radians(0.1), np.radians(4.0))
MIN_ANGLE_RAD: Final = np.radians(0.03)  # returns closer than this are echoes of one ray
MIN_ELEVATION_SPAN_RAD: Final = np.radians(2.0)
BLOCKAGE_TIMEOUT_S: Final = 0.5
REQUIRED_HALF_ANGLE_DEG: Final = 10  # the field of view must include this much on either side of the x axis
MONITORED_HALF_ANGLE_DEG: Final = 45  # a sector within this angle must not stop returning
# Deskewing shifts the azimuth of a return, the more the nearer it is. Only far returns therefore define the field of
# view, and its edges are not monitored.
MIN_VIEW_RANGE_M, EDGE_MARGIN_DEG = 12.0, 20
COLUMN_ANGLES_DEG: Final = np.arange(COLUMN_COUNT) * 360 / COLUMN_COUNT - 179.5


class SensorModel:
    def __init__(self) -> None:
        self.azimuth_resolution = float(AZIMUTH_RESOLUTION_LIMITS_RAD[1])  # rad
        self.elevation_resolution = float(ELEVATION_RESOLUTION_LIMITS_RAD[1])  # rad
        self.solid_angles: Floats = np.ones(SECTOR_COUNT)  # (SECTOR_COUNT,) per return, sr
        self.covered_columns: Bools = np.zeros(COLUMN_COUNT, bool)  # in the last sweep
        self.field_of_view: Bools = np.zeros(COLUMN_COUNT, bool)
        self._last_return_times: Floats = np.full(COLUMN_COUNT, -np.inf)
        self._update_time = -np.inf

    def update(self, time: float, sweep: Sweep, origin: Floats, max_ranges: Floats) -> None:
        """Raises SensorFault for a planar scan, and for a sector ahead without returns for BLOCKAGE_TIMEOUT_S.

        `max_ranges` (COLUMN_COUNT,) has the range in m of each column's farthest return, or 0.
        """
        if time - self._update_time >= UPDATE_INTERVAL_S:
            self._estimate_resolution(sweep, origin)
            self._update_time = time
        # Morphological closing over the columns that fall between two rays.
        max_gap = int(np.ceil(self.azimuth_resolution * COLUMN_COUNT / (2 * np.pi) - 0.05))
        self.covered_columns = _close_gaps(max_ranges > 0, max(max_gap, 1))
        self.field_of_view |= _close_gaps(max_ranges > MIN_VIEW_RANGE_M, max(max_gap, 1))
        self._last_return_times[self.covered_columns] = time
        self._check_blockage(time)

    def _estimate_resolution(self, sweep: Sweep, origin: Floats) -> None:
        gaps, spans, counts = _measure_sampling(sweep, origin)
        if spans.max() < MIN_ELEVATION_SPAN_RAD:
            raise SensorFault(
                f"the LiDAR cloud is a planar scan: its returns span {np.degrees(spans.max()):.1f} degrees of "
                f"elevation, and a 3D LiDAR with at least {np.degrees(MIN_ELEVATION_SPAN_RAD):.0f} is required"
            )
        self.solid_angles = np.maximum(spans, MIN_ELEVATION_SPAN_RAD) * (2 * np.pi / SECTOR_COUNT) / (counts + 1)
        azimuth_gaps, elevation_gaps = (np.sort(column[np.isfinite(column)]) for column in gaps.T)
        if len(azimuth_gaps) and len(elevation_gaps):
            azimuth, elevation = azimuth_gaps[len(azimuth_gaps) // 2], elevation_gaps[len(elevation_gaps) * 3 // 4]
            self.azimuth_resolution = float(np.clip(azimuth, *AZIMUTH_RESOLUTION_LIMITS_RAD))
            self.elevation_resolution = float(np.clip(elevation, *ELEVATION_RESOLUTION_LIMITS_RAD))

    def _check_blockage(self, time: float) -> None:
        if self.covered_columns.all():
            return
        is_interior = ndimage.minimum_filter1d(self.field_of_view, 2 * EDGE_MARGIN_DEG + 1, mode="wrap")
        half_angles = np.where(is_interior, MONITORED_HALF_ANGLE_DEG, REQUIRED_HALF_ANGLE_DEG)
        is_timed_out = time - self._last_return_times > BLOCKAGE_TIMEOUT_S - 1e-3
        blocked = np.flatnonzero(is_timed_out & (np.abs(COLUMN_ANGLES_DEG) < half_angles))
        if len(blocked):
            start = stop = blocked[np.abs(COLUMN_ANGLES_DEG[blocked]).argmin()]
            while start > 0 and is_timed_out[start - 1]:
                start -= 1
            while stop < COLUMN_COUNT - 1 and is_timed_out[stop + 1]:
                stop += 1
            raise SensorFault(
                f"the LiDAR is blocked ahead: no returns between {COLUMN_ANGLES_DEG[start] - 0.5:.0f} and "
                f"{COLUMN_ANGLES_DEG[stop] + 0.5:.0f} degrees"
            )


@jit_compile
def _close_gaps(has_return: Bools, max_gap: int) -> Bools:
    closed, previous = has_return.copy(), -COLUMN_COUNT
    for column in range(COLUMN_COUNT + max_gap + 1):
        if has_return[column % COLUMN_COUNT]:
            if column - previous - 1 <= max_gap:
                for between in range(previous + 1, column):
                    closed[between % COLUMN_COUNT] = True
            previous = column
    return closed


@jit_compile
def _measure_sampling(sweep: Sweep, origin: Floats) -> tuple[Floats, Floats, Integers]:
    """Return the angles (PROBE_COUNT, 2) from returns ahead to their nearest neighbors in azimuth and in elevation,
    and the span of elevations and the return count (SECTOR_COUNT,) of each sector. Angles are in rad."""
    points, ranges, azimuths, _ = sweep
    low, high, counts = np.full(SECTOR_COUNT, np.inf), np.full(SECTOR_COUNT, -np.inf), np.zeros(SECTOR_COUNT, np.int64)
    window, size = np.empty((len(points), 2)), 0
    for i in range(len(points)):
        slope, sector = (points[i, 2] - origin[2]) / ranges[i], int(azimuths[i] * SECTOR_COUNT)
        low[sector], high[sector] = min(low[sector], slope), max(high[sector], slope)
        counts[sector] += 1
        if abs(azimuths[i] - 0.5) * 2 * np.pi < WINDOW_HALF_ANGLE_RAD:
            window[size, 0], window[size, 1] = (points[i, 1] - origin[1]) / ranges[i], slope
            size += 1
    gaps = np.full((PROBE_COUNT, 2), np.inf)
    for probe in range(PROBE_COUNT if size else 0):
        i = int((probe * 0.618034) % 1.0 * size)  # a golden-ratio sequence does not alias with the firing order
        for j in range(size):
            across, up = abs(window[j, 0] - window[i, 0]), abs(window[j, 1] - window[i, 1])
            if across > MIN_ANGLE_RAD and up < across / 2:
                gaps[probe, 0] = min(gaps[probe, 0], across)
            elif up > MIN_ANGLE_RAD and across < up / 2:
                gaps[probe, 1] = min(gaps[probe, 1], up)
    return gaps, np.maximum(np.arctan(high) - np.arctan(low), 0.0), counts
