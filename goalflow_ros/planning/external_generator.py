"""The boundary between the planner and a generator that the caller of the public API supplies."""

from typing import TypeVar

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.generator import Alternatives, CandidateSet, TrajectoryGenerator
from goalflow_ros.scene import World

Result = TypeVar("Result")


class ExternalGenerator(TrajectoryGenerator):
    """Checks the result types of `generator`, and supplies the optional methods if it does not inherit them."""

    def __init__(self, generator: TrajectoryGenerator) -> None:
        if isinstance(generator, type) or not callable(getattr(generator, "generate_candidates", None)):
            raise GoalflowError(
                f"generator is {generator!r}; expected an instance with the method "
                "generate_candidates(frame, world, navigation_target)"
            )
        self._generator = generator

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        candidate_set = self._generator.generate_candidates(frame, world, navigation_target)
        return _require_type(candidate_set, CandidateSet, "generate_candidates")

    def generate_alternatives(self, candidate_set: CandidateSet) -> Alternatives:
        method = getattr(self._generator, "generate_alternatives", super().generate_alternatives)
        return _require_type(method(candidate_set), Alternatives, "generate_alternatives")

    def update_settings(self, settings: Settings) -> None:
        getattr(self._generator, "update_settings", super().update_settings)(settings)


def _require_type(value: object, expected_type: type[Result], method_name: str) -> Result:
    if not isinstance(value, expected_type):
        raise GoalflowError(
            f"{method_name} returned {type(value).__name__}; expected goalflow_ros.{expected_type.__name__}"
        )
    return value
