"""Scores a trajectory vocabulary in every scene of a directory, with one result file per scene.

Each file is written atomically and records a digest of its scene, so a repeated run continues where the last stopped.
"""

import csv
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.parallel import map_parallel
from goalflow_ros.common.safe_output import HIDDEN_PREFIX, OutputFile, compute_sha256, has_signature
from goalflow_ros.common.state import Floats
from goalflow_ros.config import Settings
from goalflow_ros.navsim.cache_file import load_metric_cache
from goalflow_ros.navsim.conversion import world_from_metric_cache
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scene import World
from goalflow_ros.scoring.batch import score_trajectories
from goalflow_ros.scoring.inputs import TrajectoryArray
from goalflow_ros.scoring.pdm_scorer import METRICS, NavsimVersion, Scores

COMMAND: Final = "score"
METRIC_CACHE_FILE: Final = "metric_cache.pkl"
RUN_FILE: Final = "run.json"
SUMMARY_FILE: Final = "summary.csv"
RESULT_FORMAT: Final = "goalflow-scores-1"
SUMMARY_COLUMNS: Final = ("scene", *METRICS, "score", "best_score", "best_index", "error")


@dataclass(frozen=True)
class LabelingConfig:
    vocabulary_path: Path
    output_directory: Path
    settings: Settings
    pose_interval_s: float | None = None
    version: NavsimVersion | None = None
    benchmark: bool = False
    human_filter: bool = False  # with the human trajectory of a metric cache
    human_index: int | None = None  # the human filter with this plan of a scene file


@dataclass(frozen=True)
class SceneResult:
    name: str
    summary: dict[str, Any] = field(default_factory=dict)  # by the names in SUMMARY_COLUMNS
    is_resumed: bool = False
    error: str | None = None


def find_scenes(path: Path) -> dict[str, Path]:
    """Return the scene files and metric caches at or below `path`, by file stem or NAVSIM token."""
    if not path.exists():
        raise GoalflowError(f"{path} does not exist")
    scenes: dict[str, Path] = {}
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        is_staged = any(part.startswith(HIDDEN_PREFIX) for part in file.parts)
        if (file.name == METRIC_CACHE_FILE or file.suffix == ".npz") and not is_staged:
            name = file.absolute().parent.name if file.name == METRIC_CACHE_FILE else file.stem
            if scenes.setdefault(name, file) != file:
                raise GoalflowError(f"{scenes[name]} and {file} have the same scene name '{name}'; rename one")
    if not scenes:
        raise GoalflowError(f"{path} has no scene files (*.npz) and no metric caches ({METRIC_CACHE_FILE})")
    return scenes


def prepare_output_directory(config: LabelingConfig, scenes_path: Path) -> None:
    """Validate the vocabulary and record the run. A directory never mixes results of different runs."""
    directory = config.output_directory
    if directory.resolve().is_relative_to(scenes_path.resolve()):
        raise GoalflowError(f"the output directory {directory} is inside the input {scenes_path}; choose another")
    if directory.exists() and not directory.is_dir():
        raise GoalflowError(f"the output directory {directory} is a file")
    run, run_path = _describe_run(config), directory / RUN_FILE
    _get_summary_file(directory).check_writable()
    if _is_run_file(run_path) and any(map(_read_meta, directory.glob("*.npz"))):
        stored_run = json.loads(run_path.read_bytes())
        if keys := [key for key in run if stored_run.get(key) != run[key]]:
            raise GoalflowError(
                f"{directory} has results that were computed with a different {', '.join(keys)} (see {run_path}); "
                "choose another output directory"
            )
    OutputFile(run_path, COMMAND, _is_run_file).write_bytes(json.dumps(run, indent=2).encode() + b"\n")


def label_scenes(
    config: LabelingConfig, scenes: dict[str, Path], worker_count: int, ray_address: str | None
) -> Iterator[SceneResult]:
    """Yield one result per scene, after `prepare_output_directory`. A failed scene does not stop the others."""
    jobs, run = list(scenes.items()), json.loads((config.output_directory / RUN_FILE).read_bytes())
    if ray_address is None:  # compiles the kernels once, not in every worker
        yield _label_scene(config, run, worker_count, jobs.pop(0))
    thread_count = 1 if ray_address else max(worker_count // max(len(jobs), 1), 1)
    yield from map_parallel(partial(_label_scene, config, run, thread_count), jobs, worker_count, ray_address)


def write_summary(directory: Path, results: list[SceneResult]) -> None:
    """Write a row for each of `results`, and for each other result file in `directory`."""
    names = {result.name for result in results}
    other_paths = (path for path in directory.glob("*.npz") if path.stem not in names)
    earlier_results = [SceneResult(path.stem, meta["summary"]) for path in other_paths if (meta := _read_meta(path))]
    results = sorted(results + earlier_results, key=lambda result: result.name)
    text = io.StringIO()
    writer = csv.DictWriter(text, SUMMARY_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({"scene": result.name, **result.summary, "error": result.error} for result in results)
    _get_summary_file(directory).write_bytes(text.getvalue().encode())


def _get_summary_file(directory: Path) -> OutputFile:
    return OutputFile(directory / SUMMARY_FILE, COMMAND, lambda path: has_signature(path, ",".join(SUMMARY_COLUMNS)))


def _is_run_file(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes())["format"] == RESULT_FORMAT)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return False


def _describe_run(config: LabelingConfig) -> dict[str, Any]:
    """Return all that the results depend on, apart from the scenes."""
    name = f"the vocabulary {config.vocabulary_path}"
    vocabulary = TrajectoryArray(_load_vocabulary(config.vocabulary_path), config.pose_interval_s, name)
    if vocabulary.count == 0:
        raise GoalflowError(f"{name} has no trajectories")
    return {
        "format": RESULT_FORMAT,
        "vocabulary_sha256": compute_sha256(config.vocabulary_path),
        "pose_interval_s": vocabulary.pose_interval_s,
        **{key: getattr(config, key) for key in ("version", "benchmark", "human_filter", "human_index")},
        "settings": config.settings.model_dump(mode="json", include={"pdm", "vehicle"}),
    }


def _load_vocabulary(path: Path) -> Floats:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise GoalflowError(f"the vocabulary {path} is not a .npy file of numbers: {error}") from None


def _label_scene(config: LabelingConfig, run: dict[str, Any], thread_count: int, job: tuple[str, Path]) -> SceneResult:
    name, scene_path = job
    output = OutputFile(
        config.output_directory / f"{name}.npz", COMMAND, lambda path: bool(_read_meta(path)), [scene_path]
    )
    origin = {"run": run, "scene_path": str(scene_path.resolve())}
    try:
        source = {"run": run, "scene_sha256": compute_sha256(scene_path)}
        if (meta := _read_meta(output.path)) and all(meta.get(key) == value for key, value in source.items()):
            return SceneResult(name, meta["summary"], is_resumed=True)
        if meta and any(meta.get(key) != value for key, value in origin.items()):
            raise GoalflowError(
                f"{output.path} is the result of another run or of the scene {meta.get('scene_path')}, so it is not "
                "replaced; choose another output directory"
            )
        scores = _score_scene(config, scene_path, thread_count)
    except (GoalflowError, OSError) as error:
        return SceneResult(name, error=str(error))
    result = SceneResult(name, _summarize_scores(scores))
    columns = {key: column for key, column in vars(scores).items() if column is not None}
    content = io.BytesIO()
    np.savez_compressed(content, meta=json.dumps(source | origin | {"summary": result.summary}), **columns)
    try:
        output.write_bytes(content.getvalue())  # an OSError, such as a full disk, stops the run
    except GoalflowError as error:
        return replace(result, error=str(error))
    return result


def _score_scene(config: LabelingConfig, path: Path, thread_count: int) -> Scores:
    world: World
    previous = human_trajectory = None
    if path.name == METRIC_CACHE_FILE:
        if config.human_index is not None:
            raise GoalflowError(f"{path} is a metric cache and has no plans; use --human-filter instead of --human")
        world = world_from_metric_cache(load_metric_cache(path))
        if config.human_filter and world.version == "v1":
            raise GoalflowError(f"{path} is from NAVSIM v1, which has no human filter; omit --human-filter")
        human_trajectory = world.human_trajectory if config.human_filter else None
    else:
        scene = load_scene(path)
        if config.human_filter:
            raise GoalflowError(f"{path} is a scene file and has no human trajectory; use --human INDEX")
        if config.human_index is not None:
            if config.human_index >= len(scene.plans):
                raise GoalflowError(f"--human is {config.human_index}, but {path} has {len(scene.plans)} plans")
            human_trajectory = scene.plans[config.human_index]
        world = scene.world
        previous = None if config.version == "v1" else scene.simulate_previous_plan(config.settings.vehicle)
    return score_trajectories(
        _load_vocabulary(config.vocabulary_path),
        world,
        config.settings,
        pose_interval_s=config.pose_interval_s,
        version=config.version,
        benchmark=config.benchmark,
        human_trajectory=human_trajectory,
        previous=previous,
        workers=thread_count,
    )


def _summarize_scores(scores: Scores) -> dict[str, Any]:
    means = {
        name: float(column.mean()) for name in (*METRICS, "score") if (column := getattr(scores, name)) is not None
    }
    return means | {"best_score": float(scores.score.max()), "best_index": int(scores.score.argmax())}


def _read_meta(path: Path) -> dict[str, Any]:
    """Return the metadata of a result file; empty if `path` is missing or is any other file."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("meta.npy") as file:
            meta = json.loads(str(np.lib.format.read_array(file, allow_pickle=False)))
        return meta if meta["run"]["format"] == RESULT_FORMAT else {}
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile):
        return {}
