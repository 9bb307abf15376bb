"""The PDM score of any number of trajectories in one scene, in bounded memory and on several threads."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, Final, get_args

import numpy as np

from goalflow_ros.common.arrays import as_float_array
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STATE_COUNT, STEP_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.scene import Obstacles, World
from goalflow_ros.scoring.context import (
    RoadIndex,
    SceneGeometry,
    compute_ego_footprints,
    create_road_index,
    find_initial_contacts,
)
from goalflow_ros.scoring.inputs import TrajectoryArray, check_world, convert_previous_rollout
from goalflow_ros.scoring.navsim_world import NavsimWorld
from goalflow_ros.scoring.pdm_closed import plan_pdm_closed
from goalflow_ros.scoring.pdm_scorer import (
    MULTIPLIERS,
    MetricCalculator,
    MetricValues,
    NavsimVersion,
    PreviousRollout,
    Scores,
    count_projection_steps,
    create_scores,
    normalize_progress,
)
from goalflow_ros.scoring.pdm_simulator import compute_pose_sampling, resample_trajectories, simulate_rollouts

# Trajectories per task. Smaller tasks hold the GIL for a larger fraction of their time; larger ones miss the CPU cache.
MIN_CHUNK_SIZE: Final = 192
MAX_CHUNK_SIZE: Final = 480
SHARED_INDEX_MARGIN_M: Final = 25.0  # around the trajectories, for the footprint and the tracking error
SHARED_INDEX_CELL_COUNT: Final = 1 << 16
HUMAN_FILTER_METRICS: Final = (*MULTIPLIERS, "ttc", "lk")  # NAVSIM's human always has 1 in EP and HC


def score_trajectories(
    trajectories: Any,
    world: World,
    settings: Settings | None = None,
    *,
    pose_interval_s: float | None = None,
    version: NavsimVersion | None = None,
    benchmark: bool = False,
    human_trajectory: Any = None,
    previous: tuple[Any, float] | None = None,
    workers: int | None = None,
) -> Scores:
    """Simulate `trajectories` in `world` and return their PDM scores, as NumPy arrays (N,).

    Args:
        trajectories: An array or torch tensor (N, P, 3) of rear axle x, y and heading, relative to the present rear
            axle. The first pose is at `pose_interval_s`, not at time 0.
        world: From `load_scene` or `goalflow_ros.navsim.world_from_metric_cache`.
        settings: Only the groups `vehicle` and `pdm` are read. The defaults are NAVSIM's.
        pose_interval_s: The default is 4 s / P.
        version: "v2" for the EPDMS, "v1" for the PDMS. The default is that of the metric cache, or else "v2".
        benchmark: Score each trajectory as NAVSIM's benchmark does: progress is relative to PDM-Closed, and version 2
            removes objects that are in contact at time 0. Otherwise progress is relative to the best trajectory.
        human_trajectory: Poses (P, 3) that span 4 s, for the human penalty filter of version 2. A metric in which
            they score 0 becomes 1 for every trajectory.
        previous: The previous frame's rollout (41, 11) and its age in s, for two-frame extended comfort.
        workers: The number of threads. The default is one per available core, or 1 in a DataLoader worker.

    Raises:
        GoalflowError: An argument has the wrong shape, is not finite or does not fit `version`.
    """
    settings = _get_default_settings() if settings is None else settings
    check_world(world)
    version, thread_count = _resolve_version(world, version), resolve_worker_count(workers)
    if version == "v1" and not (human_trajectory is None and previous is None):
        raise GoalflowError(
            "version v1 has no human filter and no extended comfort; omit human_trajectory and previous"
        )
    batch = TrajectoryArray(trajectories, pose_interval_s)
    human = None if human_trajectory is None else _convert_human_trajectory(human_trajectory)
    previous = None if previous is None else convert_previous_rollout(previous)

    obstacles = _select_obstacles(world, settings, version, benchmark)
    scorer = _ChunkScorer(replace(world, obstacles=obstacles), settings, version, _create_shared_index(world, batch))
    baseline = scorer.evaluate_reference(_get_pdm_closed_poses(world, settings)[None]) if benchmark else None
    values = scorer.evaluate_trajectories(batch, previous, thread_count)
    values["ep"] = normalize_progress(values, settings.pdm, version, baseline)
    if human is not None:
        human_values = scorer.evaluate_trajectories(human)
        for name in HUMAN_FILTER_METRICS:
            if human_values[name] is not None and human_values[name][0] == 0:
                values[name] = np.ones(batch.count)
    return create_scores(values, settings.pdm, version)


class _ChunkScorer:
    """Simulates and evaluates trajectories in chunks. The kernels release the GIL."""

    def __init__(self, world: World, settings: Settings, version: NavsimVersion, road_index: RoadIndex | None) -> None:
        self._ego, self._vehicle = world.ego, settings.vehicle
        self._start_time_us = world.start_time_us if isinstance(world, NavsimWorld) else 0
        self._geometry = SceneGeometry(world, road_index)
        self._calculator = MetricCalculator(world, settings.pdm, version, is_route_known=isinstance(world, NavsimWorld))

    def evaluate_reference(self, reference: Floats, previous: PreviousRollout | None = None) -> MetricValues:
        """`reference` (N, 41, 3) is in the world frame."""
        states, directions = simulate_rollouts(reference, self._ego, self._vehicle)
        context = self._geometry.create_context(states, compute_ego_footprints(states, self._vehicle, directions))
        return self._calculator.compute_metrics(context, previous)

    def evaluate_trajectories(
        self, batch: TrajectoryArray, previous: PreviousRollout | None = None, thread_count: int = 1
    ) -> MetricValues:
        sampling = compute_pose_sampling(batch.pose_count, batch.pose_interval_s, self._start_time_us)
        chunk_size = _compute_chunk_size(batch.count, thread_count)

        def evaluate_chunk(start: int) -> MetricValues:
            reference = resample_trajectories(batch.get_slice(start, chunk_size), self._ego, sampling)
            return self.evaluate_reference(reference, previous)

        starts = range(0, max(batch.count, 1), chunk_size)
        if min(thread_count, len(starts)) == 1:
            chunks = [evaluate_chunk(start) for start in starts]
        else:
            with ThreadPoolExecutor(thread_count) as executor:  # no thread outlives the call, so fork is safe
                chunks = list(executor.map(evaluate_chunk, starts))
        return {
            name: None if column is None else np.concatenate([chunk[name] for chunk in chunks])
            for name, column in chunks[0].items()
        }


def _compute_chunk_size(trajectory_count: int, thread_count: int) -> int:
    """Return a size that gives each thread the same number of chunks."""
    chunks_per_thread = trajectory_count // (MAX_CHUNK_SIZE * thread_count) + 1
    return max(math.ceil(trajectory_count / (chunks_per_thread * thread_count)), MIN_CHUNK_SIZE)


@cache
def _get_default_settings() -> Settings:
    return Settings()


def _resolve_version(world: World, version: NavsimVersion | None) -> NavsimVersion:
    if version not in (None, *get_args(NavsimVersion)):
        raise GoalflowError(f"version is {version!r}; it must be 'v1' (PDMS) or 'v2' (EPDMS)")
    if not isinstance(world, NavsimWorld):
        return version or "v2"
    if version not in (None, world.version):
        missing = "objects from 4 s to 5 s" if version == "v1" else "traffic lights or history"
        raise GoalflowError(f"version is {version}, but a NAVSIM {world.version} metric cache has no {missing}")
    return world.version


def resolve_worker_count(workers: int | None) -> int:
    """Return `workers`, or for None the number of cores that this process should use."""
    if workers is not None:
        if not isinstance(workers, int | np.integer) or workers < 1:
            raise GoalflowError(f"workers is {workers!r}; it must be a positive integer, or None for all cores")
        return int(workers)
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if get_worker_info is not None and get_worker_info() is not None:
        return 1  # the DataLoader already runs one process per core
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _convert_human_trajectory(human_trajectory: Any) -> TrajectoryArray:
    poses = as_float_array(human_trajectory, "human_trajectory")
    if poses.ndim != 2:
        raise GoalflowError(f"human_trajectory must have the shape (poses, 3), not {poses.shape}")
    return TrajectoryArray(poses[None], None, "human_trajectory")


def _select_obstacles(world: World, settings: Settings, version: NavsimVersion, benchmark: bool) -> Obstacles:
    obstacles = world.obstacles
    if version == "v1":
        if isinstance(world, NavsimWorld) and np.array_equal(obstacles.id, world.later_obstacles.id):
            obstacles = _append_steps(obstacles, world.later_obstacles)
        return _extrapolate_obstacles(obstacles, STATE_COUNT + count_projection_steps(settings.pdm))
    if benchmark and (not isinstance(world, NavsimWorld) or world.removes_initial_contacts):
        return replace(obstacles, valid=obstacles.valid & ~find_initial_contacts(world, settings.vehicle)[:, None])
    return obstacles


def _append_steps(obstacles: Obstacles, later_obstacles: Obstacles) -> Obstacles:
    earlier, later = vars(obstacles), vars(later_obstacles)
    return replace(
        obstacles, **{name: np.hstack([earlier[name], later[name]]) for name in ("pose", "velocity", "valid")}
    )


def _extrapolate_obstacles(obstacles: Obstacles, step_count: int) -> Obstacles:
    """Extend `obstacles` to `step_count` steps, at the velocity of their last step."""
    steps = np.arange(step_count)
    source_steps = np.minimum(steps, obstacles.valid.shape[1] - 1)
    pose, velocity = obstacles.pose[:, source_steps].astype(float), obstacles.velocity[:, source_steps]
    pose[..., :2] += velocity * ((steps - source_steps) * STEP_S)[:, None]
    return replace(obstacles, pose=pose, velocity=velocity, valid=obstacles.valid[:, source_steps])


def _get_pdm_closed_poses(world: World, settings: Settings) -> Floats:
    if isinstance(world, NavsimWorld):
        return world.pdm_closed_poses
    plan = plan_pdm_closed(world, settings)
    return plan.proposals[plan.best_index]


def _create_shared_index(world: World, batch: TrajectoryArray) -> RoadIndex | None:
    """Index the map once for all chunks, around the bounding box of the trajectories."""
    if world.road is None or batch.count <= MIN_CHUNK_SIZE:
        return None
    (min_x, min_y), (max_x, max_y) = batch.min_xy, batch.max_xy
    corners = to_parent_frame(np.array([[min_x, min_y], [min_x, max_y], [max_x, min_y], [max_x, max_y]]), world.ego)
    min_x, min_y = (corners.min(axis=0) - SHARED_INDEX_MARGIN_M).tolist()
    max_x, max_y = (corners.max(axis=0) + SHARED_INDEX_MARGIN_M).tolist()
    return create_road_index(world.road, (min_x, min_y, max_x, max_y), SHARED_INDEX_CELL_COUNT)
