"""Fixed-time traffic lights with split phasing: one approach of a junction is green at a time."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.simulation.road.town import Town, is_junction

GREEN_DURATION_S, YELLOW_DURATION_S, ALL_RED_DURATION_S = 7.0, 3.0, 1.5
PHASE_DURATION_S = GREEN_DURATION_S + YELLOW_DURATION_S + ALL_RED_DURATION_S

LightColor = Literal["green", "yellow", "red"]


@dataclass(frozen=True)
class TrafficLight:
    """The light that controls all lanes of one approach to a junction."""

    edge: Any  # sumolib edge
    stop_line: Floats  # (3,) pose of its center, with the heading of the traffic
    width: float  # of the stop line, m
    green_start_s: float
    period_s: float

    def get_color(self, time: float) -> LightColor:
        cycle_time_s = (time - self.green_start_s) % self.period_s
        if cycle_time_s < GREEN_DURATION_S:
            return "green"
        return "yellow" if cycle_time_s < GREEN_DURATION_S + YELLOW_DURATION_S else "red"


def generate_traffic_lights(town: Town, rng: np.random.Generator) -> list[TrafficLight]:
    """Return the lights of every junction with at least three approaches. Each junction has a random cycle offset."""
    approaches_by_node: dict[Any, dict[Any, list[Any]]] = {}  # node -> edge -> lanes
    for lane in town.lanes:
        if is_junction(node := lane.getEdge().getToNode()):
            approaches_by_node.setdefault(node, {}).setdefault(lane.getEdge(), []).append(lane)
    lights = []
    for approaches in approaches_by_node.values():
        if len(approaches) < 3:
            continue
        period_s = PHASE_DURATION_S * len(approaches)
        offset_s = rng.uniform(0, period_s)
        for index, (edge, lanes) in enumerate(approaches.items()):
            centerlines = [Polyline(np.array(lane.getShape())) for lane in lanes]
            end_poses = np.array([line.interpolate_poses(line.length) for line in centerlines])
            stop_line = np.r_[end_poses[:, :2].mean(axis=0), end_poses[0, HEADING]]
            width = sum(lane.getWidth() for lane in lanes)
            lights.append(TrafficLight(edge, stop_line, width, offset_s + index * PHASE_DURATION_S, period_s))
    return lights
