"""Prediction of object motion in the Frenet frame of a path, and of conflicts with a corridor along that path.

Objects that travel along the path are predicted to follow it; all others move at constant velocity. The compact
model's object features and the expert both use the result.
"""

import math
from typing import Final

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile, jit_inline
from goalflow_ros.common.state import Floats

# Columns of a conflict row, in m, s and m/s. Arc lengths start at the path's first pose; offsets are to its left.
# The current box, with its half extents and velocity along and across the path:
ARC_LENGTH, LATERAL_OFFSET, HALF_LENGTH, HALF_WIDTH, LONGITUDINAL_VELOCITY, LATERAL_VELOCITY = range(6)
# The intervals of time and of arc length in which the box occupies the corridor, and its longitudinal velocity on
# entry. ENTRY_TIME is infinite without a conflict.
ENTRY_TIME, EXIT_TIME, CONFLICT_START, CONFLICT_END, ENTRY_VELOCITY = range(6, 11)
COLUMN_COUNT: Final = 11

PREDICTION_HORIZON_S: Final = 5.0
PREDICTION_STEP_S: Final = 0.2
LATERAL_MOTION_TIME_S: Final = 2.0  # a path-following object keeps its lateral velocity this long; half if oncoming
# An object follows the path if it is within this offset, and its velocity within this angle of the path's direction.
MAX_FOLLOWING_OFFSET_M: Final = 12.0
MIN_FOLLOWING_COSINE: Final = math.cos(math.radians(25))
MAX_ONCOMING_CURVATURE: Final = 1 / 35  # 1/m; oncoming traffic does not follow a tighter turn, which may be a junction
MAX_PEDESTRIAN_SPEED_MPS: Final = 2.5
MAX_PEDESTRIAN_HALF_SIZE_M: Final = 0.6
PEDESTRIAN_MARGIN_M: Final = 0.5  # added to the corridor's half width for a pedestrian
MAX_STATIC_SPEED_MPS: Final = 0.1
MAX_CLEARANCE_M: Final = 4.0

# Columns of the kernels' `path` and `boxes`.
_X, _Y = 0, 1
_PATH_COS, _PATH_SIN, _PATH_HEADING = range(2, 5)
_BOX_HEADING, _BOX_HALF_LENGTH, _BOX_HALF_WIDTH, _BOX_VELOCITY_X, _BOX_VELOCITY_Y = range(2, 7)


def compute_path_conflicts(
    path: Floats, poses: Floats, sizes: Floats, velocities: Floats, half_width: float
) -> tuple[Floats, Floats]:
    """Return the conflict rows (M, 11) of M boxes with the corridor of `half_width` along `path`, and its clearances.

    `path` (P, 3) has evenly spaced poses with unwrapped headings. `poses` (M, 3), `sizes` (M, 2 or 3) and
    `velocities` (M, 2) are in the same frame. The clearances (2, P) are the distances from each path pose to the
    static boxes on its right and on its left, up to MAX_CLEARANCE_M.
    """
    path_rows = np.column_stack([path[:, :2], np.cos(path[:, 2]), np.sin(path[:, 2]), path[:, 2]])
    boxes = np.column_stack([poses, sizes[:, :2] / 2, velocities])
    spacing = float(np.hypot(*(path[1, :2] - path[0, :2])))
    return _compute_conflicts(as_contiguous_array(path_rows), spacing, as_contiguous_array(boxes), half_width)


@jit_inline
def _project_point(path: Floats, spacing: float, x: float, y: float) -> tuple[float, float, int]:
    """Return the arc length, the lateral offset and the index of the nearest path pose."""
    nearest_index, min_squared_distance = 0, math.inf
    for index in range(len(path)):
        squared_distance = (x - path[index, _X]) ** 2 + (y - path[index, _Y]) ** 2
        if squared_distance < min_squared_distance:
            nearest_index, min_squared_distance = index, squared_distance
    dx, dy = x - path[nearest_index, _X], y - path[nearest_index, _Y]
    cos, sin = path[nearest_index, _PATH_COS], path[nearest_index, _PATH_SIN]
    return nearest_index * spacing + dx * cos + dy * sin, dy * cos - dx * sin, nearest_index


@jit_inline
def _project_box(path_row: Floats, box: Floats) -> tuple[float, float, float, float]:
    """Return the half extents of `box` along and across `path_row`, then its velocity along and across it."""
    angle = box[_BOX_HEADING] - path_row[_PATH_HEADING]
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    return (
        box[_BOX_HALF_LENGTH] * cos + box[_BOX_HALF_WIDTH] * sin,
        box[_BOX_HALF_LENGTH] * sin + box[_BOX_HALF_WIDTH] * cos,
        box[_BOX_VELOCITY_X] * path_row[_PATH_COS] + box[_BOX_VELOCITY_Y] * path_row[_PATH_SIN],
        box[_BOX_VELOCITY_Y] * path_row[_PATH_COS] - box[_BOX_VELOCITY_X] * path_row[_PATH_SIN],
    )


@jit_compile
def _compute_conflicts(path: Floats, spacing: float, boxes: Floats, half_width: float) -> tuple[Floats, Floats]:
    conflicts, clearances = np.zeros((len(boxes), COLUMN_COUNT)), np.full((2, len(path)), MAX_CLEARANCE_M)
    for box_index in range(len(boxes)):
        box, row = boxes[box_index], conflicts[box_index]
        row[ARC_LENGTH], row[LATERAL_OFFSET], path_index = _project_point(path, spacing, box[_X], box[_Y])
        projection = _project_box(path[path_index], box)
        row[HALF_LENGTH], row[HALF_WIDTH], row[LONGITUDINAL_VELOCITY], row[LATERAL_VELOCITY] = projection
        row[ENTRY_TIME] = math.inf
        if math.hypot(box[_BOX_VELOCITY_X], box[_BOX_VELOCITY_Y]) > MAX_STATIC_SPEED_MPS:
            _predict_dynamic_conflict(path, spacing, box, half_width, path_index, row)
        elif abs(row[LATERAL_OFFSET]) < MAX_CLEARANCE_M + box[_BOX_HALF_LENGTH] + box[_BOX_HALF_WIDTH]:
            _find_static_conflict(path, spacing, box, half_width, row, clearances)
    return conflicts, clearances


@jit_inline
def _is_following_path(path: Floats, spacing: float, speed: float, path_index: int, row: Floats) -> bool:
    velocity = row[LONGITUDINAL_VELOCITY]
    is_following = abs(row[LATERAL_OFFSET]) < MAX_FOLLOWING_OFFSET_M and abs(velocity) > MIN_FOLLOWING_COSINE * speed
    if is_following and velocity < 0:
        for index in range(max(path_index + int(velocity * PREDICTION_HORIZON_S / spacing), 1), path_index + 1):
            heading_change = path[index, _PATH_HEADING] - path[index - 1, _PATH_HEADING]
            is_following &= abs(heading_change) < MAX_ONCOMING_CURVATURE * spacing
    return is_following


@jit_compile
def _predict_dynamic_conflict(
    path: Floats, spacing: float, box: Floats, corridor_half_width: float, path_index: int, row: Floats
) -> None:
    """Fill the conflict columns of `row` by stepping `box` through the prediction horizon."""
    speed = math.hypot(box[_BOX_VELOCITY_X], box[_BOX_VELOCITY_Y])
    half_size = max(box[_BOX_HALF_LENGTH], box[_BOX_HALF_WIDTH])
    is_pedestrian = speed < MAX_PEDESTRIAN_SPEED_MPS and half_size < MAX_PEDESTRIAN_HALF_SIZE_M
    corridor_half_width += PEDESTRIAN_MARGIN_M * is_pedestrian
    is_following = _is_following_path(path, spacing, speed, path_index, row)
    half_length, half_width, velocity = row[HALF_LENGTH], row[HALF_WIDTH], row[LONGITUDINAL_VELOCITY]
    for step in range(round(PREDICTION_HORIZON_S / PREDICTION_STEP_S) + 1):
        time = step * PREDICTION_STEP_S
        if is_following:
            lateral_time = min(time, LATERAL_MOTION_TIME_S / (1 + (velocity < 0)))
            arc_length = row[ARC_LENGTH] + velocity * time
            offset = row[LATERAL_OFFSET] + row[LATERAL_VELOCITY] * lateral_time
        else:
            x, y = box[_X] + box[_BOX_VELOCITY_X] * time, box[_Y] + box[_BOX_VELOCITY_Y] * time
            arc_length, offset, nearest_index = _project_point(path, spacing, x, y)
            half_length, half_width, velocity, _ = _project_box(path[nearest_index], box)
        has_entered = row[ENTRY_TIME] < math.inf
        is_relevant = arc_length + half_length > 0 or has_entered or is_following
        if abs(offset) < corridor_half_width + half_width and is_relevant:
            if not has_entered:
                row[ENTRY_TIME], row[ENTRY_VELOCITY] = time, velocity
                row[CONFLICT_START], row[CONFLICT_END] = arc_length - half_length, arc_length
            elif time < row[ENTRY_TIME] + LATERAL_MOTION_TIME_S:
                row[CONFLICT_START] = min(row[CONFLICT_START], arc_length - half_length)
            if time == row[ENTRY_TIME] or row[ENTRY_VELOCITY] < MAX_PEDESTRIAN_SPEED_MPS:
                row[CONFLICT_END] = max(row[CONFLICT_END], arc_length + half_length)
            row[EXIT_TIME] = time


@jit_compile
def _find_static_conflict(
    path: Floats, spacing: float, box: Floats, corridor_half_width: float, row: Floats, clearances: Floats
) -> None:
    """Update `row` and `clearances` from points at most 1 m apart on the perimeter of `box`, as the path may curve."""
    cos, sin, side = math.cos(box[_BOX_HEADING]), math.sin(box[_BOX_HEADING]), int(row[LATERAL_OFFSET] > 0)
    half_length, half_width = box[_BOX_HALF_LENGTH], box[_BOX_HALF_WIDTH]
    length_steps, width_steps = int(2 * half_length) + 1, int(2 * half_width) + 1
    for i in range(length_steps + 1):
        for j in range(0, width_steps + 1, 1 if i in (0, length_steps) else width_steps):
            local_x, local_y = half_length * (2 * i / length_steps - 1), half_width * (2 * j / width_steps - 1)
            x, y = box[_X] + local_x * cos - local_y * sin, box[_Y] + local_x * sin + local_y * cos
            arc_length, offset, path_index = _project_point(path, spacing, x, y)
            if abs(arc_length - path_index * spacing) <= spacing:
                clearance = offset if side else -offset
                clearances[side, path_index] = min(clearances[side, path_index], clearance)
                if clearance < corridor_half_width and arc_length > 0:
                    is_first_point = row[ENTRY_TIME] == math.inf
                    row[CONFLICT_START] = arc_length if is_first_point else min(row[CONFLICT_START], arc_length)
                    row[CONFLICT_END] = max(row[CONFLICT_END], arc_length)
                    row[ENTRY_TIME], row[EXIT_TIME] = 0.0, PREDICTION_HORIZON_S
