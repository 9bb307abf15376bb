"""Inputs that stay valid until they are replaced: goal, route, drivable area, map and traffic lights."""

from dataclasses import dataclass
from typing import Any, Final

from goalflow_ros.common.state import SPEED, Floats
from goalflow_ros.config import Settings
from goalflow_ros.inputs.decoders.autoware_route import is_route_cleared
from goalflow_ros.inputs.decoders.drivable_area import DrivableAreaDecoder
from goalflow_ros.inputs.decoders.map import MAP_FRAME, MapLoader
from goalflow_ros.inputs.decoders.odometry import OdometryBuffer, OdometrySample
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_stamp_ns
from goalflow_ros.inputs.errors import InputError, InputErrorType, InvalidMessageError, attach_topic_to_errors
from goalflow_ros.inputs.frame_resolver import FrameResolver
from goalflow_ros.inputs.health import InputHealth
from goalflow_ros.inputs.message_buffer import NO_MESSAGE_ERROR, NS_PER_S
from goalflow_ros.inputs.message_types import LANELET_ROUTE_TYPE, LIGHT_GROUPS_TYPE, get_decoder, get_message_type
from goalflow_ros.inputs.topics import GRID_UPDATE_TOPIC, LIGHT_INFO_TOPIC, MAP_FRAME_TOPICS, ROUTE_STATE_TOPIC
from goalflow_ros.maps.map_input import LaneletRoute

LATCHED_TOPICS: Final = ("goal_pose", "route", ROUTE_STATE_TOPIC, "drivable_area", GRID_UPDATE_TOPIC, *MAP_FRAME_TOPICS)
MAX_MAP_WAIT_SPEED_MPS: Final = 0.5  # above it, planning continues without the map while that is loading


@dataclass
class LatchedMessage:
    frame_id: str
    stamp_ns: int
    arrival_ns: int = 0
    can_expire: bool = False  # whether the publisher repeats it, so that `inputs.light_timeout` applies
    message_type: str = ""
    content: Any = None  # the decoder's result
    error: InputError | None = None  # why `content` is None
    fixed_transform: Floats | None = None  # (4, 4) from a vehicle frame to the odometry frame, at `stamp_ns`


class LatchedInputs:
    """Stores the decoded latest message of each topic in `LATCHED_TOPICS`."""

    def __init__(self, settings: Settings, frame_resolver: FrameResolver) -> None:
        self._messages: dict[str, LatchedMessage] = {}
        self._area_decoder = DrivableAreaDecoder(settings.inputs)
        self._is_route_cleared = False
        self.update_settings(settings, frame_resolver)
        if settings.map.file:
            self._messages["map"] = LatchedMessage(MAP_FRAME, 0, content=MapLoader(settings.map))

    def update_settings(self, settings: Settings, frame_resolver: FrameResolver) -> None:
        self._settings, self._frame_resolver = settings, frame_resolver

    def get_content(self, topic: str) -> Any:
        """Return the decoded latest message, or None if there is none or it was invalid."""
        return self._messages[topic].content if topic in self._messages else None

    def receive_message(self, topic: str, message: Any, now_ns: int) -> None:
        """Decode and store `message`. A changed map invalidates the route and the goal; `map.file` overrides it."""
        if topic == GRID_UPDATE_TOPIC:
            self._update_drivable_area(message, now_ns)
            return
        if topic == ROUTE_STATE_TOPIC:  # a state, not an event, because a latched route may arrive after it
            self._is_route_cleared = is_route_cleared(message)
            return
        if topic == "map" and topic in self._messages:
            if self._settings.map.file or message.data == self._messages[topic].content.text:
                return
            self.withdraw_goal("no message since the map changed")
        message_type = get_message_type(message)
        if message_type == LIGHT_GROUPS_TYPE:
            latched = LatchedMessage(MAP_FRAME, read_stamp_ns(message.stamp) or now_ns, now_ns, can_expire=True)
        elif topic in MAP_FRAME_TOPICS:
            latched = LatchedMessage(MAP_FRAME, now_ns, now_ns)
        else:
            frame_id = get_frame_id(message) or (MAP_FRAME if message_type == LANELET_ROUTE_TYPE else "")
            latched = LatchedMessage(frame_id, read_stamp_ns(message.header.stamp) or now_ns, now_ns)
        self._messages[topic], latched.message_type = latched, message_type
        try:
            if topic == "drivable_area":
                latched.content = self._area_decoder.read_grid(message, now_ns)
            else:
                latched.content = get_decoder(topic, message)(message)
        except InvalidMessageError as error:
            latched.error = error.input_error
        if topic == "route" and message_type == LANELET_ROUTE_TYPE:
            self.receive_message("goal_pose", message, now_ns)

    def withdraw_goal(self, reason: str) -> None:
        """Discard the goal and the route. `reason` is the goal's error until its next message."""
        self._messages.pop("route", None)
        self._messages["goal_pose"] = LatchedMessage("", 0, error=InputError(InputErrorType.MISSING, reason))

    def end_goal(self, reason: str) -> None:
        """Discard a goal that was reached, canceled or aborted. The route is kept."""
        self._messages["goal_pose"] = LatchedMessage("", 0, error=InputError(InputErrorType.ENDED, reason))

    def get_health(self, odometry: OdometrySample | None, now_ns: int) -> list[InputHealth]:
        """Return the health of the goal and of every other topic that has a message."""
        missing = [] if "goal_pose" in self._messages else [InputHealth("goal_pose", NO_MESSAGE_ERROR)]
        return missing + [self._get_topic_health(topic, odometry, now_ns) for topic in self._messages]

    def lookup_transform(self, topic: str, odometry_buffer: OdometryBuffer, stamp_ns: int) -> Floats:
        """Return the transform (4, 4) from the frame of the topic's message to the odometry frame at `stamp_ns`.

        A message in a vehicle frame is transformed at its own stamp, so that it does not move with the vehicle.
        """
        odometry: OdometrySample = odometry_buffer.get_match_or_latest(stamp_ns).content
        latched, resolver = self._messages[topic], self._frame_resolver
        with attach_topic_to_errors(topic):
            if latched.fixed_transform is None and resolver.is_vehicle_frame(latched.frame_id, odometry.base_frame):
                latched.fixed_transform = self._lookup_transform_at_message_stamp(latched, odometry_buffer)
            if latched.fixed_transform is not None:
                return latched.fixed_transform
            frame_id = latched.frame_id or odometry.base_frame.odometry_frame_id
            return resolver.lookup_odometry_transform(frame_id, odometry, stamp_ns)

    def _update_drivable_area(self, message: Any, now_ns: int) -> None:
        try:
            if area := self._area_decoder.read_update(message, now_ns):
                self._messages["drivable_area"].content = area
        except InvalidMessageError as error:
            self._messages["drivable_area"].content, self._messages["drivable_area"].error = None, error.input_error

    def _lookup_transform_at_message_stamp(self, latched: LatchedMessage, odometry_buffer: OdometryBuffer) -> Floats:
        oldest_ns, latest_ns = odometry_buffer.samples[0].stamp_ns, odometry_buffer.samples[-1].stamp_ns
        if latched.stamp_ns < min(oldest_ns, latched.arrival_ns) - self._settings.inputs.timeout * NS_PER_S:
            raise InvalidMessageError(
                f"the message is in the vehicle frame '{latched.frame_id}' and older than the odometry; send it again"
            )
        stamp_ns = min(max(latched.stamp_ns, oldest_ns), latest_ns)
        odometry = odometry_buffer.get_match_or_latest(stamp_ns).content
        return self._frame_resolver.lookup_odometry_transform(latched.frame_id, odometry, stamp_ns)

    def _get_topic_health(self, topic: str, odometry: OdometrySample | None, now_ns: int) -> InputHealth:
        latched, input_settings = self._messages[topic], self._settings.inputs
        error: InputError | None = None
        is_critical = True
        if topic == "map" and (error := latched.content.error):
            is_moving = odometry is not None and abs(odometry.state[SPEED]) > MAX_MAP_WAIT_SPEED_MPS
            is_critical = not (error.type is InputErrorType.LOADING and is_moving)
        elif topic == LIGHT_INFO_TOPIC and latched.content and "map" not in self._messages:
            error = InputError(
                InputErrorType.MISSING, "the lights cannot be assigned to lanes without a message on map"
            )
            is_critical = input_settings.stop_without_optional
        elif isinstance(latched.content, LaneletRoute) and "map" not in self._messages:
            error = InputError(InputErrorType.MISSING, "a LaneletRoute needs its Lanelet2 map; set map.file")
            is_critical = input_settings.stop_without_optional
        elif latched.can_expire and "map" not in self._messages:
            error = InputError(InputErrorType.MISSING, "traffic light groups need their Lanelet2 map; set map.file")
            is_critical = input_settings.stop_without_optional
        elif latched.can_expire and abs(now_ns - latched.stamp_ns) > input_settings.light_timeout * NS_PER_S:
            error, is_critical = InputError(InputErrorType.STALE, "stale, so every light counts as red"), False
        elif topic == "goal_pose" and latched.message_type == LANELET_ROUTE_TYPE and self._is_route_cleared:
            error = InputError(InputErrorType.ENDED, "Autoware's route was cleared")
        elif latched.content is None:
            error = latched.error
        elif odometry and latched.frame_id:
            error = self._frame_resolver.check_frame(latched.frame_id, odometry)
        is_expired = now_ns - latched.arrival_ns > input_settings.timeout * NS_PER_S
        if topic == "goal_pose" and self._settings.goal.mode == "direct" and is_expired and not error:
            error = InputError(InputErrorType.STALE, "stale: goal.mode=direct needs a goal point in every cycle")
            is_critical = False
        return InputHealth(topic, error, is_critical, received_count=1)
