"""The interface between the planner and a candidate generator."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from goalflow_ros.common.arrays import convert_array
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import POSE_COUNT, POSE_INTERVAL_S, Bytes, Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.scene import World

if TYPE_CHECKING:
    from goalflow_ros.model.auxiliary_detections import AuxiliaryDetections

POSE_TIMES_S = np.arange(1, POSE_COUNT + 1) * POSE_INTERVAL_S  # (8,) times of a candidate's poses


class CandidateSet:
    """The candidates of one cycle, in the axle frame. Arguments may be NumPy arrays or torch tensors.

    Args:
        candidates: (N, 8, 3) x, y and heading of the rear axle at 0.5, 1.0, ... 4.0 s. The validator rejects a
            candidate that is not finite as `invalid`.
        costs: (N,) ranking costs; lower is better. The default is zeros, which ranks by the PDM score alone.
        goal_point: (2,) the position that the candidates aim at. The default is the lowest-cost endpoint.
        shadow: (8, 3) a goal-free trajectory to fuse with the best candidate, as the setting `fusion` specifies.
        encoding: Any value that the generator needs again in `generate_alternatives`. The planner does not read it.

    The other arguments are outputs of a GoalFlow network: the goal `vocabulary` (K, 2), M1's `goal_scores` (K,), the
    input `features` and their `debug_images`, and the auxiliary heads' raw `extras` and `auxiliary_detections`.
    """

    def __init__(
        self,
        candidates: ArrayLike,
        costs: ArrayLike | None = None,
        goal_point: ArrayLike | None = None,
        shadow: ArrayLike | None = None,
        encoding: Any = None,
        *,
        vocabulary: Floats | None = None,
        goal_scores: Floats | None = None,
        features: dict[str, NDArray[Any]] | None = None,
        debug_images: dict[str, Bytes] | None = None,
        extras: dict[str, NDArray[Any]] | None = None,
        auxiliary_detections: "AuxiliaryDetections | None" = None,
    ) -> None:
        self.candidates = convert_array(candidates, "candidates", ("N", POSE_COUNT, 3), require_finite=False)
        count = len(self.candidates)
        if count == 0:
            raise GoalflowError(f"candidates has shape {self.candidates.shape}; it must hold at least one trajectory")
        self.costs: Floats = np.zeros(count) if costs is None else convert_array(costs, "costs", (count,))
        if goal_point is None:
            goal_point = np.nan_to_num(self.candidates[np.argmin(self.costs), -1, :2], posinf=0.0, neginf=0.0)
        self.goal_point = convert_array(goal_point, "goal_point", (2,))
        self.shadow = None if shadow is None else convert_array(shadow, "shadow", (POSE_COUNT, 3))
        self.encoding = encoding
        self.vocabulary: Floats = np.zeros((0, 2)) if vocabulary is None else vocabulary
        self.goal_scores: Floats = np.zeros(len(self.vocabulary)) if goal_scores is None else goal_scores
        self.features = features or {}
        self.debug_images = debug_images or {}
        self.extras = extras or {}
        self.auxiliary_detections = auxiliary_detections


@dataclass(init=False)
class Alternatives:
    """Candidates for other goal points, in the axle frame. Arguments may be NumPy arrays or torch tensors."""

    goal_points: Floats  # (G, 2) best first; G may be 0
    candidates: Floats  # (G, M, 8, 3) M candidates for each goal point

    def __init__(self, goal_points: ArrayLike, candidates: ArrayLike) -> None:
        self.goal_points = convert_array(goal_points, "goal_points", ("G", 2))
        shape = (len(self.goal_points), "M", POSE_COUNT, 3)
        self.candidates = convert_array(candidates, "candidates", shape, require_finite=False)


class TrajectoryGenerator(Protocol):
    """A source of candidate trajectories. A subclass needs to implement only `generate_candidates`."""

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        """Return the candidates of one cycle. `world.centerline` is the reference path, if there is one."""
        ...

    def generate_alternatives(self, candidate_set: CandidateSet) -> Alternatives:
        """Return candidates for other goal points, after the planner has rejected `candidate_set`."""
        return Alternatives(np.zeros((0, 2)), np.zeros((0, 1, POSE_COUNT, 3)))

    def update_settings(self, settings: Settings) -> None:
        """Apply changed settings from the next cycle on."""
        return
