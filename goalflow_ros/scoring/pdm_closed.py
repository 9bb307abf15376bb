"""PDM-Closed, NAVSIM's progress baseline: IDM proposals along offset copies of the centerline, ranked by PDM score."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.jit import as_contiguous_array
from goalflow_ros.common.state import HEADING, SPEED, STATE_COUNT, STEP_S, Floats, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.collision import Box, create_indexed_polyline, extract_polygon_edges
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.scene import Kind, Lights, Obstacles, Polygons, World
from goalflow_ros.scoring.context import compute_ego_footprints, compute_object_boxes, find_initial_contacts
from goalflow_ros.scoring.idm import LEADER_UPDATE_STEPS, LeaderCandidates, find_blocking_lights, simulate_idm
from goalflow_ros.scoring.pdm_scorer import score_states
from goalflow_ros.scoring.pdm_simulator import simulate_pdm_tracking

SPEED_LIMIT_FRACTIONS: Final = np.array([0.2, 0.4, 0.6, 0.8, 1.0])
LATERAL_OFFSETS_M: Final = (0.0, -1.0, 1.0)  # positive to the left
DEFAULT_SPEED_LIMIT_MPS: Final = 15.0
OBJECT_RANGE_M: Final = 100.0
# The nearest objects of each type are kept. The entry for CONE counts all static types together.
MAX_OBJECT_COUNTS: Final = {Kind.VEHICLE: 50, Kind.PEDESTRIAN: 25, Kind.BICYCLE: 10, Kind.CONE: 50}
NO_LIGHTS: Final = Lights(Polygons.from_shapely([]), np.zeros((0, STATE_COUNT), dtype=bool))


@dataclass(frozen=True)
class PdmClosedPlan:
    proposals: Floats  # (15, 41, 3) reference poses in the world frame; index = 5 * offset index + speed index
    scores: Floats  # (15,)
    best_index: int


def plan_pdm_closed(world: World, settings: Settings, speed_limits: Floats | None = None) -> PdmClosedPlan:
    """Plan from the objects and lights of step 0. `speed_limits` (K,) has one value per centerline vertex, in m/s."""
    centerline, vehicle = world.centerline, settings.vehicle
    if centerline is None or len(centerline) < 2:
        raise GoalflowError("PDM-Closed requires a world with a centerline of at least 2 poses")
    if speed_limits is None:
        speed_limits = np.full(len(centerline), world.speed_limit or DEFAULT_SPEED_LIMIT_MPS)
    if np.shape(speed_limits) != (len(centerline),):
        raise GoalflowError(f"speed_limits must have the shape ({len(centerline)},), not {np.shape(speed_limits)}")

    ego_box = Box(*compute_ego_footprints(world.ego[None, None], vehicle).boxes[0, 0].tolist())
    obstacles, lights = _predict_obstacles(world, vehicle), world.lights or NO_LIGHTS
    light_edges, is_red = extract_polygon_edges(lights.polygons), as_contiguous_array(lights.red[:, 0], np.bool_)
    leaders = LeaderCandidates(
        compute_object_boxes(obstacles), light_edges, *find_blocking_lights(light_edges, is_red, ego_box)
    )

    headings = np.unwrap(as_contiguous_array(centerline[:, HEADING]))
    left_normals = np.column_stack([-np.sin(headings), np.cos(headings)])
    paths = [create_indexed_polyline(centerline[:, :2] + offset * left_normals) for offset in LATERAL_OFFSETS_M]
    target_speeds = as_contiguous_array(SPEED_LIMIT_FRACTIONS[:, None] * speed_limits)
    initial_state = float(world.ego[X]), float(world.ego[Y]), float(world.ego[SPEED])
    proposals = np.concatenate(
        [simulate_idm(path, headings, target_speeds, initial_state, leaders, ego_box, vehicle.center) for path in paths]
    )

    constant_lights = replace(lights, red=np.repeat(is_red[:, None], STATE_COUNT, axis=1))
    predicted_world = World(world.ego, obstacles, world.road, constant_lights, centerline)
    scores = score_states(simulate_pdm_tracking(proposals, world.ego, vehicle), predicted_world, settings).score
    return PdmClosedPlan(proposals, scores, int(np.argmax(scores)))


def _predict_obstacles(world: World, vehicle: VehicleSettings) -> Obstacles:
    """Predict the nearest objects that are not in contact. Agents keep their speed along their heading."""
    obstacles = world.obstacles
    distances = np.hypot(*(obstacles.pose[:, 0, :2] - advance_poses(world.ego, vehicle.center)[:2]).T)
    order = np.argsort(distances, kind="stable")
    order = order[(obstacles.valid[:, 0] & (distances <= OBJECT_RANGE_M))[order]]
    groups = np.minimum(obstacles.kind[order], int(Kind.CONE))
    indices = np.concatenate([order[groups == int(group)][:count] for group, count in MAX_OBJECT_COUNTS.items()])
    indices = indices[~find_initial_contacts(world, vehicle)[indices]]

    object_types, pose = obstacles.kind[indices], obstacles.pose[indices, 0]
    velocity = obstacles.velocity[indices, 0] * (object_types[:, None] < int(Kind.CONE))
    direction = np.column_stack([np.cos(pose[:, HEADING]), np.sin(pose[:, HEADING])])
    signed_speed = np.hypot(*velocity.T) * np.where((velocity * direction).sum(axis=1) > 0, 1.0, -1.0)
    velocity = signed_speed[:, None] * direction
    times = np.arange(STATE_COUNT) // LEADER_UPDATE_STEPS * LEADER_UPDATE_STEPS * STEP_S  # held between updates
    poses = np.repeat(pose[:, None], STATE_COUNT, axis=1)
    poses[..., :2] += velocity[:, None] * times[:, None]
    velocities, valid = np.repeat(velocity[:, None], STATE_COUNT, axis=1), np.ones(poses.shape[:2], bool)
    return Obstacles(obstacles.id[indices], object_types, obstacles.size[indices], poses, velocities, valid)
