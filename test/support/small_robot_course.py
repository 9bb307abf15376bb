"""Drives the robot of config/nav2.yaml through a corridor with a 90 degree corner, in closed loop without ROS.

As a script, it prints one row for each of COURSES. Its arguments are settings, such as `scene_scale=1`.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mobile_base import MobileBase, slice_path

from goalflow_ros.common.state import SPEED
from goalflow_ros.config.loading import load_settings
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.messages import inputs
from goalflow_ros.messages.commands import build_velocity_command
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.supervision.goal_monitor import GoalMonitor, GoalStatus
from goalflow_ros.supervision.supervisor import Supervisor

PARAMETER_FILE = Path(__file__).parents[2] / "config" / "nav2.yaml"
COURSES = [(4.0, 5.0), (3.0, 4.0), (2.0, 3.0), (1.5, 2.0), (1.0, 1.5)]  # the path's radius and the corridor's width, m
LEG_LENGTH_M, WALL_THICKNESS_M, REPLANNING_PERIOD_TICKS = 6.0, 0.1, 10


class CourseResult(NamedTuple):
    has_arrived: bool
    reason: str
    duration_s: float
    goal_distance_m: float
    max_deviation_m: float  # of the axle from the path
    min_clearance_m: float
    max_speed_mps: float


def create_course(radius_m, width_m):
    """Return the path (K, 2) along the corridor's center, with a left turn, and the walls (4, 4)."""
    angles, leg, half = np.linspace(0, np.pi / 2, 50), LEG_LENGTH_M, width_m / 2
    arc = np.c_[leg - radius_m * (1 - np.sin(angles)), radius_m * (1 - np.cos(angles))]
    line = Polyline(np.r_[[[0.0, 0.0]], arc, [[leg, leg]]])
    outer, inner, end = half + WALL_THICKNESS_M, leg - half, leg + 4
    walls = [
        [-4, -outer, leg + outer, -half],
        [leg + half, -half, leg + outer, end],
        [-4, half, inner, outer],
        [leg - outer, half, inner, end],
    ]
    return line.interpolate_poses(np.linspace(0, line.length, round(line.length / 0.05)))[:, :2], walls


def drive_path(planner, robot, path):
    """Drive until the goal has an outcome. The path and the costmap are republished at 1 Hz, as by Nav2."""
    planner.reset()
    supervisor, settings, outcome, states = Supervisor(planner), planner.settings, None, []
    monitor = GoalMonitor(supervisor, robot.stamp_ns)
    messages = [robot.build_static_transforms(), ("goal_pose", inputs.build_goal(robot.stamp_ns, path[-1]))]
    while outcome is None:
        now_ns = robot.stamp_ns
        if robot.tick % REPLANNING_PERIOD_TICKS == 0:
            route = inputs.build_route(now_ns, slice_path(path, robot.state[:2]))
            messages += [("route", route), ("drivable_area", robot.build_rolling_costmap())]
        for topic, spec in [*messages, *robot.build_sensor_messages()]:
            supervisor.receive_message(topic, spec.to_message(), now_ns)
        trajectory, messages = supervisor.run_step(now_ns).plan.trajectory, []
        command = compute_control_command(trajectory, supervisor.inputs.latest_odometry.state, now_ns, settings)
        twist = build_velocity_command(now_ns, "", command, settings.vehicle.wheelbase, stamped=False).to_message()
        robot.apply_twist(twist.linear.x, twist.angular.z)
        states.append(robot.state.copy())
        outcome = monitor.update_outcome(now_ns)
    states = np.array(states)
    distances = np.linalg.norm(states[:, None, :2] - path, axis=2)
    measurements = distances[-1, -1], distances.min(axis=1).max(), robot.min_clearance_m, states[:, SPEED].max()
    has_arrived = outcome.status is GoalStatus.SUCCEEDED
    return CourseResult(has_arrived, outcome.reason, robot.tick / 10, *np.round(measurements, 2).tolist())


def drive_course(planner, radius_m, width_m):
    path, walls = create_course(radius_m, width_m)
    return drive_path(planner, MobileBase(planner.settings.vehicle, walls), path)


if __name__ == "__main__":
    planner = create_planner(load_settings(PARAMETER_FILE, sys.argv[1:], {}))
    for course in COURSES:
        print(course, drive_course(planner, *course), flush=True)
