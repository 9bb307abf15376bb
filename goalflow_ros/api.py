"""The functions of the public Python API. Those that need torch import it when they are called."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from goalflow_ros.common.arrays import convert_array
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import POSE_COUNT, Floats
from goalflow_ros.config import Settings, loading
from goalflow_ros.control.lqr_tracker import TrackerName
from goalflow_ros.planning.candidate_validator import CandidateValidator
from goalflow_ros.planning.external_generator import ExternalGenerator
from goalflow_ros.planning.fallbacks import SelectionContext
from goalflow_ros.planning.generator import CandidateSet, TrajectoryGenerator
from goalflow_ros.safety import scene_file
from goalflow_ros.safety.check import ValidationResult, check
from goalflow_ros.scene import World
from goalflow_ros.scoring.inputs import check_world

if TYPE_CHECKING:
    from goalflow_ros.planning.planner import Planner


@dataclass(frozen=True)
class TrajectorySelection:
    """The result of `select_trajectory`."""

    index: int | None  # of the best candidate; None if validation rejected all of them
    trajectory: Floats | None  # (8, 3) that candidate after fusion with the shadow
    costs: Floats  # (N,) M3's cost of each candidate, without the PDM term
    states: Floats | None = None  # (41, 11) the validated rollout of `trajectory`, in the world's frame
    validation: ValidationResult | None = None  # of the N candidates; None without a world
    reason: str = ""  # if `index` is None, why the lowest-cost candidate was rejected


def load_settings(config_path: Path | str | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Return the settings of the ROS parameter file `config_path`, with `overrides` applied by dotted key."""
    return loading.load_settings(None if config_path is None else Path(config_path), [], overrides or {})


def create_planner(settings: Settings, generator: TrajectoryGenerator | None = None) -> "Planner":
    """Return a planner that takes its candidates from `generator`, or from the model that `settings` names."""
    from goalflow_ros.planning import factory

    return factory.create_planner(settings, None if generator is None else ExternalGenerator(generator))


def load_scene(path: Path | str) -> scene_file.Scene:
    """Read a scene file. The result has `world` and the candidates `plans` (N, 8, 3)."""
    try:
        return scene_file.load_scene(Path(path))
    except OSError as error:
        raise GoalflowError(f"cannot read the scene file {path}: {error.strerror}") from error


def validate_trajectories(
    trajectories: ArrayLike, world: World, settings: Settings | None = None, *, tracker: TrackerName = "planner"
) -> ValidationResult:
    """Roll out, score and validate `trajectories` (N, 8, 3), an array or tensor of poses relative to `world.ego`.

    The default `tracker` is the planner's; "navsim" selects NAVSIM's simulator, which does not retime.
    """
    if tracker not in ("planner", "navsim"):
        raise GoalflowError(f"tracker is {tracker!r}; expected 'planner' or 'navsim'")
    check_world(world)
    return check(
        _convert_trajectories(trajectories), world, settings or Settings(vehicle=world.vehicle), tracker=tracker
    )


def select_trajectory(
    trajectories: ArrayLike,
    goal_point: ArrayLike,
    world: World | None = None,
    settings: Settings | None = None,
    *,
    shadow: ArrayLike | None = None,
) -> TrajectorySelection:
    """Run M3: choose among `trajectories` (N, 8, 3) for `goal_point` (2,), and fuse the best with `shadow` (8, 3).

    The arrays or tensors are in the axle frame. Without `world` this is the paper's M3. With it, it is the planner's:
    only valid candidates are ranked, by cost + `pdm_weight` * (1 - PDM score), and a fused trajectory must be valid.
    """
    import torch

    from goalflow_ros.model.selection import compute_candidate_costs
    from goalflow_ros.model.trajectory_fusion import fuse_trajectories
    from goalflow_ros.planning.selector import select_primary_trajectory

    settings = settings or (Settings() if world is None else Settings(vehicle=world.vehicle))
    candidates, goal = _convert_trajectories(trajectories), convert_array(goal_point, "goal_point", (2,))
    cost_inputs = (np.array(value, np.float64) for value in (candidates, goal, settings.ep_score_weight))
    costs = compute_candidate_costs(*map(torch.from_numpy, cost_inputs)).numpy()
    candidate_set = CandidateSet(candidates, costs, goal, shadow)
    if world is None:
        index = int(np.argmin(costs))
        poses = fuse_trajectories(candidates[index], candidate_set.shadow, goal, settings)
        return TrajectorySelection(index, poses.copy(), costs)

    check_world(world)
    selection = select_primary_trajectory(candidate_set, CandidateValidator(), SelectionContext(world, settings))
    primary, selected = selection.attempts[0], selection.selected
    if primary.selected is None or selected is None:
        return TrajectorySelection(None, None, costs, validation=primary.result, reason=selection.rejection_reason)
    return TrajectorySelection(primary.selected.index, selected.poses.copy(), costs, selected.states, primary.result)


def _convert_trajectories(trajectories: ArrayLike) -> Floats:
    array = convert_array(trajectories, "trajectories", ("N", POSE_COUNT, 3))
    if len(array) == 0:
        raise GoalflowError(f"trajectories has shape {array.shape}; it must hold at least one trajectory")
    return array.astype(np.float64, copy=False)
