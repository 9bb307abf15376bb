"""Finds the static objects that block the reference path."""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import Bools
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.planning.passing.frenet import FrenetObjects
from goalflow_ros.planning.passing.lane_occupancy import MIN_VEHICLE_WIDTHS, compute_lookahead
from goalflow_ros.scene import Kind, World

# Lateral quantities are fractions of the ego's width, and longitudinal ones multiples of its length.
BLOCKING_MARGIN_WIDTHS: Final = 0.08  # an object this near to the ego's corridor blocks it
MANEUVER_LENGTHS: Final = 3.0  # of the return to the lane; objects within twice this form one blockage
PERSON_OFFSET_WIDTHS: Final = 0.75  # a person this near to the path is in the lane
TRAFFIC_OFFSET_WIDTHS, TRAFFIC_DISTANCE_M = 3.0, 40.0  # from the path, and beyond the blockage
MIN_ROW_LENGTHS: Final = 1.1  # between the starts of two wide objects that are separate vehicles


class Blockage(NamedTuple):
    start_arc: float  # m
    end_arc: float  # m
    is_vehicle_row: bool


def find_blockage(static: FrenetObjects, world: World, vehicle: VehicleSettings) -> Blockage | None:
    """Return the first group of `static` objects in the ego's corridor. None if there is none or it is a person."""
    starts, ends = static.arc[:, 0] - static.half_length[:, 0], static.arc[:, 0] + static.half_length[:, 0]
    gaps = np.abs(static.offset[:, 0]) - static.half_width[:, 0] - vehicle.width / 2
    indices = np.flatnonzero((gaps < BLOCKING_MARGIN_WIDTHS * vehicle.width) & (ends > vehicle.center))
    indices = indices[np.argsort(starts[indices])]
    if len(indices) == 0 or starts[indices[0]] > compute_lookahead(world, vehicle):
        return None
    running_ends = np.maximum.accumulate(ends[indices])
    is_separate = starts[indices[1:]] - running_ends[:-1] > 2 * MANEUVER_LENGTHS * vehicle.length
    indices = indices[: int(np.argmax(np.r_[is_separate, True])) + 1]
    if _compute_person_mask(static, world)[indices].all():
        return None
    wide_starts = starts[indices[2 * static.half_width[indices, 0] > MIN_VEHICLE_WIDTHS * vehicle.width]]
    is_vehicle_row = len(wide_starts) > 1 and wide_starts[-1] - wide_starts[0] > MIN_ROW_LENGTHS * vehicle.length
    start_arc = float(starts[indices[0]])
    occluded_length = vehicle.length if start_arc > vehicle.front else 0.0  # only the rear of a vehicle may be visible
    return Blockage(start_arc, max(float(ends[indices].max()), start_arc + occluded_length), bool(is_vehicle_row))


def has_traffic(moving: FrenetObjects, blockage: Blockage, max_speed: float, vehicle: VehicleSettings) -> bool:
    """Return whether vehicles drive in the path's direction below `max_speed`, beside or beyond `blockage`."""
    speeds, arcs = moving.speed[:, 0], moving.arc[:, 0]
    is_slow = (speeds > np.abs(moving.lateral_speed[:, 0])) & (speeds < max_speed)
    is_near = (arcs > 0) & (arcs < blockage.end_arc + TRAFFIC_DISTANCE_M)
    is_near &= np.abs(moving.offset[:, 0]) < TRAFFIC_OFFSET_WIDTHS * vehicle.width
    return bool((is_slow & is_near & (2 * moving.half_width[:, 0] > MIN_VEHICLE_WIDTHS * vehicle.width)).any())


def has_person_ahead(objects: FrenetObjects, blockage: Blockage, world: World, vehicle: VehicleSettings) -> bool:
    """Return whether a person is in the lane or enters it, beyond the rear of `blockage` and before the return ends."""
    arcs, finish_arc = objects.arc[:, 0], blockage.end_arc + MANEUVER_LENGTHS * vehicle.length
    is_in_lane = (np.abs(objects.offset) < PERSON_OFFSET_WIDTHS * vehicle.width).any(axis=1)
    is_ahead = (arcs > blockage.start_arc + vehicle.length / 2) & (arcs < finish_arc)
    return bool((_compute_person_mask(objects, world) & is_in_lane & is_ahead).any())


def _compute_person_mask(objects: FrenetObjects, world: World) -> Bools:
    return np.asarray((objects.object_type == Kind.PEDESTRIAN) | np.isin(objects.id, world.person_sized_ids))
