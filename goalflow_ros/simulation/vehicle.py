"""The simulated ego vehicle: a kinematic bicycle model with first-order actuator lag."""

import numpy as np

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STEERING, YAW_RATE, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.geometry.transforms import advance_poses, wrap_angle
from goalflow_ros.vehicle.bicycle_model import compute_yaw_rate

ACCELERATION_LAG_S = 0.2
STEERING_LAG_S = 0.05
MAX_STEERING_RATE_RADPS = 1.0
SUBSTEP_COUNT = 4


def simulate_vehicle(state: Floats, command: ControlCommand, duration_s: float, vehicle: VehicleSettings) -> Floats:
    """Return the state (11,) after `command` has been applied for `duration_s`. The speed never becomes negative."""
    state = state.copy()
    step_s = duration_s / SUBSTEP_COUNT
    target_steering = np.clip(command.steering, -vehicle.max_steering, vehicle.max_steering)
    target_acceleration = np.clip(command.acceleration, -vehicle.max_deceleration, vehicle.max_acceleration)
    for _ in range(SUBSTEP_COUNT):
        steering_rate = (target_steering - state[STEERING]) / (STEERING_LAG_S + step_s)
        state[STEERING] += step_s * np.clip(steering_rate, -MAX_STEERING_RATE_RADPS, MAX_STEERING_RATE_RADPS)
        state[ACCELERATION] += (target_acceleration - state[ACCELERATION]) * step_s / (ACCELERATION_LAG_S + step_s)
        state[ACCELERATION] = max(state[ACCELERATION], -state[SPEED] / step_s)
        state[:3] = advance_poses(state, step_s * (state[SPEED] + step_s * state[ACCELERATION] / 2))
        state[SPEED] = max(state[SPEED] + step_s * state[ACCELERATION], 0.0)
        state[YAW_RATE] = compute_yaw_rate(state[SPEED], state[STEERING], vehicle.wheelbase)
        state[HEADING] = wrap_angle(state[HEADING] + step_s * state[YAW_RATE])
    return state
