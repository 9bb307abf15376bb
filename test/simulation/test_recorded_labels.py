import gzip
import json

import pytest

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.datasets.scenario_loader import load_scenario

STEP_COUNT = 20


def load_labeled_scene(
    directory, track_type="vehicle", lane_type="vehicle", light_state="red", steps=range(STEP_COUNT), **changes
):
    zeros, line = [0.0] * STEP_COUNT, [[0, 0], [50, 0]]
    track = {"id": 7, "length": 4.5, "width": 1.8, "height": 1.5, "steps": list(steps)}
    track |= dict.fromkeys(["x", "y", "yaw", "vx", "vy"], zeros)
    lane = {"id": 1, "type": lane_type, "successors": [], "speed_limit": None}
    document = {
        "id": "scene",
        "dt": 0.1,
        "num_steps": STEP_COUNT,
        "ego": track | {"rear_axle_to_center": 1.4},
        "tracks": [track | {"type": track_type}],
        "lanes": [lane | dict.fromkeys(["centerline", "left", "right"], line)],
        "lights": [{"lane": 1, "stop_point": [20, 0], "states": [light_state] * STEP_COUNT}],
        "drivable": [{"outer": [[-9, -2], [50, -2], [50, 2], [-9, 2]], "holes": []}],
    }
    (directory / "scene.json.gz").write_bytes(gzip.compress(json.dumps(document | changes).encode()))
    return load_scenario(directory / "scene.json.gz")


@pytest.mark.parametrize(
    ("track_type", "expected"),
    [
        ("Vehicle", Kind.VEHICLE),
        ("truck", Kind.VEHICLE),
        (" PEDESTRIAN ", Kind.PEDESTRIAN),
        ("Bicycle", Kind.BICYCLE),
        ("static", Kind.GENERIC),
        ("traffic_cone", Kind.GENERIC),
    ],
)
def test_track_type_ignores_case_and_whitespace(tmp_path, track_type, expected):
    assert load_labeled_scene(tmp_path, track_type).object_type.tolist() == [expected]


@pytest.mark.parametrize("track_type", ["vehicles", "vehcile", "TYPE_VEHICLE"])
def test_ambiguous_track_type_is_refused(tmp_path, track_type):
    with pytest.raises(GoalflowError, match=f"track 7 has the type '{track_type}'; write 'vehicle'"):
        load_labeled_scene(tmp_path, track_type)


def test_lane_type_and_light_state_ignore_case(tmp_path):
    scene = load_labeled_scene(tmp_path, lane_type="Bicycle", light_state="RED")
    assert (scene.lanes, scene.lights[0].red.all()) == ([], True)


def test_integers_may_have_decimal_point(tmp_path):
    scene = load_labeled_scene(tmp_path, steps=map(float, range(STEP_COUNT)), num_steps=float(STEP_COUNT), dt="0.1")
    assert scene.valid.tolist() == [[True] * STEP_COUNT]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"dt": None}, "dt is None"), ({"steps": range(-1, STEP_COUNT - 1)}, "steps of track 7 must be integers")],
)
def test_invalid_number_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(GoalflowError, match=message):
        load_labeled_scene(tmp_path, **changes)
