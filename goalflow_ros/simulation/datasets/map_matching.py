"""Map matching: the route along the lanes that a recorded vehicle drove in."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polyline import Polyline, compute_arc_lengths, compute_lane_change
from goalflow_ros.geometry.transforms import advance_poses, wrap_angle

SAMPLE_SPACING_M: Final = 2.0
MAX_LANE_DISTANCE_M: Final = 6.0  # lanes further from every sample are no candidates
# Costs are in m^2 of squared distance from the lane centerline.
LANE_CHANGE_COST: Final = 25.0
TRANSITION_COST: Final = 0.01  # breaks ties in favor of the current lane
HEADING_ERROR_COST: Final = 6.0  # per rad^2
LANE_CHANGE_LENGTH_M: Final = 30.0
ROUTE_LENGTH_BEHIND_M: Final = 10.0

LaneMatch = tuple[int, Floats]  # a lane index, and the pose (3,) at which the vehicle enters that lane


@dataclass(frozen=True)
class RecordedLane:
    centerline: Polyline
    boundaries: tuple[Floats, Floats]  # (K, 2) left and right
    successors: list[int]  # lane indices
    speed_limit: float | None  # m/s


def match_lanes(poses: Floats, lanes: list[RecordedLane]) -> list[LaneMatch]:
    """Return the minimum-cost lane sequence for `poses` (T, 3 or more), by the Viterbi algorithm."""
    samples = _subsample_poses(poses)
    points = shapely.multipoints(samples[:, :2])
    candidates = [
        index
        for index, lane in enumerate(lanes)
        if shapely.dwithin(shapely.LineString(lane.centerline.xy), points, MAX_LANE_DISTANCE_M)
    ]
    if not candidates:
        return []
    emission_costs = np.array(
        [[_compute_emission_cost(lanes[i].centerline, pose) for i in candidates] for pose in samples]
    )
    reachable_sets = [
        {i, *lanes[i].successors, *(k for j in lanes[i].successors for k in lanes[j].successors)} for i in candidates
    ]
    is_lane_change = np.array([[j not in reachable for j in candidates] for reachable in reachable_sets])
    transition_costs = LANE_CHANGE_COST * is_lane_change + TRANSITION_COST * (1 - np.eye(len(candidates)))
    total_costs, backpointers = emission_costs[0], []
    for costs in emission_costs[1:]:
        path_costs = total_costs[:, None] + transition_costs
        backpointers.append(path_costs.argmin(axis=0))
        total_costs = path_costs.min(axis=0) + costs
    path = [int(total_costs.argmin())]
    for predecessors in reversed(backpointers):
        path.append(int(predecessors[path[-1]]))
    path.reverse()
    return [(candidates[i], samples[step]) for step, i in enumerate(path) if step == 0 or path[step - 1] != i]


def create_virtual_lane(poses: Floats) -> RecordedLane:
    """Return a lane along `poses` (T, 3), for a vehicle that matches no lane of the map."""
    points = np.vstack([advance_poses(poses[0], -1.0), _subsample_poses(poses)[:-1], advance_poses(poses[-1], 1.0)])
    return RecordedLane(Polyline(points), (np.zeros((0, 2)), np.zeros((0, 2))), [], None)


def build_matched_route(
    matches: list[LaneMatch], lanes: list[RecordedLane], end_pose: Floats, extension_length: float
) -> Polyline:
    """Return the route from ROUTE_LENGTH_BEHIND_M before the first match to `extension_length` m past `end_pose`."""
    chains: list[tuple[list[int], Floats]] = []  # consecutive lanes, and the pose of the lane change into them
    for index, pose in matches:
        successors = lanes[chains[-1][0][-1]].successors if chains else []
        links = [[index]] if index in successors else [[i, index] for i in successors if index in lanes[i].successors]
        if links:
            chains[-1][0].extend(links[0])
        else:
            chains.append(([index], pose))

    start_pose = matches[0][1]
    route = _join_lanes(chains[0][0], lanes, extension_length if len(chains) == 1 else LANE_CHANGE_LENGTH_M)
    for number, (chain, pose) in enumerate(chains[1:], 2):
        target = _join_lanes(chain, lanes, extension_length if number == len(chains) else LANE_CHANGE_LENGTH_M)
        change_arc = max(_project_pose(route, pose) - LANE_CHANGE_LENGTH_M / 2, _project_pose(route, start_pose))
        route = Polyline(compute_lane_change(route, target, change_arc, LANE_CHANGE_LENGTH_M))
    start_arc, end_arc = _project_pose(route, start_pose), _project_pose(route, end_pose)
    return Polyline(route.interpolate_poses(np.arange(start_arc - ROUTE_LENGTH_BEHIND_M, end_arc + extension_length)))


def _join_lanes(chain: list[int], lanes: list[RecordedLane], extension_length: float) -> Polyline:
    """Concatenate the lanes, and extend them along the straightest successors and then in a straight line."""
    chain, remaining_length = list(chain), extension_length
    while remaining_length > 0 and (successors := [i for i in lanes[chain[-1]].successors if i not in chain]):
        heading = _get_end_pose(lanes[chain[-1]].centerline)[HEADING]
        chain.append(
            min(successors, key=lambda i: abs(wrap_angle(_get_end_pose(lanes[i].centerline)[HEADING] - heading)))
        )
        remaining_length -= lanes[chain[-1]].centerline.length
    # Consecutive lanes can overlap slightly, so each successor's first vertex is dropped.
    line = Polyline(np.concatenate([lanes[i].centerline.xy[number > 0 :] for number, i in enumerate(chain)]))
    start_point = line.interpolate_poses(-LANE_CHANGE_LENGTH_M)[:2]
    end_point = advance_poses(_get_end_pose(line), max(remaining_length, 1.0))[:2]
    return Polyline(np.vstack([start_point, line.xy, end_point]))


def _subsample_poses(poses: Floats) -> Floats:
    """Return one pose per SAMPLE_SPACING_M of arc length, and the last pose."""
    indices = np.unique(compute_arc_lengths(poses) // SAMPLE_SPACING_M, return_index=True)[1]
    return poses[np.unique(np.r_[indices, len(poses) - 1]), :3]


def _get_end_pose(line: Polyline) -> Floats:
    return line.interpolate_poses(line.length)


def _project_pose(line: Polyline, pose: Floats) -> float:
    return line.project_point(pose, pose[HEADING])


def _compute_emission_cost(line: Polyline, pose: Floats) -> float:
    projection = line.interpolate_poses(line.project_point(pose))
    heading_error = wrap_angle(projection[HEADING] - pose[HEADING])
    return float(((projection[:2] - pose[:2]) ** 2).sum() + HEADING_ERROR_COST * heading_error**2)
