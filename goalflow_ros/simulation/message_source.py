"""The latched input messages of a simulated environment."""

from dataclasses import replace

import cv2
import numpy as np

from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.scene import RoadMap
from goalflow_ros.simulation.environment import Environment

MAP_RESOLUTION_M = 0.2

TopicMessages = list[tuple[str, MessageSpec]]


def create_environment_messages(environment: Environment, sensors_only: bool = False) -> TopicMessages:
    """Return the extrinsics and the goal and, unless `sensors_only`, the route and the drivable area."""
    frame = environment.render_frame()
    if sensors_only:
        return inputs.build_latched_messages(replace(frame, route=None))
    drivable_area = _build_occupancy_grid(environment.road, frame.stamp_ns)
    return [("drivable_area", drivable_area), *inputs.build_latched_messages(frame)]


def _build_occupancy_grid(road: RoadMap, stamp_ns: int) -> MessageSpec:
    origin = road.polygons.xy.min(axis=0) - 1
    column_count, row_count = np.ceil((road.polygons.xy.max(axis=0) + 1 - origin) / MAP_RESOLUTION_M).astype(int)
    grid = np.zeros((row_count, column_count), np.uint8)
    for rings in road.get_drivable_outlines():
        cv2.fillPoly(grid, [((ring - origin) / MAP_RESOLUTION_M).astype(np.int32) for ring in rings], 1)
    # Cells on the boundary are only partly drivable.
    interior = cv2.erode(grid, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    return inputs.build_drivable_area(stamp_ns, interior > 0, MAP_RESOLUTION_M, np.r_[origin, 0.0])
