"""Converts a bag into a time-ordered sequence of planner input messages."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from goalflow_ros.bags.reader import BagReader
from goalflow_ros.bags.recorded_trajectory import RecordedTrajectory
from goalflow_ros.bags.storage import MAX_TIME_NS
from goalflow_ros.bags.topic_mapping import match_bag_topics
from goalflow_ros.bags.topic_matcher import NAV2_PLAN_PATTERN
from goalflow_ros.bags.transforms import read_transforms
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_stamp_ns
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.message_types import LANELET_ROUTE_TYPE
from goalflow_ros.inputs.tf_buffer import TfBuffer
from goalflow_ros.inputs.topics import GRID_UPDATE_TOPIC, get_input_types, is_latched
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import APPENDED_FIELDS, TYPESTORE, MessageSpec

CLOCK_TICK_NS = NS_PER_S // 20  # period of clock-only events in a gap between messages
MAX_GAP_NS = 10 * NS_PER_S  # the remainder of a longer gap is skipped
MAX_RECORDING_LAG_S = 0.25  # a larger offset from the header stamps means that the recorder used another clock
ODOMETRY_LOOKAHEAD_NS = 60 * NS_PER_S  # odometry after the played interval that is read for the route
# The sliding window over the recorded trajectory that is published as the route.
ROUTE_POINTS_AHEAD, ROUTE_POINTS_BEHIND, ROUTE_UPDATE_INTERVAL_POINTS = 250, 10, 25


@dataclass(frozen=True)
class PlaybackOptions:
    """The interval, topics and goal to play. The field names are public keywords of `assert_unchanged`."""

    start: float = 0.0  # s after the bag's first message
    duration: float | None = None  # s; None plays to the end
    maps: list[str] = field(default_factory=list)  # INPUT:=TOPIC
    goal: tuple[float, float] | None = None  # m, in the odometry frame


class PlaybackEvent(NamedTuple):
    now_ns: int
    topic: str = ""  # the input name; empty for a clock-only event
    message: Any = None
    data: bytes = b""  # `message` serialized as CDR


class Playback:
    """One pass over a bag. Without a goal, it derives the goal and the route from the recorded odometry."""

    def __init__(self, bag: BagReader, options: PlaybackOptions, settings: Settings) -> None:
        self.bag, self.options, self._goal, self._settings = bag, options, options.goal, settings
        map_options = [*options.maps, "goal_pose:="] if options.goal else options.maps
        self.topic_mapping, self.unused_topics = match_bag_topics(bag, settings, map_options)
        self._recorded_types = {name: bag.message_types[topic] for name, topic in self.topic_mapping.items()}
        bag_duration_s = (bag.end_ns - bag.start_ns) / NS_PER_S
        if not 0 <= options.start < bag_duration_s:
            raise GoalflowError(f"--start {options.start} is outside the bag, which is {bag_duration_s:.1f} s long")
        if options.duration is not None and not options.duration > 0:
            raise GoalflowError(f"--duration is {options.duration}; it must be above 0")
        self.duration_s = min(options.duration or bag_duration_s, bag_duration_s - options.start)
        self.start_ns = bag.start_ns + round(options.start * NS_PER_S)
        self._end_ns = MAX_TIME_NS if options.duration is None else self.start_ns + round(self.duration_s * NS_PER_S)
        cloud_count = bag.message_counts[self.topic_mapping["points"]]
        self.expected_cycle_count = round(cloud_count * self.duration_s / bag_duration_s)
        self.progress = 0.0  # fraction of `duration_s` that has been played
        self._decode_error_counts: Counter[str] = Counter()
        self.recorded_trajectory = self._read_recorded_trajectory()
        has_goal = (
            options.goal or "goal_pose" in self.topic_mapping or self._recorded_types.get("route") == LANELET_ROUTE_TYPE
        )
        self._uses_plan_goal = not has_goal and bool(re.search(NAV2_PLAN_PATTERN, self.topic_mapping.get("route", "")))
        self._uses_recorded_route = not has_goal and not self._uses_plan_goal
        self._uses_header_stamps = abs(self.recorded_trajectory.recording_lag_s) > MAX_RECORDING_LAG_S

    @property
    def input_types(self) -> dict[str, str]:
        """The message type of each input that will be played."""
        default_types = get_input_types(self._settings.inputs)
        inserted_inputs = ["goal_pose", "route"] if self._uses_recorded_route else ["goal_pose"]
        return {name: default_types[name] for name in inserted_inputs} | self._recorded_types

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._uses_recorded_route:
            notes.append("the bag has no goal, so the planner follows the recorded drive; --goal X,Y sets one")
        if self._uses_plan_goal:
            notes.append(f"the bag has no goal, so the last pose of {self.topic_mapping['route']} is the goal")
        if self._recorded_types.get("goal_pose") == LANELET_ROUTE_TYPE and not self._settings.map.file:
            notes.append(
                f"only the goal of {self.topic_mapping['goal_pose']} is used, because its lanelets need map.file; "
                "--map goal_pose:= follows the recorded drive instead"
            )
        if self.adapt_settings(self._settings) is not self._settings:
            notes.append(f"{self.topic_mapping['drivable_area']} is read as a costmap (inputs.grid_is_costmap)")
        if self._uses_header_stamps:
            lag_s = self.recorded_trajectory.recording_lag_s
            notes.append(f"stamps and recording are {lag_s:.1f} s apart; the stamps give the time")
        return notes

    @property
    def warnings(self) -> list[str]:
        return self.bag.warnings + [
            f"{count:,} messages on {topic} cannot be decoded" for topic, count in self._decode_error_counts.items()
        ]

    def adapt_settings(self, settings: Settings) -> Settings:
        """Return `settings` itself, or a copy that enables an unset `inputs.grid_is_costmap` for a Nav2 costmap."""
        is_costmap = self.topic_mapping.get("drivable_area", "").endswith("/costmap")
        if not is_costmap or "grid_is_costmap" in settings.inputs.model_fields_set:
            return settings
        return settings.model_copy(update={"inputs": settings.inputs.model_copy(update={"grid_is_costmap": True})})

    def iterate_events(self) -> Iterator[PlaybackEvent]:
        """Yield the messages, with clock-only events in gaps and `inputs.sync_wait` after the last message."""
        now_ns = None
        insert_goals = _insert_plan_goals if self._uses_plan_goal else self._insert_goals
        for event in insert_goals(self._iterate_messages()):
            if now_ns is not None:
                gap_end_ns = min(event.now_ns, now_ns + MAX_GAP_NS)
                yield from map(PlaybackEvent, range(now_ns + CLOCK_TICK_NS, gap_end_ns, CLOCK_TICK_NS))
            now_ns = event.now_ns
            yield event
        if now_ns is not None:
            yield PlaybackEvent(now_ns + round(self._settings.inputs.sync_wait * NS_PER_S))

    def read_initial_transforms(self) -> TfBuffer:
        """Return the recorded TF tree at the start of the played interval."""
        return read_transforms(self.bag, self.topic_mapping, self.start_ns)

    def _read_recorded_trajectory(self) -> RecordedTrajectory:
        events = self._read_inputs(["odom"], self.start_ns, min(self._end_ns + ODOMETRY_LOOKAHEAD_NS, MAX_TIME_NS))
        trajectory = RecordedTrajectory(((event.now_ns, event.message) for event in events), self._settings)
        if trajectory.error_message:
            error_message = f"{self.bag.path}: {self.topic_mapping['odom']}: {trajectory.error_message}"
            raise GoalflowError("; ".join([error_message, *self.warnings]))
        self._decode_error_counts.clear()  # playback decodes the same messages again
        return trajectory

    def _iterate_messages(self) -> Iterator[PlaybackEvent]:
        """Yield the latched messages from before `start_ns`, then the played interval, with replay clock times.

        The clock is monotonic unless the odometry's header stamps jump backward.
        """
        pending_events = self._read_latched_events()
        now_ns = None
        timeout_ns = self._settings.inputs.timeout * NS_PER_S
        for event in self._read_inputs(self.topic_mapping, self.start_ns, self._end_ns):
            self.progress = (event.now_ns - self.start_ns) / NS_PER_S / self.duration_s
            if not self._uses_header_stamps:
                now_ns = max(now_ns or 0, event.now_ns)
            elif event.topic in ("odom", "points"):
                stamp_ns = read_stamp_ns(event.message.header.stamp)
                is_time_jump = event.topic == "odom" and stamp_ns < (now_ns or 0) - timeout_ns
                now_ns = stamp_ns if is_time_jump else max(now_ns or 0, stamp_ns)
            pending_events.append(event)
            if now_ns is not None:
                yield from (pending._replace(now_ns=now_ns) for pending in pending_events)
                pending_events.clear()

    def _read_latched_events(self) -> list[PlaybackEvent]:
        """Return the messages from before `start_ns` that still apply at that time."""
        latched_inputs = [name for name in self.topic_mapping if is_latched(name) or name == GRID_UPDATE_TOPIC]
        events: dict[object, PlaybackEvent] = {}
        grid_updates: list[PlaybackEvent] = []  # since the last complete grid
        for index, event in enumerate(self._read_inputs(latched_inputs, self.bag.start_ns, self.start_ns)):
            if event.topic == GRID_UPDATE_TOPIC:
                grid_updates.append(event)
                continue
            if event.topic == "drivable_area":
                grid_updates.clear()
            # Keep all messages of /tf_static, and only the latest of any other input.
            events[index if event.topic == "/tf_static" else event.topic] = event
        return [*events.values(), *grid_updates]

    def _insert_goals(self, events: Iterator[PlaybackEvent]) -> Iterator[PlaybackEvent]:
        """Insert the goal of the options once, or else a sliding window of the recorded trajectory as route and goal.

        With the whole trajectory as the route, a closed loop would reach its goal at the start.
        """
        trajectory, last_update_index = self.recorded_trajectory, None
        for event in events:
            if event.topic == "odom" and (self._uses_recorded_route or (self._goal and last_update_index is None)):
                stamp_ns = read_stamp_ns(event.message.header.stamp)
                index = trajectory.get_route_index(stamp_ns)
                if last_update_index is None or abs(index - last_update_index) >= ROUTE_UPDATE_INTERVAL_POINTS:
                    last_update_index = index
                    points = trajectory.get_route_points(index - ROUTE_POINTS_BEHIND, index + ROUTE_POINTS_AHEAD)
                    if self._uses_recorded_route and "route" not in self.topic_mapping:
                        route = inputs.build_route(stamp_ns, points, trajectory.frame_id)
                        yield _create_event(event.now_ns, "route", route)
                    goal = inputs.build_goal(stamp_ns, np.array(self._goal or points[-1]), trajectory.frame_id)
                    yield _create_event(event.now_ns, "goal_pose", goal)
            yield event

    def _read_inputs(self, input_names: Collection[str], start_ns: int, end_ns: int) -> Iterator[PlaybackEvent]:
        """Yield the decoded messages recorded in [start_ns, end_ns), with their recording times."""
        if start_ns >= end_ns:
            return
        topics = {self.topic_mapping[name] for name in input_names}
        for topic, recorded_ns, data in self.bag.read_messages(topics, start_ns, end_ns):
            message = self.bag.deserialize_message(topic, data)
            if message is None:
                self._decode_error_counts[topic] += 1
                continue
            message_type = self.bag.message_types[topic]
            if message_type in APPENDED_FIELDS:  # a subscriber and the output bag need the current layout
                data = MessageSpec(message_type, _extract_fields(message)).to_cdr()
            for name in input_names:
                if self.topic_mapping[name] == topic:
                    yield PlaybackEvent(recorded_ns, name, message, data)


def _insert_plan_goals(events: Iterator[PlaybackEvent]) -> Iterator[PlaybackEvent]:
    """Insert the last pose of the route as the goal whenever it changes. A bag lacks the goals of Nav2's actions."""
    last_goal = None
    for event in events:
        yield event
        if event.topic == "route" and event.message.poses:
            position = event.message.poses[-1].pose.position
            point, frame_id = (position.x, position.y), get_frame_id(event.message)
            if (point, frame_id) != last_goal:
                last_goal, stamp_ns = (point, frame_id), read_stamp_ns(event.message.header.stamp)
                yield _create_event(event.now_ns, "goal_pose", inputs.build_goal(stamp_ns, np.array(point), frame_id))


def _extract_fields(value: Any) -> Any:
    """Convert a rosbags message object to the nested dictionaries of a `MessageSpec`."""
    if isinstance(value, list):
        return [_extract_fields(item) for item in value]
    if not hasattr(value, "__msgtype__"):
        return value
    names = [name for name, _ in TYPESTORE.fielddefs[value.__msgtype__][1] if hasattr(value, name)]
    return {name: _extract_fields(getattr(value, name)) for name in names}


def _create_event(now_ns: int, topic: str, spec: MessageSpec) -> PlaybackEvent:
    return PlaybackEvent(now_ns, topic, spec.to_message(), spec.to_cdr())
