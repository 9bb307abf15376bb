"""Programs and files of release 0.1.0 keep working. That release wrote the files in `release_0_1_0/`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import iterate_settings
from goalflow_ros.replay.running import assert_unchanged
from goalflow_ros.safety.check import check
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.safety.stop import controlled_stop, gentlest_stop
from goalflow_ros.scene import Kind
from goalflow_ros.world import SensorFault, WorldBuilder

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")
INTERFACE = json.loads((RELEASE_DIRECTORY / "interface.json").read_text())
SCENE_PATH = RELEASE_DIRECTORY / "scene.npz"
RECORD_OPTIONS = ["--seed=0", "--duration=0.5", "--width=64", "--points=10000", "--jpeg"]  # those of the baseline


def run_json_command(*arguments):
    return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout)


def collect_key_paths(value, prefix=""):
    """Return the dotted paths of all keys in a JSON value. List items share their list's path."""
    if isinstance(value, dict):
        nested_paths = (collect_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
        return {prefix + key for key in value}.union(*nested_paths)
    return set().union(*(collect_key_paths(item, prefix) for item in value)) if isinstance(value, list) else set()


def assert_has_released_keys(command, output):
    assert set(INTERFACE["json_keys"][command]) - collect_key_paths(output) == set()


@pytest.fixture(scope="module")
def input_bag(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "bag"
    assert_has_released_keys("record", run_json_command("record", f"--out={path}", *RECORD_OPTIONS))
    return path


def test_released_parameters_exist():
    assert set(INTERFACE["parameters"]) - {key for key, _, _ in iterate_settings(Settings())} == set()


@pytest.mark.parametrize("command", INTERFACE["options"])
def test_released_options_exist(command):
    parameters = typer.main.get_command(app).commands[command].params
    options = {option for parameter in parameters for option in parameter.opts + parameter.secondary_opts}
    assert set(INTERFACE["options"][command]) - options == set()


def test_released_scene_file_gives_released_scores():
    output = run_json_command("score", SCENE_PATH)
    assert_has_released_keys("score", output)
    for metric, expected in INTERFACE["scene_scores"].items():
        assert output[metric][: len(expected)] == pytest.approx(expected, abs=1e-6), metric


def test_released_replay_baseline_is_compared(input_bag, tmp_path):
    baseline = tmp_path / "baseline"
    shutil.unpack_archive(RELEASE_DIRECTORY / "replay_baseline.tar.xz", baseline)
    # The plans have changed since the release, so only the pairing and the comparison are tested.
    options = [f"--out={tmp_path / 'run'}", f"--baseline={baseline}", "--tolerance=100"]
    output = run_json_command("replay", input_bag, *options)
    assert_has_released_keys("replay", output)
    assert (output["baseline"]["unpaired"], output["baseline"]["changes"]) == (0, None)
    assert_unchanged(input_bag, baseline, start=0.0, duration=1.0, tolerance=100.0)
    with pytest.raises(AssertionError):
        assert_unchanged(input_bag, baseline, tolerance=0.0)


def test_doctor_output_has_released_keys(input_bag):
    # The doctor compares the wall-clock cycle time with supervision.timeout, so the default fails under CPU load.
    assert_has_released_keys("doctor", run_json_command("doctor", input_bag, "--set=supervision.timeout=10"))


def test_hazards_output_has_released_keys():
    assert_has_released_keys("hazards", run_json_command("hazards", "--episodes=1", "--workers=1"))


def test_eval_output_has_released_keys(tmp_path):
    options = ["--generated=1", "--junctions=0", "--planner=expert", f"--out={tmp_path / 'eval.html'}"]
    assert_has_released_keys("eval", run_json_command("eval", *options))


@pytest.mark.parametrize("tracker", ["navsim", "planner"])
def test_check_result_has_documented_members(tracker):
    scene = load_scene(SCENE_PATH)
    result = check(scene.plans, scene.world, Settings(vehicle={"width": 5.0, "front": 20.0}), tracker=tracker)
    index = int(np.argmin(result.safe))
    assert result.states.shape == (len(scene.plans), 41, 11)
    assert sum(result.vetoes().values()) == np.count_nonzero(~result.safe) > 0
    assert str(result.veto(index)).split()[0] in result.vetoes()
    assert np.isfinite(result.veto_time[index])
    assert np.isfinite(result.scores.progress_raw[index])
    assert "nc" in result.scores.of(index)
    result.contact(index)


def test_documented_stop_functions_end_at_standstill():
    world, settings = load_scene(SCENE_PATH).world, Settings()
    for states in controlled_stop(world.ego, None, 4.0, settings.vehicle), gentlest_stop(world, None, settings):
        assert states[-1, 3] == 0


def test_world_builder_has_documented_interface(create_frame):
    builder, frame = WorldBuilder(Settings()), create_frame(walls=[(12.0, -1.0, 1.0)])
    world = builder.update(frame)
    assert Kind.GENERIC in world.obstacles.kind
    assert {"cloud", "sight", "screens", "road", "lights", "centerline", "past_states"} <= vars(world).keys()
    with pytest.raises(SensorFault, match="the LiDAR cloud is empty"):
        builder.update(replace(frame, stamp_ns=frame.stamp_ns + 10**8, points=frame.points[:0]))
