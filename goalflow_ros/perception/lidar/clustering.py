"""Euclidean clustering of cells, with a distance threshold that grows with range."""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.cells import MAX_CURB_HEIGHT_M, TOP

BUCKET_SIZE_M: Final = 0.4  # of the spatial index
MIN_GAP_M: Final = 0.4
GAP_PER_M: Final = 0.015  # the gap between a LiDAR's rays grows with range
MAX_GAP_M: Final = 1.19


class Clusters(NamedTuple):
    cells: Floats  # (C, CELL_COLUMN_COUNT), ordered by cluster
    starts: Integers  # (K + 1,) offsets into `cells`


def cluster_by_height(cells: Floats) -> Clusters:
    """Cluster the cells above curb height, then the others, so that a curb does not join a pedestrian to a wall."""
    is_tall = cells[:, TOP] > MAX_CURB_HEIGHT_M
    tall, low = (cluster_cells(cells[mask], MIN_GAP_M, GAP_PER_M, np.inf) for mask in (is_tall, ~is_tall))
    return concatenate_clusters(tall, low)


def concatenate_clusters(first: Clusters, second: Clusters) -> Clusters:
    starts = np.concatenate([first.starts, second.starts[1:] + len(first.cells)])
    return Clusters(np.concatenate([first.cells, second.cells]), starts)


def select_clusters(clusters: Clusters, mask: Bools) -> Clusters:
    sizes = np.diff(clusters.starts)
    return Clusters(clusters.cells[np.repeat(mask, sizes)], np.concatenate([[0], np.cumsum(sizes[mask])]))


@jit_compile
def cluster_cells(cells: Floats, min_gap: float, gap_per_m: float, max_top_difference: float) -> Clusters:
    """Join cells (axle frame) closer than `min_gap + gap_per_m * range` whose tops differ by less than the limit."""
    if len(cells) == 0:
        return Clusters(cells.copy(), np.zeros(1, np.int64))
    padding, min_x, min_y, max_x, max_y = 4, np.inf, np.inf, -np.inf, -np.inf
    for i in range(len(cells)):
        min_x, max_x = min(min_x, cells[i, 0]), max(max_x, cells[i, 0])
        min_y, max_y = min(min_y, cells[i, 1]), max(max_y, cells[i, 1])
    width = int((max_y - min_y) / BUCKET_SIZE_M) + 2 * padding + 1
    # Each bucket is a linked list of the cells that are not yet in a cluster.
    heads = np.full((int((max_x - min_x) / BUCKET_SIZE_M) + 2 * padding + 1) * width, -1, np.int32)
    links, buckets = np.empty(len(cells), np.int32), np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        row, column = int((cells[i, 0] - min_x) / BUCKET_SIZE_M), int((cells[i, 1] - min_y) / BUCKET_SIZE_M)
        buckets[i] = (row + padding) * width + column + padding
        links[i], heads[buckets[i]] = heads[buckets[i]], i
    queue, is_queued = np.empty(len(cells), np.int64), np.zeros(len(cells), np.bool_)
    ordered, starts = np.empty_like(cells), np.zeros(len(cells) + 1, np.int64)
    head = tail = cluster_count = 0
    for seed in range(len(cells)):
        if is_queued[seed]:
            continue
        queue[tail], is_queued[seed] = seed, True
        tail += 1
        while head < tail:
            i = queue[head]
            for column in range(cells.shape[1]):
                ordered[head, column] = cells[i, column]
            head += 1
            gap = min(min_gap + gap_per_m * np.sqrt(cells[i, 0] ** 2 + cells[i, 1] ** 2), MAX_GAP_M)
            radius = int(gap / BUCKET_SIZE_M + 0.7)
            for row in range(-radius, radius + 1):
                for bucket in range(buckets[i] + row * width - radius, buckets[i] + row * width + radius + 1):
                    j, remaining = heads[np.uint32(bucket)], -1
                    while j >= 0:
                        next_index = links[j]
                        if not is_queued[j]:
                            squared_distance = (cells[i, 0] - cells[j, 0]) ** 2 + (cells[i, 1] - cells[j, 1]) ** 2
                            if squared_distance < gap * gap and abs(cells[i, TOP] - cells[j, TOP]) < max_top_difference:
                                queue[tail], is_queued[j] = j, True
                                tail += 1
                            else:
                                links[j], remaining = remaining, j
                        j = next_index
                    heads[np.uint32(bucket)] = remaining
        cluster_count += 1
        starts[cluster_count] = tail
    return Clusters(ordered, starts[: cluster_count + 1])
