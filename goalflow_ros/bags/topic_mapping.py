"""Matches the topics of a bag to the planner's inputs."""

import difflib
import re
import textwrap
from typing import NamedTuple

from goalflow_ros.bags.camera_orientation import find_cameras_by_orientation
from goalflow_ros.bags.reader import BagReader
from goalflow_ros.bags.topic_matcher import FRONT_CAMERA_PATTERN, get_topic_types, match_topics
from goalflow_ros.bags.unused_topics import describe_unusable_type, describe_unused_topics, format_unused_topics
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.inputs.topics import COMPRESSED_SUFFIX, IMAGE_TOPICS, get_input_types


class BagTopics(NamedTuple):
    mapping: dict[str, str]  # the bag's topic by input
    unused_topics: dict[str, str]  # the reason by topic, for the other topics that resemble an input


def match_bag_topics(bag: BagReader, settings: Settings, map_options: list[str]) -> BagTopics:
    """Select each input's topic: from `map_options`, else by message type, by name and, for cameras, by orientation."""
    selected_topics = _resolve_map_options(bag, settings, map_options)
    match = match_topics(bag.nonempty_topic_types, settings, selected_topics)
    image_topics = match.ambiguous_topics.get(IMAGE_TOPICS["front"])
    if image_topics and not re.search(FRONT_CAMERA_PATTERN, image_topics[0].lower()):
        camera_topics = find_cameras_by_orientation(bag, image_topics, match.mapping)
        match = match_topics(bag.nonempty_topic_types, settings, camera_topics | selected_topics)
    empty_topics = bag.message_types.keys() - bag.message_counts.keys()
    unused_topics = describe_unused_topics(bag.message_types, match, settings, empty_topics)
    if match.errors:
        sections = {
            f"{bag.path} cannot be replayed:": "\n".join(match.errors),
            "Unused topics:": "\n".join(format_unused_topics(unused_topics)),
        }
        text = "".join(f"{title}\n{textwrap.indent(body, '  ')}\n" for title, body in sections.items() if body)
        raise GoalflowError(f"{text}Available topics:\n{bag.format_topics()}")
    return BagTopics(match.mapping, unused_topics)


def parse_map_option(option: str, settings: InputSettings) -> tuple[str, str]:
    """Return the input name and the topic of a `--map` value, given as INPUT:=TOPIC or TOPIC:=INPUT."""
    input_names = {name.lstrip("/"): name for name in get_input_types(settings)}
    operands = [operand.strip() for operand in option.split(":=")]
    if len(operands) != 2:
        raise GoalflowError(f"--map takes INPUT:=TOPIC, not '{option}'")
    is_input = [operand.lstrip("/") in input_names for operand in operands]
    name, topic = reversed(operands) if is_input == [False, True] else operands
    if not any(is_input):
        suggestion = difflib.get_close_matches(name, input_names, 1, 0.0)[0]
        raise GoalflowError(f"--map {option}: the planner has no input '{name}'; did you mean '{suggestion}'?")
    return input_names[name.lstrip("/")], topic


def _resolve_map_options(bag: BagReader, settings: Settings, map_options: list[str]) -> dict[str, str]:
    """Return the bag topic that each option selects for its input. An empty topic omits the input."""
    bag_topics = {topic.lstrip("/"): topic for topic in bag.message_counts} | {"": ""}
    mapping = {}
    for option in map_options:
        name, topic = parse_map_option(option, settings.inputs)
        name, topic = name.removesuffix(COMPRESSED_SUFFIX), topic.lstrip("/")
        if topic not in bag_topics:
            raise GoalflowError(
                f"--map {option}: {bag.path} has no message on /{topic}. Available topics:\n{bag.format_topics()}"
            )
        topic = bag_topics[topic]
        accepted_types = get_topic_types(name, settings)
        if topic and bag.message_types[topic] not in accepted_types:
            reason = describe_unusable_type(bag.message_types[topic], settings)
            raise GoalflowError(
                f"--map {option}: {topic} is {bag.message_types[topic]}, "
                f"but {name} takes {' or '.join(accepted_types)}{reason and '; '}{reason}"
            )
        mapping[name] = topic
    return mapping
