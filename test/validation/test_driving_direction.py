"""The driving direction rule."""

import numpy as np
from scenes import (
    create_arc,
    create_plan,
    create_world,
)

ROUTE = create_arc(np.arange(-20, 60))


def test_driving_direction_rule_rejects_heading_against_route(get_cause):
    reversed_route = ROUTE[::-1] + np.array([0, 0, np.pi])
    assert get_cause(create_world(1.5, centerline=reversed_route), create_plan(1.5)) == "wrong_way"


def test_driving_direction_rule_accepts_lane_change_off_route(get_cause):
    assert get_cause(create_world(8, centerline=ROUTE), create_plan(8, lateral_shift=3.5)) is None
