"""Trajectory selection (M3): rank the valid candidates, fuse the best with the shadow, or use a fallback level."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.model.trajectory_fusion import fuse_trajectories
from goalflow_ros.planning.candidate_validator import CandidateValidator, get_retiming_cause
from goalflow_ros.planning.fallbacks import (
    CandidateBatch,
    SelectionContext,
    find_preferred_index,
    iterate_evasions,
    iterate_fallbacks,
)
from goalflow_ros.planning.generator import CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.safety.check import ValidationResult
from goalflow_ros.validation.violations import Violation

MIN_REPORTED_SPEED_LOSS_MPS: Final = 0.5  # within the first second; retiming that acts only later is not reported
MIN_RETIMED_LENGTH_M: Final = 0.1  # a rollout that retiming makes shorter is omitted in favor of the controlled stop


@dataclass(frozen=True)
class SelectedTrajectory:
    """The best accepted candidate of a batch."""

    source: TrajectorySource
    index: int  # in its batch
    poses: Floats  # (8, 3) the candidate, axle frame
    states: Floats  # (41, 11) its validated rollout, in the world's frame
    scores: dict[str, float | None]
    adjacent_contact: Violation | None  # with a vehicle in an adjacent lane; not a reason for rejection
    retiming_cause: str  # the speed constraint that slowed it by at least MIN_REPORTED_SPEED_LOSS_MPS, or ""

    @property
    def reported_source(self) -> TrajectorySource:
        """`source`, or `slowed` if the generator's candidate was retimed for anything but the speed limit."""
        is_slowed = self.source.is_network and self.retiming_cause not in ("", "speed_limit")
        return TrajectorySource.SLOWED if is_slowed else self.source


@dataclass(frozen=True)
class Attempt:
    """The evaluation of one batch of candidates."""

    candidates: Floats  # (N, 8, 3)
    result: ValidationResult
    selected: SelectedTrajectory | None  # None if every candidate was rejected


@dataclass(frozen=True)
class SelectionResult:
    selected: SelectedTrajectory | None  # None if every attempt failed
    attempts: tuple[Attempt, ...]  # in order of evaluation; the first holds the primary candidates
    rejection_reason: str = ""  # why no primary candidate was selected

    def count_rejections(self) -> dict[str, int]:
        """Return the number of rejected candidates of all attempts, by violation type."""
        return dict(sum((Counter(attempt.result.vetoes()) for attempt in self.attempts), Counter()))


def select_trajectory(
    candidate_set: CandidateSet,
    generator: TrajectoryGenerator,
    validator: CandidateValidator,
    context: SelectionContext,
) -> SelectionResult:
    """Return the best primary candidate, or else the best candidate of the first fallback level that has a valid one.

    The validator accepts a contact with an adjacent vehicle while the ego vehicle stays on its path. A fallback that
    avoids such a contact is preferred; if there is none, the primary candidate is kept.
    """
    primary = select_primary_trajectory(candidate_set, validator, context)
    if primary.selected is None:
        batches = iterate_fallbacks(generator, candidate_set, primary.attempts[0].result, context)
        reason = primary.rejection_reason
    elif contact := primary.selected.adjacent_contact:
        batches = iterate_evasions(generator, candidate_set, primary.selected.states, contact, context)
        reason = str(contact)
    else:
        return primary

    attempts = primary.attempts
    for batch in batches:
        if len(batch.candidates):
            attempts += (_evaluate_batch(batch, validator, context),)
            if selected := attempts[-1].selected:
                return SelectionResult(selected, attempts, reason)
    return replace(primary, attempts=attempts)


def select_primary_trajectory(
    candidate_set: CandidateSet, validator: CandidateValidator, context: SelectionContext
) -> SelectionResult:
    """Return the best valid candidate of `candidate_set`, fused with the shadow if the fused trajectory is valid."""
    batch = CandidateBatch(TrajectorySource.NETWORK, candidate_set.candidates, candidate_set.costs)
    attempt = _evaluate_batch(batch, validator, context)
    if attempt.selected is None:
        index = find_preferred_index(candidate_set)
        reason = attempt.result.veto(index) or f"{get_retiming_cause(attempt.result, index)} allows no motion"
        return SelectionResult(None, (attempt,), str(reason))

    poses = attempt.selected.poses
    fused_poses = fuse_trajectories(poses, candidate_set.shadow, candidate_set.goal_point, context.settings)
    if fused_poses is poses:
        return SelectionResult(attempt.selected, (attempt,))
    fused = _evaluate_batch(CandidateBatch(batch.source, fused_poses[None], np.zeros(1)), validator, context)
    return SelectionResult(fused.selected or attempt.selected, (attempt, fused))


def _evaluate_batch(batch: CandidateBatch, validator: CandidateValidator, context: SelectionContext) -> Attempt:
    """Validate `batch`, and rank its accepted candidates by cost + `pdm_weight` * (1 - PDM score)."""
    result = validator.validate_candidates(batch.candidates, context.world, context.settings, context.previous_rollout)
    is_stationary = np.hypot(*(result.states[:, -1, :2] - context.world.ego[:2]).T) < MIN_RETIMED_LENGTH_M
    indices = [
        index
        for index in np.flatnonzero(validator.get_accepted_mask(result)).tolist()
        if not (is_stationary[index] and get_retiming_cause(result, index))
        and not (batch.is_evasive and validator.find_adjacent_contact(result, index))
    ]
    if not indices:
        return Attempt(batch.candidates, result, None)

    total_costs = batch.costs + context.settings.pdm_weight * (1 - result.scores.score_with_ec)
    index = indices[int(np.argmin(total_costs[indices]))]
    is_reported = result.retiming and result.retiming.speed_losses[index] >= MIN_REPORTED_SPEED_LOSS_MPS
    selected = SelectedTrajectory(
        source=batch.source,
        index=index,
        poses=batch.candidates[index],
        states=result.states[index],
        scores=result.scores.of(index),
        adjacent_contact=validator.find_adjacent_contact(result, index),
        retiming_cause=get_retiming_cause(result, index) if is_reported else "",
    )
    return Attempt(batch.candidates, result, selected)
