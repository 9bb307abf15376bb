"""The result of `check`, and its handling of invalid input."""

import numpy as np
import pytest
import shapely
from scenes import STATIONARY_PLAN, create_lead_vehicle, create_obstacle, create_plan, create_road, create_world

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Y
from goalflow_ros.scene import Kind


def test_violation_text_names_cause_time_position_and_object(check_plans):
    violation = check_plans(create_world(10, create_lead_vehicle(10.5)), create_plan(10)).veto(0)
    assert str(violation).startswith("obstacle at 1.1 s, (11.0, 0.0): the gap to vehicle 100 shrinks to -0.50 m")
    assert violation.exemption is None


def test_veto_time_increases_with_deceleration(check_plans):
    plans = create_plan(10, 1.5), create_plan(10), create_plan(10, -2.5)
    result = check_plans(create_world(10, create_lead_vehicle(14)), *plans)
    assert not result.safe.any()
    assert (np.diff(result.veto_time) > 0).all()


def test_vetoes_counts_causes_when_all_plans_are_rejected(check_plans):
    result = check_plans(create_world(10, create_lead_vehicle(15)), create_plan(10), create_plan(10, 1))
    assert not result.safe.any()
    assert result.vetoes() == {"obstacle": 2}


def test_scores_include_absolute_progress(check_plans):
    scores = check_plans(create_world(0), STATIONARY_PLAN, create_plan(0, 0.4)).scores
    assert scores.ep.tolist() == [1, 1]
    assert scores.of(0)["progress_raw"] == 0
    assert scores.of(1)["progress_raw"] == pytest.approx(3.2, abs=0.4)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -1e30])
def test_check_rejects_invalid_plan_without_affecting_others(check_plans, get_cause, invalid_value):
    world = create_world(10, road=create_road(shapely.box(-9, -9, 90, 9)))
    valid_plan, invalid_plan = create_plan(10), create_plan(10)
    invalid_plan[3, Y] = invalid_value
    result = check_plans(world, invalid_plan, valid_plan)
    assert [result.veto(0).cause, result.veto(1)] == ["invalid", None]
    assert result.scores.score[0] == 0
    assert result.scores.of(1) == check_plans(world, valid_plan).scores.of(0)
    assert np.isfinite(result.states).all()
    assert get_cause(world, invalid_plan) == "invalid"


def test_check_raises_for_non_finite_obstacle_pose(check_plans):
    with pytest.raises(GoalflowError, match=r"world\.obstacles\.pose is not finite"):
        check_plans(create_world(10, create_obstacle(Kind.VEHICLE, np.nan, 0)), create_plan(10))


def test_check_raises_for_non_finite_ego_state(check_plans):
    with pytest.raises(GoalflowError, match=r"world\.ego is not finite"):
        check_plans(create_world(np.nan), create_plan(10))


def test_check_raises_for_wrong_plan_shape(check_plans):
    with pytest.raises(GoalflowError, match="shape"):
        check_plans(create_world(10), create_plan(10)[:7])
