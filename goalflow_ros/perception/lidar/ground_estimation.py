"""The ground surface: a thin-plate spline through the lowest returns, by iteratively reweighted least squares.

The fit starts in the ego corridor and grows outward. It follows grades and the vehicle's pitch. Seeds above the
surface have a lower weight, so it continues under a curb; so have seeds on a downward side slope. Far away, where
a single ring may hit a vehicle or a boom, only a patch that is wider than those can raise the surface.
"""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.perception.lidar.banded_solver import solve_banded_in_place

# The surface is bilinear between these knots (m, axle frame), which are dense where returns are.
KNOTS_X: Final = np.array([-100.0, -45, -28, -17, -9, -3, 3, 8, 13, 18, 24, 31, 40, 52, 68, 100, 200])
KNOTS_Y: Final = np.array([-100.0, -42, -26, -16, -10, -6, -3, 0, 3, 6, 10, 16, 26, 42, 100])
COLUMN_COUNT: Final = len(KNOTS_Y)
BANDWIDTH: Final = 2 * COLUMN_COUNT + 1
EGO_KNOT: Final = 5 * COLUMN_COUNT + COLUMN_COUNT // 2
TILES_PER_KNOT: Final = 4  # the lowest return of each tile is a seed of the fit
TILE_ROW_COUNT: Final = (len(KNOTS_X) - 1) * TILES_PER_KNOT
TILE_COLUMN_COUNT: Final = (COLUMN_COUNT - 1) * TILES_PER_KNOT
MAX_TILE_SPAN_M: Final = 0.25  # a tile whose heights span more holds an upright surface and gives no seed
STIFFNESS: Final = 6.0
ABOVE_WEIGHT: Final = 0.3  # of a seed above the surface, relative to one below
BELOW_TOLERANCE_FACTOR: Final = 2.5
GRADE_CHANGE: Final = 0.02  # widens the tolerance with the distance beyond the previous iteration's radius
CORRIDOR_HALF_WIDTH_M: Final = 2.3
SIDE_SLOPE_WEIGHT: Final = 0.05  # of a seed beside the corridor that lies below it by more than SIDE_SLOPE_DEPTH_M
SIDE_SLOPE_DEPTH_M: Final = 0.08
MIN_PATCH_RANGE_M: Final = 50.0  # nearer, the rings are dense enough to hold the surface down
MIN_PATCH_WIDTH_M: Final = 6.5  # seeds of a narrower patch are ignored if they lie above the surface by more than:
MAX_PATCH_HEIGHT_M: Final = 0.3
# Radius (m), tolerance above the surface (m) and stiffness factor of each iteration.
ITERATIONS: Final = np.array(
    [
        (12.0, 0.3, 300),
        (12.0, 0.08, 30),
        (20.0, 0.05, 3),
        (32.0, 0.04, 1),
        (55.0, 0.04, 1),
        (250.0, 0.04, 1),
        (250.0, 0.06, 1),
        (250.0, 0.04, 1),
    ]
)


class Ground(NamedTuple):
    cloud: Floats  # (N, 3) float32 x and y in the axle frame, and the height above the surface, m
    tiles: Integers  # (N,) uint16 index into `local_min_heights`
    local_min_heights: Floats  # float32 height of the lowest return around a tile; positive on a sidewalk, m


def _compute_bending_energy() -> Floats:
    """Return the lower band (knots, BANDWIDTH) of the bending energy, a quadratic form in the knot heights."""

    def compute_derivative_forms(knots: Floats) -> list[Floats]:
        gaps = np.diff(knots)[:, None]
        spans = (gaps[1:] + gaps[:-1]) / 2
        slope = np.diff(np.eye(len(knots)), axis=0) / gaps
        rows = np.diag(np.sqrt(np.gradient(knots))), slope * np.sqrt(gaps), np.diff(slope, axis=0) / np.sqrt(spans)
        return [row.T @ row for row in rows]

    x, y = compute_derivative_forms(KNOTS_X), compute_derivative_forms(KNOTS_Y)
    form = np.kron(x[2], y[0]) + 2 * np.kron(x[1], y[1]) + np.kron(x[0], y[2])
    form += 1e-6 * (np.kron(x[1], y[0]) + np.kron(x[0], y[1]))  # level where there are no seeds
    return np.column_stack([np.r_[np.diag(form, -offset), np.zeros(offset)] for offset in range(BANDWIDTH)])


BENDING_ENERGY: Final = _compute_bending_energy()


def _tabulate_tiles(knots: Floats) -> Integers:
    """Return the tile index of every step of 1 / TILES_PER_KNOT m from -100 m. Tile edges lie on these steps."""
    centers = np.arange(knots[0], knots[-1] + 1, 1 / TILES_PER_KNOT) + 0.5 / TILES_PER_KNOT
    return (np.interp(centers, knots, np.arange(len(knots)) * (1 - 1e-9)) * TILES_PER_KNOT).astype(np.uint16)


_TILE_OFFSETS_X: Final = _tabulate_tiles(KNOTS_X) * np.uint16(TILE_COLUMN_COUNT)
_TILE_OFFSETS_Y: Final = _tabulate_tiles(KNOTS_Y)


def estimate_ground(points: Floats) -> Ground:
    """Fit the ground surface to `points` (N, 3) float32 in the axle frame."""
    tiles, seeds = _find_seeds(points)
    return _subtract_surface(points, tiles, _fit_knot_heights(seeds, BENDING_ENERGY))


@jit_compile
def _fit_knot_heights(seeds: Floats, bending_energy: Floats) -> Floats:
    heights: Floats = np.zeros(len(bending_energy))
    previous_radius = 0.0
    for i in range(len(ITERATIONS)):
        radius, tolerance, stiffness_factor = ITERATIONS[i]
        band = bending_energy * (STIFFNESS * stiffness_factor)
        solution = _add_seeds(band, seeds, heights, previous_radius, radius, tolerance)
        if solve_banded_in_place(band, solution):
            heights = solution
        previous_radius = radius
    return heights


@jit_inline
def _interpolate_height(heights: Floats, u: float, v: float) -> float:
    knot, along, across = int(u) * COLUMN_COUNT + int(v), u - int(u), v - int(v)
    near = heights[knot] + across * (heights[knot + 1] - heights[knot])
    far = heights[knot + COLUMN_COUNT] + across * (heights[knot + COLUMN_COUNT + 1] - heights[knot + COLUMN_COUNT])
    return near + along * (far - near)


@jit_compile
def _find_seeds(points: Floats) -> tuple[Integers, Floats]:
    """Return each point's tile (N,) and the seeds (S, 6).

    A seed is a fractional knot index in x and y, z, the distance from the rear axle, 1 if it lies beside the ego
    corridor, and 1 if it is part of a distant, narrow patch.
    """
    tiles, lowest = np.empty(len(points), np.uint16), np.full(TILE_ROW_COUNT * TILE_COLUMN_COUNT, -1, np.int32)
    bottom, top = np.full(len(lowest), np.inf, np.float32), np.full(len(lowest), -np.inf, np.float32)
    scale, offset = np.float32(TILES_PER_KNOT), np.float32(100)
    for i in range(len(points)):
        step_x, step_y = np.uint32((points[i, 0] + offset) * scale), np.uint32((points[i, 1] + offset) * scale)
        tile, z = np.uint16(_TILE_OFFSETS_X[step_x] + _TILE_OFFSETS_Y[step_y]), points[i, 2]
        tiles[i] = tile
        if z < bottom[tile]:
            bottom[tile], lowest[tile] = z, i
        if z > top[tile]:
            top[tile] = z
    seeds, count = np.empty((len(lowest), 6)), 0
    for filled in np.flatnonzero(lowest >= 0):
        x, y = points[lowest[filled], 0], points[lowest[filled], 1]
        row, column = filled // TILE_COLUMN_COUNT // TILES_PER_KNOT, filled % TILE_COLUMN_COUNT // TILES_PER_KNOT
        distance = np.sqrt(x * x + y * y)
        if top[filled] - bottom[filled] < MAX_TILE_SPAN_M + 0.002 * distance:
            seeds[count, 0] = row + min(max((x - KNOTS_X[row]) / (KNOTS_X[row + 1] - KNOTS_X[row]), 0.0), 0.9999)
            seeds[count, 1] = column + min(
                max((y - KNOTS_Y[column]) / (KNOTS_Y[column + 1] - KNOTS_Y[column]), 0.0), 0.9999
            )
            seeds[count, 2], seeds[count, 3], seeds[count, 4] = bottom[filled], distance, abs(y) > CORRIDOR_HALF_WIDTH_M
            seeds[count, 5] = distance > MIN_PATCH_RANGE_M and _is_narrow_patch(points, lowest, int(filled))
            count += 1
    return tiles, seeds[:count]


@jit_compile
def _is_narrow_patch(points: Floats, lowest: Integers, tile: int) -> bool:
    """Return whether the run of tiles with returns through `tile`, along y, is narrower than MIN_PATCH_WIDTH_M.

    `lowest` has each tile's index into `points`, or -1. The run may step to an adjacent row, and skip one column.
    """
    row, first_column = divmod(tile, TILE_COLUMN_COUNT)
    min_y = max_y = points[lowest[tile], 1]
    for step in (-1, 1):
        column, empty_count = first_column + step, 0
        while 0 <= column < TILE_COLUMN_COUNT and empty_count < 2 and max_y - min_y < MIN_PATCH_WIDTH_M:
            empty_count += 1
            for near_row in range(max(row - 1, 0), min(row + 2, TILE_ROW_COUNT)):
                index = lowest[near_row * TILE_COLUMN_COUNT + column]
                if index >= 0:
                    min_y, max_y, empty_count = min(min_y, points[index, 1]), max(max_y, points[index, 1]), 0
            column += step
    return max_y - min_y < MIN_PATCH_WIDTH_M


@jit_compile
def _add_seeds(
    band: Floats, seeds: Floats, heights: Floats, previous_radius: float, radius: float, tolerance: float
) -> Floats:
    """Add the seeds to the normal equations `band`, weighted by their residuals. Return the right-hand side."""
    right_hand_side = np.zeros(len(heights))
    band[EGO_KNOT, 0] += 0.01  # the ego vehicle stands on the surface
    offsets = (0, 1, COLUMN_COUNT, COLUMN_COUNT + 1)
    for i in range(len(seeds)):
        u, v, z, distance = seeds[i, 0], seeds[i, 1], seeds[i, 2], seeds[i, 3]
        if distance > radius:
            continue
        residual = z - _interpolate_height(heights, u, v)
        if seeds[i, 5] and residual > MAX_PATCH_HEIGHT_M:
            continue
        scale = tolerance * (1.0 if residual > 0 else BELOW_TOLERANCE_FACTOR) + 0.001 * distance
        scale += GRADE_CHANGE * max(distance - previous_radius, 0.0)
        weight = (1.0 if residual < 0.01 else ABOVE_WEIGHT) / (1.0 + (residual / scale) ** 4)
        if seeds[i, 4] and residual < 0.01:
            depth = _interpolate_height(heights, u, float(COLUMN_COUNT // 2)) - z
            weight *= SIDE_SLOPE_WEIGHT if depth > SIDE_SLOPE_DEPTH_M else 1.0
        along, across = u - int(u), v - int(v)
        fractions = ((1 - along) * (1 - across), (1 - along) * across, along * (1 - across), along * across)
        knot = int(u) * COLUMN_COUNT + int(v)
        for a in range(4):
            right_hand_side[knot + offsets[a]] += weight * fractions[a] * z
            for b in range(a, 4):
                band[knot + offsets[a], offsets[b] - offsets[a]] += weight * fractions[a] * fractions[b]
    return right_hand_side


@jit_compile
def _subtract_surface(points: Floats, tiles: Integers, heights: Floats) -> Ground:
    # Between four knots the surface is a + b x + c y + d x y. The coefficients are repeated for each tile.
    coefficients = np.empty((TILE_ROW_COUNT * TILE_COLUMN_COUNT, 4), np.float32)
    for row in range(len(KNOTS_X) - 1):
        for column in range(COLUMN_COUNT - 1):
            x0, y0, knot = KNOTS_X[row], KNOTS_Y[column], row * COLUMN_COUNT + column
            length, width = KNOTS_X[row + 1] - x0, KNOTS_Y[column + 1] - y0
            b, c = (heights[knot + COLUMN_COUNT] - heights[knot]) / length, (heights[knot + 1] - heights[knot]) / width
            d = ((heights[knot + COLUMN_COUNT + 1] - heights[knot + 1]) / length - b) / width
            a = heights[knot] - b * x0 - c * y0 + d * x0 * y0
            for tile_row in range(row * TILES_PER_KNOT, (row + 1) * TILES_PER_KNOT):
                first_tile = tile_row * TILE_COLUMN_COUNT + column * TILES_PER_KNOT
                for tile in range(first_tile, first_tile + TILES_PER_KNOT):
                    coefficients[tile, 0], coefficients[tile, 1] = a, b - d * y0
                    coefficients[tile, 2], coefficients[tile, 3] = c - d * x0, d
    cloud, bottom = np.empty_like(points), np.full(len(coefficients), np.inf, np.float32)
    for i in range(len(cloud)):
        x, y, index = points[i, 0], points[i, 1], tiles[i]
        height = points[i, 2] - coefficients[index, 0] - coefficients[index, 1] * x
        height -= (coefficients[index, 2] + coefficients[index, 3] * x) * y
        cloud[i, 0], cloud[i, 1], cloud[i, 2] = x, y, height
        if height < bottom[index]:
            bottom[index] = height
    local_min_heights = bottom.copy()
    for filled in np.flatnonzero(bottom < np.inf):
        row, column = divmod(int(filled), TILE_COLUMN_COUNT)
        lowest = bottom[filled]
        for near_row in range(max(row - 2, 0), min(row + 3, TILE_ROW_COUNT)):
            for near_column in range(max(column - 1, 0), min(column + 2, TILE_COLUMN_COUNT)):
                lowest = min(lowest, bottom[np.uint32(near_row * TILE_COLUMN_COUNT + near_column)])
        local_min_heights[filled] = max(lowest, np.float32(0))
    return Ground(cloud, tiles, local_min_heights)
