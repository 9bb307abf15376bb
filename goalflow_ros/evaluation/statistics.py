"""Aggregates episode results into counts and means with 95% confidence intervals."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from goalflow_ros.evaluation.resampling import MIN_WEIGHT, SceneBootstrap
from goalflow_ros.evaluation.splits import compute_split

EpisodeRecord = dict[str, Any]

# Summary key -> result key. The summary counts the episodes in which the result's value is nonzero.
EPISODE_COUNT_KEYS = {
    "successes": "success",
    "at_fault_collisions": "at_fault_collisions",
    "off_road": "off_road",
    "red_lights": "red_lights",
    "stop_signs": "stop_signs",
}
EVENT_COUNT_KEYS = ("contacts", "vulnerable_contacts", "needless_brakes")  # summed over the episodes


def aggregate_results(results: list[EpisodeRecord]) -> dict[str, Any]:
    """Return the summary of `results`, the summary of each of their groups, and the records without animations."""
    return _summarize_results(results) | {
        "groups": {name: _summarize_results(group) for name, group in group_results(results).items()},
        "details": [{key: value for key, value in result.items() if key != "animation"} for result in results],
    }


def group_results(results: list[EpisodeRecord]) -> dict[str, list[EpisodeRecord]]:
    """Return the records by split or by scenario type. The result is empty unless there are several groups."""
    groups = defaultdict(list)
    for result in results:
        if result["seed"] is None:
            groups[compute_split(result["scene"])].append(result)
        elif scenario_type := result.get("scenario_type"):
            groups[scenario_type].append(result)
    return dict(sorted(groups.items())) if len(groups) > 1 else {}


def format_episode_name(result: EpisodeRecord) -> str:
    return result["scene"] + ("" if result.get("ego_track") is None else f", track {result['ego_track']}")


def describe_failure(result: EpisodeRecord) -> str:
    impact_speed = result.get("impact_speed")
    conditions = {
        "collided": result["at_fault_collisions"],
        f"made contact at {impact_speed or 0:.1f} m/s": impact_speed is not None,
        "left the road": result["off_road"],
        "ran a red light": result["red_lights"],
        "ran a stop sign": result["stop_signs"],
        f"did not reach the goal (progress {result['progress']:.2f})": not result["reached_goal"],
    }
    return ", ".join(description for description, is_met in conditions.items() if is_met)


def _summarize_results(results: list[EpisodeRecord]) -> dict[str, Any]:
    """Episode counts have Wilson score intervals, and all other values percentile bootstrap intervals over scenes."""
    bootstrap, intervals = SceneBootstrap([result["scene"] for result in results]), {}
    summary: dict[str, Any] = {
        "episodes": len(results),
        "scenes": bootstrap.scene_count,
        "distance": sum(result["distance"] for result in results),
    }
    for name, flags in _collect_episode_flags(results).items():
        summary[name], intervals[name] = sum(flags), bootstrap.compute_count_interval(flags)
    for name in EVENT_COUNT_KEYS:
        event_counts = [result[name] for result in results]
        summary[name], intervals[name] = sum(event_counts), bootstrap.compute_total_interval(event_counts)
    for name, (values, weights) in _collect_weighted_values(results).items():
        summary[name] = float(np.dot(values, weights) / max(sum(weights), MIN_WEIGHT))
        intervals[name] = bootstrap.compute_mean_interval(values, weights)
    source_counts: Counter[str] = sum((Counter(result["sources"]) for result in results), Counter())
    return summary | {"sources": dict(source_counts), "intervals": intervals}


def _collect_episode_flags(results: list[EpisodeRecord]) -> dict[str, list[bool]]:
    flags = {name: [bool(result[key]) for result in results] for name, key in EPISODE_COUNT_KEYS.items()}
    # Only the episodes in generated towns end at their destination.
    if all(result["seed"] is not None and not result.get("scenario_type") for result in results):
        flags["stops_within_1_m"] = [result["reached_goal"] and result["goal_error"] <= 1 for result in results]
    return flags


def _collect_weighted_values(results: list[EpisodeRecord]) -> dict[str, tuple[list[float], list[float]]]:
    """Return the per-episode values and weights of each metric that is reported as a mean."""
    weights_by_name: dict[str, list[float]] = {
        "progress": [1] * len(results),
        "score": [1] * len(results),
        "network_share": [sum(result["sources"].values()) for result in results],
        "two_frame_comfort": [result["duration"] for result in results],
    }
    columns = {name: ([result[name] for result in results], weights) for name, weights in weights_by_name.items()}
    open_loop_scores = [result.get("open_loop", []) for result in results]
    if any(open_loop_scores):
        means = [float(np.mean(scores or 0)) for scores in open_loop_scores]
        columns["open_loop_epdms"] = means, [len(scores) for scores in open_loop_scores]
    return columns
