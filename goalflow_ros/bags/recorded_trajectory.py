"""The ego trajectory in a bag's odometry, as a route and as the reference for plans."""

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from goalflow_ros.common.state import HORIZON_S, SPEED, STATE_TIMES_S, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.inputs.decoders.odometry import OdometryBuffer
from goalflow_ros.inputs.message_buffer import NS_PER_S

MIN_SAMPLE_INTERVAL_NS = NS_PER_S // 25
ROUTE_SPACING_M = 1.0
MIN_EXTRAPOLATION_SPEED_MPS = 0.5  # a recording that ends below this speed ends at the destination


class RecordedTrajectory:
    """Built from (recording time in ns, Odometry message) pairs. It ends where the header stamps jump backward."""

    def __init__(self, odometry: Iterable[tuple[int, Any]], settings: Settings) -> None:
        buffer = OdometryBuffer(settings, settings.inputs.timeout)
        stamps_ns, positions, lags_s = array("q"), array("d"), array("d")
        last_sample = None
        for recorded_ns, message in odometry:
            buffer.receive_message(message, recorded_ns)
            sample = buffer.latest
            if sample and (not stamps_ns or sample.stamp_ns - stamps_ns[-1] >= MIN_SAMPLE_INTERVAL_NS):
                stamps_ns.append(sample.stamp_ns)
                positions.extend(sample.state[:2])
                lags_s.append((recorded_ns - sample.stamp_ns) / NS_PER_S)
                last_sample = sample
        self.error_message = "" if last_sample else buffer.get_error_message(0)
        self.frame_id = last_sample.base_frame.odometry_frame_id if last_sample else ""
        self.base_frame_id = last_sample.base_frame.base_frame_id if last_sample else ""
        self.recording_lag_s = float(np.median(lags_s)) if last_sample else 0.0  # recording time minus header stamp
        self._stamps_ns, self._positions = np.array(stamps_ns), np.reshape(positions, (-1, 2))
        self._route_points, self._route_indices = _downsample_positions(self._positions)
        if last_sample and last_sample.state[SPEED] > MIN_EXTRAPOLATION_SPEED_MPS:
            self._route_points = np.r_[self._route_points, _extrapolate_route(last_sample.state, settings)]

    def get_route_index(self, stamp_ns: int) -> int:
        """Return the index of the route point that the ego had reached at `stamp_ns`."""
        sample_index = min(int(np.searchsorted(self._stamps_ns, stamp_ns)), len(self._stamps_ns) - 1)
        return int(self._route_indices[sample_index])

    def get_route_points(self, first_index: int, last_index: int) -> Floats:
        """Return the route points (K, 2) in an inclusive index range, in m in the odometry frame."""
        return self._route_points[max(first_index, 0) : last_index + 1]

    def compute_mean_deviation(self, trajectory: Trajectory) -> float | None:
        """Return the average displacement error in m over the recorded part of the horizon, or None without one."""
        start, stop = np.searchsorted(self._stamps_ns, trajectory.stamp_ns + np.array([-1, 5]) * NS_PER_S)
        if start == stop:
            return None
        times_s = (self._stamps_ns[start:stop] - trajectory.stamp_ns) / NS_PER_S
        is_recorded = (STATE_TIMES_S > 0) & (times_s[0] <= STATE_TIMES_S) & (times_s[-1] >= STATE_TIMES_S)
        if not is_recorded.any():
            return None
        recorded_positions = np.column_stack(
            [np.interp(STATE_TIMES_S[is_recorded], times_s, axis) for axis in self._positions[start:stop].T]
        )
        return float(np.hypot(*(trajectory.states[is_recorded, :2] - recorded_positions).T).mean())


def _downsample_positions(positions: Floats) -> tuple[Floats, np.ndarray]:
    """Return points (K, 2) ROUTE_SPACING_M apart that end at the last position, and each position's point index."""
    points, point_indices = list(positions[:1]), np.zeros(len(positions), np.int64)
    for index, position in enumerate(positions):
        if np.hypot(*(position - points[-1])) >= ROUTE_SPACING_M:
            points.append(position)
        point_indices[index] = len(points) - 1
    if len(points) > 1:
        points[-1] = positions[-1]
    return np.reshape(points, (-1, 2)), point_indices


def _extrapolate_route(state: Floats, settings: Settings) -> Floats:
    """Return points (K, 2) straight ahead of `state`, far enough that no plan brakes for the end of the route."""
    max_speed = max(state[SPEED], settings.speed_limit)
    length = 2 * max_speed * HORIZON_S + max_speed**2 / (2 * settings.goal.deceleration)
    distances = np.arange(ROUTE_SPACING_M, length, ROUTE_SPACING_M)
    return advance_poses(np.tile(state, (len(distances), 1)), distances)[:, :2]
