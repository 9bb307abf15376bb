"""Exemptions of conflicts with predicted objects: their names, their limits and their parameters."""

import numpy as np
import pytest
from scenes import (
    FIRST_OBJECT_ID,
    HALF_WIDTH_M,
    STATIONARY_PLAN,
    VEHICLE,
    create_arc,
    create_obstacle,
    create_plan,
    create_world,
)

from goalflow_ros.common.state import X
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import rotate_vectors
from goalflow_ros.scene import Kind

HORIZON_S = Settings().gate.horizon


def create_adjacent_drift_world(x=3.0, vx=9.5, drift_speed=0.25):
    return create_world(10, create_obstacle(Kind.VEHICLE, x, 2.6, vx, -drift_speed, heading=0))


def create_oncoming_world_in_curve(lateral_offset):
    """The oncoming vehicle drifts toward the ego's lane at 2 m/s."""
    x, y, heading = create_arc(38.0, 1 / 45, lateral_offset)
    velocity = rotate_vectors(np.array([-12.0, -2.0]), heading)
    return create_world(11, create_obstacle(Kind.VEHICLE, x, y, *velocity), curvature=1 / 45)


# Scenario name: a world and a plan with an exempt contact.
SCENARIOS = {
    "leaving_overlap": (create_world(2, create_obstacle(Kind.VEHICLE, -VEHICLE.rear - 2.0, 0, vx=0.6)), create_plan(2)),
    "rear_end": (create_world(5, create_obstacle(Kind.VEHICLE, -4, 0, vx=25)), create_plan(5)),
    "offset_bicycle": (create_world(5, create_obstacle(Kind.BICYCLE, -6, HALF_WIDTH_M + 0.2, vx=9)), create_plan(5)),
    "angled_rear_end": (create_world(5, create_obstacle(Kind.VEHICLE, -7, 3, vx=10, vy=-3)), create_plan(5)),
    "adjacent_drift": (create_adjacent_drift_world(), create_plan(10)),
    "adjacent_drift_with_ego_shift": (
        create_world(10, create_obstacle(Kind.VEHICLE, 3, 2.8, 9.5, -0.4, heading=0)),
        create_plan(10, lateral_shift=0.2),
    ),
    "stationary_ego": (create_world(0, create_obstacle(Kind.VEHICLE, 15, 0, vx=-6)), STATIONARY_PLAN),
    "oncoming_drift": (create_world(10, create_obstacle(Kind.VEHICLE, 35, 3.3, vx=-11, vy=-1)), create_plan(10)),
    "trailing_vehicle_in_curve": (
        create_world(9.8, create_obstacle(Kind.VEHICLE, -6.2, 3.6, 9.9, -0.3, size=(5.1, 2.0))),
        create_plan(9.8, -0.4, curvature=0.007),
    ),
    "distant_pedestrian": (create_world(8, create_obstacle(Kind.PEDESTRIAN, 30.3, -3.2, vy=1.0)), create_plan(8)),
}


@pytest.mark.parametrize(
    ("scenario", "expected_exemption"),
    [
        ("leaving_overlap", "existing_overlap"),
        ("rear_end", "from_behind"),
        ("adjacent_drift", "adjacent_drift"),
        ("stationary_ego", "ego_stationary"),
        ("oncoming_drift", "oncoming_lane"),
        ("trailing_vehicle_in_curve", "late_from_behind"),
        ("distant_pedestrian", "avoidable_by_braking"),
    ],
)
def test_contact_names_its_exemption(check_plans, scenario, expected_exemption):
    result = check_plans(*SCENARIOS[scenario])
    assert result.veto(0) is None
    assert (result.contact(0).cause, result.contact(0).exemption) == ("contact", expected_exemption)


@pytest.mark.parametrize(
    ("scenario", "parameter", "value"),
    [
        ("angled_rear_end", "same_direction_degrees", 10),
        ("offset_bicycle", "rear_lateral_margin", 0),
        ("adjacent_drift_with_ego_shift", "lane_keeping_tolerance", 0),
        ("adjacent_drift", "adjacent_drift_speed", 0.1),
        ("adjacent_drift", "drift_correction_time", 4),
        ("oncoming_drift", "oncoming_drift_speed", 0.5),
    ],
)
def test_stricter_threshold_turns_exempt_conflict_into_violation(get_cause, scenario, parameter, value):
    assert get_cause(*SCENARIOS[scenario]) is None
    assert get_cause(*SCENARIOS[scenario], Settings(gate={parameter: value})) == "obstacle"


def test_exempt_contact_reports_object_and_time(check_plans):
    result = check_plans(*SCENARIOS["stationary_ego"])
    assert result.safe[0]
    assert result.contact(0).object_id == FIRST_OBJECT_ID
    assert result.contact(0).time == pytest.approx(1.5)


def test_exempt_contact_still_lowers_score(check_plans):
    result = check_plans(*SCENARIOS["distant_pedestrian"])
    assert (result.safe[0], result.scores.score[0]) == (True, 0)


def test_late_from_behind_applies_beyond_horizon(check_plans):
    assert check_plans(*SCENARIOS["trailing_vehicle_in_curve"]).contact(0).time > HORIZON_S


def test_from_behind_does_not_cover_later_collision_with_same_object(check_plans):
    world = create_world(5, create_obstacle(Kind.VEHICLE, -4, 0, vx=25))
    world.obstacles.pose[0, :, X] = np.minimum(world.obstacles.pose[0, :, X], 14)  # it overtakes, then stops
    result = check_plans(world, create_plan(5))
    assert result.scores.nc[0] == 1
    assert result.veto(0).cause == "obstacle"


@pytest.mark.parametrize(("x", "vx", "drift_speed"), [(3, 9.5, 0.5), (3, 9.5, 1.6), (9, 7, 0.25)])
def test_adjacent_drift_does_not_cover_cut_in(get_cause, x, vx, drift_speed):
    assert get_cause(create_adjacent_drift_world(x, vx, drift_speed), create_plan(10)) == "obstacle"


@pytest.mark.parametrize(("lateral_offset", "expected_cause"), [(9.0, None), (4.0, "obstacle")])
def test_oncoming_lane_extrapolates_fast_drift_in_curve(get_cause, lateral_offset, expected_cause):
    world = create_oncoming_world_in_curve(lateral_offset)
    assert get_cause(world, create_plan(11, curvature=1 / 45)) == expected_cause


def test_oncoming_passing_distance_extends_drift_extrapolation(get_cause):
    settings = Settings(gate={"oncoming_passing_distance": 50})
    assert get_cause(create_oncoming_world_in_curve(9.0), create_plan(11, curvature=1 / 45), settings) == "obstacle"


@pytest.mark.parametrize(("horizon", "is_expected"), [(2.0, True), (0.5, False)])
def test_find_adjacent_contact_applies_contact_horizon(check_plans, horizon, is_expected):
    settings = Settings(gate={"adjacent_contact_horizon": horizon})
    result = check_plans(*SCENARIOS["angled_rear_end"], settings=settings)
    assert result.contact(0) is not None
    assert result.find_adjacent_contact(0) == (result.contact(0) if is_expected else None)


@pytest.mark.parametrize("scenario", ["rear_end", "stationary_ego", "oncoming_drift"])
def test_find_adjacent_contact_ignores_object_ahead_or_in_ego_lane(check_plans, scenario):
    assert check_plans(*SCENARIOS[scenario]).find_adjacent_contact(0) is None
