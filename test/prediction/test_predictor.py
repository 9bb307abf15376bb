import json
from dataclasses import replace

import numpy as np
import pytest
import street
from hypothesis import given
from hypothesis import strategies as st
from scenes import create_arc
from simulated_scenes import STEP_INDICES, create_track, write_scenario
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.common.state import STATE_TIMES_S
from goalflow_ros.config import Settings
from goalflow_ros.geometry.lane_network import create_lane_network
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import rotate_vectors, to_local_frame, to_parent_frame
from goalflow_ros.prediction.motion_estimator import MotionEstimator
from goalflow_ros.prediction.predictor import Predictor, merge_supplied_paths
from goalflow_ros.scene import Boxes, Kind, Obstacles
from goalflow_ros.world.builder import WorldBuilder

ORIGIN = np.zeros(3)
HISTORY_TIMES_S = np.arange(-15, 1) * 0.1
TURN_CURVATURE = 1 / 15
# An approach that ends at the origin, and its two successors: straight ahead and a left turn.
FORK = create_lane_network(
    [
        Polyline(np.array([[-60.0, 0.0], [0.0, 0.0]])),
        Polyline(np.array([[0.0, 0.0], [80.0, 0.0]])),
        Polyline(create_arc(np.arange(45.0), TURN_CURVATURE)),
    ],
    [[1, 2], [], []],
)


def create_boxes(pose, speed, object_type=Kind.VEHICLE, object_id=5):
    velocity = speed * np.array([[np.cos(pose[2]), np.sin(pose[2])]])
    return Boxes(
        np.array([object_id]), np.array([object_type]), np.array([[4.5, 1.8, 1.5]]), np.array([pose]), velocity
    )


def predict_after_history(get_boxes, model, lanes=None, get_ego_pose=lambda time_s: ORIGIN):
    """Return the prediction at time 0. `get_boxes(time_s)` returns boxes in the odometry frame."""
    predictor = Predictor()
    for time_s in HISTORY_TIMES_S:
        boxes, pose = get_boxes(time_s), get_ego_pose(time_s)
        boxes = replace(boxes, pose=to_local_frame(boxes.pose, pose), velocity=rotate_vectors(boxes.velocity, -pose[2]))
        predicted = predictor.predict_objects(boxes, pose, time_s, model, lanes)
    return predicted


def get_turning_boxes(time_s, start_arc=0.0, object_type=Kind.VEHICLE):
    return create_boxes(create_arc(np.array([start_arc + 6 * time_s]), TURN_CURVATURE)[0], 6.0, object_type)


@pytest.mark.parametrize(("model", "object_type"), [("constant_velocity", Kind.VEHICLE), ("lanes", Kind.PEDESTRIAN)])
def test_default_model_and_pedestrians_keep_constant_velocity(model, object_type):
    predicted = predict_after_history(lambda time_s: get_turning_boxes(time_s, 0.0, object_type), model, FORK)
    assert predicted.pose == pytest.approx(Obstacles.forecast(get_turning_boxes(0.0)).pose)


@given(ego_turn_rate=st.floats(-0.5, 0.5), ego_heading=st.floats(-3, 3))
def test_kinematic_model_continues_turn_regardless_of_ego_motion(ego_turn_rate, ego_heading):
    def get_ego_pose(time_s):
        return np.array([5 * time_s, 9.0, ego_heading + ego_turn_rate * time_s])

    predicted = predict_after_history(get_turning_boxes, "kinematic", get_ego_pose=get_ego_pose)
    pose, expected = to_parent_frame(predicted.pose[0, 20], get_ego_pose(0.0)), get_turning_boxes(2.0).pose[0]
    assert np.hypot(*(pose - expected)[:2]) < 1.1  # 4.7 m at a constant velocity
    assert 0.5 < pose[2] < expected[2]


def test_braking_vehicle_stops_without_reversing_or_rotating():
    predicted = predict_after_history(lambda time_s: create_boxes([0.0, 0.0, 2.0], 2.0 - 4 * time_s), "kinematic")
    distances = to_local_frame(predicted.pose[0], np.array([0.0, 0.0, 2.0]))[:, 0]
    assert (np.diff(distances) > -1e-9).all()
    assert 0.5 < distances[-1] < 1.0
    assert predicted.pose[0, :, 2] == pytest.approx(np.full(41, 2.0))


def test_estimator_suppresses_noise_and_keeps_significant_slopes():
    rng, estimator, ids = np.random.default_rng(0), MotionEstimator(), np.arange(400)
    for time_s in HISTORY_TIMES_S:
        velocities = np.c_[-10 + 2 * time_s * (ids >= 200), np.zeros(400)]  # the course alternates around pi
        estimator.add_observation(time_s, ids, velocities + rng.normal(0, 0.3, (400, 2)))
    accelerations, turn_rates = estimator.estimate_motion(np.r_[ids, 999])
    assert np.mean(accelerations[:200] == 0) > 0.85
    assert accelerations[200:400].mean() == pytest.approx(-2.0, abs=0.1)
    assert np.abs(turn_rates).max() < 0.08
    assert accelerations[-1] == 0


def test_lane_model_has_one_hypothesis_per_branch_before_fork():
    def get_boxes(time_s):
        static = create_boxes([0.0, -5.0, 0.0], 0.0, object_id=9)
        return Boxes.concatenate(create_boxes([-12 + 6 * time_s, 0.0, 0.0], 6.0), static)

    predicted = predict_after_history(get_boxes, "lanes", FORK)
    assert predicted.id.tolist() == [5, 9, 5]
    assert predicted.pose[0, -1] == pytest.approx([12.0, 0.0, 0.0], abs=0.05)
    assert predicted.pose[2, -1] == pytest.approx(get_turning_boxes(2.0).pose[0], abs=0.1)


def test_lane_model_drops_straight_branch_once_vehicle_turns():
    origin = np.array([300.0, -200.0, 1.0])

    def get_boxes(time_s):
        return create_boxes(to_parent_frame(get_turning_boxes(time_s, 3.0).pose[0], origin), 6.0)

    predicted = predict_after_history(get_boxes, "lanes", replace(FORK, origin=origin))
    assert predicted.pose[:, -1] == pytest.approx(get_boxes(4.0).pose, abs=0.3)


@pytest.mark.parametrize("pose", [[-20.0, 6.0, 0.0], [-20.0, 0.0, np.pi], [-20.0, 0.0, 1.2]])
def test_vehicle_that_matches_no_lane_is_predicted_kinematically(pose):
    predicted = predict_after_history(lambda time_s: create_boxes(pose, 6.0), "lanes", FORK)
    assert predicted.pose[..., :2] == pytest.approx(Obstacles.forecast(create_boxes(pose, 6.0)).pose[..., :2])


def test_lane_model_accepts_frames_without_objects():
    predicted = predict_after_history(lambda time_s: create_boxes(ORIGIN, 1.0).select([False]), "lanes", FORK)
    assert predicted.pose.shape == (0, 41, 3)


def test_supplied_paths_replace_predictions_of_listed_objects():
    predicted = Obstacles.forecast(Boxes.concatenate(*(create_boxes(ORIGIN, 1.0, object_id=i) for i in (1, 2))))
    supplied = Obstacles.forecast(Boxes.concatenate(*(create_boxes(ORIGIN, 3.0, object_id=i) for i in (1, 7))))
    merged = merge_supplied_paths(predicted, supplied, np.array([2.0, 0.0, 0.0]))
    assert merged.id.tolist() == [2, 1]
    assert merged.pose[1, :, 0] == pytest.approx(3 * STATE_TIMES_S - 2)


@pytest.mark.parametrize(("model", "expected_count"), [("constant_velocity", 1), ("lanes", 2)])
def test_world_builder_uses_configured_model(model, expected_count):
    frame = replace(street.create_frame(0), lanes=FORK, objects=create_boxes([-12.0, 0.0, 0.0], 6.0))
    world = WorldBuilder(Settings(prediction={"model": model})).update(frame)
    assert np.count_nonzero(world.obstacles.id == 5) == expected_count


def test_eval_prediction_measures_error_against_recorded_future(tmp_path):
    times_s = STEP_INDICES / 10
    write_scenario(tmp_path, tracks=[create_track(5 * times_s + times_s**2 / 2, 3.5)])
    summary = json.loads(CliRunner().invoke(app, ["eval-prediction", f"--scenarios={tmp_path}", "--json"]).stdout)
    errors = {model: values["fde"]["value"] for model, values in summary["models"].items()}
    assert summary["samples"] == 2
    assert errors == pytest.approx({"constant_velocity": 8.0, "kinematic": 5.0, "lanes": 5.0}, abs=0.15)
