"""Commands refuse to overwrite a user's file before they start working, and recognize their own output files."""

from unittest import mock

import pytest
import street
from PIL import Image
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.replay.baseline import write_junit
from goalflow_ros.visualization.animation import ImageRecordingPlanner, assemble_animation
from goalflow_ros.visualization.evaluation_report import is_evaluation_page, render_evaluation_page
from goalflow_ros.visualization.image_recognition import is_demo_animation, is_scene_drawing


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def scene_path(goldens):
    return goldens / "pdm" / "synthetic" / "09_red_light.npz"


@pytest.mark.parametrize(
    ("command", "user_file"),
    [
        ("replay input --out run --junit notes.xml", "notes.xml"),
        ("replay input --out run --junit input/input.mcap", "input/input.mcap"),
        ("replay input --out . --overwrite", "bag/drive.db3"),
        ("eval --generated 1 --out index.html", "index.html"),
        ("demo --no-ros --out user.gif", "user.gif"),
        ("score {scene} --draw photo.png", "photo.png"),
        ("record --out drive", "drive/drive.mcap"),
        ("train --out model --episodes 1", "model/weights.safetensors"),
        ("train --out model --episodes 1 --data .", "settings.json"),
        ("import-weights --traj t --navi n --vocabulary v --out model", "model/card.json"),
        ("import-weights --traj t --navi n --vocabulary model/vocabulary.npy --out model", "model/vocabulary.npy"),
    ],
)
def test_command_refuses_to_replace_user_file(tmp_path, monkeypatch, scene_path, command, user_file):
    monkeypatch.chdir(tmp_path)
    street.write_bag(tmp_path / "input", 1)
    (tmp_path / user_file).parent.mkdir(exist_ok=True)
    (tmp_path / user_file).write_text("user data")
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(GoalflowError, match=r"was not written by|would overwrite the input|exists already"):
        run_command(*(argument.format(scene=scene_path) for argument in command.split()))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == contents


def test_score_replaces_its_own_drawing(tmp_path, scene_path):
    contents = set()
    for candidate in (0, 1):
        run_command("score", scene_path, "--repeat", 1, "--draw", tmp_path / "a.png", "--candidate", candidate)
        contents.add((tmp_path / "a.png").read_bytes())
    assert len(contents) == 2


def test_junit_report_replaces_earlier_one(tmp_path):
    for message in ("first", "second"):
        write_junit(tmp_path / "junit.xml", [(tmp_path, GoalflowError(message))])
    assert "second" in (tmp_path / "junit.xml").read_text()


def test_evaluation_page_is_recognized(tmp_path):
    (tmp_path / "eval.html").write_text(render_evaluation_page("title", [], []))
    assert is_evaluation_page(tmp_path / "eval.html")


def test_demo_animation_is_recognized(tmp_path):
    planner = ImageRecordingPlanner(street.FaultInjectingPlanner(), tmp_path)
    planner.compute_plan(street.create_frame(0))
    (tmp_path / "demo.gif").write_bytes(assemble_animation(tmp_path))
    assert is_demo_animation(tmp_path / "demo.gif")


@pytest.mark.parametrize(
    ("name", "size", "is_own_file"),
    [("a.gif", (768, 520), is_demo_animation), ("a.png", (1280, 784), is_scene_drawing)],
)
def test_user_image_of_same_size_is_not_recognized(tmp_path, name, size, is_own_file):
    Image.new("RGB", size, "olive").save(tmp_path / name)
    assert not is_own_file(tmp_path / name)


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("demo", "evaluation.demo.run_demo_with_ros"),
        ("stand-in vehicle.yaml", "simulation.carla_mock.runner.evaluate_routes"),
    ],
)
def test_simulation_does_not_use_scene_directory_of_parameter_file(tmp_path, monkeypatch, command, function):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vehicle.yaml").write_text("supervision.scene_folder: incidents\nspeed_limit: 5\n")
    with mock.patch(f"goalflow_ros.{function}", side_effect=EOFError) as run_simulation:
        run_command(*command.split(), "--config", "vehicle.yaml")
    (settings,) = (argument for argument in run_simulation.call_args.args if isinstance(argument, Settings))
    assert (settings.supervision.scene_folder, settings.speed_limit) == ("", 5)
