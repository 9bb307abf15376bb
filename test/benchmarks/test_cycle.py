import gc
import json
import subprocess
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

from goalflow_ros.benchmarks.clip import MessageClip, SensorLoad
from goalflow_ros.benchmarks.commands import write_clip_bag
from goalflow_ros.benchmarks.cycle import CycleBenchmark
from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings

RUN_WITHOUT_EXTRAS = """
import sys
extras = ["sumo", "sumolib", "libsumo", "embreex", "carla", "ray", "rclpy", "onnx"]
sys.modules.update(dict.fromkeys(extras))
from goalflow_ros.cli.main import main
main()
"""


def run_bench(*arguments):
    return json.loads(CliRunner().invoke(app, ["bench", *map(str, arguments), "--json"], catch_exceptions=False).stdout)


@pytest.fixture(scope="module")
def clip():
    return MessageClip(SensorLoad(320, 180, 20_000), 0, Settings(), "synthetic street")


def test_bench_plans_synthetic_street_without_extras():
    arguments = ["bench", "--repeat=12", "--width=320", "--points=30000", "--json"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", RUN_WITHOUT_EXTRAS, *arguments]))
    assert result["input"] == "synthetic street, three 320x180 images, 30000 points"
    assert result["cycles"] == 12
    assert result["sources"]["network"] >= 6


def test_bench_times_every_cycle_of_bag_except_first(clip, tmp_path):
    write_clip_bag(clip, 6, tmp_path / "bag")
    result = run_bench("--bag", tmp_path / "bag")
    assert result["cycles"] == 5
    assert 0 < result["stage_ms"]["model"]["p50"] < result["cycle_ms"]["p50"]


def test_benchmark_freezes_garbage_collector_until_closed():
    with closing(CycleBenchmark(Settings())):
        assert gc.get_freeze_count() > 0
    assert gc.get_freeze_count() == 0


def test_bench_refuses_bag_with_one_frame(clip, tmp_path):
    write_clip_bag(clip, 1, tmp_path / "bag")
    with pytest.raises(GoalflowError, match="fewer than 2 plans"):
        run_bench("--bag", tmp_path / "bag")


@pytest.mark.parametrize("options", [["--bag=x", "--live"], ["--bag=x", "--synthetic"], ["--map=points:=/cloud"]])
def test_bench_refuses_conflicting_options(options):
    with pytest.raises(GoalflowError, match="--bag"):
        run_bench(*options)
