"""Conversion and loading of metric caches, without NAVSIM."""

import lzma
import pickle
import sys
from contextlib import suppress

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

import goalflow_ros.navsim
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.navsim import load_metric_cache, pdm_score, world_from_metric_cache
from goalflow_ros.scoring.batch import score_trajectories


@pytest.mark.parametrize("is_from_file", [False, True])
def test_converted_cache_scores_like_its_scene(scene, fake_cache, cache_path, is_from_file):
    world = world_from_metric_cache(load_metric_cache(cache_path) if is_from_file else fake_cache)
    actual = score_trajectories(scene.plans, world, benchmark=True, human_trajectory=world.human_trajectory)
    expected = score_trajectories(scene.plans, scene.world, benchmark=True, human_trajectory=scene.plans[5])
    for index in range(len(scene.plans)):
        assert actual.of(index) == pytest.approx(expected.of(index), abs=1e-3)  # timestamps are truncated to 1 us
    assert_allclose(world.human_trajectory, scene.plans[5])


def test_synthetic_scene_has_no_human_trajectory(fake_cache):
    fake_cache.scene_type.name = "SYNTHETIC"
    assert world_from_metric_cache(fake_cache).human_trajectory is None


def test_version_must_match_cache(scene, fake_cache):
    with pytest.raises(GoalflowError, match="NAVSIM v2 metric cache has no objects from 4 s"):
        score_trajectories(scene.plans, world_from_metric_cache(fake_cache), version="v1")


@pytest.mark.parametrize(
    ("modify_cache", "message"),
    [
        (lambda cache: vars(cache).pop("centerline"), "not a MetricCache.*centerline"),
        (lambda cache: vars(cache.observation).update(_sample_interval=0.5), "interval of 0.5 s"),
        (lambda cache: cache.observation._occupancy_maps.pop(), "40 steps; 41 are required"),
        (
            lambda cache: vars(cache.observation._unique_objects["track_0"]._box).update(_width=9),
            "size of track track_0",
        ),
        (lambda cache: vars(cache.ego_state._car_footprint._vehicle_parameters).update(width=2), "Pacifica"),
        (lambda cache: cache.drivable_area_map._geometries.__setitem__(0, shapely.Point(0, 0)), "has a Point"),
        (lambda cache: vars(cache.human_trajectory).update(poses=np.zeros((10, 3))), "human_trajectory spans 5 s"),
    ],
)
def test_unsupported_cache_content_is_named(fake_cache, modify_cache, message):
    modify_cache(fake_cache)
    with pytest.raises(GoalflowError, match=message):
        world_from_metric_cache(fake_cache)


def test_conversion_rejects_path(cache_path):
    with pytest.raises(GoalflowError, match="pass load_metric_cache"):
        world_from_metric_cache(cache_path)


def test_loader_does_not_call_functions_named_by_pickle(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    (tmp_path / "cache.pkl").write_bytes(lzma.compress(pickle.dumps(FileCreator())))
    with pytest.raises(GoalflowError, match=r"refers to _?io\.open"):
        load_metric_cache(tmp_path / "cache.pkl")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("content", [b"", b"text", lzma.compress(b"text"), lzma.compress(pickle.dumps([1]))])
def test_loader_rejects_other_files(tmp_path, content):
    (tmp_path / "cache.pkl").write_bytes(content)
    with pytest.raises(GoalflowError, match="not a usable metric cache"):
        load_metric_cache(tmp_path / "cache.pkl")


def test_truncated_pickle_raises_goalflow_error(cache_path):
    content = lzma.decompress(cache_path.read_bytes())
    for length in np.random.default_rng(0).integers(len(content), size=10):
        cache_path.write_bytes(lzma.compress(content[:length], preset=0))
        with pytest.raises(GoalflowError, match="not a usable metric cache"):
            load_metric_cache(cache_path)


def test_missing_navsim_gives_installation_hint(fake_cache, monkeypatch):
    for name in ("navsim.common.dataclasses", "navsim.agents.abstract_agent"):
        monkeypatch.setitem(sys.modules, name, None)
    with suppress(KeyError):
        monkeypatch.delitem(sys.modules, "goalflow_ros.navsim.agent")
    with pytest.raises(GoalflowError, match=r"pdm_score requires NAVSIM.*Install it"):
        pdm_score(fake_cache, None, None, None, None)
    with pytest.raises(ImportError, match="GoalFlowAgent requires NAVSIM"):
        goalflow_ros.navsim.GoalFlowAgent("model")


@pytest.mark.parametrize(
    "target",
    [
        b"cnavsim\nMetricCache\n)R",
        b"cnavsim\nMetricCache\n",
        b"cnumpy\ndtype\n",
        b"cnuplan\nTrackedObjectType\nK\0\x85R",
    ],
    ids=["record", "class", "function", "enum member"],
)
def test_loader_rejects_special_attributes(tmp_path, target):
    set_attribute = b"}V__array_interface__\n}sb"
    (tmp_path / "cache.pkl").write_bytes(lzma.compress(target + set_attribute + b"0cnavsim\nMetricCache\n)R."))
    with pytest.raises(GoalflowError, match="not a usable metric cache"):
        load_metric_cache(tmp_path / "cache.pkl")
