"""The tracker's state between sweeps, and its update."""

from collections import deque
from typing import Final

import numpy as np

from goalflow_ros.perception.lidar.free_space import FreeSpaceGrid
from goalflow_ros.perception.tracking.association import update_tracks
from goalflow_ros.perception.tracking.detections import Detections
from goalflow_ros.perception.tracking.dynamic_objects import DynamicObjects, extract_dynamic_objects
from goalflow_ros.perception.tracking.motion_evidence import confirm_crossing, confirm_motion
from goalflow_ros.perception.tracking.track import TRACK, Tracks

EVIDENCE_AGES_S: Final = (0.2, 0.45, 0.9)  # of the grids that can confirm motion; slower objects need older ones
MAX_GRID_AGE_S: Final = 1.05
MAX_ID: Final = 1_000_000_000


class Tracker:
    def __init__(self) -> None:
        self.tracks: Tracks = np.zeros(0, TRACK)
        self._grids: deque[FreeSpaceGrid] = deque(maxlen=32)
        self._next_id = 0

    def allocate_ids(self, count: int) -> int:
        """Return the first of `count` consecutive unused ids."""
        first_id, self._next_id = self._next_id, (self._next_id + count) % MAX_ID
        return first_id

    def update(self, detections: Detections, grid: FreeSpaceGrid, azimuth_resolution: float) -> DynamicObjects:
        time, first_id = grid.time, self.allocate_ids(len(detections.boxes))
        dt = time - self._grids[-1].time if self._grids else 0.0
        self.tracks = update_tracks(self.tracks, detections, grid.origin, time, first_id)
        confirm_motion(self.tracks, detections, grid, self._select_earlier_grids(grid))
        confirm_crossing(self.tracks, detections, grid.origin, time, dt)
        self._grids.append(grid)
        return extract_dynamic_objects(self.tracks, detections, grid, azimuth_resolution)

    def _select_earlier_grids(self, current: FreeSpaceGrid) -> tuple[FreeSpaceGrid, ...]:
        """Return the grid nearest to each of EVIDENCE_AGES_S; `current` in the first sweep, which confirms nothing."""
        time = current.time
        while self._grids and time - self._grids[0].time > MAX_GRID_AGE_S:
            self._grids.popleft()
        grids = self._grids or [current]
        return tuple(min(grids, key=lambda grid: abs(time - grid.time - age)) for age in EVIDENCE_AGES_S)
