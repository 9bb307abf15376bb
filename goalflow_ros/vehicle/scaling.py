"""Kinematic similarity: lengths, speeds and accelerations are multiplied by a scale. Times and angles are unchanged."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import ACCELERATION, LATERAL_ACCELERATION, LATERAL_SPEED, SPEED, Floats, X, Y
from goalflow_ros.config.vehicle import VehicleSettings

LINEAR_STATE_COLUMNS: Final = [X, Y, SPEED, LATERAL_SPEED, ACCELERATION, LATERAL_ACCELERATION]
LINEAR_VEHICLE_FIELDS: Final = (
    "wheelbase",
    "front",
    "rear",
    "width",
    "max_speed",
    "max_acceleration",
    "max_deceleration",
)


def scale_positions(rows: Floats, scale: float) -> Floats:
    """Return `rows` (..., 3) with x and y scaled. The last column, a heading or a height, is unchanged."""
    return rows * np.array([scale, scale, 1.0], rows.dtype)


def scale_states(states: Floats, scale: float) -> Floats:
    """Return a scaled copy of `states` (..., 11)."""
    scaled_states = states.copy()
    scaled_states[..., LINEAR_STATE_COLUMNS] *= scale
    return scaled_states


def scale_vehicle(vehicle: VehicleSettings, scale: float) -> VehicleSettings:
    """Return `vehicle` with its footprint and its limits scaled. The result may exceed the ranges of the settings."""
    return vehicle.model_copy(update={name: getattr(vehicle, name) * scale for name in LINEAR_VEHICLE_FIELDS})
