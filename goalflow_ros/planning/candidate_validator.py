"""The selector's interface to trajectory validation."""

from typing import Final

from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.config import Settings
from goalflow_ros.safety.check import ValidationResult, check
from goalflow_ros.safety.retiming import CONSTRAINT_NAMES
from goalflow_ros.scene import World
from goalflow_ros.scoring.pdm_scorer import PreviousRollout
from goalflow_ros.validation.violations import Violation

MIN_RETIMED_FRACTION: Final = 0.1  # a rollout that loses this fraction of its length counts as retimed


class CandidateValidator:
    """Decides which candidates the selector may choose. It holds no state."""

    def validate_candidates(
        self, candidates: Floats, world: World, settings: Settings, previous_rollout: PreviousRollout | None
    ) -> ValidationResult:
        """Roll out, retime, score and validate `candidates` (N, 8, 3), axle frame."""
        return check(candidates, world, settings, previous_rollout, "planner")

    def get_accepted_mask(self, result: ValidationResult) -> Bools:
        """Return which candidates (N,) of `result` may be selected."""
        return result.safe

    def find_adjacent_contact(self, result: ValidationResult, index: int) -> Violation | None:
        """Return the imminent contact of candidate `index` with a vehicle in an adjacent lane, if it has one."""
        return result.find_adjacent_contact(index)


def get_retiming_cause(result: ValidationResult, index: int) -> str:
    """Return the name of the constraint that slowed candidate `index` by MIN_RETIMED_FRACTION or more, or ""."""
    retiming = result.retiming
    if retiming is None or retiming.lost_fractions[index] < MIN_RETIMED_FRACTION:
        return ""
    return CONSTRAINT_NAMES[retiming.constraint_indices[index]]
