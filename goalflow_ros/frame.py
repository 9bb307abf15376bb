"""The planner's input: all sensor data, the ego state and the goal at one instant."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from goalflow_ros.common.arrays import check_array
from goalflow_ros.common.state import STATE_SIZE, Bytes, Floats
from goalflow_ros.geometry.lane_network import LaneNetwork
from goalflow_ros.scene import Boxes, Lights, Obstacles, RoadMap

CAMERA_NAMES = ("front", "left", "right")
MAX_POINT_COUNT = 4_000_000  # per PointCloud2 message and per Frame
OPTICAL_TO_BODY = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


@dataclass(frozen=True)
class Calibration:
    width: int
    height: int
    intrinsics: Floats  # (3, 3)
    distortion: Floats  # OpenCV's k1, k2, p1, p2, k3, ...; empty for a pinhole
    mount: Floats  # (4, 4) optical frame (x right, y down, z forward) -> axle frame
    is_fisheye: bool = False  # OpenCV's equidistant model, for which `distortion` is k1 to k4


@dataclass(frozen=True)
class Camera:
    image: Bytes  # (height, width, 3 or 4); a fourth channel is ignored
    order: Literal["rgb", "bgr"]  # as received; channels are swapped after downscaling, where it is cheaper
    calibration: Calibration


@dataclass(frozen=True)
class Frame:
    stamp_ns: int  # sensor time
    state: Floats  # (11,) of the rear axle in the odometry frame, at that time
    cameras: dict[str, Camera]  # by the names in CAMERA_NAMES; "front" is required
    points: Floats  # (N, 3) float32, finite, axle frame
    lidar_origin: Floats  # (3,) axle frame
    destination: Floats  # (2,) goal position of the rear axle, odometry frame
    route: Floats | None = None  # (K, 2) with at least two distinct points, odometry frame
    objects: Boxes | None = None  # odometry frame, at stamp_ns
    road: RoadMap | None = None  # odometry frame; the same object for as long as the map is unchanged
    lights: Lights | None = None  # odometry frame; only those that apply to the ego vehicle
    speed_limit: float | None = None  # m/s, from the map
    route_warning: str = ""  # why `route` is not the one that was published
    intensities: Floats | None = None  # (N,) float32 of `points`, in the driver's unit
    predictions: Obstacles | None = None  # odometry frame; one row for each supplied path, with its id in `objects`
    lanes: LaneNetwork | None = None  # for prediction

    def check_arrays(self) -> None:
        """Raise GoalflowError if an array has the wrong shape, or if one of the small arrays is not finite."""
        check_array("frame.points", self.points, ("N", 3), require_finite=False)
        check_array("frame.state", self.state, (STATE_SIZE,))
        check_array("frame.lidar_origin", self.lidar_origin, (3,))
        check_array("frame.destination", self.destination, (2,))
        if self.route is not None:
            check_array("frame.route", self.route, ("N", 2))
        if self.intensities is not None:
            check_array("frame.intensities", self.intensities, (len(self.points),), require_finite=False)
