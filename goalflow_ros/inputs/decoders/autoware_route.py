"""Decoders for the Autoware messages that refer to elements of a Lanelet2 map: the route and the traffic lights."""

from typing import Any, Final

from goalflow_ros.common.state import Floats
from goalflow_ros.inputs.decoders.map import MAP_FRAME, MAX_LIGHT_COUNT
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_planar_pose, read_pose
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.maps.lanes import Turn
from goalflow_ros.maps.map_input import LaneletRoute, LaneletSegment, TrafficLightInput
from goalflow_ros.maps.stop_lines import LightState

MAX_SEGMENT_COUNT: Final = 50_000
ROUTE_STATE_UNSET: Final = 1
# Constants of TrafficLightElement.
RED, AMBER, GREEN = 1, 2, 3
CIRCLE = 1
SOLID_OFF = 1
# By shape. A diagonal arrow permits only its turn: the map does not say which straight lane it would refer to.
TURN_BY_ARROW: Final = {2: Turn.LEFT, 3: Turn.RIGHT, 4: Turn.STRAIGHT, 5: Turn.LEFT, 6: Turn.RIGHT}
STATE_BY_COLOR: Final = {RED: LightState.RED, AMBER: LightState.YELLOW, GREEN: LightState.GREEN}  # by precedence


def read_route_goal(message: Any) -> Floats:
    """Return the goal position (1, 3) in m of a LaneletRoute, in the message's frame."""
    if not len(message.segments):  # the goal of an empty message would be the map's origin
        raise InvalidMessageError("the route has no segments")
    return read_pose(message.goal_pose.position, message.goal_pose.orientation, "goal_pose")[None, :3]


def read_lanelet_route(message: Any) -> LaneletRoute | None:
    """Decode a LaneletRoute. Return None if it has no segments."""
    if len(message.segments) > MAX_SEGMENT_COUNT:
        raise InvalidMessageError(
            f"the route has {len(message.segments):,} segments; the limit is {MAX_SEGMENT_COUNT:,}"
        )
    if get_frame_id(message) not in ("", MAP_FRAME):
        raise InvalidMessageError(f"header.frame_id is '{message.header.frame_id}'; expected '{MAP_FRAME}'")
    segments = tuple(_read_segment(segment) for segment in message.segments)
    x, y, heading = read_planar_pose(message.goal_pose.position, message.goal_pose.orientation, "goal_pose").tolist()
    return LaneletRoute(segments, (x, y, heading)) if segments else None


def is_route_cleared(message: Any) -> bool:
    """Decode the AD API's RouteState. Autoware publishes nothing on the route's own topic when it clears the route."""
    return bool(message.state == ROUTE_STATE_UNSET)


def read_light_groups(message: Any) -> TrafficLightInput:
    """Decode a TrafficLightGroupArray by regulatory element id. `predictions`, which older versions lack, is unused."""
    groups = message.traffic_light_groups
    if len(groups) > MAX_LIGHT_COUNT:
        raise InvalidMessageError(f"there are {len(groups):,} traffic light groups; the limit is {MAX_LIGHT_COUNT:,}")
    lamps_by_id: dict[int, set[tuple[int, int]]] = {}  # the (shape, color) of each lit lamp
    for group in groups:
        lamps = lamps_by_id.setdefault(int(group.traffic_light_group_id), set())
        lamps.update((element.shape, element.color) for element in group.elements if element.status != SOLID_OFF)
    return TrafficLightInput(
        states={light_id: _get_circle_state(lamps) for light_id, lamps in lamps_by_id.items()},
        green_arrows={
            light_id: frozenset(turn for shape, turn in TURN_BY_ARROW.items() if (shape, GREEN) in lamps)
            for light_id, lamps in lamps_by_id.items()
        },
    )


def _read_segment(segment: Any) -> LaneletSegment:
    preferred_id = int(segment.preferred_primitive.id)
    return LaneletSegment(preferred_id, tuple(int(item.id) for item in segment.primitives) or (preferred_id,))


def _get_circle_state(lamps: set[tuple[int, int]]) -> LightState:
    """Return the most restrictive color of the lit circular lamps, or UNKNOWN if there is none.

    The vehicle also stops for a red or amber lamp of another shape, because the state applies to every turn.
    """
    colors = {color for shape, color in lamps if shape == CIRCLE or color in (RED, AMBER)}
    return next((state for color, state in STATE_BY_COLOR.items() if color in colors), LightState.UNKNOWN)
