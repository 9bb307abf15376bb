"""The hazard suite with its generator as an upstream planner, behind the core of the validator node."""

from dataclasses import replace
from functools import partial

import numpy as np

from goalflow_ros.baselines.route_follower import RouteFollowingGenerator
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import simulate_lqr_tracking
from goalflow_ros.evaluation.hazard_suite import HazardEnvironment, HazardResult, drive_hazard_episode
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.inputs.decoders.trajectory import read_joint_trajectory
from goalflow_ros.maps.local_map import crop_centerline
from goalflow_ros.messages.inputs import BASE_FRAME, ODOMETRY_FRAME
from goalflow_ros.messages.outputs import build_trajectory
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.scene import Boxes, Obstacles, World
from goalflow_ros.scoring.pdm_simulator import resample_trajectories
from goalflow_ros.validator.core import TrajectoryValidator

NO_OBSTACLES = Obstacles.forecast(
    Boxes(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros((0, 3)), np.zeros((0, 2)))
)


def run_validator_episode(seed: int, settings: Settings) -> HazardResult:
    """Run the episode of `seed`. The upstream planner has no perception, and the validator has no route."""
    environment = HazardEnvironment(seed, settings)
    return drive_hazard_episode(seed, environment, partial(_compute_output, TrajectoryValidator(environment.settings)))


def _compute_output(validator: TrajectoryValidator, frame: Frame) -> Trajectory:
    """Return what the node would publish: the upstream trajectory itself, or a stop."""
    settings = validator.settings
    upstream = _compute_upstream_trajectory(frame, settings)
    base_frame = BaseFrameInfo(
        ODOMETRY_FRAME, BASE_FRAME, np.array([settings.inputs.base.x, settings.inputs.base.y]), 0
    )
    validator.set_trajectory(read_joint_trajectory(build_trajectory(upstream, base_frame).to_message(), frame.stamp_ns))
    plan = validator.compute_plan(replace(frame, route=None))
    return upstream if plan.source is TrajectorySource.UPSTREAM else plan.trajectory


def _compute_upstream_trajectory(frame: Frame, settings: Settings) -> Trajectory:
    """Return the tracked candidate of `RouteFollowingGenerator`, which is neither retimed nor validated."""
    assert frame.route is not None
    ego, centerline = to_local_frame(frame.state, frame.state), crop_centerline(frame.route, frame.state)
    world, endpoint = (
        World(ego, NO_OBSTACLES, centerline=centerline, speed_limit=settings.speed_limit),
        centerline[-1, :2],
    )
    target = NavigationTarget(DrivingCommand.STRAIGHT, endpoint, np.inf, np.inf, endpoint)
    candidates = RouteFollowingGenerator().generate_candidates(frame, world, target).candidates
    states = simulate_lqr_tracking(resample_trajectories(candidates, ego), ego, settings)[0]
    return Trajectory(frame.stamp_ns, to_parent_frame(states, frame.state))
