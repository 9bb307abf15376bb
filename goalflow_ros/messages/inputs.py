"""Builders of the planner's input messages, for simulators, recordings and benchmarks."""

from collections.abc import Mapping
from typing import Final

import cv2
import numpy as np
from transforms3d.quaternions import mat2quat

from goalflow_ros.common.state import LATERAL_SPEED, SPEED, YAW_RATE, Bools, Bytes, Floats
from goalflow_ros.frame import Calibration, Camera, Frame
from goalflow_ros.inputs.topics import CAMERA_INFO_TOPICS, COMPRESSED_SUFFIX, IMAGE_TOPICS
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.primitives import build_header, build_pose, build_time, build_twist, build_vector

ODOMETRY_FRAME, BASE_FRAME, LIDAR_FRAME = "odom", "base_link", "lidar"
FLOAT32: Final = 7  # PointField.FLOAT32


def build_latched_messages(frame: Frame) -> list[tuple[str, MessageSpec]]:
    """Return the (topic, message) pairs that are published once: the extrinsics, the route and the goal."""
    lidar_extrinsics = np.eye(4)
    lidar_extrinsics[:3, 3] = frame.lidar_origin
    extrinsics: dict[str, Floats] = {LIDAR_FRAME: lidar_extrinsics}
    extrinsics |= {f"camera_{name}": camera.calibration.mount for name, camera in frame.cameras.items()}
    messages = [("/tf_static", build_transforms(frame.stamp_ns, extrinsics))]
    if frame.route is not None:
        messages.append(("route", build_route(frame.stamp_ns, frame.route)))
    return [*messages, ("goal_pose", build_goal(frame.stamp_ns, frame.destination))]


def build_sensor_messages(frame: Frame, jpeg: bool = False) -> list[tuple[str, MessageSpec]]:
    """Return the (topic, message) pairs of one cycle. The cloud, which triggers the cycle, is last."""
    stamp_ns = frame.stamp_ns
    messages = [("odom", build_odometry(stamp_ns, frame.state))]
    for name, camera in frame.cameras.items():
        frame_id, image_topic = f"camera_{name}", IMAGE_TOPICS[name]
        messages.append((CAMERA_INFO_TOPICS[name], build_camera_info(stamp_ns, frame_id, camera.calibration)))
        if jpeg:
            messages.append((image_topic + COMPRESSED_SUFFIX, build_compressed_image(stamp_ns, frame_id, camera)))
        else:
            messages.append((image_topic, build_image(stamp_ns, frame_id, camera.image, camera.order)))
    return [*messages, ("points", build_point_cloud(stamp_ns, LIDAR_FRAME, frame.points - frame.lidar_origin))]


def build_clock(now_ns: int) -> MessageSpec:
    return MessageSpec("rosgraph_msgs/msg/Clock", {"clock": build_time(now_ns)})


def build_image(stamp_ns: int, frame_id: str, pixels: Bytes, channel_order: str) -> MessageSpec:
    """`pixels` is (height, width, 3 or 4). `channel_order` is "rgb" or "bgr"."""
    height, width, channel_count = pixels.shape
    fields = {
        "header": build_header(stamp_ns, frame_id),
        "encoding": channel_order + ("a8" if channel_count == 4 else "8"),
        "data": pixels,
        "height": height,
        "width": width,
        "step": width * channel_count,
    }
    return MessageSpec("sensor_msgs/msg/Image", fields)


def build_compressed_image(stamp_ns: int, frame_id: str, camera: Camera, image_format: str = "jpeg") -> MessageSpec:
    bgr = cv2.cvtColor(camera.image, cv2.COLOR_RGB2BGR) if camera.order == "rgb" else camera.image
    data = cv2.imencode(f".{image_format}", bgr)[1]
    fields = {"header": build_header(stamp_ns, frame_id), "format": image_format, "data": data}
    return MessageSpec("sensor_msgs/msg/CompressedImage", fields)


def build_camera_info(stamp_ns: int, frame_id: str, calibration: Calibration) -> MessageSpec:
    distortion = calibration.distortion if len(calibration.distortion) else np.zeros(5)
    fields = {
        "header": build_header(stamp_ns, frame_id),
        "height": calibration.height,
        "width": calibration.width,
        "distortion_model": "plumb_bob" if len(distortion) <= 5 else "rational_polynomial",
        "d": distortion,
        "k": calibration.intrinsics,
        "r": np.eye(3),
        "p": np.c_[calibration.intrinsics, np.zeros(3)],
    }
    return MessageSpec("sensor_msgs/msg/CameraInfo", fields)


def build_point_cloud(stamp_ns: int, frame_id: str, points: Floats) -> MessageSpec:
    """`points` is (N, 3), in m in `frame_id`."""
    fields = {
        "header": build_header(stamp_ns, frame_id),
        "height": 1,
        "width": len(points),
        "fields": [{"name": name, "offset": 4 * i, "datatype": FLOAT32, "count": 1} for i, name in enumerate("xyz")],
        "point_step": 12,
        "row_step": 12 * len(points),
        "data": np.ascontiguousarray(points, dtype="<f4").view(np.uint8),
    }
    return MessageSpec("sensor_msgs/msg/PointCloud2", fields)


def build_odometry(
    stamp_ns: int, state: Floats, frame_id: str = ODOMETRY_FRAME, child_frame_id: str = BASE_FRAME
) -> MessageSpec:
    """`state` (11,) is that of `child_frame_id` in `frame_id`."""
    fields = {
        "header": build_header(stamp_ns, frame_id),
        "child_frame_id": child_frame_id,
        "pose": {"pose": build_pose(state)},
        "twist": {"twist": build_twist(state[SPEED], state[LATERAL_SPEED], state[YAW_RATE])},
    }
    return MessageSpec("nav_msgs/msg/Odometry", fields)


def build_goal(stamp_ns: int, point: Floats, frame_id: str = ODOMETRY_FRAME) -> MessageSpec:
    fields = {"header": build_header(stamp_ns, frame_id), "pose": build_pose(point)}
    return MessageSpec("geometry_msgs/msg/PoseStamped", fields)


def build_route(stamp_ns: int, points: Floats, frame_id: str = ODOMETRY_FRAME) -> MessageSpec:
    header = build_header(stamp_ns, frame_id)
    poses = [{"header": header, "pose": build_pose(point)} for point in points]
    return MessageSpec("nav_msgs/msg/Path", {"header": header, "poses": poses})


def build_transforms(stamp_ns: int, children: Mapping[str, Floats], parent: str = BASE_FRAME) -> MessageSpec:
    """Return a TFMessage. `children` maps each child frame id to its transform (4, 4) to the frame `parent`."""
    transforms = [
        {
            "header": build_header(stamp_ns, parent),
            "child_frame_id": child_frame_id,
            "transform": {
                "translation": build_vector(*transform[:3, 3]),
                "rotation": dict(zip("wxyz", mat2quat(transform[:3, :3]), strict=True)),
            },
        }
        for child_frame_id, transform in children.items()
    ]
    return MessageSpec("tf2_msgs/msg/TFMessage", {"transforms": transforms})


def build_drivable_area(
    stamp_ns: int, is_drivable: Bools, resolution_m: float, origin: Floats, frame_id: str = ODOMETRY_FRAME
) -> MessageSpec:
    """`is_drivable` has rows along y and columns along x. `origin` (3,) is the pose of the corner of cell (0, 0)."""
    height, width = is_drivable.shape
    info = {"resolution": resolution_m, "width": width, "height": height, "origin": build_pose(origin)}
    fields = {"header": build_header(stamp_ns, frame_id), "info": info, "data": np.where(is_drivable, 0, 100)}
    return MessageSpec("nav_msgs/msg/OccupancyGrid", fields)
