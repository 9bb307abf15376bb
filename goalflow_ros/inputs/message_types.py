"""The inputs that accept several message types, and the decoder for each type."""

from collections.abc import Callable
from typing import Any, Final

from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.inputs.decoders.autoware_objects import read_autoware_objects
from goalflow_ros.inputs.decoders.autoware_route import read_lanelet_route, read_light_groups, read_route_goal
from goalflow_ros.inputs.decoders.environment import read_goal, read_objects, read_route
from goalflow_ros.inputs.decoders.map import MapLoader, read_light_states, read_trigger_volumes
from goalflow_ros.inputs.topics import GRID_UPDATE_TOPIC, LIGHT_INFO_TOPIC, LIGHT_STATUS_TOPIC, get_input_types

Decoder = Callable[..., Any]

LANELET_ROUTE_TYPE: Final = "autoware_planning_msgs/msg/LaneletRoute"
PREDICTED_OBJECTS_TYPE: Final = "autoware_perception_msgs/msg/PredictedObjects"
LIGHT_GROUPS_TYPE: Final = "autoware_perception_msgs/msg/TrafficLightGroupArray"
# By input: the decoder of the type in `get_input_types`.
DEFAULT_DECODERS: Final[dict[str, Decoder]] = {
    "goal_pose": read_goal,
    "route": read_route,
    "objects": read_objects,
    "map": MapLoader,
    LIGHT_INFO_TOPIC: read_trigger_volumes,
    LIGHT_STATUS_TOPIC: read_light_states,
}
# By input and message type, in order of preference. Each takes the arguments of the input's default decoder.
ALTERNATIVE_DECODERS: Final[dict[str, dict[str, Decoder]]] = {
    "goal_pose": {LANELET_ROUTE_TYPE: read_route_goal},
    "route": {LANELET_ROUTE_TYPE: read_lanelet_route},
    "objects": {
        PREDICTED_OBJECTS_TYPE: read_autoware_objects,
        "autoware_perception_msgs/msg/TrackedObjects": read_autoware_objects,
    },
    LIGHT_STATUS_TOPIC: {LIGHT_GROUPS_TYPE: read_light_groups},
}
# The other types of the inputs that `DrivableAreaDecoder` reads.
NAV2_TYPES: Final = {"drivable_area": ["nav2_msgs/msg/Costmap"], GRID_UPDATE_TOPIC: ["nav2_msgs/msg/CostmapUpdate"]}


def get_accepted_types(settings: InputSettings, preferred_prefix: str = "") -> dict[str, tuple[str, ...]]:
    """Return the message types of each input: those that start with `preferred_prefix`, and then the default type."""
    return {
        topic: tuple(
            sorted(
                [default_type, *ALTERNATIVE_DECODERS.get(topic, ()), *NAV2_TYPES.get(topic, ())],
                key=lambda message_type: not message_type.startswith(preferred_prefix),
            )
        )
        for topic, default_type in get_input_types(settings).items()
    }


def get_message_type(message: Any) -> str:
    """Return the type name, such as "nav_msgs/msg/Path", of a message object from rosbags or rclpy."""
    message_class = type(message)
    package = message_class.__module__.partition(".")[0]
    return str(getattr(message_class, "__msgtype__", f"{package}/msg/{message_class.__name__}"))


def get_decoder(topic: str, message: Any) -> Decoder:
    """Return the decoder for the type of `message` on the input `topic`, a key of DEFAULT_DECODERS."""
    return ALTERNATIVE_DECODERS.get(topic, {}).get(get_message_type(message), DEFAULT_DECODERS[topic])


def describe_unsupported_type(message_type: str) -> str:
    """Return why a known predecessor of an accepted type is refused. Empty for any other `message_type`."""
    if message_type.startswith("autoware_auto_") or message_type.endswith("/TrafficSignalArray"):
        return f"{message_type} is a superseded Autoware type, which is not supported; use the types of autoware_msgs"
    return ""
