"""Random routes through a town, sampled as random walks on its lane graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import Polyline, compute_lane_change
from goalflow_ros.simulation.road.town import Town, is_junction

LANE_CHANGE_PROBABILITY = 0.35  # per edge that has an adjacent lane and is long enough
LANE_CHANGE_DURATION_RANGE_S = (3.0, 4.5)  # at the speed limit
MAX_ATTEMPT_COUNT = 1000


@dataclass(frozen=True)
class NetworkRoute:
    """A route through a SUMO network. Arc lengths are in m along `centerline`."""

    edge_ids: list[str]
    edge_end_arcs: Floats  # (len(edge_ids),)
    junction_arcs: Floats  # (J,) of each junction's entry
    lane_change_arcs: Floats  # (C, 2) of each lane change's start and end
    centerline: Polyline


def sample_route(town: Town, rng: np.random.Generator, min_length: float, require_shortest: bool) -> NetworkRoute:
    """Return a route of at least `min_length` m from a random lane, by rejection sampling.

    With `require_shortest`, it is the shortest path between its first and last edge.
    """
    for _ in range(MAX_ATTEMPT_COUNT):
        route = _sample_random_walk(town, rng, min_length, town.lanes[rng.integers(len(town.lanes))])
        if route.centerline.length >= min_length and (not require_shortest or _is_shortest(town, route.edge_ids)):
            return route
    raise GoalflowError(f"the map has no route of {min_length:.0f} m; {MAX_ATTEMPT_COUNT} random routes were tried")


def sample_edge_ids(town: Town, rng: np.random.Generator, length: float, lane: Any) -> list[str]:
    """Return the edges of a random walk from `lane` that ends after `length` m or at a dead end."""
    edge_ids = [lane.getEdge().getID()]
    while (length := length - lane.getLength()) > 0 and (turn := _sample_turn(town, rng, lane, edge_ids)):
        lane = turn.getToLane()
        edge_ids.append(lane.getEdge().getID())
    return edge_ids


def _is_shortest(town: Town, edge_ids: list[str]) -> bool:
    first_edge, last_edge = town.network.getEdge(edge_ids[0]), town.network.getEdge(edge_ids[-1])
    shortest_path, _ = town.network.getShortestPath(first_edge, last_edge, vClass="passenger")
    return [edge.getID() for edge in shortest_path or ()] == edge_ids


def _sample_random_walk(town: Town, rng: np.random.Generator, min_length: float, lane: Any) -> NetworkRoute:
    edge_ids, edge_end_arcs, lane_change_arcs, points = [], [], [], np.zeros((0, 2))
    junction_arcs: list[float] = []
    while True:
        lane, edge_points, lane_change = _sample_edge_path(lane, rng)
        points = np.r_[points, edge_points]
        centerline = Polyline(points)
        edge_ids.append(lane.getEdge().getID())
        edge_end_arcs.append(centerline.length)
        if lane_change is not None:
            lane_change_arcs.append(centerline.length - Polyline(edge_points).length + lane_change)
        if centerline.length >= min_length or not (turn := _sample_turn(town, rng, lane, edge_ids)):
            break
        if is_junction(lane.getEdge().getToNode()):
            junction_arcs.append(centerline.length)
        lane, points = turn.getToLane(), np.r_[points, town.turns[turn]]
    return NetworkRoute(
        edge_ids, np.array(edge_end_arcs), np.array(junction_arcs), np.reshape(lane_change_arcs, (-1, 2)), centerline
    )


def _sample_edge_path(lane: Any, rng: np.random.Generator) -> tuple[Any, Floats, Floats | None]:
    """Traverse the edge of `lane`. Return the final lane, the points (K, 2) and the arcs (2,) of any lane change."""
    adjacent_lanes = [
        other
        for other in lane.getEdge().getLanes()
        if abs(other.getIndex() - lane.getIndex()) == 1 and other.allows("passenger")
    ]
    span = rng.uniform(*LANE_CHANGE_DURATION_RANGE_S) * max(lane.getSpeed(), 7.0)
    if not adjacent_lanes or lane.getLength() < span + 50 or rng.random() > LANE_CHANGE_PROBABILITY:
        return lane, np.array(lane.getShape()), None
    target_lane = adjacent_lanes[rng.integers(len(adjacent_lanes))]
    start = rng.uniform(25, lane.getLength() - span - 25)
    centerlines = Polyline(np.array(lane.getShape())), Polyline(np.array(target_lane.getShape()))
    return target_lane, compute_lane_change(*centerlines, start, span), np.array([start, start + span])


def _sample_turn(town: Town, rng: np.random.Generator, lane: Any, visited_edge_ids: list[str]) -> Any:
    """Return a random drivable connection from `lane`, preferring unvisited edges, or None at a dead end."""
    turns = [turn for turn in lane.getOutgoing() if turn in town.turns]
    candidates = [turn for turn in turns if turn.getTo().getID() not in visited_edge_ids] or turns
    return candidates[rng.integers(len(candidates))] if candidates else None
