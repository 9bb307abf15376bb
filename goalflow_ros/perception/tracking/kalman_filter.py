"""A constant-velocity Kalman filter that measures the sides of a box, in the odometry frame.

A cluster's center shifts whenever more or less of it is visible. Each side is therefore a measurement of its own,
with a variance that depends on the viewing angle and on occlusion.
"""

from typing import Any, Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Floats
from goalflow_ros.perception.lidar.box_fitting import HEIGHT, LENGTH, compute_extent
from goalflow_ros.perception.tracking.detections import Detections, find_edges
from goalflow_ros.perception.tracking.track import get_directional_variance

TURN_NOISE_DENSITY, LONGITUDINAL_NOISE_DENSITY = 0.45, 2.0  # added at speed, m^2/s^3
OCCLUDED_SIDE_VARIANCE: Final = 1.5**2  # m^2
INNOVATION_GATE: Final = 12.0  # a larger normalized innovation squared is a change of shape, not of velocity
# Added to the velocity covariance beyond that gate, so that a second such measurement corrects the velocity quickly.
VELOCITY_VARIANCE_INFLATION: Final = 1.0  # m^2/s^2
SIDE_AGREEMENT_GATE: Final = 6.0  # two opposite sides are averaged if their squared difference is within this gate
ASSOCIATION_VARIANCE: Final = 0.04  # added to the innovation variance in the association cost, m^2
MAX_AXIS_COST: Final = 6.0
HEIGHT_COST_PER_M, SIZE_COST = 2.0, 4.0
ASSOCIATION_MARGIN_M: Final = 0.5


@jit_compile
def compute_side_variances(
    detections: Detections, index: int, heading: float, origin: Floats
) -> tuple[float, float, float, float]:
    """Return the variances (m^2) of the back, front, right and left limit of a detection along `heading`."""
    cells, box = detections.cells[detections.starts[index] : detections.starts[index + 1]], detections.boxes[index]
    x, y = box[0] - origin[0], box[1] - origin[1]
    distance = np.sqrt(x * x + y * y) + 1e-6
    x, y = x / distance, y / distance
    _, right, left = find_edges(cells, box, origin)
    is_right_occluded, is_left_occluded = detections.occluded_edges[index, 0], detections.occluded_edges[index, 1]

    def compute_variance(nx: float, ny: float) -> float:
        facing, leftward = -(nx * x + ny * y), ny * x - nx * y
        std = 0.03 + (0.03 + 0.003 * distance) * abs(leftward) + 0.0005 * distance + min(facing, 0.0) ** 2
        edge, is_occluded = (left, is_left_occluded) if leftward > 0 else (right, is_right_occluded)
        other = right + left - edge
        # A side that faces the sensor is reliable, unless the occluded edge alone defines it.
        is_defined_by_edge = (cells[edge, 0] - cells[other, 0]) * nx + (cells[edge, 1] - cells[other, 1]) * ny > 0.3
        return std**2 + (OCCLUDED_SIDE_VARIANCE if is_occluded and (is_defined_by_edge or facing < 0.7) else 0.0)

    cos, sin = np.cos(heading), np.sin(heading)
    return (
        compute_variance(-cos, -sin),
        compute_variance(cos, sin),
        compute_variance(sin, -cos),
        compute_variance(-sin, cos),
    )


@jit_compile
def predict_state(track: Any, dt: float, noise_density: float, mean: Floats, covariance: Floats) -> None:
    """Write the track's state after `dt` s into `mean` (4,) and `covariance` (4, 4)."""
    vx, vy = track.mean[2], track.mean[3]
    mean[0], mean[1], mean[2], mean[3] = track.mean[0] + vx * dt, track.mean[1] + vy * dt, vx, vy
    old, scale = track.covariance, 1 / (vx * vx + vy * vy + 4.0)
    for a in range(2):
        for b in range(2):
            noise = (noise_density + TURN_NOISE_DENSITY * (1 - 4 * scale)) * (a == b)
            noise += LONGITUDINAL_NOISE_DENSITY * scale * mean[2 + a] * mean[2 + b]
            mixed, velocity = old[a, 2 + b], old[2 + a, 2 + b]
            covariance[a, b] = old[a, b] + dt * (mixed + old[2 + a, b]) + dt**2 * velocity + noise * dt**3 / 3
            covariance[a, 2 + b] = covariance[2 + b, a] = mixed + dt * velocity + noise * dt**2 / 2
            covariance[2 + a, 2 + b] = velocity + noise * dt


@jit_compile
def compute_innovations(
    track: Any, mean: Floats, covariance: Floats, detections: Detections, index: int, origin: Floats, result: Floats
) -> float:
    """Write direction, innovation and measurement variance (2, 4) of each axis of the track's box into `result`.

    Returns the association cost, which is infinite outside the gate.
    """
    heading, cells = track.box[2], detections.cells[detections.starts[index] : detections.starts[index + 1]]
    cos, sin = np.cos(heading), np.sin(heading)
    limits = compute_extent(cells, track.box[0] + mean[0], track.box[1] + mean[1], cos, sin, 1)
    for axis, (x, y) in enumerate(((cos, sin), (-sin, cos))):
        gap = max(limits[2 * axis], -limits[2 * axis + 1]) - track.box[LENGTH + axis] / 2
        if gap > ASSOCIATION_MARGIN_M + 3.0 * np.sqrt(get_directional_variance(covariance, 0, x, y)):
            return np.inf
    variances = compute_side_variances(detections, index, heading, origin)
    cost = HEIGHT_COST_PER_M * min(abs(detections.boxes[index, HEIGHT] - track.box[HEIGHT]), 1.0)
    for axis, (x, y) in enumerate(((cos, sin), (-sin, cos))):
        half, prior = track.box[LENGTH + axis] / 2, get_directional_variance(covariance, 0, x, y)
        low, high = limits[2 * axis] + half, limits[2 * axis + 1] - half
        low_variance = max(variances[2 * axis], track.side_variances[2 * axis])
        high_variance = max(variances[2 * axis + 1], track.side_variances[2 * axis + 1])
        low_cost = low**2 / (prior + low_variance) + np.log(low_variance)
        if (low - high) ** 2 < SIDE_AGREEMENT_GATE * (low_variance + high_variance):
            weight = high_variance / (low_variance + high_variance)
            innovation, variance = weight * low + (1 - weight) * high, weight * low_variance
        elif low_cost < high**2 / (prior + high_variance) + np.log(high_variance):
            innovation, variance = low, low_variance
        else:
            innovation, variance = high, high_variance
        result[axis, 0], result[axis, 1], result[axis, 2], result[axis, 3] = x, y, innovation, variance
        total = prior + variance + ASSOCIATION_VARIANCE
        cost += min(innovation**2 / total, MAX_AXIS_COST) + np.log(total)
        cost += SIZE_COST * abs(low - high) / (limits[2 * axis + 1] - limits[2 * axis] + 2 * half + 1.0)
    return cost


@jit_compile
def correct_state(mean: Floats, covariance: Floats, innovations: Floats) -> None:
    """Apply the Kalman update along both axes in place. The position becomes relative to the measured one."""
    measured_x = mean[0] + innovations[0, 0] * innovations[0, 2] + innovations[1, 0] * innovations[1, 2]
    measured_y = mean[1] + innovations[0, 1] * innovations[0, 2] + innovations[1, 1] * innovations[1, 2]
    cross_covariance = np.empty(4)
    for axis in range(2):
        x, y, variance = innovations[axis, 0], innovations[axis, 1], innovations[axis, 3]
        innovation = (measured_x - mean[0]) * x + (measured_y - mean[1]) * y
        if innovation**2 > INNOVATION_GATE * (get_directional_variance(covariance, 0, x, y) + variance):
            for a in range(2):
                for b in range(2):
                    projection = innovations[axis, a] * innovations[axis, b]
                    covariance[a, b] += innovation**2 * projection
                    covariance[2 + a, 2 + b] += VELOCITY_VARIANCE_INFLATION * projection
        total = get_directional_variance(covariance, 0, x, y) + variance
        for a in range(4):
            cross_covariance[a] = covariance[a, 0] * x + covariance[a, 1] * y
        for a in range(4):
            mean[a] += cross_covariance[a] * innovation / total
            for b in range(4):
                covariance[a, b] -= cross_covariance[a] * cross_covariance[b] / total
    mean[0] -= measured_x
    mean[1] -= measured_y
