"""A reference path without a published route: the detected lane, merged laterally into the destination."""

from dataclasses import replace
from typing import Final, Protocol

import numpy as np

from goalflow_ros.common.state import Floats, Y
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_left_normals, to_local_frame
from goalflow_ros.maps.local_map import CENTERLINE_BEHIND_M, crop_centerline
from goalflow_ros.model.lanes.detector import DetectedLane
from goalflow_ros.planning.routing.route_matching import PASSED_RADIUS_M
from goalflow_ros.scene import World

MERGE_LENGTH_RANGE_M: Final = (15.0, 45.0)
MERGE_SLOPE: Final = 1 / 12  # lateral offset per unit of arc length
MERGE_END_DISTANCE_M: Final = 6.0  # the merge is complete this far before the destination
MAX_LATERAL_OFFSET_M: Final = 7.5  # two lanes; the ego vehicle stops beside a destination with a larger offset
MIN_REAR_BEARING_RAD: Final = np.radians(135)  # a point at a larger bearing counts as behind
MAX_PATH_DEVIATION_M: Final = 3.0  # a merged path further from the ego vehicle is discarded
MIN_LANE_SPEED_MPS: Final = 6.0  # floor of the lane's speed limit; the generator slows further for curves by itself


class LaneSource(Protocol):
    """The part of `LaneDetector` that routing uses."""

    def detect_lane(self, frame: Frame, cloud: Floats, traffic_side: str, /) -> DetectedLane: ...

    def reset(self) -> None: ...


class LaneRouteProvider:
    """Substitutes the detected lane for a missing route. Without a `lane_detector` it has no effect."""

    def __init__(self, lane_detector: LaneSource | None) -> None:
        self._lane_detector = lane_detector
        self._session_id: int | None = None  # that the detector's accumulated state belongs to

    def compute_route(self, frame: Frame, world: World, session_id: int, settings: Settings) -> tuple[Frame, World]:
        """Return `frame` and `world` with the detected lane as their route and centerline.

        The detector is reset whenever `session_id`, which is the world builder's, changes.
        """
        is_enabled = frame.route is None and settings.goal.follow_lanes and settings.goal.mode != "direct"
        if self._lane_detector is None or not is_enabled:
            self._session_id = None
            return frame, world
        if self._session_id != session_id:
            self._session_id = session_id
            self._lane_detector.reset()

        assert world.cloud is not None and world.speed_limit is not None
        lane = self._lane_detector.detect_lane(frame, world.cloud, settings.goal.traffic_side)
        path = Polyline(lane.centerline.interpolate_poses(np.arange(-CENTERLINE_BEHIND_M, lane.centerline.length)))
        merged_points = _merge_into_destination(path, frame.destination)
        centerline = crop_centerline(path.xy if merged_points is None else merged_points, frame.state)
        if np.hypot(*centerline[:, :2].T).min() > MAX_PATH_DEVIATION_M:
            return frame, world
        route = _extend_to_destination(path, frame) if merged_points is None else merged_points
        speed_limit = min(world.speed_limit, max(lane.speed_limit, MIN_LANE_SPEED_MPS))
        return replace(frame, route=route), replace(world, centerline=centerline, speed_limit=speed_limit)


def _merge_into_destination(path: Polyline, destination: Floats) -> Floats | None:
    """Return the points (K, 2) of `path`, shifted by a raised-cosine profile to pass through `destination` (2,).

    The result is None if the destination is not beside the path.
    """
    goal_arc = path.project_point(destination)
    nearest_pose = path.interpolate_poses(goal_arc)
    if goal_arc >= path.length or np.hypot(*(nearest_pose[:2] - destination)) > PASSED_RADIUS_M:
        return None
    offset = np.clip(to_local_frame(destination, nearest_pose)[Y], -MAX_LATERAL_OFFSET_M, MAX_LATERAL_OFFSET_M)
    merge_length = np.clip(abs(offset) / MERGE_SLOPE, *MERGE_LENGTH_RANGE_M)
    fractions = np.clip((path.arc_lengths - (goal_arc - MERGE_END_DISTANCE_M)) / merge_length + 1, 0, 1)
    normals = compute_left_normals(path.interpolate_poses(path.arc_lengths))
    return path.xy + (offset * (1 - np.cos(np.pi * fractions)) / 2)[:, None] * normals


def _extend_to_destination(path: Polyline, frame: Frame) -> Floats:
    """Return the points (K, 2) of `path` and the destination. The last segment only measures the remaining distance.

    A destination behind both the ego vehicle and the path's end is omitted, so that it counts as passed and the
    vehicle stops: reaching it requires a published route.
    """
    if all(_is_behind(frame.destination, pose) for pose in (frame.state, path.interpolate_poses(path.length))):
        return path.xy
    return np.vstack([path.xy, frame.destination])


def _is_behind(point: Floats, pose: Floats) -> bool:
    x, y = to_local_frame(point, pose)
    return bool(abs(np.arctan2(y, x)) > MIN_REAR_BEARING_RAD)
