"""Faults, parameter changes and lifecycle transitions, on one shared planner node.

The tests publish /clock, so the node's timeouts do not depend on CPU load.
"""

from pathlib import Path

import faults
import pytest
import street
from ros_probe import FaultInjectingProcess, find_status

from goalflow_ros.config.loading import load_settings
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import OUTPUT_TYPES

pytestmark = pytest.mark.ros
NODE_NAME = "goalflow_planner"


class PlannerHarness:
    """Feeds a planner node one tick at a time, and records its outputs."""

    def __init__(self, probe, directory):
        self.probe, self.scene_directory, self.tick = probe, directory, 100
        settings = load_settings(None, [*faults.SETTING_OVERRIDES, f"supervision.scene_folder={directory}"], {})
        self.planner = FaultInjectingProcess(probe.launcher, directory, settings)
        for topic, spec in (faults.build_valid_messages(0) | {"/clock": inputs.build_clock(0)}).items():
            probe.advertise(topic, spec.type)
        self.trajectories = probe.subscribe(f"{NODE_NAME}/trajectory", OUTPUT_TYPES["~/trajectory"])
        self.markers = probe.subscribe(f"{NODE_NAME}/markers", OUTPUT_TYPES["~/markers"])
        self.debug_images = probe.subscribe(f"{NODE_NAME}/debug/lidar", "sensor_msgs/msg/Image")
        self.diagnostics = probe.subscribe("/diagnostics", OUTPUT_TYPES["/diagnostics"])

    def wait_for_discovery(self):
        """Publish ticks until one is planned. Messages can be lost until both sides have matched every endpoint."""
        self.probe.wait_for_subscribers()
        self.probe.repeat_until(lambda _: self.publish_tick(), self.is_driving, period_s=1.0)

    def publish_clock(self):
        self.probe.publish("/clock", inputs.build_clock(street.get_stamp_ns(self.tick)))
        self.probe.flush_node(NODE_NAME)

    def publish_tick(self, messages=None):
        self.tick += 1
        self.probe.publish("/clock", inputs.build_clock(street.get_stamp_ns(self.tick)))
        self.probe.publish_all((messages or faults.build_valid_messages(self.tick)).items())
        self.probe.flush_node(NODE_NAME)

    def get_state(self):
        """Return the `state` diagnostic, or an empty string until one has arrived for the current tick."""
        return find_status(self.diagnostics, "state").message if self._is_latest_current(self.diagnostics) else ""

    def get_final_speed(self):
        return self.trajectories[-1].points[-1].velocities[0].linear.x

    def has_current_trajectory(self):
        return self._is_latest_current(self.trajectories)

    def is_driving(self):
        return self.has_current_trajectory() and self.get_state() == "driving" and self.get_final_speed() > 4

    def expect_driving(self):
        """Publish three valid ticks. Each must yield a trajectory, and the last must keep the speed."""
        for _ in range(3):
            self.publish_tick()
            self.probe.wait_until(self.has_current_trajectory)
        self.probe.wait_until(self.is_driving)

    def expect_stop(self, *expected_texts):
        def is_stopping():
            has_reason = all(text in self.get_state() for text in ("stopping", *expected_texts))
            return has_reason and self.get_final_speed() == 0

        self.probe.wait_until(is_stopping)

    def _is_latest_current(self, messages):
        return bool(messages) and read_stamp_ns(messages[-1].header.stamp) == street.get_stamp_ns(self.tick)


@pytest.fixture(scope="module")
def harness(module_probe, tmp_path_factory):
    harness = PlannerHarness(module_probe, tmp_path_factory.mktemp("node"))
    harness.wait_for_discovery()
    harness.expect_driving()
    return harness


@pytest.mark.parametrize("fault", faults.INPUT_FAULTS, ids=str)
def test_input_fault_stops_until_input_recovers(harness, fault):
    last_valid_tick = harness.tick
    for _ in range(faults.TIMEOUT_TICKS + 2):
        harness.publish_tick(fault.build_messages(harness.tick + 1, last_valid_tick))
    harness.expect_stop(faults.REPORTED_TOPICS.get(fault.topic, fault.topic), fault.expected_message)
    harness.expect_driving()


@pytest.mark.parametrize(("fault", "expected_reason"), [("exception", "injected exception"), ("nan", "NaN")])
def test_model_fault_stops_until_model_recovers(harness, fault, expected_reason):
    harness.planner.set_fault(fault)
    harness.publish_tick()
    harness.expect_stop(expected_reason)
    harness.planner.set_fault("")
    harness.expect_driving()


def test_watchdog_stops_while_cycle_hangs(harness):
    harness.planner.set_fault("hang")
    harness.publish_tick()
    harness.probe.wait_until(harness.planner.is_hanging)
    for _ in range(faults.TIMEOUT_TICKS + 2):
        harness.publish_tick()
    harness.expect_stop("takes longer than")
    harness.planner.set_fault("")
    harness.expect_driving()


def test_backward_time_jump_stops_and_recovers(harness):
    harness.tick -= 50
    harness.publish_clock()
    harness.expect_stop("time jumped back by 5.00 s")
    harness.expect_driving()


def test_paused_clock_causes_no_stop_and_forward_jump_recovers(harness):
    trajectory_count, diagnostics_count = len(harness.trajectories), len(harness.diagnostics)
    # Three periodic diagnostics span 1 s of wall-clock time, twice the input timeout.
    harness.probe.wait_until(lambda: len(harness.diagnostics) >= diagnostics_count + 3)
    assert (len(harness.trajectories), harness.get_state()) == (trajectory_count, "driving")
    harness.tick += 100
    harness.expect_driving()


def test_markers_and_debug_images_are_published(harness):
    harness.markers.clear()
    harness.probe.repeat_until(lambda _: harness.expect_driving(), lambda: harness.markers and harness.debug_images)
    assert {"plan", "obstacles"} <= {marker.ns for marker in harness.markers[-1].markers}
    assert harness.debug_images[-1].width == 6


def test_save_scene_service_writes_scene_file(harness):
    response = harness.probe.call_service(f"{NODE_NAME}/save_scene", "std_srvs/srv/Trigger")
    assert response.success
    assert (harness.scene_directory / Path(response.message).name).exists()


@pytest.mark.parametrize(
    ("values", "expected_reason"),
    [
        ({"speed_limit": 99.0}, "out of range"),
        ({"speed_limit": 1.0, "vehicle.width": 0.0}, "'vehicle.width' is '0.0'"),
        ({"fusion": "sometimes"}, "'threshold'"),
        ({"model": "other"}, "clean it up first"),
    ],
)
def test_invalid_parameter_change_is_rejected_without_effect(harness, values, expected_reason):
    assert expected_reason in harness.probe.set_parameters(NODE_NAME, values)
    harness.expect_driving()


def test_speed_limit_change_applies_in_next_cycle(harness):
    assert not harness.probe.set_parameters(NODE_NAME, {"speed_limit": 2, "model": "compact"})
    harness.publish_tick()
    harness.probe.wait_until(lambda: harness.has_current_trajectory() and harness.get_final_speed() < 3.1)
    assert not harness.probe.set_parameters(NODE_NAME, {"speed_limit": 14.0})
    for _ in range(4):  # the target speed rises gradually
        harness.publish_tick()
        harness.probe.wait_until(harness.has_current_trajectory)
    harness.expect_driving()


def test_trajectory_starts_at_base_frame_after_geometry_change(harness):
    assert not harness.probe.set_parameters(NODE_NAME, {"inputs.base.x": 1.4, "vehicle.wheelbase": 2.9})
    harness.expect_driving()
    start = harness.trajectories[-1].points[0].transforms[0].translation
    assert [start.x, start.y] == pytest.approx(list(street.create_frame(harness.tick).state[:2]))
    assert not harness.probe.set_parameters(NODE_NAME, {"inputs.base.x": 0.0})
    harness.expect_driving()


def test_deactivation_publishes_final_stop_and_suspends_planning(harness):
    probe = harness.probe
    assert not probe.request_transition("activate")
    assert probe.request_transition("deactivate")
    probe.wait_until(lambda: harness.get_final_speed() == 0)
    trajectory_count = len(harness.trajectories)
    harness.publish_tick()
    probe.wait_until(lambda: harness.get_state() == "inactive")
    assert len(harness.trajectories) == trajectory_count
    assert probe.request_transition("activate")
    harness.expect_driving()


def test_fixed_parameter_can_change_between_cleanup_and_configure(harness):
    probe = harness.probe
    assert probe.request_transition("deactivate")
    assert probe.request_transition("cleanup")
    assert not probe.set_parameters(NODE_NAME, {"anchor_size": 7})
    assert probe.request_transition("configure")
    harness.publish_tick()
    probe.wait_until(lambda: harness.get_state() == "inactive")
    assert probe.request_transition("activate")
    harness.wait_for_discovery()  # configuring creates new publishers and subscriptions
    harness.expect_driving()
