"""Predicts the motion of objects over the planning horizon."""

from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, STEP_S, Bools, Floats, Integers
from goalflow_ros.config.prediction import PredictionModel
from goalflow_ros.geometry.lane_network import LaneNetwork
from goalflow_ros.geometry.transforms import rotate_vectors, to_local_frame, to_parent_frame, wrap_angle
from goalflow_ros.prediction.kinematic import predict_displacements, predict_speeds
from goalflow_ros.prediction.lane_following import LaneFollower
from goalflow_ros.prediction.motion_estimator import MIN_SPEED_MPS, MotionEstimator
from goalflow_ros.scene import Boxes, Kind, Obstacles

MIN_TURNING_SPEED_MPS: Final = 0.1  # below it, a predicted object keeps its heading


class Predictor:
    """Call `predict_objects` for every frame, in time order."""

    def __init__(self) -> None:
        self._estimator = MotionEstimator()
        self._lane_follower: LaneFollower | None = None

    def add_observation(self, boxes: Boxes, pose: Floats, time_s: float) -> None:
        """Record a frame for which no prediction is needed. The arguments are those of `predict_objects`."""
        self._estimator.add_observation(time_s, boxes.id, rotate_vectors(boxes.velocity, pose[HEADING]))

    def predict_objects(
        self, boxes: Boxes, pose: Floats, time_s: float, model: PredictionModel, lanes: LaneNetwork | None = None
    ) -> Obstacles:
        """Return the futures of `boxes`, which are in the axle frame at `pose` (3 or more,) of the odometry frame.

        The first M rows are the most likely futures of the M boxes. Further hypotheses follow, with the same ids.
        Pedestrians and slow objects have a constant velocity in every `model`.
        """
        obstacles = Obstacles.forecast(boxes)
        if model == "constant_velocity":
            return obstacles
        self.add_observation(boxes, pose, time_s)
        speeds = np.hypot(*boxes.velocity.T)
        indices = np.flatnonzero(np.isin(boxes.kind, [Kind.VEHICLE, Kind.BICYCLE]) & (speeds >= MIN_SPEED_MPS))
        accelerations, turn_rates = self._estimator.estimate_motion(boxes.id[indices])
        courses = np.arctan2(boxes.velocity[indices, 1], boxes.velocity[indices, 0])
        future_speeds = predict_speeds(speeds[indices], accelerations)
        positions: Floats = boxes.pose[indices, None, :2] + predict_displacements(courses, turn_rates, future_speeds)
        if model == "lanes" and lanes is not None:
            is_vehicle = boxes.kind[indices] == Kind.VEHICLE
            sources, positions = self._follow_lanes(positions, courses, is_vehicle, lanes, pose)
            indices = indices[sources]
        return _replace_futures(obstacles, indices, positions)

    def _follow_lanes(
        self, positions: Floats, courses: Floats, is_vehicle: Bools, lanes: LaneNetwork, pose: Floats
    ) -> tuple[Integers, Floats]:
        """Return each hypothesis's index (H,) into the kinematic `positions` (K, 41, 2), and its own (H, 41, 2)."""
        if self._lane_follower is None or self._lane_follower.poses is not lanes.poses:
            self._lane_follower = LaneFollower(lanes)
        map_pose, sources, hypotheses = to_local_frame(pose[:3], lanes.origin), [], []
        for index, path in enumerate(to_parent_frame(positions, map_pose)):
            start_pose = np.r_[path[0], courses[index] + map_pose[HEADING]]
            paths = (self._lane_follower.predict_positions(start_pose, path) if is_vehicle[index] else []) or [path]
            sources += [index] * len(paths)
            hypotheses += paths
        return np.array(sources, int), to_local_frame(np.reshape(hypotheses, (-1, *positions.shape[1:])), map_pose)


def merge_supplied_paths(predicted: Obstacles, supplied: Obstacles | None, pose: Floats) -> Obstacles:
    """Replace the `predicted` futures (axle frame at `pose`) of the objects with `supplied` paths (odometry frame)."""
    if supplied is None:
        return predicted
    paths = _select_rows(supplied, np.isin(supplied.id, predicted.id))
    velocities = rotate_vectors(paths.velocity, -pose[HEADING])
    paths = replace(paths, pose=to_local_frame(paths.pose, pose), velocity=velocities)
    return _select_rows(predicted, ~np.isin(predicted.id, paths.id)).concatenate(paths)


def _select_rows(obstacles: Obstacles, selection: Bools | Integers) -> Obstacles:
    return Obstacles(**{name: values[selection] for name, values in vars(obstacles).items()})


def _replace_futures(obstacles: Obstacles, indices: Integers, positions: Floats) -> Obstacles:
    """Move the rows `indices` (H,) along `positions` (H, 41, 2). A repeated index appends a row."""
    velocities = np.gradient(positions, STEP_S, axis=1)
    velocities[:, 0] = obstacles.velocity[indices, 0]
    courses = np.arctan2(velocities[..., 1], velocities[..., 0])
    is_moving = np.hypot(velocities[..., 0], velocities[..., 1]) > MIN_TURNING_SPEED_MPS
    last_moving_steps = np.maximum.accumulate(is_moving * np.arange(is_moving.shape[1]), axis=1)
    course_changes = np.take_along_axis(courses, last_moving_steps, axis=1) - courses[:, :1]
    headings = wrap_angle(obstacles.pose[indices, :1, HEADING] + course_changes)

    is_repeated = np.diff(indices, prepend=-1) == 0
    rows = np.where(is_repeated, len(obstacles.id) + np.cumsum(is_repeated) - 1, indices)
    sources = np.r_[np.arange(len(obstacles.id)), indices[is_repeated]]
    predicted = _select_rows(obstacles, sources)
    predicted.pose[rows], predicted.velocity[rows] = np.dstack([positions, headings]), velocities
    return predicted
