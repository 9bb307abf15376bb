"""The static collision and terminal stop rules, and the clearance."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import (
    FIRST_OBJECT_ID,
    HALF_WIDTH_M,
    STATIONARY_PLAN,
    VEHICLE,
    create_lead_vehicle,
    create_obstacle,
    create_plan,
    create_world,
)

from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.scene import Kind


@pytest.mark.parametrize(
    ("speed", "plan", "expected_cause"),
    [(5, create_plan(5), "obstacle"), (0, create_plan(0, 0.2), "obstacle"), (0, STATIONARY_PLAN, None)],
    ids=["moving", "starting", "stationary"],
)
def test_collision_rule_keeps_object_that_already_overlaps(get_cause, speed, plan, expected_cause):
    assert get_cause(create_world(speed, create_lead_vehicle(-0.05)), plan) == expected_cause


def test_collision_rule_accepts_leaving_rear_overlap(get_cause):
    rear_vehicle = create_obstacle(Kind.VEHICLE, -VEHICLE.rear - 2.25, 0)
    assert get_cause(create_world(0, rear_vehicle), create_plan(0, 1)) is None


@pytest.mark.parametrize(("curvature", "expected_cause"), [(-0.01, None), (0.05, "obstacle")])
def test_collision_rule_accepts_leaving_but_not_deepening_side_overlap(get_cause, curvature, expected_cause):
    wall = create_obstacle(Kind.GENERIC, 2, HALF_WIDTH_M + 0.07, size=(8, 0.2))
    assert get_cause(create_world(1, wall), create_plan(1, curvature=curvature)) == expected_cause


@pytest.mark.parametrize("parameter", ["side_overlap_tolerance", "clearance_tolerance"])
def test_collision_rule_rejects_leaving_side_overlap_at_zero_tolerance(get_cause, parameter):
    wall = create_obstacle(Kind.GENERIC, 2, HALF_WIDTH_M + 0.07, size=(8, 0.2))
    settings = Settings(gate={parameter: 0.0})
    assert get_cause(create_world(1, wall), create_plan(1, curvature=-0.01), settings) == "obstacle"


@pytest.mark.parametrize("object_type", [Kind.CONE, Kind.BARRIER, Kind.SIGN, Kind.GENERIC])
def test_collision_rule_rejects_static_object_that_navsim_only_penalizes(check_plans, object_type):
    result = check_plans(create_world(30, create_obstacle(object_type, 110, 0)), create_plan(30))
    assert result.scores.score[0] > 0
    assert result.veto(0).cause == "obstacle"


def test_collision_rule_has_no_object_count_limit(check_plans):
    cones = [create_obstacle(Kind.CONE, x, 5) for x in np.linspace(0, 30, 3000)]
    result = check_plans(create_world(28, *cones, create_obstacle(Kind.CONE, 110, 0)), create_plan(28))
    assert result.veto(0).object_id == FIRST_OBJECT_ID + len(cones)


@pytest.mark.parametrize("velocity_noise", [0.0, 0.06, 0.45, -0.45])
def test_collision_rule_treats_parked_vehicle_with_noisy_velocity_as_static(get_cause, velocity_noise):
    parked_vehicle = create_obstacle(Kind.VEHICLE, 35, 1.5, vy=velocity_noise, heading=0)
    assert get_cause(create_world(10, parked_vehicle), create_plan(10)) == "obstacle"


def test_collision_rule_detects_object_exactly_ahead_at_every_heading(check_plans):
    world = create_world(10, create_lead_vehicle(30))
    for heading in np.linspace(-np.pi, np.pi, 60):
        origin = np.array([0, 0, heading])
        obstacles = replace(world.obstacles, pose=to_parent_frame(world.obstacles.pose, origin))
        result = check_plans(
            replace(world, ego=to_parent_frame(world.ego, origin), obstacles=obstacles), create_plan(10)
        )
        assert (result.scores.ttc[0], result.safe[0]) == (0, False)


@pytest.fixture
def is_passing_safe(check_plans):
    def check_passing(speed, gap, object_type=Kind.GENERIC, x=10, vx=0.0):
        obstacle = create_obstacle(object_type, x, HALF_WIDTH_M + gap + 0.25, vx, size=(0.5, 0.5))
        return check_plans(create_world(speed, obstacle), create_plan(speed)).safe[0]

    return check_passing


def test_clearance_grows_with_ego_speed(is_passing_safe):
    assert is_passing_safe(speed=5, gap=0.17)
    assert not is_passing_safe(speed=25, gap=0.17)


def test_clearance_is_larger_for_pedestrian(is_passing_safe):
    assert is_passing_safe(speed=5, gap=0.25)
    assert not is_passing_safe(speed=5, gap=0.25, object_type=Kind.PEDESTRIAN)


def test_clearance_grows_with_prediction_time(is_passing_safe):
    assert is_passing_safe(speed=10, gap=0.22, object_type=Kind.VEHICLE, x=5, vx=1)
    assert not is_passing_safe(speed=10, gap=0.22, object_type=Kind.VEHICLE, x=20, vx=1)


def test_terminal_stop_rule_rejects_plan_that_ends_within_braking_distance(check_plans):
    result = check_plans(create_world(15, create_lead_vehicle(60.25)), create_plan(15))
    assert result.scores.score[0] == 1
    assert result.veto(0).cause == "room_to_stop"


def test_terminal_stop_rule_accepts_plan_that_ends_beyond_braking_distance(get_cause):
    assert get_cause(create_world(15, create_lead_vehicle(80)), create_plan(15)) is None
