"""Prediction with a map: one hypothesis for each sequence of lanes that agrees with a vehicle's motion."""

import math
from typing import Final

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import KDTree

from goalflow_ros.common.state import HEADING, STATE_TIMES_S, Floats
from goalflow_ros.geometry.lane_network import LaneNetwork
from goalflow_ros.geometry.polyline import Polyline, compute_arc_lengths
from goalflow_ros.geometry.transforms import advance_poses, compute_left_normals, to_local_frame, wrap_angle

MAX_LANE_DISTANCE_M: Final = 2.2
MAX_HEADING_ERROR_RAD: Final = np.radians(35)
MAX_PATH_COUNT: Final = 12
MAX_NODES_PER_M: Final = 4  # bounds the search in a map with degenerate lanes
MAX_HYPOTHESIS_COUNT: Final = 3
MIN_HYPOTHESIS_DISTANCE_M: Final = 1.5  # between the endpoints of two hypotheses
OFFSET_TIME_CONSTANT_S: Final = 6.0  # of the return to the centerline
BLEND_TIME_CONSTANT_S: Final = 1.2  # from the kinematic prediction to the lane
# The likelihood of a path is Gaussian in the present offset, and in its distance from the kinematic prediction.
OFFSET_DEVIATION_M: Final = 1.0
AGREEMENT_STEP, AGREEMENT_DEVIATION_M = 15, 0.7
MAX_AGREEMENT_DISTANCE_M: Final = 2.5  # beyond it, the vehicle does not follow that path
MIN_RELATIVE_LIKELIHOOD: Final = 0.2


class LaneFollower:
    """Works in the map frame of `network`."""

    def __init__(self, network: LaneNetwork) -> None:
        self.poses, self._tree = network.poses, KDTree(network.poses[:, :2])
        matrix = csr_matrix((np.ones(len(network.links)), tuple(network.links.T)), shape=(len(network.poses),) * 2)
        self._successors, self._successor_starts = matrix.indices, matrix.indptr

    def predict_positions(self, pose: Floats, kinematic_positions: Floats) -> list[Floats]:
        """Return the hypotheses (41, 2) of a vehicle at `pose` (3,), the most likely first; none off the lanes.

        Each keeps the speed profile of `kinematic_positions` (41, 2), and starts along them.
        """
        distances, options = compute_arc_lengths(kinematic_positions), []
        lane_weights = -np.expm1(-((STATE_TIMES_S / BLEND_TIME_CONSTANT_S) ** 2))[:, None]
        for nodes in self._find_paths(pose, float(distances[-1])):
            poses = self.poses[nodes]
            path = Polyline(np.vstack([advance_poses(poses[0], -1.0), poses, advance_poses(poses[-1], 1.0)]))
            start_arc, offset = to_local_frame(pose[:2], poses[0])
            lane_poses = path.interpolate_poses(1.0 + start_arc + distances)
            offsets = offset * np.exp(-STATE_TIMES_S / OFFSET_TIME_CONSTANT_S)
            positions = lane_poses[:, :2] + offsets[:, None] * compute_left_normals(lane_poses)
            errors = positions - kinematic_positions
            if (distance := np.hypot(*errors[AGREEMENT_STEP])) < MAX_AGREEMENT_DISTANCE_M:
                cost = ((offset / OFFSET_DEVIATION_M) ** 2 + (distance / AGREEMENT_DEVIATION_M) ** 2) / 2
                options.append((cost, float(np.hypot(*errors[-1])), kinematic_positions + lane_weights * errors))
        options.sort(key=lambda option: option[:2])
        hypotheses: list[Floats] = []
        for cost, _, positions in options:
            is_distinct = all(
                np.hypot(*(positions[-1] - other[-1])) > MIN_HYPOTHESIS_DISTANCE_M for other in hypotheses
            )
            if is_distinct and np.exp(options[0][0] - cost) >= MIN_RELATIVE_LIKELIHOOD:
                hypotheses.append(positions)
        return hypotheses[:MAX_HYPOTHESIS_COUNT]

    def _find_paths(self, pose: Floats, length: float) -> list[list[int]]:
        """Return the node sequences that start beside `pose` and cover `length` m, or reach the end of the lanes."""
        nodes = np.array(self._tree.query_ball_point(pose[:2], MAX_LANE_DISTANCE_M), int)
        is_aligned = np.abs(wrap_angle(self.poses[nodes, HEADING] - pose[HEADING])) < MAX_HEADING_ERROR_RAD
        arcs = dict(
            zip(nodes[is_aligned].tolist(), to_local_frame(self.poses[nodes[is_aligned], :2], pose)[:, 0], strict=True)
        )
        # A start is the last node of its lane that is not ahead of the vehicle.
        stack = [
            ([node], arc)
            for node, arc in arcs.items()
            if arc <= 0 and not any(arcs.get(successor, np.inf) <= 0 for successor in self._get_successors(node))
        ]
        paths: list[list[int]] = []
        while stack and len(paths) < MAX_PATH_COUNT:
            path, arc = stack.pop()
            successors = self._get_successors(path[-1])
            if arc > length or not successors or len(path) > MAX_NODES_PER_M * (length + 1):
                paths.append(path)
                continue
            for successor in successors:
                step = math.dist(self.poses[successor, :2], self.poses[path[-1], :2])
                stack.append(([*path, successor], arc + step))
        return paths

    def _get_successors(self, node: int) -> list[int]:
        return self._successors[self._successor_starts[node] : self._successor_starts[node + 1]].tolist()
