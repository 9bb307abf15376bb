"""The validator behind its supervisor: messages in, and the same message or a stop out."""

from dataclasses import replace

import numpy as np
import pytest
import street
from upstream_messages import TYPE_BY_FORM, build_message, create_motion
from upstream_peer import add_wall

from goalflow_ros.common.state import ACCELERATION, X
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.inputs.decoders.trajectory import MAX_POINT_COUNT, TRAJECTORY_DECODERS, read_path
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.messages import inputs
from goalflow_ros.messages.markers import build_markers
from goalflow_ros.messages.outputs import Level
from goalflow_ros.messages.primitives import build_header
from goalflow_ros.supervision.scene_recorder import SceneRecorder
from goalflow_ros.validator.core import TrajectoryValidator
from goalflow_ros.validator.supervisor import MESSAGE_TYPES, ValidatorSupervisor

MAP_POSE = np.array([-500.0, 30.0, 2.0])  # of the frame `map` in the odometry frame


class ValidatorHarness:
    """Feeds a supervisor the street's odometry and sweeps, without cameras, goal or map."""

    def __init__(self, form, *assignments):
        self.form, self.tick = form, 0
        settings = load_settings(None, [f"validator.message_type={TYPE_BY_FORM[form]}", *assignments], {})
        self.supervisor = ValidatorSupervisor(TrajectoryValidator(settings))
        self.receive_message("/tf_static", dict(street.build_messages(0))["/tf_static"])
        self.receive_message("/tf_static", inputs.build_transforms(0, {"map": planar_pose_to_matrix(MAP_POSE)}, "odom"))
        self.send_sweep()

    @property
    def now_ns(self):
        return street.get_stamp_ns(self.tick)

    @property
    def pose(self):
        return street.create_frame(self.tick).state[:3]

    def receive_message(self, topic, spec):
        self.supervisor.receive_message(topic, message := spec.to_message(), self.now_ns)
        return message

    def run_step(self):
        """Return the next output, or None."""
        self.result = self.supervisor.run_step(self.now_ns)
        return self.result and self.supervisor.build_output(self.result)

    def send_sweep(self, edit_points=lambda points: points):
        self.tick += 1
        frame = street.create_frame(self.tick)
        for topic, spec in inputs.build_sensor_messages(replace(frame, cameras={}, points=edit_points(frame.points))):
            self.receive_message(topic, spec)
        return self.run_step()

    def build_trajectory(self, frame_id="odom", **motion_options):
        times, poses, speeds = create_motion(street.EGO_SPEED_MPS, origin=self.pose, **motion_options)
        frame_pose = {"map": MAP_POSE, "base_link": self.pose}.get(frame_id, np.zeros(3))
        return build_message(self.form, self.now_ns, times, to_local_frame(poses, frame_pose), speeds, frame_id)

    def send_trajectory(self, frame_id="odom", **motion_options):
        return self.receive_message("trajectory", self.build_trajectory(frame_id, **motion_options))

    def get_statuses(self):
        return {status.name: status for status in self.supervisor.build_diagnostics(self.now_ns)}

    def assert_stop(self, output, expected_text):
        assert output.type == MESSAGE_TYPES[TYPE_BY_FORM[self.form]]
        assert self.result.plan.trajectory.states[-1, 3] == 0
        state = self.get_statuses()["state"]
        assert state.message.startswith("stopping") and expected_text in state.message
        assert state.level > Level.OK


@pytest.mark.parametrize("form", TYPE_BY_FORM)
@pytest.mark.parametrize("frame_id", ["odom", "map", "base_link"])
def test_valid_message_is_output_at_once_and_stop_has_its_type_and_frame(form, frame_id):
    harness = ValidatorHarness(form)
    message = harness.send_trajectory(frame_id)
    assert harness.run_step() is message
    assert harness.run_step() is None
    assert harness.get_statuses()["state"].message == "driving"
    assert harness.send_sweep() is message

    stop = harness.send_sweep(add_wall)
    harness.assert_stop(stop, "obstacle")
    assert stop.fields["header"] == build_header(harness.now_ns, frame_id)
    positions = TRAJECTORY_DECODERS[TYPE_BY_FORM[form]](stop.to_message(), harness.now_ns).positions[:, :2]
    frame_pose = {"map": MAP_POSE, "base_link": harness.pose, "odom": np.zeros(3)}[frame_id]
    x, y = to_local_frame(to_parent_frame(positions, frame_pose), harness.pose).T
    assert np.abs(x).min() < 1e-6 and np.abs(y).max() < 1e-3


def test_silent_upstream_planner_causes_stop_until_next_trajectory():
    harness = ValidatorHarness("trajectory")
    harness.assert_stop(harness.send_sweep(), "trajectory: no message yet")
    message = harness.send_trajectory()
    assert all(harness.send_sweep() is message for _ in range(5))
    harness.tick += 0.25  # between two sweeps
    harness.assert_stop(harness.run_step(), "trajectory: stale")
    assert harness.result.plan.trajectory.states[:, ACCELERATION].min() == pytest.approx(-4.0)
    statuses = harness.get_statuses()
    assert statuses["state"].level == statuses["input trajectory"].level == Level.ERROR
    assert harness.send_trajectory() is harness.run_step()


def test_latched_path_is_validated_again_with_each_sweep():
    harness = ValidatorHarness("untimed path", "validator.timeout=0")
    message = harness.send_trajectory(duration_s=20)
    assert all(harness.send_sweep() is message for _ in range(10))
    harness.assert_stop(harness.send_sweep(add_wall), "obstacle")


def get_end_distance(harness, stop, start_pose):
    """Return the distance in m by which the Path `stop` ends ahead of `start_pose`."""
    return to_local_frame(read_path(stop.to_message(), harness.now_ns).positions[-1, :2], start_pose)[X]


@pytest.mark.parametrize(
    ("trajectory_options", "point_count"),
    [({"curvature": 0.4}, None), ({"frame_id": "elsewhere"}, None), ({}, 10)],
    ids=["violation", "input error", "sensor fault"],
)
def test_end_of_stop_does_not_advance_with_vehicle_on_untimed_path(trajectory_options, point_count):
    """The street's vehicle keeps its speed, like a controller that has not yet begun to brake for the path's end."""
    harness = ValidatorHarness("untimed path", "validator.timeout=0")
    for _ in range(2):  # an accepted path resets the end
        assert harness.send_trajectory(duration_s=20) is harness.send_sweep()
        harness.send_trajectory(duration_s=2, **trajectory_options)
        stop, start_pose = harness.send_sweep(lambda points: points[:point_count]), harness.pose
        first_distance = get_end_distance(harness, stop, start_pose)
        assert first_distance > 2
        for _ in range(8):
            stop = harness.send_sweep(lambda points: points[:point_count])
            max_distance = max(first_distance, to_local_frame(harness.pose, start_pose)[X])
            assert 2 < get_end_distance(harness, stop, start_pose) <= max_distance + 0.01


def test_stop_after_timed_path_begins_anew_at_current_speed():
    harness = ValidatorHarness("timed path")
    harness.send_trajectory(acceleration=9.0)
    distances = [get_end_distance(harness, harness.send_sweep(), harness.pose) for _ in range(3)]
    assert distances == pytest.approx([distances[0]] * 3, abs=0.01)


def test_new_trajectory_is_not_output_without_current_sweep():
    harness = ValidatorHarness("trajectory")
    harness.assert_stop(harness.send_sweep(lambda points: points[:10]), "cloud")
    harness.send_trajectory()
    assert harness.run_step() is None
    assert harness.send_sweep() is harness.supervisor.inputs.trajectory_message

    harness.tick += 6
    harness.send_trajectory()
    harness.assert_stop(harness.run_step(), "odom, points: stale")


def test_trajectory_that_arrives_during_cycle_is_not_output_for_it():
    harness = ValidatorHarness("trajectory")
    valid_message = harness.send_trajectory()
    cycle = harness.supervisor.begin_cycle(harness.now_ns)
    harness.send_trajectory(acceleration=9.0)
    assert harness.supervisor.begin_cycle(harness.now_ns) is None
    cycle.run_planner()
    assert harness.supervisor.build_output(harness.supervisor.finish_cycle(cycle, harness.now_ns)) is valid_message
    harness.assert_stop(harness.run_step(), "acceleration")


@pytest.mark.parametrize("form", TYPE_BY_FORM)
def test_malformed_messages_cause_stop_with_their_error(form):
    harness = ValidatorHarness(form)
    times, poses, speeds = create_motion(street.EGO_SPEED_MPS, origin=harness.pose)
    cases = {
        "it has 0 points": (times[:0], poses[:0], speeds[:0]),
        "NaN": (times, np.r_[poses[:-1], [[np.nan, 0, 0]]], speeds),
        "no transform from 'elsewhere'": (times, poses, speeds, "elsewhere"),
    }
    if form in ("timed path", "trajectory"):
        cases["does not increase from point 0 to point 1"] = (times[::-1], poses, speeds)
    for expected_text, arguments in cases.items():
        harness.receive_message("trajectory", build_message(form, harness.now_ns, *arguments))
        harness.assert_stop(stop := harness.run_step(), expected_text)
        assert stop.fields["header"]["frame_id"] == "odom"


def test_path_stamps_of_creation_time_are_not_times():
    times, poses, speeds = create_motion(5.0)
    message = build_message("timed path", 10**9, times * 1e-4, poses, speeds).to_message()
    assert read_path(message, 10**9).times_s is None
    message.poses *= MAX_POINT_COUNT // len(times) + 1
    with pytest.raises(InvalidMessageError, match="expected 1 to 100,000"):
        read_path(message, 10**9)


def test_map_file_of_planner_is_ignored():
    harness = ValidatorHarness("trajectory", "map.file=/no/such/map.osm")
    assert harness.send_trajectory() is harness.run_step()


def test_rejection_has_markers_and_scene_file(tmp_path):
    harness = ValidatorHarness("trajectory")
    harness.send_trajectory()
    harness.run_step()
    harness.send_sweep(add_wall)
    markers = build_markers(harness.result.plan, harness.result.base_frame).to_message().markers
    assert {"plan", "vetoed candidates", "obstacles", "reason"} <= {marker.ns for marker in markers}
    SceneRecorder(harness.supervisor.settings, tmp_path).record_result(harness.result)
    assert len(list(tmp_path.glob("scene_*.npz"))) == 1
