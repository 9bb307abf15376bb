"""The outcome and the progress of a navigation goal, and the end of a goal in the supervisor."""

from dataclasses import replace

import pytest
import street

from goalflow_ros.common.state import SPEED
from goalflow_ros.config import Settings
from goalflow_ros.messages.outputs import Level
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.supervision.goal_monitor import GoalMonitor, GoalStatus
from goalflow_ros.supervision.supervisor import Supervisor

SETTINGS = Settings(supervision={"stuck_time": 0.5})


def run_tick(supervisor, tick, speed=street.EGO_SPEED_MPS):
    """Return the time of `tick`, after the supervisor has processed its messages."""
    now_ns = street.get_stamp_ns(tick)
    for topic, spec in street.build_messages(tick, speed=speed):
        supervisor.receive_message(topic, spec.to_message(), now_ns)
    supervisor.run_step(now_ns)
    return now_ns


def test_moving_vehicle_reports_progress_and_does_not_time_out():
    supervisor = Supervisor(street.FaultInjectingPlanner(SETTINGS))
    monitor = GoalMonitor(supervisor, street.get_stamp_ns(0))
    assert monitor.get_progress(street.get_stamp_ns(0)) is None
    assert [monitor.update_outcome(run_tick(supervisor, tick)) for tick in range(11)] == [None] * 11
    progress = monitor.get_progress(street.get_stamp_ns(10))
    assert (progress.elapsed_ns, progress.remaining_distance_m) == (10**9, pytest.approx(595, abs=0.1))
    assert progress.remaining_time_ns == pytest.approx(119e9, rel=0.01)


def test_arrival_of_cycle_that_may_have_previous_goal_is_ignored():
    supervisor = Supervisor(street.FaultInjectingPlanner(SETTINGS, lambda plan: replace(plan, arrived=True)))
    monitor = GoalMonitor(supervisor, run_tick(supervisor, 0, speed=0.0))
    assert monitor.update_outcome(street.get_stamp_ns(0)) is None
    assert monitor.update_outcome(run_tick(supervisor, 1, speed=0.0)) is None
    assert monitor.update_outcome(run_tick(supervisor, 2, speed=0.0)).status is GoalStatus.SUCCEEDED


def inject_blocked_stop(plan):
    return replace(plan, source=TrajectorySource.STOP, reason="blocked")


def inject_forward_motion(plan):
    states = plan.trajectory.states.copy()
    states[1:, SPEED] = 0.5
    return replace(plan, trajectory=replace(plan.trajectory, states=states))


@pytest.mark.parametrize(
    ("inject_fault", "expected_reason"),
    [
        (inject_blocked_stop, "blocked"),
        (inject_forward_motion, "check that the follower is engaged"),
        (street.inject_exception, "injected exception"),
    ],
)
def test_standstill_times_out_with_its_cause(inject_fault, expected_reason):
    supervisor = Supervisor(street.FaultInjectingPlanner(SETTINGS, inject_fault))
    monitor = GoalMonitor(supervisor, street.get_stamp_ns(0))
    *early_outcomes, outcome = (monitor.update_outcome(run_tick(supervisor, tick, speed=0.0)) for tick in range(7))
    assert not any(early_outcomes)
    assert outcome.status is GoalStatus.TIMED_OUT
    assert outcome.reason.startswith("no progress for 0.5 s: ") and outcome.reason.endswith(expected_reason)


def test_ended_goal_is_a_warning_but_does_not_hide_a_fault():
    supervisor = Supervisor(street.FaultInjectingPlanner(SETTINGS))
    now_ns = run_tick(supervisor, 0)
    supervisor.inputs.end_goal("the goal was canceled")
    stop = supervisor.run_step(now_ns).plan
    assert (stop.source, stop.reason) == (TrajectorySource.STOP, "goal_pose: the goal was canceled")
    assert max(status.level for status in supervisor.build_diagnostics(now_ns)) is Level.WARN
    assert supervisor.build_diagnostics(street.get_stamp_ns(20))[0].level is Level.ERROR  # the sensors are stale
