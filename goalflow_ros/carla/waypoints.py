"""Converts the paths of CARLA's waypoint publisher into routes."""

from typing import Any

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.inputs.decoders.environment import read_route
from goalflow_ros.inputs.decoders.primitives import read_planar_pose
from goalflow_ros.maps.lane_change import smooth_lane_changes
from goalflow_ros.maps.lane_graph import MAX_LANE_DISTANCE_M


def convert_waypoints_to_route(goal: Floats, waypoints: Any) -> Floats | None:
    """Return route points (K, 2) in m in the map frame, or None if `waypoints` does not end near `goal`.

    Such a path leads to an earlier goal, or to the first spawn point, which is the publisher's default goal.
    """
    points = read_route(waypoints)
    if points is None or np.hypot(*(points[-1, :2] - goal[:2])) > MAX_LANE_DISTANCE_M:
        return None
    poses = [read_planar_pose(stamped.pose.position, stamped.pose.orientation, "a pose") for stamped in waypoints.poses]
    return smooth_lane_changes(np.array(poses))
