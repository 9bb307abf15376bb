"""Field dictionaries of the nested message types: stamps, headers, poses and twists."""

import math

from goalflow_ros.common.state import Floats
from goalflow_ros.messages.message_builder import Fields


def build_time(time_ns: int) -> Fields:
    return {"sec": time_ns // 10**9, "nanosec": time_ns % 10**9}


def build_header(stamp_ns: int, frame_id: str) -> Fields:
    return {"stamp": build_time(stamp_ns), "frame_id": frame_id}


def build_vector(x: float, y: float, z: float = 0.0) -> Fields:
    return {"x": x, "y": y, "z": z}


def build_yaw_quaternion(yaw: float) -> Fields:
    return {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}


def build_pose(planar_pose: Floats, z: float = 0.0) -> Fields:
    """`planar_pose` is (x, y) or (x, y, heading, ...), in m and rad."""
    return {
        "position": build_vector(planar_pose[0], planar_pose[1], z),
        "orientation": build_yaw_quaternion(planar_pose[2] if len(planar_pose) > 2 else 0.0),
    }


def build_twist(linear_x: float, linear_y: float, yaw_rate: float) -> Fields:
    return {"linear": build_vector(linear_x, linear_y), "angular": {"z": yaw_rate}}
