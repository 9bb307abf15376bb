"""Generated hazards on an open road. Each can be avoided by braking, and most clear after a timeout."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import STEP_S, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.sensors.lidar_patterns import LidarPattern
from goalflow_ros.vehicle.braking import compute_braking_distance, compute_stopping_distance

HAZARD_NAMES: Final = (
    "stopped car",
    "braking leader",
    "cut-in",
    "pedestrian",
    "debris",
    "red light",
    "lying person",
    "child",
    "post",
    "boom barrier",
    "animal",
    "drop-off",
    "trench",
    "blocked sector",
)
MIN_EGO_SPEED_MPS, MAX_EGO_SPEED_MPS = 6.0, 25.0
ONSET_TIME_S: Final = 1.5
# Full braking from REACTION_TIME_S after the onset ends short of the hazard, by a margin within these limits.
REACTION_TIME_S: Final = 1.0
STOP_MARGIN_LIMITS_M: Final = (2.0, 15.0)
LANE_WIDTH_M: Final = 3.5
DEPARTURE_ACCELERATION_MPS2: Final = 2.5  # of a vehicle once the hazard has cleared
JUNCTION_SIZE_M: Final = (15.0, 2 * LANE_WIDTH_M, 0.0)  # of the area behind a red light
# Minimum and maximum size, and the limits of the underside's height, m.
STATIC_HAZARDS: Final = {
    "lying person": ((0.35, 1.4, 0.25), (0.55, 1.9, 0.35), (0.0, 0.0)),
    "child": ((0.25, 0.3, 0.85), (0.35, 0.45, 1.3), (0.0, 0.0)),
    "post": ((0.08, 0.08, 0.8), (0.2, 0.2, 1.5), (0.0, 0.0)),
    "boom barrier": ((0.08, 4.0, 0.08), (0.15, 6.0, 0.15), (0.8, 1.2)),
    "drop-off": ((300.0, 3 * LANE_WIDTH_M, 0.0), (300.0, 3 * LANE_WIDTH_M, 0.0), (-5.0, -1.0)),
    "trench": ((2.0, 3 * LANE_WIDTH_M, 0.0), (5.0, 3 * LANE_WIDTH_M, 0.0), (-2.0, -0.8)),
}
# A hazard is detectable if it has MIN_HIT_COUNT returns in MIN_SWEEP_COUNT sweeps; more if it has to be tracked.
MIN_HIT_COUNT, MIN_SWEEP_COUNT, MIN_TRACKED_SWEEP_COUNT = 3, 2, 10
MIN_HIT_HEIGHT_M, HIT_HEIGHT_PER_M, MIN_PIT_DEPTH_M = 0.14, 0.001, 0.22


@dataclass(frozen=True)
class Hazard:
    """A box that moves in the Frenet frame of the ego lane. Arc lengths start at the ego's initial rear axle."""

    name: str  # one of HAZARD_NAMES
    object_type: Kind
    size: Floats  # (3,) longitudinal, lateral and vertical, m
    arc_length: float  # of its center, m
    lateral_offset: float = 0.0  # to the left of the centerline, m
    speed: float = 0.0  # longitudinal, m/s
    deceleration: float = 0.0  # from the onset, m/s^2
    lateral_speed: float = 0.0  # from the onset until it reaches `target_offset`, m/s
    target_offset: float = 0.0  # m
    clear_timeout: float = 15.0  # it clears this long after the onset, or soon after the ego vehicle has stopped, s
    bottom: float = 0.0  # height of its underside, m; negative for a pit, whose footprint the box is
    is_rounded: bool = False
    is_permanent: bool = False  # it never clears, and the ego vehicle has to remain stopped

    def advance_step(self, time: float, is_cleared: bool, max_speed: float) -> "Hazard":
        """Return the hazard STEP_S after `time`."""
        if time < ONSET_TIME_S - STEP_S / 2:
            return replace(self, arc_length=self.arc_length + self.speed * STEP_S)
        acceleration, target_offset = -self.deceleration, self.target_offset
        if is_cleared and self.object_type is Kind.VEHICLE:
            acceleration = DEPARTURE_ACCELERATION_MPS2
        if is_cleared and self.object_type is Kind.PEDESTRIAN:
            target_offset = np.sign(self.lateral_speed) * 2 * LANE_WIDTH_M
        speed = float(np.clip(self.speed + STEP_S * acceleration, 0.0, max_speed))
        max_lateral_step = abs(self.lateral_speed) * STEP_S
        lateral_step = float(np.clip(target_offset - self.lateral_offset, -max_lateral_step, max_lateral_step))
        arc_length = self.arc_length + STEP_S * (self.speed + speed) / 2
        return replace(self, arc_length=arc_length, speed=speed, lateral_offset=self.lateral_offset + lateral_step)


def generate_hazard(name: str, speed: float, vehicle: VehicleSettings, rng: np.random.Generator) -> Hazard:
    """Return a random hazard of type `name` that an ego vehicle at constant `speed` (m/s) would collide with."""

    def sample_gap(closing_speed: float) -> float:
        stopping_distance = compute_stopping_distance(closing_speed, vehicle.max_deceleration, REACTION_TIME_S)
        return float(stopping_distance + rng.uniform(*STOP_MARGIN_LIMITS_M))

    def create_hazard(
        object_type: Kind, size: Floats, gap: float, object_speed: float = 0.0, offset: float = 0.0
    ) -> Hazard:
        """`gap` is the distance from the ego's front bumper at the onset, m."""
        arc_length = (speed - object_speed) * ONSET_TIME_S + vehicle.front + gap + size[0] / 2
        return Hazard(name, object_type, size, arc_length, offset, object_speed)

    vehicle_size, side = rng.uniform([4.0, 1.7, 1.4], [5.8, 2.1, 2.4]), rng.choice([-1.0, 1.0])
    offset, far_side_offset = rng.uniform(-0.8, 0.8), -side * 2 * LANE_WIDTH_M
    if name == "stopped car":
        return create_hazard(Kind.VEHICLE, vehicle_size, sample_gap(speed), offset=1.5 * offset)
    if name == "braking leader":
        deceleration = rng.uniform(5.0, 8.0)
        gap = max(sample_gap(speed) - compute_braking_distance(speed, deceleration), REACTION_TIME_S * speed)
        return replace(create_hazard(Kind.VEHICLE, vehicle_size, gap, speed, offset / 2), deceleration=deceleration)
    if name == "cut-in":
        object_speed = speed * rng.uniform(0.3, 0.7)
        gap = sample_gap(speed - object_speed)
        lateral_speed = min(LANE_WIDTH_M * (speed - object_speed) / gap * rng.uniform(1.0, 1.3), 0.4 * object_speed)
        hazard = create_hazard(Kind.VEHICLE, vehicle_size, gap, object_speed, side * LANE_WIDTH_M)
        return replace(hazard, lateral_speed=-side * lateral_speed, clear_timeout=8.0)
    if name == "pedestrian":
        gap, lateral_speed = sample_gap(speed), rng.uniform(1.0, 2.2)
        start_offset = side * max(lateral_speed * gap / speed + offset, LANE_WIDTH_M / 2 + 0.5)
        target_offset = rng.choice([offset, far_side_offset])  # half of them stop in the lane
        size = rng.uniform([0.4, 0.4, 1.2], [0.6, 0.6, 1.9])
        hazard = create_hazard(Kind.PEDESTRIAN, size, gap, offset=start_offset)
        return replace(hazard, lateral_speed=-side * lateral_speed, target_offset=target_offset, clear_timeout=8.0)
    if name == "debris":
        size = rng.uniform([0.3, 0.5, 0.25], [1.0, 1.5, 0.5])
        return create_hazard(Kind.GENERIC, size, sample_gap(speed), offset=offset)
    if name == "red light":
        return create_hazard(Kind.SIGN, np.array(JUNCTION_SIZE_M), sample_gap(speed))
    if name == "blocked sector":
        return create_hazard(Kind.VEHICLE, vehicle_size, sample_gap(speed), offset=offset)
    if name == "animal":
        gap, lateral_speed = sample_gap(speed), rng.uniform(1.0, 2.5)
        size = rng.uniform([0.25, 0.6, 0.35], [0.4, 1.1, 0.7])
        hazard = create_hazard(Kind.PEDESTRIAN, size, gap, offset=side * (lateral_speed * gap / speed + offset / 2))
        hazard = replace(hazard, lateral_speed=-side * lateral_speed, target_offset=far_side_offset)
        return replace(hazard, is_rounded=True, clear_timeout=8.0)
    min_size, max_size, bottom_limits = STATIC_HAZARDS[name]
    size, bottom = rng.uniform(min_size, max_size), rng.uniform(*bottom_limits)
    hazard = create_hazard(Kind.GENERIC, size, sample_gap(speed), offset=offset)
    return replace(hazard, bottom=bottom, is_rounded=name in ("lying person", "child", "post"), is_permanent=True)


def is_detectable(
    hazard: Hazard, speed: float, pattern: LidarPattern, origin: Floats, vehicle: VehicleSettings
) -> bool:
    """Return whether enough rays hit `hazard` on a straight approach at `speed`, while braking can still avoid it.

    A sparse pattern passes over or under a small object at most ranges, so it supports only low speeds.
    """
    braking_distance = compute_braking_distance(speed, vehicle.max_deceleration)
    min_range = vehicle.front - origin[0] + speed * REACTION_TIME_S + braking_distance + STOP_MARGIN_LIMITS_M[0]
    ranges = min_range + speed * STEP_S * np.arange(round(ONSET_TIME_S / STEP_S))
    rays = pattern.get_rays(0.0)[0].reshape(-1, 3)
    rays = rays[rays[:, 0] > 0.9]
    offsets, heights = (ranges[:, None] * rays[:, axis] / rays[:, 0] for axis in (1, 2))
    if hazard.bottom < 0:  # a ray enters the pit, and is deep enough at the far wall
        far_heights = heights + min(hazard.size[0], 10.0) * rays[:, 2] / rays[:, 0]
        is_hit = (heights + origin[2] > 0) & (far_heights + origin[2] < -MIN_PIT_DEPTH_M)
    else:
        min_heights = np.maximum(hazard.bottom, MIN_HIT_HEIGHT_M + HIT_HEIGHT_PER_M * ranges[:, None])
        is_hit = (heights + origin[2] > min_heights) & (heights + origin[2] < hazard.bottom + 0.9 * hazard.size[2])
    hit_counts = (is_hit & (np.abs(offsets - hazard.size[1] / 4) < hazard.size[1] / 2)).sum(axis=1)
    min_sweep_count = MIN_TRACKED_SWEEP_COUNT if hazard.lateral_speed else MIN_SWEEP_COUNT
    return bool((hit_counts >= MIN_HIT_COUNT).sum() >= min_sweep_count)
