"""The encoder and sampler stages of any network, in torch."""

import torch
from torch import Tensor

from goalflow_ros.common.state import CANDIDATE_POSE_SLICE
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.flow_matching import decode_poses, integrate_flow
from goalflow_ros.model.goal_scoring import score_goals, select_goal_point
from goalflow_ros.model.network import Network
from goalflow_ros.model.selection import compute_candidate_costs


def encode_scene(network: Network, settings: ModelSettings, device_name: str, inputs: Tensors) -> Tensors:
    """Run the encoder stage, which includes M1.

    Besides the features, `inputs` holds `approach` (3,), which is the navigation target's `braking_goal_point`
    and `max_goal_distance`, and `goal_weights` (2,), which is `theta` and `ep_point_weight`.
    """
    features, vocabulary = dict(inputs), network.vocabulary
    approach, goal_weights = features.pop("approach"), features.pop("goal_weights")
    with network.create_autocast(settings.precision, device_name):
        encoding = network.encode(features)
    scores = score_goals(encoding.imitation, encoding.drivable, vocabulary, goal_weights[0], goal_weights[1])
    goal = select_goal_point(scores, vocabulary, settings.topk)
    goal = torch.where(goal.norm(dim=0) >= approach[2], approach[:2], goal)
    return {"context": encoding.context, "goal_scores": scores, "goal_point": goal} | encoding.extras


def sample_trajectories(network: Network, settings: ModelSettings, device_name: str, inputs: Tensors) -> Tensors:
    """Run the sampler stage: M0 for G `goals` (G, 2), each from the same `initial_states` (N, 12, W).

    Returns `poses` (G, N, 8, 3), `mean_poses` (G, 8, 3), and M3's `costs` (N,) of the first group.
    """
    goals = inputs["goals"]

    def compute_velocity(state: Tensor, time: Tensor) -> Tensor:
        with network.create_autocast(settings.precision, device_name):
            return network.velocity(state, time, inputs["context"], goals, inputs["guided"])

    state = integrate_flow(
        compute_velocity, inputs["initial_states"].expand(goals.shape[0], -1, -1, -1), inputs["times"]
    )
    poses = decode_poses(state[:, :, CANDIDATE_POSE_SLICE])
    costs = compute_candidate_costs(poses[0], goals[0], inputs["ep_score_weight"])
    return {"poses": poses, "mean_poses": poses.mean(1), "costs": costs}
