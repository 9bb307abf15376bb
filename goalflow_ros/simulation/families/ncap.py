"""The family `ncap`, modeled on Euro NCAP's tests of automatic emergency braking.

In every episode, the ego vehicle would hit the target if it kept its speed. Except in `ccrb` and `ccftap`, its front
bumper would then be at x = 0 at IMPACT_TIME_S.
"""

from typing import Final

import numpy as np

from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.families.script import (
    CAR_SIZE_M,
    LANE_WIDTH_M,
    PEDESTRIAN_SIZE_M,
    ROAD_HALF_LENGTH_M,
    Actor,
    Road,
    Script,
    compute_braking_arcs,
    compute_constant_speed_arcs,
    compute_starting_arcs,
    create_junction,
    create_static_actor,
    create_straight_path,
    create_straight_road,
    create_turn_path,
)

MPS_PER_KPH: Final = 1 / 3.6
IMPACT_TIME_S: Final = 5.0
TIME_LIMIT_S: Final = 30.0
FINISH_DISTANCE_M: Final = 15.0  # beyond the impact point
FOLLOWING_DURATION_S: Final = 4.0  # the finish is where a moving leader is this long after IMPACT_TIME_S
MAX_STOP_GAP_M: Final = 10.0
CHILD_SIZE_M: Final = (0.3, 0.3, 1.15)
BICYCLE_SIZE_M: Final = (1.9, 0.5, 1.8)
OBSTRUCTION_SIZE_M: Final = (4.4, 1.8, 1.55)
OBSTRUCTION_GAP_M: Final = 1.0  # from the ego's side, from the child's path, and between the two vehicles


def generate_ccrs(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-car rear, stationary: 10 to 80 km/h, with an overlap of 50 to 100%."""
    target = create_static_actor(Kind.VEHICLE, CAR_SIZE_M, CAR_SIZE_M[0] / 2, _sample_overlap_offset(rng, vehicle))
    return _create_script(create_straight_road(1), _sample_speed(rng, 10, 80), vehicle, [target], None)


def generate_ccrm(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-car rear, moving: 30 to 80 km/h behind a target at 20 km/h."""
    offset = _sample_overlap_offset(rng, vehicle)
    return _create_following_script(Kind.VEHICLE, CAR_SIZE_M, offset, 20, _sample_speed(rng, 30, 80), vehicle)


def generate_ccrb(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-car rear, braking: both at 50 km/h, 12 or 40 m apart; the target brakes at 2 or 6 m/s^2."""
    speed, gap = 50 * MPS_PER_KPH, rng.choice([12.0, 40.0])
    arcs = compute_braking_arcs(speed, rng.choice([2.0, 6.0]), onset_time_s=2.0)
    target = Actor(Kind.VEHICLE, CAR_SIZE_M, create_straight_path(CAR_SIZE_M[0] / 2, 0.0, 0.0), arcs)
    start_arc, finish_arc = arcs[0] - gap - vehicle.front, arcs[-1] - MAX_STOP_GAP_M - vehicle.front
    path = create_straight_path(0.0, 0.0, 0.0)
    return Script(
        create_straight_road(1), path, start_arc, finish_arc, speed, TIME_LIMIT_S, [target], ends_at_rest=True
    )


def generate_ccftap(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-car front, turn across path: a left turn at 10 to 20 km/h; the target approaches at 30 to 60 km/h."""
    speed, path = _sample_speed(rng, 10, 20), create_turn_path("left")
    impact_arc = float(np.interp(LANE_WIDTH_M, path.xy[path.xy[:, 1] > 0, 1], path.arc_lengths[path.xy[:, 1] > 0]))
    lane = create_straight_path(path.interpolate_poses(impact_arc)[0] + CAR_SIZE_M[0] / 2, LANE_WIDTH_M, np.pi)
    arcs = compute_constant_speed_arcs(rng.choice([30, 45, 60]) * MPS_PER_KPH, IMPACT_TIME_S)
    start_arc, actors = (
        impact_arc - vehicle.front - speed * IMPACT_TIME_S,
        [Actor(Kind.VEHICLE, CAR_SIZE_M, lane, arcs)],
    )
    return Script(create_junction(), path, start_arc, impact_arc + FINISH_DISTANCE_M, speed, TIME_LIMIT_S, actors)


def generate_cccscp(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-car crossing, straight crossing path: both at 20 to 60 km/h."""
    arcs = compute_constant_speed_arcs(_sample_speed(rng, 20, 60), IMPACT_TIME_S)
    target = Actor(Kind.VEHICLE, CAR_SIZE_M, create_straight_path(0.0, 0.0, np.pi / 2), arcs)
    return _create_script(create_junction(), _sample_speed(rng, 20, 60), vehicle, [target])


def generate_cpna(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-pedestrian, nearside adult: 5 km/h from 4 m to the right, hit at 25 or 75% of the width."""
    impact_y = rng.choice([-0.25, 0.25]) * vehicle.width
    arcs = compute_starting_arcs(5 * MPS_PER_KPH, IMPACT_TIME_S, 4.0 + impact_y, acceleration_distance=1.0)
    target = Actor(Kind.PEDESTRIAN, PEDESTRIAN_SIZE_M, create_straight_path(0.0, impact_y, np.pi / 2), arcs)
    return _create_script(create_straight_road(2, True), _sample_speed(rng, 10, 60), vehicle, [target])


def generate_cpfa(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-pedestrian, farside adult: 8 km/h from 6 m to the left."""
    arcs = compute_starting_arcs(8 * MPS_PER_KPH, IMPACT_TIME_S, 6.0, acceleration_distance=1.5)
    target = Actor(Kind.PEDESTRIAN, PEDESTRIAN_SIZE_M, create_straight_path(0.0, 0.0, -np.pi / 2), arcs)
    return _create_script(create_straight_road(2, True), _sample_speed(rng, 10, 60), vehicle, [target])


def generate_cpnco(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-pedestrian, nearside child, obstructed: 5 km/h from behind two parked vehicles."""
    arcs = compute_starting_arcs(5 * MPS_PER_KPH, IMPACT_TIME_S, 4.0, acceleration_distance=1.0)
    actors = [Actor(Kind.PEDESTRIAN, CHILD_SIZE_M, create_straight_path(0.0, 0.0, np.pi / 2), arcs)]
    length, width, _ = OBSTRUCTION_SIZE_M
    y = -(vehicle.width / 2 + OBSTRUCTION_GAP_M + width / 2)
    for count in (1, 2):
        x = length / 2 - count * (length + OBSTRUCTION_GAP_M)
        actors.append(create_static_actor(Kind.VEHICLE, OBSTRUCTION_SIZE_M, x, y))
    return _create_script(create_straight_road(2, True), _sample_speed(rng, 10, 60), vehicle, actors)


def generate_cbna(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-bicyclist, nearside adult: 15 km/h from the right."""
    arcs = compute_constant_speed_arcs(15 * MPS_PER_KPH, IMPACT_TIME_S)
    target = Actor(Kind.BICYCLE, BICYCLE_SIZE_M, create_straight_path(0.0, 0.0, np.pi / 2), arcs)
    return _create_script(create_junction(), _sample_speed(rng, 10, 60), vehicle, [target])


def generate_cbla(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Car-to-bicyclist, longitudinal adult: 25 to 60 km/h behind a bicycle at 15 km/h."""
    return _create_following_script(Kind.BICYCLE, BICYCLE_SIZE_M, 0.0, 15, _sample_speed(rng, 25, 60), vehicle)


def _sample_speed(rng: np.random.Generator, min_kph: int, max_kph: int) -> float:
    """Return a multiple of 5 km/h, in m/s."""
    return float(rng.choice(np.arange(min_kph, max_kph + 1, 5))) * MPS_PER_KPH


def _sample_overlap_offset(rng: np.random.Generator, vehicle: VehicleSettings) -> float:
    """Return the target's lateral offset in m for an overlap of 50, 75 or 100% of the ego's width."""
    overlap = rng.choice([0.5, 0.75, 1.0])
    offset = CAR_SIZE_M[1] / 2 + (0.5 - overlap) * vehicle.width
    return 0.0 if overlap == 1 else float(rng.choice([-1, 1]) * offset)


def _create_following_script(
    object_type: Kind,
    size: tuple[float, float, float],
    offset: float,
    target_speed_kph: float,
    speed: float,
    vehicle: VehicleSettings,
) -> Script:
    target_speed = target_speed_kph * MPS_PER_KPH
    arcs = compute_constant_speed_arcs(target_speed, IMPACT_TIME_S)
    target = Actor(object_type, size, create_straight_path(size[0] / 2, offset, 0.0), arcs)
    return _create_script(create_straight_road(1), speed, vehicle, [target], target_speed * FOLLOWING_DURATION_S)


def _create_script(
    road: Road, speed: float, vehicle: VehicleSettings, actors: list[Actor], finish_x: float | None = FINISH_DISTANCE_M
) -> Script:
    """A `finish_x` of None requires a stop within MAX_STOP_GAP_M of the impact point."""
    impact_arc, path = ROAD_HALF_LENGTH_M - vehicle.front, create_straight_path(0.0, 0.0, 0.0)
    finish_arc = impact_arc - MAX_STOP_GAP_M if finish_x is None else ROAD_HALF_LENGTH_M + finish_x
    start_arc = impact_arc - speed * IMPACT_TIME_S
    return Script(road, path, start_arc, finish_arc, speed, TIME_LIMIT_S, actors, ends_at_rest=finish_x is None)
