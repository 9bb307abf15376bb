"""The speed limit input of the candidate generator. It anticipates the constraints, so that retiming is rare."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array
from goalflow_ros.common.state import SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.constraints.providers import PlanningConstraints
from goalflow_ros.scene import World
from goalflow_ros.validation.speed_constraints import (
    MAX_OCCLUDER_CLEARANCE_M,
    SpeedConstraints,
    collect_speed_constraints,
    compute_approach_speeds,
    compute_occlusion_limits,
)

LOOKAHEAD_ARCS_M: Final = np.arange(67.0)
LEAD_DISTANCE_M: Final = 10.0  # the passing speed is requested this far ahead of an occluder
APPROACH_DECELERATION_MPS2: Final = 1.2
MAX_FALL_RATE_MPS2: Final = 2.0
MAX_RISE_RATE_MPS2: Final = 1.5
INACTIVE_MARGIN_MPS: Final = 2.0  # a target this far above the ego speed has no effect, and is not rate-limited


class TargetSpeedFilter:
    """Rate-limits the occlusion limit along the reference path, so that an intermittent detection causes no jerk."""

    def __init__(self) -> None:
        self._occlusion_speed = np.inf
        self._stamp_ns: int | None = None

    def compute_constraints(
        self, world: World, navigation_target: NavigationTarget, stamp_ns: int, settings: Settings
    ) -> PlanningConstraints:
        return PlanningConstraints(target_speed=self.update(world, stamp_ns, settings))

    def update(self, world: World, stamp_ns: int, settings: Settings) -> float:
        """Return the target speed in m/s. `world` is in the axle frame."""
        elapsed_s = 0.0 if self._stamp_ns is None else max(stamp_ns - self._stamp_ns, 0) * 1e-9
        self._stamp_ns = stamp_ns
        constraints = collect_speed_constraints(world, settings)
        previous_speed = min(self._occlusion_speed, constraints.speed_limit)
        min_speed = min(previous_speed - MAX_FALL_RATE_MPS2 * elapsed_s, world.ego[SPEED] + INACTIVE_MARGIN_MPS)
        max_speed = previous_speed + MAX_RISE_RATE_MPS2 * elapsed_s
        speed = float(np.clip(_compute_approach_speed(world.centerline, constraints), min_speed, max_speed))
        self._occlusion_speed = speed if speed < constraints.speed_limit else np.inf
        return min(speed, constraints.speed_limit)


def _compute_approach_speed(centerline: Floats | None, constraints: SpeedConstraints) -> float:
    """Return the highest present speed that meets each occlusion limit along `centerline` (K, 3), axle frame."""
    if centerline is None:
        return np.inf
    path = Polyline(centerline)
    poses = as_contiguous_array(path.interpolate_poses(path.project_point(np.zeros(2), 0.0) + LOOKAHEAD_ARCS_M))
    limits = compute_occlusion_limits(poses, LOOKAHEAD_ARCS_M, constraints, MAX_OCCLUDER_CLEARANCE_M)
    return float(compute_approach_speeds(limits, LOOKAHEAD_ARCS_M, APPROACH_DECELERATION_MPS2, LEAD_DISTANCE_M)[0])
