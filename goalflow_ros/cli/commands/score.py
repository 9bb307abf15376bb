import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from goalflow_ros.cli.common import (
    ConfigOption,
    JsonOption,
    RayOption,
    SetOption,
    print_result,
    read_settings,
    track_progress,
)
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import OutputFile

if TYPE_CHECKING:
    from goalflow_ros.config import Settings
    from goalflow_ros.navsim.labeling import LabelingConfig
    from goalflow_ros.safety.check import ValidationResult
    from goalflow_ros.scoring.pdm_scorer import NavsimVersion


def command(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="SCENE.npz|DIR",
            help="A scene file; with --vocabulary, also a directory of scene files or NAVSIM metric caches.",
        ),
    ],
    repeat: Annotated[int, typer.Option(min=1, max=100_000, help="Timed passes, after one warm-up pass.")] = 5,
    draw: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the scene and one candidate.")] = None,
    candidate: Annotated[int, typer.Option(min=0, help="Index of the candidate to draw.")] = 0,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Score as NAVSIM's benchmark does.")] = False,
    human: Annotated[int | None, typer.Option(min=0, help="--benchmark, with this candidate as the human.")] = None,
    vocabulary: Annotated[
        Path | None, typer.Option(metavar="NPY", help="Score these trajectories (N, poses, 3) in every scene.")
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="Where --vocabulary writes a table per scene. A rerun resumes."),
    ] = None,
    human_filter: Annotated[
        bool, typer.Option("--human-filter", help="--benchmark, with a metric cache's human trajectory.")
    ] = False,
    pose_interval: Annotated[
        float | None, typer.Option(metavar="S", help="Of the vocabulary. [default: 4 s / poses]")
    ] = None,
    pdms: Annotated[
        bool, typer.Option("--pdms", help="Score the vocabulary in scene files by the rules of NAVSIM v1.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Worker processes for --vocabulary. [default: all cores]")
    ] = None,
    ray: RayOption = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score and validate the candidates of a scene file, or score a trajectory vocabulary in many scenes."""
    settings, benchmark = read_settings(config, assignments), benchmark or human_filter or human is not None
    import goalflow_ros.common.compilation_notice  # noqa: F401

    if vocabulary is not None:
        from goalflow_ros.navsim.labeling import LabelingConfig

        if output_directory is None or draw is not None:
            raise GoalflowError("--vocabulary requires --out DIR, and cannot be combined with --draw")
        if human is not None and (human_filter or pdms):
            raise GoalflowError("--human excludes --human-filter, and --pdms, because NAVSIM v1 has no human filter")
        version: NavsimVersion | None = "v1" if pdms else None
        labeling = LabelingConfig(
            vocabulary, output_directory, settings, pose_interval, version, benchmark, human_filter, human
        )
        _score_vocabulary(path, labeling, workers, ray, as_json)
    elif path.is_dir() or path.suffix == ".pkl":
        raise GoalflowError(f"{path} is not a scene file; to score trajectories in it, pass --vocabulary NPY --out DIR")
    elif output_directory or human_filter or pose_interval is not None or pdms or workers or ray:
        raise GoalflowError("--out, --human-filter, --pose-interval, --pdms, --workers and --ray require --vocabulary")
    else:
        drawing_file = _prepare_drawing_file(draw, [path, config] if config else [path]) if draw else None
        result = _check_scene(path, settings, repeat, benchmark, human, drawing_file, candidate)
        print_result(result, as_json, _format_table(result))


def _score_vocabulary(
    path: Path, config: "LabelingConfig", workers: int | None, ray: str | None, as_json: bool
) -> None:
    from goalflow_ros.navsim import labeling
    from goalflow_ros.scoring.batch import resolve_worker_count

    start_s, scenes = time.perf_counter(), labeling.find_scenes(path)
    labeling.prepare_output_directory(config, path)
    pending_results = labeling.label_scenes(config, scenes, resolve_worker_count(workers), ray)
    results = list(track_progress(pending_results, "Scoring scenes", len(scenes)))
    labeling.write_summary(config.output_directory, results)
    errors = {result.name: result.error for result in results if result.error}
    resumed_count = sum(result.is_resumed for result in results)
    scored_count, duration_s = len(results) - resumed_count - len(errors), time.perf_counter() - start_s
    summary_path = config.output_directory / labeling.SUMMARY_FILE
    print_result(
        {
            "scenes": len(results),
            "scored": scored_count,
            "resumed": resumed_count,
            "errors": errors,
            "seconds": duration_s,
        },
        as_json,
        f"{scored_count} scenes scored, {resumed_count} already complete, {len(errors)} failed, "
        f"in {duration_s:.1f} s; see {summary_path}",
    )
    if errors:
        name, message = next(iter(errors.items()))
        raise GoalflowError(f"{len(errors)} of {len(results)} scenes failed; the first is {name}: {message}")


def _check_scene(
    path: Path,
    settings: "Settings",
    repeat: int,
    benchmark: bool,
    human: int | None,
    drawing_file: OutputFile | None,
    candidate: int,
) -> dict[str, Any]:
    from goalflow_ros.safety.check import check
    from goalflow_ros.safety.scene_file import load_scene
    from goalflow_ros.scoring.batch import score_trajectories

    scene = load_scene(path)
    plans, world = scene.plans, scene.world
    if (index := max(candidate, human or 0)) >= len(plans):
        raise GoalflowError(f"there is no candidate {index}: {path} has the indices 0 to {len(plans) - 1}")

    durations_s = []
    for _ in track_progress(range(repeat + 1), "Checking (the first run compiles)"):
        start_s = time.perf_counter()
        previous = scene.simulate_previous_plan(settings.vehicle)
        validation = check(plans, world, settings, previous, scene.tracker)
        durations_s.append(time.perf_counter() - start_s)
    if benchmark:
        human_trajectory = None if human is None else plans[human]
        scores = score_trajectories(
            plans, world, settings, benchmark=True, human_trajectory=human_trajectory, previous=previous
        )
        validation = replace(validation, scores=scores)
    if drawing_file:
        import cv2

        from goalflow_ros.visualization.validation_view import draw_validation_result

        image = draw_validation_result(world, validation, candidate, settings.vehicle)
        drawing_file.write_bytes(cv2.imencode(".png", image)[1].tobytes())

    return _collect_columns(validation) | {
        "vetoes": validation.vetoes(),
        "ms": 1e3 * statistics.median(durations_s[1:]),
    }


def _prepare_drawing_file(path: Path, inputs: list[Path]) -> OutputFile:
    from goalflow_ros.visualization.image_recognition import is_scene_drawing

    output = OutputFile(path, "score", is_scene_drawing, inputs)
    output.check_writable()
    return output


def _collect_columns(validation: "ValidationResult") -> dict[str, Any]:
    """Return one list per JSON key, with one entry per candidate."""
    rows = [
        validation.scores.of(index)
        | {
            "safe": bool(is_safe),
            "veto": _to_text(validation.veto(index)),
            "contact": _to_text(validation.contact(index)),
        }
        for index, is_safe in enumerate(validation.safe)
    ]
    return {name: [row[name] for row in rows] for name in rows[0]}


def _to_text(violation: object) -> str | None:
    return None if violation is None else str(violation)


def _format_table(result: dict[str, Any]) -> str:
    from goalflow_ros.scoring.pdm_scorer import METRICS

    names, is_safe = (*METRICS, "score"), result["safe"]
    lines = ["    #" + "".join(f"{name:>6}" for name in names) + "  verdict"]
    for index, (veto, contact) in enumerate(zip(result["veto"], result["contact"], strict=True)):
        cells = "".join("     -" if result[name][index] is None else f"{result[name][index]:6.2f}" for name in names)
        lines.append(f"{index:5}{cells}  {veto or (f'safe; {contact}' if contact else 'safe')}")
    lines.append(f"\n{sum(is_safe)} of {len(is_safe)} candidates are safe; checked in {result['ms']:.2f} ms")
    if result["vetoes"]:
        lines.append("vetoes: " + ", ".join(f"{cause} {count}" for cause, count in result["vetoes"].items()))
    if missing_metrics := [name for name in METRICS if result[name][0] is None]:
        lines.append("not evaluated: " + ", ".join(missing_metrics))
    return "\n".join(lines)
