"""The inputs of the lane network."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bytes, Floats, Integers
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.model.bev_grid import CELL_SIZE_M, LATERAL_RANGE_M, REAR_RANGE_M
from goalflow_ros.model.lanes.bev_accumulator import (
    BRIGHTNESS,
    CAMERA,
    GREEN,
    HEIGHT,
    LIDAR,
    MARKING,
    OBSERVED,
    OBSTACLE,
    resample_planes,
)

POINT_SPACING_M: Final = 2.0
STEP_COUNT: Final = 12  # a segment has one more point
WINDOW_SHAPE: Final = (96, 64)  # cells: from 8 m behind the window's pose to 40 m ahead, and 16 m to each side
PATCHES_SHAPE: Final = (WINDOW_SHAPE[0] // 4, WINDOW_SHAPE[1] // 4, 16 * 8)
GOAL_FEATURE_COUNT: Final = 8
MAX_GOAL_DISTANCE_M: Final = 260.0  # the maximum in the training data


def crop_window(bev: Bytes, pose: Floats) -> Bytes:
    """Return the window (2, 96, 64, 4) of `bev` around the axle-frame `pose` (3,), aligned with its heading."""
    corner = to_parent_frame(np.array([-REAR_RANGE_M, -CELL_SIZE_M * WINDOW_SHAPE[1] / 2, 0.0]), pose)
    corner_in_cells = (corner + np.array([REAR_RANGE_M, LATERAL_RANGE_M, 0.0])) / [CELL_SIZE_M, CELL_SIZE_M, 1.0]
    return resample_planes(bev, corner_in_cells, *WINDOW_SHAPE)


def encode_destinations(destinations: Floats) -> Floats:
    """Return features (..., 8) of about unit magnitude for `destinations` (..., 2) in the frame of a window's pose."""
    x, y = destinations[..., 0], destinations[..., 1]
    distance = np.hypot(x, y) + 1.0
    features = [
        x / distance,
        np.log(np.minimum(distance, MAX_GOAL_DISTANCE_M) / 50),
        x.clip(-40, 120) / 40,
        x.clip(-10, 40) / 20,
        np.abs(y) / distance,
        2 * y / distance,
        y.clip(-90, 90) / 45,
        y.clip(-20, 20) / 10,
    ]
    return np.stack(features, axis=-1).astype(np.float32)


@jit_compile
def extract_patches(window: Bytes) -> Integers:
    """Return int8 (24, 16, 128): 8 features per cell, with 4 x 4 cells as channels. Colors are mean-centered."""
    lidar, camera = window[LIDAR], window[CAMERA]
    observed_sum = camera[..., OBSERVED].sum() + 255.0
    mean_brightness, mean_green = camera[..., BRIGHTNESS].sum() / observed_sum, camera[..., GREEN].sum() / observed_sum
    patches = np.empty(PATCHES_SHAPE, np.int8)
    for row in range(WINDOW_SHAPE[0]):
        for column in range(WINDOW_SHAPE[1]):
            lidar_cell, camera_cell = lidar[row, column], camera[row, column]
            height, observed = 4.0 * lidar_cell[HEIGHT] - lidar_cell[OBSERVED], float(camera_cell[OBSERVED])
            features = (
                float(lidar_cell[OBSERVED]),
                height,
                min(max(4 * height, -255.0), 255.0),
                float(lidar_cell[OBSTACLE]),
                observed,
                4.0 * camera_cell[MARKING],
                6 * (camera_cell[BRIGHTNESS] - mean_brightness * observed),
                6 * (camera_cell[GREEN] - mean_green * observed),
            )
            first_channel = 8 * (row % 4 * 4 + column % 4)
            for index in range(8):
                patches[row // 4, column // 4, first_channel + index] = min(max(features[index] / 8, -127.0), 127.0)
    return patches
