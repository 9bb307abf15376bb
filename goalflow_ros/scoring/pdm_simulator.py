"""NAVSIM's PDM simulator: resample a trajectory, track it with a one-step LQR and integrate a kinematic bicycle model.

The tracking kernels store one row per step and one column per trajectory, so that their inner loops use SIMD.
"""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    POSE_COUNT,
    POSE_INTERVAL_S,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STATE_TIMES_S,
    STEERING,
    STEP_S,
    YAW_RATE,
    Floats,
    Integers,
    X,
    Y,
)
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.collision import wrap_scalar_angle

INTERVAL_COUNT: Final = STATE_COUNT - 1
STEPS_PER_POSE: Final = round(POSE_INTERVAL_S / STEP_S)
LQR_HORIZON_STEPS: Final = 10
STOPPING_SPEED_MPS: Final = 0.2  # up to this, a proportional controller replaces the LQR
STOPPING_GAIN: Final = 0.5
SPEED_GAIN: Final = 10 / 11
HEADING_ERROR_WEIGHT: Final = 10.0
ACCELERATION_LAG_GAIN: Final = 1 / 3  # of a first-order lag with a time constant of 0.2 s
STEERING_LAG_GAIN: Final = 2 / 3  # 0.05 s
MAX_STEERING_ANGLE_RAD: Final = math.pi / 3
TILE_SIZE: Final = 48  # trajectories that are tracked together; a power of two would cause cache set conflicts
UNROLL_COUNT: Final = 8  # products per store in the velocity fit; a divisor of INTERVAL_COUNT


class PoseSampling(NamedTuple):
    """The linear interpolation from a trajectory's poses to the 41 steps. Segment i ends at pose i."""

    pose_count: int
    segment_indices: Integers  # (41,) ascending
    fractions: Floats  # (41,) of the segment


class Rollouts(NamedTuple):
    states: Floats  # (N, 41, 11)
    directions: Floats  # (N, 41, 2) cosine and sine of the heading


def compute_step_times_us(start_time_us: int) -> Integers:
    """Return the timestamps (41,) at which NAVSIM samples a trajectory. Truncation can make one 1 microsecond early."""
    return _to_timestamps_us(STATE_TIMES_S, start_time_us)


def compute_pose_sampling(pose_count: int, pose_interval_s: float, start_time_us: int = 0) -> PoseSampling:
    """Interpolate at NAVSIM's truncated timestamps. Steps after the last pose repeat that pose."""
    pose_times_us = _to_timestamps_us(np.arange(pose_count) * pose_interval_s + pose_interval_s, start_time_us)
    knots_us = np.r_[start_time_us, pose_times_us]
    step_times_us = np.clip(compute_step_times_us(start_time_us), knots_us[0], knots_us[-1])
    segments = np.searchsorted(pose_times_us, step_times_us)
    return PoseSampling(pose_count, segments, (step_times_us - knots_us[segments]) / np.diff(knots_us)[segments])


def _to_timestamps_us(times_s: Floats, start_time_us: int) -> Integers:
    return ((times_s + start_time_us * 1e-6) * 1e6).astype(np.int64)


def _compute_velocity_fit_matrix() -> Floats:
    """Return the regularized least-squares solution that maps a row of signed displacements to speeds."""
    penalty = np.diff(np.eye(INTERVAL_COUNT), axis=0) / STEP_S
    # NAVSIM's jerk penalty is a second difference in its last row only, and penalizes acceleration in the others.
    penalty = np.vstack([penalty[:-2], penalty[-1] - penalty[-2]])
    return as_contiguous_array(
        STEP_S * np.linalg.inv(STEP_S**2 * np.eye(INTERVAL_COUNT) + 1e-4 * penalty.T @ penalty).T
    )


VELOCITY_FIT_MATRIX: Final = _compute_velocity_fit_matrix()
CANDIDATE_SAMPLING: Final = compute_pose_sampling(POSE_COUNT, POSE_INTERVAL_S)


def simulate_trajectories(
    trajectories: Floats, ego: Floats, vehicle: VehicleSettings, sampling: PoseSampling = CANDIDATE_SAMPLING
) -> Floats:
    """Return the rollouts (N, 41, 11), in the frame of `ego` (11,), of `trajectories` (N, P, 3) in the axle frame."""
    return simulate_pdm_tracking(resample_trajectories(trajectories, ego, sampling), ego, vehicle)


def resample_trajectories(trajectories: Floats, ego: Floats, sampling: PoseSampling = CANDIDATE_SAMPLING) -> Floats:
    """Return reference poses (N, 41, 3), in the frame of `ego` (11,), of `trajectories` (N, P, 3) in the axle frame."""
    if (shape := np.shape(trajectories))[1:] != (sampling.pose_count, 3):
        raise GoalflowError(f"trajectories must have the shape (N, {sampling.pose_count}, 3), not {shape}")
    return _resample(
        as_contiguous_array(trajectories), as_contiguous_array(ego), sampling.segment_indices, sampling.fractions
    )


def simulate_pdm_tracking(reference: Floats, ego: Floats, vehicle: VehicleSettings) -> Floats:
    """Return the states (N, 41, 11) of a vehicle that starts at `ego` and tracks the poses `reference` (N, 41, 3)."""
    return simulate_rollouts(reference, ego, vehicle).states


def simulate_rollouts(reference: Floats, ego: Floats, vehicle: VehicleSettings) -> Rollouts:
    """As `simulate_pdm_tracking`, and also return the heading vectors that the integration has computed."""
    wheelbase = float(vehicle.wheelbase)
    return Rollouts(*_simulate_tracking(as_contiguous_array(reference), as_contiguous_array(ego), wheelbase))


@jit_compile
def _resample(trajectories: Floats, ego: Floats, segment_indices: Integers, fractions: Floats) -> Floats:
    reference = np.empty((len(trajectories), STATE_COUNT, 3))
    cos, sin = math.cos(ego[HEADING]), math.sin(ego[HEADING])
    for n in range(len(trajectories)):
        x, y, heading = ego[X], ego[Y], ego[HEADING]
        reference[n, 0] = x, y, wrap_scalar_angle(heading)
        k = 1
        for i in range(segment_indices[-1] + 1):
            dx = ego[X] + trajectories[n, i, X] * cos - trajectories[n, i, Y] * sin - x
            dy = ego[Y] + trajectories[n, i, X] * sin + trajectories[n, i, Y] * cos - y
            heading_change = wrap_scalar_angle(ego[HEADING] + trajectories[n, i, HEADING] - heading)
            while k < STATE_COUNT and segment_indices[k] == i:
                reference[n, k, X], reference[n, k, Y] = x + fractions[k] * dx, y + fractions[k] * dy
                reference[n, k, HEADING] = wrap_scalar_angle(heading + fractions[k] * heading_change)
                k += 1
            x, y, heading = x + dx, y + dy, heading + heading_change
    return reference


@jit_compile
def fit_profiles(poses: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit speeds (40, N) and curvatures (40, N) to `poses` (3, 41, N). Also return the heading vectors (2, 40, N)."""
    count = poses.shape[2]
    velocity, curvature = np.zeros((INTERVAL_COUNT, count)), np.empty((INTERVAL_COUNT, count))
    directions, displacements = np.empty((2, INTERVAL_COUNT, count)), np.empty((INTERVAL_COUNT, count))
    for k in range(INTERVAL_COUNT):
        for n in range(count):
            cos, sin = math.cos(poses[HEADING, k, n]), math.sin(poses[HEADING, k, n])
            directions[0, k, n], directions[1, k, n] = cos, sin
            dx, dy = poses[X, k + 1, n] - poses[X, k, n], poses[Y, k + 1, n] - poses[Y, k, n]
            displacements[k, n] = dx * cos + dy * sin
    for j in range(INTERVAL_COUNT):
        for start in range(0, INTERVAL_COUNT, UNROLL_COUNT):
            for n in range(count):
                total = velocity[j, n]
                for k in range(UNROLL_COUNT):
                    total += displacements[start + k, n] * VELOCITY_FIT_MATRIX[start + k, j]
                velocity[j, n] = total

    # The Thomas algorithm. The penalty on the curvature rate makes both off-diagonals -1. Each pivot is stored as its
    # excess over 1, so that the regularization of 1e-10, which determines the curvature at rest, is not rounded away.
    inverse_pivots = np.empty((INTERVAL_COUNT, count))
    pivot_excess, eliminated = np.full(count, 1e-10), np.zeros(count)
    for k in range(INTERVAL_COUNT):
        for n in range(count):
            distance = STEP_S * velocity[k, n]
            excess = pivot_excess[n] + distance * distance
            inverse_pivot = 1 / (excess + (k < INTERVAL_COUNT - 1))
            heading_change = wrap_scalar_angle(poses[HEADING, k + 1, n] - poses[HEADING, k, n])
            curvature[k, n] = eliminated[n] = (distance * heading_change + eliminated[n]) * inverse_pivot
            inverse_pivots[k, n], pivot_excess[n] = inverse_pivot, excess * inverse_pivot
    for k in range(INTERVAL_COUNT - 2, -1, -1):
        for n in range(count):
            curvature[k, n] += inverse_pivots[k, n] * curvature[k + 1, n]
    return velocity, curvature, directions


@jit_compile
def _simulate_tracking(reference: Floats, ego: Floats, wheelbase: float) -> tuple[Floats, Floats]:
    states, directions = np.empty((len(reference), STATE_COUNT, STATE_SIZE)), np.empty((len(reference), STATE_COUNT, 2))
    # The tracker writes with a large stride, which is fast only into buffers that stay in the CPU cache.
    tile_states, tile_directions = np.empty((TILE_SIZE, STATE_COUNT, STATE_SIZE)), np.empty((TILE_SIZE, STATE_COUNT, 2))
    for start in range(0, len(reference), TILE_SIZE):
        end = min(start + TILE_SIZE, len(reference))
        poses = np.empty((3, STATE_COUNT, end - start))
        for n in range(end - start):
            for k in range(STATE_COUNT):
                for column in range(3):
                    poses[column, k, n] = reference[start + n, k, column]
        _track_tile(poses, ego, 1 / wheelbase, tile_states, tile_directions)
        _copy_leading_values(tile_states, states[start:end])
        _copy_leading_values(tile_directions, directions[start:end])
    return states, directions


@jit_compile
def _copy_leading_values(source: Floats, destination: Floats) -> None:
    flat_source, flat_destination = source.reshape(-1), destination.reshape(-1)
    for i in range(len(flat_destination)):
        flat_destination[i] = flat_source[i]


@jit_compile
def _track_tile(poses: Floats, ego: Floats, inverse_wheelbase: float, states: Floats, directions: Floats) -> None:
    """Track the reference `poses` (3, 41, N), and write `states` (N, 41, 11) and `directions` (N, 41, 2)."""
    count = poses.shape[2]
    reference_speed, reference_curvature, reference_directions = fit_profiles(poses)
    x, y, heading = np.full(count, ego[X]), np.full(count, ego[Y]), np.full(count, ego[HEADING])
    speed, acceleration = np.full(count, ego[SPEED]), np.full(count, ego[ACCELERATION])
    steering, yaw_rate = np.full(count, ego[STEERING]), np.full(count, ego[YAW_RATE])
    cos, sin = np.full(count, math.cos(ego[HEADING])), np.full(count, math.sin(ego[HEADING]))
    curvature = np.full(count, math.tan(ego[STEERING]) * inverse_wheelbase)
    is_stopping, command, steering_rate = np.empty(count, np.bool_), np.empty(count), np.empty(count)
    lateral_error, heading_error = np.empty(count), np.empty(count)
    lateral_gain, heading_gain = np.empty(count), np.empty(count)  # derivatives of the errors by the steering rate
    for n in range(count):
        for column in range(STATE_SIZE):
            states[n, 0, column] = ego[column]
        directions[n, 0, 0], directions[n, 0, 1] = cos[n], sin[n]

    for k in range(INTERVAL_COUNT):
        # The acceleration command, and the tracking errors at this step.
        target_step = min(k + LQR_HORIZON_STEPS, INTERVAL_COUNT - 1)
        for n in range(count):
            target_speed = reference_speed[target_step, n]
            is_stopping[n] = (target_speed <= STOPPING_SPEED_MPS) & (speed[n] <= STOPPING_SPEED_MPS)
            command[n] = (STOPPING_GAIN if is_stopping[n] else SPEED_GAIN) * (target_speed - speed[n])
        for n in range(count):
            dx, dy = x[n] - poses[X, k, n], y[n] - poses[Y, k, n]
            lateral_error[n] = dy * reference_directions[0, k, n] - dx * reference_directions[1, k, n]
        for n in range(count):
            heading_error[n] = wrap_scalar_angle(heading[n] - poses[HEADING, k, n])
            lateral_gain[n] = heading_gain[n] = 0.0

        # The linearized error dynamics over the LQR horizon, and the steering rate that minimizes the final cost.
        for j in range(LQR_HORIZON_STEPS):
            step = min(k + j, INTERVAL_COUNT - 1)
            for n in range(count):
                distance = STEP_S * (speed[n] + j * STEP_S * command[n])
                lateral_error[n] += distance * heading_error[n]
                heading_error[n] += distance * (steering[n] * inverse_wheelbase - reference_curvature[step, n])
                lateral_gain[n] += distance * heading_gain[n]
                heading_gain[n] += distance * (j * STEP_S * inverse_wheelbase)
        for n in range(count):
            heading_term = HEADING_ERROR_WEIGHT * heading_gain[n] * wrap_scalar_angle(heading_error[n])
            gradient = lateral_gain[n] * lateral_error[n] + heading_term
            hessian = lateral_gain[n] ** 2 + HEADING_ERROR_WEIGHT * heading_gain[n] ** 2 + 1
            steering_rate[n] = 0.0 if is_stopping[n] else -STEERING_LAG_GAIN * gradient / hessian

        # One explicit Euler step of the bicycle model.
        for n in range(count):
            x[n] += STEP_S * speed[n] * cos[n]
            y[n] += STEP_S * speed[n] * sin[n]
            heading[n] = wrap_scalar_angle(heading[n] + STEP_S * speed[n] * curvature[n])
        for n in range(count):
            acceleration[n] += ACCELERATION_LAG_GAIN * (command[n] - acceleration[n])
            speed[n] += STEP_S * acceleration[n]
            steering[n] = min(
                max(steering[n] + STEP_S * steering_rate[n], -MAX_STEERING_ANGLE_RAD), MAX_STEERING_ANGLE_RAD
            )
        for n in range(count):
            cos[n], sin[n] = math.cos(heading[n]), math.sin(heading[n])
            curvature[n] = math.tan(steering[n]) * inverse_wheelbase
        for n in range(count):
            yaw_acceleration, yaw_rate[n] = (speed[n] * curvature[n] - yaw_rate[n]) / STEP_S, speed[n] * curvature[n]
            motion = x[n], y[n], heading[n], speed[n], 0.0, acceleration[n], 0.0
            state = (*motion, steering[n], steering_rate[n], yaw_rate[n], yaw_acceleration)
            for column in range(STATE_SIZE):
                states[n, k + 1, column] = state[column]
            directions[n, k + 1, 0], directions[n, k + 1, 1] = cos[n], sin[n]
