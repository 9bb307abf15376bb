from goalflow_ros.carla.lockstep import IDLE_TICK_PERIOD_S, MAX_COMMAND_INTERVAL_S, PLAN_TIMEOUT_S, LockstepScheduler

TICK_NS = 50_000_000


def create_active_scheduler(cycle_period_s=0.0):
    """Return a scheduler that has issued the command for tick 20, at wall-clock time 0."""
    scheduler = LockstepScheduler()
    scheduler.on_odometry(20 * TICK_NS, 0.0)
    scheduler.on_plan(20 * TICK_NS)
    assert scheduler.poll_command_due(0.0, cycle_period_s)
    return scheduler


def test_command_is_due_once_after_plan_and_odometry_of_tick():
    scheduler = create_active_scheduler()
    scheduler.on_tick(21 * TICK_NS, 0.01)
    scheduler.on_plan(21 * TICK_NS)
    assert not scheduler.poll_command_due(0.02, 0.0)
    scheduler.on_odometry(21 * TICK_NS, 0.03)
    assert scheduler.poll_command_due(0.03, 0.0)
    scheduler.on_tick(21 * TICK_NS, 0.04)
    scheduler.on_tick(20 * TICK_NS, 0.04)
    assert not scheduler.poll_command_due(0.7, 0.0)


def test_scheduler_waits_only_on_ticks_with_due_plan():
    scheduler = create_active_scheduler(0.1)
    scheduler.on_odometry(21 * TICK_NS, 0.01)
    assert scheduler.poll_command_due(0.01, 0.1)
    scheduler.on_odometry(22 * TICK_NS, 0.02)
    assert not scheduler.poll_command_due(0.5, 0.1)
    assert scheduler.poll_command_due(0.02 + PLAN_TIMEOUT_S, 0.1)


def test_ticks_run_in_real_time_without_planner_or_odometry():
    scheduler = LockstepScheduler()
    scheduler.on_tick(TICK_NS, 0.0)
    assert not scheduler.poll_command_due(0.0, 0.0)
    assert scheduler.poll_command_due(IDLE_TICK_PERIOD_S, 0.0)


def test_scheduler_stops_waiting_for_inactive_planner():
    scheduler = create_active_scheduler()
    scheduler.on_odometry(41 * TICK_NS, 0.1)
    assert scheduler.poll_command_due(0.1 + IDLE_TICK_PERIOD_S, 0.0)


def test_command_is_due_immediately_for_asynchronous_bridge():
    scheduler = create_active_scheduler()
    scheduler.on_odometry(21 * TICK_NS, 0.05)
    scheduler.on_odometry(22 * TICK_NS, 0.1)
    assert scheduler.poll_command_due(0.1, 0.0)


def test_clock_reset_starts_new_tick():
    scheduler = create_active_scheduler()
    scheduler.on_tick(TICK_NS, 0.1)
    assert scheduler.poll_command_due(0.1 + IDLE_TICK_PERIOD_S, 0.0)


def test_missed_tick_gets_command_within_bridge_timeout():
    assert MAX_COMMAND_INTERVAL_S < 1
    assert create_active_scheduler().poll_command_due(MAX_COMMAND_INTERVAL_S, 0.0)
