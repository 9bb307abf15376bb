"""Route progress, stale routes, turns in open areas and the geofence, without a network."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from goalflow_ros.common.state import SPEED, STATE_SIZE
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame, to_parent_frame
from goalflow_ros.planning.constraints.geofence import GoalGeofence
from goalflow_ros.planning.routing.route_tracker import RouteTracker
from goalflow_ros.planning.routing.turn_planner import TurnPlanner, compute_turn, compute_turning_radius
from goalflow_ros.scene import Boxes, Kind, Layer, Obstacles, RoadMap, World

SETTINGS = Settings()
OPEN_AREA = Settings(goal={"follow_lanes": False})
STRAIGHT_ROUTE = np.array([[-10.0, 0.0], [100.0, 0.0]])


def create_laps(radius, lap_count):
    angles = np.linspace(0, 2 * np.pi * lap_count, 100 * lap_count + 1)
    return radius * np.c_[np.sin(angles), 1 - np.cos(angles)]


def create_figure_eight():
    angles = np.linspace(0, 2 * np.pi, 200)
    return np.c_[40 * np.sin(angles), 20 * np.sin(2 * angles)]


def update_tracker(tracker, x, goal, route=STRAIGHT_ROUTE):
    return tracker.update(route, np.array([x, 0.0, 0.0]), np.array(goal, float), SETTINGS.goal)


@pytest.mark.parametrize(
    "route",
    [create_laps(40, 1), create_laps(4, 3), create_figure_eight(), create_laps(20, 2)[:130]],
    ids=["lap", "small_laps", "figure_eight", "passes_own_end"],
)
@settings(max_examples=4)
@given(st.integers(0, 2**31))
def test_progress_follows_self_overlapping_route(route, seed):
    rng, line, tracker = np.random.default_rng(seed), Polyline(route), RouteTracker(10.0)
    origin = rng.uniform(-3, 3, 3)
    for arc in np.linspace(0, line.length, 70):
        origin += rng.normal(0, [0.1, 0.1, 0.002])  # drift of the route's frame in the odometry frame
        pose = to_parent_frame(line.interpolate_poses(arc) + rng.uniform(-0.25, 0.25, 3), origin)
        status = tracker.update(to_parent_frame(route, origin), pose, to_parent_frame(route[-1], origin), SETTINGS.goal)
        assert status.remaining_distance == pytest.approx(line.length - arc, abs=0.8)
        assert status.is_followed
        assert Polyline(status.local_route).project_point(pose, pose[2]) < 16


def test_vehicle_behind_start_of_lap_drives_whole_lap():
    assert update_tracker(RouteTracker(10.0), -4, (0, 0), create_laps(40, 1)).remaining_distance > 250


def test_goal_between_two_passes_belongs_to_nearer_one():
    out_and_back = np.array([[0, 0], [100, 0], [100, 3.5], [0, 3.5]], float)
    assert update_tracker(RouteTracker(10.0), 0, (50, 0), out_and_back).remaining_distance == pytest.approx(50)


def test_progress_is_recovered_after_relocalization():
    tracker = RouteTracker(10.0)
    update_tracker(tracker, 80, (100, 0))
    assert update_tracker(tracker, 5, (100, 0)).remaining_distance == pytest.approx(95)


@pytest.mark.parametrize(
    ("goal", "warning"),
    [((100, 40), "40 m from it"), ((50, -25), "25 m from it"), ((-200, 0), "190 m from it"), ((5, 0), "15 m back")],
)
def test_new_goal_off_route_drops_route_until_goal_returns(goal, warning):
    tracker = RouteTracker(10.0)
    update_tracker(tracker, 19, (100, 0))
    for x in (20, 21):
        status = update_tracker(tracker, x, goal)
        assert status.local_route is None
        assert warning in status.warning
    assert update_tracker(tracker, 22, (90, 0)).remaining_distance == pytest.approx(68)


@pytest.mark.parametrize("goal", [(60, 4), (160, 10)])
def test_new_goal_on_or_straight_beyond_route_keeps_route(goal):
    tracker = RouteTracker(10.0)
    update_tracker(tracker, 19, (100, 0))
    status = update_tracker(tracker, 20, goal)
    assert (status.remaining_distance, status.warning, status.stop_distance) == (
        pytest.approx(goal[0] - 20),
        "",
        np.inf,
    )


def test_new_route_replaces_dropped_route():
    tracker = RouteTracker(10.0)
    update_tracker(tracker, 19, (100, 0))
    update_tracker(tracker, 20, (60, 40))
    assert update_tracker(
        tracker, 21, (60, 40), np.array([[0, 0], [60, 0], [60, 40.0]])
    ).remaining_distance == pytest.approx(79)


def test_sliding_window_route_is_accepted_again_after_new_goal():
    tracker = RouteTracker(10.0)
    update_tracker(tracker, 0, (500, 0))
    statuses = [update_tracker(tracker, x, (0, 500), STRAIGHT_ROUTE + np.array([x, 0])) for x in range(1, 12)]
    assert [status.local_route is not None for status in statuses] == [False] * 6 + [True] * 5


def test_route_that_misses_goal_ends_in_stop_point_and_is_then_dropped():
    tracker = RouteTracker(10.0)
    assert update_tracker(tracker, 70, (105, 40)).stop_distance == pytest.approx(30)
    assert "it ends 40 m from the goal" in update_tracker(tracker, 99, (105, 40)).warning
    assert update_tracker(tracker, 90, (105, 40)).local_route is None


@given(st.floats(-80, 80), st.floats(-80, 80), st.floats(2, 20))
def test_turn_ends_heading_at_goal(x, y, radius):
    goal = np.array([x, y])
    turns = [turn for side in (1, -1) if (turn := compute_turn(goal, side * radius)) is not None]
    assert turns
    for turn in turns:
        longitudinal_offset, lateral_offset = to_local_frame(goal, turn[-1])
        assert longitudinal_offset > -1e-5
        assert lateral_offset == pytest.approx(0, abs=1e-5)


def plan_turn(frame, walls=(), road=None):
    """`walls` are the y coordinates of static obstacles parallel to the x axis."""
    poses, count = np.array([[0.0, y, 0.0] for y in walls]).reshape(-1, 3), len(walls)
    sizes = np.tile([80.0, 0.3, 1.0], (count, 1))
    boxes = Boxes(np.arange(count), np.full(count, Kind.BARRIER), sizes, poses, np.zeros((count, 2)))
    return TurnPlanner().update(frame, World(frame.state, Obstacles.forecast(boxes), road), OPEN_AREA)


@pytest.mark.parametrize(("walls", "side"), [((), 1), ((5,), -1)])
def test_turn_takes_shorter_free_side(create_frame, walls, side):
    route = plan_turn(create_frame(speed=0, destination=(-25, 1)), walls)
    assert (side * route.points[:, 1]).max() == pytest.approx(2 * compute_turning_radius(SETTINGS.vehicle), abs=0.1)


def test_blocked_turn_stops_with_reason(create_frame):
    frame = create_frame(speed=0, destination=(-25, 0))
    road = RoadMap(Polygons.from_shapely([shapely.box(-50, -4, 50, 4)]), np.array([Layer.LANE]), np.array([False]))
    for route in (plan_turn(frame, walls=(-5, 5)), plan_turn(frame, road=road)):
        assert route.points is None
        assert route.stop_reason.startswith("no room to turn")


def test_fast_vehicle_slows_before_long_turn(create_frame):
    assert plan_turn(create_frame(speed=12, destination=(-25, 0))).stop_reason.startswith("slowing to turn")
    assert plan_turn(create_frame(speed=12, destination=(150, 40))).points is not None


def test_turn_is_not_planned_on_roads(create_frame):
    frame = create_frame(speed=0, destination=(-25, 0))
    assert plan_turn(replace(frame, route=STRAIGHT_ROUTE)).points is None
    assert TurnPlanner().update(frame, None, SETTINGS).points is None


@given(st.floats(-100, 100), st.floats(-100, 100), st.floats(-0.02, 0.02))
def test_geofence_bounds_distance_from_goal(x, y, curvature):
    geofence, state, goal, min_distance = GoalGeofence(), np.zeros(STATE_SIZE), np.array([x, y]), np.inf
    for _ in range(150):
        state[SPEED] = min(geofence.update(state, goal, SETTINGS), 2.0)
        min_distance = min(min_distance, np.hypot(*(state[:2] - goal)))
        state[:3] = advance_poses(state, state[SPEED]) + np.array([0, 0, curvature * state[SPEED]])
        assert (
            np.hypot(*(state[:2] - goal))
            < min_distance + SETTINGS.goal.max_detour + 2 * compute_turning_radius(SETTINGS.vehicle) + 2
        )


@pytest.mark.parametrize("correction", [(0.6, 0.0, 0.0), (0.0, -0.6, 0.0), (0.0, 0.0, 0.01)])
def test_localization_correction_keeps_route(correction):
    tracker, route, goal = RouteTracker(10.0), np.array([[0.0, 0.0], [200.0, 0.0]]), np.array([180.0, 12.0])
    for step in range(4):
        origin = step * np.array(correction)
        status = tracker.update(
            to_parent_frame(route, origin), np.zeros(3), to_parent_frame(goal, origin), Settings().goal
        )
        assert status.warning == ""


def test_resampled_lap_keeps_progress():
    def create_lap(point_count):
        angles = np.linspace(0, 2 * np.pi, point_count)
        return 30 * np.c_[np.sin(angles), 1 - np.cos(angles)]

    tracker = RouteTracker(10.0)
    for angle in np.linspace(0, 2 * np.pi - 0.2, 100):
        pose = np.array([30 * np.sin(angle), 30 - 30 * np.cos(angle), angle])
        tracker.update(create_lap(120), pose, np.zeros(2), Settings().goal)
    assert tracker.update(create_lap(90), pose, np.zeros(2), Settings().goal).remaining_distance == pytest.approx(
        6, abs=0.5
    )


@pytest.mark.parametrize("goal_velocity", [(0.0, 0.0), (0.0, 1.5), (-1.5, 0.0)])
def test_geofence_bounds_detour_from_moving_goal(goal_velocity):
    geofence, state = GoalGeofence(), np.zeros(STATE_SIZE)
    for step in range(1200):
        goal = np.array([-60.0, 10.0]) + 0.1 * step * np.array(goal_velocity)
        state[0] += min(geofence.update(state, goal, Settings()), 1.0)
    assert 30 < state[0] < 60
