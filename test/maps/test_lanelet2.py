"""The Lanelet2 reader and its projections."""

import numpy as np
import pytest
from lanelet_town import OsmBuilder, generate_lanelet_town, write_lanelet_town

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING
from goalflow_ros.config.map import MapSettings
from goalflow_ros.maps.lanelet2.projection import project_coordinates
from goalflow_ros.maps.lanes import LEFT, NO_INDEX, RIGHT, Marking, StopType, Turn
from goalflow_ros.maps.loading import load_hd_map, load_map
from goalflow_ros.maps.xml_document import parse_xml

GEOGRAPHIC_MAP = """<osm>
<node id="1" lat="35.90002" lon="139.93"/><node id="2" lat="35.90002" lon="139.931"/>
<node id="3" lat="35.89998" lon="139.93"/><node id="4" lat="35.89998" lon="139.931"/>
<way id="5"><nd ref="1"/><nd ref="2"/></way><way id="6"><nd ref="3"/><nd ref="4"/></way>
<relation id="7"><member type="way" ref="5" role="left"/><member type="way" ref="6" role="right"/>
<tag k="type" v="lanelet"/></relation></osm>"""


def get_first_node(lanes, lanelet_id):
    return lanes.get_segment_nodes(lanes.source_ids.index(str(lanelet_id)))[0]


def add_straight_way(builder, y, is_reversed=False, **tags):
    return builder.add_way([(0, y), (50, y)][:: -1 if is_reversed else 1], **tags)


def load_single_lanelet(builder=None, element_ids=(), **tags):
    builder = builder or OsmBuilder()
    builder.add_lanelet(1, add_straight_way(builder, 2), add_straight_way(builder, -2), element_ids, **tags)
    return load_map(builder.build_text())[0]


def test_town_has_successors_oncoming_lanes_turns_and_lights():
    lanes, surfaces = load_map(generate_lanelet_town())
    ids = np.array(lanes.source_ids)[lanes.segment]
    assert {target for source, target in ids[lanes.links] if source == "100"} == {"100", "301", "302", "303"}
    node = get_first_node(lanes, 100)
    assert lanes.poses[node] == pytest.approx([-100, -1.75, 0])
    assert (lanes.width[node], lanes.speed_limit[node]) == pytest.approx((3.5, 30 / 3.6))
    assert (ids[lanes.neighbors[node, LEFT]], lanes.neighbors[node, RIGHT]) == ("200", NO_INDEX)
    assert lanes.is_oncoming[node].tolist() == [True, False]
    assert lanes.markings[node].tolist() == [Marking.SOLID, Marking.CURB]
    assert lanes.turns[lanes.source_ids.index("303")] == Turn.LEFT
    line = next(line for line in lanes.stop_lines if lanes.source_ids[line.segment] == "303")
    assert (line.source_id, line.type) == (900, StopType.LIGHT)
    assert line.pose == pytest.approx([-12, -1.75, 0], abs=0.03)
    assert surfaces.drivable_area.bounds == pytest.approx((-100, -100, 100, 100), abs=0.05)


def test_junctions_and_turns_are_inferred_without_turn_direction():
    expected = load_map(generate_lanelet_town())[0]
    lanes = load_map(generate_lanelet_town().replace("turn_direction", "note"))[0]
    assert np.array_equal(lanes.in_junction, expected.in_junction)
    assert np.array_equal(lanes.turns, expected.turns)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"subtype": "dashed"}, [True, True]),
        ({"subtype": "solid"}, [False, False]),
        ({"subtype": "solid_dashed"}, [True, False]),
        ({"subtype": "dashed", "lane_change": "no"}, [False, False]),
        ({"subtype": "solid", "lane_change:right": "yes"}, [False, True]),
    ],
)
def test_lane_change_permission_refers_to_stored_direction_of_way(tags, expected, is_reversed):
    builder = OsmBuilder()
    divider = add_straight_way(builder, 0, is_reversed, type="line_thin", **tags)
    builder.add_lanelet(1, divider, add_straight_way(builder, -3))
    builder.add_lanelet(2, add_straight_way(builder, 3), divider)
    lanes = load_map(builder.build_text())[0]
    actual = [lanes.may_cross[get_first_node(lanes, 1), LEFT], lanes.may_cross[get_first_node(lanes, 2), RIGHT]]
    assert actual == expected[:: -1 if is_reversed else 1]


@pytest.mark.parametrize("value", ["yes", "Yes", "True", "yes ", ""])
def test_lanelet_is_one_way_unless_tag_is_false(value):
    assert load_single_lanelet(one_way=value).source_ids == ("1",)


def test_two_way_lanelet_has_both_directions():
    lanes = load_single_lanelet(one_way="no")
    assert lanes.source_ids == ("1", "1")
    assert set(np.cos(lanes.poses[:, HEADING]).round()) == {1, -1}


@pytest.mark.parametrize(
    "tags", [{"subtype": "crosswalk"}, {"subtype": "road_shoulder"}, {"participant:bicycle": "yes"}]
)
def test_lanelet_for_other_participants_is_no_driving_lane(tags):
    with pytest.raises(GoalflowError, match="no driving lane"):
        load_single_lanelet(**tags)


@pytest.mark.parametrize(("text", "expected_mps"), [("36", 10), ("25 mph", 11.176), ("5m/s", 5), ("", np.nan)])
def test_speed_limit_tag_is_converted(text, expected_mps):
    assert load_single_lanelet(speed_limit=text).speed_limit == pytest.approx(expected_mps, nan_ok=True)


def test_signs_give_stop_line_and_override_speed_limit():
    builder = OsmBuilder()
    line = builder.add_way([(40, -2), (40, 2)], type="stop_line")
    for element_id, subtype, sign in [(8, "traffic_sign", "stop_sign"), (9, "speed_limit", "de274-18")]:
        members = [("way", builder.add_way([(40, -3)], subtype=sign), "refers"), ("way", line, "ref_line")]
        builder.add_relation(element_id, members, type="regulatory_element", subtype=subtype)
    lanes = load_single_lanelet(builder, [8, 9], speed_limit=50)
    assert [(line.source_id, line.type, line.pose[0]) for line in lanes.stop_lines] == [(8, StopType.STOP, 40)]
    assert lanes.speed_limit == pytest.approx(5)


def test_right_of_way_gives_priority_and_yield_line():
    builder = OsmBuilder()
    builder.add_lanelet(2, builder.add_way([(43, -20), (43, 20)]), builder.add_way([(47, -20), (47, 20)]), [9])
    members = [("relation", 1, "yield"), ("relation", 2, "right_of_way")]
    members.append(("way", builder.add_way([(40, -2), (40, 2)]), "ref_line"))
    builder.add_relation(9, members, type="regulatory_element", subtype="right_of_way")
    lanes = load_single_lanelet(builder, [9])
    assert np.array(lanes.source_ids)[lanes.yields_to].tolist() == [["1", "2"]]
    assert [(lanes.source_ids[line.segment], line.type) for line in lanes.stop_lines] == [("1", StopType.YIELD)]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('<way id="10001">', '<way id="7">', "lanelet 100: way 10001 is not in the file"),
        ('<node id="1" ', '<node id="-1" ', "lanelet 100: way 10000: node 1 is not in the file"),
        ('<node id="2" ', '<node id="1" ', "node 1: another node has the same id"),
        ('<way id="10001">', '<way id="10000">', "way 10000: another way has the same id"),
        ('<relation id="900">', '<relation id="100">', "relation 100: another relation has the same id"),
        ('role="left"', 'role="lft"', "lanelet 100: it has 0 ways with the role 'left'"),
        ('v="-100.0"', 'v="1,5"', "node 1: 'local_x' of <node> is '1,5'"),
        ('v="30"', 'v="fast"', "lanelet 100: the tag 'speed_limit' is 'fast'"),
        ('<relation id="900">', '<relation id="900" action="delete">', "lanelet 301: regulatory element 900 is not"),
        ('v="-100.0"', 'v="-1e8"', "more than 1,000 km of lanes"),
        ("<osm>", "<osm>" + "<a>" * 40, "<a> on line 2 is nested deeper than 32"),
        ("<osm>", '<!DOCTYPE osm [<!ENTITY a "b">]><osm>', "declares the XML entity 'a'"),
        ("osm>", "gpx>", "root element is <gpx>"),
    ],
)
def test_invalid_map_error_names_element(old, new, expected_message):
    with pytest.raises(GoalflowError, match=expected_message):
        load_map(generate_lanelet_town().replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_file_encoding_and_line_endings_do_not_change_lanes(tmp_path, encoding):
    path = write_lanelet_town(tmp_path)
    path.write_bytes(path.read_text().replace("<osm>", "<osm><!-- Straße -->").replace("\n", "\r\n").encode(encoding))
    lanes = load_hd_map(MapSettings(file=str(path))).graph.lanes
    assert np.array_equal(lanes.poses, load_map(generate_lanelet_town())[0].poses)


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(GoalflowError, match=r"absent\.osm: the map file does not exist"):
        load_hd_map(MapSettings(file=str(tmp_path / "absent.osm")))


@pytest.mark.parametrize(
    ("projector", "expected_heading", "expected_scale"),
    [("LocalCartesian", 0, 1), ("TransverseMercator", 0, 0.9996), ("LocalCartesianUTM", -0.01095, 0.99971)],
)
def test_projection_with_origin_has_expected_scale_and_grid_convergence(projector, expected_heading, expected_scale):
    coordinates = np.array([[35.9, 139.93, 0], [35.9, 139.931, 0]])  # 90.2772 m apart, 1.07 degrees west of 141 E
    origin, point = project_coordinates(coordinates, MapSettings(projector=projector, origin="35.9 139.93"))
    assert origin == pytest.approx([0, 0], abs=1e-6)
    assert np.arctan2(point[1], point[0]) == pytest.approx(expected_heading, abs=1e-4)
    assert np.hypot(*point) == pytest.approx(90.2772 * expected_scale, abs=0.005)


@pytest.mark.parametrize(("grid", "expected_shift"), [("54SVE", (0, 0)), ("54SUE", (1e5, 0)), ("54SVF", (0, -1e5))])
def test_mgrs_grid_selects_square(grid, expected_shift):
    coordinates = np.array([[35.9, 139.93, 0]])
    inferred = project_coordinates(coordinates, MapSettings())
    assert ((inferred > 0) & (inferred < 1e5)).all()
    assert project_coordinates(coordinates, MapSettings(mgrs_grid=grid)) == pytest.approx(inferred + expected_shift)


def test_projector_file_beside_map_applies_unless_settings_override_it(tmp_path):
    path = tmp_path / "map.osm"
    path.write_text(GEOGRAPHIC_MAP)
    content = "projector_type: LocalCartesianUTM\nmap_origin:\n  latitude: 35.9\n  longitude: 139.93\n  altitude: 0.0\n"
    (tmp_path / "map_projector_info.yaml").write_text(content, encoding="utf-16")
    assert load_hd_map(MapSettings(file=str(path))).graph.lanes.poses[0, :2] == pytest.approx([0, 0], abs=1e-3)
    assert load_hd_map(MapSettings(file=str(path), projector="MGRS")).graph.lanes.poses[0, 1] > 70_000


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("vertical_datum: WGS84", "has no key 'projector_type'"),
        ("projector_type: Mercator", "projector: Input should be"),
        ("projector_type: [", "not a valid projector file"),
        ("projector_type: LocalCartesian", "needs an origin"),
        ("projector_type: Local", "node 1: 'local_x'"),
        ("projector_type: MGRS\nmgrs_grid: 32UMV", "not within 500 km"),
    ],
)
def test_invalid_projector_file_is_rejected(tmp_path, content, expected_message):
    (tmp_path / "map.osm").write_text(GEOGRAPHIC_MAP)
    (tmp_path / "map_projector_info.yaml").write_text(content)
    with pytest.raises(GoalflowError, match=expected_message):
        load_hd_map(MapSettings(file=str(tmp_path / "map.osm")))


def test_mgrs_projection_matches_codes_of_real_map(real_data):
    nodes = parse_xml((real_data / "maps/lanelet2/mgrs_54SVE.osm").read_text()).findall("node")
    codes = {node: tag.get("v") for node in nodes for tag in node.findall("tag[@k='mgrs_code']")}
    coordinates = np.array([[float(node.get("lat")), float(node.get("lon")), 0] for node in codes])
    expected = 100 * np.array([[int(code[5:8]), int(code[8:11])] for code in codes.values()]) + 50
    assert np.abs(project_coordinates(coordinates, MapSettings(mgrs_grid="54SVE")) - expected).max() <= 50.01


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [("right_hand", (55, 38)), ("intersection", (146, 146)), ("mgrs_54SVE", (183, 224)), ("karlsruhe", (388, 378))],
)
def test_real_map_has_lanelet_and_successor_counts_of_lanelet2_library(real_data, name, expected_counts):
    lanes = load_hd_map(MapSettings(file=str(real_data / f"maps/lanelet2/{name}.osm"))).graph.lanes
    pairs = {(source, target) for source, target in np.array(lanes.source_ids)[lanes.segment[lanes.links]]}
    assert (len(lanes.source_ids), sum(source != target for source, target in pairs)) == expected_counts
