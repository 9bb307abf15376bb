"""Decoders for the goal, the route and the object list."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any, Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.transforms import rotate_vectors, to_parent_frame
from goalflow_ros.inputs.decoders.primitives import read_planar_pose, require_finite
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.scene import Boxes, Kind

MAX_ROUTE_POSE_COUNT: Final = 200_000
MAX_OBJECT_COUNT: Final = 5_000
MIN_ROUTE_STEP_M: Final = 1e-3
EGO_MATCH_RADIUS_M: Final = 0.3
# By the classification of derived_object_msgs. Every other class may move, so it is treated as a vehicle.
OBJECT_TYPE_BY_CLASSIFICATION: Final = {
    4: Kind.PEDESTRIAN,
    5: Kind.BICYCLE,
    8: Kind.BICYCLE,
    10: Kind.BARRIER,
    11: Kind.SIGN,
}
BOX, SPHERE, CYLINDER, CONE, PRISM = 1, 2, 3, 4, 5  # shape_msgs/SolidPrimitive
# Length, width and height, for the dimensions that an object omits.
DEFAULT_SIZES_M: Final = {
    Kind.VEHICLE: (4.8, 2.0, 1.6),
    Kind.PEDESTRIAN: (0.6, 0.6, 1.8),
    Kind.BICYCLE: (2.0, 0.8, 1.8),
}
DEFAULT_STATIC_SIZE_M: Final = (1.0, 1.0, 1.0)
MIN_DIMENSION_M: Final = 0.01


def read_goal(message: Any) -> Floats:
    """Return the position (1, 3) in m of a PoseStamped, in the message's frame."""
    position = message.pose.position
    return require_finite([[position.x, position.y, position.z]], "the position")


def read_route(message: Any) -> Floats | None:
    """Return the positions (K, 3) in m of a Path, in the message's frame, or None without two distinct points."""
    if len(message.poses) > MAX_ROUTE_POSE_COUNT:
        raise InvalidMessageError(f"the route has {len(message.poses):,} poses; the limit is {MAX_ROUTE_POSE_COUNT:,}")
    positions = [stamped.pose.position for stamped in message.poses]
    points = require_finite([[position.x, position.y, position.z] for position in positions], "the poses")
    return points if len(points) > 1 and np.abs(np.diff(points[:, :2], axis=0)).max() > MIN_ROUTE_STEP_M else None


def read_objects(message: Any, origin: Floats, age_s: float) -> Boxes:
    """Decode an ObjectArray, and extrapolate it by `age_s` at constant velocity.

    `origin` (3,) is the pose of the message's frame in the frame of the result.
    """
    objects = message.objects
    check_object_count(objects)
    poses = [read_planar_pose(item.pose.position, item.pose.orientation, "a pose") for item in objects]
    velocities = require_finite([[item.twist.linear.x, item.twist.linear.y] for item in objects], "a twist")
    boxes = Boxes(
        id=np.array([item.id for item in objects], dtype=np.int64),
        kind=np.array([_read_object_type(item) for item in objects], dtype=np.int64),
        size=require_finite([_read_object_size(item) for item in objects], "a shape").reshape(-1, 3),
        pose=np.reshape(poses, (-1, 3)),
        velocity=velocities.reshape(-1, 2),
    )
    return transform_objects(boxes, origin, age_s)


def check_object_count(objects: Sized) -> None:
    if len(objects) > MAX_OBJECT_COUNT:
        raise InvalidMessageError(f"there are {len(objects):,} objects; the limit is {MAX_OBJECT_COUNT:,}")


def transform_objects(boxes: Boxes, origin: Floats, age_s: float) -> Boxes:
    """Return `boxes` in the parent of the frame at pose `origin` (3,), extrapolated by `age_s` at constant velocity."""
    poses, velocities = to_parent_frame(boxes.pose, origin), rotate_vectors(boxes.velocity, origin[2])
    poses[:, :2] += velocities * age_s
    return replace(boxes, pose=poses, velocity=velocities)


def complete_size(size: list[float], object_type: Kind) -> list[float]:
    """Return length, width and height in m, with the default of `object_type` for each zero in `size`."""
    defaults = DEFAULT_SIZES_M.get(object_type, DEFAULT_STATIC_SIZE_M)
    return [default if value < MIN_DIMENSION_M else value for value, default in zip(size, defaults, strict=True)]


def read_shape_size(item: Any) -> list[float]:
    """Return the length, width and height in m of an object whose shape is a box, sphere, cylinder or cone."""
    shape_type, dimensions = item.shape.type, list(item.shape.dimensions)
    if shape_type == SPHERE and dimensions:
        dimensions = [2 * dimensions[0]] * 3
    elif shape_type in (CYLINDER, CONE) and len(dimensions) >= 2:
        dimensions = [2 * dimensions[1], 2 * dimensions[1], dimensions[0]]
    if len(dimensions) != 3 or min(dimensions) < 0:
        raise InvalidMessageError(
            f"object {item.id} has no usable shape: type {shape_type} with dimensions {dimensions}"
        )
    return dimensions


def remove_ego_object(objects: Boxes, base_position: Floats) -> Boxes:
    """Remove a vehicle at `base_position` (2,), the base frame's origin. Simulators may list the ego vehicle."""
    distances = np.hypot(*(objects.pose[:, :2] - base_position).T)
    return objects.select((distances > EGO_MATCH_RADIUS_M) | (objects.kind != Kind.VEHICLE))


def _read_object_type(item: Any) -> Kind:
    return OBJECT_TYPE_BY_CLASSIFICATION.get(item.classification, Kind.VEHICLE)


def _read_object_size(item: Any) -> list[float]:
    """Return length, width and height in m. A zero or missing dimension takes the default of the object type."""
    try:
        size = _read_prism_size(item) if item.shape.type == PRISM else read_shape_size(item)
    except InvalidMessageError:
        if any(dimension < 0 for dimension in item.shape.dimensions):
            raise
        size = [0.0] * 3
    return complete_size(size, _read_object_type(item))


def _read_prism_size(item: Any) -> list[float]:
    """Return the size of a prism's bounding box, centered on the object's pose. Older shapes have no polygon."""
    vertices = [*getattr(item.shape, "polygon", item.polygon).points] or item.polygon.points
    half_sizes = np.abs([[0.0, 0.0], *([vertex.x, vertex.y] for vertex in vertices)]).max(axis=0)
    return [*(2 * half_sizes), max(item.shape.dimensions, default=0.0)]
