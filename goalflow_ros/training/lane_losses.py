"""Losses of the lane network: centerline distance, a quantile loss for the speed limit, and the traffic side."""

from typing import Final

import torch
from torch import nn
from torch.nn import functional

from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.lanes.features import POINT_SPACING_M, STEP_COUNT
from goalflow_ros.model.lanes.network import LaneNetwork

SPEED_QUANTILE: Final = 0.3


class LaneLosses(nn.Module):
    def __init__(self, network: LaneNetwork) -> None:
        super().__init__()
        self._network = network

    def forward(self, batch: Tensors) -> Tensors:
        """Return the weighted scalar losses of a `LaneDataset` batch. Their keys appear in logs and on the card."""
        segment = self._network(batch["patches"], batch["goal_features"], batch["side_prior"])
        point_weights = 8 / (8 + POINT_SPACING_M * torch.arange(STEP_COUNT + 1, device=segment.points.device))
        speed_error = segment.log_speed - batch["speed"].log()
        return {
            "lane": 2 * ((segment.points - batch["points"]).norm(dim=2) * point_weights * batch["has_label"]).mean(),
            "speed": torch.maximum((1 - SPEED_QUANTILE) * speed_error, -SPEED_QUANTILE * speed_error).mean(),
            "side": 0.2 * functional.binary_cross_entropy_with_logits(segment.left_hand_logit, (batch["side"] + 1) / 2),
        }
