"""The corridor beside a blockage: where it is, whether it is observed, and whether traffic leaves it free."""

from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import compute_box_corners
from goalflow_ros.maps.local_map import CENTERLINE_BEHIND_M
from goalflow_ros.planning.passing.blockage import BLOCKING_MARGIN_WIDTHS, MANEUVER_LENGTHS
from goalflow_ros.planning.passing.frenet import FrenetFrame, FrenetObjects
from goalflow_ros.planning.passing.road_sections import compute_drivable_mask
from goalflow_ros.scene import World
from goalflow_ros.vehicle.braking import compute_stopping_distance
from goalflow_ros.vehicle.travel_time import compute_travel_time

# Lateral quantities are fractions of the ego's width.
PASSING_CLEARANCE_WIDTHS: Final = (0.4, 0.3, 0.2, 0.12)  # in order of preference
PASSING_OFFSET_WIDTHS: Final = np.linspace(-1.9, 1.9, 77)
VISIBLE_OFFSET_WIDTHS: Final = 0.4  # from the corridor's center to the outer side of a vehicle in it

PASSING_ACCELERATION_MPS2: Final = 1.2
MERGE_DURATION_S, MERGE_TIME_GAP_S = 5.0, 1.0
EXTRAPOLATION_ERROR_PER_M: Final = 0.12  # lateral; behind its start, the path is a straight line even in a curve
ONCOMING_TIME_MARGIN_S: Final = 2.0
ONCOMING_REACTION_TIME_S: Final = 1.0
ONCOMING_HEIGHT_M: Final = 1.2  # the line of sight ends at this height
SIGHT_LINE_COUNT: Final = 4


def find_passing_offsets(
    static: FrenetObjects, world: World, frenet: FrenetFrame, start: float, end: float, settings: Settings
) -> list[float]:
    """Return the offset of the nearest free corridor on each side that has one, the nearest first.

    The drivable area has to be continuous between a corridor and the reference path.
    """
    assert world.road is not None
    vehicle, offsets = settings.vehicle, settings.vehicle.width * PASSING_OFFSET_WIDTHS
    first_arc, last_arc = max(start - vehicle.length, 0.0), end + MANEUVER_LENGTHS * vehicle.length
    is_alongside = np.abs(static.arc[:, 0] - (first_arc + last_arc) / 2) < (
        static.half_length[:, 0] + (last_arc - first_arc) / 2
    )
    alongside = static.select(is_alongside)
    gaps = np.abs(offsets - alongside.offset[:, :1]) - alongside.half_width[:, :1] - vehicle.width / 2
    clearances = gaps.min(axis=0, initial=np.inf)

    edge_offsets = offsets + np.sign(offsets) * vehicle.width * (0.5 + BLOCKING_MARGIN_WIDTHS)
    arcs = np.arange(first_arc, last_arc, vehicle.length / 2)
    is_drivable = np.asarray(compute_drivable_mask(world.road, frenet, arcs, edge_offsets).all(axis=0))
    corridor_offsets = []
    for side_indices in (np.flatnonzero(offsets > 0), np.flatnonzero(offsets < 0)[::-1]):
        indices = side_indices[np.logical_and.accumulate(is_drivable[side_indices])]
        for clearance in PASSING_CLEARANCE_WIDTHS:
            if (is_free := clearances[indices] >= clearance * vehicle.width).any():
                corridor_offsets.append(float(offsets[indices[np.argmax(is_free)]]))
                break
    return sorted(corridor_offsets, key=abs)


def is_corridor_observed(
    frenet: FrenetFrame, offset: float, finish_arc: float, lidar_origin: Floats, world: World, settings: Settings
) -> bool:
    """Return whether an oncoming vehicle that is out of range or occluded could still stop before `finish_arc`."""
    if world.sight is None:
        return True
    speed_limit, deceleration = world.speed_limit or settings.speed_limit, settings.gate.firm_deceleration
    required_arc = finish_arc + compute_stopping_distance(speed_limit, deceleration, ONCOMING_REACTION_TIME_S)
    if world.sight < required_arc or world.screens is None:
        return bool(world.sight >= required_arc)
    outer_offset = offset + np.sign(offset) * VISIBLE_OFFSET_WIDTHS * settings.vehicle.width
    targets = frenet.compute_poses(np.linspace(finish_arc, required_arc, SIGHT_LINE_COUNT), outer_offset)[:, None, :2]
    origin, occluders = lidar_origin[:2], world.screens
    sight_lines = shapely.linestrings(np.concatenate([np.broadcast_to(origin, targets.shape), targets], axis=1))
    outlines = shapely.polygons(compute_box_corners(occluders.pose, occluders.size))
    fractions = np.hypot(*(occluders.pose[:, :2] - origin).T) / np.linalg.norm(targets - origin, axis=2)
    is_tall = occluders.size[:, 2] > lidar_origin[2] + fractions * (ONCOMING_HEIGHT_M - lidar_origin[2])
    return not (is_tall & shapely.intersects(sight_lines[:, None], outlines)).any()


def is_corridor_clear(
    moving: FrenetObjects, offset: float, finish_arc: float, world: World, settings: Settings
) -> bool:
    """Return whether traffic of either direction leaves the corridor free until the ego has reached `finish_arc`."""
    vehicle, speed = settings.vehicle, max(float(world.ego[SPEED]), 0.0)
    max_speed = max(world.speed_limit or settings.speed_limit, speed)
    duration_s = compute_travel_time(finish_arc, speed, PASSING_ACCELERATION_MPS2, max_speed)
    tolerances = EXTRAPOLATION_ERROR_PER_M * np.maximum(-moving.arc[:, :1] - CENTERLINE_BEHIND_M, 0.0)
    gaps = np.abs(moving.offset - offset) - moving.half_width - tolerances
    is_in_corridor = (gaps < vehicle.width / 2).any(axis=1) & (gaps[:, 0] < vehicle.width)
    traffic = moving.select(is_in_corridor)
    speeds, arcs, half_lengths = traffic.speed[:, 0], traffic.arc[:, 0], traffic.half_length[:, 0]
    meets_oncoming = (arcs + half_lengths > 0) & (
        arcs - half_lengths + speeds * (duration_s + ONCOMING_TIME_MARGIN_S) < finish_arc
    )
    closing_distances = np.maximum(speeds - speed, 0.0) * MERGE_DURATION_S + speeds * MERGE_TIME_GAP_S
    has_rear_conflict = (arcs - half_lengths < vehicle.front) & (
        arcs + half_lengths + closing_distances > -vehicle.rear
    )
    return not np.where(speeds < 0, meets_oncoming, has_rear_conflict).any()
