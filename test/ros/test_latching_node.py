import pytest
import street

from goalflow_ros.config import Settings

pytestmark = pytest.mark.ros


def test_latching_node_publishes_only_latched_messages_before_start_offset(probe, tmp_path):
    from goalflow_ros.ros.qos import LATCHED_QOS

    bag = street.write_bag(tmp_path / "bag", edit=lambda _, topic, spec: (topic.replace("goal_pose", "target"), spec))
    arguments = str(bag), "0.5", "--ros-args", "-r", "/target:=goal_pose"
    probe.launcher.start_node("goalflow_ros.ros.latching_node", Settings(), *arguments)
    transforms = probe.subscribe("/tf_static", "tf2_msgs/msg/TFMessage", LATCHED_QOS)
    goals = probe.subscribe("goal_pose", "geometry_msgs/msg/PoseStamped", LATCHED_QOS)
    probe.wait_until(lambda: transforms and goals)
    assert goals[0].pose.position.x == street.create_frame(0).destination[0]
    assert not probe.node.count_publishers("/points")
