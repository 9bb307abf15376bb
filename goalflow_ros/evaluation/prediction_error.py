"""The error of each prediction model against the recorded futures of vehicles."""

from pathlib import Path
from typing import Any, Final, get_args

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Floats
from goalflow_ros.config.prediction import PredictionModel
from goalflow_ros.evaluation.resampling import SceneBootstrap
from goalflow_ros.prediction.motion_estimator import WINDOW_S
from goalflow_ros.prediction.predictor import Predictor
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.datasets.scenario_loader import load_scenario

MODELS: Final[tuple[PredictionModel, ...]] = get_args(PredictionModel)  # the first is the baseline
ERROR_NAMES: Final = ("ade", "fde_2s", "fde", "min_fde")
SAMPLE_INTERVAL_STEPS: Final = 10
MAX_DISTANCE_M: Final = 50.0  # from the recording vehicle
MIN_SPEED_MPS: Final = 1.0
MIDDLE_STEP: Final = 20


def compute_prediction_errors(path: Path) -> Floats:
    """Return the errors (S, models, 4) in m, by ERROR_NAMES, of the S samples of the scene in `path`.

    A sample is a moving vehicle near the recording vehicle, once per second, if its next 4 s are recorded.
    """
    recording, errors = load_scenario(path), [np.zeros((0, len(MODELS), len(ERROR_NAMES)))]
    lanes, history_steps = recording.create_lane_network(), round(WINDOW_S / STEP_S)
    for step in range(history_steps, len(recording.ego_states) - STATE_COUNT + 1, SAMPLE_INTERVAL_STEPS):
        futures, boxes = recording.get_future_obstacles(step), recording.get_boxes(step)
        is_sample = (boxes.kind == Kind.VEHICLE) & (np.hypot(*boxes.velocity.T) >= MIN_SPEED_MPS)
        boxes = boxes.select(is_sample & futures.valid[boxes.id].all(axis=1))
        boxes, model_errors = boxes.select_within(recording.ego_states[step], MAX_DISTANCE_M), []
        for model in MODELS:
            predictor = Predictor()
            for past_step in range(step - history_steps, step):
                predictor.add_observation(recording.get_boxes(past_step), np.zeros(3), past_step * STEP_S)
            predicted = predictor.predict_objects(boxes, np.zeros(3), step * STEP_S, model, lanes)
            distances = np.linalg.norm(predicted.pose[:, 1:, :2] - futures.pose[predicted.id, 1:, :2], axis=-1)
            best_errors = [distances[predicted.id == object_id, -1].min() for object_id in boxes.id]
            likeliest = distances[: len(boxes.id)]
            model_errors.append(np.c_[likeliest.mean(axis=1), likeliest[:, [MIDDLE_STEP - 1, -1]], best_errors])
        errors.append(np.stack(model_errors, axis=1))
    return np.concatenate(errors)


def summarize_prediction_errors(scene_names: list[str], scene_errors: list[Floats]) -> dict[str, Any]:
    """Return each model's mean errors, and the paired 95% interval of their differences from the first model's."""
    errors = np.concatenate(scene_errors)
    if len(errors) == 0:
        raise GoalflowError(f"no scene has a vehicle above {MIN_SPEED_MPS} m/s with 4 s of recorded future")
    bootstrap = SceneBootstrap(np.repeat(scene_names, list(map(len, scene_errors))).tolist())
    models = {
        model: {
            name: {
                "value": float(errors[:, row, column].mean()),
                "difference_interval": bootstrap.compute_mean_interval(errors[:, row, column] - errors[:, 0, column]),
            }
            for column, name in enumerate(ERROR_NAMES)
        }
        for row, model in enumerate(MODELS)
    }
    return {"samples": len(errors), "scenes": bootstrap.scene_count, "models": models}
