"""The map data of one planning cycle, which the inputs pass to the route planner."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from goalflow_ros.common.state import Floats
from goalflow_ros.maps.lane_graph import LaneGraph, NoRouteError
from goalflow_ros.maps.lanes import Lanes, RoadSurfaces, Turn
from goalflow_ros.maps.stop_lines import LightState, TriggerVolume


@dataclass(frozen=True)
class HdMap:
    """A loaded map, in the map frame."""

    graph: LaneGraph
    surfaces: RoadSurfaces


@dataclass(frozen=True)
class TrafficLightInput:
    """The light states. A light without a state is red."""

    # CARLA's lights, the same object until the next message. If empty, the ids refer to the lights of the map.
    trigger_volumes: list[TriggerVolume] = field(default_factory=list)
    states: Mapping[int, LightState] = field(default_factory=dict)  # by light id; of the circular lamps
    green_arrows: Mapping[int, frozenset[Turn]] = field(default_factory=dict)  # by light id; they override `states`


@dataclass(frozen=True)
class LaneletSegment:
    """Lanelets side by side, any of which a route may use."""

    preferred_id: int
    lanelet_ids: tuple[int, ...] = ()  # may include `preferred_id`


@dataclass(frozen=True)
class LaneletRoute:
    """A route by lanelet ids. Equal values are the same route."""

    segments: tuple[LaneletSegment, ...]  # in driving order
    goal_pose: tuple[float, float, float]  # x, y and heading in the map frame

    def resolve_corridor(self, lanes: Lanes) -> list[dict[int, bool]]:
        """Return the argument of `LaneGraph.find_corridor_route`. Raises `NoRouteError`.

        Lanelets that are no driving lanes, such as a shoulder, are omitted if their segment has another lanelet.
        """
        indices_by_id = defaultdict(list)
        for index, source_id in enumerate(lanes.source_ids):
            indices_by_id[source_id].append(index)
        corridor = []
        for segment in self.segments:
            stage = {
                index: lanelet_id == segment.preferred_id
                for lanelet_id in (segment.preferred_id, *segment.lanelet_ids)
                for index in indices_by_id[str(lanelet_id)]
            }
            if not stage:
                raise NoRouteError(f"lanelet {segment.preferred_id} of the route is not a driving lane of the map")
            corridor.append(stage)
        if not corridor:
            raise NoRouteError("the route has no lanelet")
        return corridor


@dataclass(frozen=True)
class MapInput:
    hd_map: HdMap  # the same object for as long as the map is unchanged
    origin: Floats  # (3,) the pose of the map frame in the odometry frame
    traffic_lights: TrafficLightInput | None  # None if nothing publishes light states
    lanelet_route: LaneletRoute | None = None  # applies while the frame's destination is its goal
