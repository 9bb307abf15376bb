"""A throttle, brake and steering model with the dimensions of CARLA's Tesla Model 3.

It is deliberately independent of the follower's vehicle model.
"""

import math
from collections import deque

import numpy as np

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STEERING, YAW_RATE, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import advance_poses, wrap_angle

LENGTH_M, WIDTH_M, HEIGHT_M = 4.792, 2.163, 1.488
FRONT_AXLE_X_M, REAR_AXLE_X_M = 1.618, -1.386  # from the actor's origin, on the ground under the center of the body
TRACK_WIDTH_M = 1.667
VEHICLE_SETTINGS = VehicleSettings(
    wheelbase=FRONT_AXLE_X_M - REAR_AXLE_X_M,
    front=LENGTH_M / 2 - REAR_AXLE_X_M,
    rear=LENGTH_M / 2 + REAR_AXLE_X_M,
    width=WIDTH_M,
    height=HEIGHT_M,
)

MASS_KG = 1845.0
GRAVITY_MPS2 = 9.81
MAX_TRACTION_N, MAX_POWER_W, MAX_BRAKE_FORCE_N = 10_000.0, 130_000.0, 16_000.0
ROLLING_RESISTANCE_N = 220.0
ENGINE_BRAKING_N = 900.0  # at zero throttle
AIR_DRAG_COEFFICIENT = 0.45  # N per (m/s)^2
THROTTLE_DEAD_ZONE, THROTTLE_EXPONENT = 0.04, 1.2
PEDAL_TIME_CONSTANTS_S = np.array([0.2, 0.1])  # throttle, brake

MAX_STEERING_ANGLE_RAD = math.radians(70)
MAX_STEERING_RATE_RADPS = 2.0
STEERING_TIME_CONSTANT_S = 0.06
STEERING_GAIN_CURVE = [0.0, 5.6, 16.7, 33.3], [1.0, 0.9, 0.8, 0.7]  # speed in m/s, fraction of the commanded angle
SUBSTEP_COUNT = 5


class PedalVehicleModel:
    """A kinematic bicycle model with longitudinal dynamics. `grade` is the sine of the uphill slope."""

    def __init__(
        self, mass_factor: float = 1.0, drag_factor: float = 1.0, delay_ticks: int = 0, grade: float = 0.0
    ) -> None:
        self._mass_kg, self._drag_factor, self._grade = MASS_KG * mass_factor, drag_factor, grade
        self._delayed_commands = deque([(0.0, 1.0, 0.0)] * delay_ticks)
        self._pedal_positions = np.array([0.0, 1.0])  # throttle, brake

    def simulate_step(self, state: Floats, throttle: float, brake: float, steer: float, duration_s: float) -> Floats:
        """Return the rear axle's state (11,) one tick later. `steer` is in [-1, 1], positive to the right."""
        self._delayed_commands.append((throttle, brake, steer))
        throttle, brake, steer = np.clip(self._delayed_commands.popleft(), [0, 0, -1], 1)
        state, step_s = state.copy(), duration_s / SUBSTEP_COUNT
        for _ in range(SUBSTEP_COUNT):
            pedal_errors = np.array([throttle, brake]) - self._pedal_positions
            self._pedal_positions += pedal_errors * step_s / (PEDAL_TIME_CONSTANTS_S + step_s)
            target_angle = -steer * MAX_STEERING_ANGLE_RAD * np.interp(abs(state[SPEED]), *STEERING_GAIN_CURVE)
            steering_rate = (target_angle - state[STEERING]) / STEERING_TIME_CONSTANT_S
            state[STEERING] += step_s * min(max(steering_rate, -MAX_STEERING_RATE_RADPS), MAX_STEERING_RATE_RADPS)
            speed = self._integrate_speed(float(state[SPEED]), step_s)
            state[ACCELERATION], state[SPEED] = (speed - state[SPEED]) / step_s, speed
            state[YAW_RATE] = speed * math.tan(state[STEERING]) / VEHICLE_SETTINGS.wheelbase
            state[HEADING] += step_s * state[YAW_RATE] / 2
            state[:3] = advance_poses(state, step_s * speed)
            state[HEADING] = wrap_angle(state[HEADING] + step_s * state[YAW_RATE] / 2)
        return state

    def _integrate_speed(self, speed: float, step_s: float) -> float:
        """Apply traction and gravity, then the resistive forces, which cannot reverse the direction of motion."""
        throttle, brake = self._pedal_positions
        max_traction = min(MAX_TRACTION_N, MAX_POWER_W / max(speed, 1.0))
        traction = max(throttle - THROTTLE_DEAD_ZONE, 0.0) ** THROTTLE_EXPONENT * max_traction
        engine_braking = ENGINE_BRAKING_N * max(1 - throttle / 0.2, 0.0) * min(abs(speed) / 3, 1.0)
        drag = self._drag_factor * (ROLLING_RESISTANCE_N + engine_braking + AIR_DRAG_COEFFICIENT * speed**2)
        resistance = brake * MAX_BRAKE_FORCE_N + drag
        unresisted_speed = speed + step_s * (traction / self._mass_kg - GRAVITY_MPS2 * self._grade)
        return math.copysign(max(abs(unresisted_speed) - step_s * resistance / self._mass_kg, 0.0), unresisted_speed)
