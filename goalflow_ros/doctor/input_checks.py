"""Checks the inputs of a bag or a live system with the planner's own synchronizer."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np

from goalflow_ros.config import Settings
from goalflow_ros.doctor.lidar_checks import check_lidar
from goalflow_ros.inputs.errors import InputError, InputErrorType, InvalidMessageError
from goalflow_ros.inputs.health import InputHealth
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.message_types import LANELET_ROUTE_TYPE, get_message_type
from goalflow_ros.inputs.snapshot import Snapshot
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.messages.inputs import build_goal
from goalflow_ros.messages.outputs import Level, Status

PLANNING_SNAPSHOT_COUNT: Final = 5
LIDAR_SWEEP_COUNT: Final = 30
MIN_LIDAR_TRAVEL_M: Final = 8.0  # ego displacement over the checked sweeps
DEFAULT_GOAL_M: Final = np.array([100.0, 0.0])  # base frame; used until a goal is received
MIN_RATE_HZ: Final = 5.0
MAX_LOST_FRACTION: Final = 0.02
MIN_TIME_JUMP_NS: Final = NS_PER_S  # a larger backward step means that a bag has restarted
CHECK_BY_ERROR_TYPE: Final = {  # all other types belong to the check `topics`
    InputErrorType.TRANSFORM: "tf",
    InputErrorType.CLOCK: "clocks",
    InputErrorType.STALE: "rates",
}


class _Occurrence(NamedTuple):
    is_critical: bool
    time_s: float  # since the first message


class InputChecker:
    """Records input errors, and keeps snapshots for the planning check and the LiDAR check."""

    def __init__(self, settings: Settings) -> None:
        self.inputs = InputSynchronizer(settings)
        self.snapshots: list[Snapshot] = []
        self._settings = settings
        self._sweeps: deque[Snapshot] = deque(maxlen=LIDAR_SWEEP_COUNT)  # without images and maps
        self._health: list[InputHealth] = []
        self._first_occurrences: dict[tuple[str, InputError], _Occurrence] = {}  # by topic and error
        self._start_ns = self._now_ns = 0
        self._has_goal = self._has_default_goal = False

    @property
    def is_loading(self) -> bool:
        return any(entry.error and entry.error.type is InputErrorType.LOADING for entry in self._health)

    def receive_message(self, topic: str, message: Any, now_ns: int) -> None:
        self._update_clock(now_ns)
        self._has_goal |= topic == "goal_pose" or get_message_type(message) == LANELET_ROUTE_TYPE
        self.inputs.receive_message(topic, message, now_ns)
        if not (self._has_goal or self._has_default_goal) and (odometry := self.inputs.latest_odometry):
            self._has_default_goal = True
            goal = build_goal(now_ns, DEFAULT_GOAL_M, odometry.base_frame.base_frame_id)
            self.inputs.receive_message("goal_pose", goal.to_message(), now_ns)
        if topic == "points":
            self.poll_inputs(now_ns)

    def poll_inputs(self, now_ns: int) -> None:
        """Take a complete snapshot, if any. Health errors are recorded only after the first snapshot."""
        self._update_clock(now_ns)
        self._health = self.inputs.get_health(now_ns)
        errors = [(entry.topic, entry.error, entry.is_critical) for entry in self._health if self.snapshots]
        try:
            if snapshot := self.inputs.take_snapshot(now_ns):
                self._keep_snapshot(snapshot)
        except InvalidMessageError as exception:
            errors.append((exception.topic, exception.input_error, True))
        for topic, error, is_critical in errors:
            if error and error.type is not InputErrorType.LOADING:
                occurrence = _Occurrence(is_critical, (now_ns - self._start_ns) / NS_PER_S)
                self._first_occurrences.setdefault((topic, error), occurrence)

    def reset(self) -> None:
        """Restart after a change of the clock source. Latched inputs are kept."""
        self.inputs.reset()
        self.snapshots, self._first_occurrences = [], {}
        self._sweeps.clear()
        self._start_ns = self._now_ns = 0

    def get_findings(self) -> Iterator[Status]:
        for entry in self._health:
            if entry.error and not self.snapshots and (entry.topic != "goal_pose" or self._has_goal):
                yield _build_error_finding(entry.topic, entry.error, entry.is_critical)
            yield from _check_rate(entry)
        for (topic, error), (is_critical, time_s) in self._first_occurrences.items():
            yield _build_error_finding(topic, error, is_critical, f", first at {time_s:.1f} s")
        if not self._has_goal:
            yield Status("topics", Level.WARN, "goal_pose: no message was received, and the planner waits for one")
        if self.snapshots:
            base_frame_id = self.snapshots[0].base_frame.base_frame_id
            yield Status("topics", Level.OK, "the required sensors arrive")
            yield Status("tf", Level.OK, f"every sensor has a transform to '{base_frame_id}'")
            yield Status("clocks", Level.OK, "the stamps agree with the clock")
            yield from check_lidar(self._settings, list(self._sweeps))

    def _keep_snapshot(self, snapshot: Snapshot) -> None:
        """Keep the first snapshots for planning, and the first window of sweeps with enough ego motion."""
        if len(self.snapshots) < PLANNING_SNAPSHOT_COUNT:
            self.snapshots.append(snapshot)
        sweeps = self._sweeps
        if len(sweeps) < LIDAR_SWEEP_COUNT or np.hypot(*(sweeps[-1].state - sweeps[0].state)[:2]) < MIN_LIDAR_TRAVEL_M:
            sweeps.append(replace(snapshot, cameras={}, route=None, objects=None, drivable_area=None, map_input=None))

    def _update_clock(self, now_ns: int) -> None:
        if now_ns < self._now_ns - MIN_TIME_JUMP_NS:
            self.inputs.reset()
        self._start_ns, self._now_ns = self._start_ns or now_ns, now_ns


def _build_error_finding(topic: str, error: InputError, is_critical: bool, suffix: str = "") -> Status:
    check = CHECK_BY_ERROR_TYPE.get(error.type, "topics")
    return Status(check, Level.ERROR if is_critical else Level.WARN, f"{topic}: {error.message}{suffix}")


def _check_rate(health: InputHealth) -> Iterator[Status]:
    if health.rate_hz is None:
        return
    warnings = []
    if health.rate_hz < MIN_RATE_HZ:
        warnings.append(f"below the {MIN_RATE_HZ:.0f} Hz that a moving vehicle needs")
    if health.lost_count > MAX_LOST_FRACTION * health.received_count:
        warnings.append(f"{health.lost_count} lost")
    if health.rejected_count:
        warnings.append(f"{health.rejected_count} rejected")
    message = ", ".join([f"{health.topic}: {health.rate_hz:.1f} Hz", *warnings])
    yield Status("rates", Level.WARN if warnings else Level.OK, message)
