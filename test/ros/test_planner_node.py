"""Startup, configuration and shutdown of the planner node."""

import signal
import subprocess
import sys
import time

import pytest
import street
from ros_probe import STARTUP_TIMEOUT_S, TIMEOUT_S, FaultInjectingProcess

from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.inputs.topics import is_latched
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import OUTPUT_TYPES

pytestmark = pytest.mark.ros
PATH_TOPIC = "goalflow_planner/path"
REMAPPED_CLOUD_TOPIC = "/roof/points"


def start_planner(probe, directory, *assignments):
    settings = load_settings(None, list(assignments), {})
    return FaultInjectingProcess(probe.launcher, directory, settings, "-r", f"points:={REMAPPED_CLOUD_TOPIC}").node


def build_tick_messages(tick):
    return [("/clock", inputs.build_clock(street.get_stamp_ns(tick))), *street.build_messages(tick, jpeg=True)]


def test_planner_adapts_qos_describes_parameters_and_exits_cleanly_on_repeated_signals(probe, tmp_path):
    from rclpy.qos import qos_profile_sensor_data

    from goalflow_ros.ros.qos import LATCHED_QOS

    # The goal and the static transforms are published only here, before the node exists.
    for topic, spec in build_tick_messages(0):
        qos = LATCHED_QOS if is_latched(topic) and "camera" not in topic else qos_profile_sensor_data
        probe.advertise(topic, spec.type, qos, REMAPPED_CLOUD_TOPIC if topic == "points" else topic)
        probe.publish(topic, spec)
    paths = probe.subscribe(PATH_TOPIC, OUTPUT_TYPES["~/path"])
    planner = start_planner(probe, tmp_path, "anchor_size=64")
    probe.wait_for_subscribers()
    probe.repeat_until(lambda tick: probe.publish_all(build_tick_messages(tick)), lambda: paths)
    assert (paths[0].header.frame_id, len(paths[0].poses)) == ("odom", 41)

    names = ["anchor_size", "vehicle.width"]
    anchor_size, width = probe.get_parameters("goalflow_planner", *names)
    assert (anchor_size.integer_value, width.double_value) == (64, Settings().vehicle.width)
    service = "goalflow_planner/describe_parameters", "rcl_interfaces/srv/DescribeParameters"
    anchor_size_descriptor, width_descriptor = probe.call_service(*service, names=names).descriptors
    assert "mirrors" in width_descriptor.description
    assert width_descriptor.additional_constraints == "> 0, <= 5"
    assert width_descriptor.floating_point_range[0].to_value == 5.0
    assert anchor_size_descriptor.integer_range[0].to_value == 4096

    deadline = time.monotonic() + TIMEOUT_S
    while planner.process.poll() is None and time.monotonic() < deadline:
        planner.process.send_signal(signal.SIGINT)
        planner.process.send_signal(signal.SIGHUP)
        time.sleep(0.02)
    assert planner.process.returncode == 0
    assert "Traceback" not in planner.log_path.read_text()


def test_planner_logs_missing_inputs_and_qos_mismatch(probe, tmp_path):
    from rclpy.qos import qos_profile_sensor_data

    probe.advertise(REMAPPED_CLOUD_TOPIC, "sensor_msgs/msg/PointCloud2", qos_profile_sensor_data)
    paths = probe.subscribe(PATH_TOPIC, OUTPUT_TYPES["~/path"])
    planner = start_planner(probe, tmp_path, "inputs.reliability=reliable")
    expected_texts = [
        "odom, points, camera/front/image, goal_pose: no message yet",
        f"{REMAPPED_CLOUD_TOPIC} is published best effort",
        "/clock",
    ]

    def has_logged_all_in_one_line():
        return any(all(text in line for text in expected_texts) for line in planner.log_path.read_text().splitlines())

    probe.wait_until(has_logged_all_in_one_line, STARTUP_TIMEOUT_S)
    assert not paths


def test_invalid_model_without_autostart_fails_transition_but_not_process(probe):
    settings = Settings(autostart=False, model="/no/such/model")
    planner = probe.launcher.start_node("goalflow_ros.ros.planner_node", settings)

    def get_lifecycle_state():
        return probe.call_service("goalflow_planner/get_state", "lifecycle_msgs/srv/GetState").current_state.label

    assert get_lifecycle_state() == "unconfigured"
    assert not probe.request_transition("configure")
    assert get_lifecycle_state() == "unconfigured"
    assert "there is no model directory /no/such/model" in planner.log_path.read_text()
    assert planner.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-p", "anchor_sise:=3"], "did you mean 'anchor_size'"),
        (["-p", "vehicle.width:=-1"], "'vehicle.width' is '-1'"),
        (["-p", "model:=/no/such/model"], "/no/such/model"),
        (["--params-file", "/no/such.yaml"], "/no/such.yaml"),
    ],
)
def test_invalid_arguments_exit_with_one_error_message(launcher, arguments, expected_message):
    command = [sys.executable, "-m", "goalflow_ros.ros.planner_node", "--ros-args", *arguments]
    result = subprocess.run(command, env=launcher.environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("error: ")
    assert expected_message in last_line
