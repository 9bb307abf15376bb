"""Loading of recorded traffic scenarios."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import (
    SPEED,
)
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.datasets.scenario_loader import list_scenario_files, load_scenario


def create_track(steps, **fields):
    """Return a track that moves along +y at 10 m/s."""
    columns = {"x": 500.0, "y": 1.0 * steps, "yaw": np.pi / 2, "vx": 0.0, "vy": 10.0}
    lists = {name: np.broadcast_to(value, steps.shape).tolist() for name, value in columns.items()}
    return {"id": "a", "length": 4.5, "width": 1.8, "height": 1.5, "steps": steps.tolist(), **lists, **fields}


SCENARIO = {
    "id": "north",
    "dt": 0.1,
    "num_steps": 60,
    "ego": create_track(np.arange(60), rear_axle_to_center=1.4),
    "tracks": [create_track(np.arange(20, 60), type="cyclist")],
    "drivable": [{"outer": [[490, -9], [510, -9], [510, 90], [490, 90]], "holes": []}],
}


def write_scenario(directory, document):
    path = directory / "scene.json.gz"
    path.write_bytes(gzip.compress(json.dumps(document).encode()))
    return path


def test_load_scenario_returns_rear_axle_states_and_valid_tracks(tmp_path):
    write_scenario(tmp_path, SCENARIO)
    (scenario,) = map(load_scenario, list_scenario_files(tmp_path))
    assert (scenario.vehicle.front, scenario.vehicle.rear) == pytest.approx((3.65, 0.85))
    assert_allclose(scenario.ego_states[0, : SPEED + 1], [500, -1.4, np.pi / 2, 10], atol=1e-6)
    assert_allclose(scenario.get_human_plan(50), np.outer(np.arange(1, 9) * 5, [1, 0, 0]), atol=1e-6)
    assert [scenario.get_boxes(step).kind.tolist() for step in (19, 20)] == [[], [Kind.BICYCLE]]
    assert scenario.get_future_obstacles(50).valid.sum() == 10


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"dt": 0.2}, "0.1 s apart"),
        ({"ego": {}}, "'x' is missing"),
        ({"tracks": [create_track(np.arange(99))]}, "steps of track a"),
    ],
)
def test_load_scenario_rejects_invalid_document(tmp_path, overrides, expected_message):
    with pytest.raises(GoalflowError, match=expected_message):
        load_scenario(write_scenario(tmp_path, SCENARIO | overrides))


def test_list_scenario_files_rejects_empty_directory(tmp_path):
    with pytest.raises(GoalflowError, match="no scenarios"):
        list_scenario_files(tmp_path)
