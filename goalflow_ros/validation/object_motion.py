"""Classifies objects as static or dynamic by their predicted displacement, and compares directions of motion."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Bools, Floats, Integers, X, Y
from goalflow_ros.geometry.collision import Box, get_box
from goalflow_ros.scoring.context import ObjectBoxes
from goalflow_ros.validation.clearance import compute_clearance_cap
from goalflow_ros.validation.limits import ValidationLimits

# Up to this displacement, an object may be static with a noisy velocity. It is validated as static and as dynamic.
MAX_STATIC_DISPLACEMENT_M: Final = 2.0


class Velocity(NamedTuple):
    """In m/s, in the world's frame."""

    x: float
    y: float


class StaticObjects(NamedTuple):
    """S objects, each fixed at its first valid pose."""

    indices: Integers  # (S,) into the obstacles
    boxes: Floats  # (1, S, 6)
    clearance_caps: Floats  # (S,) see `compute_clearance_cap`


@jit_compile
def classify_objects(
    objects: ObjectBoxes, ego_boxes: Floats, limits: ValidationLimits
) -> tuple[StaticObjects, Integers]:
    """Return the static objects and the indices of the dynamic objects. `ego_boxes` is (N, 41, 6)."""
    count, ego_box = len(objects.boxes), get_box(ego_boxes, 0, 0)
    static_indices, dynamic_indices = np.empty(count, np.int64), np.empty(count, np.int64)
    boxes, caps, static_count, dynamic_count = np.empty((1, count, 6)), np.empty(count), 0, 0
    for m in range(count):
        first_step, displacement = _compute_max_displacement(objects.boxes, objects.valid, m)
        if displacement > 0:
            dynamic_indices[dynamic_count] = m
            dynamic_count += 1
        if displacement <= MAX_STATIC_DISPLACEMENT_M:
            static_indices[static_count] = m
            boxes[0, static_count] = box = get_box(objects.boxes, m, first_step)
            caps[static_count] = compute_clearance_cap(ego_box, box, objects.object_type[m], first_step == 0, limits)
            static_count += 1
    static = StaticObjects(static_indices[:static_count], boxes[:, :static_count].copy(), caps[:static_count])
    return static, dynamic_indices[:dynamic_count]


@jit_compile
def _compute_max_displacement(boxes: Floats, valid: Bools, m: int) -> tuple[int, float]:
    """Return object `m`'s first valid step and its maximum displacement from there; -1 and NaN if it has none."""
    first_step, max_squared = -1, 0.0
    for k in range(STATE_COUNT):
        if valid[m, k]:
            first_step = k if first_step < 0 else first_step
            dx, dy = boxes[m, k, X] - boxes[m, first_step, X], boxes[m, k, Y] - boxes[m, first_step, Y]
            max_squared = max(max_squared, dx**2 + dy**2)
    return first_step, math.sqrt(max_squared) if first_step >= 0 else math.nan


@jit_compile
def compute_step_velocity(start: Box, end: Box) -> Velocity:
    """Return the velocity of a box that moves from `start` to `end` in one step."""
    return Velocity((end.x - start.x) / STEP_S, (end.y - start.y) / STEP_S)


@jit_compile
def compute_speed(velocity: Velocity) -> float:
    return math.sqrt(velocity.x**2 + velocity.y**2)


@jit_compile
def compute_longitudinal_speed(box: Box, velocity: Velocity) -> float:
    """Return the component of `velocity` along the heading of `box`."""
    return velocity.x * box.cos + velocity.y * box.sin


@jit_compile
def is_same_direction(box: Box, velocity: Velocity, limits: ValidationLimits) -> bool:
    """Return whether `velocity` is within `gate.same_direction_degrees` of the heading of `box`."""
    return compute_longitudinal_speed(box, velocity) > limits.same_direction_cosine * compute_speed(velocity)
