"""Object tokens: engineered features of the objects nearest to the reference path, at about unit magnitude."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.prediction.path_conflicts import (
    ARC_LENGTH,
    CONFLICT_END,
    CONFLICT_START,
    ENTRY_TIME,
    ENTRY_VELOCITY,
    EXIT_TIME,
    HALF_LENGTH,
    HALF_WIDTH,
    LATERAL_OFFSET,
    LATERAL_VELOCITY,
    LONGITUDINAL_VELOCITY,
    MAX_STATIC_SPEED_MPS,
)

CORRIDOR_MARGIN_M: Final = 0.2  # between the ego vehicle and each side of its corridor
MAX_STATIC_TOKEN_COUNT: Final = 4  # a wall across the path consists of many boxes, of which the nearest suffice
TOKEN_COUNT: Final = 14
TOKEN_SIZE: Final = 21
HAS_CONFLICT: Final = 14  # the column that is 1 if the object enters the corridor
MIRRORED_COLUMNS: Final = np.s_[1:4]  # the columns that change sign in a mirror image about the path


def encode_objects(conflicts: Floats, ego_speed: float, vehicle: VehicleSettings) -> Floats:
    """Return tokens (14, 21) for the result (M, 11) of `compute_path_conflicts`. Column 0 is 1 for a valid token."""
    has_conflict = np.isfinite(conflicts[:, ENTRY_TIME])
    is_dynamic = np.hypot(*conflicts[:, [LONGITUDINAL_VELOCITY, LATERAL_VELOCITY]].T) > MAX_STATIC_SPEED_MPS
    indices = _select_objects(conflicts, has_conflict, is_dynamic, ego_speed)
    columns, has_conflict, is_dynamic = conflicts[indices].T, has_conflict[indices], is_dynamic[indices]

    offset, half_length, half_width = columns[LATERAL_OFFSET], columns[HALF_LENGTH], columns[HALF_WIDTH]
    velocity, entry_velocity = columns[LONGITUDINAL_VELOCITY], columns[ENTRY_VELOCITY]
    entry_time = np.where(has_conflict, columns[ENTRY_TIME], 0.0)
    current_conflict_start = columns[CONFLICT_START] - np.maximum(entry_velocity, 0) * entry_time
    gap = np.where(has_conflict, current_conflict_start, columns[ARC_LENGTH] - half_length) - vehicle.front
    clamped_gap, closing_speed = np.maximum(gap, 0.5), np.maximum(ego_speed - np.maximum(velocity, 0), 0)
    # How far the ego vehicle is past the conflict at the entry time, if it accelerates at 1 m/s^2.
    pass_first_margin = ego_speed * entry_time + entry_time**2 / 2 - columns[CONFLICT_END]
    features = [
        np.ones(len(indices)),
        _clip(offset, -4, 4) / 2,
        offset / 15,
        _clip(columns[LATERAL_VELOCITY], -6, 6) / 2,
        _clip(np.abs(offset) - half_width - vehicle.width / 2 - CORRIDOR_MARGIN_M, -1.5, 1.5),
        np.minimum(half_length, 5) / 2,
        np.minimum(half_width, 5),
        is_dynamic,
        velocity / 8,
        _clip(velocity - ego_speed, -8, 8) / 3,
        gap / 25,
        _clip(gap, -8, 12) / 5,
        np.minimum((3 + ego_speed) / clamped_gap, 3) * (gap > -4),  # inverse headway
        np.minimum(closing_speed**2 / (2 * clamped_gap), 6) / 2 * (gap > 0),  # required deceleration
        has_conflict,
        entry_time / 2,
        np.minimum(entry_time, 1),
        columns[EXIT_TIME] / 3,
        entry_velocity / 8,
        has_conflict * (columns[CONFLICT_START] - vehicle.front) / 25,
        has_conflict * _clip(pass_first_margin, -30, 30) / 10,
    ]
    tokens = np.zeros((TOKEN_COUNT, TOKEN_SIZE), np.float32)
    tokens[: len(indices)] = np.array(features).T
    return tokens


def _select_objects(conflicts: Floats, has_conflict: Bools, is_dynamic: Bools, ego_speed: float) -> Integers:
    """Return up to TOKEN_COUNT indices: static conflicts, dynamic conflicts, then other dynamic objects by distance."""
    static_indices = np.flatnonzero(has_conflict & ~is_dynamic)
    static_indices = static_indices[np.argsort(conflicts[static_indices, CONFLICT_START])[:MAX_STATIC_TOKEN_COUNT]]
    distances = np.hypot(conflicts[:, ARC_LENGTH] - ego_speed, 2 * conflicts[:, LATERAL_OFFSET])
    dynamic_indices = np.flatnonzero(is_dynamic)[np.argsort((distances - 1000 * has_conflict)[is_dynamic])]
    return np.concatenate([static_indices, dynamic_indices])[:TOKEN_COUNT]


def _clip(values: Floats, minimum: float, maximum: float) -> Floats:
    """Equal to `np.clip`, whose overhead is several times as large."""
    return np.minimum(np.maximum(values, minimum), maximum)
