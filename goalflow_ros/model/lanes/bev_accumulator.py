"""Temporal accumulation of LiDAR and camera measurements of the ground in a bird's-eye view (BEV).

A BEV is a uint8 array (2, ROW_COUNT, COLUMN_COUNT, 4) with one plane for each sensor. Channel 0 of a plane marks the
observed cells. It premultiplies the other channels, so that a BEV can be resampled linearly.
"""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import cv2
import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import HEADING, Bools, Bytes, Floats, Integers
from goalflow_ros.frame import Calibration, Camera, Frame
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.model.bev_grid import (
    CELL_SIZE_M,
    COLUMN_COUNT,
    LATERAL_RANGE_M,
    REAR_RANGE_M,
    ROW_COUNT,
    TRAINING_VEHICLE,
)
from goalflow_ros.model.lens import project_rays, round_pixels
from goalflow_ros.model.panorama import flatten_calibration, is_same_rig

LIDAR, CAMERA = range(2)  # planes
OBSERVED, HEIGHT, OBSTACLE = range(3)  # LiDAR channels; OBSTACLE is neither accumulated nor premultiplied
BRIGHTNESS, MARKING, GREEN = range(1, 4)  # camera channels

GRID_SIZE: Final = 320  # cells along each side of the accumulation grid, which is aligned with the odometry frame
SCROLL_STEP_CELLS: Final = 8
DECAY_DISTANCE_M: Final = 12.0  # the weight of a measurement decays exponentially with the distance traveled
MAX_LOG_GAIN: Final = 10.0
MIN_FRAME_WEIGHT_M: Final = 0.02  # a frame's weight is the distance traveled since the previous frame
MIN_GROUND_HEIGHT_M: Final = -0.1
MAX_GROUND_HEIGHT_M: Final = 0.3
MAX_OBSTACLE_HEIGHT_M: Final = 2.5
AZIMUTH_BIN_COUNT: Final = 240  # of the occlusion test

# The ground-plane points at which the images are sampled. Lane markings are thin and mostly parallel to x.
SAMPLE_X, SAMPLE_Y = np.meshgrid(np.arange(2.0, 42.0, 0.5), np.arange(-20.0, 20.0, 0.125), indexing="ij")
HOOD_HEIGHT_M: Final = 0.9  # the ego vehicle occludes the rays that cross its footprint at this height
MARKING_KERNEL: Final = np.ones((1, 11), np.uint8)  # the top-hat transform keeps bright features narrower than this
LOG_INTENSITIES: Final = np.log(np.arange(256, dtype=np.float32) + np.float32(8))  # by pixel value


class BevAccumulator:
    """A scrolling grid of exponentially weighted means."""

    def __init__(self) -> None:
        self._mapper = _InversePerspectiveMapper()
        self.reset()

    def reset(self) -> None:
        self._sums = np.zeros((2, GRID_SIZE, GRID_SIZE, 4), np.float32)  # weights, then weighted values in [0, 1]
        self._log_gain = 0.0  # `_sums` is scaled by its exponential, which replaces decaying every cell in each frame
        self._corner = np.zeros(2, np.int64)  # of the grid, in cells of the odometry frame
        self._previous_position: Floats | None = None

    def add_frame(self, frame: Frame, cloud: Floats) -> Bytes:
        """Accumulate `frame` and return the BEV. `cloud` (N, 3) has axle-frame x, y and the height above the ground."""
        position = frame.state[:2]
        distance = 1.0 if self._previous_position is None else float(np.hypot(*(position - self._previous_position)))
        self._previous_position, frame_weight = position, max(distance, MIN_FRAME_WEIGHT_M)
        self._scroll_grid(position)
        self._log_gain += frame_weight / DECAY_DISTANCE_M
        if self._log_gain > MAX_LOG_GAIN:
            self._sums *= np.float32(np.exp(-self._log_gain))
            self._log_gain = 0.0
        weight = frame_weight * float(np.exp(self._log_gain))

        ego_pose = np.r_[position / CELL_SIZE_M - self._corner, frame.state[HEADING]]
        ground_points, heights, obstacle_points = _split_cloud(as_contiguous_array(cloud, np.float32))
        _splat_points(self._sums[LIDAR], ego_pose, ground_points, heights, np.full(len(ground_points), weight))
        for points, values, weights in self._mapper.sample_road(frame.cameras, obstacle_points):
            _splat_points(self._sums[CAMERA], ego_pose, points, values, weight * weights)
        return self._render_bev(ego_pose, obstacle_points)

    def _scroll_grid(self, position: Floats) -> None:
        """Center the grid near `position`. It shifts by whole cells, which needs no interpolation."""
        step_indices = np.round(position / (CELL_SIZE_M * SCROLL_STEP_CELLS)).astype(np.int64)
        corner = step_indices * SCROLL_STEP_CELLS - GRID_SIZE // 2
        if (corner != self._corner).any():
            shifts = (corner - self._corner).clip(-GRID_SIZE, GRID_SIZE).tolist()
            source, target = (
                [slice(max(sign * shift, 0), GRID_SIZE + min(sign * shift, 0)) for shift in shifts] for sign in (1, -1)
            )
            sums = np.zeros_like(self._sums)
            sums[:, target[0], target[1]] = self._sums[:, source[0], source[1]]
            self._sums, self._corner = sums, corner

    def _render_bev(self, ego_pose: Floats, obstacle_points: Floats) -> Bytes:
        corner_pose = to_parent_frame(np.array([-REAR_RANGE_M, -LATERAL_RANGE_M, 0.0]) / CELL_SIZE_M, ego_pose)
        sums = resample_planes(self._sums, corner_pose, ROW_COUNT, COLUMN_COUNT)
        bev = _normalize_sums(sums.reshape(-1, 4), 1e-6 * np.exp(self._log_gain)).reshape(sums.shape)
        _mark_obstacles(bev, obstacle_points)
        return bev


def resample_planes(planes: np.ndarray, corner_pose: Floats, row_count: int, column_count: int) -> np.ndarray:
    """Return a rotated crop (2, row_count, column_count, 4). `corner_pose` (3,) is its row, column and heading."""
    row, column, heading = to_parent_frame(np.array([0.5, 0.5, 0.0]), corner_pose)
    cos, sin = np.cos(heading), np.sin(heading)
    matrix = np.array([[cos, sin, column - 0.5], [-sin, cos, row - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crops = np.empty((len(planes), row_count, column_count, planes.shape[-1]), planes.dtype)
    for plane, crop in zip(planes, crops, strict=True):
        cv2.warpAffine(plane, matrix, (column_count, row_count), crop, flags)
    return crops


class _CameraMap(NamedTuple):
    """The rectangle of ground samples that one camera supplies, with the margin that the top-hat transform reads."""

    name: str
    pixels: Integers  # (H, W, 2) int16 column and row in the image
    indices: Integers  # (M,) of the supplied samples in the flattened rectangle
    points: Floats  # (M, 2) axle frame, m
    azimuth_bins: Integers  # (M,)
    ranges: Floats  # (M,) from the front camera, m


class _InversePerspectiveMapper:
    """Samples the camera images on the ground plane, which assumes a flat road."""

    def __init__(self) -> None:
        self._rig: dict[str, Floats] = {}
        self._maps: list[_CameraMap] = []

    def sample_road(
        self, cameras: dict[str, Camera], obstacle_points: Floats
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield each camera's unoccluded points (N, 2), their channels (N, 3) and their inverse-square weights (N,)."""
        self._update_maps({name: camera.calibration for name, camera in cameras.items()})
        x, y = obstacle_points[:, 0] - np.float32(self._origin[0]), obstacle_points[:, 1] - np.float32(self._origin[1])
        obstacle_ranges = _find_min_ranges(np.arctan2(y, x), x, y)
        for name, pixels, indices, points, azimuth_bins, ranges in self._maps:
            colors: Any = cv2.remap(cameras[name].image, pixels, None, cv2.INTER_NEAREST)
            brightness, greens = _compute_log_colors(colors.reshape(-1, colors.shape[2]))
            markings: Any = cv2.morphologyEx(brightness.reshape(pixels.shape[:2]), cv2.MORPH_TOPHAT, MARKING_KERNEL)
            yield _collect_samples(
                brightness, markings.ravel(), greens, obstacle_ranges, indices, points, azimuth_bins, ranges
            )

    def _update_maps(self, calibrations: dict[str, Calibration]) -> None:
        rig = {
            name: np.concatenate([flatten_calibration(calibration), calibration.mount[:3, 3]])
            for name, calibration in calibrations.items()
        }
        if is_same_rig(rig, self._rig):
            return
        self._rig, self._maps, self._origin = rig, [], calibrations["front"].mount[:2, 3]
        is_unassigned, points = np.ones(SAMPLE_X.shape, bool), np.stack([SAMPLE_X, SAMPLE_Y, np.zeros_like(SAMPLE_X)])
        for name in sorted(calibrations):  # the front camera comes first
            calibration = calibrations[name]
            position = calibration.mount[:3, 3, None, None]
            pixels, is_visible = round_pixels(project_rays(points - position, calibration), calibration)
            if position[2] > HOOD_HEIGHT_M:
                x, y, _ = points + (position - points) * HOOD_HEIGHT_M / position[2]
                is_visible &= (x > TRAINING_VEHICLE.front) | (np.abs(y) > TRAINING_VEHICLE.width / 2)
            if (mask := is_visible & is_unassigned).any():
                self._maps.append(_create_camera_map(name, pixels, mask, self._origin))
            is_unassigned &= ~is_visible


def _create_camera_map(name: str, pixels: Integers, mask: Bools, origin: Floats) -> _CameraMap:
    """`pixels` and `mask` cover all samples. `origin` (2,) is the center of the occlusion test."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    margin = MARKING_KERNEL.size - 1
    window = np.s_[top : top + height, max(left - margin, 0) : left + width + margin]
    points = np.column_stack([SAMPLE_X[mask], SAMPLE_Y[mask]])
    x, y = (points - origin).T
    azimuth_bins = _find_azimuth_bins(np.arctan2(y, x))
    return _CameraMap(name, pixels[window].copy(), np.flatnonzero(mask[window]), points, azimuth_bins, np.hypot(x, y))


@jit_compile
def _find_azimuth_bins(azimuths: Floats) -> Integers:
    return ((azimuths / (2 * np.pi) + 0.5) * AZIMUTH_BIN_COUNT).astype(np.intp) % AZIMUTH_BIN_COUNT


@jit_compile
def _find_min_ranges(azimuths: Floats, x: Floats, y: Floats) -> Floats:
    """Return the range in m of the nearest point in each azimuth bin, or infinity."""
    squared_ranges = np.full(AZIMUTH_BIN_COUNT, np.inf)
    for index, azimuth_bin in enumerate(_find_azimuth_bins(azimuths)):
        squared_ranges[azimuth_bin] = min(squared_ranges[azimuth_bin], x[index] ** 2 + y[index] ** 2)
    return np.sqrt(squared_ranges)


@jit_compile
def _compute_log_colors(colors: Bytes) -> tuple[Floats, Floats]:
    """Return the mean logarithm (N,) of the first three channels of `colors` (N, C), and that of green."""
    brightness, greens = np.empty(len(colors), np.float32), np.empty(len(colors), np.float32)
    for index in range(len(colors)):
        greens[index] = LOG_INTENSITIES[colors[index, 1]]
        # This order of summation gives identical results for RGB and BGR.
        total = LOG_INTENSITIES[colors[index, 0]] + LOG_INTENSITIES[colors[index, 2]] + greens[index]
        brightness[index] = total / np.float32(3)
    return brightness, greens


@jit_compile
def _collect_samples(
    brightness: Floats,
    markings: Floats,
    greens: Floats,
    obstacle_ranges: Floats,
    indices: Integers,
    points: Floats,
    azimuth_bins: Integers,
    ranges: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return one result of `sample_road`. The last four arguments are fields of `_CameraMap`."""
    kept_points, values, weights = np.empty_like(points), np.empty((len(points), 3)), np.empty(len(points))
    count = 0
    for sample, index in enumerate(indices):
        if ranges[sample] < obstacle_ranges[azimuth_bins[sample]]:
            kept_points[count, 0], kept_points[count, 1] = points[sample, 0], points[sample, 1]
            values[count, 0] = min(max((brightness[index] - 2.0) / 3.6, 0.0), 1.0)
            values[count, 1] = min(max(markings[index], 0.0), 1.0)
            values[count, 2] = min(max(0.5 + 1.5 * (greens[index] - brightness[index]), 0.0), 1.0)
            weights[count] = (10 / ranges[sample]) ** 2
            count += 1
    return kept_points[:count], values[:count], weights[:count]


@jit_compile
def _normalize_sums(sums: Floats, min_weight: float) -> Bytes:
    """Return `sums` (N, 4) divided by their weights, in 0 to 255. A cell far below `min_weight` becomes 0."""
    cells = np.empty((len(sums), 4), np.uint8)
    for index in range(len(sums)):
        scale = np.float32(255) / (sums[index, 0] + np.float32(min_weight))
        for channel in range(4):
            cells[index, channel] = np.int32(sums[index, channel] * scale + np.float32(0.5))
    return cells


@jit_compile
def _split_cloud(cloud: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the ground points (G, 2), their heights (G, 1) scaled to [0, 1], and the obstacle points (S, 2)."""
    ground_points, heights = np.empty((len(cloud), 2)), np.empty((len(cloud), 1))
    obstacle_points = np.empty((len(cloud), 2), np.float32)
    min_height, height_span = np.float32(MIN_GROUND_HEIGHT_M), np.float32(MAX_GROUND_HEIGHT_M - MIN_GROUND_HEIGHT_M)
    ground_count = obstacle_count = 0
    for index in range(len(cloud)):
        x, y, height = cloud[index, 0], cloud[index, 1], cloud[index, 2]
        if height < np.float32(MAX_GROUND_HEIGHT_M):
            ground_points[ground_count, 0], ground_points[ground_count, 1] = x, y
            heights[ground_count, 0] = (max(height, min_height) - min_height) / height_span
            ground_count += 1
        elif height < MAX_OBSTACLE_HEIGHT_M:
            obstacle_points[obstacle_count, 0], obstacle_points[obstacle_count, 1] = x, y
            obstacle_count += 1
    return ground_points[:ground_count], heights[:ground_count], obstacle_points[:obstacle_count]


@jit_compile
def _mark_obstacles(bev: Bytes, obstacle_points: Floats) -> None:
    for index in range(len(obstacle_points)):
        row = (obstacle_points[index, 0] + REAR_RANGE_M) / CELL_SIZE_M
        column = (obstacle_points[index, 1] + LATERAL_RANGE_M) / CELL_SIZE_M
        if 0 <= row < ROW_COUNT and 0 <= column < COLUMN_COUNT:
            bev[LIDAR, int(row), int(column), OBSTACLE] = 255


@jit_compile
def _splat_points(sums: Floats, ego_pose: Floats, points: Floats, values: Floats, weights: Floats) -> None:
    """Add `values` (N, C) at axle-frame `points` (N, 2) to `sums` by bilinear splatting. `ego_pose` is in cells."""
    cos, sin = np.cos(ego_pose[2]) / CELL_SIZE_M, np.sin(ego_pose[2]) / CELL_SIZE_M
    for index in range(len(points)):
        x = ego_pose[0] + points[index, 0] * cos - points[index, 1] * sin - 0.5
        y = ego_pose[1] + points[index, 0] * sin + points[index, 1] * cos - 0.5
        if 0 <= x < GRID_SIZE - 1 and 0 <= y < GRID_SIZE - 1:
            row, column = np.uint32(x), np.uint32(y)  # unsigned indices need no wraparound check
            next_row, next_column = row + np.uint32(1), column + np.uint32(1)
            row_fraction, column_fraction = np.float32(x - row), np.float32(y - column)
            value = np.float32(weights[index])
            for channel in range(values.shape[1] + 1):
                if channel:
                    value = np.float32(weights[index] * values[index, channel - 1])
                far = value * row_fraction
                near = value - far
                sums[row, column, channel] += near - near * column_fraction
                sums[row, next_column, channel] += near * column_fraction
                sums[next_row, column, channel] += far - far * column_fraction
                sums[next_row, next_column, channel] += far * column_fraction
