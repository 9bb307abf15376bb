"""Writes an MCAP bag."""

from pathlib import Path
from typing import Any

from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.inputs.topics import is_latched
from goalflow_ros.messages.message_builder import TYPESTORE, MessageSpec

FORMAT_VERSION = "1"  # of the topics and frames, on which stored baselines depend
UNSPECIFIED_DURATION = QosTime(0, 0)


def resolve_bag_topic(topic: str) -> str:
    """Return the absolute name of a planner topic, for a planner in the root namespace."""
    return "/" + topic.replace("~", NODE_NAME).lstrip("/")


class BagWriter:
    """A context manager that finalizes the bag on exit, also after an exception or KeyboardInterrupt."""

    def __init__(self, path: Path) -> None:
        if path.exists():
            raise GoalflowError(f"{path} exists already")
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.set_custom_data("goalflow_format", FORMAT_VERSION)
        self._connections: dict[str, Any] = {}

    def __enter__(self) -> "BagWriter":
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def write_message(self, topic: str, spec: MessageSpec, time_ns: int) -> None:
        self.write_serialized(topic, spec.type, spec.to_cdr(), time_ns)

    def write_serialized(self, topic: str, message_type: str, data: bytes, time_ns: int) -> None:
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                resolve_bag_topic(topic), message_type, typestore=TYPESTORE, offered_qos_profiles=[_create_qos(topic)]
            )
        self._writer.write(self._connections[topic], time_ns, data)


def _create_qos(topic: str) -> Qos:
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=10,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL if is_latched(topic) else QosDurability.VOLATILE,
        deadline=UNSPECIFIED_DURATION,
        lifespan=UNSPECIFIED_DURATION,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=UNSPECIFIED_DURATION,
        avoid_ros_namespace_conventions=False,
    )
