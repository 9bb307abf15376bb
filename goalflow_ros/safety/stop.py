"""The controlled stop: the minimum-risk maneuver after a fault, or when every candidate is rejected."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.control.stop_controller import simulate_stops
from goalflow_ros.scene import World
from goalflow_ros.scoring.context import create_evaluation_context
from goalflow_ros.validation.context import create_validation_context
from goalflow_ros.validation.limits import collect_limits
from goalflow_ros.validation.speed_constraints import collect_speed_constraints
from goalflow_ros.validation.validator import STOP_RULES, find_violations, require_finite
from goalflow_ros.validation.violations import NO_VIOLATION_STEP

DECELERATION_COUNT: Final = 11  # stops that `gentlest_stop` compares


def controlled_stop(state: Floats, path: Floats | None, deceleration: float, vehicle: VehicleSettings) -> Floats:
    """Return the states (41, 11) that brake from `state` (11,) along `path` (K, >= 2), in the frame of both.

    Without a path, or beyond its end, the ego holds its curvature. The result is not validated.
    """
    return simulate_stops(state, path, np.array([deceleration]), vehicle)[0]


def gentlest_stop(world: World, path: Floats | None, settings: Settings) -> Floats:
    """Return the stop (41, 11) with the lowest deceleration that passes STOP_RULES, else the one with the highest.

    To avoid an exempt contact, the deceleration is raised up to `gate.firm_deceleration`.
    """
    require_finite(world)
    gate, vehicle = settings.gate, settings.vehicle
    decelerations = np.linspace(gate.comfortable_deceleration, vehicle.max_deceleration, DECELERATION_COUNT)
    stops = simulate_stops(world.ego, path, decelerations, vehicle, settings.autoware.brake_jerk_limit)

    evaluation = create_evaluation_context(stops, world, vehicle)
    limits, constraints = collect_limits(world, settings), collect_speed_constraints(world, settings)
    context = create_validation_context(world, settings, evaluation, stops[..., :SPEED], limits, constraints)
    violations = find_violations(context, STOP_RULES)

    is_safe = violations.step == NO_VIOLATION_STEP
    if not is_safe.any():
        return stops[-1]
    is_contact_free = is_safe & (violations.contacts.step == NO_VIOLATION_STEP)
    end = np.argmax(is_contact_free if is_contact_free.any() else is_safe) + 1
    eligible = np.flatnonzero(is_safe[:end] & (decelerations[:end] <= gate.firm_deceleration))
    return stops[eligible[-1] if len(eligible) else np.argmax(is_safe)]
