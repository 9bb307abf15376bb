"""The outputs of the released model's agent and semantic heads, and their use when objects or a map are missing."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.contours import trace_mask_rings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.model.backend import Arrays
from goalflow_ros.scene import Boxes, Kind, Layer, Obstacles, RoadMap, World

ROAD_CLASSES: Final = [1, 3, 5]  # road, and the centerlines and vehicles that are drawn over it
CELL_SIZE_M: Final = 0.25  # rows run along x from the rear axle; columns run along y, centered on the ego vehicle
OUTER_EXTENT_M: Final = 300.0  # beyond any trajectory
MIN_VEHICLE_SIZE_M: Final = 0.5  # the head can predict negative sizes
VEHICLE_HEIGHT_M: Final = 1.7  # the head predicts no height
FIRST_OBJECT_ID: Final = 2**30


@dataclass(frozen=True)
class AuxiliaryDetections:
    """Detections in the axle frame."""

    vehicles: Boxes  # with zero velocity, since the head's input is a single frame
    road: RoadMap  # the whole plane, minus the non-road cells within 32 m ahead and to each side


def decode_auxiliary_heads(extras: Arrays) -> AuxiliaryDetections:
    """Decode `agent_logits` (30,), `agent_states` (30, 5) and `bev_semantic` (128, 256, 7)."""
    query_indices = np.flatnonzero(extras["agent_logits"] > 0)
    boxes, count = extras["agent_states"][query_indices].astype(np.float64), len(query_indices)
    sizes = np.c_[np.maximum(boxes[:, 3:], MIN_VEHICLE_SIZE_M), np.full(count, VEHICLE_HEIGHT_M)]
    object_ids, object_types = FIRST_OBJECT_ID + query_indices, np.full(count, Kind.VEHICLE)
    vehicles = Boxes(object_ids, object_types, sizes, boxes[:, :3], np.zeros((count, 2)))
    return AuxiliaryDetections(vehicles, _extract_road_map(extras["bev_semantic"]))


def merge_auxiliary_detections(
    world: World, frame: Frame, detections: AuxiliaryDetections | None, settings: ModelSettings
) -> World:
    """Return `world` with the `detections` that `heads_as_map` and `heads_as_objects` enable.

    Each is used only if the corresponding input is missing, and can only add violations.
    """
    if detections is None:
        return world
    if settings.heads_as_map and world.road is None:
        world = replace(world, road=detections.road)
    if settings.heads_as_objects and frame.objects is None:
        vehicles = replace(detections.vehicles, velocity=_estimate_velocities(detections.vehicles, world.obstacles))
        world = replace(world, obstacles=world.obstacles.concatenate(Obstacles.forecast(vehicles)))
    return world


def _estimate_velocities(vehicles: Boxes, obstacles: Obstacles) -> Floats:
    """Return (M, 2) the velocity of the nearest dynamic obstacle within each vehicle's circumscribed circle, or 0."""
    is_dynamic = obstacles.velocity[:, 0].any(axis=1) & (obstacles.kind != Kind.PEDESTRIAN)
    if not is_dynamic.any():
        return vehicles.velocity
    distances = np.linalg.norm(vehicles.pose[:, None, :2] - obstacles.pose[is_dynamic, 0, :2], axis=-1)
    is_matched = distances.min(axis=1) < np.hypot(*vehicles.size[:, :2].T) / 2
    return obstacles.velocity[is_dynamic, 0][distances.argmin(axis=1)] * is_matched[:, None]


def _extract_road_map(logits: Floats) -> RoadMap:
    """Trace the contours of the road cells in `logits` (rows, columns, classes) through the cell centers.

    The grid is padded with two cells of road, and the outer ones are placed at OUTER_EXTENT_M.
    """
    row_count, column_count, _ = logits.shape
    mask = np.pad(np.isin(logits.argmax(-1), ROAD_CLASSES), 2, constant_values=True)
    xs = np.r_[-OUTER_EXTENT_M, (np.arange(-1, row_count + 1) + 0.5) * CELL_SIZE_M, OUTER_EXTENT_M]
    ys = np.r_[
        -OUTER_EXTENT_M, (np.arange(-1, column_count + 1) + 0.5 - column_count / 2) * CELL_SIZE_M, OUTER_EXTENT_M
    ]
    rings = trace_mask_rings(mask)
    columns, rows = rings.vertices.T
    polygons = Polygons(np.c_[xs[rows], ys[columns]], rings.ring_start, rings.ring_polygon)
    layers = np.full(rings.polygon_count, Layer.DRIVABLE_AREA, np.int8)
    return RoadMap(polygons, layers, np.zeros(rings.polygon_count, bool))
