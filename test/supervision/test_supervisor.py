"""Fault handling, diagnostics and scene recording of the supervisor."""

from dataclasses import replace

import faults
import numpy as np
import pytest
import street
from street import get_stamp_ns

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import ACCELERATION, SPEED
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.inputs.topics import is_latched
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import Level
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.supervision.diagnostics import parse_statistics
from goalflow_ros.supervision.faults import FaultType
from goalflow_ros.supervision.scene_recorder import SceneRecorder
from goalflow_ros.supervision.state_machine import SupervisorState
from goalflow_ros.supervision.supervisor import Supervisor

LAST_VALID_TICK = 2  # of `create_driving_supervisor`


def create_supervisor(*assignments):
    settings = load_settings(None, [*faults.SETTING_OVERRIDES, *assignments], {})
    return Supervisor(street.FaultInjectingPlanner(settings))


def create_driving_supervisor(*assignments):
    supervisor = create_supervisor(*assignments)
    sources = [run_tick(supervisor, tick).plan.source for tick in range(LAST_VALID_TICK + 1)]
    assert set(sources) == {TrajectorySource.NETWORK}
    assert get_status(supervisor, LAST_VALID_TICK).values["mode"] == "driving"
    return supervisor


def send_messages(supervisor, tick, messages=None):
    for topic, spec in (messages or faults.build_valid_messages(tick)).items():
        supervisor.receive_message(topic, spec.to_message(), get_stamp_ns(tick))


def run_tick(supervisor, tick, messages=None):
    send_messages(supervisor, tick, messages)
    return supervisor.run_step(get_stamp_ns(tick))


def run_faulty_tick(supervisor, tick, input_fault):
    return run_tick(supervisor, tick, input_fault.build_messages(tick, LAST_VALID_TICK))


def get_status(supervisor, tick, name="state"):
    return next(status for status in supervisor.build_diagnostics(get_stamp_ns(tick)) if status.name == name)


def assert_is_stop(result, expected_fault_type):
    states = result.plan.trajectory.states
    assert result.plan.source is TrajectorySource.STOP
    assert result.fault.type is expected_fault_type
    assert np.isfinite(states).all()
    assert states[-1, SPEED] == 0
    assert np.abs(to_local_frame(states, street.ORIGIN)[:, 1]).max() < 0.05


def test_supervisor_publishes_nothing_until_inputs_are_complete():
    supervisor = create_supervisor()
    for tick in range(10):
        assert run_faulty_tick(supervisor, tick, faults.InputFault("goal_pose", "dropped")) is None
    assert supervisor.state is SupervisorState.WAITING
    assert get_status(supervisor, 9).message == "waiting: goal_pose: no message yet"


@pytest.mark.parametrize("input_fault", faults.INPUT_FAULTS, ids=str)
def test_input_fault_causes_stop_within_timeout_and_planning_resumes(input_fault):
    supervisor, deadline_tick = create_driving_supervisor(), LAST_VALID_TICK + faults.TIMEOUT_TICKS + 2
    for tick in range(LAST_VALID_TICK + 1, deadline_tick):
        run_faulty_tick(supervisor, tick, input_fault)
    for tick in range(deadline_tick, deadline_tick + 3):
        assert_is_stop(run_faulty_tick(supervisor, tick, input_fault), FaultType.INPUT)
        status = get_status(supervisor, tick)
        assert status.level is Level.ERROR
        assert f"{faults.REPORTED_TOPICS.get(input_fault.topic, input_fault.topic)}: " in status.message
        assert input_fault.expected_message in status.message
    assert run_tick(supervisor, deadline_tick + 3).plan.source is TrajectorySource.NETWORK
    assert supervisor.state is SupervisorState.NOMINAL
    assert get_status(supervisor, deadline_tick + 3).values["stops"] == "1"


def test_stop_without_odometry_continues_previous_stop():
    supervisor, input_fault = create_driving_supervisor(), faults.InputFault("odom", "dropped")
    stops = [run_faulty_tick(supervisor, tick, input_fault) for tick in range(3, 30)][faults.TIMEOUT_TICKS :]
    initial_speeds = [result.plan.trajectory.states[0, SPEED] for result in stops]
    assert initial_speeds == sorted(initial_speeds, reverse=True)
    assert (initial_speeds[0], initial_speeds[-1]) == (pytest.approx(street.EGO_SPEED_MPS, abs=0.2), 0)


def test_requested_stop_keeps_deceleration_of_last_plan():
    def inject_emergency_braking(plan):
        states = plan.trajectory.states.copy()
        states[:, ACCELERATION] = -6.5
        return replace(plan, trajectory=replace(plan.trajectory, states=states))

    supervisor = create_driving_supervisor()
    supervisor.planner.inject_fault = inject_emergency_braking
    run_tick(supervisor, 3)
    result = supervisor.request_stop("test", get_stamp_ns(3))
    assert result.fault.type is FaultType.STOP_REQUEST
    assert result.plan.trajectory.states[:, ACCELERATION].min() == pytest.approx(-6.5)


def test_lost_side_camera_only_degrades_if_stop_without_optional_is_false():
    supervisor = create_driving_supervisor("inputs.stop_without_optional=false")
    for tick in range(3, 12):
        result = run_faulty_tick(supervisor, tick, faults.InputFault(faults.LEFT_IMAGE_TOPIC, "dropped"))
    assert (result.plan.source, set(result.frame.cameras)) == (TrajectorySource.NETWORK, {"front", "right"})
    assert get_status(supervisor, 11).message == "degraded: camera/left/image: stale"


def inject_out_of_memory(plan):
    raise GoalflowError("the GPU is out of memory")


def inject_error_with_crash_message(plan):
    raise GoalflowError("the planner raised no exception")


@pytest.mark.parametrize(
    ("inject_fault", "expected_type", "expected_message"),
    [
        (street.inject_exception, FaultType.PLANNER_CRASH, "the planner raised RuntimeError: injected exception"),
        (street.inject_nan, FaultType.INVALID_PLAN, "NaN"),
        (inject_out_of_memory, FaultType.PLANNER_ERROR, "GPU"),
        (inject_error_with_crash_message, FaultType.PLANNER_ERROR, "no exception"),
    ],
)
def test_planner_failure_causes_immediate_stop(inject_fault, expected_type, expected_message):
    supervisor = create_driving_supervisor()
    supervisor.planner.inject_fault = inject_fault
    result = run_tick(supervisor, 3)
    assert_is_stop(result, expected_type)
    assert result.is_crash == (expected_type is FaultType.PLANNER_CRASH)
    assert expected_message in get_status(supervisor, 3).message
    supervisor.planner.inject_fault = lambda plan: plan
    assert run_tick(supervisor, 4).plan.source is TrajectorySource.NETWORK


def test_cycle_timeout_causes_stops_and_discards_late_plan():
    supervisor = create_driving_supervisor()
    send_messages(supervisor, 3)
    cycle = supervisor.begin_cycle(get_stamp_ns(3))
    results = [run_tick(supervisor, tick) for tick in range(4, 12)]
    assert [result is not None for result in results] == [False] * 5 + [True] * 3
    assert "takes longer than 0.5 s" in get_status(supervisor, 11).message
    cycle.run_planner()
    assert_is_stop(supervisor.finish_cycle(cycle, get_stamp_ns(11)), FaultType.CYCLE_TIMEOUT)
    assert supervisor.run_step(get_stamp_ns(11)).plan.trajectory.stamp_ns == get_stamp_ns(11)
    assert int(get_status(supervisor, 11, "timing").values["skipped frames"]) > 0


def test_backward_time_jump_causes_stop_and_resets_planner():
    supervisor = create_supervisor()
    expected_states = [run_tick(supervisor, tick).plan.trajectory.states for tick in range(8)]
    assert_is_stop(supervisor.run_step(get_stamp_ns(0)), FaultType.TIME_JUMP)
    assert get_status(supervisor, 0).message == "stopping: time jumped back by 0.70 s"
    for tick, expected in enumerate(expected_states):
        messages = {topic: spec for topic, spec in faults.build_valid_messages(tick).items() if not is_latched(topic)}
        assert np.allclose(run_tick(supervisor, tick, messages).plan.trajectory.states, expected)


@pytest.mark.parametrize(
    ("goal_distance_m", "expected_message", "expected_level"),
    [(300.0, "stuck short of the destination", Level.WARN), (0.5, "arrived", Level.OK)],
)
def test_standstill_is_reported_as_stuck_only_before_destination(goal_distance_m, expected_message, expected_level):
    supervisor = create_supervisor("supervision.stuck_time=0.5")
    goal = inputs.build_goal(0, np.array([goal_distance_m, 0.0]), "base_link")
    for tick in range(8):
        run_tick(supervisor, tick, dict(street.build_messages(tick, speed=0.0)) | {"goal_pose": goal})
    status = get_status(supervisor, 7)
    assert expected_message in status.message
    assert status.level is expected_level


def test_diagnostics_report_input_rates_stage_timings_and_scores():
    supervisor = create_driving_supervisor()
    assert get_status(supervisor, 2, "input points").values["rate (Hz)"] == "10.0"
    assert {"decode (ms)", "model (ms)", "cycle p99 (ms)"} <= get_status(supervisor, 2, "timing").values.keys()
    safety = get_status(supervisor, 2, "safety").values
    assert (safety["source"], safety["nc"], safety["tlc"]) == ("network", "1.000", "not evaluated")


def test_parse_statistics_inverts_diagnostics_before_during_and_after_planning():
    supervisor, modes = create_supervisor(), set()
    for tick in range(12):
        expected = supervisor.get_statistics(get_stamp_ns(tick))
        if expected.last_plan and expected.last_plan.cycle_ms is not None:
            rounded_plan = replace(expected.last_plan, cycle_ms=round(expected.last_plan.cycle_ms, 1))
            expected = replace(expected, last_plan=rounded_plan)
        assert parse_statistics(supervisor.build_diagnostics(get_stamp_ns(tick))) == expected
        modes.add(expected.mode.value)
        if tick <= LAST_VALID_TICK:
            run_tick(supervisor, tick)
        else:
            run_faulty_tick(supervisor, tick, faults.InputFault("points", "dropped"))
    assert {"waiting", "driving", "stopping"} <= modes


def test_scene_recorder_saves_each_new_stop_and_deletes_only_its_own_files(tmp_path):
    supervisor = create_driving_supervisor(f"supervision.scene_folder={tmp_path}", "supervision.max_scenes=2")
    recorder = SceneRecorder(supervisor.settings)
    with pytest.raises(GoalflowError, match="no cycle"):
        recorder.save_last_scene()
    (tmp_path / "scene_user.npz").touch()
    (user_file := tmp_path / f"scene_{1:019d}.npz").write_text("user data")
    for tick in range(3, 12):
        source = TrajectorySource.STOP if tick % 3 else TrajectorySource.NETWORK
        supervisor.planner.inject_fault = lambda plan, source=source: replace(plan, source=source)
        recorder.record_result(run_tick(supervisor, tick))
    expected_scenes = [f"scene_{get_stamp_ns(tick)}.npz" for tick in (7, 10)]
    assert sorted(path.name for path in tmp_path.iterdir()) == [user_file.name, *expected_scenes, "scene_user.npz"]
    assert len(load_scene(recorder.save_last_scene()).world.obstacles.id) > 0
    user_file.replace(recorder.save_last_scene())
    with pytest.raises(GoalflowError, match="not written by the planner"):
        recorder.save_last_scene()
