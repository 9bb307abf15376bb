"""L-shape fitting of oriented boxes to cells. A box is a row of x, y, heading, length, width and height."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.cells import BOTTOM, TOP

LENGTH, WIDTH, HEIGHT = 3, 4, 5
BOX_COLUMN_COUNT: Final = 6
MAX_THIN_WIDTH_M: Final = 0.3  # a box no wider than this covers no free road
MAX_BOX_LENGTH_M: Final = 8.0
NEAR_TOLERANCE_M, FAR_TOLERANCE_M = 0.2, 0.45  # from a side facing the sensor to the nearest cell, at 0 and 30 m
MAX_FIT_CELL_COUNT: Final = 32  # larger clusters are subsampled to find the heading


@jit_inline
def compute_extent(
    cells: Floats, x: float, y: float, cos: float, sin: float, stride: int = 1
) -> tuple[float, float, float, float]:
    """Return the back, front, right and left limits of `cells` in the frame at (x, y) with heading (cos, sin)."""
    back = right = np.inf
    front = left = -np.inf
    for i in range(0, len(cells), stride):
        dx, dy = cells[i, 0] - x, cells[i, 1] - y
        along, across = dx * cos + dy * sin, dy * cos - dx * sin
        back, front, right, left = min(back, along), max(front, along), min(right, across), max(left, across)
    return back, front, right, left


@jit_compile
def enclose_cells(cells: Floats, heading: float, box: Floats) -> None:
    """Write the smallest box with `heading` around `cells` into `box`."""
    cos, sin = np.cos(heading), np.sin(heading)
    back, front, right, left = compute_extent(cells, 0.0, 0.0, cos, sin, 1)
    along, across = (back + front) / 2, (right + left) / 2
    box[0], box[1], box[2] = along * cos - across * sin, along * sin + across * cos, heading
    box[LENGTH], box[WIDTH], box[HEIGHT] = front - back, left - right, cells[:, TOP].max()


@jit_compile
def is_near(box: Floats, others: Floats, distance: float) -> bool:
    """Return whether the center of `box` is within `distance` of one of the boxes `others`."""
    for i in range(len(others)):
        x, y = box[0] - others[i, 0], box[1] - others[i, 1]
        if x * x + y * y < (others[i, LENGTH] + others[i, WIDTH] + 2 * distance) ** 2:
            cos, sin = np.cos(others[i, 2]), np.sin(others[i, 2])
            along, across = abs(x * cos + y * sin), abs(y * cos - x * sin)
            if max(along - others[i, LENGTH] / 2, across - others[i, WIDTH] / 2) < distance:
                return True
    return False


@jit_compile
def _compute_fit_error(cells: Floats, heading: float) -> float:
    """Return the closeness criterion: the distance of `cells` from the outline of their box at `heading`."""
    cos, sin, stride = np.cos(heading), np.sin(heading), len(cells) // MAX_FIT_CELL_COUNT + 1
    back, front, right, left = compute_extent(cells, 0.0, 0.0, cos, sin, stride)
    total = 0.1 * (front - back) * (left - right)
    for i in range(0, len(cells), stride):
        along, across = cells[i, 0] * cos + cells[i, 1] * sin, cells[i, 1] * cos - cells[i, 0] * sin
        weight = 1.0 if cells[i, TOP] - cells[i, BOTTOM] > 0.2 else 0.3  # a ring forms an arc on a roof
        total += weight * min(along - back, front - along, across - right, left - across, 0.6)
    return total


@jit_compile
def fit_box(cells: Floats, bisection_count: int, box: Floats) -> None:
    """Write the box with the minimum fit error into `box`, with its heading along the longer side."""
    heading = np.arctan2(cells[-1, 1] - cells[0, 1], cells[-1, 0] - cells[0, 0])
    if len(cells) > 2:
        step, start, min_error = np.pi / 12, heading, np.inf
        for i in range(6):
            error = _compute_fit_error(cells, start + i * step)
            if error < min_error:
                heading, min_error = start + i * step, error
        for _ in range(bisection_count):
            step /= 2
            for candidate in (heading - step, heading + step):
                error = _compute_fit_error(cells, candidate)
                if error < min_error:
                    heading, min_error = candidate, error
    enclose_cells(cells, heading, box)
    if box[WIDTH] > box[LENGTH]:
        box[2], box[LENGTH], box[WIDTH] = heading + np.pi / 2, box[WIDTH], box[LENGTH]


@jit_compile
def fit_boxes(cells: Floats, starts: Integers) -> Floats:
    boxes = np.empty((len(starts) - 1, BOX_COLUMN_COUNT))
    for i in range(len(boxes)):
        fit_box(cells[starts[i] : starts[i + 1]], 4, boxes[i])
    return boxes


@jit_compile
def _is_tight_fit(cells: Floats, box: Floats, origin: Floats) -> bool:
    """Return whether cells cover the sides that face the sensor, so that the rest of the box is occluded."""
    if box[LENGTH] > MAX_BOX_LENGTH_M:
        return False
    if box[WIDTH] <= MAX_THIN_WIDTH_M:
        return True
    cos, sin = np.cos(box[2]), np.sin(box[2])
    tolerance = NEAR_TOLERANCE_M + (FAR_TOLERANCE_M - NEAR_TOLERANCE_M) * min(
        np.hypot(origin[0] - box[0], origin[1] - box[1]) / 30, 1.0
    )
    side_count = 0
    for nx, ny, depth, span in ((cos, sin, box[LENGTH], box[WIDTH]), (-sin, cos, box[WIDTH], box[LENGTH])):
        sensor_offset = (origin[0] - box[0]) * nx + (origin[1] - box[1]) * ny
        if abs(sensor_offset) < depth / 2:
            continue
        side_count += 1
        side_offset, interval_count = np.copysign(depth / 2, sensor_offset), int(span / 0.6) + 1
        for step in range(interval_count + 1):
            offset = span * (step / interval_count - 0.5)
            x, y = box[0] + side_offset * nx - offset * ny, box[1] + side_offset * ny + offset * nx
            for i in range(len(cells)):
                if (cells[i, 0] - x) ** 2 + (cells[i, 1] - y) ** 2 < tolerance**2:
                    break
            else:
                return False
    return side_count > 0


@jit_compile
def split_into_tight_boxes(
    cells: Floats, starts: Integers, boxes: Floats, selected_mask: Bools, origin: Floats
) -> Floats:
    """Return boxes (B, 6) for the selected clusters, each bisected until all of its boxes are tight fits."""
    cells = cells.copy()
    result = np.empty((len(cells), BOX_COLUMN_COUNT))
    count = 0
    for cluster in np.flatnonzero(selected_mask):
        pending_ranges = [(starts[cluster], starts[cluster + 1])]
        result[count] = boxes[cluster]
        while pending_ranges:
            start, stop = pending_ranges.pop()
            box = result[count]
            if stop - start < starts[cluster + 1] - starts[cluster]:
                fit_box(cells[start:stop], 2, box)
            if _is_tight_fit(cells[start:stop], box, origin):
                count += 1
                continue
            cos, sin, middle = np.cos(box[2]), np.sin(box[2]), start
            for i in range(start, stop):
                if (cells[i, 0] - box[0]) * cos + (cells[i, 1] - box[1]) * sin < 0:
                    for column in range(cells.shape[1]):
                        cells[i, column], cells[middle, column] = cells[middle, column], cells[i, column]
                    middle += 1
            pending_ranges.append((start, middle))
            pending_ranges.append((middle, stop))
    return result[:count]
