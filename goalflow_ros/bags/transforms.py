"""Reads the TF tree of a bag at one time."""

from collections.abc import Mapping
from typing import Final

from goalflow_ros.bags.reader import BagReader
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.tf_buffer import TfBuffer

TF_LOOKAHEAD_NS: Final = 5 * NS_PER_S  # every publisher of /tf is expected to have sent a message within this time


def read_transforms(bag: BagReader, topic_mapping: Mapping[str, str], time_ns: int) -> TfBuffer:
    """Return the static transforms until, and the dynamic ones during, the TF_LOOKAHEAD_NS after `time_ns`."""
    tf_buffer = TfBuffer()
    for name, start_ns in (("/tf_static", bag.start_ns), ("/tf", time_ns)):
        if topic := topic_mapping.get(name):
            for _, _, data in bag.read_messages([topic], start_ns, time_ns + TF_LOOKAHEAD_NS):
                if message := bag.deserialize_message(topic, data):
                    tf_buffer.add_transforms(message, is_static=name == "/tf_static")
    return tf_buffer
