"""Trajectory messages of an upstream planner, in each type that the validator node accepts."""

import numpy as np

from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.primitives import (
    build_header,
    build_pose,
    build_time,
    build_twist,
    build_vector,
    build_yaw_quaternion,
)
from goalflow_ros.validator.supervisor import MESSAGE_TYPES

# The value of `validator.message_type` for each form of message.
TYPE_BY_FORM = {"timed path": "path", "untimed path": "path", "trajectory": "trajectory", "autoware": "autoware"}
ORIGIN = np.zeros(3)


def create_motion(speed, acceleration=0.0, curvature=0.0, duration_s=4.0, interval_s=0.1, origin=ORIGIN):
    """Return the times (K,), poses (K, 3) and speeds (K,) of a circular arc from `origin`. Braking ends at rest."""
    times = np.arange(0.0, duration_s + interval_s / 2, interval_s)
    moving_times = np.minimum(times, -speed / acceleration) if acceleration < 0 else times
    arc_lengths = speed * moving_times + acceleration * moving_times**2 / 2
    half_turns = curvature * arc_lengths / 2
    chords = arc_lengths * np.sinc(half_turns / np.pi)
    poses = np.c_[chords * np.cos(half_turns), chords * np.sin(half_turns), 2 * half_turns]
    return times, to_parent_frame(poses, origin), np.maximum(speed + acceleration * moving_times, 0.0)


def build_message(form, stamp_ns, times, poses, speeds, frame_id="odom"):
    """Return a MessageSpec. `form` is a key of TYPE_BY_FORM."""
    offsets_ns, fields = [round(time * 1e9) for time in times], {"header": build_header(stamp_ns, frame_id)}
    if form.endswith("path"):
        fields["poses"] = [
            {"header": build_header(stamp_ns + offset_ns * (form == "timed path"), frame_id), "pose": build_pose(pose)}
            for offset_ns, pose in zip(offsets_ns, poses, strict=True)
        ]
    elif form == "autoware":
        fields["points"] = [
            {"time_from_start": build_time(offset_ns), "pose": build_pose(pose), "longitudinal_velocity_mps": speed}
            for offset_ns, pose, speed in zip(offsets_ns, poses, speeds, strict=True)
        ]
    else:
        yaw_rates = np.gradient(np.unwrap(poses[:, 2]), times) if len(times) > 1 else np.zeros(len(times))
        fields["joint_names"] = ["base_link"]
        fields["points"] = [
            {
                "time_from_start": build_time(offset_ns),
                "transforms": [{"translation": build_vector(*pose[:2]), "rotation": build_yaw_quaternion(pose[2])}],
                "velocities": [build_twist(speed, 0.0, yaw_rate)],
            }
            for offset_ns, pose, speed, yaw_rate in zip(offsets_ns, poses, speeds, yaw_rates, strict=True)
        ]
    return MessageSpec(MESSAGE_TYPES[TYPE_BY_FORM[form]], fields)
