"""Subscriptions whose QoS adapts to the publishers in the ROS graph."""

import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message
from rclpy.subscription import Subscription, SubscriptionEventCallbacks

from goalflow_ros.inputs.message_types import describe_unsupported_type
from goalflow_ros.inputs.topics import COMPRESSED_SUFFIX, LIGHT_STATUS_TOPIC, is_latched
from goalflow_ros.ros.node_runner import import_message_class
from goalflow_ros.ros.qos import BEST_EFFORT, POLICY_VALUES, RELIABLE, TRANSIENT_LOCAL, VOLATILE, read_qos_overrides

DISCOVERY_PERIOD_S = 0.25
QUEUE_DEPTHS = {"/tf": 100, "/tf_static": 100, "odom": 20}
DEFAULT_QUEUE_DEPTH = 4  # the planner uses only the latest message
# Input -> the type that other ROS packages publish under the same name. Such publishers are ignored, and the input is
# subscribed only while it has another publisher: `ros2 bag record` rejects a topic with two types.
CONFLICTING_TYPES = {"map": "nav_msgs/msg/OccupancyGrid"}
# Event handlers add overhead to every executor wait. `mismatches` replaces the default incompatibility warnings.
NO_EVENT_CALLBACKS = SubscriptionEventCallbacks(use_default_callbacks=False)
HAS_MESSAGE_INFO = hasattr(Subscription, "CallbackType")  # Humble passes only the message to a callback
DELIVERY_HISTORY_LENGTH = 1000  # messages of each latched input


class _SubscriptionKey(NamedTuple):
    topic: str
    message_type: str
    reliability: ReliabilityPolicy
    durability: DurabilityPolicy


class AdaptiveSubscriptions:
    """Subscribes reliably unless a publisher is best effort, because best effort drops most large messages.

    Call `update_subscriptions` periodically. All public attributes refer to inputs by their keys in `message_types`.
    An input with several types is subscribed with the one that is published, and until then with the first.
    """

    def __init__(
        self,
        node: Node,
        message_types: Mapping[str, str | Sequence[str]],
        reliability: str,
        on_message: Callable[[str, Any], None],
    ) -> None:
        self._node, self._on_message = node, on_message
        self._accepted_types = {
            topic: [types] if isinstance(types, str) else list(types) for topic, types in message_types.items()
        }
        self._installed_types = {
            type_name
            for types in self._accepted_types.values()
            for type_name in types
            if find_spec(type_name.split("/")[0])
        }
        self._unresolved_names = {topic: _apply_base_topic_remapping(node, topic) for topic in message_types}
        sensor_overrides = {} if reliability == "auto" else {"reliability": POLICY_VALUES["reliability"][reliability]}
        self._qos_overrides = {
            topic: ({} if is_latched(topic) else sensor_overrides) | read_qos_overrides(node, name, "subscription")
            for topic, name in self._unresolved_names.items()
        }
        self._subscriptions: dict[_SubscriptionKey, Any] = {}
        self._delivered_ids: dict[str, deque[object]] = defaultdict(partial(deque, maxlen=DELIVERY_HISTORY_LENGTH))
        self._had_light_publisher = False
        self.resolved_names = {topic: node.resolve_topic_name(name) for topic, name in self._unresolved_names.items()}
        self.selected_types = {topic: types[0] for topic, types in self._accepted_types.items()}
        self.published_topics: set[str] = set()
        self.best_effort_topics: set[str] = set()
        self.failures: dict[str, str] = {}  # input -> a fault that is visible only in the ROS graph
        self.mismatches: list[str] = []  # the failures, and publishers with an incompatible type or QoS
        self.update_subscriptions()

    def update_subscriptions(self) -> None:
        """Query the ROS graph, update the public attributes, and create or destroy subscriptions to match."""
        publishers = {topic: self._find_publishers(topic) for topic in self.resolved_names}
        self.published_topics = {topic for topic in publishers if publishers[topic]}
        self.selected_types = {topic: self._select_type(topic, publishers[topic]) for topic in publishers}
        self._update_failures(publishers)
        self.mismatches = [text for topic in publishers for text in self._describe_mismatches(topic, publishers[topic])]
        required_keys = {
            key
            for topic in publishers
            if self._should_subscribe(topic)
            for key in self._select_qos(topic, [publisher.qos_profile for publisher in publishers[topic]])
        }
        self.best_effort_topics = {key.topic for key in required_keys if key.reliability == BEST_EFFORT}
        # In this order, because a DDS participant cannot have two types on one topic.
        for key in self._subscriptions.keys() - required_keys:
            self._node.destroy_subscription(self._subscriptions.pop(key))
        for key in required_keys - self._subscriptions.keys():
            self._subscriptions[key] = self._create_subscription(key)

    def close(self) -> None:
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.popitem()[1])

    def _find_publishers(self, topic: str) -> list[Any]:
        publishers = self._node.get_publishers_info_by_topic(self.resolved_names[topic])
        return [publisher for publisher in publishers if publisher.topic_type != CONFLICTING_TYPES.get(topic)]

    def _select_type(self, topic: str, publishers: list[Any]) -> str:
        """Return an accepted type that is published. The current type has precedence, and is kept if there is none."""
        published_types, current_type = {publisher.topic_type for publisher in publishers}, self.selected_types[topic]
        return next(
            (name for name in [current_type, *self._accepted_types[topic]] if name in published_types), current_type
        )

    def _update_failures(self, publishers: Mapping[str, list[Any]]) -> None:
        self.failures = {}
        for topic in sorted(self.published_topics):
            published_types, selected_type = {item.topic_type for item in publishers[topic]}, self.selected_types[topic]
            if selected_type not in published_types and (
                reason := max(map(describe_unsupported_type, published_types))
            ):
                self.failures[topic] = reason
            elif selected_type not in self._installed_types:
                self.failures[topic] = f"the package of {selected_type} is not installed"
        # Light states are published only when they change, so a timeout cannot detect that they are stale.
        if LIGHT_STATUS_TOPIC in self.published_topics:
            self._had_light_publisher = True
        elif self._had_light_publisher:
            self.failures[LIGHT_STATUS_TOPIC] = "its publisher is gone, so the light states are unknown"

    def _should_subscribe(self, topic: str) -> bool:
        if self.selected_types[topic] not in self._installed_types:
            return False
        if topic in CONFLICTING_TYPES and topic not in self.published_topics:
            return False
        # A subscriber would make the camera driver compress images that it also publishes raw.
        has_raw_variant = topic.removesuffix(COMPRESSED_SUFFIX) in self.published_topics
        return not (topic.endswith(COMPRESSED_SUFFIX) and has_raw_variant)

    def _select_qos(self, topic: str, offered_profiles: list[QoSProfile]) -> set[_SubscriptionKey]:
        overrides = self._qos_overrides[topic]
        is_reliable = all(profile.reliability != BEST_EFFORT for profile in offered_profiles)
        reliability = overrides.get("reliability", RELIABLE if is_reliable else BEST_EFFORT)
        # The volatile subscription always exists, for a publisher that exits before the next graph query.
        durabilities = [VOLATILE]
        if is_latched(topic) and any(profile.durability == TRANSIENT_LOCAL for profile in offered_profiles):
            durabilities.append(TRANSIENT_LOCAL)
        return {
            _SubscriptionKey(topic, self.selected_types[topic], reliability, overrides.get("durability", policy))
            for policy in durabilities
        }

    def _create_subscription(self, key: _SubscriptionKey) -> Any:
        depth = self._qos_overrides[key.topic].get("depth", QUEUE_DEPTHS.get(key.topic, DEFAULT_QUEUE_DEPTH))
        callback: Callable[..., None] = partial(self._on_message, key.topic)
        if is_latched(key.topic):
            callback = partial(self._on_latched_message if HAS_MESSAGE_INFO else self._on_latched_content, key)
        return self._node.create_subscription(
            import_message_class(key.message_type),
            self._unresolved_names[key.topic],
            callback,
            QoSProfile(depth=depth, reliability=key.reliability, durability=key.durability),
            event_callbacks=NO_EVENT_CALLBACKS,
        )

    def _on_latched_message(self, key: _SubscriptionKey, message: Any, info: Mapping[str, Any]) -> None:
        """Deliver each publication once. A new or rematched transient local subscription receives old ones again.

        Otherwise a goal that has been canceled, or any input that has been replaced, would take effect a second time.
        """
        message_id = info["source_timestamp"], info["publication_sequence_number"]
        if not (message_id[0] and message_id in self._delivered_ids[key.topic]):
            self._delivered_ids[key.topic].append(message_id)
            self._on_message(key.topic, message)

    def _on_latched_content(self, key: _SubscriptionKey, message: Any) -> None:
        """Like `_on_latched_message`, by content. An intended repetition passes through the volatile subscription."""
        message_id = zlib.crc32(serialize_message(message))
        is_history = key.durability == TRANSIENT_LOCAL and key._replace(durability=VOLATILE) in self._subscriptions
        if not (is_history and message_id in self._delivered_ids[key.topic]):
            self._delivered_ids[key.topic].append(message_id)
            self._on_message(key.topic, message)

    def _describe_mismatches(self, topic: str, publishers: list[Any]) -> Iterator[str]:
        name, overrides = self.resolved_names[topic], self._qos_overrides[topic]
        if topic in self.failures:
            yield f"{name}: {self.failures[topic]}"
        for publisher in publishers:
            if publisher.topic_type not in self._accepted_types[topic]:
                yield f"{name} is {publisher.topic_type}, not {' or '.join(self._accepted_types[topic])}"
            elif publisher.topic_type != self.selected_types[topic]:
                yield f"{name} has two types; {self.selected_types[topic]} is used, and {publisher.topic_type} ignored"
            if publisher.qos_profile.reliability == BEST_EFFORT and overrides.get("reliability") == RELIABLE:
                yield f"{name} is published best effort, but inputs.reliability or qos_overrides requests reliable"
            if publisher.qos_profile.durability == VOLATILE and overrides.get("durability") == TRANSIENT_LOCAL:
                yield f"{name} is published volatile, but qos_overrides requests transient_local"


def _apply_base_topic_remapping(node: Node, topic: str) -> str:
    """Place a compressed topic under its remapped base topic, as image_transport does, unless it is remapped itself."""
    base_topic = topic.removesuffix(COMPRESSED_SUFFIX)
    if base_topic == topic or node.resolve_topic_name(topic) != node.resolve_topic_name(topic, only_expand=True):
        return topic
    return str(node.resolve_topic_name(base_topic)) + COMPRESSED_SUFFIX
