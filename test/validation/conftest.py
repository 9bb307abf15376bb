"""Fixtures that run `check`. A test that uses one runs once per tracker."""

import numpy as np
import pytest

from goalflow_ros.config import Settings
from goalflow_ros.safety.check import check

DEFAULT_SETTINGS = Settings()


@pytest.fixture
def check_plans(tracker):
    def run_check(world, *plans, settings=DEFAULT_SETTINGS):
        return check(np.array(plans), world, settings, tracker=tracker)

    return run_check


@pytest.fixture
def get_cause(check_plans):
    """Return a function that gives the cause of one plan's hard violation, or None."""

    def get_violation_cause(world, plan, settings=DEFAULT_SETTINGS):
        violation = check_plans(world, plan, settings=settings).veto(0)
        return violation and violation.cause

    return get_violation_cause


@pytest.fixture
def assert_limit_enforced(check_plans, tracker):
    """NAVSIM's tracker exceeds the limit, so the plan is rejected. The planner's tracker saturates at the limit."""

    def assert_rejected_or_saturated(world, plan, cause, get_values, limit, settings=DEFAULT_SETTINGS):
        result = check_plans(world, plan, settings=settings)
        if tracker == "navsim":
            assert result.veto(0).cause == cause
        else:
            assert result.veto(0) is None or result.veto(0).cause == "tracking"
            assert 0.9 * limit < get_values(result.states[0]).max() <= limit + 1e-9

    return assert_rejected_or_saturated
