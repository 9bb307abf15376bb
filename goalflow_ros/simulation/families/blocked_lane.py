"""The family `blocked-lane`. The blockage starts at x = 0."""

from typing import Final

import numpy as np

from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.families.script import (
    LANE_WIDTH_M,
    ROAD_HALF_LENGTH_M,
    Actor,
    Script,
    compute_braking_arcs,
    create_static_actor,
    create_straight_path,
    create_straight_road,
    generate_platoon,
    sample_vehicle_size,
)
from goalflow_ros.vehicle.braking import compute_stopping_distance

SPEED_RANGE_MPS: Final = (7.0, 14.0)
APPROACH_TIME_RANGE_S: Final = (5.0, 7.0)
FINISH_DISTANCE_M: Final = 30.0  # beyond the blockage
MAX_STOP_GAP_M: Final = 15.0
TIME_LIMIT_S: Final = 60.0
CONE_SIZE_M: Final = (0.35, 0.35, 0.75)
CONE_SPACING_M: Final = 2.0
TAPER_LENGTH_M: Final = 8.0


def generate_stalled_vehicle(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """A stalled vehicle, and up to three vehicles in the second lane of the same direction."""
    return _create_script(rng, [_create_stalled_vehicle(rng)], is_two_way=False)


def generate_oncoming_pass(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """A stalled vehicle on a two-way road, and up to three oncoming vehicles."""
    return _create_script(rng, [_create_stalled_vehicle(rng)], is_two_way=True)


def generate_road_works(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """A taper and a row of cones close the ego lane of a one-way road."""
    xs = np.arange(0.0, TAPER_LENGTH_M + rng.uniform(4.0, 16.0), CONE_SPACING_M)
    ys = np.interp(xs, [0.0, TAPER_LENGTH_M], np.array([-0.4, 0.4]) * LANE_WIDTH_M)
    cones = [create_static_actor(Kind.CONE, CONE_SIZE_M, x, y) for x, y in zip(xs, ys, strict=True)]
    return _create_script(rng, cones, is_two_way=False, blockage_length=xs[-1])


def generate_stalling_leader(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The lead vehicle brakes to a standstill and never moves again. The second lane is free."""
    speed, deceleration, onset_time_s = rng.uniform(*SPEED_RANGE_MPS), rng.uniform(1.5, 3.0), 2.0
    size, start_x = sample_vehicle_size(rng), -compute_stopping_distance(speed, deceleration, onset_time_s)
    arcs = compute_braking_arcs(speed, deceleration, onset_time_s)
    leader = Actor(Kind.VEHICLE, size, create_straight_path(start_x + size[0] / 2, 0.0, 0.0), arcs)
    start_arc = ROAD_HALF_LENGTH_M + start_x - rng.uniform(1.5, 2.5) * speed - vehicle.front
    path, finish_arc = create_straight_path(0.0, 0.0, 0.0), ROAD_HALF_LENGTH_M + FINISH_DISTANCE_M
    return Script(create_straight_road(2), path, start_arc, finish_arc, speed, TIME_LIMIT_S, [leader])


def generate_closed_road(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Stalled vehicles block both lanes, so the ego vehicle has to stop."""
    actors = [_create_stalled_vehicle(rng, lane_y) for lane_y in (0.0, LANE_WIDTH_M)]
    speed, path = rng.uniform(*SPEED_RANGE_MPS), create_straight_path(0.0, 0.0, 0.0)
    start_arc = ROAD_HALF_LENGTH_M - speed * rng.uniform(*APPROACH_TIME_RANGE_S)
    finish_arc = ROAD_HALF_LENGTH_M - MAX_STOP_GAP_M - vehicle.front
    return Script(create_straight_road(2), path, start_arc, finish_arc, speed, TIME_LIMIT_S, actors, ends_at_rest=True)


def _create_stalled_vehicle(rng: np.random.Generator, lane_y: float = 0.0) -> Actor:
    size = sample_vehicle_size(rng)
    return create_static_actor(Kind.VEHICLE, size, size[0] / 2, lane_y + rng.uniform(-0.6, 0.3))


def _create_script(
    rng: np.random.Generator, blockage: list[Actor], is_two_way: bool, blockage_length: float = 5.0
) -> Script:
    speed, approach_time_s = rng.uniform(*SPEED_RANGE_MPS), rng.uniform(*APPROACH_TIME_RANGE_S)
    second_lane = create_straight_path(0.0, LANE_WIDTH_M, np.pi if is_two_way else 0.0)
    first_time_s = approach_time_s + rng.uniform(0.0, 4.0)
    traffic = generate_platoon(second_lane, speed * rng.uniform(0.8, 1.0), first_time_s, int(rng.integers(4)), rng)
    return Script(
        road=create_straight_road(2, is_two_way),
        path=create_straight_path(0.0, 0.0, 0.0),
        start_arc=ROAD_HALF_LENGTH_M - speed * approach_time_s,
        finish_arc=ROAD_HALF_LENGTH_M + blockage_length + FINISH_DISTANCE_M,
        speed=speed,
        time_limit_s=TIME_LIMIT_S,
        actors=blockage + traffic,
    )
