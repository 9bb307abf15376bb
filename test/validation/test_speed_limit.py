"""The speed limit rule."""

from scenes import create_plan, create_world

from goalflow_ros.common.state import SPEED


def test_speed_limit_rule_accepts_plan_at_limit(get_cause):
    assert get_cause(create_world(14, speed_limit=14), create_plan(14)) is None


def test_speed_limit_rule_bounds_accelerating_plan(assert_limit_enforced):
    world = create_world(14, speed_limit=14)
    assert_limit_enforced(world, create_plan(14, 1), "speed_limit", lambda states: states[:, SPEED], 14)


def test_speed_limit_rule_accepts_deceleration_from_above_limit(get_cause):
    assert get_cause(create_world(20, speed_limit=14), create_plan(20, -1)) is None


def test_speed_limit_rule_requires_deceleration_from_above_limit(assert_limit_enforced):
    world = create_world(20, speed_limit=14)
    assert_limit_enforced(world, create_plan(20), "speed_limit", lambda states: states[-1:, SPEED], 14.5)
