"""A baseline generator that follows the route at the speed limit and ignores every obstacle."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import SPEED
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.generator import POSE_TIMES_S, CandidateSet, TrajectoryGenerator
from goalflow_ros.scene import World

ACCELERATION_MPS2: Final = 2.0


class RouteFollowingGenerator(TrajectoryGenerator):
    """Generates one candidate on the centerline, with constant acceleration up to the speed limit."""

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        assert world.centerline is not None and world.speed_limit is not None
        centerline, speed = Polyline(world.centerline), float(world.ego[SPEED])
        durations_s = np.clip((world.speed_limit - speed) / ACCELERATION_MPS2, 0.0, POSE_TIMES_S)
        arc_lengths = speed * POSE_TIMES_S + ACCELERATION_MPS2 * durations_s * (POSE_TIMES_S - durations_s / 2)
        return CandidateSet(centerline.interpolate_poses(centerline.project_point(np.zeros(2)) + arc_lengths)[None])
