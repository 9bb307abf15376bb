"""The lane centerlines that prediction follows, and the points at which the route yields to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.geometry.polyline import Polyline


@dataclass(frozen=True)
class YieldPoint:
    """A line across the route, and the C conflicts beyond it with lanes that have priority. Map frame."""

    pose: Floats  # (3,) on the route; the front bumper waits before it
    requires_stop: bool
    has_sign: bool  # a stop or a yield sign; otherwise the map only states a priority
    conflict_arcs: Floats  # (C,) along the route from `pose`, m
    is_merge: Bools  # (C,) the lane joins the route; otherwise it crosses it
    lane_poses: Floats  # (N, 3) the nodes that lead to a conflict
    conflict_distances: Floats  # (N, C) along the lanes, m; infinite if the node does not lead to that conflict

    @cached_property
    def lane_tree(self) -> KDTree:
        return KDTree(self.lane_poses[:, :2])


@dataclass(frozen=True)
class LaneNetwork:
    """N nodes about 1 m apart, in the map frame. The arrays are the same objects while the map is unchanged."""

    poses: Floats  # (N, 3) with the heading of the driving direction
    links: Integers  # (E, 2) a node and one of its successors
    origin: Floats = field(default_factory=lambda: np.zeros(3))  # (3,) pose of the map frame in the odometry frame
    yield_points: tuple[YieldPoint, ...] = ()  # on the route ahead


def create_lane_network(centerlines: Sequence[Polyline], successors: Sequence[Sequence[int]]) -> LaneNetwork | None:
    """Return the network of `centerlines`, or None if there are none. `successors` holds indices into them."""
    if not centerlines:
        return None
    poses = [line.interpolate_poses(np.linspace(0, line.length, int(line.length) + 2)[:-1]) for line in centerlines]
    starts = np.cumsum([0, *map(len, poses)])
    interior_nodes = np.delete(np.arange(starts[-1]), starts[1:] - 1)
    lane_links = [(starts[i + 1] - 1, starts[j]) for i, indices in enumerate(successors) for j in indices]
    links = np.r_[np.c_[interior_nodes, interior_nodes + 1], np.array(lane_links, np.int64).reshape(-1, 2)]
    return LaneNetwork(np.concatenate(poses), links)
