"""The traffic light rule."""

import pytest
from scenes import STATIONARY_PLAN, create_plan, create_traffic_light, create_world

from goalflow_ros.common.state import STATE_TIMES_S


@pytest.mark.parametrize(("acceleration", "expected_cause"), [(0, "red_light"), (-3, None)])
def test_red_light_rule_requires_stop_before_line(get_cause, acceleration, expected_cause):
    assert get_cause(create_world(10, lights=create_traffic_light(25)), create_plan(10, acceleration)) == expected_cause


def test_red_light_rule_accepts_green_light(get_cause):
    assert get_cause(create_world(10, lights=create_traffic_light(25, red=False)), create_plan(10)) is None


def test_red_light_rule_accepts_entry_before_light_turns_red(get_cause):
    assert get_cause(create_world(10, lights=create_traffic_light(15, red=STATE_TIMES_S > 2)), create_plan(10)) is None


def test_red_light_rule_accepts_entry_when_ego_cannot_stop(get_cause):
    assert get_cause(create_world(10, lights=create_traffic_light(3)), create_plan(10)) is None


def test_red_light_rule_accepts_clearing_intersection(check_plans):
    result = check_plans(create_world(0, lights=create_traffic_light(-6)), create_plan(0, 1.5))
    assert (result.scores.tlc[0], result.safe[0]) == (0, True)


@pytest.mark.parametrize(("acceleration", "expected_cause"), [(0.2, "red_light"), (0.1, None)])
def test_red_light_rule_rejects_plan_within_standoff(get_cause, acceleration, expected_cause):
    assert get_cause(create_world(0, lights=create_traffic_light(2)), create_plan(0, acceleration)) == expected_cause


def test_red_light_rule_applies_when_bumper_is_past_stop_line(get_cause):
    world = create_world(0, lights=create_traffic_light(-0.3))
    assert get_cause(world, create_plan(0, 1.5)) == "red_light"
    assert get_cause(world, STATIONARY_PLAN) is None
