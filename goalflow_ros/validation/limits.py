"""The validator's settings and the values derived from the ego state, as a tuple that Numba kernels accept."""

import math
from typing import Final, NamedTuple

from goalflow_ros.common.state import ACCELERATION, SPEED, STEERING, STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.scene import World
from goalflow_ros.vehicle.bicycle_model import compute_curvature
from goalflow_ros.vehicle.braking import compute_stopping_distance

BRAKE_LAG_S: Final = 0.15  # from zero to full deceleration
NOMINAL_CYCLE_PERIOD_S, NOMINAL_ACTUATOR_LAG_S = 0.1, 0.2  # the delays that `gate.reaction_time` includes


class ValidationLimits(NamedTuple):
    """A field without a comment is the `gate` or `vehicle` setting of the same name."""

    horizon_steps: int  # `gate.horizon`
    reaction_steps: int  # `compute_reaction_time`, rounded up
    sensor_range: float  # m from the front bumper
    current_curvature: float  # 1/m, of the ego's steering angle
    stopping_distance: float  # m, from the ego state at `max_deceleration`
    same_direction_cosine: float  # of `gate.same_direction_degrees`
    lead_deceleration: float
    clearance: float
    clearance_per_speed: float
    clearance_growth: float
    vulnerable_clearance: float
    clearance_tolerance: float
    side_overlap_tolerance: float
    standoff: float
    max_lateral_acceleration: float
    max_steering_rate: float
    wheelbase: float
    max_steering: float
    max_acceleration: float
    max_deceleration: float


def compute_reaction_time(settings: Settings) -> float:
    """Return `gate.reaction_time` plus the excess of the configured cycle period and actuator lag over the nominal."""
    cycle_delay = max(settings.inputs.cycle_period - NOMINAL_CYCLE_PERIOD_S, 0.0)
    actuator_delay = max(settings.follower.lag - NOMINAL_ACTUATOR_LAG_S, 0.0)
    return settings.gate.reaction_time + cycle_delay + actuator_delay


def collect_limits(world: World, settings: Settings) -> ValidationLimits:
    gate, vehicle = settings.gate, settings.vehicle
    speed, acceleration = float(world.ego[SPEED]), float(world.ego[ACCELERATION])
    remaining_brake_lag = BRAKE_LAG_S * min(max(1 + acceleration / vehicle.max_deceleration, 0.0), 1.0)
    return ValidationLimits(
        horizon_steps=round(gate.horizon / STEP_S),
        reaction_steps=math.ceil(compute_reaction_time(settings) / STEP_S - 1e-9),
        sensor_range=math.inf if world.sight is None else float(world.sight) - vehicle.front,
        current_curvature=compute_curvature(world.ego[STEERING], vehicle.wheelbase),
        stopping_distance=compute_stopping_distance(speed, vehicle.max_deceleration, remaining_brake_lag),
        same_direction_cosine=math.cos(math.radians(gate.same_direction_degrees)),
        lead_deceleration=gate.lead_deceleration,
        clearance=gate.clearance,
        clearance_per_speed=gate.clearance_per_speed,
        clearance_growth=gate.clearance_growth,
        vulnerable_clearance=gate.vulnerable_clearance,
        clearance_tolerance=gate.clearance_tolerance,
        side_overlap_tolerance=gate.side_overlap_tolerance,
        standoff=gate.standoff,
        max_lateral_acceleration=gate.max_lateral_acceleration,
        max_steering_rate=gate.max_steering_rate,
        wheelbase=vehicle.wheelbase,
        max_steering=vehicle.max_steering,
        max_acceleration=vehicle.max_acceleration,
        max_deceleration=vehicle.max_deceleration,
    )
