"""Paired comparison of two evaluations of the same episodes."""

from collections import Counter
from typing import Any, Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.evaluation.resampling import SceneBootstrap
from goalflow_ros.evaluation.statistics import (
    EPISODE_COUNT_KEYS,
    EVENT_COUNT_KEYS,
    EpisodeRecord,
    format_episode_name,
    group_results,
)

MEAN_KEYS: Final = ("progress", "score")
MIN_SCENE_COUNT: Final = 2  # resampling one scene gives an interval of zero width


def compare_results(results: list[EpisodeRecord], baseline_results: list[EpisodeRecord]) -> dict[str, Any]:
    """Return `results` minus `baseline_results` on the episodes that both contain, in total and for each group."""
    baseline_by_name, results_by_name = _index_by_name(baseline_results), _index_by_name(results)
    paired_results = [result for name, result in results_by_name.items() if name in baseline_by_name]
    require_common_scenes(_get_scene_names(paired_results), _get_scene_names(baseline_results))
    return _compute_differences(paired_results, baseline_by_name) | {
        "unpaired_episodes": len(results) + len(baseline_results) - 2 * len(paired_results),
        "groups": {
            name: _compute_differences(group, baseline_by_name)
            for name, group in group_results(paired_results).items()
            if len(_get_scene_names(group)) >= MIN_SCENE_COUNT
        },
    }


def require_common_scenes(scene_names: set[str], baseline_scene_names: set[str]) -> None:
    if (count := len(scene_names & baseline_scene_names)) < MIN_SCENE_COUNT:
        raise GoalflowError(f"--against requires at least {MIN_SCENE_COUNT} common scenes, but there are {count}")


def _compute_differences(results: list[EpisodeRecord], baseline_by_name: dict[str, EpisodeRecord]) -> dict[str, Any]:
    pairs = [(result, baseline_by_name[format_episode_name(result)]) for result in results]
    bootstrap, metrics = SceneBootstrap([result["scene"] for result in results]), {}
    for name in (*EPISODE_COUNT_KEYS, *EVENT_COUNT_KEYS, *MEAN_KEYS):
        values = np.array([[result[EPISODE_COUNT_KEYS.get(name, name)] for result in pair] for pair in pairs], float)
        if name in EPISODE_COUNT_KEYS:
            values = (values != 0).astype(float)
        differences = values[:, 0] - values[:, 1]
        if name in MEAN_KEYS:
            (value, baseline), interval = values.mean(axis=0).tolist(), bootstrap.compute_mean_interval(differences)
        else:
            value, baseline = values.sum(axis=0).astype(int).tolist()
            interval = bootstrap.compute_total_interval(differences)
        metrics[name] = {
            "value": value,
            "baseline": baseline,
            "difference": value - baseline,
            "interval": interval,
            "p_value": bootstrap.compute_p_value(differences),
        }
    return {"episodes": len(pairs), "scenes": bootstrap.scene_count, "metrics": metrics}


def _index_by_name(results: list[EpisodeRecord]) -> dict[str, EpisodeRecord]:
    names = [format_episode_name(result) for result in results]
    for name, count in Counter(names).items():
        if count > 1:
            raise GoalflowError(f"{count} episodes have the name {name!r}, so they cannot be paired")
    return dict(zip(names, results, strict=True))


def _get_scene_names(results: list[EpisodeRecord]) -> set[str]:
    return {result["scene"] for result in results}
