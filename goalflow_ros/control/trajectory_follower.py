"""Trajectory following: feedforward from the trajectory, with feedback on the speed and on the lateral error."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_COUNT, STATE_TIMES_S, STEP_S, YAW_RATE, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.vehicle.bicycle_model import compute_lateral_feedback, compute_steering_angle
from goalflow_ros.vehicle.braking import FULL_STOP_SPEED_MPS

STEERING_PREVIEW_S: Final = 0.15  # one control period plus the steering lag
MIN_SETTLING_DISTANCE_M: Final = 5.0
SETTLING_TIME_S: Final = 1.0
HOLD_PREVIEW_S: Final = 1.0  # the brake is held if the planned speed is zero now and this much later
HOLD_DECELERATION_MPS2: Final = 1.5
MAX_PATH_DEVIATION_M: Final = 5.0  # a larger distance from the trajectory indicates a pose jump
SPEED_GAIN_PER_S: Final = 1.0
SPEED_LIMITER_GAIN_PER_S: Final = 2.0  # enforces `vehicle.max_speed`


@dataclass(frozen=True)
class ControlCommand:
    steering: float  # front wheel angle in rad, positive to the left
    acceleration: float  # m/s^2
    speed: float  # target speed, m/s


def compute_control_command(
    trajectory: Trajectory | None, ego_state: Floats, now_ns: int, settings: Settings
) -> ControlCommand:
    """Return the command that tracks `trajectory` from `ego_state` (11,). Both are in the odometry frame.

    The command brakes without steering if the trajectory is missing, non-finite or beyond MAX_PATH_DEVIATION_M.
    It brakes along the trajectory if that is older than `follower.timeout`.
    """
    follower, vehicle = settings.follower, settings.vehicle
    if trajectory is None or not (np.isfinite(trajectory.states).all() and np.isfinite(ego_state).all()):
        return ControlCommand(0.0, -follower.deceleration, 0.0)
    states = trajectory.states
    distances = np.hypot(*(states[:, :2] - ego_state[:2]).T)
    if distances.min() > MAX_PATH_DEVIATION_M:
        return ControlCommand(0.0, -follower.deceleration, 0.0)

    age = (now_ns - trajectory.stamp_ns) * 1e-9
    steering = _compute_steering(states, states[np.argmin(distances)], ego_state, age, settings)
    acceleration = _compute_acceleration(states, ego_state, age, settings)
    if abs(age) > follower.timeout:
        return ControlCommand(steering, min(acceleration, -follower.deceleration), 0.0)
    if max(_interpolate(states, SPEED, age), _interpolate(states, SPEED, age + HOLD_PREVIEW_S)) < FULL_STOP_SPEED_MPS:
        return ControlCommand(steering, min(acceleration, -HOLD_DECELERATION_MPS2), 0.0)
    target_speed = _interpolate(states, SPEED, age + (STEP_S + follower.lag))
    return ControlCommand(steering, acceleration, float(np.clip(target_speed, 0.0, vehicle.max_speed)))


def compute_open_loop_command(trajectory: Trajectory | None, now_ns: int, settings: Settings) -> ControlCommand:
    """Return the command for use without odometry: the planned steering, and at least `follower.deceleration`."""
    if trajectory is None:
        return ControlCommand(0.0, -settings.follower.deceleration, 0.0)
    step = min(max(round((now_ns - trajectory.stamp_ns) * 1e-9 / STEP_S), 0), STATE_COUNT - 1)
    command = compute_control_command(trajectory, trajectory.states[step], now_ns, settings)
    return ControlCommand(command.steering, min(command.acceleration, -settings.follower.deceleration), 0.0)


def _interpolate(states: Floats, column: int, time: float) -> float:
    return float(np.interp(time, STATE_TIMES_S, states[:, column]))


def _compute_acceleration(states: Floats, state: Floats, age: float, settings: Settings) -> float:
    """Return the planned acceleration with lag compensation and speed feedback, within the vehicle's limits."""
    follower, vehicle = settings.follower, settings.vehicle
    feedforward = _interpolate(states, ACCELERATION, age + STEP_S)
    jerk = (feedforward - _interpolate(states, ACCELERATION, age)) / STEP_S
    if _interpolate(states, SPEED, age + 2 * STEP_S) < FULL_STOP_SPEED_MPS:
        jerk = min(jerk, 0.0)  # the deceleration ends because the vehicle is at rest, not because the brake is released
    compensated = feedforward + follower.lag * jerk
    if feedforward < 0:
        compensated = min(compensated, 0.0)  # the brake may be released early, but never opposed by the throttle
    speed_error = _interpolate(states, SPEED, age) - state[SPEED]
    acceleration = compensated + SPEED_GAIN_PER_S * speed_error
    settled_speed = state[SPEED] + follower.lag * max(state[ACCELERATION], 0.0)
    limiter_acceleration = max(SPEED_LIMITER_GAIN_PER_S * (vehicle.max_speed - settled_speed), -follower.deceleration)
    return float(np.clip(min(acceleration, limiter_acceleration), -vehicle.max_deceleration, vehicle.max_acceleration))


def _compute_steering(states: Floats, nearest_state: Floats, state: Floats, age: float, settings: Settings) -> float:
    """Return the steering angle for the planned curvature, corrected by the errors relative to `nearest_state`."""
    is_moving = states[:, SPEED] > FULL_STOP_SPEED_MPS
    if not is_moving.any():
        return 0.0
    curvatures = states[is_moving, YAW_RATE] / states[is_moving, SPEED]
    curvature = np.interp(age + STEERING_PREVIEW_S, STATE_TIMES_S[is_moving], curvatures)
    longitudinal_error, lateral_error, heading_error = to_local_frame(state[:3], nearest_state)
    # The nearest state may be half a step away; remove what the path's curvature contributes over that distance.
    heading_error -= curvature * longitudinal_error
    lateral_error -= curvature * longitudinal_error**2 / 2
    settling_distance = max(MIN_SETTLING_DISTANCE_M, SETTLING_TIME_S * float(state[SPEED]))
    lateral_term, heading_term = compute_lateral_feedback(lateral_error, heading_error, settling_distance)
    steering = compute_steering_angle(curvature - (lateral_term + heading_term), settings.vehicle.wheelbase)
    return float(np.clip(steering, -settings.vehicle.max_steering, settings.vehicle.max_steering))
