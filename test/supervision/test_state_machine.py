"""The transitions of the supervisor's state machine."""

import pytest

from goalflow_ros.supervision.faults import Fault, FaultType
from goalflow_ros.supervision.state_machine import STOP_PERIOD_NS, StateMachine, SupervisorState

INPUT_FAULT = Fault(FaultType.INPUT, "odom: stale")
TIME_JUMP = Fault(FaultType.TIME_JUMP, "time jumped back by 1.00 s")


@pytest.fixture
def machine():
    machine = StateMachine()
    machine.on_inputs_complete()
    return machine


def test_waiting_state_requires_no_stop():
    machine = StateMachine()
    machine.on_fault_event(TIME_JUMP)
    assert machine.on_watchdog_tick(INPUT_FAULT, 0) is None
    assert machine.state is SupervisorState.WAITING


def test_active_fault_requires_immediate_and_then_periodic_stops(machine):
    assert machine.on_watchdog_tick(None, 0) is None
    faults = [machine.on_watchdog_tick(INPUT_FAULT, now_ns) for now_ns in (1, STOP_PERIOD_NS, STOP_PERIOD_NS + 1)]
    assert faults == [INPUT_FAULT, None, INPUT_FAULT]
    assert machine.state is SupervisorState.STOPPING


def test_fault_event_requires_one_stop_within_stop_period(machine):
    machine.on_watchdog_tick(INPUT_FAULT, 0)
    machine.on_fault_event(TIME_JUMP)
    assert machine.on_watchdog_tick(INPUT_FAULT, 1) is TIME_JUMP
    assert machine.on_watchdog_tick(None, 2 * STOP_PERIOD_NS) is None


def test_plan_ends_stopping_state(machine):
    machine.on_cycle_result(INPUT_FAULT, 0)
    assert machine.state is SupervisorState.STOPPING
    machine.on_cycle_result(None, 1)
    assert machine.state is SupervisorState.NOMINAL


def test_plan_does_not_cancel_pending_stop(machine):
    machine.on_fault_event(TIME_JUMP)
    machine.on_cycle_result(None, 0)
    assert machine.on_watchdog_tick(None, 0) is TIME_JUMP
