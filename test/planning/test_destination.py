"""The navigation target: driving command, remaining distance, braking goal point and is_red lights."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.config import Settings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.model.navigation_target import DrivingCommand
from goalflow_ros.planning.constraints.destination import compute_navigation_target, has_arrived
from goalflow_ros.scene import Lights

SETTINGS = Settings()


@pytest.mark.parametrize(
    ("destination", "command"),
    [
        ((100, 5), DrivingCommand.STRAIGHT),
        ((20, 20), DrivingCommand.LEFT),
        ((20, -20), DrivingCommand.RIGHT),
        ((-80, -1), DrivingCommand.RIGHT),
    ],
)
def test_command_follows_bearing_of_destination(create_frame, destination, command):
    assert compute_navigation_target(create_frame(destination=destination), SETTINGS).command is command


def test_command_follows_route_instead_of_bearing(create_frame):
    route = [[-5, 0], [10, 0], [10, -30], [60, -30], [60, 50]]
    target = compute_navigation_target(create_frame(destination=(60, 50), route=route), SETTINGS)
    assert target.command is DrivingCommand.RIGHT
    assert target.remaining_distance == pytest.approx(170)


def test_remaining_distance_extends_past_short_route(create_frame):
    target = compute_navigation_target(create_frame(destination=(300, 0), route=[[-5, 0], [0.5, 0]]), SETTINGS)
    assert target.remaining_distance == pytest.approx(300)
    assert target.max_goal_distance == np.inf


@pytest.mark.parametrize("x", [-6.0, 0.0, 2.0])
def test_remaining_distance_ends_at_projection_of_destination(create_frame, x):
    frame = create_frame(pose=(x, 0, 0), destination=(0.2, 2.5), route=[[-50, 0], [0, 0]])
    assert compute_navigation_target(frame, SETTINGS).remaining_distance == pytest.approx(0.2 - x)


@given(st.floats(0, 25), st.floats(0.1, 300))
def test_braking_goal_point_never_passes_destination(create_frame, speed, distance):
    target = compute_navigation_target(create_frame(speed=speed, destination=(distance, 0)), SETTINGS)
    assert 0 <= target.braking_goal_point[0] <= distance + 1e-6
    assert target.max_goal_distance <= distance + 1e-6 or distance > 4 * speed


@given(st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.floats(-3, 3)))
def test_navigation_target_is_invariant_to_odometry_frame(create_frame, pose):
    destination, route = np.array([40.0, 12.0]), np.array([[-5.0, 0], [20, 0], [60, 24]])
    expected = compute_navigation_target(create_frame(destination=destination, route=route), SETTINGS)
    origin = np.array(pose)
    actual = compute_navigation_target(
        create_frame(pose=pose, destination=to_parent_frame(destination, origin), route=to_parent_frame(route, origin)),
        SETTINGS,
    )
    assert np.allclose(
        [*expected.braking_goal_point, expected.remaining_distance],
        [*actual.braking_goal_point, actual.remaining_distance],
        atol=1e-4,
    )


@pytest.mark.parametrize(("destination", "arrived"), [((0.4, 0), 1), ((-1, 1), 1), ((3, 0), 0), ((-1, 8), 0)])
def test_has_arrived_requires_both_tolerances(create_frame, destination, arrived):
    assert (
        has_arrived(compute_navigation_target(create_frame(destination=destination), SETTINGS), SETTINGS.goal)
        == arrived
    )


def test_direct_mode_uses_destination_as_goal_point(create_frame):
    settings = Settings(goal={"mode": "direct"})
    target = compute_navigation_target(create_frame(pose=(5, 0, 0), destination=(30, 2)), settings)
    assert target.max_goal_distance == 0
    assert target.braking_goal_point.tolist() == [25, 2]
    assert not has_arrived(target, settings.goal)


def compute_target_before_light(create_frame, stop_line_x, speed, is_red=True, y=0.0):
    lights = Lights(
        Polygons.from_shapely([shapely.box(stop_line_x, y - 2, stop_line_x + 3, y + 2)]), np.full((1, 41), is_red)
    )
    return compute_navigation_target(
        replace(create_frame(speed=speed, route=[[-5, 0], [300, 0]]), lights=lights), SETTINGS
    )


def test_red_light_adds_stop_point_and_keeps_remaining_distance(create_frame):
    target = compute_target_before_light(create_frame, 30, 8)
    gap = 30 - SETTINGS.vehicle.front - target.distance_to_stop
    assert SETTINGS.gate.standoff < gap < SETTINGS.gate.standoff + 1.5
    assert target.braking_goal_point[0] <= target.distance_to_stop
    assert target.max_goal_distance <= target.distance_to_stop
    assert target.remaining_distance == pytest.approx(200)


@pytest.mark.parametrize(
    "light", [(30, 8, False), (30, 8, True, 5.0), (2, 0), (10, 14)], ids=["green", "beside", "entered", "dilemma_zone"]
)
def test_inapplicable_light_adds_no_stop_point(create_frame, light):
    assert compute_target_before_light(create_frame, *light).distance_to_stop == pytest.approx(200)
