"""The observation state of the ground, accumulated over sweeps in the odometry frame."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bytes, Floats
from goalflow_ros.geometry.transforms import compute_box_corners, to_local_frame
from goalflow_ros.perception.lidar import drivable_space
from goalflow_ros.perception.lidar.box_fitting import LENGTH
from goalflow_ros.perception.lidar.polar_bins import BIN_COUNT, BIN_SCALE, COLUMN_COUNT, get_range_bin
from goalflow_ros.perception.lidar.preprocessing import compute_azimuth
from goalflow_ros.scene import SurfaceState
from goalflow_ros.vehicle.braking import compute_braking_distance

RESOLUTION_M: Final = 0.5
UPDATE_BEHIND_M: Final = 12.0  # of the sensor; no plan reverses
FORWARD_QUADRANT: Final = slice(COLUMN_COUNT * 3 // 8, COLUMN_COUNT * 5 // 8)
BLIND_ZONE_FACTOR: Final = 1.5  # times the median range of the first ground return ahead
MAX_IRREGULAR_BLIND_ZONE_M: Final = 12.0  # the first ground return of a non-repetitive pattern varies by column
LEADER_MARGIN_M: Final = 6.0  # for the occluded length of a leader, and between it and the last ring before it
LEADER_REACTION_TIME_S: Final = 0.5
MIN_LEADER_COSINE: Final = 0.6  # between its velocity and both the line of sight and the ego heading

# The next state, indexed by the sweep's evidence and the previous state.
_TRANSITIONS: Final = np.tile(np.arange(len(SurfaceState), dtype=np.uint8), (drivable_space.HOLE + 1, 1))
_TRANSITIONS[drivable_space.INTERPOLATED, SurfaceState.UNKNOWN] = SurfaceState.INTERPOLATED
_TRANSITIONS[drivable_space.MEASURED] = SurfaceState.MEASURED
_TRANSITIONS[drivable_space.DROP, SurfaceState.INTERPOLATED] = SurfaceState.UNKNOWN
_TRANSITIONS[drivable_space.HOLE] = SurfaceState.HOLE


class SurfaceLayer:
    """A square window around the sensor. Each update makes a new array, so earlier `states` stay valid."""

    def __init__(self, range_ahead: float, range_around: float) -> None:
        self._half_count = int(np.ceil(range_ahead / RESOLUTION_M))
        self._range_around = range_around
        self._offset = np.zeros(2, np.int64)  # of cell (0, 0) from the odometry frame's origin, in cells
        self.states: Bytes = np.zeros((2 * self._half_count,) * 2, np.uint8)  # of SurfaceState, indexed by x and y

    @property
    def corner(self) -> Floats:
        """(2,) the position of the corner of cell (0, 0) in the odometry frame, m."""
        return self._offset * RESOLUTION_M

    def update(self, evidence: Bytes, origin: Floats, heading: float) -> None:
        """Fuse one sweep's polar `evidence`. `origin` is the sensor's position in the odometry frame."""
        offset = np.floor(origin[:2] / RESOLUTION_M).astype(np.int64) - self._half_count
        size, states = len(self.states), np.zeros_like(self.states)
        shifts = np.clip(offset - self._offset, -size, size).tolist()
        target = tuple(slice(max(-shift, 0), size - max(shift, 0)) for shift in shifts)
        states[target] = self.states[tuple(slice(max(shift, 0), size - max(-shift, 0)) for shift in shifts)]
        self.states, self._offset = states, offset
        x, y = self.corner + RESOLUTION_M / 2 - origin[:2]
        _fuse_evidence(states, evidence, _TRANSITIONS, x, y, heading, self._range_around)


def get_drivable_range(evidence: Bytes) -> float:
    """Return the range in m of the farthest drivable bin in FORWARD_QUADRANT."""
    ahead = evidence[FORWARD_QUADRANT]
    is_drivable = ((ahead == drivable_space.INTERPOLATED) | (ahead == drivable_space.MEASURED)).any(axis=0)
    return float((np.flatnonzero(is_drivable).max(initial=0) + 1) / BIN_SCALE) ** 2


def fill_uncovered_columns(evidence: Bytes, columns: np.ndarray) -> None:
    """Copy the evidence of the preceding column into each of `columns`, which lie between two rays."""
    for column in columns.tolist():
        evidence[column] = evidence[column - 1]


def assume_blind_zone_drivable(evidence: Bytes, first_ground_ranges: Floats) -> None:
    """At start-up no sweep has observed the ground under the lowest ring, and the vehicle could not move otherwise."""
    ahead = first_ground_ranges[FORWARD_QUADRANT]
    if ahead.any():
        median, high = np.percentile(ahead[ahead > 0], [50, 95])
        zone = evidence[:, : get_range_bin(max(BLIND_ZONE_FACTOR * median, min(high, MAX_IRREGULAR_BLIND_ZONE_M))) + 1]
        zone[zone == drivable_space.NO_EVIDENCE] = drivable_space.INTERPOLATED


def assume_leaders_drivable(evidence: Bytes, boxes: Floats, velocities: Floats, deceleration: float) -> None:
    """Mark the shadow of each receding vehicle as far as that vehicle needs to stop at `deceleration`.

    `boxes` (M, 6) and `velocities` (M, 2) are relative to the sensor, along the axle frame's axes.
    """
    distances = np.hypot(boxes[:, 0], boxes[:, 1]) + 1e-6
    speeds = (boxes[:, :2] * velocities).sum(axis=1) / distances
    min_speeds = MIN_LEADER_COSINE * np.hypot(velocities[:, 0], velocities[:, 1])
    for index in np.flatnonzero((np.minimum(speeds, velocities[:, 0]) > min_speeds) & (boxes[:, 0] > 0)):
        box, distance, speed = boxes[index], distances[index], speeds[index]
        azimuth = np.arctan2(box[1], box[0])
        corners = to_local_frame(compute_box_corners(box[:3], box[LENGTH:]), np.array([0.0, 0.0, azimuth]))
        columns = (azimuth + np.arctan2(corners[:, 1], corners[:, 0]) + np.pi) * COLUMN_COUNT / (2 * np.pi)
        margin = box[LENGTH] / 2 + LEADER_MARGIN_M
        stop_range = distance + margin + speed * LEADER_REACTION_TIME_S + compute_braking_distance(speed, deceleration)
        bins = slice(get_range_bin(max(distance - margin, 0.0)), get_range_bin(stop_range) + 1)
        shadow = evidence[max(int(columns.min()) - 1, 0) : int(columns.max()) + 2, bins]
        shadow[shadow == drivable_space.NO_EVIDENCE] = drivable_space.INTERPOLATED


@jit_compile
def _fuse_evidence(
    states: Bytes, evidence: Bytes, transitions: Bytes, start_x: float, start_y: float, heading: float, max_side: float
) -> None:
    """(`start_x`, `start_y`) is the center of cell (0, 0) relative to the sensor, along the odometry frame's axes."""
    size, flat = len(states), evidence.reshape(-1)
    cos, sin = np.cos(heading), np.sin(heading)
    step_x, step_y, keys = np.float32(RESOLUTION_M * sin), np.float32(RESOLUTION_M * cos), np.empty(size, np.uint32)
    for row in range(size):
        dx = start_x + row * RESOLUTION_M
        x0, y0 = np.float32(dx * cos + start_y * sin), np.float32(start_y * cos - dx * sin)
        # The cells of this row with x > -UPDATE_BEHIND_M and |y| < max_side.
        low, high = 0.0, float(size)
        for value, step in ((x0 + UPDATE_BEHIND_M, step_x), (y0 + max_side, step_y), (max_side - y0, -step_y)):
            if step > 1e-6:
                low = max(low, float(-value / step))
            elif step < -1e-6:
                high = min(high, float(-value / step))
            elif value < 0:
                high = 0.0
        first, count = int(min(low, size)), int(max(high, 0.0)) - int(min(low, size))
        for i in range(count):
            x, y = x0 + np.float32(first + i) * step_x, y0 + np.float32(first + i) * step_y
            column = np.int32(compute_azimuth(x, y) * np.float32(COLUMN_COUNT))
            keys[i] = column * BIN_COUNT + get_range_bin(np.sqrt(x * x + y * y))
        for i in range(count):
            observation = flat[keys[i]]
            if observation:
                states[row, np.uint32(first + i)] = transitions[observation, states[row, np.uint32(first + i)]]
