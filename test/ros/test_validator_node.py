"""The validator node over DDS, on simulated time."""

import subprocess
import sys
from pathlib import Path

import pytest
from ros_probe import find_status
from upstream_peer import UpstreamPeer

from goalflow_ros.config.loading import load_settings

pytestmark = pytest.mark.ros
MODULE, NODE_NAME = "goalflow_ros.ros.validator_node", "goalflow_validator"


def start_validator(probe, *assignments):
    node = probe.launcher.start_node(MODULE, load_settings(None, list(assignments), {}))
    probe.wait_for_subscribers()
    return node


@pytest.mark.parametrize("form", ["trajectory", "autoware"])
def test_node_forwards_valid_trajectories_and_stops_for_each_fault(probe, form):
    if form == "autoware":
        pytest.importorskip("autoware_planning_msgs")
    peer = UpstreamPeer(probe, form, "trajectory", f"{NODE_NAME}/trajectory")
    node = start_validator(probe, f"validator.message_type={form}")
    peer.expect_forwarding()
    peer.expect_stop("acceleration at", acceleration=9.0)
    peer.expect_forwarding()
    peer.expect_stop("trajectory: stale", has_trajectory=False)
    peer.expect_forwarding()
    assert not probe.set_parameters(NODE_NAME, {"speed_limit": 3.0})
    peer.expect_stop("speed_limit at")
    assert not probe.set_parameters(NODE_NAME, {"speed_limit": 14.0})
    assert "read only" in probe.set_parameters(NODE_NAME, {"validator.message_type": "path"})
    peer.expect_forwarding()
    peer.expect_stop("points: stale", has_sensors=False)

    assert "libtorch" not in Path(f"/proc/{node.process.pid}/maps").read_text()
    assert node.stop() == 0
    assert "Traceback" not in node.log_path.read_text()


def test_path_latched_before_startup_is_forwarded_until_obstacle_appears(probe):
    from goalflow_ros.ros.qos import LATCHED_QOS

    peer = UpstreamPeer(probe, "untimed path", "trajectory", f"{NODE_NAME}/trajectory", LATCHED_QOS)
    peer.publish_trajectory(duration_s=100.0)
    start_validator(probe, "validator.timeout=0", "validator.path_speed=5")
    peer.expect_forwarding(has_trajectory=False)
    peer.expect_stop("obstacle at", has_trajectory=False, has_wall=True)

    probe.wait_until(lambda: find_status(peer.diagnostics, "connections").message == "ok")
    topics = "/trajectory", f"/{NODE_NAME}/trajectory"
    for topic in topics:
        probe.advertise(topic, peer.message_type)
    expected_message = "; ".join(f"{topic} has another publisher" for topic in topics)
    probe.wait_until(lambda: find_status(peer.diagnostics, "connections").message == expected_message)


def test_output_remapped_to_input_is_refused(launcher):
    command = [sys.executable, "-m", MODULE, "--ros-args", "-r", "~/trajectory:=trajectory"]
    result = subprocess.run(command, env=launcher.environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == "error: the input and the output are both /trajectory; remap one of them"
