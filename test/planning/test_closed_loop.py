"""Goals and speed limits in closed loop on flat, empty ground."""

from dataclasses import replace

import numpy as np
import pytest

from goalflow_ros.common.state import SPEED
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.planning.generator import POSE_TIMES_S, CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.routing.turn_planner import UNDERSTEER_MARGIN_M, compute_turning_radius
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.simulation.vehicle import simulate_vehicle

CYCLE_S = 0.2


class StraightAheadGenerator(TrajectoryGenerator):
    """Ignores the goal and every limit."""

    def generate_candidates(self, frame, world, navigation_target):
        return CandidateSet([np.c_[10 * POSE_TIMES_S, np.zeros((8, 2))]])


def run_episode(planner, frame, duration_s):
    """Return the states (K, 11) and the last plan. It ends early when the vehicle rests in a controlled stop."""
    states, settings = [frame.state], planner.settings
    frame = replace(frame, points=frame.points[::7])
    for step in range(round(duration_s / CYCLE_S)):
        stamp_ns = frame.stamp_ns + round(step * CYCLE_S * 1e9)
        plan = planner.compute_plan(replace(frame, stamp_ns=stamp_ns, state=states[-1]))
        if plan.source is TrajectorySource.STOP and states[-1][SPEED] < 0.05:
            break
        for offset_ns in (0, 10**8):
            command = compute_control_command(plan.trajectory, states[-1], stamp_ns + offset_ns, settings)
            states.append(simulate_vehicle(states[-1], command, 0.1, settings.vehicle))
    return np.array(states), plan


@pytest.mark.parametrize(("goal", "speed"), [((2, -8), 0), ((-15, 10), 8)])
def test_shipped_model_turns_to_goal_in_open_area(create_frame, goal, speed):
    planner = create_planner(Settings(speed_limit=8, goal={"follow_lanes": False}))
    states, plan = run_episode(planner, create_frame(speed=speed, destination=goal), 40)
    assert plan.arrived, plan.reason
    turning_diameter = 2 * (compute_turning_radius(planner.settings.vehicle) + UNDERSTEER_MARGIN_M)
    assert np.hypot(*(states[:, :2] - goal).T).max() < np.hypot(*goal) + turning_diameter + speed**2 / 4


@pytest.mark.parametrize("goal", [(1.5, 0), (2, 2.5)])
def test_shipped_model_reaches_goal_just_ahead_in_open_area(create_frame, goal):
    _, plan = run_episode(
        create_planner(Settings(goal={"follow_lanes": False})), create_frame(speed=0, destination=goal), 10
    )
    assert plan.arrived, plan.reason


def test_shipped_model_drives_lap_at_shuttle_speed(create_frame):
    angles = np.linspace(0, 2 * np.pi, 60)
    frame = create_frame(speed=0, destination=(0, 0), route=8 * np.c_[np.sin(angles), 1 - np.cos(angles)])
    states, plan = run_episode(create_planner(Settings(speed_limit=2.5)), frame, 30)
    assert plan.arrived, plan.reason
    assert states[:, 1].max() > 15
    assert 2.4 < states[:, SPEED].max() < 2.55


@pytest.mark.parametrize(
    ("goal_settings", "route"),
    [({}, None), ({"follow_lanes": False}, None), ({}, [[0, 0], [5, 0], [5, 60], [-10, 60]])],
    ids=["no_route", "open_area", "leaves_route"],
)
def test_generator_that_ignores_goal_is_stopped_with_reason(create_frame, goal_settings, route):
    planner = create_planner(Settings(goal=goal_settings), StraightAheadGenerator())
    states, plan = run_episode(planner, create_frame(speed=0, destination=(-10, 60), route=route), 40)
    assert (plan.source, plan.arrived) == (TrajectorySource.STOP, False)
    assert "destination" in plan.reason
    assert np.hypot(*(states[-1, :2] - (-10, 60))) < 61 + 33 + 25 * (route is not None)


def test_direct_goal_point_behind_vehicle_stops_it(create_frame):
    plan = create_planner(Settings(goal={"mode": "direct"}), StraightAheadGenerator()).compute_plan(
        create_frame(destination=(-5, 0))
    )
    assert plan.source is TrajectorySource.STOP
    assert "the goal point is not ahead" in plan.reason


def test_dropped_route_is_reported_and_hidden_from_validator(create_frame):
    planner, route = create_planner(Settings(), StraightAheadGenerator()), [[-10, 0], [100, 0]]
    assert planner.compute_plan(create_frame(destination=(100, 0), route=route)).reason == ""
    plan = planner.compute_plan(create_frame(0.1, pose=(0.8, 0, 0), destination=(100, 50), route=route))
    assert "route dropped: the new goal is 50 m from it" in plan.reason
    assert plan.debug_info.world.centerline is None
