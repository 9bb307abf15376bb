"""Maneuvers: a cubic transition to a lateral offset, combined with a speed profile of two constant accelerations."""

from typing import Final

import numpy as np

from goalflow_ros.baselines.curve_speed import compute_curve_speed_profile
from goalflow_ros.common.state import HEADING, POSE_COUNT, POSE_INTERVAL_S, SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.planning.constraints.destination import compute_stopping_speed
from goalflow_ros.planning.passing.frenet import FrenetFrame
from goalflow_ros.scene import World

# Columns of a maneuver (5,): m, m, m/s^2, m/s^2 and s.
TARGET_OFFSET, TRANSITION_LENGTH, FIRST_ACCELERATION, SECOND_ACCELERATION, SWITCH_TIME = range(5)
MANEUVER_SIZE: Final = 5

SUBSTEP_COUNT: Final = 2  # integration steps per pose
MAX_HEADING_ERROR_RAD: Final = 1.0  # bounds the initial slope of a transition
MIN_RADIUS_RATIO: Final = 0.3  # bounds the radius of an offset curve relative to the path's


class ManeuverSampler:
    """Converts maneuvers to candidates that respect the speed limit, the path's curves and the stop point."""

    def __init__(self, frame: FrenetFrame, world: World, settings: Settings) -> None:
        self._frame, self._speed = frame, max(float(world.ego[SPEED]), 0.0)
        self._initial_slope = np.tan(np.clip(frame.ego_heading, -MAX_HEADING_ERROR_RAD, MAX_HEADING_ERROR_RAD))
        speed_limit = min(world.speed_limit or settings.speed_limit, settings.vehicle.max_speed)
        self._speed_limits = compute_curve_speed_profile(frame.path, speed_limit)
        self._stop_arc = np.inf if world.stop_distance is None else world.stop_distance
        self._settings = settings

    def compute_offsets(self, maneuvers: Floats, arcs: Floats) -> tuple[Floats, Floats]:
        """Return the offsets and their slopes at `arcs` (N, ...), for `maneuvers` (N, 5), by Hermite interpolation."""
        shape = (-1,) + (1,) * (arcs.ndim - 1)
        target, length = maneuvers[:, TARGET_OFFSET].reshape(shape), maneuvers[:, TRANSITION_LENGTH].reshape(shape)
        fraction, error = np.minimum(np.maximum(arcs, 0.0) / length, 1.0), self._frame.ego_offset - target
        remainder = 1 - fraction
        offsets = target + remainder**2 * (error + fraction * (2 * error + self._initial_slope * length))
        return offsets, remainder * (self._initial_slope - fraction * (3 * self._initial_slope + 6 * error / length))

    def compute_candidates(self, maneuvers: Floats) -> Floats:
        """Return the poses (N, 8, 3) in the axle frame of `maneuvers` (N, 5)."""
        arcs = self._integrate_arcs(maneuvers)
        offsets, slopes = self.compute_offsets(maneuvers, arcs)
        poses = self._frame.compute_poses(arcs, offsets)
        poses[..., HEADING] += np.arctan(slopes)
        # The transition starts exactly at the ego pose only in the linearized frame.
        poses[..., :2] -= self._frame.compute_poses(np.zeros(1), self._frame.ego_offset)[:, :2]
        return poses

    def _integrate_arcs(self, maneuvers: Floats) -> Floats:
        """Return the arc lengths (N, 8) along the path at the times of the poses."""
        frame, gate, step_s = self._frame, self._settings.gate, POSE_INTERVAL_S / SUBSTEP_COUNT
        arc, speed, arcs = np.zeros(len(maneuvers)), np.full(len(maneuvers), self._speed), []
        first, second = maneuvers[:, FIRST_ACCELERATION], maneuvers[:, SECOND_ACCELERATION]
        for step in range(POSE_COUNT * SUBSTEP_COUNT):
            first_duration = np.minimum(np.maximum(maneuvers[:, SWITCH_TIME] - step * step_s, 0.0), step_s)
            next_speed, next_arc = speed + second * step_s + (first - second) * first_duration, arc + speed * step_s
            speed_limit = np.interp(next_arc, frame.arcs, self._speed_limits)
            next_speed = np.minimum(next_speed, np.maximum(speed_limit, speed - gate.comfortable_deceleration * step_s))
            stopping_speed = compute_stopping_speed(self._stop_arc - next_arc, self._settings.goal.deceleration)
            next_speed = np.minimum(next_speed, np.maximum(stopping_speed, speed - gate.firm_deceleration * step_s))
            next_speed = np.maximum(next_speed, 0.0)
            offset, slope = self.compute_offsets(maneuvers, (arc + next_arc) / 2)
            radius_ratio = np.maximum(1 - offset * np.interp(arc, frame.arcs, frame.curvatures), MIN_RADIUS_RATIO)
            arc, speed = arc + step_s * (speed + next_speed) / 2 / np.hypot(radius_ratio, slope), next_speed
            arcs.append(arc)
        return np.stack(arcs[SUBSTEP_COUNT - 1 :: SUBSTEP_COUNT], axis=1)
