"""End-to-end tests of the commands that run the simulator, with the shipped model."""

import json
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from goalflow_ros.benchmarks.commands import TOOL_JOBS
from goalflow_ros.cli.main import app

COMMAND_TIMEOUT_S = 900


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_subprocess(*arguments):
    command = [sys.executable, "-m", "goalflow_ros.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S)


def run_json_subprocess(*arguments):
    process = run_subprocess(*arguments, "--json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def run_json_in_process(*arguments):
    """Return the command's JSON output without the cost of the imports and of loading the kernels again."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("options", [pytest.param([], marks=pytest.mark.ros), ["--no-ros"]], ids=["ros", "no-ros"])
def test_demo_reaches_goal(options):
    result = run_json_subprocess("demo", *options)
    assert (result["reached_goal"], result["at_fault_collisions"], result["off_road"]) == (True, 0, False)
    assert result["network_share"] > 0.8
    assert ("ros_domain" in result) == (not options)
    assert Image.open(result["animation"]).n_frames > 50


def test_eval_result_is_identical_for_serial_parallel_and_ray(ray_address):
    arguments = "eval", "--generated", 2, "--seed", 2020, "--planner", "expert"
    serial_result = run_json_in_process(*arguments, "--workers", 1)
    assert run_json_subprocess(*arguments, "--workers", 2) == serial_result
    assert run_json_subprocess(*arguments, "--ray", ray_address) == serial_result
    assert (serial_result["episodes"], serial_result["successes"], serial_result["network_share"]) == (2, 2, 0)


def test_eval_succeeds_without_route_and_map():
    result = run_json_in_process("eval", "--generated", 1, "--seed", 2022, "--sensors-only", "--junctions", 1)
    assert (result["successes"], result["at_fault_collisions"]) == (1, 0)
    assert result["network_share"] > 0.8


def test_eval_generates_long_route_on_opendrive_map(real_data):
    map_path = real_data / "maps" / "Town02.xodr"
    result = run_json_in_process("eval", "--generated", 1, "--seed", 400, "--map", map_path, "--planner", "expert")
    assert result["successes"] == 1
    assert result["distance"] > 290


def test_recorded_bag_replays_without_stops():
    assert run_json_in_process("record", "--out", "bag", "--duration", 1.5, "--jpeg")["frames"] == 15
    result = run_json_in_process("replay", "bag", "--out", "replayed")
    assert (result["cycles"], result["stops"]) == (15, 0)


@pytest.mark.parametrize("options", [[], ["--sensors-only"]])
def test_bench_times_every_stage(options):
    result = run_json_in_process("bench", "--repeat", 5, "--width", 320, "--points", 20000, *options)
    assert result["cycles"] == 5
    assert ("no route" in result["input"]) == bool(options)
    assert {"world", "model", "check"} <= result["stage_ms"].keys()
    assert result["stage_ms"]["model"]["p50"] < result["cycle_ms"]["p50"] <= result["cycle_ms"]["p99"]
    assert "cores" in result["hardware"]


def test_bench_tools_runs_small_and_large_jobs_and_leaves_no_files(tmp_path, monkeypatch):
    job = TOOL_JOBS["eval"]  # its default episodes are several times as long
    monkeypatch.setitem(TOOL_JOBS, "eval", job._replace(argument_template=f"{job.argument_template} --family ncap"))
    few_candidates = "--set", "anchor_size=4"  # no assertion depends on the plans
    tools = run_json_in_process("bench", "--tools", "--repeat", 10, "--seed", 2022, *few_candidates)["tools"]
    assert list(tools) == ["record", "eval", "train"]
    assert [run["count"] for run in tools["record"].values()] == [1, 10]
    assert [run["arguments"] for run in tools["train"].values()] == [f"--episodes 1 --steps {n}" for n in (1, 10)]
    runs = [run for runs_by_size in tools.values() for run in runs_by_size.values()]
    assert all(run["count"] and {"wall_s", "peak_memory_mb"} <= run.keys() for run in runs)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("eval --generated 1 --seed 1000000", "for training"),
        ("eval", "either --scenarios"),
        ("eval --generated 1 --planner human", "only recorded scenes"),
        ("eval --generated 1 --map missing.xodr", "no OpenDRIVE map missing.xodr"),
        ("train --out model --bags missing", "no bag missing"),
        ("eval --generated 1 --model missing", "no model directory missing"),
        ("bench --set anchor_sise=3", "anchor_size"),
        ("demo --no-ros --set fusion=invalid", "fusion"),
        ("record --out .", "exists"),
    ],
)
def test_invalid_arguments_print_one_error_line(arguments, expected_text):
    process = run_subprocess(*arguments.split())
    assert (process.returncode, process.stdout) == (1, "")
    assert len(process.stderr.splitlines()) == 1
    assert expected_text in process.stderr
