"""Measures the planner node's latency over DDS, from a frame's last published message to the arrival of its path."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from goalflow_ros.benchmarks.clip import SensorLoad
from goalflow_ros.config import Settings
from goalflow_ros.config.updates import apply_changes
from goalflow_ros.node_launcher import NodeProcess, ProgressConsumer, open_isolated_launcher
from goalflow_ros.supervision.diagnostics import PLAN_COUNT_KEY_PREFIX

LOAD_CASES = {  # the frame size and the frame rate in Hz
    "20hz": (SensorLoad(800, 600), 20.0),
    "10hz": (SensorLoad(1920, 1080), 10.0),
    "overload": (SensorLoad(800, 600), 60.0),
}


def time_node(
    load: SensorLoad,
    rate_hz: float,
    frame_count: int,
    seed: int,
    settings: Settings,
    consume_progress: ProgressConsumer,
) -> dict[str, Any]:
    """Start the node while the load generator is publishing, and measure `frame_count` frames after its first path."""
    generator_arguments = json.dumps({"sensors": asdict(load), "seed": seed, "rate": rate_hz, "frames": frame_count})
    # Simulated stops must not displace a real vehicle's recordings from the configured directory.
    settings = apply_changes(settings, {"supervision.scene_folder": ""})
    report: dict[str, Any] = {}
    memory_samples_mb = []
    with open_isolated_launcher() as launcher:
        generator = launcher.start_node(
            "goalflow_ros.ros.tools.load_generator_node", settings, generator_arguments, use_sim_time=False
        )
        updates = (json.loads(line) for line in launcher.read_output_lines(generator) if line.startswith("{"))
        next(updates)  # the generator has started publishing
        start_time, planner = time.monotonic(), launcher.start_node("goalflow_ros.ros.planner_node", settings)

        def read_progress() -> Iterator[float]:
            for update in updates:
                report.update(update)
                memory_samples_mb.append(_read_memory_mb(planner, "VmRSS"))
                yield update["share"]

        consume_progress(read_progress())
        peak_memory_mb = _read_memory_mb(planner, "VmHWM")
    diagnostics, latencies_ms = report["values"], report["latency_ms"]
    watchdog_stop_count = int(diagnostics["state"]["plans"]) - int(diagnostics["timing"]["cycles"])
    source_counts = {
        key.removeprefix(PLAN_COUNT_KEY_PREFIX): int(count)
        for key, count in diagnostics["safety"].items()
        if PLAN_COUNT_KEY_PREFIX in key
    }
    memory_intervals = [samples for samples in np.array_split(memory_samples_mb, 5) if len(samples)]
    return {
        "input": str(load),
        "rate_hz": round(report["rate"], 1),
        "frames": frame_count,
        "planned": round(max(len(latencies_ms) - watchdog_stop_count, 0) / frame_count, 4),
        "latency_ms": {f"p{rank}": round(float(np.percentile(latencies_ms, rank)), 1) for rank in (50, 99, 100)},
        "cycle_ms": {rank: float(diagnostics["timing"][f"cycle {rank} (ms)"]) for rank in ("p50", "p99")},
        "skipped": int(diagnostics["timing"]["skipped frames"]),
        "node_says": report["says"],
        "sources": source_counts,
        "first_path_s": round(report["first_path"] - start_time, 2),
        "peak_memory_mb": peak_memory_mb,
        "memory_mb_by_fifths": [round(float(np.median(samples))) for samples in memory_intervals],
    }


def describe_node(result: dict[str, Any]) -> str:
    latency = ", ".join(f"{rank} {value}" for rank, value in result["latency_ms"].items())
    return (
        f"{result['input']}, {result['rate_hz']} Hz\n"
        f"  latency, ms: {latency}; {result['planned']:.1%} of {result['frames']} frames planned\n"
        f"  timing status: {result['node_says']}\n"
        f"  resident memory, MB: {' '.join(map(str, result['memory_mb_by_fifths']))}; peak {result['peak_memory_mb']}"
    )


def _read_memory_mb(node: NodeProcess, field: str) -> int:
    """Return `field` of /proc/PID/status, which includes shared memory and libraries."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())
    if not match:
        raise node.create_exit_error()
    return int(match[1]) // 1024
