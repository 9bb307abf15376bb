"""Turns input messages and the clock into results to publish. The node, replay and the simulator all use it."""

from dataclasses import replace
from typing import Any, Final

import numpy as np

from goalflow_ros.common.state import ACCELERATION, HEADING, STATE_SIZE, STATE_TIMES_S, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.stop_controller import simulate_stops
from goalflow_ros.inputs.decoders.odometry import OdometrySample
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.messages.outputs import Status
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.planning.types import Plan, TrajectorySource
from goalflow_ros.safety.stop import controlled_stop
from goalflow_ros.supervision.cycle import CycleResult, PlannerInterface, PlanningCycle
from goalflow_ros.supervision.diagnostics import build_statuses
from goalflow_ros.supervision.faults import Fault, FaultType
from goalflow_ros.supervision.state_machine import StateMachine, SupervisorState
from goalflow_ros.supervision.statistics import CycleStatistics, DiagnosticsState

CLOCK_TOLERANCE_NS: Final = NS_PER_S // 100  # a smaller backward step is a clock adjustment, not a time jump


class Supervisor:
    """Detects faults, and builds the stops that `StateMachine` requires.

    A single thread calls `receive_message` and `run_step`. With two threads, `PlanningCycle.run_planner` runs on the
    planning thread between `begin_cycle` and `finish_cycle`, and every method of this class is called under one lock.
    """

    def __init__(self, planner: PlannerInterface, inputs: InputSynchronizer | None = None) -> None:
        self.planner, self.settings = planner, planner.settings
        self.inputs = inputs or InputSynchronizer(self.settings)
        self.diagnostics_state = DiagnosticsState()
        self._route_planner = RoutePlanner()
        self._state_machine = StateMachine()
        self._clock_ns = 0
        self._last_time_jump: tuple[Fault, int] | None = None  # with the time after the jump
        self._running_cycle: PlanningCycle | None = None
        self._pending_settings: Settings | None = None  # for the planner, in the next cycle
        self._last_cycle_ns: int | None = None  # the stamp of the planner's state; None forces a reset
        self._cycle_odometry: OdometrySample | None = None  # when the last cycle began; None only in WAITING
        self._last_trajectory: Trajectory | None = None  # the planner's last; stops follow its path
        controlled_stop(np.zeros(STATE_SIZE), None, 1.0, self.settings.vehicle)  # JIT compilation before any fault

    @property
    def state(self) -> SupervisorState:
        return self._state_machine.state

    def receive_message(self, topic: str, message: Any, now_ns: int) -> None:
        """Store a `message` from rclpy or rosbags. `topic` is a key of `inputs.topics.get_input_types`."""
        self._update_clock(now_ns)
        self.inputs.receive_message(topic, message, now_ns)

    def run_step(self, now_ns: int) -> CycleResult | None:
        """Run a cycle if a snapshot is complete, and the watchdog otherwise. Blocks while a map is loading."""
        self.inputs.wait_for_map()
        cycle = self.begin_cycle(now_ns)
        if cycle is None:
            return self.run_watchdog(now_ns)
        cycle.run_planner()
        return self.finish_cycle(cycle, now_ns)

    def begin_cycle(self, now_ns: int) -> PlanningCycle | None:
        """Return a cycle for the newest complete snapshot, unless a cycle is running or a stop is pending."""
        self._update_clock(now_ns)
        if self._running_cycle or self.state is SupervisorState.STOP_PENDING:
            return None
        try:
            snapshot = self.inputs.take_snapshot(now_ns)
        except InvalidMessageError as error:
            self._on_inputs_complete()
            self._state_machine.on_fault_event(Fault.from_exception(error))
            return None
        if snapshot is None:
            return None
        self._on_inputs_complete()
        max_gap_ns = 2 * self.settings.inputs.timeout * NS_PER_S
        needs_reset = self._last_cycle_ns is None or not 0 < snapshot.stamp_ns - self._last_cycle_ns <= max_gap_ns
        self._running_cycle = PlanningCycle(
            self.planner, self._route_planner, snapshot, now_ns, needs_reset, self._pending_settings
        )
        self._last_cycle_ns, self._last_time_jump, self._pending_settings = snapshot.stamp_ns, None, None
        self.diagnostics_state.update_skipped_count(self.inputs.skipped_count, now_ns)
        return self._running_cycle

    def finish_cycle(self, cycle: PlanningCycle, now_ns: int) -> CycleResult:
        """Return the plan of `cycle`, or a stop if the cycle failed or a fault has become active since it began."""
        self._update_clock(now_ns)
        active_fault = self.get_fault(now_ns)
        self._running_cycle = None
        self._pending_settings = self._pending_settings or cycle.pending_settings
        self.diagnostics_state.cycle_count += 1
        if isinstance(cycle.error, InvalidMessageError):
            self.inputs.record_error(cycle.error)
        if cycle.has_crashed:
            self._last_cycle_ns = None
        if active_fault:
            result = self._build_stop(active_fault, now_ns, self._estimate_state(now_ns))
        elif cycle.fault:
            result = self._build_stop(cycle.fault, cycle.snapshot.stamp_ns, cycle.snapshot.state)
        else:
            assert cycle.plan, "PlanningCycle.run_planner must precede finish_cycle"
            self._last_trajectory = cycle.plan.trajectory
            result = CycleResult(cycle.plan, cycle.snapshot.base_frame)
        self._state_machine.on_cycle_result(result.fault, result.plan.trajectory.stamp_ns)
        result = replace(result, frame=cycle.frame, map_input=cycle.snapshot.map_input)
        return self.diagnostics_state.record_result(result, now_ns)

    def run_watchdog(self, now_ns: int) -> CycleResult | None:
        """Return a stop for a new fault, and again every `STOP_PERIOD_NS` while a fault is active."""
        self._update_clock(now_ns)
        fault = self._state_machine.on_watchdog_tick(self.get_fault(now_ns), now_ns)
        if fault is None:
            return None
        stop = self._build_stop(fault, now_ns, self._estimate_state(now_ns))
        return self.diagnostics_state.record_result(stop, now_ns)

    def request_stop(self, reason: str, now_ns: int) -> CycleResult | None:
        """Return a stop with the caller's `reason`, or None in the state WAITING."""
        self._state_machine.on_fault_event(Fault(FaultType.STOP_REQUEST, reason))
        return self.run_watchdog(now_ns)

    def update_settings(self, settings: Settings) -> None:
        """Apply `settings` from the next cycle on. A change to `vehicle` or `inputs` resets the inputs."""
        if (settings.vehicle, settings.inputs) != (self.settings.vehicle, self.settings.inputs):
            self.inputs.update_settings(settings)
            self._last_cycle_ns = None
        self.settings = self._pending_settings = settings

    def get_fault(self, now_ns: int) -> Fault | None:
        """Return the active fault. A recent time jump hides the input errors that it causes."""
        if self._last_time_jump:
            fault, jump_ns = self._last_time_jump
            if now_ns - jump_ns <= self.settings.inputs.timeout * NS_PER_S:
                return fault
        faults = []
        if input_errors := self.inputs.describe_critical_errors(now_ns):
            faults.append(Fault(FaultType.INPUT, input_errors))
        timeout_s = self.settings.supervision.timeout
        if self._running_cycle and not 0 <= now_ns - self._running_cycle.start_ns <= timeout_s * NS_PER_S:
            faults.append(Fault(FaultType.CYCLE_TIMEOUT, f"the planning cycle takes longer than {timeout_s} s"))
        return Fault(faults[0].type, "; ".join(fault.message for fault in faults)) if faults else None

    def get_statistics(self, now_ns: int) -> CycleStatistics:
        self._update_clock(now_ns)
        model_warning = self.planner.model_info.get("warning", "")
        return self.diagnostics_state.get_statistics(self.inputs.get_health(now_ns), model_warning)

    def build_diagnostics(self, now_ns: int) -> list[Status]:
        self._update_clock(now_ns)
        fault, health = self.get_fault(now_ns), self.inputs.get_health(now_ns)
        return build_statuses(self.diagnostics_state, fault, health, self.planner.model_info, self.settings, now_ns)

    def _on_inputs_complete(self) -> None:
        self._cycle_odometry = self.inputs.latest_odometry
        self._state_machine.on_inputs_complete()

    def _update_clock(self, now_ns: int) -> None:
        """Detect a backward time jump, which invalidates all time-dependent state."""
        if now_ns < self._clock_ns - CLOCK_TOLERANCE_NS:
            fault = Fault(FaultType.TIME_JUMP, f"time jumped back by {(self._clock_ns - now_ns) / NS_PER_S:.2f} s")
            self._last_time_jump = fault, now_ns
            self._state_machine.on_fault_event(fault)
            self._last_trajectory = self._last_cycle_ns = None
            self._route_planner = RoutePlanner()
            self.inputs.reset()
            self.diagnostics_state.time_jump_count += 1
        self._clock_ns = now_ns

    def _estimate_state(self, now_ns: int) -> Floats:
        """Return the ego state (11,) from valid odometry, or assume that the last published plan was followed."""
        odometry, last_plan = self.inputs.latest_odometry, self.diagnostics_state.last_plan
        if odometry and not self.inputs.odometry_buffer.get_error(now_ns):
            return odometry.extrapolate_state(now_ns)
        assert self._cycle_odometry
        return _interpolate_state(last_plan.trajectory, now_ns) if last_plan else self._cycle_odometry.state

    def _build_stop(self, fault: Fault, stamp_ns: int, state: Floats) -> CycleResult:
        """Return a stop along the planner's last path, with at least that trajectory's peak deceleration."""
        assert self._cycle_odometry
        vehicle, deceleration = self.settings.vehicle, self.settings.supervision.deceleration
        path = self._last_trajectory.states if self._last_trajectory else None
        if path is not None:
            deceleration = max(deceleration, -float(path[:, ACCELERATION].min()))
        (states,) = simulate_stops(
            state, path, np.array([deceleration]), vehicle, self.settings.autoware.brake_jerk_limit
        )
        plan = Plan(Trajectory(stamp_ns, states), TrajectorySource.STOP, fault.message)
        return CycleResult(plan, self._cycle_odometry.base_frame, fault=fault)


def _interpolate_state(trajectory: Trajectory, stamp_ns: int) -> Floats:
    states = trajectory.states.copy()
    states[:, HEADING] = np.unwrap(states[:, HEADING])
    time_s = (stamp_ns - trajectory.stamp_ns) / NS_PER_S
    return np.array([np.interp(time_s, STATE_TIMES_S, column) for column in states.T])
