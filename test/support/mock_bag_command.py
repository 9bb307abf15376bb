"""A mock of `ros2 bag play`, for an installation without rosbag2. It has the options that replay.launch.py uses."""

import time
from pathlib import Path

import yaml
from ros2cli.command import CommandExtension

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.messages.inputs import build_clock
from goalflow_ros.ros.node_runner import import_message_class
from goalflow_ros.ros.qos import POLICY_VALUES


class BagCommand(CommandExtension):
    """Play a bag."""

    def add_arguments(self, parser, cli_name):
        parser.add_argument("verb", choices=["play"])
        parser.add_argument("bag_path", type=Path)
        for option in ("--clock", "--rate", "--delay", "--start-offset"):
            parser.add_argument(option, type=float, required=True)
        parser.add_argument("--qos-profile-overrides-path", type=Path, required=True)
        parser.add_argument("--topics", nargs="+", required=True)
        parser.add_argument("--remap", nargs="+", default=[])
        parser.add_argument("--loop", action="store_true")

    def main(self, *, parser, args):
        import rclpy

        rclpy.init(args=["--ros-args", *(argument for rule in args.remap for argument in ("-r", rule))])
        node = rclpy.create_node("rosbag2_player")
        overrides = yaml.safe_load(args.qos_profile_overrides_path.read_text())
        clock_publisher = node.create_publisher(import_message_class("rosgraph_msgs/msg/Clock"), "/clock", 1)
        with open_bag(args.bag_path) as bag:
            publishers = {
                topic: node.create_publisher(import_message_class(message_type), topic, _create_qos(overrides[topic]))
                for topic, message_type in bag.message_types.items()
                if topic in args.topics
            }
            try:
                while True:
                    time.sleep(args.delay)
                    _play_once(bag, publishers, clock_publisher, args)
                    if not args.loop:
                        return 0
            except KeyboardInterrupt:
                return 0


def _create_qos(fields):
    from rclpy.qos import QoSProfile

    policies = {name: POLICY_VALUES[name][fields[name]] for name in ("reliability", "durability") if name in fields}
    return QoSProfile(depth=fields["depth"], **policies)


def _play_once(bag, publishers, clock_publisher, args):
    now_ns, clock_period_ns = bag.start_ns + round(args.start_offset * 1e9), round(1e9 * args.rate / args.clock)
    for topic, recorded_ns, data in bag.read_messages(publishers, now_ns):
        while now_ns <= recorded_ns:
            time.sleep(1 / args.clock)
            now_ns += clock_period_ns
            clock_publisher.publish(build_clock(now_ns).to_cdr())
        publishers[topic].publish(data)
