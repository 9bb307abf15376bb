"""Recorded LiDAR sequences with labeled boxes, and the accuracy of the world model against those labels."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STATE_SIZE, STEERING, YAW_RATE
from goalflow_ros.config.loading import load_settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import compute_box_corners, rotate_vectors, to_local_frame
from goalflow_ros.world import WorldBuilder

MAX_RANGE_M = 30.0
MIN_POINT_COUNT = 10
MIN_MOVING_SPEED_MPS = 0.5
VELOCITY_HALF_WINDOW = 3  # sweeps; a label's velocity is a central difference
LABEL_MARGIN_M = 1.0  # added to the size of a label that explains a dynamic obstacle
MIN_APPROACH_M = 1.0  # by which a prediction approaches the recorded path
# KITTI has labels only within the camera's field of view.
KITTI_CAMERA_X_M, KITTI_HALF_ANGLE_RAD = 1.1, 0.66


class Label(NamedTuple):
    center: np.ndarray  # (3,) axle frame, m
    heading: float
    size: np.ndarray  # (3,) m
    velocity: np.ndarray  # (2,) over the ground, axle frame, m/s
    is_vulnerable: bool  # a pedestrian or a cyclist

    @property
    def is_moving(self):
        return np.hypot(*self.velocity) > MIN_MOVING_SPEED_MPS

    @property
    def pose(self):
        return np.r_[self.center[:2], self.heading]


@dataclass
class Accuracy:
    is_covered: list = field(default_factory=list)  # for each label in range
    velocity_errors: list = field(default_factory=list)  # for each moving one, m/s
    false_approach_indices: list = field(default_factory=list)  # for each sweep, of the obstacles


def load_sequence(directory):
    """Return the settings, the frames, and the labels of each frame."""
    metadata = json.loads((directory / "sequence.json").read_text())
    records, lateral_offset = metadata["frames"], metadata["settings"].get("inputs.base.y", 0)
    stamps_ns = np.array([record["stamp_ns"] - records[0]["stamp_ns"] for record in records]) + 10**9
    states = _compute_states(records, stamps_ns / 1e9, lateral_offset)
    lidar_to_base = np.array(metadata["T_base_lidar"])
    lidar_to_base[1, 3] += lateral_offset
    direction = np.array([np.cos(states[-1, HEADING]), np.sin(states[-1, HEADING])])
    route = np.r_[states[::3, :2], states[-1, :2] + np.arange(2, 120, 2)[:, None] * direction]
    frames = []
    for index, (stamp_ns, state) in enumerate(zip(stamps_ns.tolist(), states, strict=True)):
        points = np.load(directory / f"lidar/{index:03d}.npz")["xyz_delta_cm"].cumsum(axis=1).T / 100
        points = np.ascontiguousarray(points @ lidar_to_base[:3, :3].T + lidar_to_base[:3, 3], np.float32)
        frames.append(Frame(stamp_ns, state, {}, points, lidar_to_base[:3, 3], route[-1], route))
    return load_settings(None, [], metadata["settings"]), frames, _create_labels(records, frames, lateral_offset)


def _compute_states(records, times, lateral_offset):
    transforms, states = np.array([record["T_world_base"] for record in records]), np.zeros((len(records), STATE_SIZE))
    headings = states[:, HEADING] = np.arctan2(transforms[:, 1, 0], transforms[:, 0, 0])
    states[:, :2] = transforms[:, :2, 3] + lateral_offset * np.c_[np.sin(headings), -np.cos(headings)]
    speeds = np.pad([record["velocity"][0] for record in records], 2, "edge")
    states[:, SPEED] = np.convolve(speeds, np.ones(5) / 5, "valid")
    states[:, ACCELERATION] = np.gradient(states[:, SPEED], times)
    states[:, YAW_RATE] = np.gradient(np.unwrap(headings), times)
    states[:, STEERING] = np.arctan(2.7 * states[:, YAW_RATE] / states[:, SPEED])
    return states


def _create_labels(records, frames, lateral_offset):
    positions = defaultdict(dict)  # in the odometry frame, by track and frame index
    for index, record in enumerate(records):
        for box in record["boxes"]:
            positions[box["track"]][index] = (np.array(record["T_world_base"]) @ np.r_[box["center"], 1])[:2]

    def create_label(index, box):
        track = positions[box["track"]]
        window = [other for other in track if abs(other - index) <= VELOCITY_HALF_WINDOW]
        duration = max((frames[window[-1]].stamp_ns - frames[window[0]].stamp_ns) / 1e9, 1e-3)
        velocity = rotate_vectors((track[window[-1]] - track[window[0]]) / duration, -frames[index].state[HEADING])
        center = np.add(box["center"], [0, lateral_offset, 0])
        return Label(center, box["yaw"], np.array(box["size"]), velocity, box["type"] in ("pedestrian", "cyclist"))

    return [[create_label(index, box) for box in record["boxes"]] for index, record in enumerate(records)]


def measure_accuracy(settings, frames, labels, is_kitti):
    builder, accuracy, route = WorldBuilder(settings), Accuracy(), shapely.LineString(frames[0].route)
    for frame, frame_labels in zip(frames, labels, strict=True):
        obstacles = builder.update(frame).obstacles
        tree = shapely.STRtree(shapely.polygons(compute_box_corners(obstacles.pose[:, 0], obstacles.size)))
        for label in frame_labels:
            points = _select_label_points(frame.points, label)
            if len(points) < MIN_POINT_COUNT:
                continue
            points = points[:: len(points) // 100 + 1]
            point_indices, obstacle_indices = tree.query(shapely.points(points), "intersects")
            accuracy.is_covered.append(len(set(point_indices)) / len(points) > 0.5)
            if label.is_moving and len(obstacle_indices):
                velocity = obstacles.velocity[np.bincount(obstacle_indices).argmax(), 0]
                accuracy.velocity_errors.append(np.hypot(*(velocity - label.velocity)))
        arc_lengths = route.project(shapely.Point(frame.state[:2])) + np.arange(40.0)
        path = shapely.LineString(to_local_frame(shapely.get_coordinates(route.interpolate(arc_lengths)), frame.state))
        accuracy.false_approach_indices.append(_find_false_approaches(obstacles, tree, frame_labels, path, is_kitti))
    return accuracy


def _select_label_points(points, label):
    """Return x and y (N, 2) of the `points` inside `label`; none beyond MAX_RANGE_M."""
    if np.hypot(*label.center[:2]) > MAX_RANGE_M:
        return points[:0, :2]
    points = points[(np.abs(points[:, 0] - label.center[0]) < 7) & (np.abs(points[:, 1] - label.center[1]) < 7)]
    local_points = np.c_[to_local_frame(points[:, :2], label.pose), points[:, 2] - label.center[2]]
    return points[(np.abs(local_points) <= label.size / 2).all(axis=1), :2]


def _find_false_approaches(obstacles, tree, labels, path, is_kitti):
    """Return the indices of the obstacles without a dynamic label whose prediction approaches `path`."""
    x, y = obstacles.pose[:, 0, :2].T
    is_candidate = obstacles.velocity[:, 0].any(axis=1) & (np.hypot(x, y) < MAX_RANGE_M)
    if is_kitti:
        is_candidate &= np.abs(np.arctan2(y, x - KITTI_CAMERA_X_M)) < KITTI_HALF_ANGLE_RAD
    for label in labels:
        if label.is_moving or label.is_vulnerable:
            polygon = shapely.Polygon(compute_box_corners(label.pose, label.size + LABEL_MARGIN_M))
            is_candidate[tree.query(polygon, "intersects")] = False
    return [
        index
        for index in np.flatnonzero(is_candidate)
        if path.distance(shapely.LineString(obstacles.pose[index, [0, -1], :2]))
        < path.distance(shapely.Point(x[index], y[index])) - MIN_APPROACH_M
    ]
