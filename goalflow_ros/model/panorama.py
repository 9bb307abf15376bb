"""Reprojection of one to three cameras onto the panorama of nuPlan's camera rig.

The reprojection matches ray directions, which assumes a scene at infinity. It compensates for a different lens or
rotation, but not for a different position.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Final

import cv2
import numpy as np

from goalflow_ros.common.state import Bytes, Floats, Integers
from goalflow_ros.frame import CAMERA_NAMES, Calibration, Camera
from goalflow_ros.model.lens import pad_coefficients, project_rays, round_pixels, unproject_pixels
from goalflow_ros.model.nuplan import NUPLAN_RIG, PANORAMA_COLUMNS, PANORAMA_ROWS

MAX_SUPERSAMPLING: Final = 3  # samples along each side of a panorama pixel
GRID_ROW_COUNT: Final = 64  # the lens models are evaluated on a grid of about this many rows, and interpolated
CALIBRATION_TOLERANCE: Final = 1e-4  # a smaller change of a calibration does not recompute the pixel maps


@dataclass(frozen=True)
class _Patch:
    """The region of one panorama section that one camera supplies."""

    camera_name: str
    window: tuple[slice, slice]  # rows and columns of the panorama
    mask: Bytes  # (h, w) nonzero for the pixels of `window` that this camera supplies
    pixel_map: Integers  # (h * supersampling, w * supersampling, 2) int16 column and row in the camera's image


class PanoramaStitcher:
    """Caches the pixel maps of the current calibrations."""

    def __init__(self, height: int, width: int) -> None:
        self._shape = height, width
        self._rig: dict[str, Floats] = {}
        self._patches: list[_Patch] = []

    def __call__(self, cameras: Mapping[str, Camera]) -> Bytes:
        """Return the RGB panorama (height, width, 3). It is black outside every camera's field of view."""
        self._update_patches({name: camera.calibration for name, camera in cameras.items()})
        panorama = np.zeros((*self._shape, 3), dtype=np.uint8)
        for patch in self._patches:
            camera = cameras[patch.camera_name]
            samples = cv2.remap(camera.image, patch.pixel_map, None, cv2.INTER_NEAREST)
            pixels = cv2.resize(samples, patch.mask.shape[::-1], interpolation=cv2.INTER_AREA)
            rgb = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if camera.order == "bgr" else cv2.COLOR_RGBA2RGB)
            cv2.copyTo(rgb, patch.mask, panorama[patch.window])
        return panorama

    def _update_patches(self, calibrations: Mapping[str, Calibration]) -> None:
        rig = {name: flatten_calibration(calibration) for name, calibration in calibrations.items()}
        if not is_same_rig(rig, self._rig):
            self._rig, self._patches = rig, _compute_patches(calibrations, *self._shape)


def compute_coverage(calibrations: Mapping[str, Calibration]) -> float:
    """Return the fraction of the panorama that is in the field of view of at least one camera."""
    height, width = 32, 128
    return sum(int(patch.mask.sum()) for patch in _compute_patches(calibrations, height, width)) / (height * width)


def flatten_calibration(calibration: Calibration) -> Floats:
    """Return the values that the pixel maps depend on, as one vector."""
    size, rotation = [calibration.width, calibration.height], calibration.mount[:3, :3]
    lens = calibration.intrinsics.ravel(), pad_coefficients(calibration), [calibration.is_fisheye]
    return np.concatenate([size, *lens, rotation.ravel()])


def is_same_rig(first: Mapping[str, Floats], second: Mapping[str, Floats]) -> bool:
    """Compare two mappings from camera names to flattened calibrations."""
    return first.keys() == second.keys() and all(
        np.abs(first[name] - second[name]).max() <= CALIBRATION_TOLERANCE for name in first
    )


def _compute_patches(calibrations: Mapping[str, Calibration], height: int, width: int) -> list[_Patch]:
    """Fill each section (left, front, right) from the camera of the same name first, then from the other cameras."""
    patches = []
    supersampling = min(MAX_SUPERSAMPLING, max(1, len(PANORAMA_ROWS) // height))
    center_samples = np.s_[supersampling // 2 :: supersampling]
    stride = math.ceil(height * supersampling / GRID_ROW_COUNT)
    nuplan_edges = np.cumsum([0] + [len(columns) for columns in PANORAMA_COLUMNS.values()])
    edges = np.rint(nuplan_edges * width / nuplan_edges[-1]).astype(int).tolist()
    for section, (first_column, end_column) in zip(PANORAMA_COLUMNS, pairwise(edges), strict=True):
        is_unfilled = np.ones((height, end_column - first_column), dtype=bool)
        row_count, column_count = height * supersampling, is_unfilled.shape[1] * supersampling
        rays = _compute_grid_rays(section, row_count, column_count, stride)
        for name in sorted(calibrations, key=lambda name: (name != section, CAMERA_NAMES.index(name))):
            calibration = calibrations[name]
            pixels = np.asarray(cv2.resize(project_rays(rays, calibration), None, fx=stride, fy=stride), np.float32)
            pixel_map, is_visible = round_pixels(pixels[stride:, stride:][:row_count, :column_count], calibration)
            mask = (is_unfilled & is_visible[center_samples, center_samples]).astype(np.uint8)
            if mask.any():
                patches.append(_crop_patch(name, mask, pixel_map, first_column))
            is_unfilled &= mask == 0
            if not is_unfilled.any():
                break
    return patches


def _crop_patch(camera_name: str, mask: Bytes, pixel_map: Integers, first_column: int) -> _Patch:
    """Crop to the bounding rectangle of `mask`, which covers the section that starts at `first_column`."""
    left, top, width, height = cv2.boundingRect(mask)
    right, bottom, scale = left + width, top + height, len(pixel_map) // len(mask)
    return _Patch(
        camera_name,
        np.s_[top:bottom, first_column + left : first_column + right],
        mask[top:bottom, left:right].copy(),
        pixel_map[top * scale : bottom * scale, left * scale : right * scale].copy(),
    )


@cache
def _compute_grid_rays(section: str, row_count: int, column_count: int, stride: int) -> Floats:
    """Return the axle-frame directions (3, H, W) of a grid over the samples of one panorama section.

    A grid node is the center of `stride` by `stride` samples. One more node on each side allows interpolation.
    """

    def locate_nodes(pixels: range, sample_count: int) -> Floats:
        indices = np.arange(-1, math.ceil(sample_count / stride) + 1)
        return pixels.start - 0.5 + (indices + 0.5) * stride * len(pixels) / sample_count

    nodes = np.meshgrid(locate_nodes(PANORAMA_COLUMNS[section], column_count), locate_nodes(PANORAMA_ROWS, row_count))
    return unproject_pixels(np.stack(nodes, axis=-1), NUPLAN_RIG[section])
