import json

import numpy as np
import pytest
from lanelet_town import write_lanelet_town
from scipy.stats import binomtest
from simulated_scenes import STEP_INDICES, create_track, write_scenario
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.evaluation import result_file
from goalflow_ros.evaluation.comparison import compare_results
from goalflow_ros.evaluation.resampling import SceneBootstrap
from goalflow_ros.evaluation.splits import DEVELOPMENT, HELD_OUT, compute_split
from goalflow_ros.evaluation.statistics import aggregate_results

SCENE_NAMES = [f"scene_{index}" for index in range(3000)]


def create_record(scene, **fields):
    counts = ("at_fault_collisions", "red_lights", "stop_signs", "contacts", "vulnerable_contacts", "needless_brakes")
    values = ("progress", "score", "network_share", "two_frame_comfort", "distance", "duration", "goal_error")
    flags = {"success": True, "reached_goal": True, "off_road": False}
    record = {"scene": scene, "seed": None, "sources": {}} | flags
    return record | dict.fromkeys(counts, 0) | dict.fromkeys(values, 1.0) | fields


def find_scene_names(split, count):
    return [name for name in SCENE_NAMES if compute_split(name) == split][:count]


def run_eval(directory, *arguments):
    options = ["eval", f"--out={directory / 'report.html'}"]
    options += [] if "--results" in arguments else ["--workers=1", "--no-open-loop"]
    return CliRunner().invoke(app, [*options, *map(str, arguments)], catch_exceptions=False).stdout


def test_split_is_fixed_and_holds_out_one_third():
    assert find_scene_names(HELD_OUT, 4) == ["scene_1", "scene_2", "scene_8", "scene_10"]
    assert np.mean([compute_split(name) == HELD_OUT for name in SCENE_NAMES]) == pytest.approx(1 / 3, abs=0.02)
    assert all(compute_split(f"k\u00f6ln_{index}") == compute_split(f"ko\u0308ln_{index}") for index in range(20))


@pytest.mark.parametrize("count", [0, 1, 13, 20])
def test_count_interval_of_independent_episodes_is_wilson_interval(count):
    interval = SceneBootstrap(SCENE_NAMES[:20]).compute_count_interval([index < count for index in range(20)])
    assert interval == pytest.approx(20 * np.array(binomtest(count, 20).proportion_ci(method="wilson")))


def test_duplicated_episodes_do_not_narrow_intervals():
    scores = np.random.default_rng(0).random(30)
    results = [create_record(SCENE_NAMES[i], score=score, success=bool(score > 0.3)) for i, score in enumerate(scores)]
    single = aggregate_results(results)["intervals"]
    repeated = aggregate_results([result | {"ego_track": i} for result in results for i in range(10)])["intervals"]
    assert repeated["score"] == pytest.approx(single["score"])
    assert np.divide(repeated["successes"], 10) == pytest.approx(single["successes"], rel=0.02)


def test_interval_and_p_value_are_calibrated_for_correlated_episodes():
    rng, scene_indices = np.random.default_rng(1), np.repeat(np.arange(40), 5)
    bootstrap = SceneBootstrap([SCENE_NAMES[index] for index in scene_indices])
    samples = rng.normal(size=(300, 40))[:, scene_indices] + 0.3 * rng.normal(size=(300, len(scene_indices)))
    intervals = np.array([bootstrap.compute_mean_interval(sample) for sample in samples])
    assert 0.9 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.98
    assert 0.02 < np.mean([bootstrap.compute_p_value(sample) < 0.05 for sample in samples]) < 0.09


def test_pairing_detects_difference_that_separate_intervals_hide():
    rng = np.random.default_rng(2)
    baseline = [create_record(name, score=rng.uniform(0.1, 0.9)) for name in SCENE_NAMES[:40]]
    results = [result | {"score": result["score"] + rng.normal(0.02, 0.01)} for result in reversed(baseline)]
    assert aggregate_results(results)["intervals"]["score"][0] < aggregate_results(baseline)["score"]
    comparison = compare_results([*results, create_record("unpaired", score=0.0)], baseline)
    score = comparison["metrics"]["score"]
    assert 0.015 < score["interval"][0] < score["difference"] < score["interval"][1] < 0.025
    assert score["p_value"] < 0.001
    assert (comparison["episodes"], comparison["unpaired_episodes"]) == (40, 1)
    assert comparison["metrics"]["successes"]["p_value"] == 1
    assert sum(group["episodes"] for group in comparison["groups"].values()) == 40


def test_p_value_of_success_counts_matches_sign_test():
    baseline = [create_record(name, success=index >= 4) for index, name in enumerate(SCENE_NAMES[:20])]
    successes = compare_results([create_record(name) for name in SCENE_NAMES[:20]], baseline)["metrics"]["successes"]
    assert (successes["value"], successes["baseline"], successes["difference"]) == (20, 16, 4)
    assert successes["p_value"] == pytest.approx(binomtest(4, 4).pvalue, abs=0.02)


@pytest.mark.parametrize(("names", "expected_text"), [("ac", "at least 2 common"), ("aab", "cannot be paired")])
def test_comparison_rejects_results_that_cannot_be_paired(names, expected_text):
    with pytest.raises(GoalflowError, match=expected_text):
        compare_results(list(map(create_record, names)), list(map(create_record, "ab")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_result_file_loads_in_every_encoding(tmp_path, encoding):
    results = [create_record("k\u00f6ln"), create_record("b", ego_track=3)]
    text = json.dumps(aggregate_results(results), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "result.json").write_bytes(text.encode(encoding))
    assert result_file.load_results(tmp_path / "result.json") == results


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("", "Expecting value"),
        ("[]", "top level"),
        ('{"details": []}', "details: List should have at least 1"),
        (json.dumps({"details": [create_record("a", score="high")]}), "details.0.score"),
        (json.dumps({"details": [create_record("a", score=float("nan"))]}), "contains NaN"),
        (" " * 2000, "exceeds the limit"),
    ],
    ids=["empty", "list", "no episodes", "wrong type", "nan", "too large"],
)
def test_invalid_result_file_error_names_cause(tmp_path, monkeypatch, content, expected_text):
    monkeypatch.setattr(result_file, "MAX_FILE_SIZE_BYTES", 1000)
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(GoalflowError, match=expected_text):
        result_file.load_results(tmp_path / "result.json")


def test_splits_are_reported_separately_and_held_out_failures_can_be_hidden(tmp_path):
    (held_out_name,), (development_name,) = find_scene_names(HELD_OUT, 1), find_scene_names(DEVELOPMENT, 1)
    write_scenario(tmp_path, held_out_name, tracks=[create_track(45.0, 0.0)])
    write_scenario(tmp_path, development_name)
    arguments = "--scenarios", tmp_path, "--planner=human"
    groups = json.loads(run_eval(tmp_path, *arguments, "--json"))["groups"]
    assert (groups[DEVELOPMENT]["successes"], groups[HELD_OUT]["at_fault_collisions"]) == (1, 1)
    text = run_eval(tmp_path, *arguments, "--split=held-out")
    assert "drove 1 episodes" in text
    assert f"{held_out_name}:" not in text + (tmp_path / "report.html").read_text()


def test_comparison_with_planner_equals_comparison_of_saved_results(tmp_path):
    write_scenario(tmp_path, "blocked", tracks=[create_track(45.0, 0.0)])
    write_scenario(tmp_path, "free")
    arguments = "--scenarios", tmp_path, "--json"
    (tmp_path / "a.json").write_text(run_eval(tmp_path, *arguments, "--planner=pdm-closed", "--against=human"))
    (tmp_path / "b.json").write_text(run_eval(tmp_path, *arguments, "--planner=human"))
    saved = json.loads(run_eval(tmp_path, "--results", tmp_path / "a.json", "--against", tmp_path / "b.json", "--json"))
    metrics = json.loads((tmp_path / "a.json").read_text())["comparison"]["metrics"]
    assert saved["comparison"]["metrics"] == metrics
    assert metrics["at_fault_collisions"]["difference"] == -1


def test_ego_all_drives_only_suitable_vehicles(tmp_path):
    tracks = [
        create_track(-20.0, 3.5),  # stationary
        create_track(0.8 * STEP_INDICES, 3.5, length=5.5),
        create_track(0.8 * STEP_INDICES, 9.0),  # off the road
        create_track(0.5 * STEP_INDICES - 58, 0.0, length=12.0),
        create_track(0.4 * STEP_INDICES - 40, 3.5),  # overlaps track 0
    ]
    write_scenario(tmp_path, tracks=tracks)
    summary = json.loads(run_eval(tmp_path, "--scenarios", tmp_path, "--planner=human", "--ego=all", "--json"))
    assert [result["ego_track"] for result in summary["details"]] == [None, 1]
    assert [result["distance"] for result in summary["details"]] == pytest.approx([69.0, 55.2], abs=0.1)
    assert (summary["scenes"], summary["successes"], summary["contacts"]) == (1, 2, 0)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--generated 2 --ego all", "require --scenarios"),
        ("--generated 2 --against pdm", "one of goalflow"),
        ("--generated 1 --against expert", "at least 2 common"),
        ("--generated 2 --planner expert --against human", "--against human requires --scenarios"),
        ("--results a.json --against expert", "because --results"),
        ("--results a.json --planner goalflow --set topk=5", "cannot be combined with --planner, --set"),
    ],
)
def test_invalid_options_are_rejected_before_driving(tmp_path, arguments, expected_text):
    with pytest.raises(GoalflowError, match=expected_text):
        run_eval(tmp_path, *arguments.split())


def test_files_with_dots_in_their_names_are_separate_scenes(tmp_path):
    names = ["2021.05.12_a", "2021.05.12_b"]
    for name in names:
        write_scenario(tmp_path, name)
    summary = json.loads(run_eval(tmp_path, "--scenarios", tmp_path, "--planner=human", "--json"))
    assert [result["scene"] for result in summary["details"]] == names
    assert summary["scenes"] == 2


def test_map_file_of_config_does_not_replace_road_of_scene(tmp_path):
    write_scenario(tmp_path)
    (tmp_path / "car.yaml").write_text(f"map.file: {write_lanelet_town(tmp_path)}\n")
    summary = json.loads(run_eval(tmp_path, "--scenarios", tmp_path, "--config", tmp_path / "car.yaml", "--json"))
    assert summary["successes"] == 1, summary["sources"]
