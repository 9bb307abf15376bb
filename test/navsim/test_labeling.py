"""`goalflow score DIR --vocabulary`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.navsim import labeling, load_metric_cache, world_from_metric_cache
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scoring.batch import score_trajectories

SCENE_PATH = Path(__file__).parents[1] / "goldens/pdm/synthetic/02_junction.npz"
SCENE_NAMES = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, scene):
    monkeypatch.chdir(tmp_path)
    np.save("vocabulary.npy", scene.plans.astype(np.float32))
    Path("scenes").mkdir()
    for name in SCENE_NAMES:
        shutil.copy(SCENE_PATH, f"scenes/{name}.npz")


def run_labeling(*options, source="scenes"):
    arguments = ["score", source, "--vocabulary", "vocabulary.npy", "--out", "labels", "--workers", "1", "--json"]
    return json.loads(CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout)


def read_summary():
    with Path("labels/summary.csv").open() as file:
        return list(csv.DictReader(file))


def assert_table_equals(path, expected):
    with np.load(path) as table:
        assert set(table) == {"meta", *(name for name, column in vars(expected).items() if column is not None)}
        for name in set(table) - {"meta"}:
            assert_array_equal(table[name], getattr(expected, name), name)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_labeling_writes_table_per_scene(scene, workers):
    assert run_labeling("--human", "5", "--workers", workers)["scored"] == 3
    previous = scene.simulate_previous_plan(Settings().vehicle)
    expected = score_trajectories(
        scene.plans, scene.world, benchmark=True, human_trajectory=scene.plans[5], previous=previous
    )
    for name, row in zip(SCENE_NAMES, read_summary(), strict=True):
        assert_table_equals(f"labels/{name}.npz", expected)
        assert (row["scene"], float(row["score"]), int(row["best_index"])) == (
            name,
            expected.score.mean(),
            expected.score.argmax(),
        )


def test_labeling_on_ray_matches_local_scores(scene, ray_address):
    assert run_labeling("--pdms", "--ray", ray_address, source="scenes/a.npz")["scored"] == 1
    assert_table_equals("labels/a.npz", score_trajectories(scene.plans, scene.world, version="v1"))


def test_labeling_reads_metric_caches(scene, cache_path):
    run_labeling("--human-filter", source="caches")
    world = world_from_metric_cache(load_metric_cache(cache_path))
    assert_table_equals(
        "labels/token.npz", score_trajectories(scene.plans, world, benchmark=True, human_trajectory=scene.plans[5])
    )


def test_interrupted_run_resumes(monkeypatch):
    def load_or_interrupt(path):
        if path.stem == "c":
            raise KeyboardInterrupt
        return load_scene(path)

    with monkeypatch.context() as context:
        context.setattr(labeling, "load_scene", load_or_interrupt)
        CliRunner().invoke(
            app, ["score", "scenes", "--vocabulary", "vocabulary.npy", "--out", "labels", "--workers", "1"]
        )
    assert sorted(path.name for path in Path("labels").iterdir()) == ["a.npz", "b.npz", "run.json"]
    result = run_labeling()
    assert (result["resumed"], result["scored"], [row["scene"] for row in read_summary()]) == (2, 1, SCENE_NAMES)


def test_changed_scene_is_scored_again(scene):
    run_labeling()
    np.savez("scenes/b.npz", ego_state=scene.world.ego, plans=scene.plans)
    assert (run_labeling()["scored"], read_summary()[1]["dac"]) == (1, "")


def test_results_of_other_run_are_kept(scene):
    run_labeling()
    content = Path("labels/a.npz").read_bytes()
    np.save("vocabulary.npy", scene.plans[:3])
    with pytest.raises(GoalflowError, match="different vocabulary_sha256, benchmark"):
        run_labeling("--benchmark")
    assert Path("labels/a.npz").read_bytes() == content


@pytest.mark.parametrize("name", ["b.npz", "run.json", "summary.csv"])
def test_foreign_file_is_not_replaced(name):
    Path("labels").mkdir()
    Path("labels", name).write_text("user data")
    with pytest.raises(GoalflowError, match="was not written by `goalflow score`"):
        run_labeling()
    assert Path("labels", name).read_text() == "user data"


def test_invalid_scene_does_not_stop_others():
    Path("scenes/a.npz").write_text("text")
    with pytest.raises(GoalflowError, match=r"1 of 3 scenes failed; the first is a: .*not a usable scene"):
        run_labeling()
    assert [(bool(row["error"]), bool(row["score"])) for row in read_summary()] == [
        (True, False),
        (False, True),
        (False, True),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "scenes/labels"], "inside the input"),
        (["--out", "vocabulary.npy"], "is a file"),
        (["--vocabulary", "scenes/a.npz"], "not a .npy file"),
        (["--pose-interval", "-1"], "pose interval is -1"),
        (["--pdms", "--human", "0"], "no human filter"),
        (["--human-filter"], "use --human INDEX"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(GoalflowError, match=message):
        run_labeling(*options)


def test_run_without_results_does_not_block_other_options():
    with pytest.raises(GoalflowError, match="3 of 3 scenes failed"):
        run_labeling("--human-filter")
    assert run_labeling("--human", "0")["scored"] == 3


def test_directory_requires_vocabulary():
    with pytest.raises(GoalflowError, match="pass --vocabulary"):
        CliRunner().invoke(app, ["score", "scenes"], catch_exceptions=False)


def test_result_of_other_scene_with_same_name_is_not_replaced():
    run_labeling()
    content = Path("labels/a.npz").read_bytes()
    Path("other").mkdir()
    shutil.copy(SCENE_PATH.with_name("09_red_light.npz"), "other/a.npz")
    with pytest.raises(GoalflowError, match="is the result of another run or of the scene"):
        run_labeling(source="other")
    assert Path("labels/a.npz").read_bytes() == content


def test_summary_keeps_rows_of_earlier_run():
    run_labeling()
    rows = read_summary()
    run_labeling(source="scenes/b.npz")
    assert read_summary() == rows
