"""The extrinsics and resolutions of the simulated sensors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from transforms3d.euler import euler2mat

from goalflow_ros.common.state import Floats
from goalflow_ros.frame import OPTICAL_TO_BODY, Calibration

MAX_RENDER_WIDTH_PX = 320  # wider images are rendered at this width and upscaled


@dataclass(frozen=True)
class SensorRig:
    cameras: dict[str, Calibration]
    lidar_origin: Floats  # (3,) in the axle frame, m
    elevations: Floats  # (beams,) rad
    azimuth_count: int  # rays per beam and sweep
    lidar_range: float = 90.0  # m
    range_noise: float = 0.015  # standard deviation, m

    @cached_property
    def lidar_rays(self) -> Floats:
        """Unit directions (azimuth_count * beams, 3) in the axle frame, in firing order."""
        azimuths = np.linspace(-np.pi, np.pi, self.azimuth_count, endpoint=False)
        return compute_ray_directions(azimuths[:, None], self.elevations).reshape(-1, 3)

    @cached_property
    def camera_rays(self) -> dict[str, Floats]:
        """Unit directions (rows, columns, 3) in the axle frame, by camera name."""
        rays = {}
        for name, camera in self.cameras.items():
            stride = max(camera.width / MAX_RENDER_WIDTH_PX, 1.0)
            axes = [(np.arange(round(size / stride)) + 0.5) * stride - 0.5 for size in (camera.width, camera.height)]
            pixels = np.stack(np.broadcast_arrays(*np.meshgrid(*axes), 1.0), axis=-1)
            directions = pixels @ (camera.mount[:3, :3] @ np.linalg.inv(camera.intrinsics)).T
            rays[name] = (directions / np.linalg.norm(directions, axis=-1, keepdims=True)).astype(np.float32)
        return rays


def compute_ray_directions(azimuths: Floats, elevations: Floats) -> Floats:
    """Return unit vectors (..., 3) float32 for angles in rad that broadcast against each other."""
    components = np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations)
    return np.stack(np.broadcast_arrays(*components), axis=-1).astype(np.float32)


def create_standard_rig(width: int = 64, ray_count: int = 28_800) -> SensorRig:
    """Return three 16:9 cameras of `width` pixels, arranged like nuPlan's, and a roof LiDAR with 32 or 64 beams."""
    beam_count = 32 if ray_count < 60_000 else 64
    cameras = {
        name: _create_calibration(width, 70.0, np.array([1.65, 0.15 * side, 1.9]), 55.0 * side, 1.0)
        for name, side in (("front", 0), ("left", 1), ("right", -1))
    }
    elevations = _compute_elevations(beam_count, -25.0, 6.0, 1.8)
    return SensorRig(cameras, np.array([1.3, 0.0, 2.0]), elevations, ray_count // beam_count)


def sample_random_rig(rng: np.random.Generator, width: int = 64) -> SensorRig:
    """Return one or three 16:9 cameras and a LiDAR with 20 to 48 beams, with random extrinsics."""
    sides = {"front": 0} | ({"left": 1, "right": -1} if rng.random() < 0.8 else {})
    position = rng.uniform([1.3, -0.1, 1.4], [2.1, 0.1, 2.1])
    cameras = {}
    for name, side in sides.items():
        field_of_view_deg, yaw_deg = rng.uniform(50, 90), rng.uniform(50, 60) * side + rng.normal()
        cameras[name] = _create_calibration(width, field_of_view_deg, position, yaw_deg, pitch_deg=rng.normal())
    beam_count = int(rng.choice([20, 32, 32, 32, 48]))
    elevations = _compute_elevations(beam_count, rng.uniform(-30, -16), 5.0, rng.uniform(1.0, 2.2))
    return SensorRig(
        cameras,
        lidar_origin=rng.uniform([0.8, -0.1, 1.8], [1.7, 0.1, 2.4]),
        elevations=elevations,
        azimuth_count=int(rng.integers(540, 900)),
        lidar_range=rng.uniform(60, 100),
        range_noise=rng.uniform(0.005, 0.03),
    )


def _compute_elevations(beam_count: int, min_deg: float, max_deg: float, exponent: float) -> Floats:
    """Return beam elevations (beam_count,) in rad. An `exponent` above 1 concentrates them near the horizon."""
    roots = np.linspace(-(abs(min_deg) ** (1 / exponent)), max_deg ** (1 / exponent), beam_count)
    uniform_deg = np.linspace(min_deg, max_deg, beam_count)
    return np.radians(0.7 * np.sign(roots) * np.abs(roots) ** exponent + 0.3 * uniform_deg)


def _create_calibration(
    width: int, field_of_view_deg: float, position: Floats, yaw_deg: float, pitch_deg: float
) -> Calibration:
    """Return a 16:9 pinhole camera at `position` (3,) in the axle frame. A positive `pitch_deg` points downward."""
    height, focal_length = width * 9 // 16, width / 2 / np.tan(np.radians(field_of_view_deg) / 2)
    intrinsics = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])
    sensor_to_base = np.eye(4)
    sensor_to_base[:3, :3] = euler2mat(0.0, np.radians(pitch_deg), np.radians(yaw_deg)) @ OPTICAL_TO_BODY
    sensor_to_base[:3, 3] = position
    return Calibration(width, height, intrinsics, np.zeros(0), sensor_to_base)
