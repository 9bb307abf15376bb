"""Routing on `map.file` for the Python API, where no supervisor runs the routing step."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from goalflow_ros.common.arrays import convert_array
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.maps.loading import load_hd_map
from goalflow_ros.maps.map_input import MapInput, TrafficLightInput
from goalflow_ros.maps.stop_lines import LightState
from goalflow_ros.planning.routing.route_planner import RoutePlanner


class MapRouter:
    """Loads `settings.map.file`, and keeps the route and the decisions at yellow lights between calls."""

    def __init__(self, settings: Settings) -> None:
        if not settings.map.file:
            raise GoalflowError("the setting map.file is empty; expected the path of an OpenDRIVE or Lanelet2 map")
        self._settings, self._hd_map, self._route_planner = settings, load_hd_map(settings.map), RoutePlanner()
        self.lanes = self._hd_map.graph.lanes

    def route_frame(
        self, frame: Frame, light_states: Mapping[int, LightState] | None = None, map_origin: ArrayLike = (0, 0, 0)
    ) -> Frame:
        """Return `frame` with the route, road, speed limit and lights of the map. Raises `GoalflowError` if no route.

        `light_states` is keyed by the map's light ids. `map_origin` is the map frame's pose in the odometry frame.
        """
        frame.check_arrays()
        origin = convert_array(map_origin, "map_origin", (3,)).astype(np.float64)
        lights = None if light_states is None else TrafficLightInput(states=light_states)
        return self._route_planner.route_frame(frame, MapInput(self._hd_map, origin, lights), self._settings)
