"""Explains why topics that resemble a planner input are not used."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Final

from goalflow_ros.bags.topic_matcher import TopicMatch
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.inputs.message_types import describe_unsupported_type, get_accepted_types

BINARY_MAP_TYPE_PATTERN: Final = "/(LaneletMapBin|HADMapBin)$"
# By a pattern of message types that no input accepts.
UNSUPPORTED_TYPE_REASONS: Final = {
    "/(DetectedObjects|Detection3DArray)$": "detections are not supported; use tracked or predicted objects",
    "/(LaserScan|MultiEchoLaserScan)$": "a planar scan is not supported; points needs a 3D PointCloud2",
    "/(VelodyneScan|PandarScan|RobosenseScan|NebulaPackets|PacketMsg)$|^livox.*/CustomMsg$": (
        "the LiDAR's own format is not supported; convert it to PointCloud2 with its driver"
    ),
    "^autoware_adapi_v1_msgs/msg/Route$": "the AD API's route is not supported; use the mission planner's LaneletRoute",
    "^(tier4_perception_msgs/msg/DynamicObjectArray|sensor_msgs/msg/PointCloud)$": "its type is superseded",
}
# The superseded Autoware types that correspond to an input; the others are commands and status reports.
SUPERSEDED_INPUT_TYPE_PATTERN: Final = (
    "/(PredictedObjects|TrackedObjects|HADMapRoute|SteeringReport|TrafficSignalArray)$"
)
MAX_INLINE_TOPIC_COUNT: Final = 3
MAP_NAME_PATTERN: Final = "map|opendrive|xodr"  # a String with any other name is not a candidate for the map
OTHER_CAMERA_REASON: Final = "it belongs to no selected camera; see --map camera/{front,left,right}/image:=TOPIC"


def describe_unused_topics(
    topic_types: Mapping[str, str], match: TopicMatch, settings: Settings, empty_topics: Collection[str] = ()
) -> dict[str, str]:
    """Return the reason for each topic in `topic_types` that resembles an input, and that `match` does not use."""
    input_types = {name for names in get_accepted_types(settings.inputs).values() for name in names}
    reasons = {}
    for topic, message_type in sorted(topic_types.items()):
        is_other_text = message_type == "std_msgs/msg/String" and not re.search(MAP_NAME_PATTERN, topic.lower())
        if topic in match.mapping.values() or f"/{NODE_NAME}/" in topic or is_other_text:
            continue
        if message_type in input_types:
            reason = match.rejection_reasons.get(topic, OTHER_CAMERA_REASON)
        else:
            reason = describe_unusable_type(message_type, settings)
        if reason:
            reasons[topic] = "it has no messages" if topic in empty_topics else reason
    return reasons


def format_unused_topics(reasons: Mapping[str, str]) -> list[str]:
    """Return one entry for each distinct reason. More than MAX_INLINE_TOPIC_COUNT topics follow it, one per line."""
    topics_by_reason = defaultdict(list)
    for topic, reason in reasons.items():
        topics_by_reason[reason].append(topic)
    return [
        f"{', '.join(topics)}: {reason}"
        if len(topics) <= MAX_INLINE_TOPIC_COUNT
        else "\n  ".join([f"{len(topics)} topics, each because {reason}", *topics])
        for reason, topics in topics_by_reason.items()
    ]


def describe_unusable_type(message_type: str, settings: Settings) -> str:
    """Return why no input accepts `message_type`. Empty if it resembles no input."""
    if re.search(BINARY_MAP_TYPE_PATTERN, message_type):
        if settings.map.file:
            return "map.file replaces it"
        return "a binary Lanelet2 map cannot be read; set map.file to the .osm file of this map"
    if re.search(SUPERSEDED_INPUT_TYPE_PATTERN, message_type):
        return describe_unsupported_type(message_type) or f"no input accepts {message_type}"
    return next(
        (reason for pattern, reason in UNSUPPORTED_TYPE_REASONS.items() if re.search(pattern, message_type)), ""
    )
