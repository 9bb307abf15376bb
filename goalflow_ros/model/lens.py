"""Projection of ray directions to pixels and its inverse, with OpenCV's lens models."""

from typing import Any, Final

import cv2
import numpy as np

from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.frame import Calibration

MAX_COEFFICIENT_COUNT: Final = 14
# Tangents of the angle from the optical axis. OpenCV projects only what is in front of the camera.
SAMPLE_RADII: Final = np.tan(np.radians(np.arange(0.0, 89.0, 0.25)))
UNDISTORTION_CRITERIA: Final = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-3)  # iterations, pixels
# OpenCV 5 merged the first function into the second.
_undistort_points: Final[Any] = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


def project_rays(rays: Floats, calibration: Calibration) -> Floats:
    """Return the float32 column and row (H, W, 2) of the axle-frame directions `rays` (3, H, W).

    The result is NaN behind the camera and outside the lens model's valid range.
    """
    x, y, z = np.tensordot(calibration.mount[:3, :3].T, rays, axes=1)
    is_valid = np.hypot(x, y) < z * _find_max_radius(calibration)
    pixels = np.full((*z.shape, 2), np.nan, np.float32)
    if is_valid.any():
        normalized = np.column_stack([x[is_valid], y[is_valid]]) / z[is_valid, None]
        intrinsics = calibration.intrinsics
        pixels[is_valid] = _distort_points(normalized, calibration) @ intrinsics[:2, :2].T + intrinsics[:2, 2]
    return pixels


def unproject_pixels(pixels: Floats, calibration: Calibration) -> Floats:
    """Return the axle-frame directions (3, H, W) of the columns and rows `pixels` (H, W, 2). Not for a fisheye."""
    normalized = _undistort_points(
        pixels.reshape(-1, 1, 2),
        calibration.intrinsics,
        pad_coefficients(calibration),
        R=None,
        P=None,
        criteria=UNDISTORTION_CRITERIA,
    ).reshape(-1, 2)
    optical = np.vstack([normalized.T, np.ones(len(normalized))])
    return (calibration.mount[:3, :3] @ optical).reshape(3, *pixels.shape[:2])


def round_pixels(pixels: Floats, calibration: Calibration) -> tuple[Integers, Bools]:
    """Return the nearest int16 pixel of the image for each of `pixels` (H, W, 2), and whether it was inside (H, W)."""
    rounded = np.rint(pixels)
    last_pixel = np.array([calibration.width - 1, calibration.height - 1], dtype=np.float32)
    clipped = np.fmin(np.fmax(rounded, 0), last_pixel)  # unlike np.clip, these replace NaN
    is_unchanged = clipped == rounded
    return clipped.astype(np.int16), is_unchanged[..., 0] & is_unchanged[..., 1]


def pad_coefficients(calibration: Calibration) -> Floats:
    """Return the distortion coefficients (14,) in OpenCV's order."""
    coefficients = np.zeros(MAX_COEFFICIENT_COUNT)
    coefficients[: len(calibration.distortion)] = calibration.distortion
    return coefficients


def _distort_points(points: Floats, calibration: Calibration) -> Floats:
    """Map ideal normalized image coordinates (N, 2) to distorted ones."""
    coefficients = pad_coefficients(calibration)
    if calibration.is_fisheye:
        return np.asarray(cv2.fisheye.distortPoints(points[:, None], np.eye(3), coefficients[:4]), float).reshape(-1, 2)
    if not coefficients.any():
        return points
    homogeneous = np.column_stack([points, np.ones(len(points))])
    distorted, _ = cv2.projectPoints(homogeneous, np.zeros(3), np.zeros(3), np.eye(3), coefficients)
    return np.asarray(distorted, float).reshape(-1, 2)


def _find_max_radius(calibration: Calibration) -> float:
    """Return the ideal radius up to which the distortion is monotonic. Rays beyond it would map into the image."""
    points = np.column_stack([SAMPLE_RADII, np.zeros_like(SAMPLE_RADII)])
    # The difference between opposite points cancels the tangential terms.
    diameters = (_distort_points(points, calibration) - _distort_points(-points, calibration))[:, 0]
    return float(SAMPLE_RADII[np.argmin(np.r_[np.diff(diameters) > 0, False])])
