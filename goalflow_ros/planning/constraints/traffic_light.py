"""The stop point before a red traffic light."""

from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import SPEED
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.vehicle.braking import STOP_LINE_OVERSHOOT_M, compute_braking_distance

LOOKAHEAD_M: Final = 160.0
SAMPLE_SPACING_M: Final = 0.2
STOP_MARGIN_M: Final = 1.0  # between the stop point and the position at which the validator would reject a plan


def compute_red_light_stop_distance(frame: Frame, path: Polyline, ego_arc: float, settings: Settings) -> float:
    """Return the arc length in m from the rear axle to the stop point of the first red light, or infinity.

    `path` is the reference path in the axle frame, and the rear axle is at `ego_arc` on it. A light is ignored if the
    ego vehicle cannot stop for it at `vehicle.max_deceleration` (the dilemma zone).
    """
    if frame.lights is None or not frame.lights.red[:, 0].any():
        return np.inf
    vehicle, polygons = settings.vehicle, frame.lights.polygons
    distances = np.arange(0.0, min(LOOKAHEAD_M, path.length - ego_arc), SAMPLE_SPACING_M)
    x, y, _ = to_parent_frame(path.interpolate_poses(ego_arc + distances), frame.state).T
    min_stop_distance = vehicle.front + compute_braking_distance(frame.state[SPEED], vehicle.max_deceleration)
    rings, stop_distance = polygons.get_rings(), np.inf
    for light_index in np.flatnonzero(frame.lights.red[:, 0]):
        outline = shapely.Polygon(rings[np.searchsorted(polygons.ring_polygon, light_index)])
        inside_distances = distances[shapely.contains_xy(outline, x, y)]
        if len(inside_distances) and inside_distances[0] + STOP_LINE_OVERSHOOT_M >= min_stop_distance:
            distance = float(inside_distances[0]) - vehicle.front - settings.gate.standoff - STOP_MARGIN_M
            stop_distance = min(stop_distance, max(distance, 0.0))
    return stop_distance
