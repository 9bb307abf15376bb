"""The configuration of a training round, and the on-disk cache of its samples."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Final

from torch import distributed

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.parallel import map_parallel
from goalflow_ros.common.safe_output import stage_file
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import iterate_settings
from goalflow_ros.simulation.generated_scenario import FIRST_TRAINING_SEED
from goalflow_ros.training.config import TrainingConfig
from goalflow_ros.training.data.bag_labeling import collect_bag_samples, get_bag_samples_path
from goalflow_ros.training.data.dagger import collect_episode, get_episode_path
from goalflow_ros.training.data.lane_collection import collect_lane_samples, get_lane_sample_path
from goalflow_ros.training.process_group import get_rank

ProgressReporter = Callable[[Iterable[Any], str, int], Iterable[Any]]  # wraps items, given a description and a count

SETTINGS_FILE: Final = "settings.json"
CACHED_SETTINGS: Final = {"vehicle", "world", "speed_limit"}  # the top-level settings that the samples depend on
IGNORED_SETTINGS: Final = {"world.memory", "world.show_grid"}  # may differ from those of the cached episodes


def prepare_dataset(config: TrainingConfig, settings: Settings, report_progress: ProgressReporter) -> list[Path]:
    """Return the sample files of the episodes and the bags. Rank 0 generates those that are not cached."""
    directory, mappings = config.data_directory, config.topic_mappings
    directory.mkdir(parents=True, exist_ok=True)
    seeds = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + config.episode_count)
    get_seed_path = get_lane_sample_path if config.train_lanes else get_episode_path
    bag_paths = {bag: get_bag_samples_path(directory, bag, mappings, settings) for bag in config.bags}
    episode_paths = {seed: get_seed_path(directory, seed) for seed in seeds}
    if not bag_paths and not episode_paths:
        raise GoalflowError("there is no training data; pass --episodes above 0, or --bags")

    def label_bag(bag: Path) -> None:
        collect_bag_samples(bag, directory, mappings, settings)

    def generate_missing(generate: Callable[[Any], None], paths: dict[Any, Path], description: str) -> None:
        if missing := [source for source, path in paths.items() if not path.exists()]:
            results = map_parallel(generate, missing, config.worker_count, config.ray_address)
            list(report_progress(results, description, len(missing)))

    if get_rank() == 0:
        if episode_paths:
            _check_cached_settings(directory, settings)
        generate_missing(label_bag, bag_paths, "Reading bags")
        generate_missing(partial(_collect_seed, config, settings), episode_paths, "Driving")
    if distributed.is_initialized():
        distributed.barrier()
    return [*episode_paths.values(), *bag_paths.values()]


def _collect_seed(config: TrainingConfig, settings: Settings, seed: int) -> None:
    if config.train_lanes:
        collect_lane_samples(seed, config.data_directory, settings)
    else:
        collect_episode(seed, config.data_directory, settings, config.initial_model)


def _check_cached_settings(data_directory: Path, settings: Settings) -> None:
    """Raise `GoalflowError` if the cache was generated with other settings. Keys that it lacks are not compared."""
    path = data_directory / SETTINGS_FILE
    if not path.exists():
        with stage_file(path) as staged_path:
            staged_path.write_text(json.dumps(settings.model_dump(include=CACHED_SETTINGS)))
    try:
        cached_values = json.loads(path.read_bytes())
        for key, value, _ in iterate_settings(settings):
            group, _separator, field = key.partition(".")
            if group in CACHED_SETTINGS and key not in IGNORED_SETTINGS:
                cached_value = cached_values[group].get(field, value) if field else cached_values[group]
                if cached_value != value:
                    raise GoalflowError(
                        f"the episodes in {data_directory} were generated with {key}={cached_value}, "
                        f"but the current value is {value}; pass another --data"
                    )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise GoalflowError(f"{path} was not written by `goalflow train`; pass another --data") from None
