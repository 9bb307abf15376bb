"""Derives the turn indicator command from the route and the map."""

from enum import IntEnum
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Floats, Integers, Y
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, wrap_angle
from goalflow_ros.maps.lanes import Lanes, Turn
from goalflow_ros.maps.map_input import MapInput

SAMPLE_SPACING_M: Final = 1.0
REAR_DISTANCE_M: Final = 8.0  # the indicator stays on for this distance after the middle of a lane change
MAX_JUNCTION_LENGTH_M: Final = 80.0
MIN_LANE_OFFSET_M: Final = 1.5  # a lateral step of the matched lane's centerline that is a lane change
MAX_LANE_HEADING_STEP_RAD: Final = np.radians(30)


class TurnSignal(IntEnum):
    """The values of TurnIndicatorsCommand."""

    DISABLE = 1
    ENABLE_LEFT = 2
    ENABLE_RIGHT = 3


SIGNAL_BY_TURN: Final = {Turn.LEFT: TurnSignal.ENABLE_LEFT, Turn.RIGHT: TurnSignal.ENABLE_RIGHT}


def compute_turn_signal(frame: Frame, map_input: MapInput | None, signal_distance_m: float) -> TurnSignal:
    """Return the signal for the route's first turn or lane change within `signal_distance_m`. Off without a map."""
    if map_input is None or frame.route is None:
        return TurnSignal.DISABLE
    route = Polyline(frame.route)
    ego_arc = route.project_point(frame.state, frame.state[HEADING])
    offsets_m = np.arange(-REAR_DISTANCE_M, signal_distance_m + MAX_JUNCTION_LENGTH_M, SAMPLE_SPACING_M)
    offsets_m = offsets_m[(ego_arc + offsets_m >= 0) & (ego_arc + offsets_m <= route.length)]
    graph = map_input.hd_map.graph
    _, nodes = graph.match_poses(to_local_frame(route.interpolate_poses(ego_arc + offsets_m), map_input.origin))
    is_ahead = offsets_m >= 0
    maneuvers = [
        *_find_lane_changes(graph.lanes, nodes, offsets_m),
        *_find_junction_turns(graph.lanes, nodes[is_ahead], offsets_m[is_ahead]),
    ]
    distance_m, signal = min(maneuvers, default=(np.inf, TurnSignal.DISABLE))
    return signal if distance_m <= signal_distance_m else TurnSignal.DISABLE


def _find_lane_changes(lanes: Lanes, nodes: Integers, offsets_m: Floats) -> list[tuple[float, TurnSignal]]:
    """Return the distance in m and the signal of each lane change. `nodes` (K,) match the route at `offsets_m`."""
    lane_changes = []
    for index in np.flatnonzero(np.diff(lanes.segment[nodes])):
        step_nodes = nodes[index : index + 2]
        step = to_local_frame(*lanes.poses[step_nodes[::-1]])
        is_parallel = abs(wrap_angle(step[HEADING])) < MAX_LANE_HEADING_STEP_RAD
        if is_parallel and abs(step[Y]) > MIN_LANE_OFFSET_M and not lanes.in_junction[step_nodes].any():
            lane_changes.append((float(offsets_m[index]), SIGNAL_BY_TURN[Turn.LEFT if step[Y] > 0 else Turn.RIGHT]))
    return lane_changes


def _find_junction_turns(lanes: Lanes, nodes: Integers, offsets_m: Floats) -> list[tuple[float, TurnSignal]]:
    """Return the distance in m and the signal of each turn.

    Lanes overlap where they fork and merge, so the majority of a junction's `nodes` gives its turn direction.
    """
    bounds = np.flatnonzero(np.diff(np.r_[0, lanes.in_junction[nodes], 0]))
    turns = [
        (float(offsets_m[start]), Turn(int(np.bincount(lanes.turns[lanes.segment[nodes[start:end]]]).argmax())))
        for start, end in bounds.reshape(-1, 2)
    ]
    return [(distance_m, SIGNAL_BY_TURN[turn]) for distance_m, turn in turns if turn in SIGNAL_BY_TURN]
