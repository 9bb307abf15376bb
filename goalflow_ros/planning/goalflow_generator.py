"""GoalFlow's candidate generator for any network: goal scoring (M1), flow matching (M0) and the costs of M3.

torch is imported only if the backend calls a stage, which one that runs ONNX graphs never does.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, cast

import numpy as np
from numpy.typing import ArrayLike

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import POSE_COUNT, Bools, Floats
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.frame import Frame
from goalflow_ros.model.alternative_goals import select_alternative_goals
from goalflow_ros.model.backend import Arrays, Backend, Stage, Tensors
from goalflow_ros.model.flow_inputs import create_initial_state, create_time_grid, sample_noise
from goalflow_ros.model.frontend import Frontend
from goalflow_ros.model.lanes.detector import LaneDetector
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.generator import Alternatives, CandidateSet
from goalflow_ros.scene import World

if TYPE_CHECKING:
    from goalflow_ros.model.network import Network

# The shape of the sampler stage for alternatives, which is captured or exported in advance.
ALTERNATIVE_GOAL_COUNT: Final = 10
CANDIDATES_PER_ALTERNATIVE: Final = 2


@dataclass(frozen=True)
class SceneEncoding:
    """The part of a cycle's encoder inputs and outputs that `generate_alternatives` needs."""

    context: Floats  # the encoder's output; a host copy, which later replays of a CUDA graph do not overwrite
    max_goal_distance: float  # m


class GoalFlowGenerator:
    """Runs two stages per cycle: the encoder with M1, then the sampler, M0, with M3's costs.

    `noise` (anchor_size, 12, W), standard normal, replaces the seeded draw. The default `backend` is torch on
    `settings.device`. The attribute `settings` holds the precision in use, never `auto`.
    """

    def __init__(
        self, network: Frontend, settings: ModelSettings, noise: ArrayLike | None = None, backend: Backend | None = None
    ) -> None:
        self.vocabulary = network.get_goal_points()  # (K, 2)
        if settings.topk > len(self.vocabulary):
            raise GoalflowError(
                f"topk is {settings.topk}, but the model has only {len(self.vocabulary)} goals in its vocabulary"
            )
        network.check_settings(settings)
        self.network = network
        self._backend = backend or _create_torch_backend(settings.device)
        self.device = self._backend.device_name
        self._noise = noise
        self._needs_warm_up = self._backend.needs_warm_up
        self.update_settings(settings)
        network.configure_features(self.settings)
        self._backend.prepare_network(network, self.settings)

    def update_settings(self, settings: ModelSettings) -> None:
        """Apply tunable settings from the next cycle on. They are inputs of the stages, so nothing is recaptured."""
        if settings.precision == "auto":
            settings = settings.model_copy(update={"precision": self.network.get_default_precision(self.device)})
        noise = self._noise
        if noise is None:
            noise = sample_noise(settings.anchor_size, self.network.state_width, settings.seed)
        self.settings = settings
        self._initial_states = create_initial_state(np.asarray(noise), settings.test_scale)
        self._times = create_time_grid(settings.infer_steps, settings.alpha)

    def create_lane_detector(self) -> LaneDetector | None:
        return self.network.create_lane_detector(self._backend)

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        """Run M1 and M0. The first call is slow: it selects kernels and, on a GPU, captures every stage's graph."""
        settings, max_goal_distance = self.settings, navigation_target.max_goal_distance
        features = self.network.features(frame, world, navigation_target)
        goal_inputs = {
            "approach": np.array([*navigation_target.braking_goal_point, max_goal_distance], np.float32),
            "goal_weights": np.array([settings.theta, settings.ep_point_weight], np.float32),
        }
        extras = self._run_stage("encoder", self._encode_scene, features | goal_inputs)
        context, goal_scores, goal_point = (extras.pop(name) for name in ("context", "goal_scores", "goal_point"))
        if self._needs_warm_up:
            self._warm_up_samplers(context, goal_point)

        has_shadow = settings.fusion != "none"
        samples = self._sample_main(context, goal_point, has_shadow)
        return CandidateSet(
            candidates=samples["poses"][0] if settings.use_nearest else samples["mean_poses"][:1],
            costs=samples["costs"] if settings.use_nearest else np.zeros(1, np.float32),
            goal_point=goal_point,
            shadow=samples["mean_poses"][1] if has_shadow else None,
            encoding=SceneEncoding(context, max_goal_distance),
            vocabulary=self.vocabulary,
            goal_scores=goal_scores,
            features=features,
            debug_images=self.network.render_debug_images(features),
            extras=extras,
            auxiliary_detections=self.network.decode_auxiliary_detections(extras),
        )

    def generate_alternatives(
        self,
        candidate_set: CandidateSet,
        goal_count: int = ALTERNATIVE_GOAL_COUNT,
        candidates_per_goal: int = CANDIDATES_PER_ALTERNATIVE,
    ) -> Alternatives:
        """Return candidates for up to `goal_count` other goal points in the scene of `candidate_set`.

        Only the default counts are captured in advance; on a GPU, other counts capture a graph on first use.
        """
        encoding: SceneEncoding = candidate_set.encoding
        goal_points = select_alternative_goals(
            candidate_set.goal_scores, self.vocabulary, candidate_set.goal_point, encoding.max_goal_distance, goal_count
        )
        if len(goal_points) == 0:
            shape = (0, min(candidates_per_goal, self.settings.anchor_size), POSE_COUNT, 3)
            return Alternatives(goal_points, np.zeros(shape, np.float32))
        candidates = self._sample_alternatives(encoding.context, goal_points, goal_count, candidates_per_goal)
        return Alternatives(goal_points, candidates)

    def _encode_scene(self, inputs: Tensors) -> Tensors:
        from goalflow_ros.model.stages import encode_scene

        return encode_scene(cast("Network", self.network), self.settings, self.device, inputs)

    def _sample_trajectories(self, inputs: Tensors) -> Tensors:
        from goalflow_ros.model.stages import sample_trajectories

        return sample_trajectories(cast("Network", self.network), self.settings, self.device, inputs)

    def _warm_up_samplers(self, context: Floats, goal_point: Floats) -> None:
        """Run the sampler in every shape that a fallback or a change of `fusion` can request later."""
        for has_shadow in (True, False):
            self._sample_main(context, goal_point, has_shadow)
        self._sample_alternatives(context, goal_point[None], ALTERNATIVE_GOAL_COUNT, CANDIDATES_PER_ALTERNATIVE)
        self._needs_warm_up = False

    def _sample_main(self, context: Floats, goal_point: Floats, has_shadow: bool) -> Arrays:
        guided = np.array([True, False] if has_shadow else [True])
        return self._run_sampler(context, np.tile(goal_point, (len(guided), 1)), guided, self._initial_states)

    def _sample_alternatives(
        self, context: Floats, goal_points: Floats, padded_count: int, candidates_per_goal: int
    ) -> Floats:
        """Return poses (G, M, 8, 3) for `goal_points` (G, 2), which are padded to keep the stage's shape fixed."""
        goals, guided = np.resize(goal_points, (padded_count, 2)), np.ones(padded_count, bool)
        samples = self._run_sampler(context, goals, guided, self._initial_states[:candidates_per_goal])
        return samples["poses"][: len(goal_points)]

    def _run_sampler(self, context: Floats, goals: Floats, guided: Bools, initial_states: Floats) -> Arrays:
        inputs: Arrays = {
            "context": context,
            "goals": goals,
            "guided": guided,
            "initial_states": initial_states,
            "times": self._times,
            "ep_score_weight": np.array(self.settings.ep_score_weight, np.float32),
        }
        return self._run_stage(f"sampler_{len(goals)}x{len(initial_states)}", self._sample_trajectories, inputs)

    def _run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        outputs = self._backend.run_stage(name, stage, inputs)
        if names := [key for key, values in outputs.items() if not np.isfinite(values).all()]:
            raise GoalflowError(f"the model gave NaN or infinity in {', '.join(names)} in {self.settings.precision}")
        return outputs


def _create_torch_backend(device_name: str) -> Backend:
    from goalflow_ros.model.device import select_device
    from goalflow_ros.model.inference import TorchBackend

    return TorchBackend(select_device(device_name))
