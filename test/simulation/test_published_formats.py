"""The readers of CommonRoad and Argoverse 2 files."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.datasets.commonroad import read_commonroad_scenario
from goalflow_ros.simulation.datasets.scenario_loader import list_scenario_files, load_scenario

RECTANGLE = "<rectangle><length>4</length><width>2</width></rectangle>"


def format_point(x, y):
    return f"<point><x>{x}</x><y>{y}</y></point>"


def format_state(tag, x, y, time_step):
    values = "".join(
        f"<{name}><exact>{value}</exact></{name}>"
        for name, value in [("orientation", 0), ("time", time_step), ("velocity", 5)]
    )
    return f"<{tag}><position>{format_point(x, y)}</position>{values}</{tag}>"


def format_car(obstacle_id, x, y, step_count):
    """Return a car at 5 m/s, with a state every 0.2 s."""
    states = "".join(format_state("state", x + step, y, step) for step in range(1, step_count))
    return (
        f'<dynamicObstacle id="{obstacle_id}"><type>car</type><shape>{RECTANGLE}</shape>'
        f"{format_state('initialState', x, y, 0)}<trajectory>{states}</trajectory></dynamicObstacle>"
    )


def format_phase(color):
    return f"<cycleElement><duration>5</duration><color>{color}</color></cycleElement>"


COMMONROAD_TEXT = f"""<commonRoad commonRoadVersion="2020a" timeStepSize="0.2" benchmarkID="ZAM_Test-1_1_T-1">
<lanelet id="1"><leftBound>{format_point(0, 2)}{format_point(90, 2)}</leftBound>
<rightBound>{format_point(0, -2)}{format_point(90, -2)}</rightBound><laneletType>urban</laneletType>
<trafficSignRef ref="2"/><trafficLightRef ref="3"/></lanelet>
<trafficSign id="2"><trafficSignElement><trafficSignID>274</trafficSignID><additionalValue>8.5</additionalValue>
</trafficSignElement></trafficSign>
<trafficLight id="3">
<cycle>{format_phase("green")}{format_phase("red")}<timeOffset>2</timeOffset></cycle></trafficLight>
<staticObstacle id="4"><type>constructionZone</type><shape><circle><radius>0.5</radius></circle></shape>
{format_state("initialState", 80, 0, 0)}</staticObstacle>
{format_car(5, 10, 9, 30)}{format_car(6, 10, 0, 16)}{format_car(7, 30, 0, 6)}
</commonRoad>"""


def load_commonroad_text(directory, text):
    (directory / "scenario.xml").write_text(text)
    return load_scenario(*list_scenario_files(directory))


def test_commonroad_ego_is_longest_car_on_road(tmp_path):
    scenario = load_commonroad_text(tmp_path, COMMONROAD_TEXT)
    assert_allclose(scenario.ego_states[:, 0] + scenario.vehicle.center, 10 + np.arange(31) / 2)
    assert scenario.object_type.tolist() == [Kind.GENERIC, Kind.VEHICLE, Kind.VEHICLE]
    assert scenario.valid.sum(axis=1).tolist() == [31, 31, 11]
    assert_allclose([*scenario.size[0, :2], *scenario.velocity[0, 0], *scenario.pose[2, 3]], [1, 1, 0, 0, 31.5, 0, 0])


def test_commonroad_reader_reads_speed_limit_and_light_cycle(tmp_path):
    scenario = load_commonroad_text(tmp_path, COMMONROAD_TEXT)
    assert scenario.lanes[0].speed_limit == 8.5
    assert np.flatnonzero(scenario.lights[0].red).tolist() == [*range(4), *range(14, 24)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2020a", "2017a", "commonRoadVersion is 2017a"),
        ("</commonRoad>", "", "invalid XML"),
        ("<type>car", "<type>truck", "none of its 0 recorded cars"),
        ("<exact>0</exact></orientation>", "</orientation>", "no <orientation/exact>"),
        ("<trajectory>", "<occupancySet/><trajectory>", "obstacle 5 has a set-based prediction"),
        ("<x>80</x>", "<x>nan</x>", "must be finite"),
        (RECTANGLE, RECTANGLE * 2, "obstacle 5 must have one rectangle"),
    ],
)
def test_commonroad_reader_names_unsupported_content(tmp_path, old, new, message):
    with pytest.raises(GoalflowError, match=message):
        load_commonroad_text(tmp_path, COMMONROAD_TEXT.replace(old, new))


def test_argoverse_reader_reads_tracks_and_names_missing_map(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [
        {
            "track_id": track_id,
            "object_type": object_type,
            "timestep": step,
            "position_x": x + step / 2,
            "velocity_x": 5.0,
        }
        | dict.fromkeys(["position_y", "heading", "velocity_y"], 0.0)
        for track_id, object_type, x, steps in [("AV", "vehicle", 0, range(20)), ("7", "cyclist", 20, [9, 8])]
        for step in steps
    ]
    (tmp_path / "id").mkdir()
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "id/scenario_id.parquet")
    (path,) = list_scenario_files(tmp_path)
    with pytest.raises(GoalflowError, match=r"log_map_archive_id\.json is missing"):
        load_scenario(path)
    area = {"area_boundary": [{"x": x, "y": y} for x, y in [(-9, -3), (50, -3), (50, 3), (-9, 3)]]}
    (tmp_path / "id/log_map_archive_id.json").write_text(
        json.dumps({"lane_segments": {}, "drivable_areas": {"1": area}})
    )
    scenario = load_scenario(path)
    assert (scenario.object_type.tolist(), scenario.pose[0, scenario.valid[0], 0].tolist()) == (
        [Kind.BICYCLE],
        [24, 24.5],
    )
    assert_allclose(scenario.ego_states[:, 3], 5)


def test_published_argoverse_scenario_matches_converted_one(real_data):
    pytest.importorskip("pyarrow")
    actual = load_scenario(*list_scenario_files(real_data / "scenarios/native/av2_forecast_0a1e6f0a"))
    expected = load_scenario(real_data / "scenarios/av2_forecast_0a1e6f0a.json.gz")
    assert_allclose(actual.ego_states[:, :4], expected.ego_states[:, :4], atol=0.05)
    assert_contains_boxes(actual.get_boxes(50), expected.get_boxes(50))


def test_published_commonroad_scenario_matches_converted_one(real_data):
    actual = load_scenario(real_data / "scenarios/native/USA_Lanker-2_21_T-1.xml")
    expected = load_scenario(real_data / "scenarios/ngsim_lanker_2_21.json.gz")
    assert (len(actual.lanes), len(actual.object_type)) == (len(expected.lanes), len(expected.object_type))
    assert actual.drivable_area.symmetric_difference(expected.drivable_area).area < 0.01 * expected.drivable_area.area
    boxes = expected.get_boxes(50)
    is_other_car = np.hypot(*(boxes.pose[:, :2] - actual.ego_states[50, :2]).T) > 2  # the ego vehicles may differ
    assert_contains_boxes(actual.get_boxes(50), boxes.select(is_other_car))


def assert_contains_boxes(actual, expected):
    indices = np.linalg.norm(expected.pose[:, None, :2] - actual.pose[:, :2], axis=-1).argmin(axis=1)
    assert_allclose(actual.pose[indices], expected.pose, atol=0.011)
    assert_allclose(actual.size[indices], expected.size, atol=0.011)
    assert actual.kind[indices].tolist() == expected.kind.tolist()


@pytest.mark.parametrize("first_corner", range(4))
def test_commonroad_polygon_shape_equals_rectangle(tmp_path, first_corner):
    corners = np.roll([(2.0, 0.9), (-2.0, 0.9), (-2.0, -0.9), (2.0, -0.9)], first_corner, axis=0)
    shapes = (
        "<rectangle><length>4</length><width>1.8</width></rectangle>",
        f"<polygon>{''.join(format_point(x, y) for x, y in corners)}</polygon>",
    )
    tracks = []
    for shape in shapes:
        (tmp_path / "scenario.xml").write_text(COMMONROAD_TEXT.replace(RECTANGLE, shape))
        tracks.append(read_commonroad_scenario(tmp_path / "scenario.xml")["ego"])
    expected, actual = tracks
    for key in ("length", "width", "x", "y", "yaw", "vx", "vy"):
        assert actual[key] == pytest.approx(expected[key], abs=1e-9), key
