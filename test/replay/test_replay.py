import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import faults
import numpy as np
import pytest
import street

from goalflow_ros.bags.playback import PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.messages import inputs
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.replay.baseline import compare_with_baseline, read_paths, write_junit
from goalflow_ros.replay.running import ReplayJob, replay_bag

RELEASED_BASELINE_PATH = Path(__file__).parents[1] / "compatibility/release_0_1_0/replay_baseline.tar.xz"


def run_replay(bag, output_directory, planner=None, on_progress=lambda _: None, **options):
    job = ReplayJob(bag, output_directory, **options)
    return replay_bag(job, on_progress, planner or street.FaultInjectingPlanner(job.settings))


def drop_topics(*topics):
    return lambda tick, topic, spec: None if topic in topics else (topic, spec)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return street.write_bag(tmp_path_factory.mktemp("input") / "street")


@pytest.fixture(scope="module")
def baseline(bag):
    summary = run_replay(bag, bag.parent / "baseline")
    assert (summary.cycles, summary.stops, summary.sources) == (12, 0, {"network": 12})
    assert summary.mean_deviation < 0.01
    return bag.parent / "baseline"


def test_output_bag_contains_every_topic_for_every_frame(baseline):
    with open_bag(baseline / "bag") as bag:
        expected_counts = {f"/goalflow_planner/{name}": 12 for name in ("path", "trajectory", "markers")}
        assert bag.message_counts == expected_counts | {"/diagnostics": 12, "/tf": 12, "/tf_static": 1}
    assert [stamp for stamp, _ in read_paths(baseline)] == [street.get_stamp_ns(tick) for tick in range(12)]


@pytest.mark.parametrize(
    "bag_options",
    [{"jpeg": True}, {"lag_ns": 40_000_000}, {"lag_ns": 3600 * 10**9}, {"edit": drop_topics("goal_pose")}],
    ids=["jpeg", "recorded late", "recorded on another clock", "no goal"],
)
def test_equivalent_recordings_give_identical_paths(tmp_path, baseline, bag_options):
    summary = run_replay(
        street.write_bag(tmp_path / "in", **bag_options), tmp_path / "out", baseline=baseline, tolerance=1e-9
    )
    assert summary.baseline["same"], summary.baseline["message"]
    assert any("follows the recorded drive" in note for note in summary.notes) == ("edit" in bag_options)


def test_shipped_model_is_invariant_to_image_encoding_and_map_offset(tmp_path, bag):
    def edit_message(tick, topic, spec):
        if topic == faults.FRONT_IMAGE_TOPIC:
            frame = street.create_frame(tick)
            return f"{topic}/compressed", inputs.build_compressed_image(
                frame.stamp_ns, "camera_front", frame.cameras["front"], "png"
            )
        if topic == faults.LEFT_IMAGE_TOPIC:
            bgra = np.pad(spec.fields["data"][..., ::-1], ((0, 0), (0, 3), (0, 1)))
            return topic, street.replace_fields(spec, encoding="bgra8", data=bgra, step=bgra[0].size)
        return topic, spec

    shift = np.array([5e5, 5.4e6, 0.0])
    replay_bag(ReplayJob(bag, tmp_path / "plain"))
    replay_bag(
        ReplayJob(
            street.write_bag(tmp_path / "in", edit=edit_message, origin=street.ORIGIN + shift), tmp_path / "other"
        )
    )
    for (_, shifted_path), (_, path) in zip(
        read_paths(tmp_path / "other"), read_paths(tmp_path / "plain"), strict=True
    ):
        assert np.abs(shifted_path - shift[:2] - path).max() < 1e-3


def test_replay_fails_without_valid_frame(tmp_path):
    def edit_message(tick, topic, spec):
        return topic, street.replace_fields(spec, width=10**9) if topic == "points" else spec

    with pytest.raises(GoalflowError, match="points: the cloud has 1,000,000,000 points; the limit is"):
        run_replay(street.write_bag(tmp_path / "in", edit=edit_message), tmp_path / "out")


def test_start_offset_keeps_static_transforms_and_goal(tmp_path, bag):
    summary = run_replay(bag, tmp_path, playback_options=PlaybackOptions(start=0.45, duration=0.4))
    assert [stamp for stamp, _ in read_paths(tmp_path)] == [street.get_stamp_ns(tick) for tick in range(5, 9)]
    assert not summary.notes


def test_goal_option_overrides_recorded_goal(tmp_path, bag):
    goal_behind_ego = tuple(to_parent_frame(np.array([-8.0, 0.0]), street.ORIGIN))
    settings = load_settings(None, [f"supervision.scene_folder={tmp_path / 'vehicle'}"], {})
    assert (
        "not ahead"
        in run_replay(
            bag, tmp_path, settings=settings, playback_options=PlaybackOptions(goal=goal_behind_ego)
        ).first_stop
    )
    assert [file.parent.name for file in tmp_path.rglob("scene_*.npz")] == ["scenes"]


def test_baseline_comparison_detects_difference_before_time_jump(tmp_path):
    for name, first_x in (("before", 0.0), ("after", 1.0)):
        with BagWriter(tmp_path / name / "bag") as writer:
            for time_ns, x in enumerate([first_x, 0.0]):
                writer.write_message("~/path", inputs.build_route(street.get_stamp_ns(0), np.full((41, 2), x)), time_ns)
    assert compare_with_baseline(tmp_path / "after", tmp_path / "before", 0.05)["differing"] == 1


def test_input_gap_causes_stop_with_reason(tmp_path):
    bag = street.write_bag(tmp_path / "in", 24, lambda tick, *message: None if 4 <= tick < 16 else message)
    summary = run_replay(bag, tmp_path / "out")
    assert (summary.cycles, summary.stops) == (12, 1)
    assert "stale" in summary.first_stop


def test_missing_extrinsics_are_reported_and_can_be_configured(tmp_path):
    bag = street.write_bag(
        tmp_path / "in", edit=drop_topics("/tf_static", faults.LEFT_IMAGE_TOPIC, "camera/right/image")
    )
    with pytest.raises(GoalflowError, match=r"no frame .* no transform from 'lidar' .* inputs\.mounts\.points"):
        run_replay(bag, tmp_path / "out")
    settings = load_settings(None, ["inputs.mounts={points: 1.4 0 2 0 0 0, front: 1.7 0 1.5 0 0 0}"], {})
    assert run_replay(bag, tmp_path / "out", settings=settings).cycles == 12


def test_baseline_difference_is_located_and_written_as_junit(tmp_path, bag, baseline):
    def add_lateral_offset(plan):
        states = plan.trajectory.states.copy()
        states[20:, 1] += 0.3 * (plan.trajectory.stamp_ns >= street.get_stamp_ns(7))
        return replace(plan, trajectory=replace(plan.trajectory, states=states))

    summary = run_replay(
        bag, tmp_path / "out", street.FaultInjectingPlanner(inject_fault=add_lateral_offset), baseline=baseline
    )
    assert summary.baseline["message"] == (
        "5 of 12 plans differ by more than 0.05 m, at most by 0.300 m; "
        "the first difference is at 0.70 s, 2.0 s into the plan"
    )
    partial_summary = run_replay(
        bag, tmp_path / "short", baseline=baseline, playback_options=PlaybackOptions(duration=0.55)
    )
    assert (partial_summary.baseline["same"], partial_summary.baseline["unpaired"]) == (False, 6)
    write_junit(tmp_path / "junit.xml", [(bag, summary), (bag, GoalflowError("<\x00>"))])
    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["2", "1", "1"]


def test_overwrite_requires_option_and_never_replaces_input(tmp_path, bag):
    (tmp_path / "user.txt").touch()
    with pytest.raises(GoalflowError, match="--overwrite"):
        run_replay(bag, tmp_path)
    for _ in range(2):
        run_replay(bag, tmp_path, overwrite=True)
    assert (tmp_path / "user.txt").exists()
    for options in ({"bag": tmp_path / "bag"}, {"bag": bag, "baseline": tmp_path}):
        with pytest.raises(GoalflowError, match="would overwrite"):
            run_replay(output_directory=tmp_path, overwrite=True, **options)


def test_interrupted_replay_leaves_valid_bag(tmp_path, bag):
    def interrupt_halfway(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_replay(bag, tmp_path, on_progress=interrupt_halfway)
    with open_bag(tmp_path / "bag") as output_bag:
        assert (output_bag.warnings, output_bag.message_counts["/goalflow_planner/path"]) == ([], 6)
    assert (tmp_path / "bag" / "metadata.yaml").exists()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run_with_scene(bag):
    """A replay whose planner stops, so that it saves a scene."""
    planner = street.FaultInjectingPlanner(inject_fault=lambda plan: replace(plan, source=TrajectorySource.STOP))
    run_replay(bag, bag.parent / "stopped", planner)
    assert list((bag.parent / "stopped" / "scenes").iterdir())
    return bag.parent / "stopped"


@pytest.fixture(params=["with manifest", "version 0.1.0"])
def earlier_run(request, tmp_path, run_with_scene):
    if request.param == "with manifest":
        return shutil.copytree(run_with_scene, tmp_path / "run")
    shutil.copytree(run_with_scene, tmp_path / "run", ignore=shutil.ignore_patterns(".goalflow-*", "run.json", "bag"))
    shutil.unpack_archive(RELEASED_BASELINE_PATH, tmp_path / "run")
    return tmp_path / "run"


def test_overwrite_replaces_whole_earlier_run(bag, earlier_run):
    assert run_replay(bag, earlier_run, overwrite=True, playback_options=PlaybackOptions(duration=0.25)).out == str(
        earlier_run
    )
    assert len(list(read_paths(earlier_run))) == 3
    assert {path.name for path in earlier_run.iterdir()} == {".goalflow-replay.json", "bag", "report.html", "run.json"}


@pytest.mark.parametrize("name", ["scenes/notes.txt", f"scenes/scene_{7:019d}.npz", "bag/drive.db3", "report.html"])
def test_overwrite_rejects_user_file_in_earlier_run(bag, earlier_run, name):
    (earlier_run / name).write_text("user data")
    contents = read_files(earlier_run)
    with pytest.raises(GoalflowError, match="was not written by `goalflow replay`"):
        run_replay(bag, earlier_run, overwrite=True)
    assert read_files(earlier_run) == contents


def test_overwrite_rejects_recorded_bag_in_earlier_run(bag, earlier_run):
    shutil.rmtree(earlier_run / "bag")
    street.write_bag(earlier_run / "bag", 1)
    with pytest.raises(GoalflowError, match=r"bag\.mcap was not written"):
        run_replay(bag, earlier_run, overwrite=True)


def test_failed_or_interrupted_replay_keeps_earlier_run(tmp_path, bag, earlier_run):
    def raise_interrupt(fraction):
        if fraction > 0.2:
            raise KeyboardInterrupt

    contents = read_files(earlier_run)
    with pytest.raises(GoalflowError, match="no frame"):
        run_replay(street.write_bag(tmp_path / "in", 2, drop_topics("/tf_static")), earlier_run, overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        run_replay(bag, earlier_run, on_progress=raise_interrupt, overwrite=True)
    assert read_files(earlier_run) == contents
