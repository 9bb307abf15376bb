"""The description of a scripted episode, and the road layouts and actor motions that the families share.

Traffic drives on the right. The ego vehicle starts eastbound in the lane at y = 0.
"""

from dataclasses import dataclass, field
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import STEP_S, Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.sensors.renderer import GroundLayout

LANE_WIDTH_M: Final = 3.5
SHOULDER_WIDTH_M: Final = 0.3
ROAD_HALF_LENGTH_M: Final = 600.0
CORNER_RADIUS_M: Final = 7.0
TURN_RADIUS_M: Final = {"left": 11.0, "right": 8.5}
ROUTE_LENGTH_BEHIND_M: Final = 10.0
SCRIPT_TIMES_S: Final = np.arange(1000) * STEP_S  # longer than any episode plus the planning horizon
CAR_SIZE_M: Final = (4.0, 1.7, 1.45)
PEDESTRIAN_SIZE_M: Final = (0.4, 0.5, 1.8)


@dataclass(frozen=True)
class Actor:
    """An object that follows `path` regardless of the ego vehicle."""

    object_type: Kind
    size: tuple[float, float, float]  # length, width and height, m
    path: Polyline
    arcs: Floats  # (T,) of its center at SCRIPT_TIMES_S, m


@dataclass(frozen=True)
class Road:
    ground: GroundLayout
    lanes: list[shapely.Geometry]
    junctions: list[shapely.Geometry] = field(default_factory=list)


@dataclass(frozen=True)
class Script:
    road: Road
    path: Polyline  # of the ego vehicle
    start_arc: float  # of the rear axle on `path`, m
    finish_arc: float  # the rear axle has to pass it within `time_limit_s`, m
    speed: float  # the initial speed and the speed limit, m/s
    time_limit_s: float
    actors: list[Actor]
    ends_at_rest: bool = False  # the road is blocked, and the episode continues until the ego vehicle has stopped
    hd_map: HdMap | None = None  # the lane model, if the road has signs or priorities


def create_straight_road(lane_count: int, is_two_way: bool = False) -> Road:
    """Return a road along x whose further lanes are to the left of the ego lane."""
    edges = (np.arange(lane_count + 1) - 0.5) * LANE_WIDTH_M
    lines = [np.array([[-ROAD_HALF_LENGTH_M, y], [ROAD_HALF_LENGTH_M, y]]) for y in edges]
    lanes = list(shapely.box(-ROAD_HALF_LENGTH_M, edges[:-1], ROAD_HALF_LENGTH_M, edges[1:]))
    surface = shapely.union_all(lanes).buffer(SHOULDER_WIDTH_M, join_style="mitre")
    center_lines = [lines.pop(1)] if is_two_way else []
    return Road(GroundLayout(surface, lines, center_lines), lanes)


def create_junction() -> Road:
    """Return the crossing of two two-way roads. The northbound lane is at x = 0 and the southbound one west of it."""
    road = create_straight_road(2, is_two_way=True)

    def add_rotated(geometries: list[shapely.Geometry]) -> list[shapely.Geometry]:
        return [*geometries, *shapely.transform(geometries, lambda xy: np.c_[-xy[:, 1], xy[:, 0]])]

    surface = shapely.union_all(add_rotated([road.ground.road])).buffer(CORNER_RADIUS_M).buffer(-CORNER_RADIUS_M)
    area = shapely.Point(-LANE_WIDTH_M / 2, LANE_WIDTH_M / 2).buffer(LANE_WIDTH_M + CORNER_RADIUS_M, cap_style="square")

    def crop_lines(lines: list[Floats]) -> list[Floats]:
        parts = shapely.get_parts(shapely.difference(add_rotated(list(shapely.linestrings(lines))), area))
        return [shapely.get_coordinates(part) for part in parts]

    ground = GroundLayout(surface, crop_lines(road.ground.white_lines), crop_lines(road.ground.center_lines))
    return Road(ground, list(shapely.difference(add_rotated(road.lanes), area)), [surface.intersection(area)])


def create_straight_path(x: float, y: float, heading: float) -> Polyline:
    """Return a line through (`x`, `y`), which is at the arc length ROAD_HALF_LENGTH_M."""
    direction = np.array([np.cos(heading), np.sin(heading)])
    return Polyline(np.array([x, y]) + np.outer([-ROAD_HALF_LENGTH_M, ROAD_HALF_LENGTH_M], direction))


def create_turn_path(side: str) -> Polyline:
    """Return the eastbound path that turns `left` or `right` at the junction."""
    sign, radius = (1.0 if side == "left" else -1.0), TURN_RADIUS_M[side]
    exit_x, angles = (0.0 if side == "left" else -LANE_WIDTH_M), np.linspace(0.0, np.pi / 2, 20)
    turn = np.c_[exit_x - radius + radius * np.sin(angles), sign * radius * (1 - np.cos(angles))]
    # Polyline interpolates headings between segment midpoints, so the straight parts need short segments too.
    distances = np.arange(1.0, ROAD_HALF_LENGTH_M / 2)
    entry, departure = turn[0] - np.outer(distances[::-1], [1, 0]), turn[-1] + np.outer(distances, [0, sign])
    return Polyline(np.vstack([entry, turn, departure]))


def create_static_actor(object_type: Kind, size: tuple[float, float, float], x: float, y: float) -> Actor:
    return Actor(object_type, size, create_straight_path(x, y, 0.0), np.full(len(SCRIPT_TIMES_S), ROAD_HALF_LENGTH_M))


def compute_constant_speed_arcs(speed: float, time_s: float, arc: float = ROAD_HALF_LENGTH_M) -> Floats:
    """Return the arc lengths (T,) of an actor that passes `arc` at `time_s`."""
    return arc + speed * (SCRIPT_TIMES_S - time_s)


def compute_braking_arcs(speed: float, deceleration: float, onset_time_s: float) -> Floats:
    """Return the arc lengths (T,) of an actor that starts at ROAD_HALF_LENGTH_M and brakes to a standstill."""
    durations_s = np.clip(SCRIPT_TIMES_S - onset_time_s, 0.0, speed / deceleration)
    cruise_distances = speed * np.minimum(SCRIPT_TIMES_S, onset_time_s)
    return ROAD_HALF_LENGTH_M + cruise_distances + speed * durations_s - deceleration * durations_s**2 / 2


def compute_starting_arcs(speed: float, time_s: float, distance: float, acceleration_distance: float) -> Floats:
    """Return the arc lengths (T,) of an actor that waits `distance` before ROAD_HALF_LENGTH_M, which it passes at
    `time_s`. It reaches `speed` within `acceleration_distance`."""
    ramp_time_s = 2 * acceleration_distance / speed
    elapsed_s = np.maximum(SCRIPT_TIMES_S - time_s + (distance + acceleration_distance) / speed, 0.0)
    ramp_distances = acceleration_distance * np.minimum(elapsed_s / ramp_time_s, 1.0) ** 2
    return ROAD_HALF_LENGTH_M - distance + ramp_distances + speed * np.maximum(elapsed_s - ramp_time_s, 0.0)


def sample_vehicle_size(rng: np.random.Generator) -> tuple[float, float, float]:
    """Return a size between a small car's and a van's."""
    length, width, height = (np.array(CAR_SIZE_M) + rng.random() ** 2 * np.array([2.0, 0.4, 1.0])).tolist()
    return length, width, height


def generate_platoon(
    path: Polyline, speed: float, first_time_s: float, count: int, rng: np.random.Generator
) -> list[Actor]:
    """Return `count` vehicles on a straight `path`, with headways of 1.5 to 4 s. The first passes its middle at
    `first_time_s`."""
    times_s = first_time_s + np.r_[0.0, np.cumsum(rng.uniform(1.5, 4.0, count))][:count]
    return [
        Actor(Kind.VEHICLE, sample_vehicle_size(rng), path, compute_constant_speed_arcs(speed, time_s))
        for time_s in times_s
    ]
