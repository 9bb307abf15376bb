"""Derives a traffic light's stop line from its trigger volume and the lane graph."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Bools, Floats, Integers
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame, to_parent_frame, wrap_angle
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.lanes import MAX_HEADING_ERROR_RAD, StopLine

MIN_TRIGGER_SIZE_M: Final = 1.2  # a smaller volume could lie between two nodes
MAX_APPROACH_NODE_COUNT: Final = 40  # a lane that enters a junction within these nodes is an approach lane
SEARCH_STEP_M: Final = 0.1
CARRIAGEWAY_SEARCH_RADIUS_M: Final = 25.0


class LightState(IntEnum):
    """The state of a traffic light. The values are those of CarlaTrafficLightStatus."""

    RED = 0
    YELLOW = 1
    GREEN = 2
    OFF = 3
    UNKNOWN = 4


@dataclass(frozen=True)
class TriggerVolume:
    """The rectangle in which vehicles wait for a light."""

    light_id: int
    pose: Floats  # (3,) of the center, map frame; the heading may differ from that of the lanes
    size: Floats  # (2,) m

    def contains_points(self, points: Floats) -> Bools:
        """Return (K,) whether each of `points` (K, >= 2) is inside."""
        size = np.maximum(self.size, MIN_TRIGGER_SIZE_M)
        return (np.abs(to_local_frame(points[:, :2], self.pose)) / size).max(axis=1) <= 0.5


def find_stop_line(volume: TriggerVolume, graph: LaneGraph) -> StopLine | None:
    """Return the line at which the lanes leave `volume` or enter a junction, or None if no lane intersects it."""
    lanes = graph.lanes
    nodes = graph.find_nodes_within(volume.pose, float(np.hypot(*volume.size)) / 2 + MIN_TRIGGER_SIZE_M)
    nodes = nodes[volume.contains_points(lanes.poses[nodes])]
    if not len(nodes):
        return None
    reference_node = _select_reference_node(volume, graph, nodes)
    reference_pose = lanes.poses[reference_node]
    nodes = nodes[np.abs(wrap_angle(lanes.poses[nodes, HEADING] - reference_pose[HEADING])) < MAX_HEADING_ERROR_RAD]
    # CARLA has one light for each approach, and its volume may be narrower than the carriageway.
    nodes = np.r_[nodes, _find_carriageway_cross_section(graph, reference_node)]
    lateral_offsets, half_widths = to_local_frame(lanes.poses[nodes], reference_pose)[:, 1], lanes.width[nodes] / 2
    right, left = float((lateral_offsets - half_widths).min()), float((lateral_offsets + half_widths).max())
    end_pose = _find_approach_end(volume, graph, reference_node)
    return StopLine(volume.light_id, to_parent_frame(np.array([0.0, (left + right) / 2, 0.0]), end_pose), left - right)


def _select_reference_node(volume: TriggerVolume, graph: LaneGraph, nodes: Integers) -> int:
    """Prefer nodes outside a junction, then those on an approach lane, then the nearest to the volume's center."""
    lanes = graph.lanes
    is_approach = np.array(
        [lanes.in_junction[graph.get_successor_chain(node, MAX_APPROACH_NODE_COUNT)].any() for node in nodes]
    )
    distances = np.hypot(*(lanes.poses[nodes, :2] - volume.pose[:2]).T)
    return int(nodes[np.lexsort((distances, ~is_approach, lanes.in_junction[nodes]))[0]])


def _find_approach_end(volume: TriggerVolume, graph: LaneGraph, node: int) -> Floats:
    """Return the pose (3,) straight ahead of `node` at the volume's edge or the junction entry, whichever is first."""
    lanes = graph.lanes
    distances = np.arange(0.0, np.hypot(*volume.size) + MIN_TRIGGER_SIZE_M, SEARCH_STEP_M)
    poses = advance_poses(np.tile(lanes.poses[node], (len(distances), 1)), distances)
    distance_m = distances[volume.contains_points(poses)].max()
    successors = graph.get_successor_chain(node, MAX_APPROACH_NODE_COUNT)
    if not lanes.in_junction[node] and lanes.in_junction[successors].any():
        entry_node = successors[np.argmax(lanes.in_junction[successors])]
        distance_m = min(distance_m, np.hypot(*(lanes.poses[entry_node, :2] - lanes.poses[node, :2])))
    return advance_poses(lanes.poses[node], distance_m)


def _find_carriageway_cross_section(graph: LaneGraph, node: int) -> Integers:
    """Return the nodes of the carriageway of `node` that have about the same longitudinal position."""
    lanes = graph.lanes
    nodes = graph.find_nodes_within(lanes.poses[node], CARRIAGEWAY_SEARCH_RADIUS_M)
    is_aligned = np.abs(to_local_frame(lanes.poses[nodes], lanes.poses[node])[:, 0]) <= MIN_TRIGGER_SIZE_M
    return nodes[is_aligned & (lanes.carriageway[nodes] == lanes.carriageway[node])]
