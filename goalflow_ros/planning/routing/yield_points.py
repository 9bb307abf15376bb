"""Derives from the lane model where a route has to stop or yield, and to which lanes. Map frame."""

from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from goalflow_ros.common.state import HEADING, Bools, Floats, Integers
from goalflow_ros.geometry.lane_network import LaneNetwork, YieldPoint
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.maps.lane_graph import MIN_EDGE_COST_M, LaneGraph
from goalflow_ros.maps.lanes import StopLine, StopType, Turn
from goalflow_ros.planning.routing.matched_route import LOOKAHEAD_M, MatchedRoute

PASSED_DISTANCE_M: Final = 10.0  # a point is kept until the rear axle is this far beyond it
MAX_LIGHT_DISTANCE_M: Final = 20.0  # a light this near along the route controls the same junction entry
CONFLICT_DISTANCE_M: Final = 1.5  # a centerline this near to the route crosses or joins it
MAX_CONFLICT_ARC_M: Final = 50.0  # from a yield point to its conflicts
MAX_CONFLICT_SPACING_M: Final = 15.0  # a later conflict belongs to the next junction
UPSTREAM_LENGTH_M: Final = 150.0  # of a priority lane before its conflict
BRANCH_TOLERANCE_M: Final = 10.0  # a lane that the ego lane reaches with at most this detour is a branch of it
LINE_SETBACK_M: Final = 1.0
MAX_ONCOMING_COSINE: Final = -0.7  # between two approaches that have green in the same phase


class _Rule(NamedTuple):
    arc: float  # on the route, m
    sign: StopType | None  # None for a priority relation
    segment: int  # the one that yields


class YieldPointFinder:
    """Serves one map. The points of the latest route are computed when they come into range, and then cached."""

    def __init__(self, graph: LaneGraph) -> None:
        lanes = graph.lanes
        self._graph, self._lanes = graph, lanes
        self._link_lengths = MIN_EDGE_COST_M + np.hypot(*np.diff(lanes.poses[lanes.links, :2], axis=1)[:, 0].T)
        self._successors = self._create_link_matrix([])
        self._route: MatchedRoute | None = None
        self._rules: list[_Rule] = []
        self._lights: list[tuple[float, StopLine]] = []
        self._points: dict[tuple[_Rule, bool], YieldPoint | None] = {}

    def create_lane_network(
        self, route: MatchedRoute, ego_arc: float, origin: Floats, inactive_light_ids: Collection[int] = ()
    ) -> LaneNetwork:
        """Return the map's lanes with the yield points ahead of `ego_arc`. A light supersedes the signs beside it,
        unless it is in `inactive_light_ids`. `origin` (3,) is the map frame's pose in the odometry frame."""
        if route is not self._route:
            crossings = route.find_stop_line_crossings(self._lanes.stop_lines)
            signs = [_Rule(arc, line.type, line.segment) for arc, line in crossings if line.type != StopType.LIGHT]
            self._lights = [(arc, line) for arc, line in crossings if line.type == StopType.LIGHT]
            self._route, self._rules, self._points = route, [*signs, *self._iterate_priority_rules(route)], {}
        points = []
        for rule in self._rules:
            if -PASSED_DISTANCE_M < rule.arc - ego_arc < LOOKAHEAD_M:
                has_light = any(
                    abs(arc - rule.arc) < MAX_LIGHT_DISTANCE_M and line.source_id not in inactive_light_ids
                    for arc, line in self._lights
                )
                if (rule, has_light) not in self._points:
                    self._points[rule, has_light] = self._create_point(route, rule, has_light)
                points.append(self._points[rule, has_light])
        return LaneNetwork(self._lanes.poses, self._lanes.links, origin, tuple(filter(None, points)))

    def _iterate_priority_rules(self, route: MatchedRoute) -> Iterator[_Rule]:
        """Yield a rule at the start of each yielding junction lane of `route`, or at the end of a yielding approach."""
        lanes, segments = self._lanes, np.unique(self._lanes.yields_to[:, 0])
        if not len(segments):
            return
        tree = KDTree(route.poses[:, :2])
        for segment in segments.tolist():
            nodes = lanes.get_segment_nodes(segment)
            # The lanes of a junction overlap at both ends, so the route has to match all nodes of one.
            poses = lanes.poses[nodes if lanes.in_junction[nodes[0]] else nodes[-1:]]
            distances, indices = tree.query(poses[:, :2], distance_upper_bound=CONFLICT_DISTANCE_M)
            if np.isfinite(distances).all() and (np.cos(route.poses[indices, HEADING] - poses[:, HEADING]) > 0).all():
                yield _Rule(route.line.project_point(poses[0], poses[0, HEADING]), None, segment)

    def _create_point(self, route: MatchedRoute, rule: _Rule, has_light: bool) -> YieldPoint | None:
        if has_light and rule.sign is not None:
            return None
        lanes = self._lanes
        path = route.line.interpolate_poses(rule.arc + np.arange(min(MAX_CONFLICT_ARC_M, route.line.length - rule.arc)))
        if not len(path):
            return None
        [ego_node] = self._find_line_nodes(path[:1])
        nodes, arcs = self._find_conflicts(path, ego_node)
        if rule.sign is None:
            is_relevant = self._compute_priority_mask(rule.segment, nodes, path[0] if has_light else None)
            cut_nodes = []
        else:
            is_relevant = np.logical_and.accumulate(np.diff(arcs, prepend=arcs[:1]) < MAX_CONFLICT_SPACING_M)
            # Traffic before a stop sign has no priority, nor does that before the same sign unless the route turns.
            is_turn = route.get_turn(rule.arc, StopLine(0, path[0], 0.0)) != Turn.STRAIGHT
            types = (StopType.STOP,) if is_turn else (StopType.STOP, rule.sign)
            poses = np.reshape([line.pose for line in lanes.stop_lines if line.type in types], (-1, 3))
            cut_nodes = self._find_line_nodes(poses)
        nodes, arcs = nodes[is_relevant], arcs[is_relevant]
        if rule.sign is None and not len(nodes):
            return None
        predecessors = self._create_link_matrix([ego_node, *cut_nodes]).T
        distances = dijkstra(predecessors, indices=nodes, limit=UPSTREAM_LENGTH_M).reshape(-1, len(lanes.poses))
        is_upstream = np.isfinite(distances).any(axis=0)
        return YieldPoint(
            pose=path[0],
            requires_stop=rule.sign == StopType.STOP,
            has_sign=rule.sign is not None,
            conflict_arcs=arcs,
            is_merge=self._compute_merge_mask(nodes, path),
            lane_poses=lanes.poses[is_upstream],
            conflict_distances=distances[:, is_upstream].T,
        )

    def _find_conflicts(self, path: Floats, ego_node: int) -> tuple[Integers, Floats]:
        """Return the last nodes (C,) before other lanes reach `path` (K, 3), and their ascending arc lengths on it."""
        lanes = self._lanes
        near_nodes = self._graph.find_nodes_within(path[0], MAX_CONFLICT_ARC_M + CONFLICT_DISTANCE_M)
        distances, indices = KDTree(path[:, :2]).query(lanes.poses[near_nodes, :2])
        node_arcs = np.full(len(lanes.poses), np.nan)  # the poses of `path` are 1 m apart
        node_arcs[near_nodes] = np.where(distances < CONFLICT_DISTANCE_M, indices, np.nan)
        sources, targets = lanes.links.T
        is_entry = np.isnan(node_arcs[sources]) & (node_arcs[targets] > 0)
        nodes, arcs = sources[is_entry], node_arcs[targets[is_entry]]
        ego_distances = dijkstra(self._successors, indices=ego_node, limit=MAX_CONFLICT_ARC_M + BRANCH_TOLERANCE_M)
        indices = np.flatnonzero(ego_distances[nodes] > arcs + BRANCH_TOLERANCE_M)
        indices = indices[np.argsort(arcs[indices])]
        return nodes[indices], arcs[indices]

    def _compute_priority_mask(self, segment: int, nodes: Integers, signalized_pose: Floats | None) -> Bools:
        """Return which of `nodes` (C,) are on or shortly after a lane that has priority over `segment`.

        At a light, whose line is at `signalized_pose` (3,), crossing traffic has red, so only oncoming lanes count.
        """
        lanes, sources = self._lanes, []
        for other in lanes.yields_to[lanes.yields_to[:, 0] == segment, 1]:
            other_nodes = lanes.get_segment_nodes(other)
            entry_pose = lanes.poses[other_nodes[0 if lanes.in_junction[other_nodes[0]] else -1]]
            if signalized_pose is None or np.cos(entry_pose - signalized_pose)[HEADING] < MAX_ONCOMING_COSINE:
                sources += other_nodes.tolist()
        if not sources:
            return np.zeros(len(nodes), bool)
        distances = dijkstra(self._successors, indices=sources, limit=MAX_CONFLICT_ARC_M, min_only=True)
        return np.isfinite(distances[nodes])

    def _compute_merge_mask(self, nodes: Integers, path: Floats) -> Bools:
        """Return (C,) whether the lane of each of `nodes` leads to the end of `path` (K, 3)."""
        end_node = self._graph.match_poses(path[-1:])[1][0]
        distances = dijkstra(self._successors.T, indices=end_node, limit=MAX_CONFLICT_ARC_M + BRANCH_TOLERANCE_M)
        return np.isfinite(distances[nodes])

    def _find_line_nodes(self, line_poses: Floats) -> list[int]:
        """Return the node that precedes each of `line_poses` (L, 3). Lanes may fork at the line itself."""
        return self._graph.match_poses(advance_poses(line_poses, -LINE_SETBACK_M))[1].tolist()

    def _create_link_matrix(self, cut_nodes: Sequence[int]) -> csr_matrix:
        """Return the lengths (N, N) in m of the links, without those that start at `cut_nodes`."""
        links, node_count = self._lanes.links, len(self._lanes.poses)
        is_kept = ~np.isin(links[:, 0], cut_nodes)
        return csr_matrix((self._link_lengths[is_kept], tuple(links[is_kept].T)), shape=(node_count, node_count))
