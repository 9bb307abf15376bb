"""Fallback candidates, for when the generator's primary candidates are rejected. All poses are in the axle frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, HORIZON_S, POSE_COUNT, SPEED, STATE_TIMES_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.planning.candidate_validator import get_retiming_cause
from goalflow_ros.planning.generator import POSE_TIMES_S, Alternatives, CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.safety.check import ValidationResult
from goalflow_ros.scene import Kind, Obstacles, World
from goalflow_ros.scoring.pdm_scorer import PreviousRollout
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE
from goalflow_ros.validation.violations import Violation

GOAL_RANK_COST: Final = 0.03  # per rank of an alternative goal point; less than the weight of a PDM sub-score
MAX_EXTRA_PROGRESS_M: Final = 4.0  # by which an alternative goal point may exceed the rejected endpoint
SLOWED_PROGRESS_FRACTIONS: Final = (0.85, 0.7, 0.55, 0.4, 0.2)  # 0 is a firm stop and 1 the rejected trajectory
MIN_SLOWED_LENGTH_M: Final = 0.5  # a shorter slowed candidate is omitted in favor of the controlled stop
MAX_PREVIOUS_AGE_S: Final = 1.0
PARALLEL_CANDIDATE_COUNT: Final = 2


@dataclass(frozen=True)
class SelectionContext:
    """What the selector and the fallbacks know about the cycle, apart from its candidates."""

    world: World
    settings: Settings
    previous_rollout: PreviousRollout | None = None  # the last plan, for the two-frame comfort score
    previous_network_rollout: PreviousRollout | None = None  # the last plan that the generator produced


@dataclass(frozen=True)
class CandidateBatch:
    """The candidates of one fallback level, which are validated together. It may be empty."""

    source: TrajectorySource
    candidates: Floats  # (N, 8, 3)
    costs: Floats  # (N,)
    is_evasive: bool = False  # the ego vehicle leaves its path, so it is responsible for an adjacent-lane contact


def find_preferred_index(candidate_set: CandidateSet) -> int:
    """Return the index of the finite candidate with the lowest cost; 0 if no candidate is finite."""
    is_finite = np.isfinite(candidate_set.candidates).all(axis=(1, 2))
    return int(np.argmin(np.where(is_finite, candidate_set.costs, np.inf)))


def iterate_fallbacks(
    generator: TrajectoryGenerator, candidate_set: CandidateSet, result: ValidationResult, context: SelectionContext
) -> Iterator[CandidateBatch]:
    """Yield the fallback levels in order of preference, each computed on demand. `result` rejected `candidate_set`."""
    index = find_preferred_index(candidate_set)
    poses = candidate_set.candidates[index]
    max_goal_distance = np.hypot(*poses[-1, :2]) + get_progress_margin(result.veto(index), context.world.obstacles)
    yield _create_alternative_batch(generator.generate_alternatives(candidate_set), max_goal_distance)

    if get_retiming_cause(result, index):  # slowed versions of the original poses would all be retimed to one speed
        poses = result.states[index, STEPS_PER_POSE::STEPS_PER_POSE, :SPEED]
    yield _create_slowed_batch(poses, context)

    if context.previous_network_rollout is not None:
        states, age_s = context.previous_network_rollout
        if age_s <= MAX_PREVIOUS_AGE_S:
            yield CandidateBatch(TrajectorySource.PREVIOUS, shift_previous_trajectory(states, age_s)[None], np.zeros(1))


def iterate_evasions(
    generator: TrajectoryGenerator,
    candidate_set: CandidateSet,
    rollout: Floats,
    contact: Violation,
    context: SelectionContext,
) -> Iterator[CandidateBatch]:
    """Yield candidates that may avoid the `contact` of `rollout` (41, 11) with a vehicle in an adjacent lane."""
    max_goal_distance = np.hypot(*rollout[-1, :2]) + MAX_EXTRA_PROGRESS_M
    yield _create_alternative_batch(generator.generate_alternatives(candidate_set), max_goal_distance)

    # Every alternative may converge to the route, so slower candidates parallel to the other vehicle follow.
    obstacles = context.world.obstacles
    velocity_x, velocity_y = obstacles.velocity[np.argmax(obstacles.id == contact.object_id), 0]
    if velocity_x > abs(velocity_y):
        arc_lengths = np.interp(POSE_TIMES_S, STATE_TIMES_S, compute_arc_lengths(rollout))
        start_poses = np.tile([0.0, 0.0, np.arctan2(velocity_y, velocity_x)], (POSE_COUNT, 1))
        parallel_poses = advance_poses(start_poses, arc_lengths)
        yield _create_slowed_batch(parallel_poses, context, PARALLEL_CANDIDATE_COUNT, is_evasive=True)


def get_progress_margin(violation: Violation | None, obstacles: Obstacles) -> float:
    """Return the distance in m by which an alternative goal point may exceed the rejected trajectory's endpoint.

    It is 0 for a `blocking` violation, which more progress would only delay. It is infinite if the violating object
    moves and is not a pedestrian, because accelerating may evade it. Otherwise it is MAX_EXTRA_PROGRESS_M.
    """
    if violation is None:
        return MAX_EXTRA_PROGRESS_M
    if violation.cause == "blocking":
        return 0.0
    is_evadable = obstacles.velocity[:, 0].any(axis=1) & (obstacles.kind != Kind.PEDESTRIAN)
    return np.inf if is_evadable[obstacles.id == violation.object_id].any() else MAX_EXTRA_PROGRESS_M


def generate_slowed_candidates(poses: Floats, speed: float, deceleration: float) -> Floats:
    """Return candidates (N, 8, 3) on the path of `poses` (8, 3), fastest first.

    Their arc lengths interpolate between those of `poses` and those of a stop from `speed` at `deceleration`.
    """
    knots = np.vstack([np.zeros(3), poses])
    knots[:, HEADING] = np.unwrap(knots[:, HEADING])
    knot_arcs = compute_arc_lengths(knots)
    braking_times_s = np.minimum(POSE_TIMES_S, max(speed, 0.0) / deceleration)
    stop_arcs = np.minimum(knot_arcs[1:], speed * braking_times_s - deceleration * braking_times_s**2 / 2)
    slowed_arcs = stop_arcs + np.outer(SLOWED_PROGRESS_FRACTIONS, knot_arcs[1:] - stop_arcs)
    slowed_arcs = slowed_arcs[slowed_arcs[:, -1] >= MIN_SLOWED_LENGTH_M]
    return np.stack([np.interp(slowed_arcs, knot_arcs, column) for column in knots.T], axis=-1)


def shift_previous_trajectory(states: Floats, age_s: float) -> Floats:
    """Return the poses (8, 3) of `states` (41, 11) from `age_s` on, extrapolated at constant speed past their end."""
    times_s = age_s + POSE_TIMES_S
    columns = (*states[:, :HEADING].T, np.unwrap(states[:, HEADING]))
    poses = np.stack([np.interp(times_s, STATE_TIMES_S, column) for column in columns], axis=-1)
    return advance_poses(poses, np.maximum(times_s - HORIZON_S, 0.0) * states[-1, SPEED])


def _create_alternative_batch(alternatives: Alternatives, max_goal_distance: float) -> CandidateBatch:
    groups = alternatives.candidates[np.hypot(*alternatives.goal_points.T) < max_goal_distance]
    costs = GOAL_RANK_COST * np.arange(len(groups)).repeat(groups.shape[1])
    return CandidateBatch(TrajectorySource.ALTERNATIVE, groups.reshape(-1, POSE_COUNT, 3), costs, is_evasive=True)


def _create_slowed_batch(
    poses: Floats, context: SelectionContext, max_count: int | None = None, is_evasive: bool = False
) -> CandidateBatch:
    speed, deceleration = float(context.world.ego[SPEED]), context.settings.gate.firm_deceleration
    candidates = generate_slowed_candidates(poses, speed, deceleration)[:max_count]
    return CandidateBatch(TrajectorySource.SLOWED, candidates, np.arange(len(candidates)) / len(candidates), is_evasive)
