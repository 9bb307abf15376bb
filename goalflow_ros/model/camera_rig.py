"""The summary of a camera rig that a model card stores, and its comparison with the actual cameras."""

from collections.abc import Mapping
from typing import Final

import numpy as np
from pydantic import BaseModel

from goalflow_ros.frame import Calibration
from goalflow_ros.model.panorama import compute_coverage

# Reprojection compensates for rotation and lens, but not for a camera's position or a smaller field of view.
HEIGHT_TOLERANCE_M: Final = 0.3
POSITION_TOLERANCE_M: Final = 1.0  # horizontal
COVERAGE_TOLERANCE: Final = 0.1  # fraction of the panorama


class CameraSummary(BaseModel, frozen=True, allow_inf_nan=False):
    position: tuple[float, float, float]  # m, axle frame
    yaw_degrees: float
    field_of_view_degrees: float  # horizontal, without distortion

    def __str__(self) -> str:
        return f"{self.field_of_view_degrees:.0f} deg wide at yaw {round(self.yaw_degrees)}"


class RigSummary(BaseModel, frozen=True, allow_inf_nan=False):
    cameras: dict[str, CameraSummary]
    coverage: float  # fraction of the panorama in the cameras' fields of view


def summarize_rig(calibrations: Mapping[str, Calibration]) -> RigSummary:
    cameras = {
        name: CameraSummary(
            position=calibration.mount[:3, 3].round(3).tolist(),
            yaw_degrees=np.degrees(np.arctan2(calibration.mount[1, 2], calibration.mount[0, 2])).round(1),
            field_of_view_degrees=round(_compute_field_of_view_degrees(calibration), 1),
        )
        for name, calibration in calibrations.items()
    }
    return RigSummary(cameras=cameras, coverage=round(compute_coverage(calibrations), 3))


def _compute_field_of_view_degrees(calibration: Calibration) -> float:
    radius = calibration.width / 2 / calibration.intrinsics[0, 0]
    return float(np.degrees(2 * (radius if calibration.is_fisheye else np.arctan(radius))))


def find_rig_mismatches(training_rig: RigSummary, calibrations: Mapping[str, Calibration]) -> list[str]:
    """Return one warning for each tolerance by which `calibrations` deviate from `training_rig`."""
    actual, warnings = summarize_rig(calibrations), []
    for name, expected in training_rig.cameras.items():
        if name not in actual.cameras:
            camera_count = len(training_rig.cameras)
            warnings.append(f"there is no {name} camera; the model was trained with {camera_count} cameras")
            continue
        (x, y, z), (trained_x, trained_y, trained_z) = actual.cameras[name].position, expected.position
        if abs(z - trained_z) > HEIGHT_TOLERANCE_M:
            warnings.append(
                f"the {name} camera is {z:.2f} m above the road; the model was trained at {trained_z:.2f} m"
            )
        if np.hypot(x - trained_x, y - trained_y) > POSITION_TOLERANCE_M:
            warnings.append(
                f"the {name} camera is at ({x:.2f}, {y:.2f}) m from the rear axle; "
                f"the model was trained at ({trained_x:.2f}, {trained_y:.2f}) m"
            )
    if actual.coverage < training_rig.coverage - COVERAGE_TOLERANCE:
        views = ", ".join(f"{name} {camera}" for name, camera in actual.cameras.items())
        warnings.append(
            f"the cameras ({views}) fill {actual.coverage:.0%} of the panorama; "
            f"the model was trained with {training_rig.coverage:.0%}"
        )
    return warnings
