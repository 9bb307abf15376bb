"""`goalflow replay`: runs the planner on recorded bags."""

import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

if TYPE_CHECKING:
    from goalflow_ros.replay.results import ReplaySummary
    from goalflow_ros.replay.running import ProgressCallback


def command(
    bags: Annotated[list[Path], typer.Argument(metavar="BAG...", help="Bag directory, or .mcap or .db3 file.")],
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out", metavar="DIR", help="Output directory, with one subdirectory per bag if there are several."
        ),
    ],
    live: Annotated[bool, typer.Option("--live", help="Publish over DDS to a separate planner node.")] = False,
    rate: Annotated[
        float | None, typer.Option(help="With --live: play at this real-time factor without waiting for plans.")
    ] = None,
    start: Annotated[float, typer.Option(help="Start offset, in s.")] = 0.0,
    duration: Annotated[float | None, typer.Option(help="Duration to play, in s.")] = None,
    topic_mappings: common.MapOption = None,
    goal: Annotated[str | None, typer.Option(metavar="X,Y", help="Destination in the odometry frame.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Fail if the paths deviate from those of this earlier run.")
    ] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="Maximum deviation from the baseline, in m.")] = 0.05,
    include_sensors: Annotated[
        bool, typer.Option("--include-sensors", help="Copy the sensors and the other inputs into the output bag.")
    ] = False,
    junit: Annotated[Path | None, typer.Option(metavar="XML", help="Write a JUnit test case for each bag.")] = None,
    worker_count: common.WorkersOption = 1,
    ray_address: common.RayOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in DIR.")] = False,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Run the planner on recorded bags, and write the paths and a report."""
    from goalflow_ros.bags.playback import PlaybackOptions
    from goalflow_ros.common.parallel import map_parallel
    from goalflow_ros.replay.baseline import create_junit_output, write_junit
    from goalflow_ros.replay.batch import get_output_subdirectories, try_replay_bag
    from goalflow_ros.replay.running import ReplayJob

    if rate is not None and not (live and 0 < rate < math.inf):
        raise GoalflowError(f"--rate requires --live and must be positive and finite; got {rate:g}")
    settings = common.read_settings(config, assignments, model=model, device=device)
    playback_options = PlaybackOptions(start, duration, topic_mappings or [], _parse_goal(goal) if goal else None)
    jobs = [
        ReplayJob(
            bag,
            output_directory / name,
            settings,
            playback_options,
            live,
            rate,
            overwrite,
            baseline and baseline / name,
            tolerance,
            include_sensors,
        )
        for bag, name in zip(bags, get_output_subdirectories(bags), strict=True)
    ]
    if junit:
        input_files = [path for path in (*bags, config) if path and not path.is_dir()]
        create_junit_output(junit, input_files).check_writable()
    if len(jobs) > 1 or ray_address:
        pending = map_parallel(try_replay_bag, jobs, worker_count, ray_address)
        results = list(common.track_progress(pending, "Replaying", len(jobs)))
    else:
        with _open_progress_bar() as report_progress:
            results = [try_replay_bag(jobs[0], report_progress)]
    if junit:
        write_junit(junit, list(zip(bags, results, strict=True)))
    _report_results(results, as_json)


def _report_results(results: "list[ReplaySummary | GoalflowError]", as_json: bool) -> None:
    from goalflow_ros.bags.unused_topics import format_unused_topics

    summaries = [result for result in results if not isinstance(result, GoalflowError)]
    failures = [str(result) for result in results if isinstance(result, GoalflowError)]
    for summary in summaries:
        unused_topics = format_unused_topics(summary.unused_topics)
        for level, messages in (("not used", unused_topics), ("note", summary.notes), ("warning", summary.warnings)):
            for message in messages:
                print(f"{level}: {message}", file=sys.stderr)
    total: dict[str, Any] = {key: sum(getattr(summary, key) for summary in summaries) for key in ("cycles", "stops")}
    total |= {"bags": [vars(summary) for summary in summaries], "errors": failures}
    if summaries:
        common.print_result(
            vars(summaries[0]) if len(results) == 1 else total, as_json, "\n\n".join(map(_format_summary, summaries))
        )
    mismatches = [summary for summary in summaries if summary.baseline and not summary.baseline["same"]]
    failures += [
        f"{summary.bag} deviates from its baseline; see {Path(summary.out, 'report.html')}" for summary in mismatches
    ]
    if failures:
        raise GoalflowError("\n".join(failures))


def _format_summary(summary: "ReplaySummary") -> str:
    from goalflow_ros.replay.baseline import format_changes

    sources = ", ".join(f"{count} {source}" for source, count in summary.sources.items())
    lines = [f"{summary.bag}: {summary.cycles} cycles, {summary.stops} stops; plans: {sources}"]
    if summary.first_stop:
        lines.append(f"first stop: {summary.first_stop}")
    if summary.mean_deviation is not None:
        lines.append(f"mean deviation from the recorded trajectory: {summary.mean_deviation:.2f} m")
    if summary.baseline:
        lines += [f"baseline: {summary.baseline['message']}", *format_changes(summary.baseline)]
    return "\n".join([*lines, f"report: {Path(summary.out, 'report.html')}"])


def _parse_goal(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        x = y = math.nan
    if not math.isfinite(x + y):
        raise GoalflowError(f"--goal must be two finite numbers as X,Y; got '{text}'")
    return x, y


@contextmanager
def _open_progress_bar() -> "Iterator[ProgressCallback]":
    """Yield a progress callback. Its first call defers SIGINT and SIGTERM to later calls, so the bag stays valid."""
    from rich.console import Console
    from rich.progress import Progress

    console, received_signals = Console(stderr=True), []
    previous_handlers: dict[int, Any] = {}

    def report_progress(fraction: float) -> None:
        for number in {signal.SIGINT, signal.SIGTERM} - previous_handlers.keys():
            previous_handlers[number] = signal.signal(number, lambda number, _: received_signals.append(number))
        if received_signals:
            raise KeyboardInterrupt
        bar.update(task, total=1.0, completed=fraction)

    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Replaying", total=None)
            yield report_progress
        if received_signals:  # the nodes of a live replay also received it, so their exit is expected
            raise KeyboardInterrupt
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
