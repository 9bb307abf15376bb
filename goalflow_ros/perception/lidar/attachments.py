"""LiDAR returns from parts of the ego vehicle outside its footprint, such as mirrors, racks and antennas."""

from typing import Final

import numpy as np
from scipy import ndimage

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.perception.lidar.cells import BOTTOM, CELL_SIZE_M, MAX_CURB_HEIGHT_M

MAX_OVERHANG_M: Final = 0.8  # from the footprint
MAX_LENGTH_M: Final = 1.6  # anything longer is a guardrail or a wall that the vehicle drives along
MIN_OCCUPIED_DISTANCE_M: Final = 2.0  # longer than MAX_LENGTH_M, so that no static object stays in one cell
AVERAGING_DISTANCE_M: Final = 200.0
MIN_OCCUPIED_FRACTION: Final = 0.3  # of the distance traveled


class AttachmentMask:
    """Occupancy of the cells around the footprint in the axle frame, averaged over the distance traveled."""

    def __init__(self, vehicle: VehicleSettings) -> None:
        self._corner = -np.array([vehicle.rear, vehicle.width / 2]) - MAX_OVERHANG_M
        shape = np.ceil((np.array([vehicle.length, vehicle.width]) + 2 * MAX_OVERHANG_M) / CELL_SIZE_M).astype(int)
        self._occupied_distances: Floats = np.zeros(shape)  # m
        self._distance = 0.0
        self._mask: Bools = np.zeros(shape, bool)

    def update(self, cells: Floats, distance_m: float) -> Bools:
        """Return which `cells` (C,) are attachments. `distance_m` was driven since the previous sweep."""
        decay = np.exp(-distance_m / AVERAGING_DISTANCE_M)
        indices = _get_flat_indices(cells, self._corner, *self._mask.shape)
        self._occupied_distances *= decay
        self._occupied_distances.reshape(-1)[indices[indices >= 0]] += distance_m
        self._distance = self._distance * decay + distance_m
        self._mask[:] = self._occupied_distances > max(MIN_OCCUPIED_FRACTION * self._distance, MIN_OCCUPIED_DISTANCE_M)
        if not self._mask.any():
            return np.zeros(len(cells), bool)
        labels, _ = ndimage.label(self._mask, np.ones((3, 3)))
        for label, slices in enumerate(ndimage.find_objects(labels), start=1):
            if max(axis.stop - axis.start for axis in slices) * CELL_SIZE_M > MAX_LENGTH_M:
                self._mask[labels == label] = False
        return (indices >= 0) & ndimage.binary_dilation(self._mask, np.ones((3, 3))).reshape(-1)[indices]

    def get_positions(self) -> Floats:
        """Return the centers (A, 2) of the masked cells in the axle frame, m."""
        return self._corner + (np.argwhere(self._mask) + 0.5) * CELL_SIZE_M


@jit_compile
def _get_flat_indices(cells: Floats, corner: Floats, row_count: int, column_count: int) -> np.ndarray:
    """Return each cell's index in the mask, or -1 if it is outside or its BOTTOM is at most MAX_CURB_HEIGHT_M."""
    indices = np.full(len(cells), -1)
    for i in range(len(cells)):
        row, column = (cells[i, 0] - corner[0]) / CELL_SIZE_M, (cells[i, 1] - corner[1]) / CELL_SIZE_M
        if 0 <= row < row_count and 0 <= column < column_count and cells[i, BOTTOM] > MAX_CURB_HEIGHT_M:
            indices[i] = int(row) * column_count + int(column)
    return indices
