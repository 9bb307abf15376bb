"""Path-velocity decomposition: a rollout that is too fast is tracked again along its path, under a speed envelope."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import HEADING, SPEED, STATE_COUNT, STEP_S, YAW_RATE, Floats, Integers, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import ACTUATOR_LIMIT_FRACTION, SpeedEnvelopes
from goalflow_ros.control.scaled_tracker import simulate_scaled_tracking
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.speed_constraints import (
    MAX_OCCLUDER_CLEARANCE_M,
    SpeedConstraints,
    compute_approach_speeds,
    compute_arc_lengths,
    compute_occlusion_limits,
)

CONSTRAINT_NAMES: Final = ("speed_limit", "occlusion", "cornering", "sight", "stop_point")
OCCLUSION_LEAD_DISTANCE_M: Final = 5.0  # the passing speed is reached this far ahead of an occluder
NEAR_TERM_STEP_COUNT: Final = 11
LIMIT_UTILIZATION: Final = 0.9  # fraction of the sensor range and of the lateral acceleration limit that is used


@dataclass(frozen=True)
class Retiming:
    lost_fractions: Floats  # (N,) of each rollout's original length
    speed_losses: Floats  # (N,) the largest within the first NEAR_TERM_STEP_COUNT states, m/s
    constraint_indices: Integers  # (N,) of the most exceeded of CONSTRAINT_NAMES, or -1


def retime_rollouts(
    states: Floats, reference: Floats, constraints: SpeedConstraints, limits: ValidationLimits, settings: Settings
) -> Retiming:
    """Replace in place those `states` (N, 41, 11), rollouts of `reference` (N, 41, 3), that exceed a constraint.

    Their rows of `reference` are retimed in place too, so that the tracking error remains a lateral distance.
    """
    arc_lengths, soft_limits, hard_limits, constraint_indices = _compute_envelopes(states, constraints, limits)
    original_speeds, selected = states[..., SPEED].copy(), np.flatnonzero(constraint_indices >= 0)
    if len(selected):
        envelopes = SpeedEnvelopes(
            arc_lengths[selected], soft_limits[selected], hard_limits[selected], constraints.comfortable_deceleration
        )
        states[selected] = simulate_scaled_tracking(reference[selected], states[0, 0], settings, envelopes)
        _retime_references(reference, arc_lengths, states, selected)
    losses = original_speeds - states[..., SPEED]
    lost_fractions = losses.sum(axis=1) / np.maximum(original_speeds.sum(axis=1), 1e-9)
    return Retiming(lost_fractions, losses[:, :NEAR_TERM_STEP_COUNT].max(axis=1), constraint_indices)


@jit_compile
def _retime_references(reference: Floats, original_arc_lengths: Floats, states: Floats, selected: Integers) -> None:
    """Move each selected reference pose to the time at which the original rollout had the retimed arc length."""
    for n in selected:
        original, arc_lengths, i = reference[n].copy(), compute_arc_lengths(states[n]), 0
        for k in range(1, STATE_COUNT):
            while i < k - 1 and original_arc_lengths[n, i + 1] <= arc_lengths[k]:
                i += 1
            step_length = max(original_arc_lengths[n, i + 1] - original_arc_lengths[n, i], 1e-9)
            fraction = min((arc_lengths[k] - original_arc_lengths[n, i]) / step_length, 1.0)
            for column in (X, Y):
                reference[n, k, column] = (1 - fraction) * original[i, column] + fraction * original[i + 1, column]
            reference[n, k, HEADING] = original[i, HEADING]


@jit_compile
def _compute_envelopes(
    states: Floats, constraints: SpeedConstraints, limits: ValidationLimits
) -> tuple[Floats, Floats, Floats, Integers]:
    """Return the three arrays (N, 41) of `SpeedEnvelopes` and the most exceeded constraint (N,) of each rollout."""
    count, deceleration = len(states), constraints.approach_deceleration
    batch_arc_lengths, soft_limits, hard_limits = (
        np.empty((count, STATE_COUNT)),
        np.empty((count, STATE_COUNT)),
        np.empty((count, STATE_COUNT)),
    )
    constraint_indices = np.full(count, -1)
    speed_limit = min(constraints.speed_limit, ACTUATOR_LIMIT_FRACTION * constraints.max_speed)
    range_limited_speed = _compute_range_limited_speed(limits)
    cornering_limits = np.empty(STATE_COUNT)
    for n in range(count):
        arc_lengths = compute_arc_lengths(states[n])
        for k in range(STATE_COUNT):
            curvature = abs(states[n, k, YAW_RATE]) / max(states[n, k, SPEED], 0.1)
            cornering_limit = math.sqrt(LIMIT_UTILIZATION * limits.max_lateral_acceleration / curvature)
            cornering_limits[k] = cornering_limit if cornering_limit < speed_limit else math.inf
        occlusion_limits = compute_occlusion_limits(states[n], arc_lengths, constraints, MAX_OCCLUDER_CLEARANCE_M)
        occlusion_speeds = compute_approach_speeds(
            occlusion_limits, arc_lengths, deceleration, OCCLUSION_LEAD_DISTANCE_M
        )
        cornering_speeds = compute_approach_speeds(cornering_limits, arc_lengths, deceleration, 0.0)
        max_excess = 0.0
        for k in range(STATE_COUNT):
            squared_stop_speed = 2 * constraints.stop_deceleration * (constraints.stop_distance - arc_lengths[k])
            batch_arc_lengths[n, k] = arc_lengths[k]
            soft_limits[n, k] = min(speed_limit, occlusion_speeds[k], cornering_speeds[k]) ** 2
            hard_limits[n, k] = min(range_limited_speed**2, squared_stop_speed, constraints.max_speed**2)
            stop_speed = math.sqrt(max(squared_stop_speed, 0.0))
            speeds = speed_limit, occlusion_speeds[k], cornering_speeds[k], range_limited_speed, stop_speed
            for index in range(len(speeds)):
                if states[n, k, SPEED] - speeds[index] > max_excess:
                    max_excess, constraint_indices[n] = states[n, k, SPEED] - speeds[index], index
    return batch_arc_lengths, soft_limits, hard_limits, constraint_indices


@jit_compile
def _compute_range_limited_speed(limits: ValidationLimits) -> float:
    """Return the speed whose stopping distance, reaction time included, is LIMIT_UTILIZATION of the sensor range."""
    reaction_term = limits.max_deceleration * limits.reaction_steps * STEP_S
    distance = LIMIT_UTILIZATION * max(limits.sensor_range, 0.0)
    return math.sqrt(reaction_term**2 + 2 * limits.max_deceleration * distance) - reaction_term
