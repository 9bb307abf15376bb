"""`goalflow bench`: latency, throughput and memory benchmarks."""

from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

if TYPE_CHECKING:
    from goalflow_ros.config import Settings


def command(
    repeat: Annotated[
        int, typer.Option(min=1, help="Number of cycles to time. Also scales --live, --replay and --tools.")
    ] = 300,
    live: Annotated[
        bool, typer.Option("--live", help="Time the node over DDS at 20 Hz, at 10 Hz and under overload.")
    ] = False,
    replay: Annotated[
        bool, typer.Option("--replay", help="Time the replay of a bag, and of one ten times as long.")
    ] = False,
    tools: Annotated[
        bool, typer.Option("--tools", help="Time record, eval and train, each on a small and a large job.")
    ] = False,
    start_up: Annotated[bool, typer.Option("--start-up", help="Time the node's first path, and --help.")] = False,
    width: Annotated[int, typer.Option(min=32, max=3840, help="Width of the three 16:9 images, in pixels.")] = 1920,
    points: Annotated[int, typer.Option(min=10_000, max=1_000_000, help="Number of points per cloud.")] = 100_000,
    sensors_only: common.SensorsOnlyOption = False,
    synthetic: Annotated[
        bool, typer.Option("--synthetic", help="Use the synthetic street, which is the default without the sim extra.")
    ] = False,
    bag: Annotated[Path | None, typer.Option("--bag", metavar="BAG", help="Time the cycle on this bag.")] = None,
    topic_mappings: common.MapOption = None,
    seed: common.SeedOption = 0,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Time the planning cycle and its stages, or the node and the commands."""
    read_settings = common.read_settings if bag else common.read_simulation_settings
    settings = read_settings(config, assignments, model=model, device=device)
    times_processes = live or replay or tools or start_up
    if times_processes and (sensors_only or synthetic or bag):
        raise GoalflowError(
            "--sensors-only, --synthetic and --bag cannot be combined with --live, --replay, --tools or --start-up"
        )
    if bag and (sensors_only or synthetic):
        raise GoalflowError("--sensors-only and --synthetic apply to generated input, not to --bag")
    if topic_mappings and not bag:
        raise GoalflowError("--map selects the topics of a bag, so it requires --bag")
    if times_processes:
        summary, text = _time_processes(live, replay, tools, start_up, repeat, seed, settings)
        common.print_result(summary, as_json, text)
        return
    from goalflow_ros.bags.playback import Playback, PlaybackOptions
    from goalflow_ros.bags.reader import open_bag
    from goalflow_ros.benchmarks.cycle import CycleBenchmark
    from goalflow_ros.benchmarks.frame_sources import choose_scenario

    with ExitStack() as stack:
        playback_options = PlaybackOptions(maps=topic_mappings or [])
        playback = bag and Playback(stack.enter_context(open_bag(bag)), playback_options, settings)
        benchmark = stack.enter_context(closing(CycleBenchmark(settings)))
        if playback:
            cycles = benchmark.time_bag_cycles(playback)
        else:
            cycles = benchmark.time_generated_cycles(choose_scenario(synthetic), seed, width, points, sensors_only)
        for _ in common.track_progress(islice(cycles, repeat), "Timing", repeat):
            pass
    summary = benchmark.create_summary()
    common.print_result(summary, as_json, _format_cycle_summary(summary))


def _format_cycle_summary(summary: dict[str, Any]) -> str:
    lines = [summary[key] for key in ("model", "precision", "input", "hardware")]
    lines.append(f"\n{'ms':8}{'p50':>10}{'p99':>10}{'max':>10}")
    for stage, percentiles in (summary["stage_ms"] | {"cycle": summary["cycle_ms"]}).items():
        lines.append(f"{stage:8}" + "".join(f"{value:10.2f}" for value in percentiles.values()))
    lines.append(f"\n{summary['cycles']} cycles; peak memory {summary['peak_memory_mb']} MB, including the input")
    return "\n".join(lines)


def _time_processes(
    live: bool, replay: bool, tools: bool, start_up: bool, frame_count: int, seed: int, settings: "Settings"
) -> tuple[dict[str, Any], str]:
    """Run the selected benchmarks in child processes. Return their summary and its text form."""
    from goalflow_ros.benchmarks import commands
    from goalflow_ros.benchmarks.live import LOAD_CASES, describe_node, time_node

    consume_progress = partial(common.run_with_progress, description="Timing")
    summary: dict[str, Any] = {}
    lines: list[str] = []
    if live:
        summary["live"] = {
            name: time_node(*case, frame_count, seed, settings, consume_progress) for name, case in LOAD_CASES.items()
        }
        lines += map(describe_node, summary["live"].values())
    if replay:
        summary["replay"] = commands.time_replay(frame_count / 10, seed, settings, consume_progress)
        lines.append(commands.describe_replay(summary["replay"]))
    if tools:
        summary["tools"] = commands.time_tools(frame_count, seed, settings, consume_progress)
        lines.append(commands.describe_tools(summary["tools"]))
    if start_up:
        summary["start_up"] = commands.time_start_up(seed, settings, consume_progress)
        lines.append(commands.describe_start_up(summary["start_up"]))

    # Imported last, so that this process does not hold the planner in memory while the others are timed.
    from goalflow_ros.benchmarks.cycle import describe_hardware
    from goalflow_ros.model.device_name import resolve_device_name

    summary["hardware"] = describe_hardware(resolve_device_name(settings.device))
    return summary, "\n".join([*lines, summary["hardware"]])
