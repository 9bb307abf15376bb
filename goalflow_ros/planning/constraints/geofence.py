"""Bounds how far a vehicle that follows no route may move away from its goal."""

import math
from typing import Final

import numpy as np

from goalflow_ros.common.state import SPEED, Floats, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.planning.routing.turn_planner import compute_turning_radius
from goalflow_ros.vehicle.braking import compute_braking_distance

# A goal that shifts by less than either of these in one cycle is a moving goal, not a new one.
MIN_GOAL_SHIFT_M: Final = 1.0
MIN_GOAL_SHIFT_FRACTION: Final = 0.05  # of its distance from the ego vehicle
MAX_POSE_STEP_M: Final = 20.0  # between two cycles; more is a relocalization


class GoalGeofence:
    """A circle around the goal, which shrinks as the vehicle approaches and never grows while the goal is the same."""

    def __init__(self) -> None:
        self._goal: Floats | None = None
        self._position: Floats = np.zeros(2)
        self._min_distance = math.inf

    def reset(self) -> None:
        self._goal = None

    def update(self, state: Floats, goal: Floats, settings: Settings) -> float:
        """Return the distance in m to the circle along the heading. `state` (11,) and `goal` (2,): odometry frame."""
        offset = to_local_frame(goal, state)
        distance = float(np.hypot(*offset))
        min_shift = max(MIN_GOAL_SHIFT_M, MIN_GOAL_SHIFT_FRACTION * distance)
        is_relocalized = np.hypot(*(state[:2] - self._position)) > MAX_POSE_STEP_M
        if self._goal is None or np.hypot(*(goal - self._goal)) > min_shift or is_relocalized:
            braking_distance = compute_braking_distance(float(state[SPEED]), settings.gate.comfortable_deceleration)
            self._min_distance = distance + braking_distance
        else:  # the circle follows a moving goal, so that only the ego vehicle's own motion counts toward the detour
            self._min_distance += distance - float(np.hypot(*(self._goal - state[:2])))
        if offset[X] > 0:
            self._min_distance = min(self._min_distance, distance)
        self._goal, self._position = goal.copy(), state[:2].copy()
        radius = self._min_distance + settings.goal.max_detour + 2 * compute_turning_radius(settings.vehicle)
        return max(float(offset[X]) + math.sqrt(max(radius**2 - float(offset[Y]) ** 2, 0.0)), 0.0)
