"""Times the planning cycle, from received messages to serialized outputs, on generated frames or on a bag."""

import gc
import os
import platform
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from goalflow_ros.bags.playback import Playback
from goalflow_ros.benchmarks.frame_sources import Scenario, create_rig, open_frame_source, resample_cloud
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.messages.inputs import build_sensor_messages
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.supervision.cycle import CycleResult
from goalflow_ros.supervision.supervisor import Supervisor

MessageBatch = tuple[int, list[tuple[str, Any]]]  # the time in ns, and the topics and messages received at that time


class CycleBenchmark:
    """The `time_*` methods yield once per timed cycle. An episode's first cycle loads the map and is excluded."""

    def __init__(self, settings: Settings) -> None:
        start_time = time.perf_counter()
        self._planner = create_planner(settings)
        self._planner.warm_up()
        self._start_up_s = time.perf_counter() - start_time
        gc.freeze()  # as in the node; a full collection of all imported objects would take longer than a cycle
        self._input_description = ""
        self._durations_ms: dict[str, list[float]] = defaultdict(list)
        self._source_counts: Counter[str] = Counter()

    def close(self) -> None:
        gc.unfreeze()

    def time_generated_cycles(
        self, scenario: Scenario, first_seed: int, image_width: int, point_count: int, sensors_only: bool
    ) -> Iterator[None]:
        """Time the episodes of consecutive seeds, indefinitely."""
        rig = create_rig(image_width, point_count)
        self._input_description = (
            f"{scenario}, three {image_width}x{rig.cameras['front'].height} images, {point_count} points"
            + ", no route and no map" * sensors_only
        )
        for seed in count(first_seed):
            with open_frame_source(scenario, seed, rig, self._planner.settings, sensors_only) as source:
                supervisor = Supervisor(self._planner)
                for frame_index, frame in enumerate(source.frames):
                    for topic, spec in source.latched_messages if frame_index == 0 else ():
                        supervisor.receive_message(topic, spec.to_message(), frame.stamp_ns)
                    messages = build_sensor_messages(resample_cloud(frame, point_count))
                    batch = frame.stamp_ns, [(topic, spec.to_message()) for topic, spec in messages]
                    result, durations_ms = next(_run_cycles(supervisor, [batch]), (None, {}))
                    if result is None or result.fault:
                        fault = result.fault if result else supervisor.get_fault(frame.stamp_ns)
                        raise GoalflowError(f"a cycle produced no plan: {fault}")
                    if frame_index > 0:
                        self._record_cycle(result, durations_ms)
                        yield

    def time_bag_cycles(self, playback: Playback) -> Iterator[None]:
        """Time the bag once. Reading and deserializing it are not timed, and neither are stops for input faults."""
        self._input_description = f"the bag {playback.bag.path}"
        supervisor, last_fault, is_first_cycle = Supervisor(self._planner), "", True
        for topic in playback.input_types:
            supervisor.inputs.expect_topic(topic)
        for result, durations_ms in _run_cycles(supervisor, _generate_batches(playback)):
            if result.fault:
                last_fault = str(result.fault)
            elif is_first_cycle:
                is_first_cycle = False
            else:
                self._record_cycle(result, durations_ms)
                yield
        if not self._source_counts:
            cause = last_fault or "`goalflow doctor` checks its inputs"
            raise GoalflowError(f"{playback.bag.path} produces fewer than 2 plans, so no cycle can be timed; {cause}")

    def create_summary(self) -> dict[str, Any]:
        percentiles = {
            stage: {f"p{rank}": round(float(np.percentile(durations, rank)), 2) for rank in (50, 99, 100)}
            for stage, durations in self._durations_ms.items()
        }
        settings, model_info = self._planner.settings, self._planner.model_info
        return {
            "cycle_ms": percentiles.pop("cycle"),
            "stage_ms": percentiles,
            "cycles": self._source_counts.total(),
            "sources": dict(self._source_counts),
            "input": self._input_description,
            "model": f"{settings.model}, {settings.anchor_size} candidates, {settings.infer_steps} steps",
            "precision": model_info.get("precision", settings.precision),
            "start_up_s": round(self._start_up_s, 2),
            "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "hardware": describe_hardware(model_info["device"]),
        }

    def _record_cycle(self, result: CycleResult, durations_ms: dict[str, float]) -> None:
        self._source_counts[result.plan.source.value] += 1
        for stage, duration_ms in durations_ms.items():
            self._durations_ms[stage].append(duration_ms)


def _generate_batches(playback: Playback) -> Iterator[MessageBatch]:
    """The clock advances before each message arrives, as in a replay."""
    for event in playback.iterate_events():
        yield event.now_ns, []
        if event.topic:
            yield event.now_ns, [(event.topic, event.message)]


def _run_cycles(
    supervisor: Supervisor, batches: Iterable[MessageBatch]
) -> Iterator[tuple[CycleResult, dict[str, float]]]:
    """Yield each result with its stages' durations in ms. `cycle` includes all messages since the previous one."""
    elapsed_s = 0.0
    for now_ns, messages in batches:
        start_time = time.perf_counter()
        for topic, message in messages:
            supervisor.receive_message(topic, message, now_ns)
        result = supervisor.run_step(now_ns)
        planned_time = time.perf_counter()
        elapsed_s += planned_time - start_time
        if result is not None:
            for _, spec in result.build_messages():
                spec.to_cdr()
            output_s = time.perf_counter() - planned_time
            yield result, result.plan.timings_ms | {"output": 1e3 * output_s, "cycle": 1e3 * (elapsed_s + output_s)}
            elapsed_s = 0.0


def describe_hardware(device: str) -> str:
    cpu_info = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in cpu_info if "model name" in line]
    processor = f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    if device == "cpu":
        return processor
    import torch

    # An exported model can run on a GPU even if torch has no CUDA support.
    return f"{torch.cuda.get_device_name(device) if torch.cuda.is_available() else device}; {processor}"
