"""Identifies cameras by their orientation in TF, for bags whose topic names do not, such as Autoware's."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, NamedTuple

from goalflow_ros.bags.reader import BagReader
from goalflow_ros.bags.topic_matcher import find_camera_info_topics
from goalflow_ros.bags.transforms import read_transforms
from goalflow_ros.inputs.decoders.primitives import get_frame_id, normalize_frame_id
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.topics import IMAGE_TOPICS

NOMINAL_SIDE_YAW_RAD: Final = math.radians(55)  # of the side cameras of nuPlan and nuScenes
MAX_FRONT_YAW_RAD: Final = math.radians(25)
MAX_SIDE_YAW_RAD: Final = math.radians(100)


class _CameraView(NamedTuple):
    topic: str
    yaw_rad: float  # of the optical axis in the base frame
    relative_focal_length: float  # fx / width


def find_cameras_by_orientation(bag: BagReader, image_topics: list[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Return the image topic by input. Empty if no camera of `image_topics` is known to face forward.

    `mapping` has the topics of odometry and TF. The front camera is the forward camera with the widest field of view,
    because the others are usually telephoto cameras for traffic lights.
    """
    views = _read_camera_views(bag, image_topics, mapping)
    forward_views = [view for view in views if abs(view.yaw_rad) <= MAX_FRONT_YAW_RAD]
    if not forward_views:
        return {}
    selected = {IMAGE_TOPICS["front"]: min(forward_views, key=lambda view: view.relative_focal_length).topic}
    for camera, sign in (("left", 1), ("right", -1)):
        side_views = [view for view in views if MAX_FRONT_YAW_RAD < sign * view.yaw_rad <= MAX_SIDE_YAW_RAD]
        if yaw_errors := {view.topic: abs(view.yaw_rad - sign * NOMINAL_SIDE_YAW_RAD) for view in side_views}:
            selected[IMAGE_TOPICS[camera]] = min(yaw_errors, key=yaw_errors.__getitem__)
    return selected


def _read_camera_views(bag: BagReader, image_topics: list[str], mapping: Mapping[str, str]) -> list[_CameraView]:
    """Omit the cameras that lack a CameraInfo of their own, or a transform to the base frame."""
    odometry = _read_first_message(bag, mapping["odom"]) if "odom" in mapping else None
    if odometry is None:
        return []
    tf_buffer, base_frame_id = read_transforms(bag, mapping, bag.start_ns), normalize_frame_id(odometry.child_frame_id)
    views = []
    for topic in image_topics:
        info_topics = find_camera_info_topics(topic, bag.nonempty_topic_types)
        camera_info = _read_first_message(bag, info_topics[0]) if len(info_topics) == 1 else None
        if camera_info and camera_info.width and camera_info.k[0] > 0:
            with suppress(InvalidMessageError):
                frame_id = get_frame_id(_read_first_message(bag, topic) or camera_info, camera_info)
                axis_x, axis_y = tf_buffer.lookup_transform(base_frame_id, frame_id, bag.start_ns)[:2, 2]
                views.append(_CameraView(topic, math.atan2(axis_y, axis_x), camera_info.k[0] / camera_info.width))
    return views


def _read_first_message(bag: BagReader, topic: str) -> Any:
    return next((bag.deserialize_message(topic, data) for _, _, data in bag.read_messages([topic])), None)
