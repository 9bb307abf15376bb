"""Builders of the planner's output messages."""

from dataclasses import dataclass, field
from enum import IntEnum

from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    LATERAL_SPEED,
    SPEED,
    STEP_S,
    YAW_ACCELERATION,
    YAW_RATE,
    X,
    Y,
)
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo, shift_states
from goalflow_ros.messages import primitives
from goalflow_ros.messages.message_builder import MessageSpec

STEP_NS = round(STEP_S * 1e9)
OUTPUT_TYPES = {
    "~/path": "nav_msgs/msg/Path",
    "~/trajectory": "trajectory_msgs/msg/MultiDOFJointTrajectory",
    "~/markers": "visualization_msgs/msg/MarkerArray",
    "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
}
DEBUG_IMAGE_TYPES = dict.fromkeys(["~/debug/panorama", "~/debug/lidar"], "sensor_msgs/msg/Image")


class Level(IntEnum):
    """The levels of DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Status:
    """One DiagnosticStatus."""

    name: str
    level: Level
    message: str
    values: dict[str, str] = field(default_factory=dict)


def build_path(trajectory: Trajectory, base_frame: BaseFrameInfo) -> MessageSpec:
    """Return the base frame's poses in the odometry frame as a Path."""
    poses = [
        {
            "header": primitives.build_header(trajectory.stamp_ns + step * STEP_NS, base_frame.odometry_frame_id),
            "pose": primitives.build_pose(state, base_frame.z),
        }
        for step, state in enumerate(shift_states(trajectory.states, base_frame.offset).tolist())
    ]
    header = primitives.build_header(trajectory.stamp_ns, base_frame.odometry_frame_id)
    return MessageSpec(OUTPUT_TYPES["~/path"], {"header": header, "poses": poses})


def build_trajectory(trajectory: Trajectory, base_frame: BaseFrameInfo) -> MessageSpec:
    """Return the base frame's states as a MultiDOFJointTrajectory. As in Odometry, twists are in the base frame."""
    points = [
        {
            "transforms": [
                {
                    "translation": primitives.build_vector(state[X], state[Y], base_frame.z),
                    "rotation": primitives.build_yaw_quaternion(state[HEADING]),
                }
            ],
            "velocities": [primitives.build_twist(state[SPEED], state[LATERAL_SPEED], state[YAW_RATE])],
            "accelerations": [
                primitives.build_twist(state[ACCELERATION], state[LATERAL_ACCELERATION], state[YAW_ACCELERATION])
            ],
            "time_from_start": primitives.build_time(step * STEP_NS),
        }
        for step, state in enumerate(shift_states(trajectory.states, base_frame.offset).tolist())
    ]
    header = primitives.build_header(trajectory.stamp_ns, base_frame.odometry_frame_id)
    return MessageSpec(
        OUTPUT_TYPES["~/trajectory"], {"header": header, "joint_names": [base_frame.base_frame_id], "points": points}
    )


def build_diagnostic_array(stamp_ns: int, node_name: str, statuses: list[Status]) -> MessageSpec:
    status_fields = [
        {
            "level": status.level,
            "name": f"{node_name}: {status.name}",
            "message": status.message,
            "hardware_id": node_name,
            "values": [{"key": key, "value": value} for key, value in status.values.items()],
        }
        for status in statuses
    ]
    return MessageSpec(
        OUTPUT_TYPES["/diagnostics"], {"header": primitives.build_header(stamp_ns, ""), "status": status_fields}
    )
