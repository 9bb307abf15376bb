"""Derives the progress and the outcome of one navigation goal from the supervisor's results."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Final

import numpy as np

from goalflow_ros.common.state import SPEED
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.planning.types import Plan, TrajectorySource
from goalflow_ros.supervision.supervisor import Supervisor
from goalflow_ros.vehicle.braking import FULL_STOP_SPEED_MPS, STANDSTILL_SPEED_MPS

MIN_PROGRESS_M: Final = 0.25  # the displacement that restarts `supervision.stuck_time`
DEPARTURE_STEP: Final = 5  # a plan that is still at standstill here, after 0.5 s, does not ask for motion


class GoalStatus(Enum):
    SUCCEEDED = auto()
    CANCELED = auto()
    ABORTED = auto()
    TIMED_OUT = auto()  # aborted after `supervision.stuck_time` or `nav2.path_timeout`


@dataclass(frozen=True)
class GoalOutcome:
    status: GoalStatus
    reason: str


@dataclass(frozen=True)
class GoalProgress:
    elapsed_ns: int
    remaining_distance_m: float  # along the reference path
    remaining_time_ns: int  # at the current speed; 0 at standstill, as in Nav2


class GoalMonitor:
    """Create it when `supervisor` receives the goal. Call `update_outcome` periodically, under its lock."""

    def __init__(self, supervisor: Supervisor, now_ns: int) -> None:
        self._supervisor = supervisor
        self._start_ns = self._progress_ns = now_ns
        self._progress_position = np.full(2, np.inf)  # m, odometry frame, at `_progress_ns`
        self._first_cycle_count = supervisor.diagnostics_state.cycle_count + 2  # a running cycle has the previous goal
        self._remaining_distance_m: float | None = None

    def update_outcome(self, now_ns: int) -> GoalOutcome | None:
        """Return the outcome, or None while the goal is active."""
        plan, odometry = self._get_plan(), self._supervisor.inputs.latest_odometry
        if plan and plan.debug_info:
            target = plan.debug_info.navigation_target
            distance_m = target.remaining_distance
            self._remaining_distance_m = max(distance_m, 0.0) if np.isfinite(distance_m) else None
        if plan and plan.arrived and abs(plan.trajectory.states[0, SPEED]) < FULL_STOP_SPEED_MPS:
            return GoalOutcome(GoalStatus.SUCCEEDED, "the goal was reached")
        if odometry and np.hypot(*(odometry.state[:2] - self._progress_position)) >= MIN_PROGRESS_M:
            self._progress_position, self._progress_ns = odometry.state[:2], now_ns
        self._start_ns, self._progress_ns = min(self._start_ns, now_ns), min(self._progress_ns, now_ns)  # a time jump
        timeout_s = self._supervisor.settings.supervision.stuck_time
        if now_ns - self._progress_ns > timeout_s * NS_PER_S:
            reason = f"no progress for {timeout_s:g} s: {self._describe_standstill(now_ns)}"
            return GoalOutcome(GoalStatus.TIMED_OUT, reason)
        return None

    def get_progress(self, now_ns: int) -> GoalProgress | None:
        """Return None until a plan has measured the remaining distance."""
        odometry, distance_m = self._supervisor.inputs.latest_odometry, self._remaining_distance_m
        if odometry is None or distance_m is None:
            return None
        speed = float(odometry.state[SPEED])
        remaining_time_s = distance_m / speed if speed >= STANDSTILL_SPEED_MPS else 0.0
        return GoalProgress(now_ns - self._start_ns, distance_m, round(remaining_time_s * NS_PER_S))

    def _get_plan(self) -> Plan | None:
        """Return the last plan, unless it may be for the previous goal."""
        state = self._supervisor.diagnostics_state
        return state.last_plan if state.cycle_count >= self._first_cycle_count else None

    def _describe_standstill(self, now_ns: int) -> str:
        if fault := self._supervisor.get_fault(now_ns):
            return fault.message
        if (plan := self._get_plan()) is None:
            return "there is no plan yet"
        planned_speed = plan.trajectory.states[DEPARTURE_STEP, SPEED]
        if plan.source is not TrajectorySource.STOP and planned_speed >= STANDSTILL_SPEED_MPS:
            return "the vehicle does not follow the plan; check that the follower is engaged"
        return plan.reason or "the planner holds the vehicle at standstill"
