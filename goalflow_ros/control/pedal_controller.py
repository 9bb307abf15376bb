"""Adaptive conversion of acceleration and steering angle to normalized throttle, brake and steer commands.

The vehicle's response is identified online, with the models
    acceleration + g * slope = throttle_gain * throttle - brake_gain * brake - resistance
    measured steering angle = steering_gain * commanded steering angle
"""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import SPEED, YAW_RATE, Floats
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import ControlCommand

GRAVITY_MPS2: Final = 9.81
CREEP_SPEED_MPS: Final = 0.3
MIN_STEERING_ESTIMATION_SPEED_MPS: Final = 2.0  # below it, the yaw rate is a poor measure of the steering angle
STEERING_LAG_S: Final = 0.15
SMOOTHING_TIME_CONSTANT_S: Final = 0.25  # attenuates the dead time that the first-order lag does not model
MAX_SAMPLE_INTERVAL_S: Final = 0.5
MAX_PLAUSIBLE_ACCELERATION_MPS2: Final = 15.0  # a larger magnitude indicates a collision or a respawn
MIN_HOLDING_BRAKE: Final = 0.02
HILL_HOLD_SAFETY_FACTOR: Final = 1.5


@dataclass(frozen=True)
class PedalCommand:
    throttle: float  # 0 to 1
    brake: float  # 0 to 1
    steer: float  # -1 to 1, positive to the right


class _CoefficientPrior(NamedTuple):
    initial: float
    minimum: float
    maximum: float
    drift: float  # standard deviation of its random walk after 1 s


THROTTLE_GAIN_MPS2: Final = _CoefficientPrior(initial=4.0, minimum=1.0, maximum=10.0, drift=0.3)
BRAKE_GAIN_MPS2: Final = _CoefficientPrior(initial=8.0, minimum=3.0, maximum=14.0, drift=0.2)
RESISTANCE_MPS2: Final = _CoefficientPrior(initial=0.3, minimum=-1.5, maximum=3.0, drift=0.25)
STEERING_GAIN: Final = _CoefficientPrior(initial=1.0, minimum=0.5, maximum=1.3, drift=0.04)


class _LinearModelEstimator:
    """A Kalman filter for the bounded, drifting coefficients of a linear model."""

    def __init__(self, *priors: _CoefficientPrior, noise_density: float) -> None:
        self.coefficients, self._minimum, self._maximum, drift = (np.array(row) for row in zip(*priors, strict=True))
        self._max_variance = ((self._maximum - self._minimum) / 5) ** 2
        self._covariance = np.diag(self._max_variance)
        self._process_noise, self._measurement_noise = np.square(drift), noise_density**2

    def add_measurement(self, regressors: Floats, measurement: float, interval: float) -> None:
        self._covariance += np.diag(self._process_noise * interval * (np.diag(self._covariance) < self._max_variance))
        cross_covariance = self._covariance @ regressors
        gain = cross_covariance / (regressors @ cross_covariance + self._measurement_noise / interval)
        innovation = measurement - regressors @ self.coefficients
        self.coefficients = np.clip(self.coefficients + gain * innovation, self._minimum, self._maximum)
        self._covariance -= np.outer(gain, cross_covariance)


class _SpeedSample(NamedTuple):
    stamp_ns: int
    speed: float


class PedalController:
    """Call `update_state` for every odometry sample and `compute_pedal_command` for every control command."""

    def __init__(self) -> None:
        self._longitudinal_model = _LinearModelEstimator(
            THROTTLE_GAIN_MPS2, BRAKE_GAIN_MPS2, RESISTANCE_MPS2, noise_density=0.08
        )
        self._steering_model = _LinearModelEstimator(STEERING_GAIN, noise_density=0.004)
        self._last_sample: _SpeedSample | None = None
        self._slope = 0.0
        self._commanded_input = np.zeros(3)  # throttle, brake and steering angle
        self._lagged_input = np.zeros(3)  # the commanded input after the actuator lag
        self._smoothed_signals = np.zeros(5)  # lagged input, slope-compensated acceleration, measured steering angle

    def update_state(self, stamp_ns: int, state: Floats, slope: float, settings: Settings) -> None:
        """Update the models with `state` (11,). `slope` is the sine of the pitch angle, positive uphill."""
        speed, previous = float(state[SPEED]), self._last_sample
        self._last_sample, self._slope = _SpeedSample(stamp_ns, speed), slope
        if previous is None:
            return
        interval, speed_change = (stamp_ns - previous.stamp_ns) * 1e-9, speed - previous.speed
        if not 0 < interval <= MAX_SAMPLE_INTERVAL_S or abs(speed_change) > MAX_PLAUSIBLE_ACCELERATION_MPS2 * interval:
            return

        lags = np.array([settings.follower.lag, settings.follower.lag, STEERING_LAG_S])
        self._lagged_input += (self._commanded_input - self._lagged_input) * interval / (lags + interval)
        throttle, brake, commanded_angle = self._lagged_input.tolist()
        acceleration, measured_angle = speed_change / interval + GRAVITY_MPS2 * slope, commanded_angle
        if speed > CREEP_SPEED_MPS:
            measured_angle = math.atan(settings.vehicle.wheelbase * state[YAW_RATE] / speed)
        if speed < CREEP_SPEED_MPS and brake > MIN_HOLDING_BRAKE:
            # The brake gain is unobservable at rest, so substitute a sample with zero innovation.
            _, _, resistance = self._longitudinal_model.coefficients
            throttle, brake, acceleration = 0.0, 0.0, -resistance
        signals = np.array([throttle, brake, commanded_angle, acceleration, measured_angle])
        self._smoothed_signals += (signals - self._smoothed_signals) * interval / (SMOOTHING_TIME_CONSTANT_S + interval)

        throttle, brake, commanded_angle, acceleration, measured_angle = self._smoothed_signals
        self._longitudinal_model.add_measurement(np.array([throttle, -brake, -1.0]), acceleration, interval)
        if speed > MIN_STEERING_ESTIMATION_SPEED_MPS:
            self._steering_model.add_measurement(np.array([commanded_angle]), measured_angle, interval)

    def compute_pedal_command(self, command: ControlCommand, settings: Settings) -> PedalCommand:
        """Invert the models for `command`, and store the result as the current actuator input."""
        vehicle, speed = settings.vehicle, self._last_sample.speed if self._last_sample else 0.0
        throttle_gain, brake_gain, resistance = self._longitudinal_model.coefficients
        required_acceleration = command.acceleration + resistance + GRAVITY_MPS2 * self._slope
        throttle, brake = max(required_acceleration / throttle_gain, 0.0), max(-required_acceleration / brake_gain, 0.0)
        is_holding = speed < CREEP_SPEED_MPS and command.speed < CREEP_SPEED_MPS and command.acceleration < 0
        if is_holding or speed < -CREEP_SPEED_MPS or command.acceleration <= -vehicle.max_deceleration:
            throttle, brake = 0.0, 1.0
        elif speed < CREEP_SPEED_MPS / 3:  # hill hold, until the lagged throttle overcomes the slope
            lagged_throttle, _, _ = self._lagged_input
            rollback_acceleration = GRAVITY_MPS2 * self._slope - resistance - throttle_gain * lagged_throttle
            brake = max(brake, HILL_HOLD_SAFETY_FACTOR * rollback_acceleration / brake_gain)
        throttle, brake = min(throttle, 1.0), min(brake, 1.0)
        (steering_gain,) = self._steering_model.coefficients
        angle = np.clip(command.steering / steering_gain, -vehicle.max_steering, vehicle.max_steering)
        self._commanded_input = np.array([throttle, brake, angle])
        return PedalCommand(float(throttle), float(brake), float(-angle / vehicle.max_steering))

    def reset_motion(self) -> None:
        """Assume rest on level ground, so that a stop command applies the full brake while odometry is missing."""
        self._last_sample, self._slope = None, 0.0
