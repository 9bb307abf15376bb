"""Continuous collision detection: the area that the ego's footprint sweeps between consecutive states.

The broad phase compares axis-aligned bounds of time blocks, first for the whole batch and then for each candidate.
The narrow phase applies the separating axis test (SAT) to oriented boxes.
"""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STATE_COUNT, Floats
from goalflow_ros.geometry.collision import (
    EMPTY_BOUNDS,
    Bounds,
    Box,
    compute_bounds,
    compute_sat_distance,
    get_box,
    merge_bounds,
)
from goalflow_ros.scoring.context import EgoFootprints

STEPS_PER_BLOCK: Final = 5
BLOCK_COUNT: Final = (STATE_COUNT - 1) // STEPS_PER_BLOCK
STANDSTILL_DISTANCE_M: Final = 0.05  # up to this arc length the ego counts as not having moved
GAP_TOLERANCE_M: Final = 0.01  # target for the underestimation of a swept gap
MAX_SUBDIVISION_COUNT: Final = 32
MAX_SAT_DISTANCE_RATIO: Final = 1.5  # upper bound of Euclidean distance over SAT distance


class SweptVolumes(NamedTuple):
    """The footprints of N candidates in the world's frame."""

    boxes: Floats  # (N, 41, 6)
    speed: Floats  # (N, 41) non-negative, m/s
    arc_lengths: Floats  # (N, 41) cumulative distance of the rear axle, m
    swept_boxes: Floats  # (N, 40, 6) each encloses the motion from one state to the next
    block_bounds: Floats  # (N, BLOCK_COUNT, 4)
    batch_bounds: Floats  # (BLOCK_COUNT, 4) union over all candidates
    center_offset: float  # from the rear axle to the box center, m


@jit_compile
def compute_swept_volumes(footprints: EgoFootprints) -> SweptVolumes:
    boxes, count, center_offset = footprints.boxes, len(footprints.boxes), footprints.center_offset
    arc_lengths, swept_boxes = np.zeros((count, STATE_COUNT)), np.empty((count, STATE_COUNT - 1, 6))
    block_bounds, batch_bounds = np.empty((count, BLOCK_COUNT, 4)), np.empty((BLOCK_COUNT, 4))
    for block in range(BLOCK_COUNT):
        union = EMPTY_BOUNDS
        for n in range(count):
            bounds = EMPTY_BOUNDS
            for k in range(block * STEPS_PER_BLOCK, (block + 1) * STEPS_PER_BLOCK):
                start, end = get_box(boxes, n, k), get_box(boxes, n, k + 1)
                dx = end.x - start.x - center_offset * (end.cos - start.cos)
                dy = end.y - start.y - center_offset * (end.sin - start.sin)
                arc_lengths[n, k + 1] = arc_lengths[n, k] + math.sqrt(dx * dx + dy * dy)
                swept_boxes[n, k] = swept_box = compute_swept_box(start, end)
                bounds = merge_bounds(bounds, compute_bounds(swept_box))
            block_bounds[n, block] = bounds
            union = merge_bounds(union, bounds)
        batch_bounds[block] = union
    return SweptVolumes(boxes, footprints.speed, arc_lengths, swept_boxes, block_bounds, batch_bounds, center_offset)


@jit_compile
def get_block_bounds(bounds: Floats, n: int, block: int) -> Bounds:
    """Return the bounds of candidate `n` in one time block, from `SweptVolumes.block_bounds`."""
    return bounds[n, block, 0], bounds[n, block, 1], bounds[n, block, 2], bounds[n, block, 3]


@jit_compile
def interpolate_box(start: Box, end: Box, fraction: float) -> Box:
    """Interpolate the center linearly, and the heading by normalized linear interpolation."""
    cos, sin = start.cos + fraction * (end.cos - start.cos), start.sin + fraction * (end.sin - start.sin)
    norm = math.sqrt(cos * cos + sin * sin)
    cos, sin = (cos / norm, sin / norm) if norm > 1e-6 else (start.cos, start.sin)
    x, y = start.x + fraction * (end.x - start.x), start.y + fraction * (end.y - start.y)
    return Box(x, y, cos, sin, start.half_length, start.half_width)


@jit_compile
def compute_swept_box(start: Box, end: Box) -> Box:
    """Return a box that encloses the motion from `start` to `end`."""
    x, y, cos, sin, half_length, half_width = interpolate_box(start, end, 0.5)
    half_rotation, dx, dy = abs(start.cos * sin - start.sin * cos), end.x - start.x, end.y - start.y
    length_margin = abs(dx * cos + dy * sin) / 2 + half_width * half_rotation
    width_margin = abs(dy * cos - dx * sin) / 2 + half_length * half_rotation
    return Box(x, y, cos, sin, half_length + length_margin, half_width + width_margin)


@jit_compile
def compute_swept_gap(start: Box, end: Box, other: Box, threshold: float) -> float:
    """Return the minimum SAT distance to `other` during the motion from `start` to `end`.

    A result above `threshold` is only a lower bound, because the motion is then not subdivided.
    """
    swept_box = compute_swept_box(start, end)
    gap = compute_sat_distance(swept_box, other)
    if gap > threshold:
        return gap
    count = int(min((swept_box.half_width - start.half_width) / GAP_TOLERANCE_M + 1, MAX_SUBDIVISION_COUNT))
    gap, previous = math.inf, start
    for i in range(1, count + 1):
        current = interpolate_box(start, end, i / count)
        gap, previous = min(gap, compute_sat_distance(compute_swept_box(previous, current), other)), current
    return gap


@jit_compile
def compute_relative_swept_gap(start: Box, end: Box, other_start: Box, other_end: Box, threshold: float) -> float:
    """Return `compute_swept_gap` while the other box translates from `other_start` to `other_end`."""
    x, y = end.x - other_end.x + other_start.x, end.y - other_end.y + other_start.y
    relative_end = Box(x, y, end.cos, end.sin, end.half_length, end.half_width)
    return compute_swept_gap(start, relative_end, other_start, threshold)
