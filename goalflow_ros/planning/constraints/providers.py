"""The constraints of one cycle, and the interface of the stages that provide them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final, Protocol

from goalflow_ros.config import Settings
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.scene import World

MIN_GENERATOR_SPEED_LIMIT_MPS: Final = 5.0  # `compact` has no training data far below this; retiming enforces less


@dataclass(frozen=True)
class PlanningConstraints:
    """An absent constraint is infinite."""

    target_speed: float = math.inf  # the generator's speed limit input, m/s
    stop_distance: float = math.inf  # arc length from the rear axle to the stop point that validation enforces, m

    def apply_target_speed(self, world: World) -> World:
        """Return `world` as the generator's input."""
        return replace(world, speed_limit=max(self.target_speed, MIN_GENERATOR_SPEED_LIMIT_MPS))

    def apply_stop_point(self, world: World) -> World:
        """Return `world` as the validator's input."""
        if math.isfinite(self.stop_distance):
            return replace(world, stop_distance=max(self.stop_distance, 0.0))
        return world


class ConstraintProvider(Protocol):
    """Called once per cycle. It may keep state between cycles; the planner creates a new one at each reset."""

    def compute_constraints(
        self, world: World, navigation_target: NavigationTarget, stamp_ns: int, settings: Settings
    ) -> PlanningConstraints:
        """Return the constraints at `stamp_ns`. `world.centerline` is the reference path, axle frame."""
        ...


class StopPointProvider:
    """Constrains the cycle to the navigation target's stop point, such as the destination, a red light or a sign."""

    def compute_constraints(
        self, world: World, navigation_target: NavigationTarget, stamp_ns: int, settings: Settings
    ) -> PlanningConstraints:
        return PlanningConstraints(stop_distance=navigation_target.distance_to_stop)


def merge_constraints(constraints: Iterable[PlanningConstraints]) -> PlanningConstraints:
    """Return the most restrictive value of each constraint."""
    target_speed = stop_distance = math.inf
    for item in constraints:
        target_speed, stop_distance = min(target_speed, item.target_speed), min(stop_distance, item.stop_distance)
    return PlanningConstraints(target_speed, stop_distance)
