"""Decides when and where to leave the lane in order to pass static objects that block it."""

import math
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.passing.blockage import (
    MANEUVER_LENGTHS,
    Blockage,
    find_blockage,
    has_person_ahead,
    has_traffic,
)
from goalflow_ros.planning.passing.corridor import find_passing_offsets, is_corridor_clear, is_corridor_observed
from goalflow_ros.planning.passing.frenet import FrenetFrame, FrenetObjects
from goalflow_ros.planning.passing.lane_occupancy import MAX_STOPPING_SPEED_MPS, LaneOccupancy, compute_lane_occupancy
from goalflow_ros.planning.passing.road_sections import has_junction
from goalflow_ros.planning.routing.turn_planner import compute_turning_radius
from goalflow_ros.scene import World

# Lateral quantities are fractions of the ego's width, and longitudinal ones multiples of its length.
MAX_IN_LANE_OFFSET_WIDTHS: Final = 0.4  # a smaller offset needs no decision
WAITING_OFFSET_WIDTHS: Final = 0.25  # for a view past the blockage; within a lane that is 1.5 widths wide
PULL_OUT_GAP_LENGTHS: Final = 2.0  # from the waiting ego vehicle's front bumper to the blockage
MAX_START_GAP_LENGTHS: Final = 3.2  # from further away, a pass would last longer than traffic can be predicted
MAX_BLOCKAGE_SHIFT_LENGTHS: Final = 1.6  # between two cycles, of the same blockage
PULL_OUT_FRACTION: Final = 0.8  # of the transition to the corridor; the rest may be alongside the blockage
# A blockage this near before a junction or a stop point is a queue.
QUEUE_DISTANCE_M: Final = 50.0
ROW_QUEUE_DISTANCE_M: Final = 100.0  # for a row of vehicles
MAX_CONGESTION_SPEED_MPS: Final = 5.0

BLOCKAGE_MEMORY_S: Final = 1.0  # bridges missed detections
CONFIRMATION_TIME_S: Final = 1.0  # perception reports a new object as static until it has measured its motion
CONFLICT_MEMORY_S: Final = 1.0
MAP_QUERY_PERIOD_S: Final = 0.5


@dataclass(frozen=True)
class PassingDecision:
    """A blockage that the ego vehicle passes now, or behind which it keeps the distance to steer out later."""

    blockage: Blockage
    offset: float  # of the corridor, m
    may_pass: bool


@dataclass
class _BlockageTrack:
    position: Floats  # (2,) of its start, odometry frame
    first_time_s: float  # since when it is not considered a queue
    last_time_s: float
    was_moving: bool
    may_be_queue: bool
    is_confirmed: bool = False
    is_accepted: bool = False  # a decision was returned for it
    passing_side: float = 0.0  # the sign of the offset, once passing has begun
    person_time_s: float = -math.inf  # when a person was last in the lane ahead of it
    checked_end_pose: Floats = field(default_factory=lambda: np.zeros(3))  # of the accepted pass, odometry frame
    conflict_times_s: dict[bool, float] = field(default_factory=dict)  # of the last traffic, by `offset > 0`
    # The results of the last map query.
    query_time_s: float = -math.inf
    is_before_junction: bool = False
    offsets: list[float] = field(default_factory=list)


class PassingPlanner:
    """Tracks the nearest blockage by its position, because perception may split or renumber a static object.

    Call `observe_lane` in every cycle. `decide_passing` may be omitted while the lane is free.
    """

    def __init__(self) -> None:
        self._track: _BlockageTrack | None = None
        self._leader_position: Floats | None = None  # (2,) where a moving leader's rear was last, odometry frame
        self._is_leader_stopping = False

    def observe_lane(self, frame: Frame, world: World, settings: Settings) -> LaneOccupancy:
        """Record the moving leader, and return what occupies the lane."""
        occupancy = compute_lane_occupancy(world, settings.vehicle, self._is_leader_stopping)
        self._is_leader_stopping = occupancy.is_leader_stopping
        if occupancy.leader_position is not None:
            self._leader_position = to_parent_frame(occupancy.leader_position, frame.state)
        return occupancy

    def decide_passing(
        self,
        frame: Frame,
        world: World,
        frenet: FrenetFrame,
        objects: FrenetObjects,
        target: NavigationTarget,
        settings: Settings,
    ) -> PassingDecision | None:
        """Return the decision for `frame`. None if the lane is free, or the blockage is a queue or has no corridor."""
        vehicle, time_s, is_blocking = settings.vehicle, frame.stamp_ns * 1e-9, objects.is_static
        if world.road is None or not settings.behavior.pass_blockages:
            return None
        if self._is_leader_stopping:  # once it has stopped, the gap would be too short to steer out
            is_slow = np.abs(objects.speed[:, 0]) < MAX_STOPPING_SPEED_MPS
            is_in_lane = (np.abs(objects.offset[:, 0]) < vehicle.width / 2) & (objects.arc[:, 0] > vehicle.front)
            first_arc = objects.arc[is_in_lane, 0].min(initial=np.inf)
            is_blocking = is_blocking | (is_slow & is_in_lane & (objects.arc[:, 0] < first_arc + vehicle.length))
        static, moving = objects.select(is_blocking), objects.select(~is_blocking)
        if (blockage := find_blockage(static, world, vehicle)) is None:
            return None
        track = self._update_track(frame, frenet, blockage.start_arc, vehicle)
        if not track.is_confirmed:
            return None
        queue_arc = blockage.end_arc + (ROW_QUEUE_DISTANCE_M if blockage.is_vehicle_row else QUEUE_DISTANCE_M)
        if time_s - track.query_time_s >= MAP_QUERY_PERIOD_S:
            track.query_time_s = time_s
            track.is_before_junction = not track.passing_side and has_junction(world.road, frenet, 0.0, queue_arc)
            if not track.is_before_junction:
                track.offsets = find_passing_offsets(static, world, frenet, *blockage[:2], settings)

        finish_arc = blockage.end_arc + MANEUVER_LENGTHS * vehicle.length
        end_pose = to_parent_frame(frenet.compute_poses(np.array([blockage.end_arc]), 0.0)[0], frame.state)
        offsets = sorted(track.offsets, key=lambda offset: -np.sign(offset) * track.passing_side)
        if offsets and offsets[0] * track.passing_side > 0 and has_left_lane(frenet, offsets[0], vehicle):
            # Aborting would leave the ego vehicle across both lanes, but a longer pass has to be checked again.
            checked_arc = frenet.project_poses(to_local_frame(track.checked_end_pose, frame.state)[None])[0, 0]
            if blockage.end_arc > checked_arc + vehicle.length:
                is_clear = is_corridor_clear(moving, offsets[0], finish_arc, world, settings)
                if is_clear and is_corridor_observed(
                    frenet, offsets[0], finish_arc, frame.lidar_origin, world, settings
                ):
                    track.checked_end_pose = end_pose
                else:
                    blockage = blockage._replace(end_arc=float(checked_arc))
            return PassingDecision(blockage, offsets[0], True)
        # A leader that slows among other vehicles is following them.
        congestion_speed = math.inf if self._is_leader_stopping else MAX_CONGESTION_SPEED_MPS
        is_queue = (
            track.is_before_junction
            or target.distance_to_stop < min(queue_arc, target.remaining_distance)
            or (blockage.is_vehicle_row and track.was_moving)
            or has_traffic(moving, blockage, congestion_speed, vehicle)
        )
        if is_queue or self._is_leader_stopping:
            track.first_time_s, track.may_be_queue = time_s, True
        if has_person_ahead(objects, blockage, world, vehicle):
            track.person_time_s, is_queue = time_s, True
        if track.is_before_junction or (is_queue and not track.is_accepted) or target.remaining_distance < finish_arc:
            return None
        if not offsets or abs(track.offsets[0]) <= MAX_IN_LANE_OFFSET_WIDTHS * vehicle.width:
            return None
        track.is_accepted = True

        may_be_queue, behavior = track.may_be_queue or blockage.is_vehicle_row, settings.behavior
        is_due = time_s - track.first_time_s >= (behavior.queue_timeout if may_be_queue else behavior.stall_timeout)
        is_due &= time_s - track.person_time_s >= behavior.stall_timeout
        is_near = blockage.start_arc < vehicle.front + MAX_START_GAP_LENGTHS * vehicle.length
        for offset in offsets if is_near else []:
            if not is_corridor_clear(moving, offset, finish_arc, world, settings):
                track.conflict_times_s[offset > 0] = time_s
            min_start_arc = PULL_OUT_FRACTION * compute_pull_out_length(offset - frenet.ego_offset, vehicle)
            if (
                is_due
                and time_s - track.conflict_times_s.get(offset > 0, -math.inf) >= CONFLICT_MEMORY_S
                and (offset * track.passing_side > 0 or blockage.start_arc >= min_start_arc)
                and is_corridor_observed(frenet, offset, finish_arc, frame.lidar_origin, world, settings)
            ):
                track.passing_side, track.checked_end_pose = float(np.sign(offset)), end_pose
                return PassingDecision(blockage, offset, True)
        return PassingDecision(blockage, offsets[0], False)

    def _update_track(self, frame: Frame, frenet: FrenetFrame, arc: float, vehicle: VehicleSettings) -> _BlockageTrack:
        position = to_parent_frame(frenet.compute_poses(np.array([arc]), 0.0)[0, :2], frame.state)
        track, time_s, max_shift = self._track, frame.stamp_ns * 1e-9, MAX_BLOCKAGE_SHIFT_LENGTHS * vehicle.length
        if (
            track is None
            or time_s - track.last_time_s > BLOCKAGE_MEMORY_S
            or math.dist(position, track.position) > max_shift
        ):
            was_moving = self._leader_position is not None and math.dist(position, self._leader_position) < max_shift
            track = self._track = _BlockageTrack(position, time_s, time_s, was_moving, was_moving)
        track.position, track.last_time_s = position, time_s
        track.is_confirmed |= self._is_leader_stopping or time_s - track.first_time_s >= CONFIRMATION_TIME_S
        return track


def has_left_lane(frenet: FrenetFrame, offset: float, vehicle: VehicleSettings) -> bool:
    """Return whether the center of the front bumper is half a width from the path, on the side of `offset`."""
    front_offset = frenet.ego_offset + vehicle.front * math.sin(frenet.ego_heading)
    return bool(front_offset * np.sign(offset) > vehicle.width / 2)


def compute_pull_out_length(shift: float, vehicle: VehicleSettings) -> float:
    """Return the length in m of the shortest cosine transition by `shift` m that the ego vehicle can steer."""
    return math.pi * math.sqrt(abs(shift) * compute_turning_radius(vehicle) / 2)


def compute_waiting_offset(offset: float, vehicle: VehicleSettings) -> float:
    """Return the offset in m at which to wait for the corridor at `offset`."""
    return math.copysign(WAITING_OFFSET_WIDTHS * vehicle.width, offset)
