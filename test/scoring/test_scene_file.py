import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import create_lead_vehicle, create_plan, create_world
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.safety.check import check
from goalflow_ros.safety.scene_file import load_scene, save_scene
from goalflow_ros.scoring.pdm_scorer import METRICS
from goalflow_ros.visualization.validation_view import VIOLATING_OBJECT_COLOR

SCENE_PATH = Path(__file__).parents[1] / "goldens/pdm/synthetic/02_junction.npz"
with np.load(SCENE_PATH) as arrays:
    FIELDS = dict(arrays)


def run_score_command(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False).stdout


def test_saved_scene_gives_same_results(tmp_path):
    scene = load_scene(SCENE_PATH)
    save_scene(tmp_path / "copy.npz", scene.world, scene.plans)
    first, second = (check(item.plans, item.world, Settings()) for item in (scene, load_scene(tmp_path / "copy.npz")))
    for index in range(len(scene.plans)):
        assert (first.scores.of(index), first.veto(index)) == (second.scores.of(index), second.veto(index))


def test_score_command_uses_tracker_of_scene(tmp_path):
    """NAVSIM's tracker follows a reversing plan; the planner's tracker remains at rest."""
    for tracker, expected_safe in (("navsim", False), ("planner", True)):
        save_scene(tmp_path / "scene.npz", create_world(0), -create_plan(1)[None], tracker=tracker)
        assert json.loads(run_score_command(tmp_path / "scene.npz", "--json"))["safe"] == [expected_safe]


def test_unknown_fields_load_as_none(tmp_path):
    save_scene(tmp_path / "minimal.npz", create_world(10, create_lead_vehicle(20), sight=50), create_plan(10)[None])
    world = load_scene(tmp_path / "minimal.npz").world
    assert (world.road, world.lights, world.centerline, world.speed_limit) == (None, None, None, None)
    assert (world.sight, world.obstacles.id.tolist()) == (50, [100])


def test_scene_requires_only_ego_state_and_plans(tmp_path):
    np.savez(tmp_path / "minimal.npz", ego_state=FIELDS["ego_state"], plans=FIELDS["plans"])
    assert "not evaluated: dac, ddc, tlc, lk, ec" in run_score_command(tmp_path / "minimal.npz")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("plans", None, "`plans` is missing"),
        ("plans", np.zeros((0, 8, 3)), "1 to 20000 plans"),
        ("plans", np.zeros((3, 7, 3)), r"`plans` must have the shape \(3, 8, 3\)"),
        ("plans", np.array([{}]), "allow_pickle"),
        ("ego_state", np.full(11, np.nan), "`ego_state` must be finite"),
        ("ego_state", np.array(["a"] * 11), "`ego_state` must hold float"),
        ("meta", '{"format": 2}', "format 1"),
        ("meta", '{"format": 1, "tracker": "mine"}', "navsim or planner"),
        ("obj_pose", FIELDS["obj_pose"][1:], "`obj_pose` must have the shape"),
        ("obj_type", FIELDS["obj_type"] + 7, "between 0 and 6"),
        ("obj_size", -FIELDS["obj_size"], "not be negative"),
        ("map_xy", None, "`map_xy` is missing"),
        ("map_ring_start", FIELDS["map_ring_start"] * 2, "rings of at least 3"),
        ("map_ring_polygon", FIELDS["map_ring_polygon"][::-1], "in order"),
        ("centerline", FIELDS["centerline"][:1], "at least 2"),
        ("past_times", FIELDS["past_times"] * 1e5, "within 60 s"),
        ("speed_limit", -1.0, "not be negative"),
    ],
)
def test_load_scene_names_invalid_field(tmp_path, name, value, message):
    np.savez(
        tmp_path / "invalid.npz", **{key: item for key, item in (FIELDS | {name: value}).items() if item is not None}
    )
    with pytest.raises(GoalflowError, match=message):
        load_scene(tmp_path / "invalid.npz")


@pytest.mark.parametrize("content", [b"", b"text", SCENE_PATH.read_bytes()[:5000]], ids=["empty", "text", "truncated"])
def test_load_scene_rejects_other_files(tmp_path, content):
    (tmp_path / "invalid.npz").write_bytes(content)
    with pytest.raises(GoalflowError, match="not a usable scene"):
        load_scene(tmp_path / "invalid.npz")


@pytest.mark.parity
def test_score_command_prints_navsim_results():
    result = json.loads(run_score_command(SCENE_PATH, "--json", "--repeat", 1))
    for name in (*METRICS, "score", "score_with_ec", "progress_raw"):
        assert_allclose(result[name], FIELDS[name], atol=1e-6, err_msg=name)
    assert_array_equal(result["safe"], [veto is None for veto in result["veto"]])
    assert sum(result["vetoes"].values()) == result["safe"].count(False) > 0
    index, human_index = FIELDS["bench_pairs"][0]
    result = json.loads(run_score_command(SCENE_PATH, "--json", "--human", human_index))
    assert result["score_with_ec"][index] == pytest.approx(FIELDS["bench_epdms"][0])


def test_score_command_explains_and_draws_veto(tmp_path):
    plans = np.array([np.full((8, 3), np.nan), create_plan(10)])
    save_scene(tmp_path / "stop.npz", create_world(10, create_lead_vehicle(20)), plans)
    text = run_score_command(tmp_path / "stop.npz", "--draw", tmp_path / "stop.png", "--candidate", 1)
    assert "the gap to vehicle 100" in text and "vetoes: invalid 1, obstacle 1" in text
    assert (cv2.imread(str(tmp_path / "stop.png")) == VIOLATING_OBJECT_COLOR).all(axis=2).any()
    with pytest.raises(GoalflowError, match="no candidate 2"):
        run_score_command(tmp_path / "stop.npz", "--candidate", 2)
