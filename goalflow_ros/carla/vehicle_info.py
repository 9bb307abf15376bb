"""Computes the vehicle geometry parameters from the bridge's description of the ego."""

from typing import Any

import numpy as np

from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.inputs.decoders.environment import read_shape_size
from goalflow_ros.inputs.decoders.primitives import require_finite
from goalflow_ros.inputs.errors import InvalidMessageError

AXLE_TOLERANCE_M = 0.3  # wheels within this longitudinal distance belong to one axle


def compute_vehicle_parameters(vehicle_info: Any, ego_object: Any | None, vehicle: VehicleSettings) -> dict[str, float]:
    """Return parameter values from a CarlaEgoVehicleInfo and the ego's derived_object_msgs/Object.

    If `ego_object` is None, the dimensions are those of `vehicle`.
    """
    wheel_x = require_finite([wheel.position.x for wheel in vehicle_info.wheels], "wheels[].position.x")
    if len(wheel_x) < 2 or np.ptp(wheel_x) < 2 * AXLE_TOLERANCE_M or not wheel_x.min() < 0 < wheel_x.max():
        raise InvalidMessageError(
            f"wheels[].position.x is {wheel_x.round(2).tolist()}; expected one axle ahead of the origin and one behind"
        )
    rear_axle_x = wheel_x[wheel_x < wheel_x.min() + AXLE_TOLERANCE_M].mean()
    front_axle_x = wheel_x[wheel_x > wheel_x.max() - AXLE_TOLERANCE_M].mean()
    length, width, height = (
        read_shape_size(ego_object) if ego_object else (vehicle.length, vehicle.width, vehicle.height)
    )
    parameters = {
        "inputs.base.x": -rear_axle_x,
        "vehicle.wheelbase": front_axle_x - rear_axle_x,
        "vehicle.max_steering": max(wheel.max_steer_angle for wheel in vehicle_info.wheels),
        "vehicle.front": length / 2 - rear_axle_x,
        "vehicle.rear": max(length / 2 + rear_axle_x, 0.0),
        "vehicle.width": width,
        "vehicle.height": height,
    }
    return {key: round(float(value), 4) for key, value in parameters.items()}
