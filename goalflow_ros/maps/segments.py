"""Assembles the lane model from lane segments, which is what the reader of a map format produces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from scipy.spatial import KDTree

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, Bools, Floats, Integers
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.maps.lanes import NO_INDEX, Lanes, StopLine, Turn

SAMPLE_SPACING_M: Final = 1.0
MAX_TOTAL_LANE_LENGTH_M: Final = 1e6
MIN_TURN_ANGLE_RAD: Final = np.radians(35)
MAX_NEIGHBOR_GAP_M: Final = 2.0  # by which two adjacent nodes may be further apart than their lanes' widths imply
MPS_PER_SPEED_UNIT: Final = {"m/s": 1.0, "mps": 1.0, "km/h": 1 / 3.6, "kmh": 1 / 3.6, "mph": 0.44704}


@dataclass
class LaneSegment:
    """One lane between two cross sections, with K >= 2 samples in the driving direction, in the map frame.

    Other segments are referred to by their index in the list that `build_lanes` receives.
    """

    source_id: str
    poses: Floats  # (K, 3) of the centerline, including both ends
    width: Floats  # (K,) m
    outline: Floats  # (V, 2)
    speed_limit: Floats  # (K,) m/s, or NaN
    markings: Integers  # (K, 2) of Marking, on the LEFT and RIGHT
    may_cross: Bools  # (K, 2)
    carriageway: int = NO_INDEX
    junction: int = NO_INDEX
    turn: Turn | None = None  # if None, it follows from the change of heading in a junction
    successors: set[int] = field(default_factory=set)
    neighbors: list[int] = field(default_factory=lambda: [NO_INDEX, NO_INDEX])  # on the LEFT and RIGHT, any direction


def check_total_length(length_m: float) -> None:
    """Call before sampling, so that an oversized map allocates nothing."""
    if length_m > MAX_TOTAL_LANE_LENGTH_M:
        raise GoalflowError(f"the map has more than {MAX_TOTAL_LANE_LENGTH_M / 1000:,.0f} km of lanes")


def compute_sample_count(length_m: float) -> int:
    return int(length_m / SAMPLE_SPACING_M) + 2


def build_lanes(
    segments: Sequence[LaneSegment], stop_lines: Iterable[StopLine] = (), yields_to: Iterable[tuple[int, int]] = ()
) -> Lanes:
    """Make a node of each sample but a segment's last, which coincides with the first sample of its successor."""
    if not segments:
        raise GoalflowError("the map has no driving lane")
    node_counts = [len(segment.poses) - 1 for segment in segments]
    starts = np.r_[0, np.cumsum(node_counts)]
    poses, width, speed_limit, markings, may_cross = (
        np.concatenate([getattr(segment, name)[:-1] for segment in segments])
        for name in ("poses", "width", "speed_limit", "markings", "may_cross")
    )
    interior_nodes = np.delete(np.arange(starts[-1]), starts[1:] - 1)
    segment_links = [
        (starts[index + 1] - 1, starts[successor])
        for index, segment in enumerate(segments)
        for successor in sorted(segment.successors)
    ]
    node_segments = np.repeat(np.arange(len(segments)), node_counts)
    neighbor_segments = np.array([segment.neighbors for segment in segments])[node_segments]
    neighbors = _find_neighbor_nodes(poses, width, node_segments, neighbor_segments)
    has_neighbor = neighbors != NO_INDEX
    return Lanes(
        poses=poses,
        width=width,
        speed_limit=speed_limit,
        in_junction=np.repeat([segment.junction != NO_INDEX for segment in segments], node_counts),
        carriageway=np.repeat([segment.carriageway for segment in segments], node_counts),
        segment=node_segments,
        neighbors=neighbors,
        is_oncoming=has_neighbor & (np.cos(poses[neighbors, HEADING] - poses[:, HEADING, None]) < 0),
        may_cross=has_neighbor & may_cross,
        markings=markings,
        links=np.r_[np.c_[interior_nodes, interior_nodes + 1], np.array(segment_links, np.int64).reshape(-1, 2)],
        source_ids=tuple(segment.source_id for segment in segments),
        turns=np.array([_get_turn(segment) for segment in segments]),
        yields_to=np.array(sorted(set(yields_to)), np.int64).reshape(-1, 2),
        stop_lines=tuple(stop_lines),
    )


def _find_neighbor_nodes(poses: Floats, width: Floats, segments: Integers, neighbor_segments: Integers) -> Integers:
    """Return the nearest node (N, 2) of each of `neighbor_segments` (N, 2), or NO_INDEX if it is not adjacent there."""
    # With the segment as a third coordinate on a larger scale than the map, one tree serves all segments.
    scale_m = 2 * np.ptp(poses[:, :2], axis=0).max() + 1
    tree = KDTree(np.c_[poses[:, :2], segments * scale_m])
    sources, sides = np.nonzero(neighbor_segments != NO_INDEX)
    distances, targets = tree.query(np.c_[poses[sources, :2], neighbor_segments[sources, sides] * scale_m])
    is_adjacent = distances < (width[sources] + width[targets]) / 2 + MAX_NEIGHBOR_GAP_M
    neighbors = np.full(neighbor_segments.shape, NO_INDEX)
    neighbors[sources, sides] = np.where(is_adjacent, targets, NO_INDEX)
    return neighbors


def _get_turn(segment: LaneSegment) -> Turn:
    if segment.turn is not None:
        return segment.turn
    if segment.junction == NO_INDEX:
        return Turn.STRAIGHT
    angle = wrap_angle(np.diff(segment.poses[:, HEADING])).sum()
    if abs(angle) < MIN_TURN_ANGLE_RAD:
        return Turn.STRAIGHT
    return Turn.LEFT if angle > 0 else Turn.RIGHT
