"""Writes TF, and optionally the played inputs, to the output bag, so that a viewer needs no other file."""

from contextlib import suppress
from typing import Any, Final

from goalflow_ros.bags.playback import Playback, PlaybackEvent
from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.config import Settings
from goalflow_ros.inputs.decoders.primitives import (
    get_frame_id,
    normalize_frame_id,
    pose_to_matrix,
    read_pose,
    read_stamp_ns,
)
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.frame_resolver import parse_extrinsics
from goalflow_ros.inputs.topics import CAMERA_INFO_TOPICS
from goalflow_ros.messages.inputs import build_transforms
from goalflow_ros.messages.message_builder import TYPESTORE

TF_MESSAGE_TYPE: Final = "tf2_msgs/msg/TFMessage"
SENSOR_BY_INPUT: Final = {"points": "points"} | {topic: camera for camera, topic in CAMERA_INFO_TOPICS.items()}


class InputRecorder:
    """Copies the input bag's TF, and adds the transforms that the planner takes from odometry and `inputs.mounts`."""

    def __init__(self, bag: BagWriter, playback: Playback, settings: Settings, include_sensors: bool) -> None:
        self._bag, self._include_sensors = bag, include_sensors
        self._input_types = playback.input_types
        self._base_frame_id = playback.recorded_trajectory.base_frame_id
        self._recorded_tf = playback.read_initial_transforms()
        self._static_transforms: dict[str, Any] = {}  # TransformStamped by child frame
        self._pending_extrinsics = {sensor_name: text for sensor_name, text in settings.inputs.mounts if text}

    def record_event(self, event: PlaybackEvent) -> None:
        if event.topic == "/tf_static":
            self._write_static_transforms(event.message, event.now_ns)
        elif event.topic == "/tf":
            self._recorded_tf.add_transforms(event.message, is_static=False)
            self._bag.write_serialized(event.topic, TF_MESSAGE_TYPE, event.data, event.now_ns)
        elif event.topic == "odom":
            with suppress(InvalidMessageError):  # the planner's diagnostics report it
                self._write_odometry_transform(event.message, event.now_ns)
        elif SENSOR_BY_INPUT.get(event.topic) in self._pending_extrinsics:
            self._write_configured_extrinsics(SENSOR_BY_INPUT[event.topic], event.message, event.now_ns)
        if self._include_sensors and event.topic not in ("", "/tf", "/tf_static"):
            self._bag.write_serialized(event.topic, self._input_types[event.topic], event.data, event.now_ns)

    def _write_static_transforms(self, message: Any, now_ns: int) -> None:
        """Write all static transforms so far, because a late subscriber may receive only the last message."""
        self._static_transforms |= {normalize_frame_id(item.child_frame_id): item for item in message.transforms}
        merged = TYPESTORE.types[TF_MESSAGE_TYPE](transforms=list(self._static_transforms.values()))
        data = bytes(TYPESTORE.serialize_cdr(merged, TF_MESSAGE_TYPE))
        self._bag.write_serialized("/tf_static", TF_MESSAGE_TYPE, data, now_ns)

    def _write_odometry_transform(self, odometry: Any, now_ns: int) -> None:
        """Attach the root of the base frame's tree to the odometry frame, unless the recorded TF connects them."""
        frame_id, base_frame_id = get_frame_id(odometry), self._base_frame_id
        if not frame_id or self._recorded_tf.can_transform(frame_id, base_frame_id):
            return
        stamp_ns, pose = read_stamp_ns(odometry.header.stamp), odometry.pose.pose
        root_frame_id = self._recorded_tf.get_ancestors(base_frame_id)[-1]
        base_to_odometry = pose_to_matrix(read_pose(pose.position, pose.orientation, "the pose"))
        root_to_odometry = base_to_odometry @ self._recorded_tf.lookup_transform(base_frame_id, root_frame_id, stamp_ns)
        self._bag.write_message("/tf", build_transforms(stamp_ns, {root_frame_id: root_to_odometry}, frame_id), now_ns)

    def _write_configured_extrinsics(self, sensor_name: str, message: Any, now_ns: int) -> None:
        """A frame can have only one parent, so a sensor frame that has one in the recorded TF keeps it."""
        extrinsics, frame_id = (
            parse_extrinsics(sensor_name, self._pending_extrinsics.pop(sensor_name)),
            get_frame_id(message),
        )
        has_parent = len(self._recorded_tf.get_ancestors(frame_id)) > 1
        if frame_id and not has_parent and not self._recorded_tf.can_transform(frame_id, self._base_frame_id):
            spec = build_transforms(read_stamp_ns(message.header.stamp), {frame_id: extrinsics}, self._base_frame_id)
            self._write_static_transforms(spec.to_message(), now_ns)
