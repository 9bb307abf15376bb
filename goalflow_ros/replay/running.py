"""Runs one replay: offline in this process, or live through a planner node."""

import json
import math
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from goalflow_ros.bags.playback import Playback, PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import OutputDirectory, has_entries
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.config.updates import apply_changes
from goalflow_ros.inputs.topics import COMPRESSED_SUFFIX, IMAGE_TOPICS, is_rectified
from goalflow_ros.messages import outputs
from goalflow_ros.messages.markers import build_markers
from goalflow_ros.node_launcher import format_remap_arguments, open_isolated_launcher
from goalflow_ros.replay.baseline import DEFAULT_TOLERANCE_M, compare_with_baseline, format_changes, read_paths
from goalflow_ros.replay.legacy import find_legacy_files
from goalflow_ros.replay.results import (
    BAG_DIRECTORY_NAME,
    REPORT_FILE_NAME,
    SCENE_DIRECTORY_NAME,
    OutputOptions,
    ReplaySummary,
    ResultWriter,
    open_result_writer,
)
from goalflow_ros.replay.run_record import RUN_RECORD_FILE_NAME, read_run_record
from goalflow_ros.supervision.cycle import PlannerInterface
from goalflow_ros.supervision.faults import Fault
from goalflow_ros.supervision.scene_recorder import SceneRecorder
from goalflow_ros.supervision.supervisor import Supervisor

OUTPUT_ENTRY_NAMES = BAG_DIRECTORY_NAME, REPORT_FILE_NAME, RUN_RECORD_FILE_NAME, SCENE_DIRECTORY_NAME

ProgressCallback = Callable[[float], None]  # receives the completed fraction; may raise to abort the replay


@dataclass(frozen=True)
class ReplayJob:
    bag: Path
    output_directory: Path
    settings: Settings = field(default_factory=Settings)
    playback_options: PlaybackOptions = field(default_factory=PlaybackOptions)
    live: bool = False
    rate: float | None = None  # live playback rate as a multiple of real time; None waits for each plan
    overwrite: bool = False
    baseline: Path | None = None  # the output directory of an earlier replay
    tolerance: float = DEFAULT_TOLERANCE_M
    include_sensors: bool = False  # whether the output bag contains the played inputs


def replay_bag(
    job: ReplayJob, on_progress: ProgressCallback = lambda _: None, planner: PlannerInterface | None = None
) -> ReplaySummary:
    """Run `job` and write its output directory. Offline, `planner` replaces the one created from `job.settings`."""
    if not 0 <= job.tolerance < math.inf:
        raise GoalflowError(f"--tolerance must be finite and at least 0; got {job.tolerance:g}")
    _check_directories(job)
    with open_bag(job.bag) as bag:
        input_paths = [*bag.file_paths, *([job.baseline / BAG_DIRECTORY_NAME] if job.baseline else [])]
        output = OutputDirectory(job.output_directory, "replay", OUTPUT_ENTRY_NAMES, input_paths, find_legacy_files)
        with output.stage_result(keep_interrupted=True) as staging_directory:
            playback = Playback(bag, job.playback_options, job.settings)
            if job.live:
                summary = _replay_live(job, staging_directory, playback, on_progress)
            else:
                planner = planner or _load_planner(playback.adapt_settings(job.settings))
                if (settings := playback.adapt_settings(planner.settings)) is not planner.settings:
                    planner.update_settings(settings)
                summary = _replay_offline(job, staging_directory, playback, planner, on_progress)
            if job.baseline:
                summary.baseline = compare_with_baseline(staging_directory, job.baseline, job.tolerance)
    return summary


def assert_unchanged(
    bag: Path | str,
    baseline: Path | str,
    settings: Settings | None = None,
    tolerance: float = DEFAULT_TOLERANCE_M,
    **playback_options: Any,
) -> None:
    """Replay `bag`, and raise AssertionError if a path differs by more than `tolerance` m from the run in `baseline`.

    `playback_options` are the fields of `PlaybackOptions`. On failure the output is kept at the path in the message.
    """
    options = PlaybackOptions(**playback_options)
    output_directory = Path(tempfile.mkdtemp(prefix="goalflow-replay-"))
    job = ReplayJob(
        Path(bag), output_directory, settings or Settings(), options, baseline=Path(baseline), tolerance=tolerance
    )
    comparison = replay_bag(job).baseline
    if comparison and not comparison["same"]:
        message = f"{comparison['message']}; see {output_directory / REPORT_FILE_NAME}"
        raise AssertionError("\n".join([message, *format_changes(comparison)]))
    shutil.rmtree(output_directory)


def _check_directories(job: ReplayJob) -> None:
    if has_entries(job.output_directory) and not job.overwrite:
        raise GoalflowError(f"{job.output_directory} is not empty; choose another --out, or add --overwrite")
    if job.baseline:
        if not (job.baseline / BAG_DIRECTORY_NAME).is_dir():
            raise GoalflowError(f"the baseline {job.baseline} is not the --out directory of an earlier replay")
        next(read_paths(job.baseline))  # fail before the replay if the baseline is unreadable
        read_run_record(job.baseline)


def _load_planner(settings: Settings) -> PlannerInterface:
    from goalflow_ros.planning.factory import create_planner  # slow import, deferred until the bag is validated

    planner = create_planner(settings)
    planner.warm_up()
    return planner


def _replay_offline(
    job: ReplayJob,
    staging_directory: Path,
    playback: Playback,
    planner: PlannerInterface,
    on_progress: ProgressCallback,
) -> ReplaySummary:
    supervisor = Supervisor(planner)
    scene_recorder = SceneRecorder(planner.settings, staging_directory / SCENE_DIRECTORY_NAME)
    supervisor.inputs.set_source_topics(playback.topic_mapping)
    for topic in playback.input_types:
        supervisor.inputs.expect_topic(topic)
    output_options = OutputOptions(staging_directory, job.output_directory, "offline", job.include_sensors)
    with open_result_writer(output_options, playback, planner.settings) as writer:
        writer.record_run(planner.model_info)
        now_ns: int | None = None
        startup_fault: Fault | None = None
        for event in playback.iterate_events():
            on_progress(playback.progress)
            # Step before receiving, so that a cloud whose `inputs.sync_wait` has expired is not replaced by the next.
            if event.now_ns != now_ns:
                now_ns = event.now_ns
                _step_supervisor(supervisor, now_ns, writer, scene_recorder)
            if event.topic:
                writer.record_input(event)
                supervisor.receive_message(event.topic, event.message, event.now_ns)
                _step_supervisor(supervisor, event.now_ns, writer, scene_recorder)
            if event.topic == "points" and not supervisor.diagnostics_state.cycle_count:
                startup_fault = supervisor.get_fault(event.now_ns)
        return writer.get_summary(startup_fault)


def _step_supervisor(supervisor: Supervisor, now_ns: int, writer: ResultWriter, scene_recorder: SceneRecorder) -> None:
    """Run one supervisor step, and write the messages that the node would publish for it."""
    result = supervisor.run_step(now_ns)
    if result is None:
        return
    statuses = supervisor.build_diagnostics(now_ns)
    for topic, spec in (
        *result.build_messages(),
        ("/diagnostics", outputs.build_diagnostic_array(now_ns, NODE_NAME, statuses)),
        ("~/markers", build_markers(result.plan, result.base_frame, supervisor.settings.world.show_grid)),
    ):
        writer.bag.write_message(topic, spec, now_ns)
    writer.record_plan(result.plan, supervisor.get_statistics(now_ns), statuses, now_ns, lambda: result.frame)
    scene_recorder.record_result(result)


def _check_message_packages(playback: Playback) -> None:
    """Raise if rclpy is installed, but not the package of a topic that a live replay would publish."""
    for name, topic in playback.topic_mapping.items():
        package_name = playback.input_types[name].split("/")[0]
        if find_spec("rclpy") and not find_spec(package_name):
            raise GoalflowError(
                f"--live needs the ROS package {package_name} to publish {topic}; "
                f"install it, omit the input with --map {name}:=, or replay without --live"
            )


def _replay_live(
    job: ReplayJob, staging_directory: Path, playback: Playback, on_progress: ProgressCallback
) -> ReplaySummary:
    _check_message_packages(playback)
    player_request = {
        "bag": str(job.bag),
        "out": str(job.output_directory),
        "selection": asdict(job.playback_options),
        "rate": job.rate,
        "include_sensors": job.include_sensors,
        "staging_directory": str(staging_directory),
    }
    # The planner node recognizes rectified images by their topic name.
    remap_arguments = format_remap_arguments(
        (name, f"rectified/{name}")
        for name, topic in playback.topic_mapping.items()
        if name.removesuffix(COMPRESSED_SUFFIX) in IMAGE_TOPICS.values() and is_rectified(topic, job.settings.inputs)
    )
    settings = playback.adapt_settings(job.settings)
    scene_directory = staging_directory.absolute() / SCENE_DIRECTORY_NAME
    planner_settings = apply_changes(settings, {"supervision.scene_folder": scene_directory})
    last_report = {}
    with open_isolated_launcher() as launcher:
        launcher.start_node("goalflow_ros.ros.planner_node", planner_settings, *remap_arguments)
        player = launcher.start_node(
            "goalflow_ros.ros.tools.bag_player_node",
            settings,
            json.dumps(player_request),
            *remap_arguments,
            use_sim_time=False,
        )
        for line in launcher.read_output_lines(player):
            if line.startswith("{"):  # the DDS implementation also writes to stdout
                last_report = json.loads(line)
                on_progress(last_report["share"])
    if "summary" not in last_report:  # the player exited on a signal
        raise KeyboardInterrupt
    return ReplaySummary(**last_report["summary"] | {"notes": playback.notes})
