"""Passes a blockage by shifting the reference path, for a generator that follows that path."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.state import SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.maps.local_map import CENTERLINE_AHEAD_M, CENTERLINE_BEHIND_M
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.passing.blockage import MANEUVER_LENGTHS
from goalflow_ros.planning.passing.decision import (
    BLOCKAGE_MEMORY_S,
    PULL_OUT_GAP_LENGTHS,
    PassingDecision,
    PassingPlanner,
    compute_pull_out_length,
    compute_waiting_offset,
    has_left_lane,
)
from goalflow_ros.planning.passing.frenet import FrenetFrame, project_obstacles
from goalflow_ros.planning.routing.route_tracker import RouteStatus
from goalflow_ros.scene import World
from goalflow_ros.vehicle.braking import STANDSTILL_SPEED_MPS, compute_braking_distance

# Multiples of the ego's length.
APPROACH_LENGTHS: Final = 3.0  # of the transition to the waiting offset
MAX_ENTRY_SPEED_MPS: Final = 8.5  # until the generator has slowed to this, a distant blockage may be a false detection
MAX_WAITING_DECELERATION_MPS2: Final = 3.0  # a blockage that appears late is approached more closely instead
# The controlled stop replaces the plan within this distance of the waiting position, below this speed.
CONTROLLED_STOP_DISTANCE_M, CONTROLLED_STOP_SPEED_MPS = 0.5, 1.5
MAX_POSE_STEP_M: Final = 10.0  # between two cycles; more is a relocalization
PATH_ARCS_M: Final = np.arange(-CENTERLINE_BEHIND_M, CENTERLINE_AHEAD_M)


@dataclass(frozen=True)
class PathShift:
    centerline: Floats  # (K, 3) axle frame
    stop_distance: float  # to the waiting position, m; infinite while passing
    stop_reason: str  # for a controlled stop at that position


@dataclass
class _Maneuver:
    """Arc lengths are in m from the rear axle's present position."""

    pull_out_arc: float  # the waiting position
    start_arc: float  # of the blockage
    end_arc: float
    offset: float
    decision_time_s: float
    may_pass: bool = False
    is_committed: bool = False  # the ego vehicle has left its lane

    def compute_offsets(self, arcs: Floats, vehicle: VehicleSettings) -> Floats:
        """Return the path's offsets in m: three cosine transitions, to the waiting offset, the corridor and back."""

        def compute_weights(start_arc: float, length: float) -> Floats:
            return (1 - np.cos(np.pi * np.clip((arcs - start_arc) / length, 0.0, 1.0))) / 2

        approach_length, waiting_offset = (
            APPROACH_LENGTHS * vehicle.length,
            compute_waiting_offset(self.offset, vehicle),
        )
        pull_out_length = max(
            self.start_arc - self.pull_out_arc, compute_pull_out_length(self.offset - waiting_offset, vehicle)
        )
        offsets = waiting_offset * compute_weights(self.pull_out_arc - approach_length, approach_length)
        if self.may_pass:
            offsets += (self.offset - waiting_offset) * compute_weights(self.pull_out_arc, pull_out_length)
            offsets *= 1 - compute_weights(self.end_arc, MANEUVER_LENGTHS * vehicle.length)
        return offsets


class PathShifter:
    """Call `compute_shift` in every cycle."""

    def __init__(self) -> None:
        self._planner = PassingPlanner()
        self._maneuver: _Maneuver | None = None
        self._previous_pose: Floats = np.zeros(3)  # odometry frame
        self._motion_time_s = math.inf  # when the ego vehicle last moved

    def compute_shift(
        self, frame: Frame, world: World, target: NavigationTarget, status: RouteStatus, settings: Settings
    ) -> PathShift | None:
        """Return the path around a blockage of `world.centerline`, or None if the path is unchanged."""
        previous_pose, self._previous_pose = self._previous_pose, frame.state[:3].copy()
        time_s, speed, vehicle = frame.stamp_ns * 1e-9, float(world.ego[SPEED]), settings.vehicle
        self._motion_time_s = time_s if speed > STANDSTILL_SPEED_MPS else min(self._motion_time_s, time_s)
        has_path = status.local_route is not None and world.centerline is not None and len(world.centerline) > 1
        is_continuous = math.dist(previous_pose[:2], frame.state[:2]) < MAX_POSE_STEP_M
        is_enabled = settings.behavior.pass_blockages and settings.goal.mode != "direct"
        if not (is_enabled and has_path and is_continuous and world.road):
            self._maneuver = None
            return None
        # The network steers around an object that only protrudes into the lane, unless it has stopped behind it.
        occupancy = self._planner.observe_lane(frame, world, settings)
        has_standstill_timed_out = (
            occupancy.is_obstructed and time_s - self._motion_time_s >= settings.behavior.stall_timeout
        )
        is_blocked = occupancy.is_covered or occupancy.is_leader_stopping or has_standstill_timed_out
        if not (self._maneuver or (status.is_followed and is_blocked)):
            return None

        assert world.centerline is not None
        frenet = FrenetFrame(Polyline(world.centerline))
        if maneuver := self._maneuver:
            shift = float(frenet.project_poses(to_local_frame(previous_pose, frame.state)[None])[0, 0])
            maneuver.pull_out_arc += shift
            maneuver.start_arc += shift
            maneuver.end_arc += shift
            maneuver.is_committed |= maneuver.may_pass and has_left_lane(frenet, maneuver.offset, vehicle)
        objects = project_obstacles(world.obstacles, frenet)
        decision = self._planner.decide_passing(frame, world, frenet, objects, target, settings)
        if decision and (is_blocked or (maneuver and maneuver.may_pass)):
            if maneuver or speed <= MAX_ENTRY_SPEED_MPS:
                self._apply_decision(decision, speed, time_s, vehicle)
        elif maneuver and not maneuver.is_committed:
            maneuver.may_pass = False
            has_departed = occupancy.leader_position is not None and not occupancy.is_obstructed
            if has_departed or time_s - maneuver.decision_time_s > BLOCKAGE_MEMORY_S:
                self._maneuver = None
        if self._maneuver and self._maneuver.end_arc < -MANEUVER_LENGTHS * vehicle.length:
            self._maneuver = None
        return _create_shift(self._maneuver, frenet, speed, vehicle) if self._maneuver else None

    def _apply_decision(self, decision: PassingDecision, speed: float, time_s: float, vehicle: VehicleSettings) -> None:
        maneuver, (start_arc, end_arc, _) = self._maneuver, decision.blockage
        if maneuver and maneuver.is_committed:
            if decision.may_pass and start_arc < maneuver.end_arc + 2 * MANEUVER_LENGTHS * vehicle.length:
                maneuver.end_arc = max(maneuver.end_arc, end_arc)
                if decision.offset / maneuver.offset > 1:
                    maneuver.offset = decision.offset
            return
        nominal_arc = start_arc - vehicle.front - PULL_OUT_GAP_LENGTHS * vehicle.length
        earliest_arc = compute_braking_distance(speed, MAX_WAITING_DECELERATION_MPS2)
        pull_out_arc = max(nominal_arc, min(earliest_arc, maneuver.pull_out_arc if maneuver else math.inf), 0.0)
        if maneuver and maneuver.may_pass and decision.may_pass:
            pull_out_arc = maneuver.pull_out_arc
        self._maneuver = _Maneuver(pull_out_arc, start_arc, end_arc, decision.offset, time_s, decision.may_pass)


def _create_shift(maneuver: _Maneuver, frenet: FrenetFrame, speed: float, vehicle: VehicleSettings) -> PathShift:
    path = Polyline(frenet.compute_poses(PATH_ARCS_M, maneuver.compute_offsets(PATH_ARCS_M, vehicle)))
    stop_distance = math.inf if maneuver.may_pass else max(maneuver.pull_out_arc, 0.0)
    is_waiting = stop_distance < CONTROLLED_STOP_DISTANCE_M and speed < CONTROLLED_STOP_SPEED_MPS
    reason = "waiting to pass a blockage" if is_waiting else ""
    return PathShift(path.interpolate_poses(path.arc_lengths), stop_distance, reason)
