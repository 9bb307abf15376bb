"""Scripted objects on the ego route: static lane obstructions and crossing pedestrians."""

from dataclasses import replace

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, SPEED, Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame, to_parent_frame
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.simulation.road.scenery import SHOULDER_PROPS
from goalflow_ros.simulation.road.town import Town
from goalflow_ros.vehicle.braking import compute_braking_distance

FIRST_OBSTRUCTION_ID, FIRST_PEDESTRIAN_ID = 200_000, 300_000
CURB_SEARCH_RANGE_M = 25.0  # to either side of the route
# A pedestrian starts to cross only if the ego can stop with this reaction time and deceleration.
REACTION_TIME_S = 1.5
COMFORTABLE_DECELERATION_MPS2 = 2.5
VEHICLE_CLEARANCE_M = 0.5  # a pedestrian waits if its next position is within this distance of a vehicle
VEHICLE_SEARCH_RANGE_M = 6.0


def generate_lane_obstructions(
    town: Town, route: Polyline, candidate_arcs: Floats, is_traffic_free: bool, rng: np.random.Generator
) -> Boxes:
    """Return rows of parked vehicles, barriers or cones that protrude into the ego lane.

    The rows start at a random subset of `candidate_arcs` (K,), in m along `route`. Unless `is_traffic_free`, they
    leave enough clearance to pass while a truck occupies the adjacent lane.
    """
    draws = rng.random(len(candidate_arcs))
    probability = 0.7 if is_traffic_free else rng.choice([0.0, 0.2, 0.5])
    rows = []  # x, y, heading, length, width, height, object type
    for arc in candidate_arcs[draws < probability]:
        right_curb, left_curb = _find_curb_offsets(town, route.interpolate_poses(arc))
        side = 1 if left_curb < -right_curb else -1
        lane_half_width = min(left_curb, -right_curb) - town.shoulder_width
        if lane_half_width > 2.2 or left_curb - right_curb < 4 * lane_half_width + 2 * town.shoulder_width - 0.5:
            continue  # the route is not in the outer lane of a road with several lanes
        prop = SHOULDER_PROPS[rng.choice(3, p=[0.7, 0.15, 0.15])]
        offset_range = (-0.2, 1.3) if is_traffic_free else (min(4.5 - 2 * lane_half_width, 1.7), 1.7)
        inner_offset = rng.uniform(*offset_range)  # from the route to the nearer side of the row
        for _ in range(rng.integers(1, 4)):
            size = rng.uniform(prop.min_size_m, prop.max_size_m)
            lateral_offset = side * (inner_offset + size[1] / 2 + rng.uniform(0, 0.2))
            local_pose = np.array([0.0, lateral_offset, rng.normal(0, 0.015)])
            rows.append(np.r_[to_parent_frame(local_pose, route.interpolate_poses(arc)), size, prop.object_type])
            arc += size[0] + rng.uniform(1, 3)
    table = np.reshape(rows, (-1, 7))
    ids = FIRST_OBSTRUCTION_ID + np.arange(len(table))
    return Boxes(ids, table[:, 6].astype(np.int64), table[:, 3:6], table[:, :3], np.zeros((len(table), 2)))


class CrossingPedestrians:
    """Pedestrians who wait at the curb at a random subset of `candidate_arcs` (K,), and cross as the ego approaches."""

    def __init__(self, town: Town, route: Polyline, candidate_arcs: Floats, rng: np.random.Generator) -> None:
        draws = rng.random(len(candidate_arcs))
        self._arcs = candidate_arcs[draws < (0.0 if town.is_highway else rng.choice([0.0, 0.15, 0.3]))]
        count, poses = len(self._arcs), route.interpolate_poses(self._arcs)
        right_curbs, left_curbs = np.reshape([_find_curb_offsets(town, pose) for pose in poses], (-1, 2)).T
        starts_left = (left_curbs < -right_curbs) == (rng.random(count) < 0.7)  # 70% start at the nearer curb
        self._route_distances = np.where(starts_left, left_curbs, -right_curbs) + 0.8
        self._remaining_distances = left_curbs - right_curbs + 2.0
        self._speeds = rng.uniform(1.0, 2.0, count)
        self._lead_times_s = rng.uniform(-1.0, 2.0, count)  # by which each reaches the route before the ego
        self._has_started = np.zeros(count, bool)
        poses[:, HEADING] += np.where(starts_left, -1, 1) * np.pi / 2
        sizes = rng.uniform([0.4, 0.5, 1.3], [0.6, 0.7, 1.9], (count, 3))
        ids, object_types = FIRST_PEDESTRIAN_ID + np.arange(count), np.full(count, Kind.PEDESTRIAN)
        start_poses = advance_poses(poses, -self._route_distances)
        self._boxes = Boxes(ids, object_types, sizes, start_poses, np.zeros((count, 2)))

    def step(self, bumper_arc: float, ego_state: Floats, vehicles: Boxes, time_step_s: float) -> Boxes:
        """Advance by `time_step_s` and return the pedestrians. `vehicles` includes the ego."""
        gaps, ego_speed = self._arcs - bumper_arc, ego_state[SPEED]
        is_triggered = gaps < ego_speed * (self._route_distances / self._speeds + self._lead_times_s)
        min_gap = 3 + REACTION_TIME_S * ego_speed + compute_braking_distance(ego_speed, COMFORTABLE_DECELERATION_MPS2)
        self._has_started |= is_triggered & (gaps > min_gap)
        is_walking = self._has_started & (self._remaining_distances > 0)
        for index in np.flatnonzero(is_walking):
            is_walking[index] = not _is_blocked(self._boxes.pose[index], vehicles)
        distances = is_walking * self._speeds * time_step_s
        self._remaining_distances -= distances
        poses = advance_poses(self._boxes.pose, distances)
        self._boxes = replace(self._boxes, pose=poses, velocity=(poses - self._boxes.pose)[:, :2] / time_step_s)
        return self._boxes


def _is_blocked(pedestrian_pose: Floats, vehicles: Boxes) -> bool:
    next_position = advance_poses(pedestrian_pose, VEHICLE_CLEARANCE_M)[:2]
    nearby = vehicles.select_within(next_position, VEHICLE_SEARCH_RANGE_M)
    return any(
        (np.abs(to_local_frame(next_position, pose)) < size[:2] / 2 + VEHICLE_CLEARANCE_M).all()
        for pose, size in zip(nearby.pose, nearby.size, strict=True)
    )


def _find_curb_offsets(town: Town, pose: Floats) -> Floats:
    """Return the lateral offsets (2,) in m of the right and the left curb from `pose` (3,). Left is positive."""
    offsets = np.arange(-CURB_SEARCH_RANGE_M, CURB_SEARCH_RANGE_M + 0.05, 0.1)
    is_off_road = ~shapely.contains_xy(town.road, *to_parent_frame(np.c_[0 * offsets, offsets], pose).T)
    right_curb = offsets[is_off_road & (offsets < 0)].max(initial=-CURB_SEARCH_RANGE_M)
    left_curb = offsets[is_off_road & (offsets > 0)].min(initial=CURB_SEARCH_RANGE_M)
    return np.array([right_curb, left_curb])
