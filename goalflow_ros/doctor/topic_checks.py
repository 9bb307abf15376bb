"""Reports required topics that are missing, and topics that resemble an input but are not used."""

from collections.abc import Iterator, Mapping

from goalflow_ros.bags.topic_matcher import match_topics
from goalflow_ros.bags.unused_topics import describe_unused_topics, format_unused_topics
from goalflow_ros.config import Settings
from goalflow_ros.inputs.message_types import get_accepted_types
from goalflow_ros.inputs.synchronizer import REQUIRED_TOPICS
from goalflow_ros.inputs.topics import COMPRESSED_SUFFIX
from goalflow_ros.messages.outputs import Level, Status

REMAPPING_HINT = "and apply the same remapping to the planner"


def report_unused_topics(reasons: Mapping[str, str]) -> list[Status]:
    findings = [Status("unused topics", Level.WARN, line) for line in format_unused_topics(reasons)]
    return findings or [Status("unused topics", Level.OK, "none")]


def check_published_topics(
    topic_types: Mapping[str, str], resolved_names: Mapping[str, str], settings: Settings
) -> Iterator[Status]:
    """Check the ROS graph. `topic_types` has its published topics, and `resolved_names` each input's remapped name.

    The planner subscribes only to `resolved_names`, so a topic that replay would select needs a remapping here.
    """
    accepted_types = get_accepted_types(settings.inputs)
    connected_topics = {  # in reverse order, so that a raw image takes precedence over its compressed transport
        name.removesuffix(COMPRESSED_SUFFIX): topic
        for name, topic in reversed(list(resolved_names.items()))
        if topic_types.get(topic) in accepted_types[name]
    }
    match = match_topics(topic_types, settings, connected_topics)
    for name in REQUIRED_TOPICS:
        variants = [variant for variant in (name, name + COMPRESSED_SUFFIX) if variant in accepted_types]
        if name != "goal_pose" and not any(resolved_names[variant] in topic_types for variant in variants):
            best_options = [(variant, match.mapping[variant]) for variant in variants if variant in match.mapping]
            options = best_options or [
                (variant, topic)
                for variant in variants
                for topic, message_type in sorted(topic_types.items())
                if message_type in accepted_types[variant] and topic not in resolved_names.values()
            ]
            options_text = " or ".join(f"--map {variant}:={topic}" for variant, topic in options)
            hint = f"; try {options_text}, {REMAPPING_HINT}" if options else ""
            yield Status("topics", Level.ERROR, f"nobody publishes {resolved_names[name]}{hint}")
    reasons = {
        topic: f"it is not remapped; try --map {name}:={topic}, {REMAPPING_HINT}"
        for name, topic in match.mapping.items()
        if topic not in connected_topics.values()
    }
    yield from report_unused_topics(reasons | describe_unused_topics(topic_types, match, settings))
