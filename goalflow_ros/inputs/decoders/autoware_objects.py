"""Decoder for Autoware's TrackedObjects and PredictedObjects."""

import zlib
from typing import Any, Final

import cv2
import numpy as np

from goalflow_ros.common.state import HEADING, STATE_COUNT, STATE_TIMES_S, STEP_S, Floats
from goalflow_ros.geometry.transforms import rotate_vectors, to_parent_frame
from goalflow_ros.inputs.decoders.environment import check_object_count, complete_size, transform_objects
from goalflow_ros.inputs.decoders.primitives import read_planar_pose, read_stamp_ns, require_finite
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.scene import Boxes, Kind, Obstacles

# By the label of ObjectClassification. An animal moves as freely as a pedestrian.
OBJECT_TYPE_BY_LABEL: Final = {
    **dict.fromkeys((1, 2, 3, 4), Kind.VEHICLE),
    **dict.fromkeys((5, 6), Kind.BICYCLE),
    **dict.fromkeys((7, 8), Kind.PEDESTRIAN),
}
UNKNOWN_LABEL: Final = 0
DRIVABLE_LABELS: Final = (10, 11)  # OVER_DRIVABLE and UNDER_DRIVABLE are not obstacles
MAX_STATIC_SPEED_MPS: Final = 0.5  # an object of any other label is treated as a vehicle above it
BOUNDING_BOX, CYLINDER, POLYGON = 0, 1, 2  # Shape.type
# An object's most confident paths are used, down to this fraction of its highest confidence.
MIN_RELATIVE_CONFIDENCE: Final = 0.5
MAX_PATH_COUNT: Final = 3
MIN_TIME_STEP_S: Final = 0.01


def read_autoware_objects(message: Any, origin: Floats, age_s: float) -> Boxes:
    """Decode either object list, and extrapolate it by `age_s` at constant velocity.

    `origin` (3,) is the pose of the message's frame in the frame of the result.
    """
    items = _select_obstacles(message)
    object_types = np.zeros(len(items), np.int64)
    sizes, poses, velocities = np.zeros((len(items), 3)), np.zeros((len(items), 3)), np.zeros((len(items), 2))
    for index, item in enumerate(items):
        pose, velocities[index] = _read_kinematics(item.kinematics)
        default_type = Kind.VEHICLE if np.hypot(*velocities[index]) > MAX_STATIC_SPEED_MPS else Kind.GENERIC
        object_types[index] = object_type = OBJECT_TYPE_BY_LABEL.get(_read_label(item), default_type)
        box_offset, size = _read_shape(item.shape)
        poses[index], sizes[index] = to_parent_frame(box_offset, pose), complete_size(size, object_type)
    ids = np.array([_read_id(item) for item in items], dtype=np.int64)
    return transform_objects(Boxes(ids, object_types, sizes, poses, velocities), origin, age_s)


def read_predicted_paths(message: Any, objects: Boxes, origin: Floats, age_s: float) -> Obstacles:
    """Return one row for each used path of a PredictedObjects, from `age_s` after its stamp on.

    `objects` is the result of `read_autoware_objects` for the same arguments.
    """
    indices, paths = [], []
    for index, item in enumerate(_select_obstacles(message)):
        box_offset, _ = _read_shape(item.shape)
        for path in _select_paths(item.kinematics.predicted_paths):
            indices.append(index)
            paths.append(_sample_path(path, box_offset, age_s + STATE_TIMES_S))
    poses = to_parent_frame(np.reshape(paths, (-1, STATE_COUNT, 3)), origin)
    velocities = np.gradient(poses[..., :2], STEP_S, axis=1)
    is_valid = np.ones(poses.shape[:2], dtype=bool)
    return Obstacles(objects.id[indices], objects.kind[indices], objects.size[indices, :2], poses, velocities, is_valid)


def _select_obstacles(message: Any) -> list[Any]:
    check_object_count(message.objects)
    return [item for item in message.objects if _read_label(item) not in DRIVABLE_LABELS]


def _select_paths(paths: Any) -> list[Any]:
    usable = [path for path in paths if len(path.path) >= 2]
    confidences = require_finite([path.confidence for path in usable], "the confidence of a predicted path")
    order = np.argsort(-confidences, kind="stable")[:MAX_PATH_COUNT]
    return [usable[index] for index in order if confidences[index] >= MIN_RELATIVE_CONFIDENCE * confidences.max()]


def _sample_path(path: Any, box_offset: Floats, times_s: Floats) -> Floats:
    """Return the poses (K, 3) of the box at `box_offset` at `times_s` (K,). The ends are extrapolated linearly."""
    time_step_s = read_stamp_ns(path.time_step) / 1e9
    if time_step_s < MIN_TIME_STEP_S:
        raise InvalidMessageError(
            f"a predicted path has a time_step of {time_step_s} s; the minimum is {MIN_TIME_STEP_S} s"
        )
    used_poses = path.path[: max(int(times_s[-1] / time_step_s), 0) + 2]
    values = [
        (pose.position.x, pose.position.y, *(getattr(pose.orientation, axis) for axis in "wxyz")) for pose in used_poses
    ]
    x, y, qw, qx, qy, qz = require_finite(values, "a predicted path").T
    headings = np.unwrap(np.arctan2(2 * (qw * qz + qx * qy), qw**2 + qx**2 - qy**2 - qz**2))
    centers = x + 1j * y + complex(*box_offset[:2]) * np.exp(1j * headings)
    knots = np.c_[centers.real, centers.imag, headings + box_offset[HEADING]]
    fractional_indices = times_s / time_step_s
    indices = np.clip(fractional_indices.astype(int), 0, len(knots) - 2)
    poses = knots[indices] + (fractional_indices - indices)[:, None] * (knots[indices + 1] - knots[indices])
    poses[:, HEADING] = np.interp(fractional_indices, np.arange(len(knots)), knots[:, HEADING])
    return poses


def _read_id(item: Any) -> int:
    """Return a 31-bit hash of the UUID. Negative ids are reserved for detected objects."""
    return zlib.crc32(bytes(item.object_id.uuid)) >> 1


def _read_label(item: Any) -> int:
    if not len(item.classification):
        return UNKNOWN_LABEL
    return int(max(item.classification, key=lambda entry: entry.probability).label)


def _read_kinematics(kinematics: Any) -> tuple[Floats, Floats]:
    """Return the pose (3,) and the velocity (2,) in the message's frame. The twist is along the object's own axes."""
    prefix = "initial_" if hasattr(kinematics, "predicted_paths") else ""
    pose = getattr(kinematics, f"{prefix}pose_with_covariance").pose
    linear = getattr(kinematics, f"{prefix}twist_with_covariance").twist.linear
    planar_pose = read_planar_pose(pose.position, pose.orientation, "a pose")
    return planar_pose, rotate_vectors(require_finite([linear.x, linear.y], "a twist"), planar_pose[HEADING])


def _read_shape(shape: Any) -> tuple[Floats, list[float]]:
    """Return the pose (3,) of the shape's minimum bounding box in the object's frame, and its size in m."""
    size = require_finite([shape.dimensions.x, shape.dimensions.y, shape.dimensions.z], "a shape").tolist()
    if shape.type not in (BOUNDING_BOX, CYLINDER, POLYGON) or min(size) < 0:
        raise InvalidMessageError(f"an object has no usable shape: type {shape.type} with dimensions {size}")
    if shape.type == CYLINDER:
        size[:2] = [max(size[:2])] * 2
    elif shape.type == POLYGON and len(shape.footprint.points):
        vertices = require_finite([[vertex.x, vertex.y] for vertex in shape.footprint.points], "a footprint")
        center, extents, angle_degrees = cv2.minAreaRect(vertices.astype(np.float32))
        quarter_turns = round(angle_degrees / 90)  # selects the box axis that is nearest to the object's heading
        size[:2] = extents[::-1] if quarter_turns % 2 else extents
        return np.array([*center, np.radians(angle_degrees - 90 * quarter_turns)]), size
    return np.zeros(3), size
