"""A model of Autoware's trajectory follower and planning validator, with their default parameters.

It reads only messages, and imports nothing from the planner, so that it shares no assumption with the encoder.
"""

import math
from collections import deque

import numpy as np

ZERO_SPEED_MPS = 1e-3
CONTROL_PERIOD_S = 0.025
DELAY_COMPENSATION_S = 0.17
ACTUATOR_DELAY_STEPS = 4
ACTUATOR_LAG_S = 0.1


def to_seconds(time):
    return time.sec + time.nanosec * 1e-9


def wrap_angle(angle):
    return np.angle(np.exp(1j * angle))


class ReferencePath:
    """The points of a Trajectory or CandidateTrajectory. Positions are complex numbers."""

    def __init__(self, message):
        poses = [point.pose for point in message.points]
        self.stamp_s = to_seconds(message.header.stamp)
        self.positions = np.array([complex(pose.position.x, pose.position.y) for pose in poses])
        self.yaws = np.unwrap([2 * math.atan2(pose.orientation.z, pose.orientation.w) for pose in poses])
        self.speeds = np.array([point.longitudinal_velocity_mps for point in message.points])
        self.accelerations = np.array([point.acceleration_mps2 for point in message.points])
        self.times = np.array([to_seconds(point.time_from_start) for point in message.points])
        self.segments = np.diff(self.positions)
        self.arcs = np.r_[0.0, np.cumsum(np.abs(self.segments))]

    def project_position(self, position):
        """Return the nearest segment's index, and the unclipped arc length and lateral offset of `position`."""
        local = (position - self.positions[:-1]) * np.exp(-1j * np.angle(self.segments))
        index = int(np.argmin(np.abs(local - np.clip(local.real, 0, np.abs(self.segments)))))
        return index, self.arcs[index] + local[index].real, local[index].imag

    def interpolate_values(self, values, arc):
        return np.interp(arc, self.arcs, values)

    def compute_stop_distance(self, position):
        """The stop point is the first point of the whole trajectory with a zero speed, or else the last point."""
        is_zero = np.abs(self.speeds) < ZERO_SPEED_MPS
        return self.arcs[np.argmax(is_zero) if is_zero.any() else -1] - self.project_position(position)[1]

    def compute_curvatures(self):
        """Return the curvature of the circle through each point and its neighbors at least 1 m away."""
        before = np.searchsorted(self.arcs, self.arcs - 1.0, side="right") - 1
        after = np.searchsorted(self.arcs, self.arcs + 1.0)
        is_inner = (before >= 0) & (after < len(self.arcs))
        first, middle, last = (self.positions[index] for index in (before[is_inner], is_inner, after[is_inner]))
        curvatures = 2 * np.sin(np.angle((last - middle) / (middle - first))) / np.abs(last - first)
        return np.interp(self.arcs, self.arcs[is_inner], curvatures)


def find_violations(path, previous_path, vehicle, now_s):
    """Return the name and value of each rule of the follower and the validator that `path` violates."""
    arrays = path.positions, path.yaws, path.speeds, path.accelerations
    if len(path.positions) < 3 or not all(np.isfinite(values).all() for values in arrays):
        return ["fewer than 3 points, or a value that is not finite"]
    lengths, curvatures = np.abs(path.segments), path.compute_curvatures()
    steering_angles = np.arctan(vehicle.wheelbase * curvatures)
    mean_speeds = (path.speeds[1:] + path.speeds[:-1]) / 2
    index, arc, _ = path.project_position(vehicle.position)
    required_length = vehicle.speed**2 / 6 - 2
    measurements = {  # name: (value, maximum)
        "overlapping points": (-lengths.min(), -1e-3),
        "time step": (-np.diff(path.times).min(), -1e-9),
        "point interval": (lengths.max(), 100.0),
        "curvature": (np.abs(curvatures).max(), 1.0),
        "relative angle": (np.abs(wrap_angle(np.diff(np.angle(path.segments)))).max(), 2.0),
        "follower deceleration": (-path.accelerations.min(), 5.0),
        "follower acceleration": (path.accelerations.max(), 3.0),
        "lateral acceleration": (np.abs(path.speeds**2 * curvatures).max(), 9.8),
        # The validator's own formula, which is not the time derivative of the lateral acceleration.
        "lateral jerk": (np.abs(3 * path.speeds**2 * path.accelerations * curvatures).max(), 7.0),
        "steering": (np.abs(steering_angles).max(), 1.414),
        "steering rate": (np.abs(np.diff(steering_angles) * mean_speeds / lengths).max(), 10.0),
        "longitudinal deviation": (max(-arc, arc - path.arcs[-1]), 1.0),
        "yaw deviation": (abs(wrap_angle(path.interpolate_values(path.yaws, arc) - vehicle.yaw)), math.pi / 2),
        "missing forward length": (required_length - (path.arcs[-1] - arc), 0.0),
        "stop point overshoot": (-path.compute_stop_distance(vehicle.position), 1.5),
        "age": (now_s - path.stamp_s, 1.0),
    }
    if previous_path:
        previous_index = previous_path.project_position(vehicle.position)[0]
        shift = path.positions[index] - previous_path.positions[previous_index]
        shift *= np.exp(-1j * previous_path.yaws[previous_index])
        measurements["lateral shift"] = (abs(shift.imag), 0.5)
        measurements["forward shift"] = (shift.real * (index == 0), 1.0)
        measurements["backward shift"] = (-shift.real * (index == len(lengths) - 1), 0.1)
    return [f"{name}: {value:.3f} > {maximum}" for name, (value, maximum) in measurements.items() if value > maximum]


class FollowerVehicle:
    """A kinematic bicycle with delayed actuators, under the follower's state machine in its spatial mode.

    The speed control is feedforward and proportional. The steering is pure pursuit, where Autoware has an MPC.
    """

    def __init__(self, x=0.0, y=0.0, yaw=0.0, speed=0.0, wheelbase=2.79):
        self.position, self.yaw, self.speed, self.wheelbase = complex(x, y), yaw, speed, wheelbase
        self.acceleration = self.steering = self._command = 0.0
        self.mode = "drive" if speed else "stopped"
        self._delayed_commands = deque([0.0] * ACTUATOR_DELAY_STEPS)

    @property
    def yaw_rate(self):
        return self.speed * math.tan(self.steering) / self.wheelbase

    def follow_path(self, path, duration_s):
        for _ in range(round(duration_s / CONTROL_PERIOD_S)):
            stop_distance = path.compute_stop_distance(self.position)
            self._update_mode(stop_distance)
            target = np.clip(self._compute_acceleration(path, stop_distance), -5.0, 3.0)
            self._command += np.clip(target - self._command, -5.0 * CONTROL_PERIOD_S, 2.0 * CONTROL_PERIOD_S)
            self._delayed_commands.append(self._command)
            self._integrate_motion(self._delayed_commands.popleft(), self._compute_steering(path))

    def _update_mode(self, stop_distance):
        assert stop_distance > -1.5, "the follower enters its emergency state"
        if self.mode == "drive" and stop_distance < 0.5:
            self.mode = "stopping"
        elif self.mode == "stopping" and self.speed < 0.01:
            self.mode = "stopped"
        elif self.mode != "drive" and stop_distance > (0.5 if self.mode == "stopped" else 1.5):
            self.mode, self._command = "drive", max(self._command, 0.0)

    def _compute_acceleration(self, path, stop_distance):
        if self.mode == "stopped":
            return -3.4
        if self.mode == "stopping":
            return -np.clip(self.speed**2 / (2 * stop_distance), 0.5, 0.8) if stop_distance > 0 else -3.4
        predicted_speed = max(self.speed + self.acceleration * DELAY_COMPENSATION_S, 0.0)
        arc = path.project_position(self.position)[1] + (self.speed + predicted_speed) / 2 * DELAY_COMPENSATION_S
        speed_error = path.interpolate_values(path.speeds, arc) - predicted_speed
        return path.interpolate_values(path.accelerations, arc) + np.clip(speed_error, -1.0, 1.0)

    def _compute_steering(self, path):
        if self.mode == "stopped":
            return self.steering
        target = path.interpolate_values(
            path.positions, path.project_position(self.position)[1] + max(2.0, 0.6 * self.speed)
        )
        local = (target - self.position) * np.exp(-1j * self.yaw)
        return float(np.clip(math.atan(2 * self.wheelbase * local.imag / abs(local) ** 2), -0.7, 0.7))

    def _integrate_motion(self, acceleration_command, steering_command):
        gain = CONTROL_PERIOD_S / ACTUATOR_LAG_S
        self.steering += gain * (steering_command - self.steering)
        self.acceleration += gain * (acceleration_command - self.acceleration)
        self.acceleration = max(self.acceleration, -self.speed / CONTROL_PERIOD_S)
        self.speed = max(self.speed + self.acceleration * CONTROL_PERIOD_S, 0.0)
        self.yaw += self.yaw_rate * CONTROL_PERIOD_S
        self.position += self.speed * CONTROL_PERIOD_S * np.exp(1j * self.yaw)
