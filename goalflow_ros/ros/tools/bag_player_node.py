"""The node of `goalflow replay --live`: publishes a bag to a planner node, and records that node's outputs."""

import json
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from rclpy.qos import QoSProfile

from goalflow_ros.bags.playback import Playback, PlaybackEvent, PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.writer import resolve_bag_topic
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.frame import Frame
from goalflow_ros.inputs.decoders.map import MAP_LOADING_ERROR
from goalflow_ros.inputs.decoders.odometry import read_trajectory
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.snapshot import Snapshot
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.inputs.topics import GRID_UPDATE_TOPIC, is_latched
from goalflow_ros.maps.lane_graph import NoRouteError
from goalflow_ros.messages.inputs import build_clock
from goalflow_ros.messages.message_builder import deserialize_message
from goalflow_ros.messages.outputs import OUTPUT_TYPES, Level, Status
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.planning.types import Plan
from goalflow_ros.replay.results import OutputOptions, ResultWriter, open_result_writer
from goalflow_ros.ros.node_runner import import_message_class, run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import TRANSIENT_LOCAL, VOLATILE
from goalflow_ros.supervision.diagnostics import INPUT_STATUS_PREFIX, parse_statistics
from goalflow_ros.supervision.faults import Fault, FaultType
from goalflow_ros.supervision.statistics import CycleStatistics, PlanSummary

TIMER_PERIOD_S: Final = 0.01
START_TIMEOUT_S: Final = 900.0  # the planner's first start includes JIT compilation
RESPONSE_TIMEOUT_S: Final = 60.0
DRAIN_TIMEOUT_S: Final = 5.0  # for the remaining outputs after the last cycle
SNAPSHOT_HISTORY_LENGTH: Final = 8


class _PlanReport(NamedTuple):
    """The first diagnostics message after a plan."""

    stamp_ns: int
    plan: PlanSummary
    statistics: CycleStatistics
    statuses: list[Status]


class BagPlayerNode(SettingsNode):
    """Runs its own synchronizer, to predict when a plan is due and to obtain the frames for the report's images."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__("goalflow_player")
        self._rate: float | None = job["rate"]  # the real-time factor; None waits for each plan
        self._synchronizer = InputSynchronizer(self.settings)
        self._route_planner = RoutePlanner()  # used only on the result writer's thread
        self._snapshots: deque[Snapshot] = deque(maxlen=SNAPSHOT_HISTORY_LENGTH)
        self._unmatched_trajectories: deque[Trajectory] = deque()
        self._unmatched_reports: deque[_PlanReport] = deque()
        self._writer: ResultWriter | None = None
        self._received_counts = dict.fromkeys(OUTPUT_TYPES, 0)
        self._plan_count = self._cycle_count = self._now_ns = 0
        self._last_cycle_stamp_ns = -1
        self._startup_fault: Fault | None = None
        self._is_planner_map_loaded = False
        self._model_info: dict[str, str] = {}
        execution_mode = f"live at rate {self._rate:g}" if self._rate else "live"
        output_options = OutputOptions(
            Path(job["staging_directory"]), Path(job["out"]), execution_mode, job["include_sensors"]
        )
        self._playback_steps = self._play_bag(Path(job["bag"]), PlaybackOptions(**job["selection"]), output_options)
        self.create_steady_timer(TIMER_PERIOD_S, self._on_timer)

    def close(self) -> None:
        self._playback_steps.close()

    def _on_timer(self) -> None:
        try:
            next(self._playback_steps)
        except StopIteration:
            self.is_done = True

    def _play_bag(
        self, bag_path: Path, options: PlaybackOptions, output_options: OutputOptions
    ) -> Generator[None, None, None]:
        """A coroutine that yields to the executor whenever it waits."""
        with open_bag(bag_path) as bag:
            playback = Playback(bag, options, self.settings)
            publishers = yield from self._connect_to_planner(playback)
            with open_result_writer(output_options, playback, self.settings) as self._writer:
                self._writer.record_run(self._model_info)
                yield from self._publish_events(playback, publishers, self._writer)
                yield from _wait_until(self._is_last_snapshot_planned, RESPONSE_TIMEOUT_S)
                yield from _wait_until(lambda: min(self._received_counts.values()) >= self._plan_count, DRAIN_TIMEOUT_S)
                summary = self._writer.get_summary(self._startup_fault)
        print(json.dumps({"share": 1.0, "summary": vars(summary)}), flush=True)

    def _connect_to_planner(self, playback: Playback) -> Generator[None, None, dict[str, Any]]:
        """Create the endpoints, wait for their discovery, and return the publishers by topic."""
        publishers = {}
        for topic, message_type in (playback.input_types | {"/clock": build_clock(0).type}).items():
            durability = TRANSIENT_LOCAL if is_latched(topic) else VOLATILE
            qos = QoSProfile(depth=100 if topic.startswith("/tf") else 10, durability=durability)
            publishers[topic] = self.create_publisher(import_message_class(message_type), topic, qos)
            self._synchronizer.expect_topic(topic)
        for topic, message_type in OUTPUT_TYPES.items():
            callback = partial(self._on_output, topic)
            self.create_subscription(
                import_message_class(message_type), resolve_bag_topic(topic), callback, 100, raw=True
            )
        yield from _wait_until(
            lambda: all(publisher.get_subscription_count() for publisher in publishers.values()), START_TIMEOUT_S
        )
        # After two more diagnostics messages, the planner has also discovered this node's endpoints.
        required_count = self._received_counts["/diagnostics"] + 2
        yield from _wait_until(lambda: self._received_counts["/diagnostics"] >= required_count, RESPONSE_TIMEOUT_S)
        if self._received_counts["/diagnostics"] < required_count:
            raise GoalflowError(
                f"the planner node published no diagnostics within {RESPONSE_TIMEOUT_S:.0f} s; "
                "check that the loopback interface is up"
            )
        if self.settings.map.file:
            self._synchronizer.wait_for_map()
            yield from _wait_until(lambda: self._is_planner_map_loaded, RESPONSE_TIMEOUT_S)
        return publishers

    def _publish_events(self, playback: Playback, publishers: dict[str, Any], writer: ResultWriter) -> Iterator[None]:
        due_time = time.monotonic()
        for event in playback.iterate_events():
            elapsed_s = max(event.now_ns - self._now_ns, 0) / NS_PER_S if self._now_ns else 0.0
            due_time += elapsed_s / (self._rate or 1.0)
            if not self._rate:  # time spent waiting for the planner is not made up
                due_time = max(due_time, time.monotonic() - 2 * TIMER_PERIOD_S)
            while time.monotonic() < due_time:
                yield
            if event.now_ns != self._now_ns:
                publishers["/clock"].publish(build_clock(event.now_ns).to_cdr())
                yield from self._process_event(PlaybackEvent(event.now_ns), playback)
            if event.topic:
                publishers[event.topic].publish(event.data)
                writer.record_input(event)
                yield from self._process_event(event, playback)

    def _process_event(self, event: PlaybackEvent, playback: Playback) -> Iterator[None]:
        """Update the synchronizer. Without a rate, wait until the planner has loaded a map or planned a snapshot."""
        if event.now_ns < self._now_ns:
            self._synchronizer.reset()
        self._now_ns = event.now_ns
        if event.topic:
            self._synchronizer.receive_message(event.topic, event.message, event.now_ns)
        if event.topic == "map" and not self._rate:
            self._synchronizer.wait_for_map()
            yield from _wait_until(lambda: self._is_planner_map_loaded, RESPONSE_TIMEOUT_S)
        if event.topic == GRID_UPDATE_TOPIC:
            yield  # paces the updates from before `--start`, which would overflow the planner's queue
        if event.topic == "points" and not self._snapshots:
            input_errors = self._synchronizer.describe_critical_errors(event.now_ns)
            self._startup_fault = Fault(FaultType.INPUT, input_errors) if input_errors else None
        with suppress(InvalidMessageError):
            if snapshot := self._synchronizer.take_snapshot(event.now_ns):
                self._snapshots.append(snapshot)
                print(json.dumps({"share": playback.progress}), flush=True)
                yield
                yield from _wait_until(self._is_last_snapshot_planned, 0.0 if self._rate else RESPONSE_TIMEOUT_S)

    def _is_last_snapshot_planned(self) -> bool:
        return not self._snapshots or self._last_cycle_stamp_ns >= self._snapshots[-1].stamp_ns

    def _on_output(self, topic: str, data: bytes) -> None:
        self._received_counts[topic] += 1
        if self._writer is None and topic == "/diagnostics":
            statuses = [_read_status(status) for status in deserialize_message(data, OUTPUT_TYPES[topic]).status]
            self._update_planner_state(statuses)
        if self._writer is None or not self._now_ns:
            return
        self._writer.bag.write_serialized(topic, OUTPUT_TYPES[topic], data, self._now_ns)
        if topic == "~/trajectory":
            base = self.settings.inputs.base
            message = deserialize_message(data, OUTPUT_TYPES[topic])
            self._unmatched_trajectories.append(read_trajectory(message, np.array([base.x, base.y])))
        elif topic == "/diagnostics":
            self._on_diagnostics(deserialize_message(data, OUTPUT_TYPES[topic]))
        # Merge-join by stamp: the two topics arrive in either order, and under overload either may lose a message.
        while self._unmatched_trajectories and self._unmatched_reports:
            trajectory, report = self._unmatched_trajectories[0], self._unmatched_reports[0]
            if report.plan.stamp_ns == trajectory.stamp_ns:
                self._record_plan(self._writer, trajectory, report)
            if report.plan.stamp_ns <= trajectory.stamp_ns:
                self._unmatched_reports.popleft()
            if report.plan.stamp_ns >= trajectory.stamp_ns:
                self._unmatched_trajectories.popleft()

    def _on_diagnostics(self, message: Any) -> None:
        """The planner publishes diagnostics after every plan, and periodically."""
        statuses = [_read_status(status) for status in message.status]
        self._update_planner_state(statuses)
        statistics = parse_statistics(statuses)
        if statistics.last_plan and statistics.plan_count > self._plan_count:
            self._plan_count = statistics.plan_count
            stamp_ns = read_stamp_ns(message.header.stamp)
            self._unmatched_reports.append(_PlanReport(stamp_ns, statistics.last_plan, statistics, statuses))

    def _update_planner_state(self, statuses: list[Status]) -> None:
        self._model_info = next((status.values for status in statuses if status.name == "model"), self._model_info)
        self._is_planner_map_loaded = any(
            status.name == f"{INPUT_STATUS_PREFIX}map" and status.message != MAP_LOADING_ERROR.message
            for status in statuses
        )

    def _record_plan(self, writer: ResultWriter, trajectory: Trajectory, report: _PlanReport) -> None:
        if report.statistics.cycle_count != self._cycle_count:
            self._cycle_count, self._last_cycle_stamp_ns = report.statistics.cycle_count, trajectory.stamp_ns
        snapshot = next((snapshot for snapshot in self._snapshots if snapshot.stamp_ns == trajectory.stamp_ns), None)
        plan = Plan(trajectory, report.plan.source, report.plan.reason)
        get_frame = partial(self._build_frame, snapshot)
        writer.record_plan(plan, report.statistics, report.statuses, report.stamp_ns, get_frame)

    def _build_frame(self, snapshot: Snapshot | None) -> Frame | None:
        if snapshot is None:
            return None
        try:
            return self._route_planner.route_frame(snapshot.decode_frame(), snapshot.map_input, self.settings)
        except (InvalidMessageError, NoRouteError):
            return None


def _read_status(message: Any) -> Status:
    values = {pair.key: pair.value for pair in message.values}
    return Status(message.name.removeprefix(f"{NODE_NAME}: "), Level(message.level), message.message, values)


def _wait_until(condition: Callable[[], bool], timeout_s: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        yield


if __name__ == "__main__":
    run_node(lambda: BagPlayerNode(json.loads(sys.argv[1])))
