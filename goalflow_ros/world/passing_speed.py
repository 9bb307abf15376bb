"""The speed limit that lets the ego vehicle pass a person-sized object close to its route.

The validator rejects every plan that passes one above walking speed. Without retiming to this limit, only plans
that stay behind the object would remain.
"""

import math
from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.config.passing import PASSING_CLEARANCE_M, WALKING_SPEED_MPS
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.scene import Boxes

SPEED_UTILIZATION: Final = 0.85  # of walking speed; the rest is control margin
APPROACH_DECELERATION_MPS2: Final = 1.5
LEAD_DISTANCE_M: Final = 4.0  # walking speed is reached this far ahead of the object
MAX_EXCESS_SPEED_MPS: Final = 1.0  # a faster vehicle is not limited; an alternative plan may have more clearance
STRAIGHT_AHEAD: Final = np.column_stack([np.arange(-5.0, 60.0), np.zeros(65)])


def compute_passing_speed(persons: Boxes, route: Floats | None, speed: float, vehicle: VehicleSettings) -> float:
    """Return the limit in m/s, or infinity. `persons` and `route` (K, >= 2), 1 m apart, are in the axle frame."""
    if len(persons.id) == 0:
        return math.inf
    points = (STRAIGHT_AHEAD if route is None else route)[:, :2]
    distances = np.hypot(points[:, 0] - persons.pose[:, :1], points[:, 1] - persons.pose[:, 1:2])
    arc_lengths = compute_arc_lengths(points)
    longitudinal_distances = arc_lengths[distances.argmin(axis=1)] - arc_lengths[np.hypot(*points.T).argmin()]
    clearances = distances.min(axis=1) - persons.size[:, :2].max(axis=1) / 2 - vehicle.width / 2
    gaps = np.maximum(longitudinal_distances - vehicle.front - LEAD_DISTANCE_M, 0.0)
    limits = np.sqrt((SPEED_UTILIZATION * WALKING_SPEED_MPS) ** 2 + 2 * APPROACH_DECELERATION_MPS2 * gaps)
    is_active = (
        (clearances < PASSING_CLEARANCE_M)
        & (longitudinal_distances > -vehicle.rear)
        & (speed < limits + MAX_EXCESS_SPEED_MPS)
    )
    return float(limits[is_active].min(initial=math.inf))
