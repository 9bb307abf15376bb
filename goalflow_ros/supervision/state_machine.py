"""The supervisor's state machine. It decides when a stop is published, and performs no I/O.

    WAITING --first snapshot--> NOMINAL <--plan / stop--> STOPPING
    NOMINAL, STOPPING --fault event--> STOP_PENDING --watchdog stop--> STOPPING

A *fault event*, such as a time jump, occurs once and must cause one stop. An *active fault*, such as a stale input,
is a condition that the watchdog polls.
"""

from enum import Enum, auto
from typing import Final

from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.supervision.faults import Fault

STOP_PERIOD_NS: Final = NS_PER_S // 10  # between two stops for an active fault


class SupervisorState(Enum):
    WAITING = auto()  # the inputs have never been complete; nothing is published, not even a stop
    NOMINAL = auto()  # the last result, if any, is the planner's
    STOP_PENDING = auto()  # the stop for a fault event is not yet published; no cycle may begin
    STOPPING = auto()  # the last result is a stop for a fault; cycles continue, and a plan ends this state


class StateMachine:
    def __init__(self) -> None:
        self.state = SupervisorState.WAITING
        self._pending_fault: Fault | None = None  # in STOP_PENDING
        self._stop_stamp_ns = 0  # of the last stop, in STOPPING

    def on_inputs_complete(self) -> None:
        if self.state is SupervisorState.WAITING:
            self.state = SupervisorState.NOMINAL

    def on_fault_event(self, fault: Fault) -> None:
        if self.state is not SupervisorState.WAITING:
            self.state, self._pending_fault = SupervisorState.STOP_PENDING, fault

    def on_cycle_result(self, fault: Fault | None, stamp_ns: int) -> None:
        """A cycle ended in a plan, or in a stop for `fault`, with the stamp `stamp_ns`."""
        if self.state is not SupervisorState.STOP_PENDING:
            self.state = SupervisorState.STOPPING if fault else SupervisorState.NOMINAL
            self._stop_stamp_ns = stamp_ns

    def on_watchdog_tick(self, active_fault: Fault | None, now_ns: int) -> Fault | None:
        """Return the fault for which the caller must publish a stop with the stamp `now_ns`, if any."""
        match self.state:
            case SupervisorState.STOP_PENDING:
                fault = self._pending_fault
            case SupervisorState.NOMINAL:
                fault = active_fault
            case SupervisorState.STOPPING if abs(now_ns - self._stop_stamp_ns) >= STOP_PERIOD_NS:
                fault = active_fault
            case _:
                fault = None
        if fault:
            self.state, self._pending_fault, self._stop_stamp_ns = SupervisorState.STOPPING, None, now_ns
        return fault
