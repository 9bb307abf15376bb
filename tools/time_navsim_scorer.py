"""Times `score_trajectories` and NAVSIM's batched scorer on the same metric cache, and compares their scores.

    PYTHONPATH=test/support python tools/time_navsim_scorer.py SCENE.npz

NAVSIM must be importable as test/support/navsim_caches.py describes.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from navsim_caches import create_metric_cache, create_trajectory, import_navsim

import goalflow_ros.common.thread_limits  # noqa: F401
from goalflow_ros.common.state import Floats
from goalflow_ros.navsim import world_from_metric_cache
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scoring.batch import resolve_worker_count, score_trajectories


def create_distinct_trajectories(plans: Floats, count: int) -> Floats:
    """Repeat `plans`, each copy with its own random scale factors for x, y and heading."""
    return plans[np.arange(count) % len(plans)] * np.random.default_rng(0).normal(1, 0.1, (count, 1, 3))


def measure_durations(function: Callable[[], Any], repeat_count: int = 1) -> tuple[Any, Floats]:
    """Return the result of `function`, and its median wall time and CPU time in s."""
    durations = []
    for _ in range(repeat_count):
        start_s, cpu_start_s = time.perf_counter(), time.process_time()
        result = function()
        durations.append((time.perf_counter() - start_s, time.process_time() - cpu_start_s))
    return result, np.array([statistics.median(column) for column in zip(*durations, strict=True)])


def score_with_navsim(cache: Any, trajectories: Floats) -> tuple[Floats, Floats, Floats]:
    """Return NAVSIM's scores, and the durations of its resampling and of its simulation and scoring."""
    navsim, ego = import_navsim(), cache.ego_state

    def resample_trajectories() -> Floats:
        interpolated = (navsim.transform_trajectory(create_trajectory(poses), ego) for poses in trajectories)
        return np.array(
            [navsim.get_trajectory_as_array(item, navsim.sampling, ego.time_point) for item in interpolated]
        )

    def score_reference() -> Floats:
        states = navsim.PDMSimulator(navsim.sampling).simulate_proposals(reference, ego)
        inputs = states, cache.observation, cache.centerline, cache.route_lane_ids, cache.drivable_area_map
        scorer = navsim.PDMScorer(navsim.sampling)
        if not navsim.is_v2:
            return scorer.score_proposals(*inputs)
        rows = scorer.score_proposals(*inputs, human_past_trajectory=cache.past_human_trajectory)
        return np.array([row["pdm_score"][0] for row in rows])

    reference, resampling_s = measure_durations(resample_trajectories)
    scores, scoring_s = measure_durations(score_reference)
    return scores, resampling_s, scoring_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path, help="a scene file with NAVSIM's stored results")
    parser.add_argument("--count", type=int, default=8192, help="trajectories")
    parser.add_argument("--navsim-count", type=int, help="time NAVSIM on only this many, and scale its time")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    scene, count, navsim_count = load_scene(arguments.scene), arguments.count, arguments.navsim_count or arguments.count
    with np.load(arguments.scene) as golden:
        cache = create_metric_cache(scene, golden["closed_poses"])

    def time_goalflow(trajectory_count: int, workers: int, repeat_count: int) -> tuple[Any, Floats]:
        trajectories = create_distinct_trajectories(scene.plans, trajectory_count)
        return measure_durations(
            lambda: score_trajectories(trajectories, world_from_metric_cache(cache), workers=workers), repeat_count
        )

    scores, _ = time_goalflow(navsim_count, 1, 1)  # also the warm-up
    expected, resampling_s, scoring_s = score_with_navsim(
        cache, create_distinct_trajectories(scene.plans, navsim_count)
    )
    total_s, scoring_s = (resampling_s + scoring_s) * count / navsim_count, scoring_s * count / navsim_count
    print(f"largest score difference over {navsim_count} trajectories: {np.abs(scores.score - expected).max():.1e}")
    print(f"NAVSIM: {total_s[0]:.1f} s ({total_s[1]:.1f} s CPU), {scoring_s[0]:.1f} s without resampling")
    for workers in sorted({1, resolve_worker_count(None)}):
        duration_s, tenfold_s = time_goalflow(count, workers, 15)[1], time_goalflow(10 * count, workers, 5)[1]
        print(f"goalflow_ros on {workers} threads, with conversion:")
        print(f"  {1e3 * duration_s[0]:.1f} ms ({1e3 * duration_s[1]:.1f} ms CPU)")
        speedup, scoring_speedup = total_s[0] / duration_s[0], scoring_s[0] / duration_s[0]
        print(f"  speedup {speedup:.0f}, or {scoring_speedup:.0f} without NAVSIM's resampling")
        wall_ratio, cpu_ratio = tenfold_s / duration_s
        print(f"  10 times the trajectories take {wall_ratio:.1f} times as long ({cpu_ratio:.1f} in CPU time)")


if __name__ == "__main__":
    main()
