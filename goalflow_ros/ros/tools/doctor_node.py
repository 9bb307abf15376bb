"""The node of `goalflow doctor` on a live system: subscribes for a duration, then prints its findings as JSON lines."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any, Final

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter

from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.doctor.input_checks import InputChecker
from goalflow_ros.doctor.system_checks import check_shared_memory, run_planning_check
from goalflow_ros.doctor.topic_checks import check_published_topics
from goalflow_ros.inputs.message_types import get_accepted_types
from goalflow_ros.inputs.topics import IMAGE_TOPICS, get_cloud_topics
from goalflow_ros.messages.outputs import Level, Status
from goalflow_ros.ros.node_runner import run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.subscriptions import AdaptiveSubscriptions

TIMER_PERIOD_S: Final = 0.1
DISCOVERY_DELAY_S: Final = 1.5  # added to the requested duration
DISCOVERY_TIMEOUT_S: Final = 7.0  # without any publisher; Fast DDS repeats a missed announcement only every 3 s
BEST_EFFORT_HINT: Final = "make it reliable, or start its publisher with the profile config/fastdds.xml"


class DoctorNode(SettingsNode):
    def __init__(self, duration_s: float) -> None:
        super().__init__("goalflow_doctor")
        self._checker = InputChecker(self.settings)
        self._input_types = get_accepted_types(self.settings.inputs)
        self._inputs = AdaptiveSubscriptions(self, self._input_types, self.settings.inputs.reliability, self._on_input)
        self._checker.inputs.set_source_topics(self._inputs.resolved_names)
        self._discovered_topics: set[str] = set()
        self._received_topics: set[str] = set()
        self._planner_name = f"{self.get_namespace()}/{NODE_NAME}".lstrip("/")
        self._planner_findings: list[Status] = []
        self._duration_s = duration_s
        self._end_time = time.monotonic() + DISCOVERY_DELAY_S + duration_s
        self._discovery_deadline = time.monotonic() + DISCOVERY_TIMEOUT_S
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self.create_steady_timer(TIMER_PERIOD_S, self._on_timer)

    def _on_timer(self) -> None:
        self._discover_topics()
        self._checker.poll_inputs(self.get_time_ns())
        if time.monotonic() > max(self._end_time, 0.0 if self._discovered_topics else self._discovery_deadline):
            self._print_findings()
            self.is_done = True

    def _on_input(self, topic: str, message: Any) -> None:
        self._received_topics.add(topic)
        self._checker.receive_message(topic, message, self.get_time_ns())

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        findings = [
            Status("planner", Level(ord(status.level)), f"{status.name}: {status.message}")
            for status in message.status
            if status.hardware_id == self._planner_name
            and status.name.endswith((": state", ": timing", ": connections"))
        ]
        self._planner_findings = findings or self._planner_findings

    def _discover_topics(self) -> None:
        """Subscribe to new topics. Each one restarts the duration, because discovery is slow on a loaded machine."""
        self._inputs.update_subscriptions()
        topics = self._inputs.published_topics | ({"/clock"} if self.count_publishers("/clock") else set())
        new_topics = topics - self._discovered_topics
        if "/clock" in new_topics:
            self.set_parameters([Parameter("use_sim_time", value=True)])
            self._checker.reset()
        if new_topics or self._checker.is_loading:
            self._end_time = max(self._end_time, time.monotonic() + self._duration_s)
        self._discovered_topics |= topics
        for topic in self._inputs.published_topics:
            self._checker.inputs.expect_topic(topic)

    def _print_findings(self) -> None:
        findings = [
            *self._checker.get_findings(),
            *check_published_topics(self._find_published_types(), self._inputs.resolved_names, self.settings),
            *self._check_qos(),
            *self._check_clock(),
            *self._planner_findings,
        ]
        self._inputs.close()
        findings += [check_shared_memory(), *run_planning_check(self.settings, self._checker.snapshots)]
        for finding in findings:
            print(json.dumps(vars(finding)), flush=True)

    def _find_published_types(self) -> dict[str, str]:
        """Return the message type of each topic that has a publisher."""
        topics = [topic for topic, _ in self.get_topic_names_and_types()]
        return {topic: info.topic_type for topic in topics for info in self.get_publishers_info_by_topic(topic)}

    def _check_qos(self) -> Iterator[Status]:
        inputs = self._inputs
        yield from (Status("qos", Level.ERROR, mismatch) for mismatch in inputs.mismatches)
        large_message_topics = {*IMAGE_TOPICS.values(), *get_cloud_topics(self.settings.inputs)}
        for topic in sorted(inputs.best_effort_topics & large_message_topics):
            is_received = topic in self._received_topics
            level, effect = (Level.WARN, "may get lost") if is_received else (Level.ERROR, "never arrived")
            message = f"{inputs.resolved_names[topic]} is large and best effort, and {effect}; {BEST_EFFORT_HINT}"
            yield Status("qos", level, message)
        if inputs.published_topics:
            yield Status("qos", Level.OK, "every publisher matches")

    def _check_clock(self) -> Iterator[Status]:
        if not self.get_time_ns():
            yield Status("clocks", Level.ERROR, "/clock has a publisher, but no message was received")
        elif self.count_publishers("/clock") > 1:
            yield Status("clocks", Level.ERROR, "/clock has more than one publisher")
        elif self.get_parameter("use_sim_time").value:
            yield Status("clocks", Level.OK, "the time comes from /clock, so the planner needs use_sim_time:=true")


if __name__ == "__main__":
    run_node(lambda: DoctorNode(float(sys.argv[1])))
