"""Builds the MarkerArray of a planning cycle, for RViz and Foxglove."""

from typing import Final

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from goalflow_ros.common.state import SPEED, Floats, Integers
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.messages.message_builder import Fields, MessageSpec
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.messages.primitives import build_header, build_pose, build_vector
from goalflow_ros.planning.types import Plan, PlannerDebugInfo
from goalflow_ros.scene import OccupancyGrid, SurfaceState
from goalflow_ros.vehicle.braking import compute_braking_distance

Color = tuple[float, float, float]

LINE_STRIP, LINE_LIST, SPHERE_LIST, POINTS, TEXT = 4, 5, 7, 8, 9  # Marker.type
DELETE_ALL: Final = 3  # Marker.action
GREEN, RED, BLUE = (0.2, 0.8, 0.4), (0.9, 0.25, 0.2), (0.2, 0.55, 1.0)
AMBER, VIOLET, WHITE = (1.0, 0.7, 0.1), (0.75, 0.5, 0.95), (1.0, 1.0, 1.0)
ROAD_HEAD_BOUNDS_M: Final = (0.0, -32.0), (32.0, 32.0)  # the region that the network's road head covers, axle frame
CAPTION_HEIGHT_M: Final = 3.0
# Every marker point is a Python object, so these limits bound the time to build the message.
MAX_CANDIDATE_COUNT: Final = 16  # for each verdict
MAX_GOAL_COUNT: Final = 64
MAX_OBSTACLE_COUNT: Final = 64
RELEVANT_DISTANCE_M: Final = 1.5  # obstacles this near a rollout or the route are exempt from the limit


def build_markers(plan: Plan, base_frame: BaseFrameInfo, show_grid: bool = False) -> MessageSpec:
    """Points are in the axle frame and each marker has the ego pose, because viewers render in single precision."""
    ego_state = plan.trajectory.states[0]
    path = to_local_frame(plan.trajectory.states[:, :2], ego_state)
    geometry = [_build_marker("plan", LINE_STRIP, path, BLUE if plan.source.is_network else AMBER, 0.3)]
    caption = f"{plan.source.value}: {plan.reason}" if plan.reason else plan.source.value
    if plan.debug_info:
        world = plan.debug_info.world
        geometry += _build_debug_markers(plan.debug_info)
        geometry += _build_grid_markers(world.grid) if show_grid and world.grid else []
        caption += f"; {world.sensor_warning}" if world.sensor_warning else ""
    pose, caption_pose = build_pose(ego_state, base_frame.z), build_pose(ego_state, base_frame.z + CAPTION_HEIGHT_M)
    markers: list[Fields] = [
        {"action": DELETE_ALL},
        *(marker | {"pose": pose} for marker in geometry if marker["points"]),
        _build_marker("reason", TEXT, np.zeros((0, 2)), WHITE, 0.8) | {"text": caption, "pose": caption_pose},
    ]
    header = build_header(plan.trajectory.stamp_ns, base_frame.odometry_frame_id)
    return MessageSpec(OUTPUT_TYPES["~/markers"], {"markers": [marker | {"header": header} for marker in markers]})


def _build_debug_markers(info: PlannerDebugInfo) -> list[Fields]:
    obstacles, indices = info.world.obstacles, _select_obstacles(info)
    obstacle_edges = _compute_box_edges(obstacles.pose[indices, 0], obstacles.size[indices])
    best_goals = info.vocabulary[np.argsort(info.goal_scores)[-MAX_GOAL_COUNT:]]
    markers = [
        _build_marker("safe candidates", LINE_LIST, _subsample_rollouts(info.rollouts[info.safe]), GREEN, 0.05),
        _build_marker("vetoed candidates", LINE_LIST, _subsample_rollouts(info.rollouts[~info.safe]), RED, 0.05),
        _build_marker("obstacles", LINE_LIST, obstacle_edges, WHITE, 0.08),
        _build_marker("best goals", SPHERE_LIST, best_goals, AMBER, 0.25),
        _build_marker("goal point", SPHERE_LIST, info.goal_point[None], AMBER, 1.0),
    ]
    if info.detected_lane is not None:
        markers.append(_build_marker("network lane", LINE_STRIP, info.detected_lane[::2], VIOLET, 0.15))
    if vehicles := info.detected_vehicles:
        vehicle_edges = _compute_box_edges(vehicles.pose, vehicles.size)
        markers.append(_build_marker("network vehicles", LINE_LIST, vehicle_edges, VIOLET, 0.08))
    if info.detected_road and (rings := info.detected_road.polygons.get_rings()):
        road_edges = np.concatenate([_to_line_list(np.r_[ring, ring[:1]][None]) for ring in rings])
        markers.append(_build_marker("network road", LINE_LIST, np.clip(road_edges, *ROAD_HEAD_BOUNDS_M), VIOLET, 0.08))
    return markers


def _select_obstacles(info: PlannerDebugInfo) -> Integers:
    """Return the indices of all obstacles near a rollout, its braking path or the route, then of the nearest others."""
    obstacles, vehicle = info.world.obstacles, info.world.vehicle
    rollouts = info.rollouts[:: len(info.rollouts) // MAX_CANDIDATE_COUNT + 1]
    end_states = rollouts[:, -1]
    braking_distances = compute_braking_distance(end_states[:, SPEED], vehicle.max_deceleration)
    extension_lengths = braking_distances + vehicle.front + RELEVANT_DISTANCE_M
    extensions = [advance_poses(end_states, fraction * extension_lengths) for fraction in np.linspace(0, 1, 12)]
    routes = [] if info.world.centerline is None else [info.world.centerline[::2]]
    poses = np.concatenate([info.rollouts[:, ::10, :3].reshape(-1, 3), *rollouts[..., :3], *extensions, *routes])
    is_moving = obstacles.velocity[:, 0].any(axis=1)
    tree = KDTree(poses[:, :2])
    distances = tree.query(obstacles.pose[:, 0, :2])[0]
    distances[is_moving] = tree.query(obstacles.pose[is_moving, ::2, :2])[0].min(axis=1)
    distances -= np.hypot(*obstacles.size.T) / 2 + vehicle.width / 2
    return np.argsort(distances, kind="stable")[: max(MAX_OBSTACLE_COUNT, (distances < RELEVANT_DISTANCE_M).sum())]


def _build_grid_markers(grid: OccupancyGrid) -> list[Fields]:
    is_drivable = np.isin(grid.surface, [SurfaceState.INTERPOLATED, SurfaceState.MEASURED])
    layers = {
        "grid drivable boundary": (is_drivable & ~ndimage.binary_erosion(is_drivable), GREEN),
        "grid holes": (grid.surface == SurfaceState.HOLE, VIOLET),
    }
    markers = [_build_marker("grid occupied", POINTS, grid.occupied, RED, 0.2)]
    for namespace, (mask, color) in layers.items():
        centers = to_parent_frame((np.argwhere(mask) + 0.5) * grid.resolution, grid.corner)
        markers.append(_build_marker(namespace, POINTS, centers, color, grid.resolution))
    return markers


def _compute_box_edges(poses: Floats, sizes: Floats) -> Floats:
    return _to_line_list(compute_box_corners(poses, sizes)[:, [0, 1, 2, 3, 0]])


def _subsample_rollouts(rollouts: Floats) -> Floats:
    """Return a line list through every fifth state of at most `MAX_CANDIDATE_COUNT` of `rollouts` (N, 41, 11)."""
    return _to_line_list(rollouts[:: len(rollouts) // MAX_CANDIDATE_COUNT + 1, ::5, :2])


def _to_line_list(polylines: Floats) -> Floats:
    """Return the end points (2 * N * (K - 1), 2) of the segments of `polylines` (N, K, 2)."""
    return np.stack([polylines[:, :-1], polylines[:, 1:]], axis=2).reshape(-1, 2)


def _build_marker(namespace: str, marker_type: int, points: Floats, color: Color, scale_m: float) -> Fields:
    return {
        "ns": namespace,
        "type": marker_type,
        "scale": build_vector(scale_m, scale_m, scale_m),
        "color": dict(zip("rgba", (*color, 1.0), strict=True)),
        "points": [{"x": x, "y": y} for x, y in points[:, :2].tolist()],
    }
