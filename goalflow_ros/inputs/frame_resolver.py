"""Resolves coordinate frames: sensor extrinsics, and transforms to the odometry frame."""

from typing import Final

import numpy as np
from transforms3d.euler import euler2mat

from goalflow_ros.common.state import Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import OPTICAL_TO_BODY
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo, OdometrySample, shift_states
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.inputs.errors import InputError, InputErrorType
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.tf_buffer import TfBuffer

TF_TIMEOUT_NS: Final = 5 * NS_PER_S  # localization may publish at a low rate
MIN_LIDAR_HEIGHT_M: Final = 0.1  # a cloud frame with a lower origin is not the sensor's own frame


class FrameResolver:
    """Combines TF, the extrinsics in `inputs.mounts`, and odometry, which need not be published on TF.

    A sensor name is a camera name or a point cloud topic.
    """

    def __init__(self, settings: Settings, tf_buffer: TfBuffer) -> None:
        self._tf_buffer = tf_buffer
        base, vehicle = settings.inputs.base, settings.vehicle
        self._base_to_axle = planar_pose_to_matrix(np.array([base.x, base.y, 0.0]), base.z)
        self._default_lidar_origin = np.array([vehicle.center, 0.0, vehicle.height])
        self._configured_extrinsics = {
            sensor_name: parse_extrinsics(sensor_name, text) for sensor_name, text in settings.inputs.mounts if text
        }

    def check_frame(self, frame_id: str, odometry: OdometrySample, sensor_name: str = "") -> InputError | None:
        """Return the error that prevents transforming a message in `frame_id`, if any."""
        tf_buffer, base_frame = self._tf_buffer, odometry.base_frame
        odometry_frame_id, base_frame_id = base_frame.odometry_frame_id, base_frame.base_frame_id
        if (
            sensor_name in self._configured_extrinsics
            or frame_id == odometry_frame_id
            or self.is_vehicle_frame(frame_id, base_frame)
        ):
            return None
        if any(tf_buffer.can_transform(frame_id, target) for target in (base_frame_id, odometry_frame_id)):
            latest_stamp_ns = min(map(tf_buffer.get_latest_stamp_ns, (frame_id, odometry_frame_id)))
            if odometry.stamp_ns - latest_stamp_ns <= TF_TIMEOUT_NS:
                return None
            message = f"the transform from '{frame_id}' to '{odometry_frame_id}' is stale"
        elif sensor_name:
            is_extra_cloud = sensor_name[-1].isdigit()  # `inputs.mounts` has no entry for points2, points3, ...
            hint = "" if is_extra_cloud else f" or set inputs.mounts.{sensor_name}"
            message = f"no transform from '{frame_id}' to '{base_frame_id}'; publish it on /tf_static{hint}"
        else:
            message = f"no transform from '{frame_id}' to '{odometry_frame_id}'"
        return InputError(InputErrorType.TRANSFORM, message)

    def is_vehicle_frame(self, frame_id: str, base_frame: BaseFrameInfo) -> bool:
        """Return whether `frame_id` is the base frame, or its descendant other than through the odometry frame."""
        ancestors = self._tf_buffer.get_ancestors(frame_id)
        if base_frame.base_frame_id not in ancestors:
            return False
        return base_frame.odometry_frame_id not in ancestors[: ancestors.index(base_frame.base_frame_id)]

    def lookup_extrinsics(self, sensor_name: str, frame_id: str, odometry: OdometrySample, stamp_ns: int) -> Floats:
        """Return the transform (4, 4) from the frame of a sensor's message to the axle frame."""
        tf_buffer, base_frame = self._tf_buffer, odometry.base_frame
        if not (self._is_base_or_fixed_frame(frame_id, base_frame) or self.is_vehicle_frame(frame_id, base_frame)):
            # The sensor frame is a child of a fixed frame, as in CARLA. Its pose and the ego pose must have one stamp.
            stamp_ns = int(min(stamp_ns, *map(tf_buffer.get_latest_stamp_ns, (frame_id, base_frame.base_frame_id))))
        if sensor_name in self._configured_extrinsics:
            sensor_to_base = self._configured_extrinsics[sensor_name]
        elif tf_buffer.can_transform(frame_id, base_frame.base_frame_id):
            sensor_to_base = tf_buffer.lookup_transform(base_frame.base_frame_id, frame_id, stamp_ns)
        else:
            sensor_to_odometry = tf_buffer.lookup_transform(base_frame.odometry_frame_id, frame_id, stamp_ns)
            sensor_to_base = np.linalg.inv(_compute_base_to_odometry(odometry, stamp_ns)) @ sensor_to_odometry
        return self._base_to_axle @ sensor_to_base

    def get_lidar_origin(self, extrinsics: Floats, frame_id: str, base_frame: BaseFrameInfo) -> Floats:
        """Return the LiDAR position (3,) in m in the axle frame.

        A cloud in the base frame or a fixed frame does not locate its sensor; the roof center is assumed then.
        """
        is_sensor_frame = "points" in self._configured_extrinsics or not self._is_base_or_fixed_frame(
            frame_id, base_frame
        )
        if is_sensor_frame and extrinsics[2, 3] > MIN_LIDAR_HEIGHT_M:
            return extrinsics[:3, 3]
        return self._default_lidar_origin

    def lookup_odometry_transform(self, frame_id: str, odometry: OdometrySample, stamp_ns: int) -> Floats:
        """Return the transform (4, 4) from `frame_id` to the odometry frame."""
        tf_buffer, base_frame = self._tf_buffer, odometry.base_frame
        is_connected = tf_buffer.can_transform(frame_id, base_frame.odometry_frame_id)
        if is_connected and not self.is_vehicle_frame(frame_id, base_frame):
            return tf_buffer.lookup_transform(base_frame.odometry_frame_id, frame_id, stamp_ns)
        frame_to_base = tf_buffer.lookup_transform(base_frame.base_frame_id, frame_id, stamp_ns)
        return _compute_base_to_odometry(odometry, stamp_ns) @ frame_to_base

    def _is_base_or_fixed_frame(self, frame_id: str, base_frame: BaseFrameInfo) -> bool:
        return frame_id in (*self._tf_buffer.get_ancestors(base_frame.base_frame_id), base_frame.odometry_frame_id)


def _compute_base_to_odometry(odometry: OdometrySample, stamp_ns: int) -> Floats:
    base_state = shift_states(odometry.extrapolate_state(stamp_ns), odometry.base_frame.offset)
    return planar_pose_to_matrix(base_state, odometry.base_frame.z)


def parse_extrinsics(sensor_name: str, text: str) -> Floats:
    """Return the sensor-to-base transform (4, 4) for "x y z roll pitch yaw", in m and rad."""
    values = [float(token) for token in text.split()]
    extrinsics = np.eye(4)
    extrinsics[:3, 3] = values[:3]
    extrinsics[:3, :3] = euler2mat(*values[3:]) @ (np.eye(3) if sensor_name == "points" else OPTICAL_TO_BODY)
    return extrinsics
