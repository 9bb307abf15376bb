"""M1: scoring of the goal vocabulary and selection of the goal point."""

from typing import Final

import torch
from torch import Tensor

IMITATION_WEIGHT: Final = 0.1
LOG_EPSILON: Final = 1e-7  # added inside both logarithms, which bounds each term from below


def normalize_min_max(values: Tensor) -> Tensor:
    """Return `values` scaled to [0, 1], or zeros if they are all equal."""
    shifted = values - values.min()
    return shifted / shifted.max().clamp(min=torch.finfo(values.dtype).tiny)


def score_goals(
    imitation_logits: Tensor, drivable_logits: Tensor, vocabulary: Tensor, theta: Tensor, ep_point_weight: Tensor
) -> Tensor:
    """Return the scores (K,) of `vocabulary` (K, 3); higher is better. `theta` and `ep_point_weight` are scalars."""
    # ONNX Runtime's Sigmoid has an absolute error of about LOG_EPSILON, which the logarithm would amplify.
    drivable_probability = 1 / (1 + torch.exp(-drivable_logits.float()))
    return (
        IMITATION_WEIGHT * torch.log(imitation_logits.float().softmax(-1) + LOG_EPSILON)
        + theta * torch.log(drivable_probability + LOG_EPSILON)
        + ep_point_weight * normalize_min_max(vocabulary[:, :2].norm(dim=-1))
    )


def select_goal_point(scores: Tensor, vocabulary: Tensor, topk: int) -> Tensor:
    """Return the mean position (2,) of the `topk` goals with the highest `scores`."""
    return vocabulary[scores.topk(topk).indices, :2].mean(0)
