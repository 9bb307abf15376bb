"""Stop signs, yield signs and priorities, from the lane model to the stop point."""

from dataclasses import replace

import numpy as np
import pytest
import street
from lanelet_town import STOP_LINE_M, WEST, generate_lanelet_town, get_light_id
from scenes import VEHICLE, create_obstacle, create_world

import goalflow_ros
from goalflow_ros.common.state import SPEED, STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.evaluation.runner import EvaluationConfig, evaluate_scenario
from goalflow_ros.evaluation.scenario_selection import ScenarioSpec
from goalflow_ros.frame import Frame
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.lanes import StopType
from goalflow_ros.maps.local_map import crop_centerline
from goalflow_ros.planning.constraints.right_of_way import STOP_MARGIN_M, RightOfWayDecider
from goalflow_ros.planning.routing.matched_route import MatchedRoute
from goalflow_ros.planning.routing.yield_points import YieldPointFinder
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.families.catalog import generate_script
from goalflow_ros.simulation.families.environment import ScriptedEnvironment
from goalflow_ros.simulation.families.junction_map import CENTER_M, ENTRY_DISTANCE_M, create_junction_map
from goalflow_ros.simulation.families.script import create_straight_path, create_turn_path
from goalflow_ros.simulation.sensors.rig import create_standard_rig

SETTINGS = Settings()
LINE_X_M = CENTER_M[0] - ENTRY_DISTANCE_M
PATHS = {
    "straight": create_straight_path(0, 0, 0),
    "left": create_turn_path("left"),
    "right": create_turn_path("right"),
}
YIELD_MAP, STOP_MAP = create_junction_map(StopType.YIELD), create_junction_map(StopType.STOP)
ALL_WAY_MAP = create_junction_map(StopType.STOP, StopType.STOP)


class Approach:
    """The ego vehicle on the western arm. Vehicles are (x, y, vx, vy) in the map frame."""

    def __init__(self, hd_map, turn="straight", inactive_light_ids=()):
        path = PATHS[turn]
        self._route = path.interpolate_poses(path.project_point(CENTER_M) + np.arange(-100.0, 100.0))[:, :2]
        finder, route = YieldPointFinder(hd_map.graph), MatchedRoute(self._route, hd_map)
        self.lanes = finder.create_lane_network(route, 0.0, np.zeros(3), inactive_light_ids)
        self._decider = RightOfWayDecider()

    def decide_stop(self, *vehicles, time_s=0.0, line_distance=1.0, speed=0.0):
        pose = np.array([LINE_X_M - line_distance - VEHICLE.front, 0.0, 0.0])
        obstacles = [create_obstacle(Kind.VEHICLE, x - pose[0], y, vx=vx, vy=vy) for x, y, vx, vy in vehicles]
        world = create_world(speed, *obstacles, centerline=crop_centerline(self._route, pose), speed_limit=12.0)
        state = np.r_[pose, world.ego[SPEED:]]
        frame = Frame(round(time_s * 1e9), state, {}, np.zeros((0, 3)), np.zeros(3), self._route[-1], lanes=self.lanes)
        return self._decider.decide_stop(frame, world, SETTINGS)


def test_stop_sign_requires_uninterrupted_standstill_at_line():
    approach = Approach(STOP_MAP)
    for time_s in (0.0, 5.0):  # in a queue
        assert approach.decide_stop(time_s=time_s, line_distance=8.0) == (
            pytest.approx(8 - STOP_MARGIN_M, abs=0.05),
            "",
        )
    speeds_by_time = {6.0: 0.0, 6.5: 0.4, 7.0: 0.0, 7.5: 0.0, 8.0: 0.0, 8.5: 0.8}
    reasons = [approach.decide_stop(time_s=time_s, speed=speed).reason for time_s, speed in speeds_by_time.items()]
    assert reasons == ["stop sign"] * 4 + [""] * 2


@pytest.mark.parametrize(
    ("turn", "vehicle", "expected_to_yield"),
    [
        pytest.param("straight", (0, -40, 0, 10), True, id="from the right"),
        pytest.param("straight", (-3.5, 40, 0, -10), True, id="from the left"),
        pytest.param("straight", (0, -120, 0, 10), False, id="sufficient gap"),
        pytest.param("straight", (0, -14, 0, 0), False, id="waiting"),
        pytest.param("straight", (-3.5, -20, 0, -10), False, id="leaving"),
        pytest.param("straight", (-40, 0, 10, 0), False, id="following the ego vehicle"),
        pytest.param("straight", (40, 3.5, -10, 0), False, id="oncoming with its own sign"),
        pytest.param("left", (40, 3.5, -10, 0), True, id="oncoming at a left turn"),
        pytest.param("left", (-40, 0, 10, 0), False, id="following the turning ego vehicle"),
        pytest.param("right", (0, -40, 0, 10), False, id="no shared lane"),
        pytest.param("right", (-3.5, 85, 0, -14), True, id="closing in after a merge"),
    ],
)
def test_yield_sign_waits_only_for_conflicting_priority_traffic(turn, vehicle, expected_to_yield):
    assert np.isfinite(Approach(YIELD_MAP, turn).decide_stop(vehicle).distance) == expected_to_yield


def test_yield_sign_is_approached_slowly_but_needs_no_stop():
    approach = Approach(YIELD_MAP)
    assert np.isfinite(approach.decide_stop(line_distance=30.0, speed=8.0).distance)
    assert np.isinf(approach.decide_stop(line_distance=7.0, speed=4.0).distance)


def test_accepted_gap_is_revoked_only_while_stop_before_line_is_possible():
    vehicle = (0, -30, 0, 10)
    assert np.isfinite(Approach(YIELD_MAP).decide_stop(vehicle, line_distance=5.0, speed=4.0).distance)
    assert np.isinf(Approach(YIELD_MAP).decide_stop(vehicle, line_distance=1.0, speed=4.0).distance)


@pytest.mark.parametrize(("vehicle", "expected_to_yield"), [((0, -20, 0, 4), False), ((0, -7, 0, 2), True)])
def test_all_way_stop_yields_only_to_vehicle_past_its_line(vehicle, expected_to_yield):
    approach = Approach(ALL_WAY_MAP)
    approach.decide_stop()
    assert np.isfinite(approach.decide_stop(vehicle, time_s=2.0).distance) == expected_to_yield


def test_priority_applies_only_to_route_through_yielding_lane():
    points = {turn: Approach(create_junction_map(), turn).lanes.yield_points for turn in PATHS}
    assert {turn: len(items) for turn, items in points.items()} == {"straight": 0, "left": 1, "right": 0}
    assert points["left"][0].pose == pytest.approx([LINE_X_M, 0, 0], abs=0.05)


def test_light_supersedes_sign_and_priority_of_crossing_traffic_unless_it_is_off():
    lanes = STOP_MAP.graph.lanes
    light = replace(lanes.stop_lines[0], source_id=9, type=StopType.LIGHT)
    ego_straight, crossing_straight = lanes.source_ids.index("0/2"), lanes.source_ids.index("1/2")
    yields_to = np.array([[ego_straight, crossing_straight]])
    graph = LaneGraph(replace(lanes, stop_lines=(*lanes.stop_lines, light), yields_to=yields_to))
    assert Approach(replace(STOP_MAP, graph=graph)).lanes.yield_points == ()
    points = Approach(replace(STOP_MAP, graph=graph), inactive_light_ids=[9]).lanes.yield_points
    assert [point.requires_stop for point in points] == [True, False]


def test_plan_of_any_generator_stops_at_sign_of_shifted_lanelet2_map(tmp_path):
    path, map_origin = tmp_path / "map.osm", np.array([300.0, -200.0, 0.0])
    path.write_text(generate_lanelet_town().replace("traffic_light", "all_way_stop"))
    settings = goalflow_ros.load_settings(overrides={"map.file": path})
    frame = street.create_frame(0, origin=map_origin + np.array([-32.0, -1.75, 0.0]))
    frame = replace(frame, destination=map_origin[:2] + np.array([50.0, -1.75]))
    light_states = {get_light_id(WEST): goalflow_ros.LightState.GREEN}
    frame = goalflow_ros.MapRouter(settings).route_frame(frame, light_states, map_origin)
    plan = goalflow_ros.create_planner(settings, street.ConstantSpeedGenerator()).compute_plan(frame)
    assert -STOP_LINE_M - 2 < plan.trajectory.states[-1, 0] + VEHICLE.front - map_origin[0] < -STOP_LINE_M


@pytest.mark.parametrize(("stop_distance", "expected_count"), [(1.0, 0), (10.0, 1), (-1.0, 1)])
def test_evaluation_counts_stop_sign_without_full_stop_before_line(stop_distance, expected_count):
    environment = ScriptedEnvironment(generate_script("all-way-stop", 0, VEHICLE), SETTINGS, create_standard_rig(), 0)
    evaluator, stop_arc = MetricsEvaluator(environment), environment.stop_sign_arcs[0] - VEHICLE.front - stop_distance
    for offset in range(-3, 13):
        speed = abs(np.sign(offset)) / STEP_S
        environment.step_to_state(np.r_[environment.route.interpolate_poses(stop_arc + offset), speed, np.zeros(7)])
        evaluator.record_step()
    assert evaluator.compute_result().stop_signs == expected_count


def test_default_planner_stops_at_all_way_stop_and_proceeds():
    config = EvaluationConfig(SETTINGS, renders_failures=False)
    result = evaluate_scenario(ScenarioSpec(7, scenario_type="all-way-stop"), config)
    assert (result["success"], result["stop_signs"], result["needless_brakes"]) == (True, 0, 0)
