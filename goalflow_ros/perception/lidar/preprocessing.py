"""Range cropping, removal of the ego vehicle's own returns, and polar coordinates."""

from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Floats
from goalflow_ros.frame import MAX_POINT_COUNT

if TYPE_CHECKING:  # a run-time import would make every change to the settings recompile the kernels
    from goalflow_ros.config import Settings

MAX_ABS_Z_M: Final = 50.0


class SensorFault(GoalflowError):
    """The point cloud does not show whether the road ahead is free."""


class Sweep(NamedTuple):
    """The returns from the surroundings."""

    points: Floats  # (N, 3) float32, m, axle frame
    ranges: Floats  # (N,) float32 horizontal distance from the sensor, m
    azimuths: Floats  # (N,) float32, see `compute_azimuth`
    intensities: Floats  # (N,) float32 in the driver's unit, or (0,) if the cloud has none


def crop_point_cloud(points: Floats, origin: Floats, settings: "Settings", intensities: Floats | None = None) -> Sweep:
    """Return the `points` (N, 3) that are in range and outside the ego footprint. `origin` (3,) is the sensor's.

    Raises SensorFault if fewer than `world.min_points` remain.
    """
    world, vehicle = settings.world, settings.vehicle
    if len(points) > MAX_POINT_COUNT:
        raise SensorFault(f"the LiDAR cloud has {len(points)} points; the limit is {MAX_POINT_COUNT}")
    if intensities is not None and np.shape(intensities) != (len(points),):
        raise SensorFault(f"intensities has shape {np.shape(intensities)}, but the cloud has {len(points)} points")
    sweep = _crop_points(
        np.require(points, np.float32, ["C", "W"]),
        np.require(() if intensities is None else intensities, np.float32, ["C", "W"]),
        origin.astype(np.float32),
        np.array([vehicle.front, vehicle.rear, vehicle.width / 2], np.float32) + np.float32(world.body_margin),
        np.array([world.range_ahead, world.range_around], np.float32),
    )
    if len(sweep.points) < world.min_points:
        raise SensorFault(
            f"the LiDAR cloud is {'empty' if len(points) < world.min_points else 'blocked'}: {len(sweep.points)} of "
            f"its {len(points)} points come from the surroundings, and world.min_points is {world.min_points}"
        )
    return sweep


@jit_inline
def compute_azimuth(x: Any, y: Any) -> Any:
    """Return the direction of (x, y) in turns, counter-clockwise from the negative x axis, in [0, 1).

    This polynomial arctangent is accurate to 0.25 degrees.
    """
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + np.float32(1e-9))
    turns = ratio * (np.float32(0.16845) - np.float32(0.04345) * ratio)
    turns = np.float32(0.25) - turns if abs(y) > abs(x) else turns
    turns = np.float32(0.49999) - turns if x < 0 else turns
    return np.float32(0.5) - turns if y < 0 else np.float32(0.5) + turns


@jit_compile
def _crop_points(points: Floats, intensities: Floats, origin: Floats, footprint: Floats, limits: Floats) -> Sweep:
    kept, kept_intensities = np.empty_like(points), np.empty_like(intensities)
    ranges, azimuths = np.empty(len(points), np.float32), np.empty(len(points), np.float32)
    (front, rear, half_width), (range_ahead, range_around), (origin_x, origin_y, _) = footprint, limits, origin
    count = np.uint32(0)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        is_in_range = -range_around < x < range_ahead and abs(y) < range_around and abs(z) < MAX_ABS_Z_M
        if is_in_range and not (abs(y) < half_width and -rear < x < front):
            kept[count, 0], kept[count, 1], kept[count, 2] = x, y, z
            ranges[count], azimuths[count] = x - origin_x, y - origin_y
            if len(intensities):
                kept_intensities[count] = intensities[i]
            count += np.uint32(1)
    for i in range(np.int64(count)):  # a separate loop over contiguous arrays, so that it is vectorized
        x, y = ranges[i], azimuths[i]
        ranges[i], azimuths[i] = np.sqrt(x * x + y * y) + np.float32(1e-6), compute_azimuth(x, y)
    return Sweep(kept[:count], ranges[:count], azimuths[:count], kept_intensities[:count])
