"""Buffers the input messages, monitors their health, and synchronizes them to the point cloud's stamp."""

import zlib
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from goalflow_ros.config import Settings
from goalflow_ros.inputs.decoders.image import RectifiedCameraInfo
from goalflow_ros.inputs.decoders.odometry import OdometryBuffer, OdometrySample
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_stamp_ns, require_finite
from goalflow_ros.inputs.deskew import DeskewDetector
from goalflow_ros.inputs.errors import InputError, InputErrorType, InvalidMessageError
from goalflow_ros.inputs.frame_resolver import FrameResolver
from goalflow_ros.inputs.health import InputHealth, format_critical_errors
from goalflow_ros.inputs.latched_inputs import LATCHED_TOPICS, LatchedInputs
from goalflow_ros.inputs.message_buffer import NS_PER_S, BufferedMessage, MessageBuffer
from goalflow_ros.inputs.snapshot import Snapshot
from goalflow_ros.inputs.snapshot_builder import SnapshotBuilder, is_in_sweep
from goalflow_ros.inputs.tf_buffer import TfBuffer
from goalflow_ros.inputs.topics import (
    CAMERA_INFO_TOPICS,
    COMPRESSED_SUFFIX,
    IMAGE_TOPICS,
    get_cloud_topics,
    is_rectified,
)

REQUIRED_TOPICS: Final = ("odom", "points", IMAGE_TOPICS["front"], "goal_pose")
EGO_STATE_TOPICS: Final = ("acceleration", "steering")  # odometry replaces them if they fail
CAMERA_BY_TOPIC: Final = {topic: name for name, topic in IMAGE_TOPICS.items()}
LARGE_MESSAGE_DEPTH: Final = 8  # buffered images and full sweeps
SMALL_MESSAGE_DEPTH: Final = 32  # buffered partial sweeps, accelerations and object lists
MAX_PENDING_CLOUD_COUNT: Final = 8
MIN_PERIOD_FRACTION: Final = 0.9  # of `inputs.cycle_period` between two cycles; allows for stamp jitter
# The strides are prime, so that a fingerprint samples every channel and field.
FINE_STRIDE_BYTES: Final = 101
COARSE_STRIDE_BYTES: Final = 1009
MIN_COARSE_SAMPLE_COUNT: Final = 1000  # shorter data is sampled with the fine stride


class InputSynchronizer:
    """Approximate-time synchronization: each cloud on `points` yields a snapshot once the other inputs match it."""

    def __init__(self, settings: Settings) -> None:
        self.skipped_count = 0  # clouds that were superseded by a newer one
        self._tf_buffer = TfBuffer()
        self._cloud_topics = get_cloud_topics(settings.inputs)
        self._apply_settings(settings)
        self._latched_inputs = LatchedInputs(settings, self._frame_resolver)
        self._camera_infos: dict[str, Any] = {}  # by topic
        self._source_topics: Mapping[str, str] = {}
        self._failed_inputs: Mapping[str, str] = {}
        self._active_image_topics: dict[str, str] = {}  # by camera: raw or compressed, whichever was received last
        self._expected_topics: set[str] = set()
        self._received_topics: set[str] = set()  # optional inputs are monitored from their first message on
        self.reset()

    @property
    def latest_odometry(self) -> OdometrySample | None:
        return self.odometry_buffer.latest

    def update_settings(self, settings: Settings) -> None:
        """Apply `settings` and reset the buffers."""
        self._apply_settings(settings)
        self._latched_inputs.update_settings(settings, self._frame_resolver)
        self.reset()

    def reset(self) -> None:
        """Clear all time-dependent state. Latched inputs, calibrations and static transforms are kept."""
        inputs, timeout_s = self._settings.inputs, self._settings.inputs.timeout
        cloud_depth = SMALL_MESSAGE_DEPTH if inputs.sweep_time else LARGE_MESSAGE_DEPTH
        self.odometry_buffer = OdometryBuffer(self._settings, timeout_s)
        buffers = [
            self.odometry_buffer,
            *(MessageBuffer(topic, cloud_depth, timeout_s, timeout_s) for topic in self._cloud_topics),
            *(
                MessageBuffer(topic, LARGE_MESSAGE_DEPTH, timeout_s, inputs.frozen_camera_timeout)
                for topic in IMAGE_TOPICS.values()
            ),
            *(
                MessageBuffer(topic, SMALL_MESSAGE_DEPTH, timeout_s, timeout_s)
                for topic in ("objects", *EGO_STATE_TOPICS)
            ),
        ]
        self._buffers = {buffer.topic: buffer for buffer in buffers}
        self._pending_clouds: list[BufferedMessage] = []
        self._last_snapshot_ns: int | None = None
        self._tf_buffer.clear_dynamic_transforms()

    def expect_topic(self, topic: str) -> None:
        """Declare that `topic` has a publisher, so that the first snapshot waits for it."""
        self._expected_topics.add(topic.removesuffix(COMPRESSED_SUFFIX))

    def set_source_topics(self, source_topics: Mapping[str, str]) -> None:
        """Set each input's name after remapping, or in the bag. It distinguishes rectified from raw images."""
        self._source_topics = source_topics

    def set_failed_inputs(self, reasons: Mapping[str, str]) -> None:
        """Set the optional inputs that the transport cannot deliver, each with the reason."""
        self._failed_inputs = reasons

    def receive_message(self, topic: str, message: Any, now_ns: int) -> None:
        """Store `message`. `topic` is a key of `get_accepted_types`, and `message` has one of its types."""
        if camera_name := CAMERA_BY_TOPIC.get(topic.removesuffix(COMPRESSED_SUFFIX)):
            self._active_image_topics[camera_name] = topic
        topic = topic.removesuffix(COMPRESSED_SUFFIX)
        if topic in ("/tf", "/tf_static"):
            self._tf_buffer.add_transforms(message, is_static=topic == "/tf_static")
        elif topic == "odom":
            self.odometry_buffer.receive_message(message, now_ns)
        elif topic in CAMERA_INFO_TOPICS.values():
            self._camera_infos[topic] = message
        elif topic in LATCHED_TOPICS:
            self._latched_inputs.receive_message(topic, message, now_ns)
        else:
            self._received_topics.add(topic)
            try:
                self._add_to_buffer(self._buffers[topic], message, now_ns)
            except InvalidMessageError as error:
                self._buffers[topic].record_error(error.input_error)

    def withdraw_goal(self, reason: str) -> None:
        """Discard the goal and the route, which stops the vehicle with `reason` until the next goal."""
        self._latched_inputs.withdraw_goal(reason)

    def end_goal(self, reason: str) -> None:
        """Like `withdraw_goal`, but the route is kept, and the diagnostics report a warning instead of an error."""
        self._latched_inputs.end_goal(reason)

    def wait_for_map(self) -> None:
        """Block while a map is loading, for callers whose results must not depend on the load time."""
        if map_loader := self._latched_inputs.get_content("map"):
            map_loader.wait_until_loaded()

    def record_error(self, error: InvalidMessageError) -> None:
        """Record an error of `Snapshot.decode_frame` in the health of its topic."""
        if error.topic in self._buffers:
            self._buffers[error.topic].record_error(error.input_error)

    def get_health(self, now_ns: int) -> list[InputHealth]:
        """Return the health of the required inputs, and of the optional ones that have been received."""
        stop_without_optional = self._settings.inputs.stop_without_optional
        health = []
        for topic, buffer in self._buffers.items():
            is_required = topic in REQUIRED_TOPICS or (topic in self._cloud_topics and not self._has_snapshot)
            if is_required or topic in self._received_topics:
                is_critical = topic in REQUIRED_TOPICS or (stop_without_optional and topic not in EGO_STATE_TOPICS)
                error = buffer.get_error(now_ns) or self._check_calibration_and_frame(buffer)
                health.append(buffer.get_health(now_ns, error, is_critical))
        for topic, reason in self._failed_inputs.items():
            health.append(InputHealth(topic, InputError(InputErrorType.MISSING, reason), stop_without_optional))
        return health + self._latched_inputs.get_health(self.latest_odometry, now_ns)

    def describe_critical_errors(self, now_ns: int) -> str:
        """Return the errors that stop the vehicle, on one line. Empty if there are none."""
        return format_critical_errors(self.get_health(now_ns))

    def take_snapshot(self, now_ns: int) -> Snapshot | None:
        """Consume the newest cloud whose inputs are complete, and drop older ones. Return None if there is none.

        Raises `InvalidMessageError` if a transform at its stamp is invalid.
        """
        inputs = self._settings.inputs
        self._pending_clouds = [
            cloud for cloud in self._pending_clouds if now_ns - cloud.stamp_ns <= inputs.timeout * NS_PER_S
        ]
        health = self.get_health(now_ns) if self._pending_clouds else []
        if any(entry.error and entry.is_critical for entry in health):
            return None
        usable_topics = {entry.topic for entry in health if not entry.error}
        for index, cloud in reversed(list(enumerate(self._pending_clouds))):
            if self._is_ready(cloud, usable_topics, now_ns):
                self.skipped_count += index if self._has_snapshot else 0
                self._last_snapshot_ns = cloud.stamp_ns
                self._pending_clouds = [
                    later_cloud
                    for later_cloud in self._pending_clouds[index + 1 :]
                    if is_cycle_due(later_cloud.stamp_ns, cloud.stamp_ns, inputs.cycle_period)
                ]
                return self._create_snapshot_builder().build_snapshot(cloud, usable_topics)
        return None

    @property
    def _has_snapshot(self) -> bool:
        """Whether a snapshot has been taken since the last reset."""
        return self._last_snapshot_ns is not None

    def _apply_settings(self, settings: Settings) -> None:
        self._settings = settings
        self._frame_resolver = FrameResolver(settings, self._tf_buffer)
        self._deskew_detectors = {topic: DeskewDetector(settings.inputs.deskew) for topic in self._cloud_topics}

    def _create_snapshot_builder(self) -> SnapshotBuilder:
        return SnapshotBuilder(
            self._settings.inputs,
            self._frame_resolver,
            self.odometry_buffer,
            self._buffers,
            self._get_camera_infos(),
            self._deskew_detectors,
            self._latched_inputs,
        )

    def _get_camera_infos(self) -> dict[str, Any]:
        """Return the CameraInfo messages by topic, wrapped where the images are rectified and P is filled in."""
        camera_infos = dict(self._camera_infos)
        for camera_name, image_topic in self._active_image_topics.items():
            info_topic, source_topic = CAMERA_INFO_TOPICS[camera_name], self._source_topics.get(image_topic, "")
            camera_info = camera_infos.get(info_topic)
            if camera_info is not None and camera_info.p[0] and is_rectified(source_topic, self._settings.inputs):
                camera_infos[info_topic] = RectifiedCameraInfo(camera_info)
        return camera_infos

    def _add_to_buffer(self, buffer: MessageBuffer, message: Any, now_ns: int) -> None:
        stamp_ns = read_stamp_ns(message.stamp if buffer.topic == "steering" else message.header.stamp)
        if buffer.topic == "steering":
            angle_rad = require_finite(message.steering_tire_angle, "steering_tire_angle")
            max_angle_rad = self._settings.vehicle.max_steering
            buffer.add_sample(stamp_ns, now_ns, np.clip(angle_rad, -max_angle_rad, max_angle_rad))
        elif buffer.topic == "acceleration":
            linear = message.accel.accel.linear
            buffer.add_sample(stamp_ns, now_ns, require_finite([linear.x, linear.y], "the acceleration"))
        elif buffer.topic == "objects":
            buffer.add_sample(stamp_ns, now_ns, message)
        else:
            odometer_m = self.latest_odometry.odometer_m if self.latest_odometry else 0.0
            is_added = buffer.add_sample(stamp_ns, now_ns, message, _compute_fingerprint(message.data), odometer_m)
            if is_added and buffer.topic == "points":
                self._enqueue_cloud(buffer.samples[-1], now_ns)

    def _enqueue_cloud(self, cloud: BufferedMessage, now_ns: int) -> None:
        """Queue `cloud` if a cycle is due, and free the images that no pending cloud can match."""
        inputs = self._settings.inputs
        if not is_cycle_due(cloud.stamp_ns, self._last_snapshot_ns, inputs.cycle_period):
            return
        retained = self._pending_clouds[1 - MAX_PENDING_CLOUD_COUNT :]
        self._pending_clouds = [*(older for older in retained if older.stamp_ns < cloud.stamp_ns), cloud]
        # A cloud whose `sync_wait` has expired is ready, so no older cloud will be taken.
        expired = [item for item in self._pending_clouds if now_ns - item.arrival_ns >= inputs.sync_wait * NS_PER_S]
        oldest_candidate = expired[-1] if expired else self._pending_clouds[0]
        for topic in IMAGE_TOPICS.values():
            self._buffers[topic].release_before(oldest_candidate.stamp_ns)

    def _check_calibration_and_frame(self, buffer: MessageBuffer) -> InputError | None:
        """Return an error if the latest message of a nonempty `buffer` lacks its CameraInfo or its transform."""
        camera_name, camera_info = CAMERA_BY_TOPIC.get(buffer.topic), None
        if camera_name:
            camera_info = self._camera_infos.get(CAMERA_INFO_TOPICS[camera_name])
            if camera_info is None:
                return InputError(InputErrorType.MISSING, f"no message on {CAMERA_INFO_TOPICS[camera_name]} yet")
        odometry = self.latest_odometry
        if odometry is None or buffer.topic in ("odom", *EGO_STATE_TOPICS):
            return None
        sensor_name = "" if buffer.topic == "objects" else camera_name or buffer.topic
        frame_id = get_frame_id(buffer.samples[-1].content, camera_info)
        return self._frame_resolver.check_frame(frame_id, odometry, sensor_name)

    def _is_ready(self, cloud: BufferedMessage, usable_topics: set[str], now_ns: int) -> bool:
        """Return whether every awaited input matches `cloud`, or `inputs.sync_wait` has expired."""
        inputs, oldest = self._settings.inputs, self._buffers["points"].samples[0]
        is_partial_sweep = cloud is oldest or is_in_sweep(oldest.stamp_ns - cloud.interval_ns, cloud, inputs.sweep_time)
        if inputs.sweep_time and is_partial_sweep and not self._has_snapshot:
            return False
        if now_ns - cloud.arrival_ns >= round(inputs.sync_wait * NS_PER_S):
            return True
        awaited_topics = usable_topics if self._has_snapshot else usable_topics | self._expected_topics
        return all(
            topic in usable_topics and self._buffers[topic].find_match(cloud.stamp_ns)
            for topic in ("odom", *IMAGE_TOPICS.values(), *self._cloud_topics[1:])
            if topic in awaited_topics
        )


def is_cycle_due(stamp_ns: int, last_cycle_ns: int | None, period_s: float) -> bool:
    """Return whether a cloud at `stamp_ns` triggers a cycle, given the stamp of the last cloud that did."""
    return last_cycle_ns is None or not 0 <= stamp_ns - last_cycle_ns < MIN_PERIOD_FRACTION * period_s * NS_PER_S


def _compute_fingerprint(data: Any) -> int:
    """Return the CRC-32 of a strided sample of the bytes in `data`."""
    stride = COARSE_STRIDE_BYTES if len(data) >= MIN_COARSE_SAMPLE_COUNT * COARSE_STRIDE_BYTES else FINE_STRIDE_BYTES
    return zlib.crc32(np.frombuffer(data, np.uint8)[::stride].tobytes())
