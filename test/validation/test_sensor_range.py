"""The sensor range rule."""

import numpy as np
import pytest
from scenes import STATIONARY_PLAN, create_plan, create_world

from goalflow_ros.common.state import SPEED, X


@pytest.mark.parametrize(("sensor_range", "expected_cause"), [(20, "sight"), (30, None), (np.nan, "sight")])
def test_sensor_range_rule_requires_stopping_distance_within_range(get_cause, sensor_range, expected_cause):
    assert get_cause(create_world(14, sight=sensor_range), create_plan(14)) == expected_cause


def test_sensor_range_rule_bounds_accelerating_plan(assert_limit_enforced):
    assert_limit_enforced(
        create_world(14, sight=30), create_plan(14, 2), "sight", lambda states: states[:, SPEED], 15.9
    )


def test_sensor_range_rule_prevents_motion_at_zero_range(assert_limit_enforced):
    # The helper needs a positive limit, so the distance is offset by 1.
    assert_limit_enforced(create_world(0, sight=0), create_plan(0, 1), "sight", lambda states: 1 + states[:, X], 1)


def test_sensor_range_rule_accepts_standstill_at_zero_range(get_cause):
    assert get_cause(create_world(0, sight=0), STATIONARY_PLAN) is None
