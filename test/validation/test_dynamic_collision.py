"""Conflicts with predicted objects that are hard violations."""

import numpy as np
import pytest
from scenes import create_arc, create_obstacle, create_plan, create_world

from goalflow_ros.config import Settings
from goalflow_ros.scene import Kind

HORIZON_S = Settings().gate.horizon


@pytest.mark.parametrize("object_type", [Kind.PEDESTRIAN, Kind.BICYCLE])
def test_collision_rule_rejects_side_contact_with_vulnerable_road_user(check_plans, object_type):
    result = check_plans(create_world(2, create_obstacle(object_type, 3.5, 3.5, vy=-1.5)), create_plan(2))
    assert result.scores.nc[0] == 1
    assert result.veto(0).cause == "obstacle"


@pytest.mark.parametrize(("x", "y", "vx", "vy"), [(64.45, 0, -30, 0), (31, -42, 0, 40)], ids=["head_on", "crossing"])
def test_collision_rule_detects_contact_between_samples(check_plans, x, y, vx, vy):
    result = check_plans(
        create_world(30, create_obstacle(Kind.VEHICLE, x, y, vx, vy, size=(0.5, 0.5))), create_plan(30)
    )
    assert result.scores.nc[0] == 1
    assert result.veto(0).cause == "obstacle"


def test_collision_rule_rejects_conflict_within_horizon(get_cause):
    assert get_cause(create_world(8, create_obstacle(Kind.PEDESTRIAN, 16, -2.5, vy=1.5)), create_plan(8)) == "obstacle"


def test_collision_rule_rejects_late_conflict_that_braking_cannot_avoid(check_plans):
    violation = check_plans(create_world(30, create_obstacle(Kind.VEHICLE, 74, -5, vy=1.5)), create_plan(30)).veto(0)
    assert violation.cause == "obstacle"
    assert violation.time > HORIZON_S


def test_collision_rule_rejects_conflict_with_crossing_vehicle(get_cause):
    assert get_cause(create_world(4, create_obstacle(Kind.VEHICLE, 7, -18, vy=10)), create_plan(4)) == "obstacle"


@pytest.mark.parametrize(("lateral_shift", "expected_cause"), [(0.0, None), (3.2, "obstacle")])
def test_collision_rule_rejects_lane_change_in_front_of_overtaking_vehicle(get_cause, lateral_shift, expected_cause):
    world = create_world(10, create_obstacle(Kind.VEHICLE, -12, 3.2, vx=16))
    assert get_cause(world, create_plan(10, lateral_shift=lateral_shift)) == expected_cause


def test_collision_rule_rejects_steering_into_adjacent_vehicle(get_cause):
    world = create_world(10, create_obstacle(Kind.VEHICLE, 4.5, 3.2, 10, 0), curvature=0.01)
    assert get_cause(world, create_plan(10, curvature=0.01)) == "obstacle"


def test_collision_rule_rejects_steering_into_adjacent_bus(get_cause):
    bus = create_obstacle(Kind.VEHICLE, 1.0, -3.2, 5.5, 0, size=(12, 2.5))
    assert get_cause(create_world(6, bus, curvature=-0.025), create_plan(6, curvature=-0.025)) == "obstacle"


@pytest.mark.parametrize("has_route", [False, True])
def test_collision_rule_rejects_turn_across_oncoming_vehicle(get_cause, has_route):
    route = create_arc(np.arange(-2, 16), 0.1) if has_route else None
    world = create_world(4, create_obstacle(Kind.VEHICLE, 27, 3.3, vx=-11), curvature=0.1, centerline=route)
    assert get_cause(world, create_plan(4, curvature=0.1)) == "obstacle"


@pytest.mark.parametrize("has_route", [False, True])
@pytest.mark.parametrize(("y", "lateral_shift"), [(3.3, 3.3), (0.5, 0.0)], ids=["oncoming_lane", "ego_lane"])
def test_collision_rule_rejects_sharing_lane_with_oncoming_vehicle(get_cause, has_route, y, lateral_shift):
    route = create_arc(np.arange(-9, 90)) if has_route else None
    world = create_world(10, create_obstacle(Kind.VEHICLE, 44, y, vx=-11), centerline=route)
    assert get_cause(world, create_plan(10, lateral_shift=lateral_shift)) == "obstacle"


@pytest.mark.parametrize(
    ("speed", "x", "y", "vx", "vy"),
    [(10, 35, 3.3, -11, -2), (10, 20, 2.8, -11, -1), (5, 19, 5.5, -5, -2)],
    ids=["fast_drift", "imminent", "side_contact_while_passing"],
)
def test_collision_rule_rejects_oncoming_vehicle_that_leaves_its_lane(get_cause, speed, x, y, vx, vy):
    assert get_cause(create_world(speed, create_obstacle(Kind.VEHICLE, x, y, vx, vy)), create_plan(speed)) == "obstacle"
