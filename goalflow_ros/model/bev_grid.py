"""The bird's-eye-view (BEV) grid of the compact and lane networks, and the vehicle of their training data.

The grid is in the axle frame. Its rows run along x and its columns along y.
"""

from typing import Final

from goalflow_ros.config.vehicle import VehicleSettings

CELL_SIZE_M: Final = 0.5
REAR_RANGE_M: Final = 8.0
FORWARD_RANGE_M: Final = 72.0
LATERAL_RANGE_M: Final = 24.0  # to each side
ROW_COUNT: Final = round((REAR_RANGE_M + FORWARD_RANGE_M) / CELL_SIZE_M)
COLUMN_COUNT: Final = round(2 * LATERAL_RANGE_M / CELL_SIZE_M)

TRAINING_VEHICLE: Final = VehicleSettings()
