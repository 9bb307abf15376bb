"""Publishes the latched messages, such as /tf_static, that `ros2 bag play --start-offset` skips.

Arguments: the bag and the start offset in s. It needs the same remappings as the player.
"""

import sys
from pathlib import Path

from rclpy.qos import QoSProfile

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.topics import get_input_types, is_latched
from goalflow_ros.ros.node_runner import import_message_class, run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import TRANSIENT_LOCAL

TF_STATIC_QUEUE_DEPTH = 100  # /tf_static accumulates its messages; on other topics only the latest applies


class LatchingNode(SettingsNode):
    def __init__(self, bag_path: Path, start_offset_s: float) -> None:
        super().__init__("goalflow_latch")
        input_names = get_input_types(self.settings.inputs)
        latched_topics = {self.resolve_topic_name(name) for name in input_names if is_latched(name)}
        with open_bag(bag_path) as bag:
            publishers = {}
            for topic in bag.message_counts:
                if (resolved_topic := self.resolve_topic_name(topic)) in latched_topics:
                    depth = TF_STATIC_QUEUE_DEPTH if resolved_topic == "/tf_static" else 1
                    qos = QoSProfile(depth=depth, durability=TRANSIENT_LOCAL)
                    message_class = import_message_class(bag.message_types[topic])
                    publishers[topic] = self.create_publisher(message_class, topic, qos)
            if publishers:
                end_ns = bag.start_ns + round(start_offset_s * NS_PER_S)
                for topic, _, data in bag.read_messages(publishers, 0, end_ns):
                    publishers[topic].publish(data)


def main() -> None:
    run_node(lambda: LatchingNode(Path(sys.argv[1]), float(sys.argv[2])))


if __name__ == "__main__":
    main()
