"""The emergency braking rule."""

import pytest
from scenes import create_lead_vehicle, create_obstacle, create_plan, create_world

from goalflow_ros.scene import Kind


@pytest.mark.parametrize(("gap", "expected_cause"), [(6, "following"), (14, None)])
def test_emergency_braking_rule_requires_safe_following_distance(get_cause, gap, expected_cause):
    assert get_cause(create_world(20, create_lead_vehicle(gap, 20)), create_plan(20)) == expected_cause


@pytest.mark.parametrize(("x", "expected_cause"), [(36, "pedestrian"), (50, None)])
def test_emergency_braking_rule_assumes_crossing_pedestrian_may_stop(get_cause, x, expected_cause):
    world = create_world(20, create_obstacle(Kind.PEDESTRIAN, x, 0, vy=1.8))
    assert get_cause(world, create_plan(20)) == expected_cause
