"""Broad-phase collision detection between ego footprints and objects.

Bounding boxes are axis-aligned in the frame of the first footprint, so they are tight along a straight road. Both axes
are divided into bins. For each step and bin, bit masks list the objects that start at or before the bin and those
that end at or after it. The objects whose bounds overlap a query are the intersection of four such masks.
"""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STEP_S, Integers
from goalflow_ros.geometry.collision import (
    EMPTY_BOUNDS,
    Bounds,
    Box,
    bounds_overlap,
    compute_bounds,
    get_bounds,
    get_box,
    inflate_bounds,
    merge_bounds,
    to_box_frame,
    translate_box,
)
from goalflow_ros.geometry.polygon_index import BITS_PER_WORD
from goalflow_ros.scoring.context import EgoFootprints, ObjectBoxes

BIN_COUNT: Final = 64
ROUNDING_MARGIN_M: Final = 1e-5  # covers the rounding error of the change of frame


class ContactCandidates(NamedTuple):
    """For each ego state, a superset of the objects that it or its constant-velocity projection can intersect."""

    object_indices: Integers  # (K,) entry i owns bit i % BITS_PER_WORD of word i // BITS_PER_WORD
    masks: Integers  # (words, N, T)


def find_contact_candidates(
    footprints: EgoFootprints, objects: ObjectBoxes, projection_steps: int, stride: int
) -> ContactCandidates:
    """The ego footprint at step k is projected to the steps k, k + `stride`, ... up to k + `projection_steps`."""
    return ContactCandidates(*_find_candidates(footprints, objects, projection_steps, stride))


@jit_compile
def _find_candidates(
    footprints: EgoFootprints, objects: ObjectBoxes, projection_steps: int, stride: int
) -> tuple[Integers, Integers]:
    trajectory_count, step_count = footprints.speed.shape
    origin = get_box(footprints.boxes, 0, 0) if trajectory_count else Box(0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
    ego_bounds, area = np.empty((trajectory_count * step_count, 4)), EMPTY_BOUNDS
    for n in range(trajectory_count):
        for k in range(step_count):
            half_travel = footprints.speed[n, k] * (projection_steps * STEP_S / 2)
            x, y, cos, sin, half_length, half_width = translate_box(get_box(footprints.boxes, n, k), half_travel)
            bounds = _compute_local_bounds(origin, Box(x, y, cos, sin, half_length + half_travel, half_width))
            ego_bounds[n * step_count + k] = bounds
            if bounds[0] <= bounds[2] and bounds[1] <= bounds[3]:  # excludes NaN
                area = merge_bounds(area, bounds)

    object_indices = _select_objects(objects, origin, area)
    masks = np.empty((-(-len(object_indices) // BITS_PER_WORD), trajectory_count, step_count), np.int64)
    for word in range(len(masks)):
        word_objects = object_indices[word * BITS_PER_WORD : (word + 1) * BITS_PER_WORD]
        table = _build_mask_table(objects, word_objects, origin, area, step_count, projection_steps, stride)
        for n in range(trajectory_count):
            for k in range(step_count):
                min_x, min_y, max_x, max_y = _compute_bins(get_bounds(ego_bounds, n * step_count + k), area)
                masks[word, n, k] = table[k, 0, max_x] & table[k, 1, max_y] & table[k, 2, min_x] & table[k, 3, min_y]
    return object_indices, masks


@jit_compile
def _compute_local_bounds(origin: Box, box: Box) -> Bounds:
    x, y = to_box_frame(origin, box.x, box.y)
    cos, sin = box.cos * origin.cos + box.sin * origin.sin, box.sin * origin.cos - box.cos * origin.sin
    return compute_bounds(Box(x, y, cos, sin, box.half_length, box.half_width))


@jit_compile
def _compute_bin(value: float, minimum: float, maximum: float) -> np.uint32:
    """The bin is monotonic in `value`, and in range for every input, including NaN."""
    position = (value - minimum) * (BIN_COUNT / (maximum - minimum))
    position = position if position > 0 else 0.0
    return np.uint32(position if position < BIN_COUNT - 1 else BIN_COUNT - 1.0)


@jit_compile
def _compute_bins(bounds: Bounds, area: Bounds) -> tuple[np.uint32, np.uint32, np.uint32, np.uint32]:
    min_x, min_y, max_x, max_y = area
    return (
        _compute_bin(bounds[0], min_x, max_x),
        _compute_bin(bounds[1], min_y, max_y),
        _compute_bin(bounds[2], min_x, max_x),
        _compute_bin(bounds[3], min_y, max_y),
    )


@jit_compile
def _select_objects(objects: ObjectBoxes, origin: Box, area: Bounds) -> Integers:
    """Return the indices of the objects that can enter `area`, which is in the frame of `origin`."""
    indices, count = np.empty(len(objects.bounds), np.int64), 0
    for m in range(len(indices)):
        min_x, min_y, max_x, max_y = inflate_bounds(get_bounds(objects.bounds, m), ROUNDING_MARGIN_M)
        box = Box((min_x + max_x) / 2, (min_y + max_y) / 2, 1.0, 0.0, (max_x - min_x) / 2, (max_y - min_y) / 2)
        indices[count] = m
        count += bounds_overlap(area, _compute_local_bounds(origin, box))
    return indices[:count]


@jit_compile
def _build_mask_table(
    objects: ObjectBoxes,
    indices: Integers,
    origin: Box,
    area: Bounds,
    step_count: int,
    projection_steps: int,
    stride: int,
) -> Integers:
    """Return masks (T, 4, BIN_COUNT): objects with min x and min y up to a bin, and with max x and max y from it."""
    object_step_count = objects.valid.shape[1]
    table, local_bounds = np.zeros((step_count, 4, BIN_COUNT), np.int64), np.empty((object_step_count, 4))
    for bit, m in enumerate(indices):
        for k in range(object_step_count):
            bounds = inflate_bounds(_compute_local_bounds(origin, get_box(objects.boxes, m, k)), ROUNDING_MARGIN_M)
            local_bounds[k] = bounds if objects.valid[m, k] else EMPTY_BOUNDS
        for k in range(step_count):
            bounds = EMPTY_BOUNDS
            for step in range(k, min(k + projection_steps + 1, object_step_count), stride):
                bounds = merge_bounds(bounds, get_bounds(local_bounds, step))
            if bounds_overlap(bounds, area):
                for side, bin_index in enumerate(_compute_bins(bounds, area)):
                    table[k, side, bin_index] |= 1 << bit
    for k in range(step_count):
        for axis in range(2):
            for i in range(1, BIN_COUNT):
                table[k, axis, i] |= table[k, axis, i - 1]
                table[k, axis + 2, BIN_COUNT - 1 - i] |= table[k, axis + 2, BIN_COUNT - i]
    return table
