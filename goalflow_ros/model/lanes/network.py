"""The lane network. From one BEV window it predicts the next 24 m of the lane's centerline."""

from typing import Final, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.model.lanes.features import GOAL_FEATURE_COUNT, POINT_SPACING_M, STEP_COUNT, WINDOW_SHAPE
from goalflow_ros.model.layers import ResidualMlp, create_conv_block, create_mlp

WIDTH: Final = 256


class LaneSegment(NamedTuple):
    points: Tensor  # (B, 13, 2) centerline in the frame of the window's pose, from x = 0 on
    log_speed: Tensor  # (B,) logarithm of a lower quantile of the curve speed limit in m/s
    left_hand_logit: Tensor  # (B,) of left-hand traffic


class LaneNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine_encoder = nn.Sequential(
            create_conv_block(128, 32, 1, 1), create_conv_block(32, 32, 3, 1), create_conv_block(32, 64, 3, 2)
        )
        self.goal_encoder = create_mlp(GOAL_FEATURE_COUNT, 96, 64 + WIDTH)
        self.coarse_encoder = nn.Sequential(create_conv_block(64, 64, 3, 1), create_conv_block(64, 64, 3, 2))
        self.global_projection = nn.Linear(64 * WINDOW_SHAPE[0] * WINDOW_SHAPE[1] // 256, WIDTH)
        self.local_projection = nn.Linear(64 * 6 * 4, WIDTH)
        self.side_input = nn.Linear(1, WIDTH)
        self.side_head = create_mlp(WIDTH, 32, 1)
        self.decoder = nn.Sequential(ResidualMlp(WIDTH), ResidualMlp(WIDTH), nn.SiLU())
        self.output = nn.Linear(WIDTH, STEP_COUNT + 2)

    def forward(self, patches: Tensor, goal_features: Tensor, side_prior: Tensor) -> LaneSegment:
        """`patches` is (B, 24, 16, 128) and `goal_features` (B, 8).

        `side_prior` (B,) ranges from -1 for right-hand traffic to 1 for left-hand traffic; 0 means unknown.
        """
        fine_map = self.fine_encoder(patches.permute(0, 3, 1, 2).float())
        map_condition, decoder_condition = self.goal_encoder(goal_features).split([64, WIDTH], dim=1)
        coarse_map = self.coarse_encoder(fine_map + map_condition[..., None, None])
        hidden = self.global_projection(coarse_map.flatten(1))
        hidden = hidden + self.local_projection(fine_map[:, :, 1:7, 2:6].flatten(1))
        # `side_prior` accumulates this output, so it is added only afterwards to avoid a feedback loop.
        left_hand_logit = self.side_head(functional.silu(hidden))[:, 0].float()
        hidden = self.decoder(hidden + decoder_condition + self.side_input(side_prior[:, None]))
        with torch.autocast(hidden.device.type, enabled=False):
            offset, log_speed, heading_changes = self.output(hidden.float()).split([1, 1, STEP_COUNT], dim=1)
            headings = (0.05 * heading_changes).cumsum(1)
            steps = POINT_SPACING_M * torch.stack([headings.cos(), headings.sin()], dim=2)
            points = torch.cat([functional.pad(offset, (1, 0))[:, None], steps], dim=1).cumsum(1)
        return LaneSegment(points, 2.5 + log_speed[:, 0], left_hand_logit)
