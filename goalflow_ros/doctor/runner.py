"""Runs the checks on a bag or on a live system."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from goalflow_ros.bags.playback import CLOCK_TICK_NS, Playback, PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.topic_mapping import parse_map_option
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.doctor.input_checks import InputChecker
from goalflow_ros.doctor.system_checks import check_shared_memory, run_planning_check
from goalflow_ros.doctor.topic_checks import report_unused_topics
from goalflow_ros.messages.outputs import Level, Status
from goalflow_ros.node_launcher import ProgressConsumer, open_user_domain_launcher

CHECK_NAMES: Final = (
    *("topics", "unused topics", "rates", "qos", "tf", "clocks", "lidar", "rig"),
    *("shared memory", "device", "plan", "planner"),
)


def diagnose_bag(
    bag_path: Path, options: PlaybackOptions, settings: Settings, consume_progress: ProgressConsumer
) -> list[Status]:
    """`consume_progress` must exhaust its iterator, which plays the bag and yields the completed fraction."""
    snapshots = []
    with open_bag(bag_path) as bag:
        try:
            playback = Playback(bag, options, settings)
        except GoalflowError as error:
            findings = [Status("topics", Level.ERROR, str(error))]
        else:
            settings = playback.adapt_settings(settings)
            checker = InputChecker(settings)
            consume_progress(_play_bag(playback, checker))
            snapshots = checker.snapshots
            findings = [*checker.get_findings(), *report_unused_topics(playback.unused_topics)]
            findings += [Status("topics", Level.WARN, warning) for warning in playback.warnings]
            findings += [
                Status("clocks" if "stamps" in note else "topics", Level.WARN, note) for note in playback.notes
            ]
    findings.append(Status("qos", Level.OK, "`goalflow replay` reads a bag regardless of its QoS"))
    return [*findings, check_shared_memory(), *run_planning_check(settings, snapshots)]


def diagnose_live_system(duration_s: float, namespace: str, map_options: list[str], settings: Settings) -> list[Status]:
    """Run the doctor node in the user's ROS domain. It publishes no trajectory and no command."""
    remappings = ["__ns:=/" + namespace.strip("/")]
    remappings += [":=".join(parse_map_option(option, settings.inputs)) for option in map_options]
    arguments = [
        str(duration_s),
        "--ros-args",
        *(token for remapping in remappings for token in ("--remap", remapping)),
    ]
    with open_user_domain_launcher() as launcher:
        node = launcher.start_node("goalflow_ros.ros.tools.doctor_node", settings, *arguments, use_sim_time=False)
        records = [json.loads(line) for line in launcher.read_output_lines(node) if line.startswith("{")]
    return [Status(record["name"], Level(record["level"]), record["message"]) for record in records]


def group_by_check(findings: list[Status]) -> dict[str, list[Status]]:
    """Group `findings` in the order of `CHECK_NAMES`. A check with a warning or an error omits its OK findings."""
    groups = {name: [finding for finding in findings if finding.name == name] for name in CHECK_NAMES}
    return {name: [finding for finding in group if finding.level > Level.OK] or group for name, group in groups.items()}


def _play_bag(playback: Playback, checker: InputChecker) -> Iterator[float]:
    checker.inputs.set_source_topics(playback.topic_mapping)
    for topic in playback.input_types:
        checker.inputs.expect_topic(topic)
    last_poll_ns = 0
    for event in playback.iterate_events():
        if abs(event.now_ns - last_poll_ns) >= CLOCK_TICK_NS:
            last_poll_ns = event.now_ns
            checker.poll_inputs(event.now_ns)
            yield playback.progress
        if event.topic:
            checker.receive_message(event.topic, event.message, event.now_ns)
            checker.inputs.wait_for_map()
