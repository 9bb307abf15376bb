"""The speed limits and the stop point of one cycle. The tracker retimes to them and the validator enforces them."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import HEADING, Floats, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.scene import World

MAX_RELATIVE_SPEED_TOLERANCE: Final = 0.1  # fraction of the limit
MAX_URBAN_SPEED_LIMIT_MPS: Final = 17.0  # no pedestrians are assumed on roads with a higher limit
MAX_OCCLUDER_CLEARANCE_M: Final = 2.5  # with more lateral clearance, an emerging pedestrian is detected in time
PASSING_SPEED_PER_CLEARANCE: Final = 2.0  # m/s per m
OCCLUDER_WINDOW_M: Final = 1.0  # an occluder applies within this longitudinal distance of the front bumper


class SpeedConstraints(NamedTuple):
    """Speeds are in m/s and distances in m. An absent constraint is infinite."""

    speed_limit: float
    max_speed: float  # no tolerance applies to it
    speed_tolerance: float
    stop_distance: float  # arc length of the rear axle
    occluders: Floats  # (M, 6) center x and y, cosine, sine, half length and half width, in the world's frame
    passing_speed: float
    front: float
    half_width: float
    approach_deceleration: float  # m/s^2, ahead of a lower speed limit
    comfortable_deceleration: float  # m/s^2, the maximum for a speed limit
    stop_deceleration: float  # m/s^2, ahead of the stop point
    firm_deceleration: float  # m/s^2, the maximum for the stop point and the sensor range


def collect_speed_constraints(world: World, settings: Settings) -> SpeedConstraints:
    gate, vehicle = settings.gate, settings.vehicle
    speed_limit = min(math.inf if world.speed_limit is None else float(world.speed_limit), vehicle.max_speed)
    occluders = np.zeros((0, 6))
    if world.screens is not None and speed_limit <= MAX_URBAN_SPEED_LIMIT_MPS:
        x, y, heading = world.screens.pose.T
        occluders = np.column_stack([x, y, np.cos(heading), np.sin(heading), world.screens.size[:, :2] / 2])
    firm_deceleration = min(gate.firm_deceleration, vehicle.max_deceleration)
    comfortable_deceleration = min(gate.comfortable_deceleration, firm_deceleration)
    return SpeedConstraints(
        speed_limit=float(speed_limit),
        max_speed=float(vehicle.max_speed),
        speed_tolerance=float(gate.speed_tolerance),
        stop_distance=math.inf if world.stop_distance is None else float(world.stop_distance),
        occluders=as_contiguous_array(occluders),
        passing_speed=float(settings.goal.passing_speed),
        front=float(vehicle.front),
        half_width=vehicle.width / 2,
        approach_deceleration=0.75 * comfortable_deceleration,  # the rest is control margin
        comfortable_deceleration=float(comfortable_deceleration),
        stop_deceleration=min(max(comfortable_deceleration, settings.goal.deceleration), 0.9 * firm_deceleration),
        firm_deceleration=float(firm_deceleration),
    )


@jit_compile
def add_speed_tolerance(limit: float, constraints: SpeedConstraints) -> float:
    """Return the highest speed that the validator accepts under `limit`."""
    tolerance = min(constraints.speed_tolerance, MAX_RELATIVE_SPEED_TOLERANCE * limit)
    return min(limit + tolerance, constraints.max_speed)


@jit_compile
def compute_arc_lengths(poses: Floats) -> Floats:
    """Return the cumulative distance (K,) in m along poses (K, >= 2). Callable from Numba kernels."""
    arc_lengths = np.zeros(len(poses))
    for k in range(1, len(poses)):
        arc_lengths[k] = arc_lengths[k - 1] + math.sqrt(
            (poses[k, X] - poses[k - 1, X]) ** 2 + (poses[k, Y] - poses[k - 1, Y]) ** 2
        )
    return arc_lengths


@jit_compile
def compute_occlusion_limits(
    poses: Floats, arc_lengths: Floats, constraints: SpeedConstraints, max_clearance: float
) -> Floats:
    """Return the speed limit (K,) at rear axle poses (K, >= 3) in the world's frame, with arc lengths `arcs` (K,).

    It is finite where the front bumper is alongside an occluder with less than `max_clearance` of lateral clearance.
    """
    limits, occluders = np.full(len(poses), math.inf), constraints.occluders
    if len(occluders) == 0:
        return limits
    cosines, sines = np.cos(poses[:, HEADING]), np.sin(poses[:, HEADING])
    for m in range(len(occluders)):
        cos, sin, half_length, half_width = occluders[m, 2], occluders[m, 3], occluders[m, 4], occluders[m, 5]
        next_arc_length = 0.0
        for k in range(len(poses)):
            if arc_lengths[k] < next_arc_length:
                continue
            dx = poses[k, X] + constraints.front * cosines[k] - occluders[m, X]
            dy = poses[k, Y] + constraints.front * sines[k] - occluders[m, Y]
            along, across = abs(dx * cos + dy * sin) - half_length, abs(dy * cos - dx * sin) - half_width
            clearance = math.sqrt(max(along, 0.0) ** 2 + max(across, 0.0) ** 2) - constraints.half_width
            # Sphere tracing. Turning moves the bumper by at most 2 * front relative to the axle.
            next_arc_length = arc_lengths[k] + clearance - max_clearance - 2 * constraints.front
            if clearance < max_clearance:
                extent = half_length * abs(cos * cosines[k] + sin * sines[k])
                extent += half_width * abs(sin * cosines[k] - cos * sines[k])
                if abs(dx * cosines[k] + dy * sines[k]) <= extent + OCCLUDER_WINDOW_M:
                    limit = constraints.passing_speed + PASSING_SPEED_PER_CLEARANCE * max(clearance, 0.0)
                    limits[k] = min(limits[k], limit)
    return limits


@jit_compile
def compute_approach_speeds(limits: Floats, arc_lengths: Floats, deceleration: float, lead_distance: float) -> Floats:
    """Return the highest speeds (K,) from which `deceleration` meets each later limit (K,) `lead_distance` early."""
    squared_speeds = np.full(len(limits), math.inf)
    for limit_index in range(len(limits)):
        if limits[limit_index] < math.inf:
            for k in range(limit_index + 1):
                distance = max(arc_lengths[limit_index] - arc_lengths[k] - lead_distance, 0.0)
                squared_speeds[k] = min(squared_speeds[k], limits[limit_index] ** 2 + 2 * deceleration * distance)
    return np.sqrt(squared_speeds)
