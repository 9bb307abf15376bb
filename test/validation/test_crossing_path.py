"""The crossing path rule."""

import pytest
from scenes import VEHICLE, create_obstacle, create_plan, create_world

from goalflow_ros.config import Settings
from goalflow_ros.scene import Kind

CROSSING_PEDESTRIAN = create_obstacle(Kind.PEDESTRIAN, VEHICLE.front + 3, 11, 0, -1.4)


@pytest.mark.parametrize(
    ("acceleration", "expected_cause"),
    [(-0.4, "blocking"), (-2, None), (1.5, None)],
    ids=["ends_on_path", "stops_before_path", "clears_path"],
)
def test_crossing_path_rule_rejects_plan_that_ends_on_path(get_cause, acceleration, expected_cause):
    assert get_cause(create_world(2, CROSSING_PEDESTRIAN), create_plan(2, acceleration)) == expected_cause


@pytest.mark.parametrize(("speed", "acceleration", "x"), [(4, -1.5, VEHICLE.front + 3), (10, -2.4, 24)])
def test_crossing_path_rule_ignores_path_within_braking_distance(get_cause, speed, acceleration, x):
    world = create_world(speed, create_obstacle(Kind.PEDESTRIAN, x, 11, 0, -1.4))
    assert get_cause(world, create_plan(speed, acceleration)) is None


def test_blocking_deceleration_sets_braking_distance(get_cause):
    settings = Settings(gate={"blocking_deceleration": 6.0})
    assert get_cause(create_world(4, CROSSING_PEDESTRIAN), create_plan(4, -1.5), settings) == "blocking"


def test_crossing_path_rule_ignores_parallel_pedestrian(get_cause):
    assert get_cause(create_world(2, create_obstacle(Kind.PEDESTRIAN, 0, 3, 1.4, -0.3)), create_plan(2, -0.4)) is None
