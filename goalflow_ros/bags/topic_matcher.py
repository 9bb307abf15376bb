"""Selects a topic for each planner input, by message type and then by name. It reads no bag and no ROS graph."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from goalflow_ros.config import Settings
from goalflow_ros.inputs.message_types import LANELET_ROUTE_TYPE, LIGHT_GROUPS_TYPE, get_accepted_types
from goalflow_ros.inputs.topics import (
    CAMERA_INFO_TOPICS,
    COMPRESSED_SUFFIX,
    GRID_UPDATE_TOPIC,
    IMAGE_TOPICS,
    LIGHT_STATUS_TOPIC,
    ROUTE_STATE_TOPIC,
    get_cloud_topics,
)

NAV2_PLAN_PATTERN: Final = "(^|/)plan$"
AUTOWARE_ROUTE_PATTERN: Final = "/planning/(mission_planning/)?route$"
# By input: a pattern, and its description, that a topic of the default type must match. These types are common on
# unrelated topics: the ego pose is a PoseStamped, and another planner's output is a Path.
REQUIRED_NAME_PATTERNS: Final = {
    "goal_pose": ("goal", "contains 'goal'"),
    "route": (f"route|waypoints|{NAV2_PLAN_PATTERN}", "contains 'route' or 'waypoints', or ends in '/plan'"),
    "drivable_area": (r"drivable|(?<!local_costmap)/costmap(_raw)?$", "contains 'drivable', or is a global costmap's"),
    "map": (r"(\b|_)map$|opendrive", "ends in 'map', or contains 'opendrive'"),
    "/tf_static": ("static", "contains 'static'"),
}
# By input: patterns that decide among several candidates, in order of precedence.
PREFERRED_NAME_PATTERNS: Final = {
    "odom": ("/localization/kinematic_state$", "/odometry/filtered$"),
    "points": ("/lidar/concatenated/pointcloud$",),
    "goal_pose": (AUTOWARE_ROUTE_PATTERN, "/mission_planning/goal$"),
    "route": (AUTOWARE_ROUTE_PATTERN, "route|waypoints"),
    ROUTE_STATE_TOPIC: ("/api/routing/state$",),
    "objects": ("/perception/object_recognition/objects$", "/perception/object_recognition/tracking/objects$"),
    "drivable_area": ("drivable", "global_costmap"),
    LIGHT_STATUS_TOPIC: ("/traffic_light_recognition/traffic_signals$",),
}
# Intermediate results, and clouds that are not a sensor's sweep. They are selected only if there is no other candidate.
DERIVED_TOPIC_PATTERN: Final = r"/debug/|^/map/|pointcloud_map|costmap/(?!costmap)|obstacle_segmentation|no_ground"
NON_COLOR_IMAGE_PATTERN: Final = "depth|semantic|segmentation|mask"
# The short alternatives match nuPlan's camera names, such as CAM_F0 and CAM_L2.
FRONT_CAMERA_PATTERN: Final = "front|_f0"
REAR_CAMERA_PATTERN: Final = r"rear|back|_[lrb][12]\b|_b0"
SIDE_CAMERA_PATTERNS: Final = {"left": "left|_l0", "right": "right|_r0"}


@dataclass
class TopicMatch:
    mapping: dict[str, str] = field(default_factory=dict)  # topic by input; a compressed image has COMPRESSED_SUFFIX
    ambiguous_topics: dict[str, list[str]] = field(default_factory=dict)  # candidates by input
    errors: list[str] = field(default_factory=list)  # one for each missing or ambiguous input
    rejection_reasons: dict[str, str] = field(default_factory=dict)  # by topic; one input's reason for rejecting it


def match_topics(topic_types: Mapping[str, str], settings: Settings, selected_topics: Mapping[str, str]) -> TopicMatch:
    """Assign the topics in `topic_types` to the inputs that `selected_topics` lacks. An empty topic omits an input."""
    return _TopicMatcher(topic_types, settings, selected_topics).match_inputs()


def get_topic_types(name: str, settings: Settings) -> list[str]:
    """Return the message types of the input `name`, including that of its compressed transport."""
    accepted_types = get_accepted_types(settings.inputs)
    return [*accepted_types[name], *accepted_types.get(name + COMPRESSED_SUFFIX, ())]


def find_camera_info_topics(image_topic: str, topic_types: Mapping[str, str]) -> list[str]:
    """Return the CameraInfo topics in the innermost namespace of `image_topic`, or all of them if there is none."""
    info_topics = sorted(topic for topic in topic_types if topic_types[topic] == "sensor_msgs/msg/CameraInfo")
    enclosing = [topic for topic in info_topics if image_topic.startswith(posixpath.dirname(topic).rstrip("/") + "/")]
    max_depth = max((topic.count("/") for topic in enclosing), default=0)
    return [topic for topic in enclosing if topic.count("/") == max_depth] or info_topics


class _TopicMatcher:
    def __init__(self, topic_types: Mapping[str, str], settings: Settings, selected_topics: Mapping[str, str]) -> None:
        self._topic_types, self._settings, self._mapping = topic_types, settings, dict(selected_topics)
        self._accepted_types = get_accepted_types(settings.inputs)
        self._result = TopicMatch()

    def match_inputs(self) -> TopicMatch:
        for camera, name in IMAGE_TOPICS.items():
            self._match_input(name, self._find_image_topics(camera), is_required=camera == "front")
            if image_topic := self._mapping.get(name):
                info_topics = find_camera_info_topics(image_topic, self._topic_types)
                self._match_input(CAMERA_INFO_TOPICS[camera], info_topics, is_required=True)
        required_inputs = [*reversed(get_cloud_topics(self._settings.inputs)), "odom"]
        # The route determines whether a goal is needed, and /tf must not claim the topic of /tf_static.
        ordered_inputs = dict.fromkeys(
            [*required_inputs, "route", "/tf_static", "drivable_area", *self._accepted_types]
        )
        for name in ordered_inputs:
            if not name.startswith("camera/"):
                self._match_input(name, self._find_eligible_topics(name), name in required_inputs)
        self._result.mapping = {
            name if self._topic_types[topic] in self._accepted_types[name] else name + COMPRESSED_SUFFIX: topic
            for name, topic in self._mapping.items()
            if topic
        }
        return self._result

    def _match_input(self, name: str, candidates: list[str], is_required: bool) -> None:
        if name in self._mapping:
            best_topics = [self._mapping[name]] if self._mapping[name] else []
        else:
            best_topics = self._select_best_topics(name, [t for t in candidates if t not in self._mapping.values()])
        if len(best_topics) == 1:
            self._mapping[name] = best_topics[0]
            reason = f"{name} is {best_topics[0]}; --map {name}:=TOPIC selects another topic"
        elif best_topics:
            hint = "" if is_required else f", or omit it with --map {name}:="
            reason = f"{name} is ambiguous; choose with --map {name}:=TOPIC"
            self._result.ambiguous_topics[name] = best_topics
            self._result.errors.append(
                f"{name} could be {' or '.join(best_topics)}; choose with --map {name}:=TOPIC{hint}"
            )
        else:
            reason = f"the options omit {name}"
            if is_required:
                hint = f"; select one with --map {name}:=TOPIC" if self._find_topics(name) else ""
                types_text = " or ".join(get_topic_types(name, self._settings))
                self._result.errors.append(f"no topic for {name} ({types_text}){hint}")
        for topic in candidates:
            self._result.rejection_reasons.setdefault(topic, reason)

    def _select_best_topics(self, name: str, topics: list[str]) -> list[str]:
        """Apply each preference that leaves a candidate: the input's own name, a stack's name, and the type's rank."""
        own_name = re.escape(name.lstrip("/"))
        for pattern in (f"(^|/){own_name}({COMPRESSED_SUFFIX})?$", *PREFERRED_NAME_PATTERNS.get(name, ())):
            topics = _filter_topics(topics, pattern) or topics
        topics = _exclude_topics(topics, DERIVED_TOPIC_PATTERN) or topics
        if not name.startswith("camera/"):  # two images with different transports may be different cameras
            best_type = min(map(self._topic_types.get, topics), key=self._accepted_types[name].index, default="")
            topics = [topic for topic in topics if self._topic_types[topic] == best_type]
        return topics

    def _find_topics(self, name: str) -> list[str]:
        message_types = get_topic_types(name, self._settings)
        return sorted(topic for topic, message_type in self._topic_types.items() if message_type in message_types)

    def _find_eligible_topics(self, name: str) -> list[str]:
        reasons = {topic: self._get_rejection_reason(name, topic) for topic in self._find_topics(name)}
        for topic in filter(reasons.get, reasons):
            self._result.rejection_reasons.setdefault(topic, reasons[topic])
        return [topic for topic, reason in reasons.items() if not reason]

    def _get_rejection_reason(self, name: str, topic: str) -> str:
        """Return why `topic`, whose type the input `name` accepts, is not a candidate. Empty if it is one."""
        message_type, has_map_file = self._topic_types[topic], bool(self._settings.map.file)
        route_topic = self._mapping.get("route", "")
        if name == "goal_pose" and self._topic_types.get(route_topic) == LANELET_ROUTE_TYPE:
            return f"the route {route_topic} contains the goal"
        if message_type in (LANELET_ROUTE_TYPE, LIGHT_GROUPS_TYPE):
            if name != "goal_pose" and not has_map_file:
                return "it refers to a Lanelet2 map; set map.file"
            is_goal_conflict = name == "route" and "goal_pose" in self._mapping
            return (
                "its goal would replace that of the options; --map route:=TOPIC selects it" if is_goal_conflict else ""
            )
        if name == GRID_UPDATE_TOPIC and topic != f"{self._mapping.get('drivable_area')}_updates":
            return "it updates a grid that is not the drivable area"
        if name in REQUIRED_NAME_PATTERNS and not _filter_topics([topic], REQUIRED_NAME_PATTERNS[name][0]):
            return f"{name} needs a name that {REQUIRED_NAME_PATTERNS[name][1]}; --map {name}:=TOPIC selects any other"
        return "map.file replaces it" if name == "map" and has_map_file else ""

    def _find_image_topics(self, camera: str) -> list[str]:
        """Return the candidate topics for `camera`. A raw image takes precedence over its compressed transport."""
        all_topics, reasons = self._find_topics(IMAGE_TOPICS[camera]), self._result.rejection_reasons
        reasons |= dict.fromkeys(_filter_topics(all_topics, NON_COLOR_IMAGE_PATTERN), "it is not a color image")
        topics = _exclude_topics(all_topics, NON_COLOR_IMAGE_PATTERN)
        duplicates = [
            topic for topic in topics if topic.endswith(COMPRESSED_SUFFIX) and posixpath.dirname(topic) in topics
        ]
        reasons |= dict.fromkeys(duplicates, "the same images are available uncompressed")
        topics = [topic for topic in topics if topic not in duplicates]
        if len(topics) == 1:
            return topics if camera == "front" else []
        topics = _exclude_topics(topics, REAR_CAMERA_PATTERN)
        if camera in SIDE_CAMERA_PATTERNS:
            topics = _filter_topics(topics, SIDE_CAMERA_PATTERNS[camera])
        else:
            topics = _exclude_topics(topics, "|".join(SIDE_CAMERA_PATTERNS.values()))
        return _filter_topics(topics, FRONT_CAMERA_PATTERN) or topics


def _filter_topics(topics: list[str], pattern: str) -> list[str]:
    return [topic for topic in topics if re.search(pattern, topic.lower())]


def _exclude_topics(topics: list[str], pattern: str) -> list[str]:
    return [topic for topic in topics if not re.search(pattern, topic.lower())]
