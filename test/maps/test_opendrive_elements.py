"""OpenDRIVE geometry types, links, markings and signals, and agreement with CARLA's reader."""

import numpy as np
import pytest
from scipy.special import fresnel

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.lanes import LEFT, RIGHT, Marking, StopType
from goalflow_ros.maps.loading import load_map
from goalflow_ros.maps.opendrive.geometry import ReferenceLine
from goalflow_ros.maps.opendrive.roads import find_section_sides, sample_lanes
from goalflow_ros.maps.xml_document import parse_xml

WIDTH = '<width sOffset="0" a="4" b="0" c="0" d="0"/>'
PARABOLA_LENGTH_M = 22.955871  # of v = u^2 / 40 for u from 0 to 20


def build_road(road_id="a", shape="<line/>", length=100, x=0, content="", lane=WIDTH, center="", attributes=""):
    """Return a road with one lane on each side. `{id}` in `lane` is the lane's id."""
    left, right = (f'<lane id="{key}" type="driving">{lane.format(id=key)}</lane>' for key in (1, -1))
    return f"""<road id="{road_id}" length="{length}" {attributes}>{content}
      <planView><geometry s="0" x="{x}" y="0" hdg="0" length="{length}">{shape}</geometry></planView>
      <lanes><laneSection s="0"><left>{left}</left><center><lane id="0">{center}</lane></center><right>{right}</right>
      </laneSection></lanes></road>"""


def load_lanes(*elements):
    return load_map(f"<OpenDRIVE>{''.join(elements)}</OpenDRIVE>")[0]


def compute_spiral_end(curvature, length):
    scale = np.sqrt(np.pi * length / curvature)
    sine, cosine = fresnel(length / scale)
    return scale * cosine, scale * sine, curvature * length / 2


@pytest.mark.parametrize(
    ("shape", "length", "expected_end"),
    [
        ('<arc curvature="0.1"/>', 5 * np.pi, (10, 10, np.pi / 2)),
        ('<arc curvature="0"/>', 10, (10, 0, 0)),
        ('<spiral curvStart="0" curvEnd="0.05"/>', 40, compute_spiral_end(0.05, 40)),
        ('<poly3 a="0" b="0" c="0.025" d="0"/>', PARABOLA_LENGTH_M, (20, 10, np.pi / 4)),
        (
            '<paramPoly3 aU="0" bU="20" cU="0" dU="0" aV="0" bV="0" cV="10" dV="0" pRange="normalized"/>',
            PARABOLA_LENGTH_M,
            (20, 10, np.pi / 4),
        ),
        (
            '<paramPoly3 aU="0" bU="0.6" cU="0" dU="0" aV="0" bV="0.8" cV="0" dV="0" pRange="arcLength"/>',
            10,
            (6, 8, np.arctan2(8, 6)),
        ),
    ],
    ids=["arc", "straight arc", "spiral", "poly3", "normalized", "arcLength"],
)
def test_reference_line_matches_closed_form_and_is_parameterized_by_arc_length(shape, length, expected_end):
    poses = ReferenceLine(parse_xml(build_road(shape=shape, length=length))).interpolate_poses(np.linspace(0, length))
    assert poses[-1] == pytest.approx(expected_end, abs=1e-3)
    assert np.hypot(*np.diff(poses[:, :2], axis=0).T) == pytest.approx(length / 49, rel=2e-3)


def test_lane_borders_replace_widths():
    lanes = load_lanes(build_road(lane='<border sOffset="0" a="{id}" b="{id}e-2" c="0" d="0"/>'))
    assert lanes.width == pytest.approx(1 + lanes.poses[:, 0] / 100, abs=1e-3)


def test_self_linked_road_closes_loop():
    link = """<link><predecessor elementType="road" elementId="a" contactPoint="end"/>
        <successor elementType="road" elementId="a" contactPoint="start"/></link>"""
    lane = WIDTH + '<link><predecessor id="{id}"/><successor id="{id}"/></link>'
    lanes = load_lanes(build_road(shape=f'<arc curvature="{2 * np.pi / 100}"/>', content=link, lane=lane))
    assert sorted(lanes.links[:, 0]) == sorted(lanes.links[:, 1]) == list(range(len(lanes.poses)))


@pytest.mark.parametrize(("rule", "forward_id"), [("RHT", -1), ("LHT", 1)])
def test_direct_junction_links_both_directions_and_gives_priority(rule, forward_id):
    link = '<link><{} elementType="junction" elementId="j"/></link>'
    lanes = load_lanes(
        build_road("a", content=link.format("successor"), attributes=f'rule="{rule}"'),
        build_road("b", x=100, content=link.format("predecessor"), attributes=f'rule="{rule}"'),
        """<junction id="j" type="direct"><connection incomingRoad="a" linkedRoad="b" contactPoint="start">
        <laneLink from="1" to="1"/><laneLink from="-1" to="-1"/></connection><priority high="b" low="a"/></junction>""",
    )
    ids = np.array(lanes.source_ids)
    links = {(source, target) for source, target in ids[lanes.segment[lanes.links]] if source != target}
    assert links == {(f"a/0/{forward_id}", f"b/0/{forward_id}"), (f"b/0/{-forward_id}", f"a/0/{-forward_id}")}
    assert {(low[0], high[0]) for low, high in ids[lanes.yields_to]} == {("a", "b")}


@pytest.mark.parametrize(("rule", "side"), [("RHT", LEFT), ("LHT", RIGHT)])
def test_double_center_line_permits_crossing_from_its_dashed_side(rule, side):
    lanes = load_lanes(build_road(center='<roadMark sOffset="0" type="solid broken"/>', attributes=f'rule="{rule}"'))
    is_right_of_center = lanes.poses[:, 1] < 0
    assert lanes.is_oncoming[:, side].all()
    assert np.abs(lanes.poses[lanes.neighbors[:, side], 0] - lanes.poses[:, 0]).max() < 1.01
    assert np.array_equal(lanes.markings[:, side], np.where(is_right_of_center, Marking.DASHED, Marking.SOLID))
    assert np.array_equal(lanes.may_cross[:, side], is_right_of_center)


@pytest.mark.parametrize(("station", "orientation", "expected_x"), [(100.05, "+", 100), (-0.05, "-", 0)])
def test_signal_beyond_end_of_road_gives_stop_line_at_that_end(station, orientation, expected_x):
    signals = f'<signals><signal id="3" s="{station}" dynamic="yes" orientation="{orientation}"/></signals>'
    (line,) = load_lanes(build_road(content=signals)).stop_lines
    assert line.pose[0] == pytest.approx(expected_x, abs=0.01)


def test_signals_give_stop_lines_and_speed_limits_in_their_direction():
    signals = """<signals>
        <signal id="7" s="90" dynamic="yes" orientation="+" type="1000001"/>
        <signal id="8" s="90" dynamic="yes" orientation="+" type="1000002"/>
        <signal id="9" s="85" dynamic="no" orientation="+" type="294"/>
        <signal id="10" s="5" dynamic="no" orientation="-" type="206"/>
        <signal id="11" s="40" dynamic="no" orientation="-" type="274" value="36" unit="km/h"/></signals>"""
    reference = '<signals><signalReference id="7" s="1"><validity fromLane="1" toLane="1"/></signalReference></signals>'
    lanes = load_lanes(build_road(content=signals), build_road("b", x=200, content=reference))
    actual = {(line.source_id, line.type, *line.pose[:2].round(2)) for line in lanes.stop_lines}
    assert actual == {(7, StopType.LIGHT, 85, -2), (10, StopType.STOP, 5, 2), (7, StopType.LIGHT, 201, 2)}
    is_limited = (lanes.poses[:, 1] > 0) & (lanes.poses[:, 0] <= 40)
    assert lanes.speed_limit == pytest.approx(np.where(is_limited, 10, np.nan), nan_ok=True)


@pytest.mark.parametrize(
    ("road", "expected_message"),
    [
        (build_road(shape="<arc/>"), "road a: <arc> has no attribute 'curvature'"),
        (build_road(shape="<bezier/>"), "road a: <geometry> at s=0 has none of the shapes"),
        (build_road(lane=WIDTH.replace('"4"', '"wide"')), "road a: 'a' of <width> is 'wide'"),
        (build_road() * 2, "road a: another road has the same id"),
        (build_road().replace("</left>", '<lane id="1"/></left>'), "road a: <laneSection> at s=0 has two lanes"),
    ],
    ids=["attribute", "shape", "number", "duplicate road", "duplicate lane"],
)
def test_invalid_road_error_names_element(road, expected_message):
    with pytest.raises(GoalflowError, match=expected_message):
        load_lanes(road)


@pytest.mark.parametrize(
    ("name", "start_id", "goal_id"), [("soderleden", "2/0/-1", "0/1/-1"), ("circle_300m", "1/0/-1", "1/0/-1")]
)
def test_find_route_passes_direct_junction_and_self_link_of_real_map(real_data, name, start_id, goal_id):
    lanes = load_map((real_data / f"maps/opendrive/{name}.xodr").read_text())[0]
    start, goal = (lanes.poses[lanes.get_segment_nodes(lanes.source_ids.index(key))] for key in (start_id, goal_id))
    route = Polyline(LaneGraph(lanes).find_route(start[-20], goal[20]))
    assert route.xy[-1] == pytest.approx(goal[20, :2], abs=1)
    assert np.abs(np.diff(np.unwrap(route.interpolate_poses(np.arange(route.length))[:, HEADING]))).max() < 0.1


@pytest.mark.parametrize("town", ["Town01", "Town02", "Town03", "Town06"])
def test_lanes_agree_with_carla_module(real_data, town):
    carla = pytest.importorskip("carla")
    text = (real_data / "maps" / f"{town}.xodr").read_text()
    carla_map, expected, actual = carla.Map(town, text), [], []
    for road in parse_xml(text).iterfind("road"):
        for lane in sample_lanes(road, find_section_sides(road)):
            if lane.element.get("type") != "driving" or np.ptp(lane.stations) < 0.01:  # CARLA has single precision
                continue
            for index in range(0, len(lane.stations), 3):
                waypoint = carla_map.get_waypoint_xodr(int(lane.key.road_id), lane.key.lane_id, lane.stations[index])
                location, yaw_deg = waypoint.transform.location, waypoint.transform.rotation.yaw
                expected.append((location.x, -location.y, -np.radians(yaw_deg), waypoint.lane_width))
                actual.append((*lane.segment.poses[index], lane.segment.width[index]))
    errors = np.subtract(actual, expected)
    assert len(errors) > 1000
    assert np.hypot(*errors[:, :2].T).max() < 0.05
    assert np.abs(wrap_angle(errors[:, HEADING])).max() < 0.01
    assert np.abs(errors[:, 3]).max() < 0.05
