"""`goalflow replay` as a subprocess, with the shipped model."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import real_bags
import stack_bags
import street
from lanelet_town import write_lanelet_town

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.config.loading import load_settings
from goalflow_ros.replay.running import ReplayJob, assert_unchanged, replay_bag

LIVE_TOLERANCE_M = 0.001


def run_replay(*arguments, expected_exit_code=0, working_directory=None):
    command = [sys.executable, "-m", "goalflow_ros.cli", "replay", *map(str, arguments), "--json"]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True, timeout=900)
    assert process.returncode == expected_exit_code, process.stderr
    assert "Traceback" not in process.stderr
    return json.loads(process.stdout)


def read_serialized_paths(output_directory):
    with open_bag(output_directory / "bag") as bag:
        return list(bag.read_messages(["/goalflow_planner/path"]))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """The front image is rectified, so a live planner that applied the distortion D would plan different paths."""

    def rectify_front_camera(tick, topic, spec):
        if topic == "camera/front/camera_info":
            spec = street.replace_fields(spec, d=np.array([-0.35, 0.17, 0.0, 0.0, -0.05]))
        return topic.replace("front/image", "front/image_rect"), spec

    return street.write_bag(tmp_path_factory.mktemp("input") / "street", edit=rectify_front_camera, jpeg=True)


@pytest.fixture(scope="module")
def baseline(bag):
    assert run_replay(bag, "--out", bag.parent / "baseline")["cycles"] == 12
    return bag.parent / "baseline"


def test_replay_is_byte_identical_under_cpu_load(tmp_path, bag, baseline):
    busy_loop = [sys.executable, "-c", "while True: pass"]
    load_processes = [subprocess.Popen(busy_loop) for _ in range(min(os.cpu_count(), 4))]
    try:
        run_replay(bag, "--out", tmp_path)
    finally:
        for process in load_processes:
            process.kill()
            process.wait()
    assert read_serialized_paths(tmp_path) == read_serialized_paths(baseline)


@pytest.mark.ros
@pytest.mark.usefixtures("launcher")
def test_live_replay_matches_offline_replay(tmp_path, bag, baseline):
    options = "--live", "--include-sensors", "--baseline", baseline, "--tolerance", LIVE_TOLERANCE_M
    result = run_replay(bag, "--out", tmp_path, *options)
    assert (result["cycles"], result["baseline"]["same"]) == (12, True)
    expected_change = {"section": "software", "key": "execution", "baseline": "offline", "current": "live"}
    assert result["baseline"]["changes"] == [expected_change]
    with open_bag(tmp_path / "bag") as output_bag:
        assert [output_bag.message_counts[topic] for topic in ("/tf_static", "/tf", "/points")] == [1, 12, 12]


@pytest.mark.ros
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize(
    ("write_bag", "package_name", "input_names"),
    [
        (stack_bags.write_autoware_bag, "autoware_planning_msgs", ["map", "route", "objects", "traffic_lights/status"]),
        (stack_bags.write_nav2_bag, "map_msgs", ["route", "drivable_area"]),
    ],
    ids=["autoware", "nav2"],
)
def test_live_replay_delivers_inputs_of_stack(tmp_path, write_bag, package_name, input_names):
    """The paths are not compared with an offline run's, because DDS does not order messages across topics."""
    pytest.importorskip(package_name)
    settings = load_settings(None, [f"map.file={write_lanelet_town(tmp_path)}"] if "map" in input_names else [], {})
    summary = replay_bag(ReplayJob(write_bag(tmp_path / "in"), tmp_path / "out", settings, live=True))
    assert summary.cycles == stack_bags.TICK_COUNT
    with open_bag(tmp_path / "out" / "bag") as output_bag:
        *_, (topic, _, data) = output_bag.read_messages(["/diagnostics"])
        messages = {status.name: status.message for status in output_bag.deserialize_message(topic, data).status}
    assert {messages[f"goalflow_planner: input {name}"] for name in [*input_names, "goal_pose"]} == {"ok"}


def test_assert_unchanged_detects_changed_setting(bag, baseline):
    assert_unchanged(bag, baseline)
    with pytest.raises(AssertionError, match=r"(?s)the first difference is at.*speed_limit: 14.0 -> 2.0"):
        assert_unchanged(bag, baseline, load_settings(None, ["speed_limit=2"], {}))


def test_batch_replay_continues_after_invalid_bag(tmp_path, bag):
    (tmp_path / "invalid.mcap").touch()
    arguments = "--out", tmp_path / "out", "--workers", 2, "--junit", tmp_path / "junit.xml"
    result = run_replay(bag, tmp_path / "invalid.mcap", *arguments, expected_exit_code=1)
    assert (result["cycles"], len(result["errors"])) == (12, 1)
    assert (tmp_path / "out" / "street" / "report.html").exists()
    assert 'errors="1"' in (tmp_path / "junit.xml").read_text()


def test_replay_on_ray_resolves_relative_paths(tmp_path, bag, baseline, ray_address):
    result = run_replay(bag, "--out", "out", "--baseline", baseline, "--ray", ray_address, working_directory=tmp_path)
    assert (result["cycles"], result["baseline"]["same"]) == (12, True)
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.ros
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("clip", real_bags.CLIP_NAMES)
def test_live_replay_of_real_sensors_plans_collision_free_paths(real_data, tmp_path, clip):
    frames = real_bags.write_bag(real_data / "sensors" / clip, tmp_path / "in")
    result = run_replay(tmp_path / "in", "--out", tmp_path / "out", "--live")
    frame_count = real_bags.LEAD_IN_FRAME_COUNT + len(frames)
    with open_bag(tmp_path / "out" / "bag") as output_bag:
        assert result["cycles"] == output_bag.message_counts["/goalflow_planner/path"] == frame_count
        assert output_bag.message_counts["/diagnostics"] >= frame_count

    for plan in real_bags.measure_plans(frames, tmp_path / "out"):
        assert plan.source in ("network", "alternative")
        assert plan.path[-1, 0] >= 15
        assert plan.clearance_m > 0
