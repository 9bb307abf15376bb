"""The stop point at a stop sign, and at a yield point until the priority traffic leaves a gap."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.lane_network import YieldPoint
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.planning.constraints.destination import create_arc_path
from goalflow_ros.prediction.lane_following import MAX_HEADING_ERROR_RAD, MAX_LANE_DISTANCE_M
from goalflow_ros.scene import Kind, World
from goalflow_ros.vehicle.braking import (
    STANDSTILL_SPEED_MPS,
    STOP_LINE_OVERSHOOT_M,
    compute_braking_distance,
)
from goalflow_ros.vehicle.travel_time import compute_travel_time

STOP_MARGIN_M: Final = 0.5  # between the front bumper at the stop point and the line
CONTROLLED_STOP_DISTANCE_M: Final = 1.0  # this near to the stop point, the controlled stop replaces the plan
STOP_ZONE_M: Final = 3.0  # a standstill counts if the front bumper is at most this far before the line
DECISION_DISTANCE_M: Final = 8.0  # a yield sign is approached as a stop point until here, since the view may be blocked
MAX_LINE_OFFSET_M: Final = 5.0  # from the reference path
MAX_LINE_SHIFT_M: Final = 1.0  # between two cycles, of the same line

MIN_PRIORITY_SPEED_MPS: Final = 1.0  # a slower vehicle is waiting itself; yielding to it could deadlock
ACCELERATION_MPS2: Final = 1.3
MAX_CROSSING_SPEED_MPS: Final = 6.0  # the ego vehicle is assumed to accelerate to no more than this in a junction
CONFLICT_LENGTH_M: Final = 4.0  # along both paths, from the conflict point
CONFLICT_MEMORY_S: Final = 0.5  # bridges missed detections
MATCH_COUNT: Final = 12  # nodes per object; lanes overlap in a junction


class YieldStop(NamedTuple):
    distance: float = math.inf  # arc length from the rear axle to the stop point, m
    reason: str = ""  # for a controlled stop; empty while the ego vehicle is approaching


@dataclass
class _Approach:
    """The ego vehicle's state at one yield point."""

    point: YieldPoint
    standstill_start_s: float = math.inf
    has_stopped: bool = False
    conflict_time_s: float = -math.inf  # when the gap was last too short
    is_waiting: bool = False


class RightOfWayDecider:
    """Matches the yield points of consecutive cycles by their position, because a new route recreates them."""

    def __init__(self) -> None:
        self._approaches: list[_Approach] = []

    def decide_stop(self, frame: Frame, world: World, settings: Settings) -> YieldStop:
        """Return the nearest stop that `frame.lanes` requires. `world.centerline` is the reference path."""
        previous_approaches, self._approaches, stop = self._approaches, [], YieldStop()
        if frame.lanes is None or not frame.lanes.yield_points:
            return stop
        ego_pose = to_local_frame(frame.state[:3], frame.lanes.origin)  # map frame
        if world.centerline is None or len(world.centerline) < 2:
            path = create_arc_path(to_local_frame(frame.destination, frame.state))
        else:
            path = Polyline(world.centerline)
        front_arc = path.project_point(np.zeros(2), 0.0) + settings.vehicle.front
        for point in frame.lanes.yield_points:
            approach = next((item for item in previous_approaches if _is_same_line(item.point, point)), None)
            approach = approach or _Approach(point)
            approach.point = point
            self._approaches.append(approach)
            line_pose = to_local_frame(point.pose, ego_pose)
            line_arc = path.project_point(line_pose, line_pose[HEADING])
            distance, stop_distance = line_arc - front_arc, max(line_arc - front_arc - STOP_MARGIN_M, 0.0)
            if distance < -STOP_LINE_OVERSHOOT_M or stop_distance >= stop.distance + MAX_LINE_SHIFT_M:
                continue
            if math.dist(path.interpolate_poses(line_arc)[:2], line_pose[:2]) > MAX_LINE_OFFSET_M:
                continue
            reason = _decide_approach(approach, distance, ego_pose, world, frame.stamp_ns * 1e-9, settings)
            if reason and stop_distance < stop.distance:
                stop = YieldStop(stop_distance, reason if stop_distance <= CONTROLLED_STOP_DISTANCE_M else "")
        return stop


def _is_same_line(first: YieldPoint, second: YieldPoint) -> bool:
    is_same_type = (first.requires_stop, first.has_sign) == (second.requires_stop, second.has_sign)
    return is_same_type and math.dist(first.pose[:2], second.pose[:2]) < MAX_LINE_SHIFT_M


def _decide_approach(
    approach: _Approach, distance: float, ego_pose: Floats, world: World, time_s: float, settings: Settings
) -> str:
    """Update `approach`, and return why to stop at its line, `distance` m ahead of the front bumper, or ""."""
    point, speed = approach.point, max(float(world.ego[SPEED]), 0.0)
    if point.requires_stop and not approach.has_stopped:
        is_at_rest = speed < STANDSTILL_SPEED_MPS and distance < STOP_ZONE_M
        approach.standstill_start_s = min(approach.standstill_start_s, time_s) if is_at_rest else math.inf
        approach.has_stopped = time_s - approach.standstill_start_s >= settings.behavior.stop_duration
        if not approach.has_stopped:
            approach.is_waiting = True
            return "stop sign"
    # An ego vehicle that has accepted a gap and can no longer stop before the line clears the junction.
    if not approach.is_waiting and compute_braking_distance(speed, settings.gate.firm_deceleration) > distance:
        return ""
    if _has_conflict(point, distance, ego_pose, world, settings):
        approach.conflict_time_s = time_s
    has_conflict = time_s - approach.conflict_time_s < CONFLICT_MEMORY_S
    approach.is_waiting = has_conflict or (point.has_sign and distance > DECISION_DISTANCE_M)
    return "yielding to traffic with priority" if approach.is_waiting else ""


def _has_conflict(point: YieldPoint, distance: float, ego_pose: Floats, world: World, settings: Settings) -> bool:
    """Return whether a vehicle that follows a priority lane at constant speed occupies a conflict when the ego does.

    Arrays are (V, C), for the V matches between a moving object and a lane node.
    """
    obstacles, vehicle, margin_s = world.obstacles, settings.vehicle, settings.behavior.gap_margin
    velocities = obstacles.velocity[:, 0]
    speeds = np.hypot(velocities[:, 0], velocities[:, 1])
    indices = np.flatnonzero((speeds >= MIN_PRIORITY_SPEED_MPS) & (obstacles.kind != Kind.PEDESTRIAN))
    if not len(indices) or not len(point.lane_poses):
        return False
    positions = to_parent_frame(obstacles.pose[indices, 0, :2], ego_pose)
    offsets, nodes = point.lane_tree.query(positions, MATCH_COUNT, distance_upper_bound=MAX_LANE_DISTANCE_M)
    is_near = np.isfinite(offsets)
    indices, nodes = indices[np.nonzero(is_near)[0]], nodes[is_near]
    courses = np.arctan2(velocities[indices, 1], velocities[indices, 0]) + ego_pose[HEADING]
    is_aligned = np.cos(courses - point.lane_poses[nodes, HEADING]) > math.cos(MAX_HEADING_ERROR_RAD)
    indices, distances = indices[is_aligned], point.conflict_distances[nodes[is_aligned]]
    speeds, half_lengths = speeds[indices, None], obstacles.size[indices].max(axis=1, keepdims=True) / 2
    entry_times_s = (distances - half_lengths) / speeds
    exit_times_s = (distances + half_lengths + CONFLICT_LENGTH_M) / speeds

    ego_speed = max(float(world.ego[SPEED]), 0.0)
    max_speed = max(min(world.speed_limit or settings.speed_limit, MAX_CROSSING_SPEED_MPS), ego_speed)
    ego_distances = np.maximum(distance + point.conflict_arcs, 0.0)
    clearing_distances = ego_distances + vehicle.length + np.where(point.is_merge, 0.0, CONFLICT_LENGTH_M)
    ego_entry_times_s, ego_exit_times_s = compute_travel_time(
        np.array([ego_distances, clearing_distances]), ego_speed, ACCELERATION_MPS2, max_speed
    )
    # After a merge, the other vehicle closes in until the ego vehicle has reached its speed.
    merge_speeds = np.minimum(ego_speed + ACCELERATION_MPS2 * ego_exit_times_s, max_speed)
    closing_distances = point.is_merge * compute_braking_distance(
        np.maximum(speeds - merge_speeds, 0), ACCELERATION_MPS2
    )
    is_ego_first = entry_times_s > ego_exit_times_s + closing_distances / speeds + margin_s
    is_other_first = exit_times_s + margin_s < ego_entry_times_s
    return not (is_ego_first | is_other_first).all()
