"""Schedules commands for a synchronous bridge, which advances the simulation by one tick per command received."""

from typing import NamedTuple

from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.synchronizer import is_cycle_due

# Wall-clock time.
PLAN_TIMEOUT_S = 0.6  # below the bridge's command timeout of 1 s
IDLE_TICK_PERIOD_S = 0.04  # limits the simulation to about real time while no planner is active
MAX_COMMAND_INTERVAL_S = 0.8  # the bridge may be blocked on a tick that was published before the subscription matched
# Simulation time.
PLANNER_INACTIVITY_TIMEOUT_NS = NS_PER_S
MAX_REORDERING_NS = NS_PER_S // 2  # a smaller backward step is an out-of-order message, a larger one a clock reset


class _ReceivedPlan(NamedTuple):
    stamp_ns: int
    arrival_tick_ns: int


class LockstepScheduler:
    """Times in ns are simulation time, and `wall_time_s` is monotonic wall-clock time."""

    def __init__(self) -> None:
        self._tick_ns = 0
        self._is_command_pending = False
        self._deadline_s = self._last_command_time_s = 0.0
        self._odometry_stamp_ns: int | None = None
        self._plan: _ReceivedPlan | None = None

    def on_tick(self, stamp_ns: int, wall_time_s: float) -> None:
        if self._tick_ns and 0 <= self._tick_ns - stamp_ns < MAX_REORDERING_NS:
            return
        self._tick_ns = stamp_ns
        if self._is_command_pending:  # the bridge advanced without a command, so it is not waiting
            self._deadline_s = wall_time_s
        else:
            self._deadline_s = wall_time_s + (PLAN_TIMEOUT_S if self._is_planner_active() else IDLE_TICK_PERIOD_S)
        self._is_command_pending = True

    def on_odometry(self, stamp_ns: int, wall_time_s: float) -> None:
        self.on_tick(stamp_ns, wall_time_s)
        self._odometry_stamp_ns = stamp_ns

    def on_plan(self, stamp_ns: int) -> None:
        self._plan = _ReceivedPlan(stamp_ns, self._tick_ns)

    def poll_command_due(self, wall_time_s: float, cycle_period_s: float) -> bool:
        """Return whether to publish a command now, and if so record it as published. True once per tick."""
        if self._is_command_pending:
            has_inputs = self._odometry_stamp_ns == self._tick_ns and self._has_current_plan(cycle_period_s)
            is_command_due = has_inputs or wall_time_s >= self._deadline_s
        else:
            is_command_due = wall_time_s - self._last_command_time_s >= MAX_COMMAND_INTERVAL_S
        if is_command_due:
            self._is_command_pending, self._last_command_time_s = False, wall_time_s
        return is_command_due

    def _is_planner_active(self) -> bool:
        if self._plan is None:
            return False
        return 0 <= self._tick_ns - self._plan.arrival_tick_ns <= PLANNER_INACTIVITY_TIMEOUT_NS

    def _has_current_plan(self, cycle_period_s: float) -> bool:
        if self._plan is None or not self._is_planner_active():
            return False
        return self._plan.stamp_ns == self._tick_ns or not is_cycle_due(
            self._tick_ns, self._plan.stamp_ns, cycle_period_s
        )
