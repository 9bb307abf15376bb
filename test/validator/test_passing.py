"""A close pass of a standing person in closed loop, behind an upstream planner that never slows down for it."""

from collections import deque
from dataclasses import replace

import numpy as np
from box_scene import BoxScene
from upstream_messages import build_message

from goalflow_ros import load_settings
from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_SIZE, STATE_TIMES_S, STEP_S, X
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config.passing import WALKING_SPEED_MPS
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.inputs.decoders.trajectory import read_path
from goalflow_ros.simulation.vehicle import simulate_vehicle
from goalflow_ros.validator.core import TrajectoryValidator

PERSON_X_M, PERSON_GAP_M = 30.0, 0.6
MAX_STEP_COUNT = 120


def create_upstream_states(state, cruise_speed):
    states = np.zeros((len(STATE_TIMES_S), STATE_SIZE))
    speeds = states[:, SPEED] = np.minimum(state[SPEED] + STATE_TIMES_S, cruise_speed)
    states[:, X] = state[X] + STEP_S * np.r_[0, np.cumsum(speeds[1:] + speeds[:-1]) / 2]
    states[:, ACCELERATION] = np.gradient(speeds, STEP_S)
    return states


def drive_toward_person(settings, cruise_speed=9.0, timeout_x_m=np.inf, tall_steps=()):
    """Yield the ego state and the plan of each cycle. The upstream planner fails from `timeout_x_m` on.

    In `tall_steps`, the object is too tall for a person.
    """
    validator, outputs, state = TrajectoryValidator(settings), deque(maxlen=2), np.zeros(STATE_SIZE)
    state[SPEED], person_y = cruise_speed, settings.vehicle.width / 2 + PERSON_GAP_M + 0.25
    for step in range(MAX_STEP_COUNT):
        scene = BoxScene((PERSON_X_M - state[X], person_y, 0.4, 0.5, 3.0 if step in tall_steps else 1.7))
        frame, upstream = (
            replace(scene.render_frame(step * STEP_S), state=state),
            create_upstream_states(state, cruise_speed),
        )
        message = build_message("timed path", frame.stamp_ns, STATE_TIMES_S, upstream[:, :SPEED], upstream[:, SPEED])
        validator.set_trajectory(read_path(message.to_message(), frame.stamp_ns))
        if state[X] > timeout_x_m:
            validator.set_input_error("trajectory: stale")
        plan = validator.compute_plan(frame)
        yield state, plan
        if state[X] - settings.vehicle.rear > PERSON_X_M:
            return
        outputs.append(plan.trajectory if plan.reason else Trajectory(frame.stamp_ns, upstream))  # one cycle late
        command = compute_control_command(outputs[0], state, frame.stamp_ns, settings)
        state = simulate_vehicle(state, command, STEP_S, settings.vehicle)


def test_stop_is_deferred_and_person_is_still_passed_at_walking_speed():
    settings = load_settings()
    states, plans = zip(*drive_toward_person(settings), strict=True)
    positions, speeds = np.array(states)[:, [X, SPEED]].T
    first_stop = next(index for index, plan in enumerate(plans) if plan.reason)
    assert plans[first_stop].reason.startswith("standing_person")
    assert 10 < PERSON_X_M - positions[first_stop] - settings.vehicle.front < 14
    is_alongside = (positions + settings.vehicle.front > PERSON_X_M - 1) & (positions < PERSON_X_M)
    assert speeds[is_alongside].max() < WALKING_SPEED_MPS + 0.1
    assert positions[-1] > PERSON_X_M


def test_deferred_stop_begins_while_person_has_another_size():
    settings = load_settings()
    states, plans = zip(*drive_toward_person(settings, tall_steps=range(14, 21)), strict=True)
    first_stop = next(index for index, plan in enumerate(plans) if plan.reason)
    assert not len(plans[first_stop].debug_info.world.person_sized_ids)
    positions, speeds = np.array(states)[:, [X, SPEED]].T
    is_alongside = (positions + settings.vehicle.front > PERSON_X_M - 1) & (positions < PERSON_X_M)
    assert speeds[is_alongside].max() < WALKING_SPEED_MPS + 0.1


def test_stop_for_another_cause_brakes_for_deferred_pass():
    settings = load_settings(overrides={"supervision.deceleration": 2.0})
    cycles = drive_toward_person(settings, timeout_x_m=12.0)
    stop = next(plan for _, plan in cycles if plan.reason == "trajectory: stale").trajectory.states
    assert np.all(stop[stop[:, X] + settings.vehicle.front > PERSON_X_M - 1, SPEED] <= WALKING_SPEED_MPS)


def test_stop_begins_early_without_deferral():
    cycles = drive_toward_person(load_settings(overrides={"validator.defer_passing_stop": False}))
    state, plan = next(cycle for cycle in cycles if cycle[1].reason)
    assert plan.reason.startswith("standing_person")
    assert PERSON_X_M - state[X] > 24
