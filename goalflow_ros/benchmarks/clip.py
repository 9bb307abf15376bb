"""Sensor messages that are rendered and serialized in advance, so that producing them does not affect a benchmark."""

import struct
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from goalflow_ros.benchmarks.frame_sources import (
    Scenario,
    choose_scenario,
    create_rig,
    open_frame_source,
    resample_cloud,
)
from goalflow_ros.common.state import Bytes
from goalflow_ros.config import Settings
from goalflow_ros.frame import Calibration, Frame
from goalflow_ros.messages.inputs import build_sensor_messages
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.outputs import STEP_NS

CLIP_FRAME_COUNT = 60
IMAGE_NOISE_LEVELS = 6  # of 256; without noise, rendered images compress much better than real ones
# The stamp of a CDR-serialized message whose first field is a header.
STAMP_FORMAT = struct.Struct("<iI")
STAMP_OFFSET_BYTES = 4


@dataclass(frozen=True)
class SensorLoad:
    """The size of each frame: three images of `width` by `height` pixels, and one point cloud."""

    width: int
    height: int
    point_count: int = 100_000
    jpeg: bool = False

    def __str__(self) -> str:
        return f"three {self.width}x{self.height} {'JPEG' if self.jpeg else 'raw'} images, {self.point_count} points"


class SerializedMessage(NamedTuple):
    topic: str
    type: str
    data: bytes


class MessageClip:
    """The first CLIP_FRAME_COUNT frames of a generated episode, repeated indefinitely with increasing stamps."""

    def __init__(self, load: SensorLoad, seed: int, settings: Settings, scenario: Scenario | None = None) -> None:
        rig = create_rig(load.width, load.point_count)
        rig = replace(rig, cameras={name: _replace_height(camera, load.height) for name, camera in rig.cameras.items()})
        image_shape = load.height, load.width, 3
        noise = np.random.default_rng(seed).integers(IMAGE_NOISE_LEVELS, size=image_shape, dtype=np.uint8)
        self._frame_messages = []
        with open_frame_source(scenario or choose_scenario(), seed, rig, settings) as source:
            self.latched_messages = _serialize_messages(source.latched_messages)
            for frame in islice(source.frames, CLIP_FRAME_COUNT):
                noisy_frame = resample_cloud(_add_image_noise(frame, noise), load.point_count)
                self._frame_messages.append(_serialize_messages(build_sensor_messages(noisy_frame, load.jpeg)))
        self._start_ns = read_stamp_ns(self._frame_messages[0][-1].data)

    def get_stamp_ns(self, frame_index: int) -> int:
        return self._start_ns + frame_index * STEP_NS

    def get_messages(self, frame_index: int) -> list[SerializedMessage]:
        """Return the messages of one frame, with the point cloud last."""
        stamp = STAMP_FORMAT.pack(*divmod(self.get_stamp_ns(frame_index), 10**9))
        start, end = STAMP_OFFSET_BYTES, STAMP_OFFSET_BYTES + STAMP_FORMAT.size
        return [
            SerializedMessage(topic, message_type, b"".join([data[:start], stamp, memoryview(data)[end:]]))
            for topic, message_type, data in self._frame_messages[frame_index % len(self._frame_messages)]
        ]


def read_stamp_ns(data: bytes) -> int:
    seconds, nanoseconds = STAMP_FORMAT.unpack_from(data, STAMP_OFFSET_BYTES)
    return int(seconds * 10**9 + nanoseconds)


def _replace_height(calibration: Calibration, height: int) -> Calibration:
    intrinsics = calibration.intrinsics.copy()
    intrinsics[1, 2] = (height - 1) / 2
    return replace(calibration, height=height, intrinsics=intrinsics)


def _add_image_noise(frame: Frame, noise: Bytes) -> Frame:
    cameras = {
        name: replace(camera, image=np.asarray(cv2.add(camera.image, noise))) for name, camera in frame.cameras.items()
    }
    return replace(frame, cameras=cameras)


def _serialize_messages(messages: list[tuple[str, MessageSpec]]) -> list[SerializedMessage]:
    return [SerializedMessage(topic, spec.type, spec.to_cdr()) for topic, spec in messages]
