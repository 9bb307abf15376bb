"""Measures the wall time and peak memory of `goalflow` commands, each in a new process."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.benchmarks.clip import MessageClip, SensorLoad
from goalflow_ros.benchmarks.live import LOAD_CASES, time_node
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.node_launcher import ProgressConsumer


class ToolJob(NamedTuple):
    argument_template: str
    work_unit: str
    count_work: Callable[[dict[str, Any]], int]  # from the command's JSON output
    path_options: tuple[str, ...] = ("--out",)


class CommandRun(NamedTuple):
    stdout: str
    wall_s: float
    peak_memory_mb: int  # of the largest process


REPLAY_LOAD = SensorLoad(1280, 720, jpeg=True)
NODE_START_COUNT = 3
HELP_RUN_COUNT = 9
TOOL_JOBS = {
    "record": ToolJob("--seed {seed} --duration {duration_s:g}", "frames", itemgetter("frames")),
    "eval": ToolJob("--seed {seed} --generated {episodes}", "plans", lambda result: sum(result["sources"].values())),
    "train": ToolJob("--episodes {episodes} --steps {steps}", "samples", itemgetter("samples"), ("--out", "--data")),
}


def time_replay(duration_s: float, seed: int, settings: Settings, consume_progress: ProgressConsumer) -> dict[str, Any]:
    """Time `replay` on a bag of `duration_s` and on one ten times as long, after a warm-up run that fills caches."""
    clip, runs = MessageClip(REPLAY_LOAD, seed, settings), []

    def run_replays() -> Iterator[float]:
        for bag_duration_s in (3 * STEP_S, duration_s, 10 * duration_s):
            runs.append(_time_clip_replay(clip, bag_duration_s, settings))
            yield bag_duration_s / (10 * duration_s)

    consume_progress(run_replays())
    _, short_run, long_run = runs
    ratios = {f"{key}_ratio": round(long_run[key] / short_run[key], 2) for key in ("wall_s", "peak_memory_mb")}
    return {"input": f"{REPLAY_LOAD}, 10 Hz", "short": short_run, "long": long_run} | ratios


def describe_replay(result: dict[str, Any]) -> str:
    lines = [
        f"  {run['bag_s']:g} s in {run['wall_s']} s: {run['times_real_time']} times real time, "
        f"{run['cycles']} cycles, peak memory {run['peak_memory_mb']} MB"
        for run in (result["short"], result["long"])
    ]
    return "\n".join([f"replay of {result['input']}, including start-up and the report", *lines])


def time_tools(job_size: int, seed: int, settings: Settings, consume_progress: ProgressConsumer) -> dict[str, Any]:
    """Time `record`, `eval` and `train`, each with `job_size` and with a tenth of it."""
    result: dict[str, Any] = {tool: {} for tool in TOOL_JOBS}
    sizes = {"small": math.ceil(job_size / 10), "large": job_size}

    def run_tools() -> Iterator[float]:
        _time_command(settings, ["bench", "--repeat", "1", "--width", "32", "--points", "10000"])  # fills the caches
        for run_count, ((size_name, size), (tool, job)) in enumerate(product(sizes.items(), TOOL_JOBS.items()), 1):
            arguments = job.argument_template.format(
                steps=size, duration_s=size * STEP_S, episodes=math.ceil(size / 30), seed=seed
            )
            output, cost = _time_command(settings, [tool, *arguments.split()], job.path_options)
            work = {"arguments": arguments, "work": job.work_unit, "count": job.count_work(output)}
            result[tool][size_name] = work | cost
            yield run_count / (len(sizes) * len(TOOL_JOBS))

    consume_progress(run_tools())
    return result


def describe_tools(result: dict[str, Any]) -> str:
    template = "goalflow {tool} {arguments}: {count} {work} in {wall_s} s, peak memory {peak_memory_mb} MB"
    return "\n".join(template.format(tool=tool, **run) for tool, runs in result.items() for run in runs.values())


def time_start_up(seed: int, settings: Settings, consume_progress: ProgressConsumer) -> dict[str, Any]:
    """Time the node's first path and `--help`. The medians exclude a first run that compiles the kernels."""
    node_runs = [time_node(*LOAD_CASES["20hz"], 5, seed, settings, consume_progress) for _ in range(NODE_START_COUNT)]
    help_runs = [_run_command(["--help"]) for _ in range(HELP_RUN_COUNT)]
    return {
        "first_path_s": statistics.median(run["first_path_s"] for run in node_runs),
        "help_s": round(statistics.median(run.wall_s for run in help_runs), 3),
    }


def describe_start_up(result: dict[str, Any]) -> str:
    return f"from the node's start to its first path: {result['first_path_s']} s\ngoalflow --help: {result['help_s']} s"


def write_clip_bag(clip: MessageClip, frame_count: int, path: Path) -> None:
    with BagWriter(path) as writer:
        for frame_index in range(frame_count):
            latched_messages = clip.latched_messages if frame_index == 0 else []
            for message in latched_messages + clip.get_messages(frame_index):
                writer.write_serialized(*message, clip.get_stamp_ns(frame_index))


def _time_clip_replay(clip: MessageClip, duration_s: float, settings: Settings) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="goalflow-") as directory:
        bag_path = Path(directory, "bag")
        write_clip_bag(clip, round(duration_s / STEP_S), bag_path)
        output, cost = _time_command(settings, ["replay", str(bag_path)], ("--out",))
    real_time_factor = round(duration_s / cost["wall_s"], 2)
    return {"bag_s": duration_s, "times_real_time": real_time_factor, "cycles": output["cycles"]} | cost


def _time_command(
    settings: Settings, arguments: list[str], path_options: tuple[str, ...] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the command's JSON output, and its wall time and memory. Each of `path_options` gets a temporary path."""
    with tempfile.TemporaryDirectory(prefix="goalflow-") as directory:
        config_path = Path(directory, "settings.yaml")
        config_path.write_text(settings.model_dump_json(exclude_unset=True))
        path_arguments = [f"{option}={Path(directory, option.lstrip('-'))}" for option in path_options]
        run = _run_command([*arguments, *path_arguments, f"--config={config_path}", "--json"])
    return json.loads(run.stdout), {"wall_s": round(run.wall_s, 2), "peak_memory_mb": run.peak_memory_mb}


def _run_command(arguments: list[str]) -> CommandRun:
    start_time = time.perf_counter()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen([sys.executable, "-m", "goalflow_ros.cli", *arguments], stdout=stdout, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start_time
        for file in (stdout, stderr):
            file.seek(0)
        if process.returncode:
            raise GoalflowError(f"goalflow {arguments[0]} failed: {stderr.read().strip()}")
        return CommandRun(stdout.read(), wall_s, usage.ru_maxrss // 1024)
