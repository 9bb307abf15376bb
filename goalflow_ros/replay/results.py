"""Writes the results of a replay: the bag of outputs and the HTML report."""

import base64
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, TextIO

import cv2
import numpy as np

from goalflow_ros.bags.playback import Playback, PlaybackEvent
from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import SPEED
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.inputs.decoders.odometry import shift_states
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.messages.outputs import Status
from goalflow_ros.planning.types import Plan
from goalflow_ros.replay.input_recorder import InputRecorder
from goalflow_ros.replay.report_file import encode_path, write_data_block, write_page
from goalflow_ros.replay.run_record import create_run_record, write_run_record
from goalflow_ros.supervision.faults import Fault
from goalflow_ros.supervision.statistics import CycleStatistics
from goalflow_ros.visualization.birds_eye import draw_cycle

BAG_DIRECTORY_NAME, REPORT_FILE_NAME, SCENE_DIRECTORY_NAME = "bag", "report.html", "scenes"
# These limits keep the report small enough for a browser, for a bag of any length.
MAX_PERIODIC_IMAGE_COUNT: Final = 600
MAX_STOP_IMAGE_COUNT: Final = 200
MAX_PENDING_IMAGE_COUNT: Final = 2
JPEG_QUALITY: Final = 75

FrameGetter = Callable[[], Frame | None]


@dataclass
class ReplaySummary:
    """The field names are the keys of `goalflow replay --json`."""

    bag: str
    out: str
    cycles: int = 0
    stops: int = 0  # changes to the mode `stopping`
    sources: dict[str, int] = field(default_factory=dict)  # published plans, including the watchdog's
    first_stop: str = ""  # its reason
    mean_deviation: float | None = None  # from the recorded trajectory, m
    cycle_ms: dict[str, float] = field(default_factory=dict)  # percentiles
    topics: dict[str, str] = field(default_factory=dict)
    unused_topics: dict[str, str] = field(default_factory=dict)  # the reason by topic
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    baseline: dict[str, Any] | None = None


@dataclass(frozen=True)
class OutputOptions:
    staging_directory: Path  # receives the files
    output_directory: Path  # the directory that the summary names; the caller moves the files to it
    execution_mode: str  # for the run record, such as "offline"
    include_sensors: bool  # whether the output bag contains the played inputs


class ResultWriter:
    """Created by `open_result_writer`. An in-process replay and a live replay give it the same data."""

    def __init__(
        self, options: OutputOptions, playback: Playback, settings: Settings, bag: BagWriter, report_file: TextIO
    ) -> None:
        self.bag = bag
        self._options, self._playback, self._settings, self._report_file = options, playback, settings, report_file
        self._input_recorder = InputRecorder(bag, playback, settings, options.include_sensors)
        self._summary = ReplaySummary(
            str(playback.bag.path),
            str(options.output_directory),
            topics=playback.topic_mapping,
            unused_topics=playback.unused_topics,
        )
        self._base_offset = np.array([settings.inputs.base.x, settings.inputs.base.y])
        self._image_stride = playback.expected_cycle_count // MAX_PERIODIC_IMAGE_COUNT + 1
        self._render_executor = ThreadPoolExecutor(1)
        self._pending_details: deque[Future[dict[str, Any]]] = deque()
        self._source_counts: Counter[str] = Counter()
        self._deviations_m: list[float] = []
        self._cycle_durations_ms: list[float] = []
        self._model_warning = ""
        self._first_stamp_ns: int | None = None

    def record_run(self, model_info: Mapping[str, str]) -> None:
        """Write the run record. Call it before playback, because it is slow and an interrupted run needs it too."""
        record = create_run_record(self._playback, self._settings, model_info, self._options.execution_mode)
        write_run_record(self._options.staging_directory, record)
        write_data_block(self._report_file, "run", record)

    def record_input(self, event: PlaybackEvent) -> None:
        self._input_recorder.record_event(event)

    def record_plan(
        self, plan: Plan, statistics: CycleStatistics, statuses: list[Status], now_ns: int, get_frame: FrameGetter
    ) -> None:
        """Add a plan that was published at `now_ns`.

        `statuses` are only displayed. `get_frame` is called on another thread, and only if an image is rendered.
        """
        summary, plan_index = self._summary, self._source_counts.total()
        is_new_cycle, is_new_stop = statistics.cycle_count > summary.cycles, statistics.stop_count > summary.stops
        summary.cycles, summary.stops = statistics.cycle_count, statistics.stop_count
        if is_new_stop and not summary.first_stop:
            summary.first_stop = plan.reason
        self._model_warning = statistics.model_warning or self._model_warning
        self._source_counts[plan.source.value] += 1
        stamp_ns = plan.trajectory.stamp_ns
        if self._first_stamp_ns is None:
            self._first_stamp_ns = stamp_ns
        deviation_m = self._playback.recorded_trajectory.compute_mean_deviation(plan.trajectory)
        if deviation_m is not None:
            self._deviations_m.append(deviation_m)
        cycle_ms = statistics.last_plan.cycle_ms if statistics.last_plan else None
        if cycle_ms is not None:
            cycle_ms = round(cycle_ms, 1)
            self._cycle_durations_ms.append(cycle_ms)
        record = {
            "stamp": str(stamp_ns),
            "time": round((stamp_ns - self._first_stamp_ns) / NS_PER_S, 3),
            "source": plan.source.value,
            "mode": statistics.mode.value,
            "reason": plan.reason,
            "newStop": is_new_stop,
            "speed": round(float(plan.trajectory.states[0, SPEED]), 2),
            "deviation": None if deviation_m is None else round(deviation_m, 2),
            "cycleMs": cycle_ms,
            "ageMs": round((now_ns - stamp_ns) / 1e6, 1),
            "inputs": [f"{topic}: {message}" for topic, message in statistics.input_errors],
            "path": encode_path(shift_states(plan.trajectory.states, self._base_offset)[:, :2]),
        }
        write_data_block(self._report_file, "cycle", record)
        is_periodic_image = is_new_cycle and (summary.cycles - 1) % self._image_stride == 0
        if is_periodic_image or (is_new_stop and summary.stops <= MAX_STOP_IMAGE_COUNT):
            detail = self._render_executor.submit(self._render_detail, plan_index, plan, statuses, get_frame)
            self._pending_details.append(detail)
            self._flush_details(MAX_PENDING_IMAGE_COUNT)

    def get_summary(self, startup_fault: Fault | None) -> ReplaySummary:
        """Raises `GoalflowError` if no cycle gave a plan. `startup_fault` is the last fault before the first cycle."""
        summary = self._update_summary()
        if not self._cycle_durations_ms:
            cause = summary.first_stop or str(startup_fault or "the inputs were never complete at one time")
            causes = "; ".join([cause, *self._playback.warnings])
            raise GoalflowError(f"no frame of {summary.bag} could be planned: {causes}")
        return summary

    def close(self) -> None:
        self._flush_details(0)
        self._render_executor.shutdown()
        write_data_block(self._report_file, "summary", vars(self._update_summary()))

    def _update_summary(self) -> ReplaySummary:
        summary = self._summary
        summary.sources, summary.notes = dict(self._source_counts), self._playback.notes
        summary.warnings = self._playback.warnings + ([self._model_warning] if self._model_warning else [])
        if self._deviations_m:
            summary.mean_deviation = round(float(np.mean(self._deviations_m)), 3)
        if self._cycle_durations_ms:
            summary.cycle_ms = {
                f"p{rank}": round(float(np.percentile(self._cycle_durations_ms, rank)), 1) for rank in (50, 99)
            }
        return summary

    def _render_detail(
        self, plan_index: int, plan: Plan, statuses: list[Status], get_frame: FrameGetter
    ) -> dict[str, Any]:
        jpeg_base64 = None
        if frame := get_frame():
            bgr = cv2.cvtColor(draw_cycle(frame, plan, self._settings), cv2.COLOR_RGB2BGR)
            jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
            jpeg_base64 = base64.b64encode(jpeg.tobytes()).decode()
        return {"cycle": plan_index, "picture": jpeg_base64, "statuses": [vars(status) for status in statuses]}

    def _flush_details(self, max_pending_count: int) -> None:
        while len(self._pending_details) > max_pending_count:
            detail = self._pending_details.popleft().result()
            write_data_block(self._report_file, "detail", detail, detail["cycle"])


@contextmanager
def open_result_writer(options: OutputOptions, playback: Playback, settings: Settings) -> Iterator[ResultWriter]:
    with (
        BagWriter(options.staging_directory / BAG_DIRECTORY_NAME) as bag,
        (options.staging_directory / REPORT_FILE_NAME).open("w", encoding="utf-8") as report_file,
    ):
        write_page(report_file)
        with closing(ResultWriter(options, playback, settings, bag, report_file)) as writer:
            yield writer
