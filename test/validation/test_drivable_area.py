"""The drivable area rule."""

import pytest
import shapely
from scenes import HALF_WIDTH_M, STATIONARY_PLAN, create_plan, create_road, create_world

from goalflow_ros.config import Settings


def create_overhang_world(overhang):
    """The ego's right side is `overhang` beyond the road's boundary."""
    return create_world(4, road=create_road(shapely.box(-20, overhang - HALF_WIDTH_M, 90, 9)))


def test_drivable_area_rule_rejects_island_between_corners(check_plans):
    road = create_road(shapely.box(-20, -6, 90, 6) - shapely.box(15, -0.9, 30, 0.9))
    result = check_plans(create_world(10, road=road), create_plan(10))
    assert result.scores.dac[0] == 1
    assert result.veto(0).cause == "off_road"


def test_drivable_area_rule_rejects_gap_between_samples(check_plans):
    road = create_road(shapely.box(-20, -6, 20.2, 6), shapely.box(20.8, -6, 90, 6))
    result = check_plans(create_world(10, road=road), create_plan(10))
    assert result.scores.dac[0] == 1
    assert result.veto(0).cause == "off_road"


def test_drivable_area_rule_accepts_seam_between_polygons(get_cause):
    road = create_road(shapely.box(-20, -6, 20, 6), shapely.box(20.1, -6, 90, 6))
    assert get_cause(create_world(10, road=road), create_plan(10)) is None


@pytest.mark.parametrize("overhang", [0.4, 1.6])
def test_drivable_area_rule_accepts_recovery_but_not_growing_overhang(check_plans, overhang):
    plans = create_plan(4, lateral_shift=overhang + 0.3), create_plan(4, lateral_shift=-0.5)
    result = check_plans(create_overhang_world(overhang), *plans)
    assert result.scores.dac.tolist() == [0, 0]
    assert result.safe.tolist() == [True, False]


@pytest.mark.parametrize(("parameter", "value"), [("road_recovery_distance", 1.0), ("road_recovery_tolerance", 0.0)])
def test_drivable_area_rule_rejects_recovery_under_stricter_threshold(get_cause, parameter, value):
    settings = Settings(gate={parameter: value})
    assert get_cause(create_overhang_world(1.6), create_plan(4, lateral_shift=1.9), settings) == "off_road"


def test_drivable_area_rule_accepts_only_standstill_far_from_road(get_cause):
    world = create_world(0, road=create_road(shapely.box(-20, 30, 90, 40)))
    assert get_cause(world, create_plan(0, 1)) == "off_road"
    assert get_cause(world, STATIONARY_PLAN) is None
