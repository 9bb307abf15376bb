"""Interoperability of the subscriptions with standard ROS 2 software: Nav2's map, image_transport and RViz."""

from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from ros_probe import Probe, import_interface

from goalflow_ros.config import Settings
from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.inputs.message_types import get_accepted_types, get_message_type
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.messages import inputs

pytestmark = pytest.mark.ros
CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
COMPRESSED_IMAGE_INPUT = "camera/front/image/compressed"
LIGHT_STATUS_TOPIC, LIGHT_STATUS_TYPE = "/traffic_lights/status", "carla_msgs/msg/CarlaTrafficLightStatusList"


@pytest.fixture
def create_subscriptions(probe):
    """A factory for the planner's subscriptions on a remapped node, and the list of inputs that they receive."""
    import rclpy

    from goalflow_ros.ros.subscriptions import AdaptiveSubscriptions

    nodes, received_inputs = [], []

    def create_node_subscriptions(*remap_rules):
        arguments = ["--ros-args", *(argument for rule in remap_rules for argument in ("-r", rule))]
        nodes.append(rclpy.create_node("subscriber", context=probe.context, cli_args=arguments))
        probe.executor.add_node(nodes[-1])
        subscriptions = AdaptiveSubscriptions(
            nodes[-1], get_accepted_types(InputSettings()), "auto", lambda topic, _: received_inputs.append(topic)
        )
        return subscriptions, received_inputs

    yield create_node_subscriptions
    for node in nodes:
        node.destroy_node()


def publish_until_received(probe, subscriptions, received_inputs, topic, message):
    def update_and_publish(_):
        subscriptions.update_subscriptions()
        probe.publishers[topic].publish(message)

    return probe.repeat_until(update_and_publish, lambda: received_inputs)[0]


def update_until(probe, subscriptions, condition):
    probe.repeat_until(lambda _: subscriptions.update_subscriptions(), condition)


def test_occupancy_grid_on_map_is_ignored_and_keeps_its_type(probe, create_subscriptions):
    probe.advertise("/map", "nav_msgs/msg/OccupancyGrid")
    subscriptions, _ = create_subscriptions()
    probe.wait_until(lambda: probe.node.count_publishers("/map"))
    subscriptions.update_subscriptions()
    assert (subscriptions.mismatches, subscriptions.published_topics) == ([], set())
    assert dict(probe.node.get_topic_names_and_types())["/map"] == ["nav_msgs/msg/OccupancyGrid"]


def test_map_is_subscribed_once_string_is_published(probe, create_subscriptions):
    from std_msgs.msg import String

    subscriptions, received_inputs = create_subscriptions()
    assert probe.node.count_subscribers("/map") == 0
    probe.advertise("/map", "std_msgs/msg/String")
    assert publish_until_received(probe, subscriptions, received_inputs, "/map", String()) == "map"


@pytest.mark.parametrize(
    ("remap_rules", "expected_topic"),
    [
        (["camera/front/image:=/roof/image_rect"], "/roof/image_rect/compressed"),
        (["camera/front/image:=/roof/image", f"{COMPRESSED_IMAGE_INPUT}:=/jpeg"], "/jpeg"),
    ],
)
def test_compressed_topic_follows_remapping(probe, create_subscriptions, remap_rules, expected_topic):
    from sensor_msgs.msg import CompressedImage

    subscriptions, received_inputs = create_subscriptions(*remap_rules)
    probe.advertise(expected_topic, "sensor_msgs/msg/CompressedImage")
    received_input = publish_until_received(probe, subscriptions, received_inputs, expected_topic, CompressedImage())
    assert received_input == COMPRESSED_IMAGE_INPUT
    assert subscriptions.resolved_names[COMPRESSED_IMAGE_INPUT] == expected_topic


def test_rviz_sensor_displays_match_best_effort_publishers():
    displays = yaml.safe_load((CONFIG_DIRECTORY / "planner.rviz").read_text())["Visualization Manager"]["Displays"]
    topics = [display["Topic"] for display in displays if display["Class"].endswith(("PointCloud2", "Image"))]
    assert [topic["Reliability Policy"] for topic in topics] == ["Best Effort"] * 2


@pytest.mark.parametrize("stop_without_optional", [True, False])
def test_published_input_without_message_package_is_fault(probe, create_subscriptions, stop_without_optional):
    probe.advertise(LIGHT_STATUS_TOPIC, LIGHT_STATUS_TYPE)
    with mock.patch("goalflow_ros.ros.subscriptions.find_spec", lambda package: package != "carla_msgs"):
        subscriptions, _ = create_subscriptions()
    update_until(probe, subscriptions, lambda: subscriptions.published_topics)
    synchronizer = InputSynchronizer(Settings(inputs=InputSettings(stop_without_optional=stop_without_optional)))

    synchronizer.set_failed_inputs(subscriptions.failures)

    assert list(subscriptions.failures) == ["traffic_lights/status"]
    errors = synchronizer.describe_critical_errors(0)
    assert ("traffic_lights/status: the package of carla_msgs" in errors) == stop_without_optional


def test_light_status_fails_while_it_has_no_publisher(probe, create_subscriptions):
    subscriptions, _ = create_subscriptions()
    assert not subscriptions.failures
    for _ in range(2):
        probe.advertise(LIGHT_STATUS_TOPIC, LIGHT_STATUS_TYPE)
        update_until(probe, subscriptions, lambda: subscriptions.published_topics)
        assert not subscriptions.failures
        probe.node.destroy_publisher(probe.publishers.pop(LIGHT_STATUS_TOPIC))
        update_until(probe, subscriptions, lambda: not subscriptions.published_topics)
        assert "publisher is gone" in subscriptions.failures["traffic_lights/status"]


def test_subscription_follows_published_type(probe, create_subscriptions):
    subscriptions, received_inputs = create_subscriptions()
    # A DDS participant has one type per topic, so the publisher needs a participant of its own.
    with closing(Probe(probe.launcher)) as publisher:
        for message_type in get_accepted_types(InputSettings())["objects"]:
            publisher.advertise("/objects", message_type)
            probe.publishers, message = publisher.publishers, import_interface(message_type)()
            update_until(probe, subscriptions, lambda: subscriptions.published_topics)
            received_inputs.clear()
            assert publish_until_received(probe, subscriptions, received_inputs, "/objects", message) == "objects"
            assert subscriptions.selected_types["objects"] == get_message_type(message) == message_type
            assert not subscriptions.mismatches
            publisher.node.destroy_publisher(publisher.publishers.pop("/objects"))
            update_until(probe, subscriptions, lambda: not subscriptions.published_topics)


@pytest.mark.parametrize("has_message_info", [True, False])
def test_latched_message_is_not_delivered_again_after_resubscription(probe, create_subscriptions, has_message_info):
    from rclpy.qos import qos_profile_sensor_data

    from goalflow_ros.ros.qos import LATCHED_QOS
    from goalflow_ros.ros.subscriptions import AdaptiveSubscriptions

    goal, name = (
        inputs.build_goal(10**9, np.ones(2)),
        "_on_latched_message" if has_message_info else "_on_latched_content",
    )
    spy = mock.patch.object(
        AdaptiveSubscriptions, name, autospec=True, side_effect=getattr(AdaptiveSubscriptions, name)
    )
    with spy as callback, mock.patch("goalflow_ros.ros.subscriptions.HAS_MESSAGE_INFO", has_message_info):
        probe.advertise("/goal_pose", goal.type, LATCHED_QOS)
        probe.publish("/goal_pose", goal)
        subscriptions, received_inputs = create_subscriptions()
        update_until(probe, subscriptions, lambda: received_inputs)

        # A best-effort publisher replaces both subscriptions, and they are replaced again when it is gone.
        probe.advertise("best effort", goal.type, qos_profile_sensor_data, "/goal_pose")
        update_until(probe, subscriptions, lambda: subscriptions.best_effort_topics)
        probe.node.destroy_publisher(probe.publishers.pop("best effort"))
        update_until(probe, subscriptions, lambda: not subscriptions.best_effort_topics)
        probe.wait_until(lambda: callback.call_count > 1)
        assert received_inputs == ["goal_pose"]

        probe.publish("/goal_pose", goal)
        probe.wait_until(lambda: len(received_inputs) > 1)


def test_superseded_autoware_type_is_failure(probe, create_subscriptions):
    subscriptions, _ = create_subscriptions()
    publisher = mock.Mock(topic_type="autoware_auto_perception_msgs/msg/PredictedObjects")
    with mock.patch(
        "rclpy.node.Node.get_publishers_info_by_topic", lambda _, name: [publisher] if name == "/objects" else []
    ):
        subscriptions.update_subscriptions()
    assert subscriptions.failures["objects"].startswith(f"{publisher.topic_type} is a superseded Autoware type")
