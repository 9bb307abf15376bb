"""Rejection of stray returns, precipitation, spray and exhaust.

Three tests: dynamic radius outlier removal on cells, with a higher threshold for low intensity; a minimum return
count for each cluster; and, for distant clusters below that count, a repeated detection at the same position.
"""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.cells import MAX_CURB_HEIGHT_M, RETURN_COUNT, TOP, Cells
from goalflow_ros.perception.lidar.clustering import Clusters
from goalflow_ros.perception.lidar.preprocessing import Sweep, compute_azimuth

MIN_AREA_M2: Final = 0.015  # that the returns around a cell must represent: 20 cm of an 8 cm post
MIN_WEAK_AREA_M2: Final = 0.1  # the same if most of the cell's returns are weak
WEAK_INTENSITY_RATIO: Final = 0.1  # of the sweep's median intensity
MAX_WEAK_RANGE_M: Final = 20.0  # beyond it a dark surface is as weak, and airborne particles return nothing
NEAR_RANGE_M: Final = 35.0
MIN_NEAR_RETURN_COUNT, MIN_FAR_RETURN_COUNT = 3, 2  # of a cluster within and beyond NEAR_RANGE_M
MIN_REPEAT_RANGE_M: Final = 25.0  # nearer, precipitation is dense enough to repeat by chance
REPEAT_RADIUS_M: Final = 0.3
REPEAT_WINDOW_S: Final = 0.35
MAX_PENDING_COUNT: Final = 512
MIN_DENSE_NEIGHBOR_COUNT: Final = 8


def get_weak_intensity(intensities: Floats) -> float:
    """Return the intensity below which a return is weak; 0 without intensities."""
    sample = intensities[:: len(intensities) // 1024 + 1]
    sample = sample[np.isfinite(sample)]
    return WEAK_INTENSITY_RATIO * float(np.median(sample)) if len(sample) else 0.0


@jit_compile
def find_supported_cells(
    cells: Cells, sweep: Sweep, origin: Floats, solid_angles: Floats, weak_intensity: float
) -> Bools:
    """Return for each cell (C,) whether the returns around it represent enough surface area.

    `solid_angles` has the solid angle per return in each azimuth sector, sr.
    """
    rows, point_cells, intensities = cells.rows, cells.point_cells, sweep.intensities
    weak_counts = np.zeros(len(rows))
    for i in range(len(intensities)):
        if point_cells[i] >= 0 and intensities[i] < weak_intensity:
            weak_counts[point_cells[i]] += 1
    is_supported = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        x, y = rows[i, 0] - origin[0], rows[i, 1] - origin[1]
        squared_range = x * x + y * y
        area = cells.neighbor_counts[i] * squared_range * solid_angles[int(compute_azimuth(x, y) * len(solid_angles))]
        is_weak = 2 * weak_counts[i] > rows[i, RETURN_COUNT] and squared_range < MAX_WEAK_RANGE_M**2
        is_supported[i] = squared_range > NEAR_RANGE_M**2 or area >= (MIN_WEAK_AREA_M2 if is_weak else MIN_AREA_M2)
    return is_supported


def find_fringe_cells(cells: Cells) -> Bools:
    """Return for each cell (C,) whether it is a single return beside a densely sampled surface.

    The surface supports such a cell even if it is a stray return, so it must not outlast the sweep.
    """
    return (cells.rows[:, RETURN_COUNT] == 1) & (cells.neighbor_counts >= MIN_DENSE_NEIGHBOR_COUNT)


@jit_compile
def find_supported_clusters(clusters: Clusters, origin: Floats, pending: Floats, time: float) -> tuple[Bools, Floats]:
    """Return for each cluster (K,) whether it is accepted, and the new `pending`.

    `pending` (P, 3) holds x, y and time of the recent distant clusters with too few returns. The clusters, `origin`
    and `pending` are in the odometry frame.
    """
    cells, starts = clusters
    is_accepted, updated, count = np.ones(len(starts) - 1, np.bool_), np.empty((MAX_PENDING_COUNT, 3)), 0
    for c in range(len(is_accepted)):
        x, y, return_count = cells[starts[c], 0], cells[starts[c], 1], 0.0
        for i in range(starts[c], min(starts[c + 1], starts[c] + MIN_NEAR_RETURN_COUNT)):
            return_count += cells[i, RETURN_COUNT]
        distance = np.sqrt((x - origin[0]) ** 2 + (y - origin[1]) ** 2)
        if return_count >= (MIN_NEAR_RETURN_COUNT if distance < NEAR_RANGE_M else MIN_FAR_RETURN_COUNT):
            continue
        is_accepted[c] = False
        if distance > MIN_REPEAT_RANGE_M:
            for p in range(len(pending)):
                is_accepted[c] |= (pending[p, 0] - x) ** 2 + (pending[p, 1] - y) ** 2 < REPEAT_RADIUS_M**2
            if count < MAX_PENDING_COUNT:
                updated[count, 0], updated[count, 1], updated[count, 2] = x, y, time
                count += 1
    for p in range(len(pending)):
        if count < MAX_PENDING_COUNT and time - pending[p, 2] < REPEAT_WINDOW_S:
            updated[count, 0], updated[count, 1], updated[count, 2] = pending[p, 0], pending[p, 1], pending[p, 2]
            count += 1
    return is_accepted, updated[:count]


@jit_compile
def remove_airborne_returns(cloud: Floats, cells: Cells, accepted_indices: Integers) -> Floats:
    """Compact `cloud` (N, 3) in place to the returns that are not in a near, rejected cell above curb height."""
    rows, point_cells = cells.rows, cells.point_cells
    is_removed = np.zeros(len(rows) + 1, np.bool_)  # the last entry is read for returns without a cell
    for i in range(len(rows)):
        is_removed[i] = rows[i, TOP] > MAX_CURB_HEIGHT_M and rows[i, 0] ** 2 + rows[i, 1] ** 2 < NEAR_RANGE_M**2
    for i in accepted_indices:
        is_removed[i] = False
    if not is_removed.any():
        return cloud
    count = np.uint32(0)
    for i in range(len(cloud)):
        if not is_removed[point_cells[i]]:
            cloud[count, 0], cloud[count, 1], cloud[count, 2] = cloud[i, 0], cloud[i, 1], cloud[i, 2]
            count += np.uint32(1)
    return cloud[:count]
