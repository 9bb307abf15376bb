"""The vehicle limit and tracking error rules."""

import numpy as np
import pytest
from scenes import STATIONARY_PLAN, VEHICLE, create_ego_state, create_obstacle, create_plan, create_world

from goalflow_ros.common.state import ACCELERATION, STEERING, STEERING_RATE
from goalflow_ros.config import Settings
from goalflow_ros.safety.check import check
from goalflow_ros.scene import Kind


def get_accelerations(states):
    return states[:, ACCELERATION]


def test_vehicle_limits_bound_deceleration(assert_limit_enforced):
    limit = Settings().gate.firm_deceleration
    assert_limit_enforced(create_world(30), STATIONARY_PLAN, "braking", lambda states: -states[:, ACCELERATION], limit)


def test_vehicle_limits_bound_acceleration(assert_limit_enforced):
    assert_limit_enforced(create_world(0), create_plan(8), "acceleration", get_accelerations, VEHICLE.max_acceleration)


def test_vehicle_limits_bound_steering_angle(assert_limit_enforced):
    world, plan = create_world(2, curvature=0.2), create_plan(2, curvature=0.3)
    assert_limit_enforced(world, plan, "steering", lambda states: states[:, STEERING], VEHICLE.max_steering)


def test_vehicle_limits_bound_steering_rate(assert_limit_enforced):
    settings, plan = Settings(gate={"max_steering_rate": 0.1}), create_plan(4, curvature=0.1)
    assert_limit_enforced(
        create_world(4), plan, "steering_rate", lambda states: states[:, STEERING_RATE], 0.1, settings
    )


@pytest.mark.parametrize(("curvature", "expected_cause"), [(0.05, "cornering"), (0.02, None)])
def test_vehicle_limits_bound_lateral_acceleration(get_cause, curvature, expected_cause):
    assert get_cause(create_world(14, curvature=0.02), create_plan(14, curvature=curvature)) == expected_cause


def test_vehicle_limits_accept_recovery_from_exceeded_limit(get_cause):
    world = create_world(10)
    world.ego[ACCELERATION] = 5.5
    assert get_cause(world, create_plan(10)) is None


def test_vehicle_limits_ignore_uncomfortable_history(check_plans):
    past_states = np.tile(create_ego_state(10, acceleration=-7), (4, 1))
    result = check_plans(create_world(10, past_times=np.arange(-3, 1) / 2, past_states=past_states), create_plan(10))
    assert (result.scores.hc[0], result.safe[0]) == (0, True)


def test_vehicle_limits_apply_without_history(check_plans, assert_limit_enforced):
    world, plan = create_world(10), create_plan(10, 5)
    assert check_plans(world, plan).scores.hc[0] == 1
    assert_limit_enforced(world, plan, "acceleration", get_accelerations, VEHICLE.max_acceleration)


def test_vehicle_limits_reject_reversing(get_cause):
    assert get_cause(create_world(-2), create_plan(-2)) == "reversing"


def test_vehicle_limits_reject_reverse_collision_that_navsim_accepts(check_plans):
    result = check_plans(create_world(-2, create_obstacle(Kind.PEDESTRIAN, -5, -1, vy=0.6)), create_plan(-2))
    assert (result.scores.nc[0], result.safe[0]) == (1, False)


@pytest.mark.parametrize(("speed", "expected_cause"), [(-0.1, None), (-2.0, "reversing")])
def test_vehicle_limits_reject_forward_plan_while_ego_rolls_backward(speed, expected_cause):
    violation = check(create_plan(0, 1)[None], create_world(speed), Settings(), tracker="planner").veto(0)
    assert (violation and violation.cause) == expected_cause


def test_tracking_error_rule_rejects_laterally_offset_plan(get_cause):
    assert get_cause(create_world(3), create_plan(3) + np.array([0, 2.6, 0])) == "tracking"
