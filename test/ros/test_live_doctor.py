"""`goalflow doctor` on a live system that has no goal, and a best-effort LiDAR on a non-default topic."""

import json
import subprocess
import sys

import pytest
import street
from ros_probe import STARTUP_TIMEOUT_S

from goalflow_ros.messages import inputs

pytestmark = pytest.mark.ros
# The doctor compares the wall-clock cycle time with supervision.timeout, so the default would fail under CPU load.
TIMEOUT_OPTIONS = ["--set", "inputs.timeout=5", "--set", "supervision.timeout=10"]
COMMAND = [sys.executable, "-m", "goalflow_ros.cli", "doctor", "--json", *TIMEOUT_OPTIONS]
OPTIONS = {"unmapped": ["--duration", "1"], "mapped": ["--map", "points:=/roof/points"]}


def build_tick_messages(tick):
    frame = street.create_frame(tick)
    messages = [*inputs.build_latched_messages(frame), *inputs.build_sensor_messages(frame)]
    return [("/clock", inputs.build_clock(frame.stamp_ns)), *(pair for pair in messages if pair[0] != "goal_pose")]


@pytest.fixture(scope="module")
def reports(module_probe):
    """The exit code and the checks for each entry of OPTIONS. The commands only subscribe, so they run concurrently."""
    from rclpy.qos import qos_profile_sensor_data

    for topic, spec in build_tick_messages(0):
        if topic == "points":
            module_probe.advertise(topic, spec.type, qos_profile_sensor_data, "/roof/points")
        else:
            module_probe.advertise(topic, spec.type)
    environment = module_probe.launcher.environment
    processes = {
        name: subprocess.Popen([*COMMAND, *options], env=environment, stdout=subprocess.PIPE, text=True)
        for name, options in OPTIONS.items()
    }
    try:
        module_probe.repeat_until(
            lambda tick: module_probe.publish_all(build_tick_messages(tick)),
            lambda: all(process.poll() is not None for process in processes.values()),
            timeout_s=STARTUP_TIMEOUT_S,
        )
    finally:
        for process in processes.values():
            process.kill()
    return {
        name: (process.returncode, json.loads(process.communicate()[0])["checks"])
        for name, process in processes.items()
    }


def test_doctor_suggests_remapping_for_missing_input(reports):
    exit_code, checks = reports["unmapped"]
    assert (exit_code, checks["topics"]["level"], checks["rig"]["level"]) == (1, "error", "unchecked")
    assert "/roof/points: it is not remapped" in "\n".join(checks["unused topics"]["findings"])
    assert "nobody publishes /points; try --map points:=/roof/points" in "\n".join(checks["topics"]["findings"])


def test_doctor_passes_with_suggested_remapping(reports):
    exit_code, checks = reports["mapped"]
    assert exit_code == 0, json.dumps(checks)
    assert [checks[name]["level"] for name in ("topics", "qos", "tf", "plan")] == ["warn", "warn", "ok", "ok"]
    assert "use_sim_time:=true" in "\n".join(checks["clocks"]["findings"])
