"""The Frenet frame of the reference path: arc length from the ego's rear axle, and offset to the left, in m."""

from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.spatial import KDTree

from goalflow_ros.common.state import HEADING, Bools, Floats, Integers
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_left_normals, wrap_angle
from goalflow_ros.planning.passing.lane_occupancy import MAX_STATIC_SPEED_MPS
from goalflow_ros.scene import Obstacles
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE

LENGTH_BEHIND_M: Final = 60.0
LENGTH_AHEAD_M: Final = 200.0
MAX_PROJECTION_DISTANCE_M: Final = 14.0  # three lanes and the radius of a car
FAR_OFFSET_M: Final = 1e3  # the offset of a pose beyond MAX_PROJECTION_DISTANCE_M
POSE_STEPS: Final = slice(None, None, STEPS_PER_POSE)  # the 9 states at 0, 0.5, ... 4 s


class FrenetFrame:
    """The smoothed `path`, which is in the axle frame and is extrapolated at both ends."""

    def __init__(self, path: Polyline) -> None:
        start_arc = path.project_point(np.zeros(2), 0.0)
        self.path = path.smooth_segment(start_arc - LENGTH_BEHIND_M, start_arc + LENGTH_AHEAD_M)
        self._poses = self.path.interpolate_poses(self.path.arc_lengths)
        self._tree = KDTree(self.path.xy)
        # A path that loops passes the ego vehicle again, so the origin is sought only where it was cropped.
        origin_index = round(LENGTH_BEHIND_M)
        origin_arc, self.ego_offset, self.ego_heading = self._to_frenet(np.zeros(3), np.array(origin_index)).tolist()
        self._origin_arc = origin_arc
        self.arcs: Floats = self.path.arc_lengths - origin_arc  # (K,) of the path's points
        self.curvatures: Floats = np.gradient(np.unwrap(self._poses[:, HEADING]), self.arcs)  # (K,) 1/m

    def project_poses(self, poses: Floats) -> Floats:
        """Return arc length, offset and relative heading (..., 3) of `poses` (..., 3) in the axle frame."""
        distances, indices = self._tree.query(poses[..., :2], distance_upper_bound=MAX_PROJECTION_DISTANCE_M)
        is_near = np.isfinite(distances)
        coordinates = self._to_frenet(poses, np.where(is_near, indices, 0))
        coordinates[..., 0] -= self._origin_arc
        coordinates[~is_near, 1] = FAR_OFFSET_M
        return coordinates

    def compute_poses(self, arcs: Floats, offsets: Floats | float) -> Floats:
        """Return the poses (..., 3) in the axle frame at `arcs` and `offsets`, with the path's heading."""
        poses = self.path.interpolate_poses(arcs + self._origin_arc)
        poses[..., :2] += np.asarray(offsets)[..., None] * compute_left_normals(poses)
        return poses

    def _to_frenet(self, poses: Floats, indices: Integers) -> Floats:
        """Linearize the path at its points `indices`. Arc lengths start at the path's first point."""
        x, y, heading = np.moveaxis(poses[..., :3] - self._poses[indices], -1, 0)
        cos, sin = np.cos(self._poses[indices, HEADING]), np.sin(self._poses[indices, HEADING])
        return np.stack(
            [self.path.arc_lengths[indices] + x * cos + y * sin, y * cos - x * sin, wrap_angle(heading)], -1
        )


@dataclass(frozen=True)
class FrenetObjects:
    """The bounding boxes in the Frenet frame of the M objects near the path, at 0, 0.5, ... 4 s."""

    id: Integers  # (M,)
    object_type: Integers  # (M,) of Kind
    is_static: Bools  # (M,) over the whole horizon
    arc: Floats  # (M, 9) of the center
    offset: Floats  # (M, 9) of the center; FAR_OFFSET_M where the object is far or does not exist
    half_length: Floats  # (M, 9) along the path
    half_width: Floats  # (M, 9)
    speed: Floats  # (M, 9) along the path, m/s
    lateral_speed: Floats  # (M, 9) m/s

    def select(self, mask: Bools) -> "FrenetObjects":
        return FrenetObjects(**{name: values[mask] for name, values in vars(self).items()})


def project_obstacles(obstacles: Obstacles, frame: FrenetFrame) -> FrenetObjects:
    """Return those of `obstacles` (axle frame) that come near the path of `frame`."""
    poses, velocities, is_valid = (
        obstacles.pose[:, POSE_STEPS],
        obstacles.velocity[:, POSE_STEPS],
        obstacles.valid[:, POSE_STEPS],
    )
    is_moving = (poses != poses[:, :1]).any(axis=(1, 2))
    coordinates = np.repeat(frame.project_poses(poses[:, :1]), poses.shape[1], axis=1)
    coordinates[is_moving] = frame.project_poses(poses[is_moving])
    arcs, offsets, headings = np.moveaxis(coordinates, -1, 0)
    offsets[~is_valid] = FAR_OFFSET_M
    cos, sin = np.abs(np.cos(headings)), np.abs(np.sin(headings))
    half_length, half_width = obstacles.size[:, :1] / 2, obstacles.size[:, 1:2] / 2
    speeds = np.hypot(velocities[..., 0], velocities[..., 1])
    courses = np.arctan2(velocities[..., 1], velocities[..., 0]) - poses[..., HEADING] + headings
    objects = FrenetObjects(
        id=obstacles.id,
        object_type=obstacles.kind,
        is_static=is_valid[:, 0] & ((speeds <= MAX_STATIC_SPEED_MPS) | ~is_valid).all(axis=1),
        arc=arcs,
        offset=offsets,
        half_length=cos * half_length + sin * half_width,
        half_width=sin * half_length + cos * half_width,
        speed=speeds * np.cos(courses),
        lateral_speed=speeds * np.sin(courses),
    )
    return objects.select((offsets < FAR_OFFSET_M).any(axis=1))
