"""Reads the sensor configuration from `objects.json`, with CARLA's defaults for missing attributes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.frame import Calibration
from goalflow_ros.simulation.carla_mock.options import TICK_PERIOD_S
from goalflow_ros.simulation.carla_mock.vehicle import REAR_AXLE_X_M
from goalflow_ros.simulation.sensors.rig import SensorRig

OPTICAL_ROTATION = Rotation.from_euler("ZX", [-90, -90], degrees=True)  # of the optical frame in the camera body frame


@dataclass(frozen=True)
class RigidTransform:
    """The pose of a frame in its parent frame."""

    position: Floats  # (3,) m
    rotation: Rotation

    def compose(self, child: "RigidTransform") -> "RigidTransform":
        """Return the pose of `child`, which is given in this frame, in this frame's parent."""
        return RigidTransform(self.position + self.rotation.apply(child.position), self.rotation * child.rotation)


@dataclass(frozen=True)
class SensorConfiguration:
    rig: SensorRig  # its cameras are named by their ids
    extrinsics: dict[str, RigidTransform]  # sensor id -> pose in the actor frame
    lidar_revolutions_per_tick: float
    ego_sensor_ids: dict[str, str]  # type -> id, for the sensors on the ego
    global_sensor_ids: dict[str, str]  # type -> id, for the top-level entries


def load_sensor_configuration(objects_file: Path, role_name: str, image_width: int) -> SensorConfiguration:
    """Read the sensors of the vehicle `role_name`. Images are scaled to `image_width`, keeping their field of view."""
    objects = json.loads(objects_file.read_text())["objects"]
    sensors = next((entry["sensors"] for entry in objects if entry["id"] == role_name), None)
    if sensors is None:
        raise GoalflowError(f"{objects_file} has no vehicle '{role_name}'")
    cameras = {entry["id"]: entry for entry in sensors if entry["type"] == "sensor.camera.rgb"}
    lidar = next(entry for entry in sensors if entry["type"] == "sensor.lidar.ray_cast")
    extrinsics = {name: _read_extrinsics(camera, OPTICAL_ROTATION) for name, camera in cameras.items()}
    extrinsics[lidar["id"]] = _read_extrinsics(lidar, Rotation.identity())
    channel_count, frequency_hz = int(lidar.get("channels", 32)), float(lidar.get("rotation_frequency", 10))
    rig = SensorRig(
        cameras={name: _create_calibration(camera, extrinsics[name], image_width) for name, camera in cameras.items()},
        lidar_origin=extrinsics[lidar["id"]].position - [REAR_AXLE_X_M, 0, 0],
        elevations=np.radians(np.linspace(lidar.get("lower_fov", -30), lidar.get("upper_fov", 10), channel_count)),
        azimuth_count=int(lidar.get("points_per_second", 56_000) / frequency_hz / channel_count),
        lidar_range=float(lidar.get("range", 10)),
        range_noise=float(lidar.get("noise_stddev", 0)),
    )
    ego_sensor_ids = {entry["type"]: entry["id"] for entry in sensors}
    global_sensor_ids = {entry["type"]: entry["id"] for entry in objects}
    return SensorConfiguration(rig, extrinsics, frequency_hz * TICK_PERIOD_S, ego_sensor_ids, global_sensor_ids)


def _read_extrinsics(sensor: dict[str, Any], frame_rotation: Rotation) -> RigidTransform:
    """Return the sensor's `spawn_point`, with `frame_rotation` applied in the sensor's own frame."""
    spawn_point = sensor.get("spawn_point", {})
    position = np.array([spawn_point.get(name, 0.0) for name in "xyz"], dtype=float)
    angles_deg = [spawn_point.get(name, 0.0) for name in ("roll", "pitch", "yaw")]
    return RigidTransform(position, Rotation.from_euler("xyz", angles_deg, degrees=True) * frame_rotation)


def _create_calibration(camera: dict[str, Any], extrinsics: RigidTransform, width: int) -> Calibration:
    height = round(width * camera.get("image_size_y", 600) / camera.get("image_size_x", 800))
    focal_length = width / (2 * np.tan(np.radians(camera.get("fov", 90)) / 2))
    camera_to_rear_axle = np.eye(4)
    camera_to_rear_axle[:3, :3] = extrinsics.rotation.as_matrix()
    camera_to_rear_axle[:3, 3] = extrinsics.position - [REAR_AXLE_X_M, 0, 0]
    intrinsics = np.array([[focal_length, 0, width / 2], [0, focal_length, height / 2], [0, 0, 1]])
    return Calibration(width, height, intrinsics, np.zeros(0), camera_to_rear_axle)
