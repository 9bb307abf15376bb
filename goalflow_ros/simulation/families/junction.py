"""The family `junction`: a crossing with or without signs, at which the other road users do not react."""

from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.maps.lanes import StopType
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.families.junction_map import CENTER_M, ENTRY_DISTANCE_M, create_junction_map
from goalflow_ros.simulation.families.script import (
    LANE_WIDTH_M,
    PEDESTRIAN_SIZE_M,
    Actor,
    Script,
    compute_constant_speed_arcs,
    compute_starting_arcs,
    create_junction,
    create_static_actor,
    create_straight_path,
    create_turn_path,
    generate_platoon,
    sample_vehicle_size,
)

SPEED_RANGE_MPS: Final = (7.0, 12.0)
APPROACH_TIME_S: Final = 5.5  # to the junction's center at the initial speed
TURN_DELAY_S: Final = 1.0  # the typical time that slowing for a turn adds
FINISH_DISTANCE_M: Final = 35.0
TIME_LIMIT_S: Final = 45.0
SIGN_DELAY_RANGE_S: Final = (
    0.0,
    6.0,
)  # of the priority traffic, so that it may arrive when the ego vehicle would start
CROSSWALK_Y_M: Final = -10.0


def generate_unprotected_left_turn(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The ego vehicle turns left across a platoon of oncoming vehicles."""
    speed, oncoming_lane = rng.uniform(*SPEED_RANGE_MPS), create_straight_path(-LANE_WIDTH_M, LANE_WIDTH_M, np.pi)
    script = _create_script(create_turn_path("left"), speed, _generate_traffic(rng, oncoming_lane, speed, TURN_DELAY_S))
    return replace(script, hd_map=create_junction_map())


def generate_crossing_traffic(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The ego vehicle drives straight across platoons from both sides."""
    speed = rng.uniform(*SPEED_RANGE_MPS)
    return _create_script(create_straight_path(0.0, 0.0, 0.0), speed, _generate_cross_traffic(rng, speed, 0.0))


def generate_right_turn_merge(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The ego vehicle has a yield sign, and turns right into the lane of a platoon from the left."""
    speed, lane = rng.uniform(*SPEED_RANGE_MPS), create_straight_path(-LANE_WIDTH_M, -LANE_WIDTH_M, -np.pi / 2)
    script = _create_script(create_turn_path("right"), speed, _generate_traffic(rng, lane, speed, TURN_DELAY_S))
    return replace(script, hd_map=create_junction_map(StopType.YIELD))


def generate_oncoming_left_turn(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """An oncoming vehicle turns left, and crosses the ego lane 0.5 to 1.5 s before the ego vehicle would arrive."""
    path = Polyline(2 * CENTER_M - create_turn_path("left").xy)
    conflict_time_s, conflict_arc = APPROACH_TIME_S - rng.uniform(0.5, 1.5), path.project_point(np.zeros(2))
    arcs = compute_constant_speed_arcs(rng.uniform(3.5, 5.5), conflict_time_s, conflict_arc)
    actor = Actor(Kind.VEHICLE, sample_vehicle_size(rng), path, arcs)
    return _create_script(create_straight_path(0.0, 0.0, 0.0), rng.uniform(*SPEED_RANGE_MPS), [actor])


def generate_turn_across_crosswalk(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The ego vehicle turns right while a pedestrian crosses the exit road."""
    path = create_straight_path(-LANE_WIDTH_M, CROSSWALK_Y_M, rng.choice([0.0, np.pi]))
    time_s = APPROACH_TIME_S + TURN_DELAY_S + rng.uniform(0.0, 2.0)
    arcs = compute_starting_arcs(rng.uniform(1.1, 1.7), time_s, distance=6.0, acceleration_distance=1.0)
    pedestrian = Actor(Kind.PEDESTRIAN, PEDESTRIAN_SIZE_M, path, arcs)
    return _create_script(create_turn_path("right"), rng.uniform(*SPEED_RANGE_MPS), [pedestrian])


def generate_stop_sign(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The ego vehicle has a stop sign, and crosses or joins platoons from both sides."""
    return _generate_minor_road(rng, StopType.STOP)


def generate_yield_sign(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """The ego vehicle has a yield sign, and crosses or joins platoons from both sides."""
    return _generate_minor_road(rng, StopType.YIELD)


def generate_all_way_stop(rng: np.random.Generator, vehicle: VehicleSettings) -> Script:
    """Every arm has a stop sign. A vehicle on the right waits at its line for the whole episode."""
    size = sample_vehicle_size(rng)
    lane = create_straight_path(0.0, CENTER_M[1] - ENTRY_DISTANCE_M - size[0] / 2 - 0.5, np.pi / 2)
    actor = replace(create_static_actor(Kind.VEHICLE, size, 0.0, 0.0), path=lane)
    script = _create_script(_sample_path(rng), rng.uniform(*SPEED_RANGE_MPS), [actor])
    return replace(script, hd_map=create_junction_map(StopType.STOP, StopType.STOP))


def _generate_minor_road(rng: np.random.Generator, sign: StopType) -> Script:
    speed = rng.uniform(*SPEED_RANGE_MPS)
    actors = _generate_cross_traffic(rng, speed, rng.uniform(*SIGN_DELAY_RANGE_S))
    return replace(_create_script(_sample_path(rng), speed, actors), hd_map=create_junction_map(sign))


def _sample_path(rng: np.random.Generator) -> Polyline:
    side = str(rng.choice(["left", "straight", "right"]))
    return create_straight_path(0.0, 0.0, 0.0) if side == "straight" else create_turn_path(side)


def _generate_cross_traffic(rng: np.random.Generator, speed_limit: float, delay_s: float) -> list[Actor]:
    lanes = [create_straight_path(0.0, 0.0, np.pi / 2), create_straight_path(-LANE_WIDTH_M, 0.0, -np.pi / 2)]
    return [actor for lane in lanes for actor in _generate_traffic(rng, lane, speed_limit, delay_s)]


def _generate_traffic(rng: np.random.Generator, lane: Polyline, speed_limit: float, delay_s: float) -> list[Actor]:
    first_time_s = APPROACH_TIME_S + delay_s + rng.uniform(-2.0, 1.0)
    return generate_platoon(lane, speed_limit * rng.uniform(0.7, 1.0), first_time_s, int(rng.integers(1, 4)), rng)


def _create_script(path: Polyline, speed: float, actors: list[Actor]) -> Script:
    center_arc = path.project_point(CENTER_M)
    start_arc, finish_arc = center_arc - speed * APPROACH_TIME_S, center_arc + FINISH_DISTANCE_M
    return Script(create_junction(), path, start_arc, finish_arc, speed, TIME_LIMIT_S, actors)
