"""Data augmentation for the planning network and the lane network."""

from functools import cache
from typing import Final

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from goalflow_ros.common.state import Bools, Bytes, Floats, Integers
from goalflow_ros.model.backend import Arrays
from goalflow_ros.model.bev_grid import COLUMN_COUNT, ROW_COUNT
from goalflow_ros.model.compact import features
from goalflow_ros.model.compact.object_features import MIRRORED_COLUMNS
from goalflow_ros.model.lanes.bev_accumulator import BRIGHTNESS, CAMERA, GREEN, HEIGHT, LIDAR, MARKING, OBSERVED
from goalflow_ros.model.lanes.features import WINDOW_SHAPE

# Probabilities per sample of the planning network.
GROUND_DROPOUT: Final = 0.2
PANORAMA_DROPOUT: Final = 0.15
PANORAMA_KEEP_PROBABILITY: Final = 0.96  # otherwise it is replaced by another sample's

# Probabilities per window of the lane network.
WINDOW_NOISE_PROBABILITY: Final = 0.35
WINDOW_CAMERA_DROPOUT: Final = 0.08
WINDOW_MARKING_DROPOUT: Final = 0.07


def mirror_samples(batch: Arrays, rows: slice) -> None:
    """Mirror the samples `rows` of `batch` about the x axis, in place."""
    batch["raster"][rows] = batch["raster"][rows, ..., ::-1]
    batch["raster"][rows, features.VELOCITY_Y] *= -1
    batch["panorama"][rows] = batch["panorama"][rows, :, ::-1]
    batch["sides"][rows] = batch["sides"][rows, :, ::-1]
    batch["objects"][rows, :, MIRRORED_COLUMNS] *= -1
    batch["status"][rows] = batch["status"][rows][:, features.MIRRORED_STATUS_ORDER] * features.MIRRORED_STATUS_SIGNS
    for key in ("path", "future", "other"):
        batch[key][rows, :, 1:] *= -1
    batch["line"][rows] *= -1


def augment_rasters(rasters: Integers, is_road: Bools, rng: np.random.Generator) -> None:
    """Add roadside clutter to `rasters` (B, 7, 160, 96) and vary their density of ground returns, in place."""
    noise_bank = _create_raster_noise_bank()
    for channel, mask in (
        (features.GROUND, is_road),
        (features.LOW_OBSTACLE, ~is_road),
        (features.HIGH_OBSTACLE, ~is_road),
    ):
        noise = noise_bank[rng.integers(len(noise_bank), size=len(rasters))]
        np.maximum(rasters[:, channel], noise * mask, out=rasters[:, channel])
    rasters[rng.random(len(rasters)) < GROUND_DROPOUT, features.GROUND] = 0


def augment_images(panoramas: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Return `panoramas` (B, H, W, 3) with color jitter, low-frequency noise, dropout and swaps between samples."""
    batch_size, height, width, _ = panoramas.shape
    noise = torch.from_numpy(rng.standard_normal((batch_size, 3, 6, 24), np.float32))
    noise = torch.nn.functional.interpolate(noise, (height, width), mode="bilinear").permute(0, 2, 3, 1)
    noise_scale, dropout_draw = torch.from_numpy(rng.random((2, batch_size, 1, 1, 1), np.float32))
    color_gain = torch.from_numpy(0.7 + 0.5 * rng.random((batch_size, 1, 1, 3), np.float32))
    panoramas = torch.where(dropout_draw > PANORAMA_KEEP_PROBABILITY, panoramas.roll(1, 0), panoramas)
    return panoramas * (color_gain + 0.25 * noise_scale * noise) * (dropout_draw > PANORAMA_DROPOUT)


def augment_window(window: Bytes, rng: np.random.Generator) -> Bytes:
    """Return the BEV `window` with noise for road camber and shadows, and dropout. `window` may be modified."""
    if rng.random() < WINDOW_NOISE_PROBABILITY:
        noise_bank = _create_window_noise_bank()
        noise = noise_bank[rng.integers(len(noise_bank))]
        window = (window + noise * (window[..., OBSERVED, None] > 200)).clip(0, 255).astype(np.uint8)
    dropout_draw = rng.random()
    if dropout_draw < WINDOW_CAMERA_DROPOUT:
        window[CAMERA] = 0
    elif dropout_draw < WINDOW_CAMERA_DROPOUT + WINDOW_MARKING_DROPOUT:
        window[CAMERA, ..., MARKING] = 0
    return window


@cache
def _create_raster_noise_bank() -> Integers:
    """Return int8 raster channels (256, 160, 96) with clusters of random returns, of varying density."""
    rng, count = np.random.default_rng(0), 256
    fields = gaussian_filter(rng.standard_normal((count, ROW_COUNT, COLUMN_COUNT), np.float32), (0, 8, 4))
    density = 0.4 * (fields / fields.std() - rng.uniform(-0.5, 2.5, (count, 1, 1)))
    return (features.FULL_SCALE * (rng.random(density.shape) < density)).astype(np.int8)


@cache
def _create_window_noise_bank() -> Integers:
    """Return additive noise (512, 2, 96, 64, 4): Gaussian random fields, mostly elongated along the road."""
    rng, count = np.random.default_rng(0), 512

    def sample_fields(row_sigma: float, column_sigma: float, max_std: float) -> Floats:
        fields = gaussian_filter(rng.standard_normal((count, *WINDOW_SHAPE), np.float32), (0, row_sigma, column_sigma))
        return fields * rng.uniform(0, max_std / fields.std(), (count, 1, 1))

    noise = np.zeros((count, 2, *WINDOW_SHAPE, 4), np.int16)
    noise[:, LIDAR, ..., HEIGHT] = sample_fields(30, 5, 35) + sample_fields(2, 2, 8) + rng.uniform(0, 35, (count, 1, 1))
    noise[:, CAMERA, ..., BRIGHTNESS] = sample_fields(4, 4, 25) + sample_fields(12, 1, 8)
    noise[:, CAMERA, ..., MARKING] = np.abs(sample_fields(6, 0.7, 18))
    noise[:, CAMERA, ..., GREEN] = sample_fields(5, 4, 10)
    return noise
