"""Rule: the braking maneuver of every plan stays on ground that was observed to be drivable."""

import math
from typing import Final

import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile, jit_inline
from goalflow_ros.common.state import STEP_S, Bytes, Floats
from goalflow_ros.geometry.collision import Box, get_box, translate_box
from goalflow_ros.scene import SurfaceState
from goalflow_ros.validation.braking_maneuver import BRAKING_SEGMENT_COUNT, BrakingManeuvers
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.swept_volume import STANDSTILL_DISTANCE_M, SweptVolumes, interpolate_box
from goalflow_ros.validation.violations import Violations, ViolationType, record_violation

EDGE_INSET_M: Final = 0.25  # the bumper is sampled this far inside its corners, where the wheels run
MIN_UNOBSERVED_SAMPLES: Final = 2  # adjacent ones; a single cell is the shadow of a post or a rasterization gap
LATENCY_STEP_COUNT: Final = 2  # from the sweep until the follower acts on its plan
INTERPOLATED, MEASURED = int(SurfaceState.INTERPOLATED), int(SurfaceState.MEASURED)


def check_observed_space(context: ValidationContext, violations: Violations) -> None:
    if grid := context.world.grid:
        surface, corner = as_contiguous_array(grid.surface, np.uint8), as_contiguous_array(grid.corner)
        volumes, maneuvers, limits = context.swept_volumes, context.braking_maneuvers, context.limits
        _check_observed_space(volumes, maneuvers, surface, corner, float(grid.resolution), limits, violations)


@jit_compile
def _check_observed_space(
    volumes: SweptVolumes,
    maneuvers: BrakingManeuvers,
    states: Bytes,
    corner: Floats,
    resolution: float,
    limits: ValidationLimits,
    violations: Violations,
) -> None:
    """Record a violation where the front bumper leaves the drivable cells of the grid while braking."""
    grid_frame, step = (corner[0], corner[1], math.cos(corner[2]), math.sin(corner[2])), limits.reaction_steps
    for n in range(len(maneuvers.boxes)):
        if violations.step[n] <= step or volumes.arc_lengths[n, -1] <= STANDSTILL_DISTANCE_M:
            continue
        length, observed_length = 0.0, math.inf
        for segment in range(BRAKING_SEGMENT_COUNT + 1):
            start = get_box(maneuvers.boxes, n, segment)
            if segment < BRAKING_SEGMENT_COUNT:
                end = get_box(maneuvers.boxes, n, segment + 1)
            else:
                end = translate_box(start, _compute_latency_distance(volumes.speed[n], limits))
            distance = math.sqrt((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2)
            sample_count = int(min(distance / resolution, 1000.0)) + 1
            for sample in range(1, sample_count + 1 if observed_length == math.inf else 0):
                if not _is_bumper_on_drivable(
                    interpolate_box(start, end, sample / sample_count), states, grid_frame, resolution
                ):
                    observed_length = length + distance * (sample - 1) / sample_count
                    break
            length += distance
        if observed_length < math.inf:
            record_violation(violations, n, step, ViolationType.UNOBSERVED, -1, length, observed_length)


@jit_inline
def _compute_latency_distance(speeds: Floats, limits: ValidationLimits) -> float:
    """Return by how many m the maneuver grows if the candidate's `speeds` (41,) take effect LATENCY_STEP_COUNT late.

    It is zero at constant speed. Without it, a candidate that brakes fully would have no margin for any delay.
    """
    step = limits.reaction_steps
    delayed_step = max(step - LATENCY_STEP_COUNT, 0)
    reaction_distance = (step - delayed_step) * STEP_S * (speeds[0] - speeds[step])
    braking_distance = (speeds[delayed_step] ** 2 - speeds[step] ** 2) / (2 * limits.max_deceleration)
    return max(reaction_distance + braking_distance, 0.0)


@jit_inline
def _is_bumper_on_drivable(
    ego_box: Box, states: Bytes, grid_frame: tuple[float, float, float, float], resolution: float
) -> bool:
    x, y, cos, sin, half_length, half_width = ego_box
    half_span = max(half_width - EDGE_INSET_M, half_width / 2)
    sample_count, unobserved_count = int(2 * half_span / resolution) + 2, 0
    last_cell = -(1 << 30), 0
    for i in range(sample_count):
        offset = half_span * (2 * i / (sample_count - 1) - 1)
        dx, dy = (
            x + half_length * cos - offset * sin - grid_frame[0],
            y + half_length * sin + offset * cos - grid_frame[1],
        )
        row, column = (
            (dx * grid_frame[2] + dy * grid_frame[3]) / resolution,
            (dy * grid_frame[2] - dx * grid_frame[3]) / resolution,
        )
        is_inside = 0 <= row < states.shape[0] and 0 <= column < states.shape[1]
        is_drivable = is_inside and INTERPOLATED <= states[int(row), int(column)] <= MEASURED
        cell = math.floor(row), math.floor(column)  # two samples may lie in one cell
        unobserved_count, last_cell = 0 if is_drivable else unobserved_count + (cell != last_cell), cell
        if unobserved_count >= MIN_UNOBSERVED_SAMPLES:
            return False
    return True
