"""The decision to pass a blockage, and the shifted reference path."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scenes import VEHICLE, create_arc, create_lead_vehicle, create_obstacle, create_road, create_world

from goalflow_ros.config import Settings
from goalflow_ros.evaluation.runner import EvaluationConfig, evaluate_scenario
from goalflow_ros.evaluation.scenario_selection import ScenarioSpec
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.planning.constraints.destination import compute_navigation_target
from goalflow_ros.planning.passing.decision import CONFIRMATION_TIME_S, PULL_OUT_GAP_LENGTHS, PassingPlanner
from goalflow_ros.planning.passing.frenet import FrenetFrame, project_obstacles
from goalflow_ros.planning.passing.path_shifter import PathShifter
from goalflow_ros.planning.router import Router
from goalflow_ros.planning.routing.lane_route import LaneRouteProvider
from goalflow_ros.planning.routing.route_tracker import RouteStatus
from goalflow_ros.scene import Boxes, Kind, Layer, Lights

SETTINGS = Settings()
STALL_TIMEOUT_S, QUEUE_TIMEOUT_S = SETTINGS.behavior.stall_timeout, SETTINGS.behavior.queue_timeout
CENTERLINE = create_arc(np.arange(-10.0, 150.0))
STRAIGHT_FRAME = FrenetFrame(Polyline(CENTERLINE))
ROAD_OUTLINE = shapely.box(-60, -2, 200, 5.5)
STALLED_VEHICLE = create_lead_vehicle(7.0)
MAPPED_JUNCTION = replace(
    create_road(ROAD_OUTLINE, shapely.box(40, -2, 55, 5.5)), layer=np.array([Layer.DRIVABLE_AREA, Layer.INTERSECTION])
)


def create_road_world(*obstacles, speed=0.0, **fields):
    defaults = {"road": create_road(ROAD_OUTLINE), "centerline": CENTERLINE, "speed_limit": 12.0}
    return create_world(speed, *obstacles, **defaults | fields)


def create_frame(world, time_s):
    return Frame(round(time_s * 1e9), world.ego, {}, np.zeros((0, 3)), np.array([1.3, 0, 2]), np.array([500.0, 0.0]))


def create_target(world):
    stop_distance = world.stop_distance or np.inf
    return compute_navigation_target(create_frame(world, 0.0), SETTINGS, stop_distance=stop_distance)


def create_occluder(height):
    """Return the box of STALLED_VEHICLE."""
    size, pose = np.array([[4.6, 1.9, height]]), np.array([[VEHICLE.front + 9.3, 0.0, 0.0]])
    return Boxes(np.zeros(1, int), np.array([Kind.VEHICLE]), size, pose, np.zeros((1, 2)))


def find_passing_start(world, first_world=None, settings=SETTINGS):
    """Return the time in s and the offset in m at which passing begins in the unchanging `world`, or None."""
    planner, target = PassingPlanner(), create_target(world)
    for time_s in np.arange(-0.5 if first_world else 0.0, QUEUE_TIMEOUT_S + 3, 0.5):
        current = first_world if time_s < 0 else world
        frame, objects = create_frame(current, time_s), project_obstacles(current.obstacles, STRAIGHT_FRAME)
        planner.observe_lane(frame, current, settings)
        decision = planner.decide_passing(frame, current, STRAIGHT_FRAME, objects, target, settings)
        if decision and decision.may_pass:
            return time_s, decision.offset
    return None


def compute_shifts(worlds):
    """Return the result of one `PathShifter` for each of `worlds`, which are 0.5 s apart."""
    shifter, status = PathShifter(), RouteStatus(CENTERLINE[:, :2], is_followed=True)
    return [
        shifter.compute_shift(create_frame(world, index / 2), world, create_target(world), status, SETTINGS)
        for index, world in enumerate(worlds)
    ]


@pytest.mark.parametrize("side", [1, -1])
def test_passing_begins_after_stall_timeout_on_drivable_side(side):
    road = create_road(shapely.box(-60, -2 * side, 200, 5.5 * side))
    time_s, offset = find_passing_start(create_road_world(STALLED_VEHICLE, road=road))
    assert time_s == STALL_TIMEOUT_S
    assert 2.5 < side * offset < 3.5


def test_passing_waits_longer_behind_possible_queue():
    moving_world = create_road_world(create_lead_vehicle(6.5, speed=1.0))
    assert find_passing_start(create_road_world(STALLED_VEHICLE), moving_world)[0] == QUEUE_TIMEOUT_S
    row_world = create_road_world(STALLED_VEHICLE, create_lead_vehicle(14.0))
    assert find_passing_start(row_world)[0] == QUEUE_TIMEOUT_S
    assert find_passing_start(row_world, moving_world) is None


def test_passing_begins_behind_vehicle_that_lidar_sees_over():
    assert find_passing_start(create_road_world(STALLED_VEHICLE, sight=90.0, screens=create_occluder(1.5)))


@pytest.mark.parametrize(
    ("obstacles", "fields"),
    [
        pytest.param([], {"road": None}, id="no drivable area"),
        pytest.param([], {"road": create_road(shapely.box(-60, -2, 200, 2))}, id="one lane"),
        pytest.param([], {"road": create_road(*shapely.box(-60, [-2, 2.5], 200, [2, 9]))}, id="median"),
        pytest.param([], {"sight": 45.0}, id="short sensor range"),
        pytest.param([], {"sight": 90.0, "screens": create_occluder(2.6)}, id="occluded corridor"),
        pytest.param([], {"stop_distance": 18.0}, id="near stop point"),
        pytest.param([], {"stop_distance": 55.0}, id="queue at a light or a sign"),
        pytest.param([], {"road": MAPPED_JUNCTION}, id="queue at a mapped junction"),
        pytest.param([], {"road": create_road(ROAD_OUTLINE, shapely.box(45, -30, 52, 0))}, id="queue at a side road"),
        pytest.param([create_lead_vehicle(14.0)], {"stop_distance": 110.0}, id="long queue"),
        pytest.param([create_lead_vehicle(25.0, speed=2.0)], {}, id="congestion"),
        pytest.param([create_obstacle(Kind.PEDESTRIAN, 18.0, 0.0)], {}, id="stopped for a standing person"),
        pytest.param([create_obstacle(Kind.PEDESTRIAN, 18.0, -3.0, vy=1.0)], {}, id="stopped for a crossing person"),
        pytest.param([create_obstacle(Kind.VEHICLE, 29.5, 3.5)], {}, id="vehicle waiting beside the return"),
        pytest.param([create_obstacle(Kind.VEHICLE, 15.0, 3.5)], {}, id="second lane blocked"),
        pytest.param([create_obstacle(Kind.VEHICLE, 95.0, 3.5, vx=-12.0)], {}, id="oncoming vehicle"),
        pytest.param([create_obstacle(Kind.VEHICLE, -40.0, 3.5, vx=12.0)], {}, id="vehicle from behind"),
        pytest.param([create_obstacle(Kind.VEHICLE, -45.0, 8.5, vx=12.0, vy=-0.5)], {}, id="from behind in a curve"),
    ],
)
def test_passing_never_begins_in_queue_or_without_free_corridor(obstacles, fields):
    assert find_passing_start(create_road_world(STALLED_VEHICLE, *obstacles, **fields)) is None


def test_passing_never_begins_behind_person_or_too_near_or_if_disabled():
    assert find_passing_start(create_road_world(create_obstacle(Kind.PEDESTRIAN, 14.0, 0.0))) is None
    assert find_passing_start(create_road_world(create_lead_vehicle(2.5))) is None
    settings = Settings(behavior={"pass_blockages": False})
    assert find_passing_start(create_road_world(STALLED_VEHICLE), settings=settings) is None


def test_path_stops_at_pull_out_gap_and_then_leads_around_blockage():
    shifts = compute_shifts([create_road_world(create_lead_vehicle(14.0))] * 9)
    assert shifts.count(None) == 2 * CONFIRMATION_TIME_S
    assert shifts[-2].stop_distance == pytest.approx(14.0 - PULL_OUT_GAP_LENGTHS * VEHICLE.length, abs=0.05)
    assert 0 < shifts[-2].centerline[:, 1].max() < (3.5 - VEHICLE.width) / 2
    x, y, _ = shifts[-1].centerline.T
    assert np.isinf(shifts[-1].stop_distance)
    assert np.interp([18.0, 23.0], x, y).min() > 2.8
    assert np.abs(y[x > 40]).max() < 1e-6


@pytest.mark.parametrize(
    "obstacle",
    [create_lead_vehicle(20.0, speed=6.0), create_obstacle(Kind.VEHICLE, 25.0, -0.9)],
    ids=["leader", "parked"],
)
def test_path_is_unchanged_unless_static_object_covers_it(obstacle):
    assert compute_shifts([create_road_world(obstacle, speed=6.0)] * 12) == [None] * 12


def test_path_is_restored_when_blockage_drives_off():
    worlds = [create_road_world(STALLED_VEHICLE)] * 4 + [create_road_world(create_lead_vehicle(7.2, speed=1.0))]
    *_, waiting_shift, last_shift = compute_shifts(worlds)
    assert (waiting_shift.stop_reason, last_shift) == ("waiting to pass a blockage", None)


@pytest.mark.parametrize(("oncoming_speed", "expected_end_arc"), [(-12.0, 16.2), (12.0, 42.5)])
def test_committed_pass_is_extended_only_if_corridor_remains_clear(oncoming_speed, expected_end_arc):
    planner, world = PassingPlanner(), create_road_world(STALLED_VEHICLE)
    traffic = create_obstacle(Kind.VEHICLE, 100.0, 3.5, vx=oncoming_speed)
    longer_world = create_road_world(STALLED_VEHICLE, create_obstacle(Kind.VEHICLE, 40.2, 0.0), traffic)
    shifted_frame = FrenetFrame(Polyline(CENTERLINE))
    shifted_frame.ego_offset = 2.0
    for index, (current, frenet) in enumerate([(world, STRAIGHT_FRAME)] * 9 + [(longer_world, shifted_frame)]):
        frame, objects = create_frame(current, index / 2), project_obstacles(current.obstacles, frenet)
        decision = planner.decide_passing(frame, current, frenet, objects, create_target(current), SETTINGS)
    assert decision.may_pass
    assert decision.blockage.end_arc == pytest.approx(expected_end_arc, abs=0.3)


def test_shifted_path_keeps_stop_point_of_red_light():
    router, route = Router(LaneRouteProvider(None), shifts_path=True), CENTERLINE[:, :2]
    lights = Lights(Polygons.from_shapely([shapely.box(19, -1.5, 22, 1.5)]), np.ones((1, 41), bool))
    world = create_road_world(STALLED_VEHICLE)
    for index in range(11):
        state = world.ego + np.eye(11)[1] * 1.5 * (index > 8)  # leaves the lane once passing has begun
        frame = replace(create_frame(world, index / 2), state=state, route=route, lights=lights if index > 9 else None)
        local_world = create_road_world(
            create_obstacle(Kind.VEHICLE, 13.35, -state[1]), centerline=CENTERLINE - [0, state[1], 0]
        )
        routing = router.compute_routing(frame, local_world, RouteStatus(route, 500.0, is_followed=True), 0, SETTINGS)
    assert routing.world.centerline[:, 1].max() > 1.0
    assert routing.navigation_target.distance_to_stop < 19 - VEHICLE.front


def test_default_planner_passes_stalled_vehicle_from_sensors_route_and_drivable_area():
    config = EvaluationConfig(SETTINGS, renders_failures=False)
    result = evaluate_scenario(ScenarioSpec(0, scenario_type="stalled-vehicle"), config)
    assert (result["success"], result["contacts"], result["needless_brakes"]) == (True, 0, 0)
