"""Roll out, score and validate a batch of plans."""

from collections import Counter
from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import POSE_COUNT, STATE_COUNT, STEP_S, Bools, Floats
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import TrackerName
from goalflow_ros.control.scaled_tracker import simulate_scaled_tracking
from goalflow_ros.safety.retiming import Retiming, retime_rollouts
from goalflow_ros.scene import Kind, Obstacles, World
from goalflow_ros.scoring.context import create_evaluation_context
from goalflow_ros.scoring.pdm_scorer import PreviousRollout, Scores, score_context
from goalflow_ros.scoring.pdm_simulator import resample_trajectories, simulate_pdm_tracking
from goalflow_ros.validation.context import create_validation_context
from goalflow_ros.validation.limits import collect_limits
from goalflow_ros.validation.responsibility import is_adjacent_contact
from goalflow_ros.validation.speed_constraints import collect_speed_constraints
from goalflow_ros.validation.validator import PLAN_RULES, find_violations, require_finite
from goalflow_ros.validation.violations import (
    EXPLANATIONS,
    NO_OBJECT,
    NO_VIOLATION_STEP,
    Exemption,
    Violation,
    Violations,
    ViolationType,
)

MAX_PLAN_EXTENT_M: Final = 400.0  # a plan with a larger coordinate is invalid


@dataclass(frozen=True)
class ValidationResult:
    """The rollouts, scores and violations of N candidates."""

    states: Floats  # (N, 41, 11) in the world's frame; these rollouts, not the plans, were validated
    scores: Scores
    safe: Bools  # (N,) true without a hard violation
    _violations: Violations
    _obstacles: Obstacles
    _settings: Settings
    retiming: Retiming | None = None  # None with NAVSIM's tracker, which does not retime

    @property
    def veto_time(self) -> Floats:
        """The time (N,) in s of each candidate's earliest hard violation; infinity for a safe candidate."""
        return np.where(self.safe, np.inf, self._violations.step * STEP_S)

    def vetoes(self) -> dict[str, int]:
        """Return the number of rejected candidates per cause of their earliest violation, most frequent first."""
        counts = Counter(self._violations.cause[~self.safe].tolist())
        return {ViolationType(cause).name.lower(): count for cause, count in counts.most_common()}

    def veto(self, index: int) -> Violation | None:
        """Return the earliest hard violation of candidate `index`, or None if it is safe."""
        step, cause, object_index, value, limit = (column[index] for column in self._violations[:-1])
        if step == NO_VIOLATION_STEP:
            return None
        return self._create_violation(index, step, ViolationType(cause), object_index, value, limit)

    def contact(self, index: int) -> Violation | None:
        """Return the earliest exempt contact of candidate `index`, or None if it has none or is rejected."""
        step, object_index, exemption = (column[index] for column in self._violations.contacts)
        if step == NO_VIOLATION_STEP or not self.safe[index]:
            return None
        return self._create_violation(index, step, ViolationType.CONTACT, object_index, exemption=Exemption(exemption))

    def find_adjacent_contact(self, index: int) -> Violation | None:
        """Return `contact(index)` if it is imminent and with an object in an adjacent lane, else None."""
        contact = self.contact(index)
        return contact if contact and is_adjacent_contact(contact, self._obstacles, self._settings) else None

    def _create_violation(
        self,
        index: int,
        step: int,
        cause: ViolationType,
        object_index: int,
        value: float = 0.0,
        limit: float = 0.0,
        exemption: Exemption = Exemption.NONE,
    ) -> Violation:
        step = min(int(step), STATE_COUNT - 1)
        x, y = self.states[index, step, :2].tolist()
        object_id, object_name = None, ""
        if object_index != NO_OBJECT:
            object_id = int(self._obstacles.id[object_index])
            object_name = f"{Kind(self._obstacles.kind[object_index]).name.lower()} {object_id}"
        return Violation(
            cause=cause.name.lower(),
            time=round(step * STEP_S, 1),
            position=(x, y),
            object_id=object_id,
            explanation=EXPLANATIONS[cause].format(object=object_name, value=value, limit=limit),
            exemption=None if exemption is Exemption.NONE else exemption.name.lower(),
        )


def check(
    plans: Floats,
    world: World,
    settings: Settings,
    previous: PreviousRollout | None = None,
    tracker: TrackerName = "navsim",
) -> ValidationResult:
    """Roll out, score and validate `plans` (N, 8, 3), given relative to the current rear axle pose.

    `previous` enables the two-frame comfort metric. A plan that is non-finite or out of range is rejected as
    `invalid`. Raises GoalflowError if `plans` has another shape or `world` has a non-finite value.
    """
    if np.shape(plans)[1:] != (POSE_COUNT, 3) or len(plans) == 0:
        raise GoalflowError(f"plans must have the shape (N, {POSE_COUNT}, 3) with N above 0, not {np.shape(plans)}")
    require_finite(world)
    is_invalid = ~(np.abs(plans).max(axis=(1, 2)) <= MAX_PLAN_EXTENT_M)
    if is_invalid.any():  # substituting a copy of a valid plan leaves the relative progress of the others unchanged
        plans = np.where(is_invalid[:, None, None], 0.0 if is_invalid.all() else plans[np.argmin(is_invalid)], plans)

    reference = resample_trajectories(plans, world.ego)
    limits, constraints, retiming = collect_limits(world, settings), collect_speed_constraints(world, settings), None
    if tracker == "navsim":
        states = simulate_pdm_tracking(reference, world.ego, settings.vehicle)
    else:
        states = simulate_scaled_tracking(reference, world.ego, settings)
        retiming = retime_rollouts(states, reference, constraints, limits, settings)

    evaluation = create_evaluation_context(states, world, settings.vehicle)
    scores = score_context(evaluation, world, settings.pdm, previous)
    context = create_validation_context(world, settings, evaluation, reference, limits, constraints)
    violations = find_violations(context, PLAN_RULES)

    if is_invalid.any():
        evaluation.states[is_invalid] = world.ego
        _reject_invalid_plans(is_invalid, violations, scores)
    is_safe = violations.step == NO_VIOLATION_STEP
    return ValidationResult(evaluation.states, scores, is_safe, violations, world.obstacles, settings, retiming)


def check_states(states: Floats, reference: Floats, world: World, settings: Settings) -> ValidationResult:
    """Score and validate `states` (N, 41, 11), which start at `world.ego`, without tracking or retiming them.

    `reference` (N, 41, 3) has the poses from which the tracking error is measured.
    """
    require_finite(world)
    limits, constraints = collect_limits(world, settings), collect_speed_constraints(world, settings)
    evaluation = create_evaluation_context(states, world, settings.vehicle)
    scores = score_context(evaluation, world, settings.pdm, None)
    context = create_validation_context(world, settings, evaluation, reference, limits, constraints)
    violations = find_violations(context, PLAN_RULES)
    is_safe = violations.step == NO_VIOLATION_STEP
    return ValidationResult(evaluation.states, scores, is_safe, violations, world.obstacles, settings)


def _reject_invalid_plans(is_invalid: Bools, violations: Violations, scores: Scores) -> None:
    """Overwrite the violations and scores that the substituted plans produced."""
    violations.step[is_invalid] = 0
    violations.cause[is_invalid] = ViolationType.INVALID
    violations.object_index[is_invalid] = NO_OBJECT
    for name, column in vars(scores).items():
        if column is not None:
            column[is_invalid] = -1 if name.endswith("_index") else 0
