"""Routes by lanelet id, and the traffic lights of a map file."""

from dataclasses import replace

import numpy as np
import pytest
import street
from lanelet_town import (
    EAST,
    NORTH,
    SOUTH,
    STOP_LINE_M,
    WEST,
    OsmBuilder,
    generate_lanelet_town,
    get_light_id,
    get_route_ids,
)

from goalflow_ros.common.state import SPEED, STATE_SIZE
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.maps.lane_graph import LaneGraph, NoRouteError
from goalflow_ros.maps.lanes import Turn
from goalflow_ros.maps.loading import load_map
from goalflow_ros.maps.map_input import HdMap, LaneletRoute, LaneletSegment, MapInput, TrafficLightInput
from goalflow_ros.maps.stop_lines import LightState
from goalflow_ros.planning.routing.route_planner import RoutePlanner

GOAL_BY_ARM = {EAST: (50, -1.75, 0), NORTH: (1.75, 50, np.pi / 2), SOUTH: (-1.75, -50, -np.pi / 2)}
LIGHT_ID = get_light_id(WEST)


def route_frame(text, position, goal, lights=None, lanelet_route=None, assignments=()):
    lanes, surfaces = load_map(text)
    state = np.zeros(STATE_SIZE)
    state[:2], state[SPEED] = position, 5.0
    frame = replace(street.create_frame(0), state=state, destination=np.array(goal[:2], float), route=None, road=None)
    map_input = MapInput(HdMap(LaneGraph(lanes), surfaces), np.zeros(3), lights, lanelet_route)
    return RoutePlanner().route_frame(frame, map_input, load_settings(None, ["map.file=town.osm", *assignments], {}))


def route_in_town(arm, lights=None, text=None, **options):
    return route_frame(text or generate_lanelet_town(), (-40, -1.75), GOAL_BY_ARM[arm], lights, **options)


def create_route(lanelet_ids, goal_pose):
    return LaneletRoute(tuple(map(LaneletSegment, lanelet_ids)), goal_pose)


@pytest.mark.parametrize(("state", "expects_red"), [(LightState.RED, True), (LightState.GREEN, False), (None, True)])
def test_map_light_follows_state_of_its_regulatory_element(state, expects_red):
    states = {get_light_id(arm): LightState.GREEN for arm in (SOUTH, EAST, NORTH)}
    frame = route_in_town(NORTH, TrafficLightInput(states=states | ({} if state is None else {LIGHT_ID: state})))
    assert frame.lights.red.all(axis=1).tolist() == [expects_red]
    assert frame.lights.polygons.xy[:, 0].min() == pytest.approx(-STOP_LINE_M, abs=0.05)
    assert (f"traffic light {LIGHT_ID} has no state" in frame.route_warning) == (state is None)


def test_map_file_lights_are_red_without_light_source_unless_disabled():
    assert route_in_town(EAST).lights.red.all(axis=1).tolist() == [True]
    assert route_in_town(EAST, assignments=["map.require_light_states=false"]).lights is None


@pytest.mark.parametrize("is_on_approach", [False, True])
@pytest.mark.parametrize(("arm", "expects_red"), [(NORTH, False), (EAST, True), (SOUTH, True)])
def test_green_arrow_releases_only_its_turn(arm, expects_red, is_on_approach):
    text, member = generate_lanelet_town(), f'<member type="relation" ref="{LIGHT_ID}" role="regulatory_element"/>'
    if is_on_approach:
        text = text.replace(member, "").replace('<relation id="100">', f'<relation id="100">{member}')
    lights = TrafficLightInput(states={LIGHT_ID: LightState.RED}, green_arrows={LIGHT_ID: frozenset({Turn.LEFT})})
    assert route_in_town(arm, lights, text).lights.red.all(axis=1).tolist() == [expects_red]


@pytest.mark.parametrize(("arm", "expects_red"), [(NORTH, True), (EAST, False)])
def test_lanes_that_fork_at_one_line_obey_their_own_lights(arm, expects_red):
    lines = generate_lanelet_town().splitlines()
    lines = [line.replace('ref="900"', 'ref="950"') if 'relation id="303"' in line else line for line in lines]
    lines.insert(-1, next(line for line in lines if 'relation id="900"' in line).replace('id="900"', 'id="950"'))
    lights = TrafficLightInput(states={900: LightState.GREEN, 950: LightState.RED})
    assert route_in_town(arm, lights, "\n".join(lines)).lights.red.all(axis=1).tolist() == [expects_red]


def test_lanelet_route_is_followed_only_while_its_goal_is_the_destination():
    route = create_route(get_route_ids(WEST, NORTH), GOAL_BY_ARM[NORTH])
    for arm in (NORTH, EAST):
        assert route_in_town(arm, lanelet_route=route).route[-1] == pytest.approx(GOAL_BY_ARM[arm][:2], abs=1)


@pytest.mark.parametrize(
    ("lanelet_ids", "expected_message"),
    [
        ([100, 777, 203], "lanelet 777 of the route is not a driving lane"),
        ([100, 302, 203], "no lane of the route leads"),
        (get_route_ids(SOUTH, NORTH), r"the vehicle is \d+ m from the nearest lane of the route"),
    ],
)
def test_unusable_lanelet_route_raises(lanelet_ids, expected_message):
    with pytest.raises(NoRouteError, match=expected_message):
        route_in_town(NORTH, lanelet_route=create_route(lanelet_ids, GOAL_BY_ARM[NORTH]))


def test_lanelet_route_changes_to_preferred_lane():
    builder = OsmBuilder()
    for stage in range(3):
        points = [[(100 * stage, y), (100 * stage + 100, y)] for y in (0, 3.5, 7)]
        ways = [builder.add_way(line, type="line_thin", subtype="dashed") for line in points]
        for lane in (0, 1):
            builder.add_lanelet(10 * stage + lane, ways[lane + 1], ways[lane])
    goal = (290, 1.75, 0)
    segments = tuple(LaneletSegment(preferred, (first, first + 1)) for preferred, first in [(0, 0), (11, 10), (20, 20)])
    for lanelet_route, expected_y in [(None, 1.75), (LaneletRoute(segments, goal), 5.25)]:
        x, y = route_frame(builder.build_text(), (5, 1.75), goal, lanelet_route=lanelet_route).route.T
        assert np.interp(150, x, y) == pytest.approx(expected_y)


def test_lanelet_route_drives_every_lap():
    builder, radius_m = OsmBuilder(), 30
    for quarter in range(4):
        directions = np.exp(1j * np.pi / 2 * (np.linspace(0, 1, 30) + quarter - 1))
        builder.add_lanelet(quarter, *(builder.add_way(directions * (radius_m + side)) for side in (-2, 2)))
    goal = (radius_m, 0, np.pi / 2)
    route = create_route([0, 1, 2, 3, 0, 1], goal)
    points = route_frame(builder.build_text(), (0, -radius_m), goal, lanelet_route=route).route
    assert Polyline(points).length == pytest.approx(15 + 1.25 * 2 * np.pi * radius_m, abs=2)
