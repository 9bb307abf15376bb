"""OpenDRIVE parsing and route search."""

from contextlib import suppress

import numpy as np
import pytest
import shapely
from grid_town import LANE_WIDTH_M, SPEED_LIMIT_MPS, generate_grid_town

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.maps.lane_graph import LaneGraph, NoRouteError
from goalflow_ros.maps.loading import load_map
from goalflow_ros.scene import Layer, RoadMap


def build_straight_road(lane_change="both", rule="RHT", speed='<speed max="36" unit="km/h"/>', length=200):
    """Return OpenDRIVE for a road along the x axis, with two 4 m lanes on its right and one on its left."""

    def build_lane(lane_id):
        width = '<width sOffset="0" a="4" b="0" c="0" d="0"/>'
        return f'<lane id="{lane_id}" type="driving">{width}<roadMark sOffset="0" laneChange="{lane_change}"/></lane>'

    return f"""<OpenDRIVE><header/><road id="1" junction="-1" length="{length}" rule="{rule}">
      <type s="0" type="town">{speed}</type>
      <planView><geometry s="0" x="0" y="0" hdg="0" length="{length}"><line/></geometry></planView>
      <lanes><laneSection s="0">
        <left>{build_lane(1)}</left>
        <center><lane id="0" type="none"/></center>
        <right>{build_lane(-1)}{build_lane(-2)}</right>
      </laneSection></lanes></road></OpenDRIVE>"""


def merge_drivable_area(surfaces):
    outlines = RoadMap(surfaces.polygons, surfaces.layer, np.zeros(len(surfaces.layer), bool)).get_drivable_outlines()
    area = shapely.union_all([shapely.Polygon(rings[0], rings[1:]) for rings in outlines])
    shapely.prepare(area)
    return area


@pytest.mark.parametrize(("rule", "expected_heading"), [("RHT", 0.0), ("LHT", np.pi)])
def test_load_map_keeps_file_coordinates_and_follows_traffic_rule(rule, expected_heading):
    lanes, surfaces = load_map(build_straight_road(rule=rule))
    assert set(lanes.poses[:, 1].round(2)) == {2, -2, -6}
    assert np.abs(wrap_angle(lanes.poses[lanes.poses[:, 1] < 0, HEADING] - expected_heading)).max() < 1e-3
    source_poses, target_poses = lanes.poses[lanes.links.T]
    assert ((target_poses - source_poses)[:, 0] * np.cos(source_poses[:, HEADING]) > 0).all()
    assert lanes.speed_limit == pytest.approx(10)
    assert merge_drivable_area(surfaces).bounds == pytest.approx((0, -8, 200, 4), abs=0.05)


@pytest.mark.parametrize(("speed", "expected_mps"), [("", np.nan), ('<speed max="25" unit="mph"/>', 11.176)])
def test_load_map_converts_speed_limit(speed, expected_mps):
    lanes, _ = load_map(build_straight_road(speed=speed))
    assert lanes.speed_limit == pytest.approx(expected_mps, nan_ok=True)


@pytest.mark.parametrize(
    ("lane_change", "allows_outward", "allows_inward"),
    [("both", True, True), ("none", False, False), ("increase", False, True)],
)
def test_find_route_changes_lanes_only_where_marking_allows(lane_change, allows_outward, allows_inward):
    graph = LaneGraph(load_map(build_straight_road(lane_change))[0])
    for start_y, goal_y, is_allowed in [(-2, -6, allows_outward), (-6, -2, allows_inward)]:
        pose, goal = np.array([10.0, start_y, 0]), np.array([150.0, goal_y])
        if is_allowed:
            assert graph.find_route(pose, goal)[-1] == pytest.approx(goal, abs=1)
        else:
            with pytest.raises(NoRouteError, match="no lane of the map leads"):
                graph.find_route(pose, goal)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "not valid OpenDRIVE"),
        (build_straight_road()[:400], "not valid OpenDRIVE"),
        ("<OpenDRIVE/>", "no driving lane"),
        (build_straight_road(length=1e9), "km of lanes"),
        (build_straight_road(length="nan"), "road 1: 'length' of <road> is 'nan'"),
        (build_straight_road().replace("planView", "other"), "OpenDRIVE"),
    ],
    ids=["empty", "truncated", "no lanes", "oversized", "nan", "no geometry"],
)
def test_load_map_rejects_invalid_map(text, expected_message):
    with pytest.raises(GoalflowError, match=expected_message):
        load_map(text)


def test_find_route_turns_at_junction_into_right_hand_lane():
    lanes, surfaces = load_map(generate_grid_town())
    assert np.nanmax(lanes.speed_limit) == pytest.approx(SPEED_LIMIT_MPS)
    assert (surfaces.layer == Layer.INTERSECTION).sum() == 9
    pose, goal = np.array([30, 120 - 1.5 * LANE_WIDTH_M, 0]), np.array([120 + LANE_WIDTH_M / 2, 200])
    route = Polyline(LaneGraph(lanes).find_route(pose, goal))
    assert route.length == pytest.approx(15 + 90 + 80, abs=10)
    assert route.interpolate_poses(route.length) == pytest.approx([*goal, np.pi / 2], abs=1)


@pytest.mark.parametrize("town", ["Town01", "Town02", "Town03", "Town06"])
def test_find_route_is_smooth_and_drivable_in_carla_town(real_data, town):
    lanes, surfaces = load_map((real_data / "maps" / f"{town}.xodr").read_text())
    graph, drivable_area = LaneGraph(lanes), merge_drivable_area(surfaces)
    assert shapely.contains_xy(drivable_area, *lanes.poses[lanes.width > 2, :2].T).mean() > 0.999
    pose_pairs = np.random.default_rng(0).choice(lanes.poses[~lanes.in_junction & (lanes.width > 3)], (40, 2))
    routes = []
    for start, goal in pose_pairs:
        with suppress(NoRouteError):  # a few lanes end at the map's boundary
            routes.append((Polyline(graph.find_route(start, goal)), goal))
    assert len(routes) >= 38
    for route, goal in routes:
        poses = route.interpolate_poses(np.arange(15, route.length))
        assert np.hypot(*(route.xy[-1] - goal[:2])) < 1
        assert shapely.contains_xy(drivable_area, *poses[:, :2].T).all()
        assert np.abs(wrap_angle(np.diff(poses[:, HEADING]))).max() < 0.5  # Town06 has a turn of 2.2 m radius
