"""Decoders for the drivable area: an OccupancyGrid, or a Nav2 costmap with its partial updates."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, NamedTuple

import cv2
import numpy as np

from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.geometry.contours import trace_mask_rings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_planar_pose, read_stamp_ns
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.maps.road_transform import RoadTransformCache
from goalflow_ros.scene import Layer, RoadMap
from goalflow_ros.validation.road_boundary import MAX_SEAM_WIDTH_M

MAX_CELL_COUNT: Final = 100_000_000
MIN_OCCUPIED_VALUE: Final = 50  # of an occupancy probability in percent
# A costmap is drivable below its lethal cost. Inflated costs apply to the robot's center, not to its footprint.
LETHAL_GRID_COST: Final = 100  # in an OccupancyGrid
LETHAL_RAW_COST: Final = 254  # in the messages of nav2_msgs
UNKNOWN_VALUE: Final = 255  # the byte of an OccupancyGrid's -1, too
CONTOUR_TOLERANCE_CELLS: Final = 0.7
MAX_DILATION_CELLS: Final = 151  # bounds the run time for a resolution below 1 mm
PADDING_CELLS: Final = 2  # a hole's ring passes through the inner cell, and only the exterior ring through the outer
EXTERIOR_MARGIN_M: Final = 200.0  # of drivable area around a grid whose unknown cells are drivable
MAX_REORDERING_NS: Final = NS_PER_S  # by which an update may arrive before the grid that it modifies
MAX_RECENT_UPDATE_COUNT: Final = 32


@dataclass(frozen=True, eq=False)
class DrivableArea:
    """A grid, converted to polygons on first use. It is immutable, because the planning thread reads it."""

    is_drivable: Bools  # (rows along y, columns along x)
    grid_origin: Floats  # (3,) the pose of the corner of cell (0, 0) in the message's frame
    resolution_m: float
    min_occupied_value: int
    is_exterior_drivable: bool
    _transform_cache: RoadTransformCache = field(default_factory=RoadTransformCache, init=False)

    def get_road(self, origin: Floats, ego_pose: Floats) -> RoadMap:
        """Return the drivable polygons in the odometry frame, in which the message's frame has the pose `origin`."""
        return self._transform_cache.transform_road(self._road, origin, ego_pose)

    @cached_property
    def _road(self) -> RoadMap:
        """The polygons in the message's frame. They pass through the centers of the outermost drivable cells."""
        padding = PADDING_CELLS if self.is_exterior_drivable else 0
        mask = self.is_drivable if self.min_occupied_value == MIN_OCCUPIED_VALUE else self._dilate_obstacles()
        mask = np.pad(mask, padding, constant_values=True) if padding else mask
        rings = trace_mask_rings(mask, CONTOUR_TOLERANCE_CELLS)
        if not rings.polygon_count:
            raise InvalidMessageError(f"no cell is drivable, that is from 0 to {self.min_occupied_value - 1}")
        vertices = (rings.vertices + (0.5 - padding)) * self.resolution_m
        if padding:
            vertices[rings.vertices == 0] -= EXTERIOR_MARGIN_M
            vertices[rings.vertices == np.array(mask.shape[::-1]) - 1] += EXTERIOR_MARGIN_M
        return RoadMap(
            Polygons(to_parent_frame(vertices, self.grid_origin), rings.ring_start, rings.ring_polygon),
            np.full(rings.polygon_count, Layer.DRIVABLE_AREA),
            np.zeros(rings.polygon_count, dtype=bool),
        )

    def _dilate_obstacles(self) -> Bools:
        """Return `is_drivable` with obstacles at least MAX_SEAM_WIDTH_M wide, since the validator ignores thinner ones.

        A costmap's walls are often one cell thick.
        """
        width_cells = min(MAX_SEAM_WIDTH_M / self.resolution_m, MAX_DILATION_CELLS)
        kernel_size = 2 * math.ceil(round((width_cells - 1) / 2, 3)) + 1  # the resolution is a float32
        return cv2.erode(self.is_drivable.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)).view(bool)


class _ReceivedUpdate(NamedTuple):
    arrival_ns: int
    message: Any


class DrivableAreaDecoder:
    """Combines a grid with its updates. They are on two topics, so they may arrive out of order, and twice."""

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._area: DrivableArea | None = None
        self._frame_id, self._stamp_ns = "", 0  # of the grid; the stamp advances with each update
        self._arrival_ns = 0  # of the last message
        self._recent_updates: deque[_ReceivedUpdate] = deque(maxlen=MAX_RECENT_UPDATE_COUNT)

    def read_grid(self, message: Any, now_ns: int) -> DrivableArea:
        """Decode an OccupancyGrid or a Costmap, and apply the later updates that arrived before it."""
        self._detect_time_jump(now_ns)
        self._area = None
        info = message.metadata if hasattr(message, "metadata") else message.info
        is_drivable = self._read_cells(message.data, info, "grid")
        if not is_drivable.size or not 0 < info.resolution < np.inf:
            raise InvalidMessageError(
                f"the grid has {is_drivable.size} cells and a resolution of {info.resolution} m; "
                "it needs width * height > 0 cells and a finite, positive resolution"
            )
        grid_origin = read_planar_pose(info.origin.position, info.origin.orientation, "the origin")
        min_value, is_exterior_drivable = self._get_min_occupied_value(info), self._settings.grid_unknown_drivable
        area = DrivableArea(is_drivable, grid_origin, float(info.resolution), min_value, is_exterior_drivable)
        self._area = area
        self._frame_id, self._stamp_ns = get_frame_id(message), read_stamp_ns(message.header.stamp)
        for arrival_ns, update in self._recent_updates:
            if now_ns - arrival_ns <= MAX_REORDERING_NS and read_stamp_ns(update.header.stamp) > self._stamp_ns:
                area = self._apply_update(area, update)
        return area

    def read_update(self, message: Any, now_ns: int) -> DrivableArea | None:
        """Return the area after an OccupancyGridUpdate or a CostmapUpdate, or None if that does not apply.

        After an invalid update, none applies until the next grid.
        """
        self._detect_time_jump(now_ns)
        self._recent_updates.append(_ReceivedUpdate(now_ns, message))
        is_outdated = 0 < read_stamp_ns(message.header.stamp) < self._stamp_ns  # Humble's updates have the stamp 0
        return None if self._area is None or is_outdated else self._apply_update(self._area, message)

    def _detect_time_jump(self, now_ns: int) -> None:
        """Discard the stamps from before a backward jump, including that of a message that arrived just after it."""
        if now_ns < self._arrival_ns or now_ns < self._stamp_ns - MAX_REORDERING_NS:
            self._stamp_ns = 0
            self._recent_updates.clear()
        self._arrival_ns = now_ns

    def _apply_update(self, area: DrivableArea, message: Any) -> DrivableArea:
        self._area = None
        patch, frame_id = self._read_cells(message.data, message, "update"), get_frame_id(message)
        (height, width), (row_count, column_count) = patch.shape, area.is_drivable.shape
        if frame_id not in ("", self._frame_id):
            raise InvalidMessageError(f"an update is in the frame '{frame_id}', but the grid is in '{self._frame_id}'")
        if not (0 <= message.x <= column_count - width and 0 <= message.y <= row_count - height):
            raise InvalidMessageError(
                f"the {width}x{height} update at x={message.x}, y={message.y} "
                f"exceeds the {column_count}x{row_count} grid"
            )
        window = np.s_[message.y : message.y + height, message.x : message.x + width]
        if not np.array_equal(area.is_drivable[window], patch):  # an unchanged area keeps its polygons
            area = replace(area, is_drivable=area.is_drivable.copy())
            area.is_drivable[window] = patch
        self._area, self._stamp_ns = area, max(self._stamp_ns, read_stamp_ns(message.header.stamp))
        return area

    def _get_min_occupied_value(self, size: Any) -> int:
        if hasattr(size, "size_x"):  # only the messages of nav2_msgs have this field
            return LETHAL_RAW_COST
        return LETHAL_GRID_COST if self._settings.grid_is_costmap else MIN_OCCUPIED_VALUE

    def _read_cells(self, data: Any, size: Any, description: str) -> Bools:
        """Return which cells (height, width) of `data` are drivable. `size` is the message that has the dimensions."""
        width, height = (size.size_x, size.size_y) if hasattr(size, "size_x") else (size.width, size.height)
        if max(width * height, width, height) > MAX_CELL_COUNT:
            raise InvalidMessageError(f"the {description} has {width}x{height} cells; the limit is {MAX_CELL_COUNT:,}")
        if len(data) != width * height:
            raise InvalidMessageError(
                f"the {width}x{height} {description} has {len(data)} cells; it needs width * height"
            )
        values = np.frombuffer(data, np.uint8).reshape(height, width)
        is_drivable = values < self._get_min_occupied_value(size)
        return is_drivable | (values == UNKNOWN_VALUE) if self._settings.grid_unknown_drivable else is_drivable
