"""Defers the stop for the rule `passing_clearance` to the last point at which braking still satisfies that rule.

The rule predicts no contact, and applies to any static object of a person's size. The planner satisfies it by
retiming. The validator can only stop, and would never release a trajectory that passes the object at speed 4 s later.
"""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np
import shapely

from goalflow_ros.common.state import SPEED, STATE_TIMES_S, STEP_S, Floats, X
from goalflow_ros.config import Settings
from goalflow_ros.config.passing import WALKING_SPEED_MPS
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import compute_box_corners, to_local_frame, to_parent_frame
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.scene import World
from goalflow_ros.validation.limits import compute_reaction_time
from goalflow_ros.validation.violations import Violation, ViolationType

PASSING_CAUSE: Final = ViolationType.STANDING_PERSON.name.lower()
RETENTION_NS: Final = NS_PER_S  # of a deferred violation; bridges the sweeps in which the object has another size
MIN_BRAKING_DISTANCE_M: Final = 0.1
SAME_OBJECT_DISTANCE_M: Final = 0.3  # from the remembered person's center to a box


class DeferredPass(NamedTuple):
    slow_position: Floats  # (2,) of the slow point, m, axle frame
    object_id: int | None


def find_slow_point(states: Floats, violation: Violation) -> Floats:
    """Return the last state (11,) of `states` (41, 11) before `violation`. The ego must be at walking speed there."""
    return states[round(violation.time / STEP_S) - 1]


def is_avoidable_by_braking(states: Floats, violation: Violation, settings: Settings) -> bool:
    """Return whether the braking maneuver of `states` (41, 11) is at walking speed before `violation`."""
    arc_lengths, reaction_time_s = compute_arc_lengths(states), compute_reaction_time(settings)
    start, end = np.interp([reaction_time_s, violation.time - STEP_S], STATE_TIMES_S, arc_lengths)
    speed = np.interp(reaction_time_s, STATE_TIMES_S, states[:, SPEED])
    return bool(
        end >= start and speed**2 - WALKING_SPEED_MPS**2 <= 2 * settings.vehicle.max_deceleration * (end - start)
    )


class PassingDeferral:
    """Remembers a deferred violation, so that its object stays a person and any later stop brakes hard enough."""

    def __init__(self) -> None:
        self._slow_position: Floats | None = None  # (2,) m, odometry frame
        self._stamp_ns = 0  # of the last cycle with the violation
        self._is_braking = False
        self._person_position: Floats | None = None  # (2,) m, odometry frame
        self._person_stamp_ns = 0  # of the last sweep in which that object had a person's size

    def restore_person(self, frame: Frame, world: World) -> World:
        """Return `world` with the static obstacles at the remembered person's position in `person_sized_ids`."""
        if self._person_position is None or not 0 <= frame.stamp_ns - self._person_stamp_ns <= RETENTION_NS:
            return world
        obstacles, position = world.obstacles, to_local_frame(self._person_position, frame.state)
        footprints = shapely.polygons(compute_box_corners(obstacles.pose[:, 0], obstacles.size))
        is_near = shapely.distance(footprints, shapely.Point(position)) < SAME_OBJECT_DISTANCE_M
        ids = obstacles.id[is_near & ~obstacles.velocity[:, 0].any(axis=1)]
        return replace(world, person_sized_ids=np.union1d(world.person_sized_ids, ids))

    def can_defer(self, frame: Frame, settings: Settings) -> bool:
        """Return whether a violation may be deferred. Once a stop has begun, it continues down to walking speed."""
        is_braking = self._is_braking and frame.state[SPEED] > WALKING_SPEED_MPS
        return settings.validator.defer_passing_stop and not is_braking

    def record_cycle(
        self, frame: Frame, world: World, deferred_pass: DeferredPass | None, violation: Violation | None
    ) -> None:
        """`world` is the output of perception, without the person of `restore_person`."""
        self._is_braking = violation is not None and violation.cause == PASSING_CAUSE
        if not 0 <= frame.stamp_ns - self._stamp_ns <= RETENTION_NS:
            self._slow_position = None
        if deferred_pass is not None:
            self._slow_position = to_parent_frame(deferred_pass.slow_position, frame.state)
        if close_pass := (violation if self._is_braking else deferred_pass):
            self._stamp_ns = frame.stamp_ns
            if close_pass.object_id in world.person_sized_ids:
                position = world.obstacles.pose[np.argmax(world.obstacles.id == close_pass.object_id), 0, :2]
                self._person_position, self._person_stamp_ns = to_parent_frame(position, frame.state), frame.stamp_ns

    def compute_min_deceleration(self, frame: Frame, settings: Settings) -> float:
        """Return the deceleration in m/s^2 that reaches walking speed before the deferred violation, or 0."""
        if self._slow_position is None or frame.stamp_ns - self._stamp_ns > RETENTION_NS:
            return 0.0
        speed, distance_m = float(frame.state[SPEED]), float(to_local_frame(self._slow_position, frame.state)[X])
        if distance_m < 0:
            return 0.0
        braking_distance_m = max(distance_m - speed * settings.follower.lag, MIN_BRAKING_DISTANCE_M)
        return max(speed**2 - WALKING_SPEED_MPS**2, 0.0) / (2 * braking_distance_m)
