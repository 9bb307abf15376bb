"""Adapts the settings to Autoware: the vehicle from its vehicle_info file, and the limits of its follower."""

import math
from pathlib import Path
from typing import Final

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import read_parameter_file
from goalflow_ros.config.updates import apply_changes

VEHICLE_INFO_KEYS: Final = (
    *("wheel_base", "wheel_tread", "front_overhang", "rear_overhang", "left_overhang", "right_overhang"),
    *("vehicle_height", "max_steer_angle"),
)
MAX_ACCELERATION_MPS2: Final = 3.0  # of Autoware's follower
NOMINAL_REACTION_TIME_S: Final = Settings().gate.reaction_time


def apply_vehicle_info(settings: Settings) -> Settings:
    """Return `settings` with the vehicle of `autoware.vehicle_info_file`, if that is set."""
    if not settings.autoware.vehicle_info_file:
        return settings
    path = Path(settings.autoware.vehicle_info_file).expanduser()
    info = _read_vehicle_info(path)
    dimensions = {
        "vehicle.wheelbase": info["wheel_base"],
        "vehicle.front": info["wheel_base"] + info["front_overhang"],
        "vehicle.rear": info["rear_overhang"],
        # The planner's footprint is symmetric.
        "vehicle.width": info["wheel_tread"] + 2 * max(info["left_overhang"], info["right_overhang"]),
        "vehicle.height": info["vehicle_height"],
        "vehicle.max_steering": info["max_steer_angle"],
    }
    try:
        return apply_changes(settings, dimensions)
    except GoalflowError as error:
        raise GoalflowError(f"{path}: {error}") from None


def apply_follower_limits(settings: Settings) -> Settings:
    """With `autoware.enabled`, return `settings` with no more braking and acceleration than the follower delivers."""
    if not settings.autoware.enabled:
        return settings
    acceleration = min(settings.vehicle.max_acceleration, MAX_ACCELERATION_MPS2)
    deceleration = min(settings.vehicle.max_deceleration, settings.autoware.max_deceleration)
    # A linear ramp from full acceleration to full braking loses as much speed as a step after half its duration.
    ramp_delay_s = (acceleration + deceleration) / settings.autoware.max_brake_jerk / 2
    limits = {
        "vehicle.max_acceleration": acceleration,
        "vehicle.max_deceleration": deceleration,
        "gate.reaction_time": max(settings.gate.reaction_time, round(NOMINAL_REACTION_TIME_S + ramp_delay_s, 3)),
    }
    return apply_changes(settings, limits)


def _read_vehicle_info(path: Path) -> dict[str, float]:
    """Return the value of each of VEHICLE_INFO_KEYS, in m or rad."""
    texts = read_parameter_file(path)
    values: dict[str, float] = {}
    for key in VEHICLE_INFO_KEYS:
        if key not in texts:
            raise GoalflowError(f"{path} has no '{key}'; autoware.vehicle_info_file must be a vehicle_info.param.yaml")
        try:
            values[key] = float(texts[key])
        except (TypeError, ValueError):
            values[key] = math.nan
        if not 0 <= values[key] < math.inf:
            raise GoalflowError(f"{path}: '{key}' is '{texts[key]}'; expected a number of at least 0")
    return values
