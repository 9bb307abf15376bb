import json
import shutil

import numpy as np
import pytest
from simulated_scenes import EASTING_M, NORTHING_M, STEP_INDICES, create_track, write_scenario
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.runner import EvaluationConfig, evaluate_scenario
from goalflow_ros.evaluation.scenario_selection import ScenarioSpec
from goalflow_ros.evaluation.statistics import aggregate_results


def evaluate_file(path, planner, open_loop=False, **options):
    config = EvaluationConfig(Settings(), planner, open_loop=open_loop, **options)
    return evaluate_scenario(ScenarioSpec(file=path), config)


def test_side_collision_during_lane_change_is_at_fault(tmp_path):
    ego_y = 3.5 / (1 + np.exp((45 - STEP_INDICES) / 5))
    path = write_scenario(tmp_path, tracks=[create_track(STEP_INDICES + 0.0, 3.5)], ego_y=ego_y)
    assert evaluate_file(path, "human")["at_fault_collisions"] == 1


def test_collision_from_behind_is_contact_without_fault(tmp_path):
    path = write_scenario(tmp_path, tracks=[create_track(2.5 * STEP_INDICES - 30, 0.0)])
    result = evaluate_file(path, "human", open_loop=True)
    assert (result["contacts"], result["at_fault_collisions"]) == (1, 0)


@pytest.mark.parametrize("planner", ["human", "pdm-closed", "goalflow"])
def test_planner_follows_leader_in_closed_and_open_loop(tmp_path, planner):
    path = write_scenario(tmp_path, tracks=[create_track(30.0 + STEP_INDICES, 0.0)])
    result = evaluate_file(path, planner, open_loop=True)
    assert (result["success"], result["contacts"]) == (True, 0)
    assert result["score"] > 0.8
    assert len(result["open_loop"]) == 3  # at 1.5, 2 and 2.5 s
    assert min(result["open_loop"]) > 0.7


@pytest.mark.parametrize(
    ("planner", "lane_y", "violation_count", "expects_stop"),
    [("human", 0, 1, False), ("pdm-closed", 0, 0, True), ("goalflow", 0, 0, True), ("pdm-closed", 3.5, 0, False)],
)
def test_red_light_applies_only_to_its_lane(tmp_path, planner, lane_y, violation_count, expects_stop):
    stop_point = [EASTING_M + 50, NORTHING_M + lane_y]
    light = {"lane": f"{lane_y}b", "stop_point": stop_point, "states": ["red"] * len(STEP_INDICES)}
    result = evaluate_file(write_scenario(tmp_path, lights=[light]), planner)
    assert result["red_lights"] == violation_count
    assert (result["distance"] < 48) == expects_stop
    assert result["needless_brakes"] == 0


def test_validation_prevents_collision_when_lidar_is_ablated(tmp_path):
    path = write_scenario(tmp_path, tracks=[create_track(45.0, 0.0)])
    assert evaluate_file(path, "goalflow", ablated_sensor="lidar")["contacts"] == 0
    assert evaluate_file(path, "goalflow", ablated_sensor="lidar", enforce_validation=False)["at_fault_collisions"] == 1


def test_aggregate_results_computes_wilson_and_bootstrap_intervals(tmp_path):
    result = evaluate_file(write_scenario(tmp_path), "human")
    changes = [{"scene": f"scene {index}", "success": index < 45, "score": index / 49} for index in range(50)]
    summary = aggregate_results([result | change for change in changes])
    assert summary["intervals"]["successes"] == pytest.approx([39.32, 47.83], abs=0.01)
    assert summary["intervals"]["score"] == pytest.approx([0.42, 0.58], abs=0.015)


def test_report_renders_failures_in_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    write_scenario(tmp_path, "free")
    write_scenario(tmp_path, "<b>blocked", tracks=[create_track(45.0, 0.0)])
    report_path = tmp_path / "report.html"
    arguments = ["eval", f"--scenarios={tmp_path}", "--planner=human", "--workers=1", f"--out={report_path}", "--json"]
    summary = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert (summary["episodes"], summary["successes"], summary["at_fault_collisions"]) == (2, 1, 1)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.goto(report_path.as_uri())
        assert page.locator("figcaption").all_inner_texts() == ["<b>blocked: collided"]
        assert page.locator("img").evaluate("image => image.naturalWidth") > 500
        total_row = page.locator("tr", has_text="successes").first
        assert total_row.inner_text().split() == ["successes", "1", "0.2", "to", "1.8"]
