"""The planner's tracker: simulates the states in which the ego follows a plan.

The speed follows NAVSIM's proportional law, under a speed governor. The steering is a finite-horizon linear-quadratic
regulator (LQR) over the whole plan, whose state is the lateral error, the heading error and the curvature. NAVSIM's
lateral controller optimizes a single instant 1 s ahead instead, which gives large errors in tight turns.
"""

import math
from typing import Final, Literal, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    LATERAL_ACCELERATION,
    POSE_COUNT,
    POSE_INTERVAL_S,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STEERING,
    STEP_S,
    YAW_RATE,
    Floats,
    X,
    Y,
)
from goalflow_ros.config import Settings
from goalflow_ros.geometry.collision import wrap_scalar_angle
from goalflow_ros.scoring.pdm_simulator import ACCELERATION_LAG_GAIN, SPEED_GAIN, STEPS_PER_POSE
from goalflow_ros.vehicle.kernels import compute_curvature, compute_steering_angle, integrate_pose

TrackerName = Literal["navsim", "planner"]  # NAVSIM's simulator, or this module

SPEED_PREVIEW_S: Final = 1.05  # the target is the plan's speed this much later, as in NAVSIM
BANDWIDTH_RADPS: Final = 2.0  # lateral oscillations of a plan above this frequency are attenuated
MIN_WAVELENGTH_M: Final = 1.7  # at low speed, this length limits the bandwidth instead
MIN_BANDWIDTH_SPEED_MPS: Final = 1.0  # lower bound of the speed that converts that length to a frequency
HEADING_ERROR_LENGTH_M: Final = 2.0  # a heading error costs as much as the lateral error it causes over this length
LQR_STATE_COUNT: Final = STATE_COUNT + 12  # the extra states keep terminal effects out of the 4 s horizon
ACTUATOR_LIMIT_FRACTION: Final = 0.99  # the tracker saturates slightly below the limits that the validator enforces
ACCELERATION_LAG_S: Final = STEP_S * (1 / ACCELERATION_LAG_GAIN - 1)  # time constant of the acceleration
GOVERNOR_TIME_CONSTANT_S: Final = 0.5
MAX_SOFT_BRAKING_STEP_MPS2: Final = 1.0  # between command and acceleration; limits a soft limit's jerk to 3.3 m/s^3
COS, SIN = 3, 4  # columns of a sampled path, after X, Y and HEADING
LATERAL_GAIN, HEADING_GAIN, CURVATURE_GAIN, FEEDFORWARD = range(4)  # columns of the LQR gains


class ActuatorLimits(NamedTuple):
    max_acceleration: float  # m/s^2
    max_deceleration: float  # m/s^2
    max_steering: float  # rad
    max_steering_rate: float  # rad/s


class SpeedEnvelopes(NamedTuple):
    """Squared speed limits in m^2/s^2 by arc length. Squares interpolate exactly under a constant deceleration."""

    arc_lengths: Floats  # (N, K) ascending, m
    soft_limits: Floats  # (N, K)
    hard_limits: Floats  # (N, K) negative past a stop point
    soft_deceleration: float  # m/s^2, the maximum that a soft limit causes


NO_ENVELOPES: Final = SpeedEnvelopes(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, 0)), 0.0)


def allow_full_braking(settings: Settings) -> Settings:
    """Return settings whose tracker brakes at up to `vehicle.max_deceleration`, for use without a controlled stop."""
    gate = settings.gate.model_copy(update={"firm_deceleration": settings.vehicle.max_deceleration})
    return settings.model_copy(update={"gate": gate})


def simulate_lqr_tracking(
    reference: Floats, ego: Floats, settings: Settings, envelopes: SpeedEnvelopes = NO_ENVELOPES
) -> Floats:
    """Return the states (N, 41, 11) that track the poses `reference` (N, 41, 3) from `ego` (11,), in their frame.

    The states respect the actuator limits and never reverse.
    """
    gate, vehicle = settings.gate, settings.vehicle
    limits = ActuatorLimits(
        max_acceleration=ACTUATOR_LIMIT_FRACTION * vehicle.max_acceleration,
        max_deceleration=ACTUATOR_LIMIT_FRACTION * min(gate.firm_deceleration, vehicle.max_deceleration),
        max_steering=ACTUATOR_LIMIT_FRACTION * vehicle.max_steering,
        max_steering_rate=ACTUATOR_LIMIT_FRACTION * gate.max_steering_rate,
    )
    knots = as_contiguous_array(reference[:, ::STEPS_PER_POSE])
    return _simulate_tracking(knots, as_contiguous_array(ego), float(vehicle.wheelbase), limits, envelopes)


@jit_compile
def _simulate_tracking(
    knots: Floats, ego: Floats, wheelbase: float, limits: ActuatorLimits, envelopes: SpeedEnvelopes
) -> Floats:
    """`knots` (N, 9, 3) are the current pose and the eight poses of each plan."""
    states = np.zeros((len(knots), STATE_COUNT, STATE_SIZE))
    chord_lengths, step_lengths = np.empty(POSE_COUNT), np.empty(LQR_STATE_COUNT)
    path, gains = np.empty((LQR_STATE_COUNT, 5)), np.empty((LQR_STATE_COUNT, 4))
    for n in range(len(knots)):
        states[n, 0] = ego
        for i in range(POSE_COUNT):
            dx, dy = knots[n, i + 1, X] - knots[n, i, X], knots[n, i + 1, Y] - knots[n, i, Y]
            is_forward = dx * math.cos(knots[n, i, HEADING]) + dy * math.sin(knots[n, i, HEADING]) >= 0
            chord_lengths[i] = math.sqrt(dx * dx + dy * dy) * is_forward
        _simulate_speed(chord_lengths, limits, envelopes, n, states[n], step_lengths)
        _sample_path(knots[n], chord_lengths, step_lengths, path)
        _solve_riccati(path, step_lengths, gains)
        _simulate_steering(path, step_lengths, gains, wheelbase, limits, states[n])
    return states


@jit_compile
def _simulate_speed(
    chord_lengths: Floats,
    limits: ActuatorLimits,
    envelopes: SpeedEnvelopes,
    n: int,
    states: Floats,
    step_lengths: Floats,
) -> None:
    """Write the speeds and accelerations of `states` (41, 11), and the `step_lengths` (K,) in m, for rollout `n`."""
    speed, acceleration, arc_length = max(states[0, SPEED], 0.0), states[0, ACCELERATION], 0.0
    for k in range(STATE_COUNT - 1):
        fractional_index = min((k * STEP_S + SPEED_PREVIEW_S) / POSE_INTERVAL_S - 0.5, POSE_COUNT - 1.0)
        i = min(int(fractional_index), POSE_COUNT - 2)
        chord_length = chord_lengths[i] + (fractional_index - i) * (chord_lengths[i + 1] - chord_lengths[i])
        command = SPEED_GAIN * (chord_length / POSE_INTERVAL_S - speed)
        if len(envelopes.arc_lengths):
            command = min(command, _compute_max_command(envelopes, n, arc_length, speed, acceleration))
        command = min(max(command, -limits.max_deceleration), limits.max_acceleration)
        acceleration = max(acceleration + ACCELERATION_LAG_GAIN * (command - acceleration), -speed / STEP_S)
        step_lengths[k] = STEP_S * (speed + STEP_S * acceleration / 2)
        speed, arc_length = max(speed + STEP_S * acceleration, 0.0), arc_length + step_lengths[k]
        states[k + 1, SPEED], states[k + 1, ACCELERATION] = speed, acceleration
    step_lengths[STATE_COUNT - 1 :] = STEP_S * speed


@jit_compile
def _compute_max_command(
    envelopes: SpeedEnvelopes, n: int, arc_length: float, speed: float, acceleration: float
) -> float:
    """Return the highest acceleration command that keeps rollout `n` under its envelopes.

    This speed governor regulates the speed that remains once the acceleration lag has decayed, so it does not
    overshoot. Its look-ahead equals its total delay, so it tracks a braking ramp without a steady-state error.
    """
    settled_speed = speed + ACCELERATION_LAG_S * acceleration
    end_arc_length = arc_length + speed * (GOVERNOR_TIME_CONSTANT_S + ACCELERATION_LAG_S)
    soft_limit = _find_min_speed(envelopes.arc_lengths[n], envelopes.soft_limits[n], arc_length, end_arc_length)
    hard_limit = _find_min_speed(envelopes.arc_lengths[n], envelopes.hard_limits[n], arc_length, end_arc_length)
    min_soft_command = max(-envelopes.soft_deceleration, min(acceleration, 0.0) - MAX_SOFT_BRAKING_STEP_MPS2)
    soft_command = max((soft_limit - settled_speed) / GOVERNOR_TIME_CONSTANT_S, min_soft_command)
    return min(soft_command, (hard_limit - settled_speed) / GOVERNOR_TIME_CONSTANT_S)


@jit_compile
def _find_min_speed(arc_lengths: Floats, squared_limits: Floats, start: float, end: float) -> float:
    """Return one envelope's lowest speed between the arc lengths `start` and `end`. Its last value is extended."""
    k = 1
    while k < len(arc_lengths) - 1 and arc_lengths[k] <= start:
        k += 1
    minimum = squared_limits[k - 1]
    while k < len(arc_lengths) - 1 and arc_lengths[k] < end:
        minimum, k = min(minimum, squared_limits[k]), k + 1
    fraction = min((end - arc_lengths[k - 1]) / max(arc_lengths[k] - arc_lengths[k - 1], 1e-9), 1.0)
    end_value = squared_limits[k - 1] + fraction * (squared_limits[k] - squared_limits[k - 1])
    return math.sqrt(max(min(minimum, end_value), 0.0))


@jit_compile
def _sample_path(knots: Floats, chord_lengths: Floats, step_lengths: Floats, path: Floats) -> None:
    """Write x, y, heading, cosine and sine (K, 5) of the plan at the start of each step.

    Knots are joined by circular arcs. Past the last knot, the last arc's curvature is extrapolated.
    """
    i, distance = 0, 0.0  # a chord, and the distance along it
    last_heading_change = wrap_scalar_angle(knots[-1, HEADING] - knots[-2, HEADING])
    last_curvature = last_heading_change * chord_lengths[-1] / max(chord_lengths[-1], 1.0) ** 2
    for k in range(LQR_STATE_COUNT):
        while i < POSE_COUNT and distance >= chord_lengths[i]:
            i, distance = i + 1, distance - chord_lengths[i]
        x, y, heading = knots[i, X], knots[i, Y], knots[i, HEADING]
        if i < POSE_COUNT:
            fraction, heading_change = distance / chord_lengths[i], wrap_scalar_angle(knots[i + 1, HEADING] - heading)
            x, y = x + fraction * (knots[i + 1, X] - x), y + fraction * (knots[i + 1, Y] - y)
            heading += fraction * heading_change
            forward_offset, right_offset = 0.0, heading_change * distance * (1 - fraction) / 2
        else:
            heading_change = last_curvature * distance
            heading += heading_change
            forward_offset, right_offset = distance * (1 - heading_change**2 / 6), heading_change * distance / 2
        cos, sin = math.cos(heading), math.sin(heading)
        x, y = x + forward_offset * cos + right_offset * sin, y + forward_offset * sin - right_offset * cos
        path[k] = x, y, heading, cos, sin
        distance += step_lengths[k]


@jit_compile
def _solve_riccati(path: Floats, step_lengths: Floats, gains: Floats) -> None:
    """Write the feedback gains and the feedforward term (K, 4) of each step's curvature change.

    This is the backward Riccati recursion for the dynamics z' = A z + B u - d and the cost-to-go z^T P z + 2 q^T z.
    Suffixes index the state z: lateral error (e), heading error (h) and curvature (c). For a step of length s,
    A = [[1, s, s^2/2], [0, 1, s], [0, 0, 1]], B = [s^2/6, s/2, 1], and d is the path's own displacement and rotation.
    """
    p_ee, p_eh, p_ec, p_hh, p_hc, p_cc = 1.0, 0.0, 0.0, HEADING_ERROR_LENGTH_M**2, 0.0, 0.0
    q_e, q_h, q_c = 0.0, 0.0, 0.0
    for k in range(LQR_STATE_COUNT - 2, -1, -1):
        s = step_lengths[k]
        a_ec, b_e = s**2 / 2, s**2 / 6
        d_e = (path[k + 1, Y] - path[k, Y]) * path[k, COS] - (path[k + 1, X] - path[k, X]) * path[k, SIN]
        d_h = wrap_scalar_angle(path[k + 1, HEADING] - path[k, HEADING])
        q_e, q_h, q_c = q_e - p_ee * d_e - p_eh * d_h, q_h - p_eh * d_e - p_hh * d_h, q_c - p_ec * d_e - p_hc * d_h

        # P B, then the scalar R + B^T P B.
        pb_e = p_ee * b_e + p_eh * s / 2 + p_ec
        pb_h = p_eh * b_e + p_hh * s / 2 + p_hc
        pb_c = p_ec * b_e + p_hc * s / 2 + p_cc
        speed = s / STEP_S
        wavelength_term = MIN_WAVELENGTH_M**3 / max(speed, MIN_BANDWIDTH_SPEED_MPS)
        input_weight = ((speed**2 / BANDWIDTH_RADPS**3 + wavelength_term) / STEP_S) ** 2
        hessian = input_weight + pb_e * b_e + pb_h * s / 2 + pb_c

        # g = B^T P A and g_0 = B^T q.
        g_e, g_h, g_c = pb_e, pb_e * s + pb_h, pb_e * a_ec + pb_h * s + pb_c
        g_0 = q_e * b_e + q_h * s / 2 + q_c
        gains[k] = -g_e / hessian, -g_h / hessian, -g_c / hessian, -g_0 / hessian

        # The last column of P A, then P = Q + A^T P A - g g^T / hessian and q = A^T q - g g_0 / hessian.
        pa_e = p_ee * a_ec + p_eh * s + p_ec
        pa_h = p_eh * a_ec + p_hh * s + p_hc
        pa_c = p_ec * a_ec + p_hc * s + p_cc
        p_ee, p_eh, p_ec, p_hh, p_hc, p_cc = (
            p_ee - g_e * g_e / hessian + 1.0,
            p_ee * s + p_eh - g_e * g_h / hessian,
            pa_e - g_e * g_c / hessian,
            (p_ee * s + 2 * p_eh) * s + p_hh - g_h * g_h / hessian + HEADING_ERROR_LENGTH_M**2,
            pa_e * s + pa_h - g_h * g_c / hessian,
            pa_e * a_ec + pa_h * s + pa_c - g_c * g_c / hessian,
        )
        q_e, q_h, q_c = (
            q_e - g_e * g_0 / hessian,
            q_e * s + q_h - g_h * g_0 / hessian,
            q_e * a_ec + q_h * s + q_c - g_c * g_0 / hessian,
        )


@jit_compile
def _simulate_steering(
    path: Floats, step_lengths: Floats, gains: Floats, wheelbase: float, limits: ActuatorLimits, states: Floats
) -> None:
    """Write the poses and the lateral columns of `states` (41, 11) by integrating the kinematic bicycle model."""
    x, y, heading, steering = states[0, X], states[0, Y], states[0, HEADING], states[0, STEERING]
    curvature = compute_curvature(steering, wheelbase)
    for k in range(STATE_COUNT - 1):
        lateral_error = (y - path[k, Y]) * path[k, COS] - (x - path[k, X]) * path[k, SIN]
        heading_error = wrap_scalar_angle(heading - path[k, HEADING])
        target_curvature = (
            curvature
            + gains[k, LATERAL_GAIN] * lateral_error
            + gains[k, HEADING_GAIN] * heading_error
            + gains[k, CURVATURE_GAIN] * curvature
            + gains[k, FEEDFORWARD]
        )
        target_steering = compute_steering_angle(target_curvature, wheelbase)
        steering_rate = (min(max(target_steering, -limits.max_steering), limits.max_steering) - steering) / STEP_S
        steering_rate = min(max(steering_rate, -limits.max_steering_rate), limits.max_steering_rate)
        steering += STEP_S * steering_rate
        previous_curvature, curvature = curvature, compute_curvature(steering, wheelbase)
        heading_change = step_lengths[k] * (previous_curvature + curvature) / 2
        x, y, heading = integrate_pose(x, y, heading, step_lengths[k], heading_change)
        heading, yaw_rate = wrap_scalar_angle(heading), states[k + 1, SPEED] * curvature
        states[k + 1, :SPEED] = x, y, heading
        states[k + 1, STEERING:] = steering, steering_rate, yaw_rate, (yaw_rate - states[k, YAW_RATE]) / STEP_S
    for k in range(STATE_COUNT):
        states[k, LATERAL_ACCELERATION] = states[k, SPEED] * states[k, YAW_RATE]
