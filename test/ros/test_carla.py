"""Planner, follower and adapter in closed loop with the CARLA bridge mock."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from grid_town import generate_grid_town

from goalflow_ros.scoring.pdm_scorer import METRICS

pytestmark = [pytest.mark.ros, pytest.mark.carla]
pytest.importorskip("carla_msgs")
ONE_CAMERA_OBJECTS = Path(__file__).parents[1] / "support" / "one_camera.json"


def run_stand_in(*arguments):
    """Run `goalflow stand-in`, assert that it completes every route, and return its JSON output."""
    command = [sys.executable, "-m", "goalflow_ros.cli", "stand-in", "--json", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    for route in result["results"]:
        assert route["success"], route
        assert route["tracking_error_p95"] < 0.3
        assert route["metrics_evaluated"] == sorted(METRICS)
    return result


@pytest.fixture
def towns(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.xodr").write_text(f"{generate_grid_town()}<!-- {name} -->")
    return sorted(tmp_path.glob("*.xodr"))


def test_route_with_stopover_stops_at_red_light_and_reaches_goal(towns):
    # This route has one light, 56 m from the start, which is red for the first 24 s.
    result = run_stand_in(towns[0], "--seed", 37, "--length", 45, "--stopover")
    assert result["stops_at_red"] >= 1


def test_adapter_corrects_vehicle_parameters_across_respawns_and_towns(towns):
    """The vehicle is also heavier and delayed, has one camera and half LiDAR sweeps, and receives no waypoints."""
    wrong_geometry = ["--set", "inputs.base.x=-2", "--set", "vehicle.max_steering=0.2", "--set", "vehicle.width=4.9"]
    vehicle = ["--objects", ONE_CAMERA_OBJECTS, "--mass", 1.3, "--delay", 0.1]
    assert run_stand_in(*towns, "--routes", 2, "--length", 20, "--own-route", *vehicle, *wrong_geometry)["routes"] == 4
