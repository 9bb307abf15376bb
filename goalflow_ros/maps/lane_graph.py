"""The lane graph: map matching, and route search with Dijkstra's algorithm."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, Floats, Integers
from goalflow_ros.geometry.transforms import advance_poses, wrap_angle
from goalflow_ros.maps.lane_change import MAX_STEP_M, MIN_STEP_M, interpolate_poses
from goalflow_ros.maps.lanes import LEFT, NO_INDEX, RIGHT, Lanes

HEADING_WEIGHT_M_PER_RAD: Final = 4.0  # in the distance metric of map matching
MAX_LANE_DISTANCE_M: Final = 10.0  # from the ego vehicle or the goal to the nearest lane
MATCH_TOLERANCE_M: Final = 0.6  # lanes overlap in a junction, so nodes this close to the best match also match
MAX_MATCH_COUNT: Final = 16
LANE_CHANGE_COSTS_M: Final = {32: 20.0, 16: 60.0}  # by the number of nodes that the lane change spans
MIN_LANE_CHANGE_SPACING_M: Final = 0.7  # mean node spacing along a lane change
MIN_LANE_WIDTH_M: Final = 2.5  # a narrower lane is a taper
NARROW_LANE_COST_FACTOR: Final = 4.0
MIN_TURN_RADIUS_M: Final = 3.5
TIGHT_TURN_COST_M: Final = 100.0  # for each edge with a smaller radius
MIN_TURN_EDGE_LENGTH_M: Final = 0.3  # lower bound of the length from which an edge's radius is computed
MIN_EDGE_COST_M: Final = 1e-6  # a sparse matrix cannot store an edge of zero cost
NON_PREFERRED_COST_FACTOR: Final = 3.0  # for the lanes of a corridor that are only permitted
ROUTE_EXTENSION_M: Final = 15.0  # behind the ego vehicle


class NoRouteError(GoalflowError):
    """Raised if the start or the goal is off the map, or no lanes connect them."""


class _Edges(NamedTuple):
    sources: Integers  # (E,)
    targets: Integers  # (E,)
    costs: Floats  # (E,) m


class LaneGraph:
    """A directed graph over the nodes of `lanes`. All poses and points are in the map frame."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        node_count = len(lanes.poses)
        self._position_tree, self._pose_tree = KDTree(lanes.poses[:, :2]), KDTree(_embed_poses(lanes.poses))
        sources, targets = lanes.links.T
        heading_changes = np.abs(wrap_angle(lanes.poses[targets, HEADING] - lanes.poses[sources, HEADING]))
        # The straightest successor of each node. The extra last entry maps NO_INDEX to itself.
        self._successors = np.full(node_count + 1, NO_INDEX)
        order = np.argsort(-heading_changes)
        self._successors[sources[order]] = targets[order]

        lengths = self._compute_distances(sources, targets)
        costs = lengths * np.where(lanes.width[targets] < MIN_LANE_WIDTH_M, NARROW_LANE_COST_FACTOR, 1.0)
        costs += TIGHT_TURN_COST_M * (heading_changes * MIN_TURN_RADIUS_M > np.maximum(lengths, MIN_TURN_EDGE_LENGTH_M))
        edges = [_Edges(sources, targets, costs)]
        for side in (LEFT, RIGHT):
            edges += [self._find_lane_change_edges(side, span, cost_m) for span, cost_m in LANE_CHANGE_COSTS_M.items()]
        sources, targets, costs = map(np.concatenate, zip(*edges, strict=True))
        self._cost_matrix = csr_matrix((costs + MIN_EDGE_COST_M, (sources, targets)), shape=(node_count, node_count))

    def match_poses(self, poses: Floats) -> tuple[Floats, Integers]:
        """Return the heading-weighted distance (K,) in m and the nearest node (K,) for each of `poses` (K, 3)."""
        return self._pose_tree.query(_embed_poses(poses))

    def find_nodes_within(self, point: Floats, radius_m: float) -> Integers:
        return np.array(self._position_tree.query_ball_point(point[:2], radius_m), dtype=np.int64)

    def get_successor_chain(self, node: int, max_node_count: int) -> Integers:
        """Return `node` and its straightest successors, up to `max_node_count` nodes or the end of the lane."""
        nodes = [node]
        while len(nodes) < max_node_count and self._successors[nodes[-1]] != NO_INDEX:
            nodes.append(self._successors[nodes[-1]])
        return np.array(nodes)

    def compute_costs(self, start_node: int, max_cost_m: float) -> Floats:
        """Return the route cost (N,) in m from `start_node` to each node; infinite above `max_cost_m`."""
        return dijkstra(self._cost_matrix, indices=start_node, limit=max_cost_m)

    def follow_lane(self, ego_pose: Floats, max_node_count: int) -> Floats:
        """Return a route (K, 2) along the ego lane. Raises `NoRouteError`."""
        return self._build_route(self.get_successor_chain(self._match_ego_pose(ego_pose)[0], max_node_count))

    def find_route(self, ego_pose: Floats, goal: Floats) -> Floats:
        """Return the minimum-cost route (K, 2) to the lane nearest to `goal`. Raises `NoRouteError`."""
        start_nodes = self._match_ego_pose(ego_pose)
        goal_nodes = _find_nearest_nodes(self._position_tree, goal[:2], "the goal")
        return self._build_route(_find_shortest_path(self._cost_matrix, start_nodes, goal_nodes, "the map"))

    def find_corridor_route(
        self, ego_pose: Floats, goal_pose: Floats, corridor: Sequence[Mapping[int, bool]]
    ) -> Floats:
        """Return the minimum-cost route (K, 2) through the stages of `corridor` in order. Raises `NoRouteError`.

        A stage maps the segments that the route may use to whether they are preferred. A segment may occur in several
        stages, so the search runs on a graph with one vertex per stage and node.
        """
        nodes, stages, is_preferred = np.array(
            [
                (node, stage, is_preferred)
                for stage, segments in enumerate(corridor)
                for segment, is_preferred in segments.items()
                for node in self.lanes.get_segment_nodes(segment)
            ]
        ).T
        edges = self._cost_matrix[nodes][:, nodes].tocoo()
        # Of the edges from one vertex to one node, only that to the earliest stage that is not behind it remains.
        order = np.argsort(stages[edges.col], kind="stable")
        order = order[stages[edges.col[order]] >= stages[edges.row[order]]]
        order = order[np.unique(np.c_[edges.row[order], nodes[edges.col[order]]], axis=0, return_index=True)[1]]
        sources, targets = edges.row[order], edges.col[order]
        costs = edges.data[order] * np.where(is_preferred[targets], 1.0, NON_PREFERRED_COST_FACTOR)
        tree = KDTree(_embed_poses(self.lanes.poses[nodes]))
        starts = _find_nearest_nodes(tree, _embed_poses(ego_pose), "the vehicle", "the route")
        goals = _find_nearest_nodes(tree, _embed_poses(goal_pose), "the goal", "the route")
        starts, goals = starts[stages[starts] == stages[starts].min()], goals[stages[goals] == stages[goals].max()]
        cost_matrix = csr_matrix((costs, (sources, targets)), shape=edges.shape)
        return self._build_route(nodes[_find_shortest_path(cost_matrix, starts, goals, "the route")])

    def _match_ego_pose(self, ego_pose: Floats) -> Integers:
        return _find_nearest_nodes(self._pose_tree, _embed_poses(ego_pose), "the vehicle")

    def _build_route(self, nodes: Integers) -> Floats:
        poses = self.lanes.poses[nodes]
        # After a very short segment, a lateral discontinuity of the map would be a step at a right angle.
        steps, headings = np.diff(poses[:, :2], axis=0), poses[:-1, HEADING]
        progress = steps[:, 0] * np.cos(headings) + steps[:, 1] * np.sin(headings)
        poses = poses[np.r_[True, (progress >= MIN_STEP_M) | (np.hypot(*steps.T) > MAX_STEP_M)]]
        return interpolate_poses(np.vstack([advance_poses(poses[0], -ROUTE_EXTENSION_M), poses]))

    def _compute_distances(self, sources: Integers, targets: Integers) -> Floats:
        return np.hypot(*(self.lanes.poses[targets, :2] - self.lanes.poses[sources, :2]).T)

    def _find_lane_change_edges(self, side: int, span: int, cost_m: float) -> _Edges:
        """Return edges to the adjacent lane, `span` nodes ahead, wherever the markings allow a change throughout."""
        lanes = self.lanes
        may_change = lanes.may_cross[:, side] & ~lanes.is_oncoming[:, side] & ~lanes.in_junction
        neighbors = np.r_[np.where(may_change, lanes.neighbors[:, side], NO_INDEX), NO_INDEX]
        sources = ends = np.flatnonzero(neighbors != NO_INDEX)
        for _ in range(span):
            ends = np.where(neighbors[self._successors[ends]] != NO_INDEX, self._successors[ends], NO_INDEX)
        sources, targets = sources[ends != NO_INDEX], neighbors[ends[ends != NO_INDEX]]
        lengths = self._compute_distances(sources, targets)
        is_valid = (lengths > MIN_LANE_CHANGE_SPACING_M * span) & (self.lanes.width[targets] >= MIN_LANE_WIDTH_M)
        return _Edges(sources[is_valid], targets[is_valid], lengths[is_valid] + cost_m)


def _find_shortest_path(cost_matrix: csr_matrix, starts: Integers, goals: Integers, scope: str) -> Integers:
    """Return the vertices of the minimum-cost path from any of `starts` to any of `goals`."""
    costs, predecessors, _ = dijkstra(cost_matrix, indices=starts, return_predecessors=True, min_only=True)
    vertices = [goals[np.argmin(costs[goals])]]
    if np.isinf(costs[vertices[0]]):
        raise NoRouteError(f"no lane of {scope} leads from the vehicle to the goal")
    while predecessors[vertices[-1]] >= 0:
        vertices.append(predecessors[vertices[-1]])
    return np.array(vertices[::-1])


def _find_nearest_nodes(tree: KDTree, query: Floats, description: str, scope: str = "the map") -> Integers:
    """Return the nodes within `MATCH_TOLERANCE_M` of the smallest distance, nearest first."""
    distances, nodes = tree.query(query, k=MAX_MATCH_COUNT)
    if distances[0] > MAX_LANE_DISTANCE_M:
        raise NoRouteError(f"{description} is {distances[0]:.0f} m from the nearest lane of {scope}")
    return nodes[distances <= distances[0] + MATCH_TOLERANCE_M]


def _embed_poses(poses: Floats) -> Floats:
    """Return (..., 4): x, y and the weighted heading vector, so that Euclidean distance includes the heading."""
    heading = poses[..., HEADING, None]
    return np.concatenate(
        [poses[..., :2], HEADING_WEIGHT_M_PER_RAD * np.cos(heading), HEADING_WEIGHT_M_PER_RAD * np.sin(heading)],
        axis=-1,
    )
