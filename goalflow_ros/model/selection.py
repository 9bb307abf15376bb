"""M3's candidate costs."""

import torch
from torch import Tensor

from goalflow_ros.model.goal_scoring import normalize_min_max


def compute_candidate_costs(candidates: Tensor, goal: Tensor, ep_score_weight: Tensor) -> Tensor:
    """Return the costs (N,) of `candidates` (N, 8, 3) for `goal` (2,). At a weight of 0 they are distances in m."""
    endpoints = candidates[:, -1, :2]
    distances = (endpoints - goal).norm(dim=-1)
    weighted = (1 - ep_score_weight) * normalize_min_max(distances) - ep_score_weight * normalize_min_max(
        endpoints.norm(dim=-1)
    )
    return torch.where(ep_score_weight > 0, weighted, distances)
