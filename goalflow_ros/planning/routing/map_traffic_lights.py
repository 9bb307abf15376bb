"""Stop-or-go decisions for the traffic lights along a route, including the dilemma zone of a yellow light."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import STATE_COUNT
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.lanes import NO_INDEX, StopLine, StopType
from goalflow_ros.maps.map_input import TrafficLightInput
from goalflow_ros.maps.stop_lines import LightState, TriggerVolume, find_stop_line
from goalflow_ros.planning.routing.matched_route import LOOKAHEAD_M, SHARED_LINE_TOLERANCE_M, MatchedRoute
from goalflow_ros.scene import Lights
from goalflow_ros.vehicle.braking import STOP_LINE_OVERSHOOT_M, compute_stopping_distance

# The vehicle stops on yellow if it can do so with this deceleration after this delay.
YELLOW_DECELERATION_MPS2: Final = 3.5
YELLOW_DELAY_S: Final = 0.3
WARNING_DISTANCE_M: Final = 30.0  # a missing state is reported from here on; detectors have a limited range


class TrafficLightDecider:
    """Serves one map. A decision to stop on yellow is latched, so that it cannot oscillate."""

    def __init__(self, graph: LaneGraph) -> None:
        self._graph = graph
        self._trigger_volumes: list[TriggerVolume] = []  # the key of `_stop_lines`
        self._stop_lines: list[StopLine] = []
        self._stop_light_ids: set[int] = set()  # the lights that required a stop in the last call

    def decide_stops(
        self, inputs: TrafficLightInput, route: MatchedRoute, front_arc: float, speed: float
    ) -> tuple[Lights, str]:
        """Return the stop zones ahead in the map frame, red where the vehicle must stop, and a warning or "".

        An unknown state is red. `front_arc` is the arc length in m of the front bumper on `route`. `speed` is in m/s.
        """
        crossings = [
            (arc_length, line)
            for arc_length, line in route.find_stop_line_crossings(self._get_stop_lines(inputs))
            if line.type == StopType.LIGHT and -STOP_LINE_OVERSHOOT_M < arc_length - front_arc < LOOKAHEAD_M
        ]
        reported = [(arc, line.segment) for arc, line in crossings if line.source_id in inputs.states]
        stopping_distance = compute_stopping_distance(speed, YELLOW_DECELERATION_MPS2, YELLOW_DELAY_S)
        lines, must_stop, warning = [], [], ""
        for arc_length, line in crossings:
            light_id, distance = line.source_id, arc_length - front_arc
            state, arrows = inputs.states.get(light_id), inputs.green_arrows.get(light_id)
            if arrows and route.get_turn(arc_length, line) in arrows:
                state = LightState.GREEN
            if state is None and line.segment != NO_INDEX:
                # One line may have several signal heads with their own ids. The state of one of them suffices.
                if any(
                    segment == line.segment and abs(arc - arc_length) < SHARED_LINE_TOLERANCE_M
                    for arc, segment in reported
                ):
                    continue
                if distance < WARNING_DISTANCE_M:
                    warning = f"traffic light {light_id} has no state, so it counts as red"
            lines.append(line)
            if state == LightState.YELLOW:
                must_stop.append(distance >= stopping_distance or light_id in self._stop_light_ids)
            else:
                must_stop.append(state not in (LightState.GREEN, LightState.OFF))
        self._stop_light_ids = {line.source_id for line, is_stop in zip(lines, must_stop, strict=True) if is_stop}
        polygons = Polygons.from_shapely(shapely.Polygon(line.get_zone_corners()) for line in lines)
        return Lights(polygons, np.repeat(np.array(must_stop, dtype=bool)[:, None], STATE_COUNT, axis=1)), warning

    def _get_stop_lines(self, inputs: TrafficLightInput) -> Sequence[StopLine]:
        """Return the lines of the trigger volumes if there are any, and otherwise those of the map."""
        if not inputs.trigger_volumes:
            return self._graph.lanes.stop_lines
        if inputs.trigger_volumes is not self._trigger_volumes:
            self._trigger_volumes = inputs.trigger_volumes
            self._stop_lines = [line for item in inputs.trigger_volumes if (line := find_stop_line(item, self._graph))]
        return self._stop_lines
