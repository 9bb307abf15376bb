"""Losses of the planning network: imitation and drivable area for M1, flow matching for M0, and lateral offset."""

from typing import Final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.common.state import FLOW_POSE_COUNT, POSE_COUNT
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners
from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.bev_grid import (
    CELL_SIZE_M,
    COLUMN_COUNT,
    LATERAL_RANGE_M,
    REAR_RANGE_M,
    ROW_COUNT,
    TRAINING_VEHICLE,
)
from goalflow_ros.model.compact.features import CLEARANCE_POINT_COUNT, HAS_ROUTE, STRAIGHT_PATH
from goalflow_ros.model.compact.frenet import LATERAL_OFFSET
from goalflow_ros.model.compact.network import CompactNetwork, pack_context, unpack_context
from goalflow_ros.model.flow_inputs import create_initial_state
from goalflow_ros.model.flow_matching import encode_poses

GOALS_PER_STEP: Final = 768  # a random subset of the vocabulary trains as well as all of it, and much faster
NOISE_SCALE: Final = ModelSettings().test_scale
# Each sample is denoised in the paper's three dropout modes, and once more toward an alternative goal point.
KEEP_ALL, ALTERNATIVE_GOAL, DROP_GOAL, DROP_ALL = range(4)
MODE_WEIGHTS: Final = (1.0, 0.5, 0.5, 0.02)
GOAL_NOISE_STD_M: Final = (0.8, 0.3)  # longitudinal and lateral at cruising speed; about M1's error
# The vehicle executes only the first poses, whose errors are small, so they have the largest weights.
POSE_WEIGHTS: Final = [0.0] + [2.0 / index**0.75 for index in range(1, FLOW_POSE_COUNT)]
COORDINATE_WEIGHTS: Final = (1.0, 2.0, 10.0)  # per m in x, m in y and rad


class PlanningLosses(nn.Module):
    def __init__(self, network: CompactNetwork) -> None:
        super().__init__()
        self._network = network
        device = network.vocabulary.device
        centers = advance_poses(network.vocabulary.cpu().numpy(), TRAINING_VEHICLE.center)
        corners = compute_box_corners(centers, np.array([TRAINING_VEHICLE.length, TRAINING_VEHICLE.width]))
        cells = np.floor((corners + np.array([REAR_RANGE_M, LATERAL_RANGE_M])) / CELL_SIZE_M).astype(np.int64)
        is_in_grid = ((cells >= 0) & (cells < [ROW_COUNT, COLUMN_COUNT])).all(axis=(1, 2))
        self._is_in_grid = torch.from_numpy(is_in_grid).to(device)  # (K,)
        self._corner_indices = torch.from_numpy(is_in_grid[:, None] * (cells @ [COLUMN_COUNT, 1])).to(device)  # (K, 4)
        self._error_weights = torch.outer(torch.tensor(POSE_WEIGHTS), torch.tensor(COORDINATE_WEIGHTS)).to(device)

    def forward(self, batch: Tensors) -> Tensors:
        """Return the weighted scalar losses of a `PlanningDataset` batch. Their keys appear in logs and on the card."""
        goal_indices = torch.randperm(len(self._corner_indices), device=self._corner_indices.device)[:GOALS_PER_STEP]
        goals, is_road = self._network.vocabulary[goal_indices], batch["road"].flatten(1)
        encoding = self._network.encode_batch(batch, goals)
        target_logits = -(batch["future"][:, POSE_COUNT, :, None] - goals.T).square().sum(dim=1)
        is_drivable = is_road[:, self._corner_indices[goal_indices]].all(dim=2).float()
        has_label = is_road.any(dim=1, keepdim=True) & self._is_in_grid[goal_indices]  # a bag may have no map
        drivable_loss = functional.binary_cross_entropy_with_logits(encoding.drivable, is_drivable, has_label.float())
        return {
            "imitation": 0.5 * functional.cross_entropy(encoding.imitation, target_logits.softmax(dim=1)),
            "drivable": 2 * drivable_loss,
            "line": _compute_offset_loss(encoding.context, batch),
            "flow": self._compute_flow_loss(encoding.context, batch),
        }

    def _compute_flow_loss(self, context: Tensor, batch: Tensors) -> Tensor:
        """Return the L1 error of the predicted final poses, which equals the velocity error times (1 - t), in m."""
        batch_size, device = len(context), context.device
        modes = torch.arange(4, device=device).repeat_interleave(batch_size)
        target_poses = torch.cat([batch["other" if mode == ALTERNATIVE_GOAL else "future"] for mode in range(4)])
        scene, speed, path = unpack_context(context)
        straight_path = functional.pad(torch.from_numpy(STRAIGHT_PATH), (0, 2)).to(device).expand_as(path)
        empty_context = pack_context(torch.zeros_like(scene), torch.zeros_like(speed), straight_path)

        goals = target_poses[:, POSE_COUNT, :2]
        noise_scale = (0.3 + goals[:, :1].abs() / 30).clamp(max=1)
        goal_noise = torch.randn_like(goals) * goals.new_tensor(GOAL_NOISE_STD_M) * noise_scale
        goals = goals + goal_noise * (modes == KEEP_ALL)[:, None]
        final_state = encode_poses(target_poses, self._network.state_width)[:, None]
        time = torch.rand(len(final_state), 1, device=device)
        initial_state = create_initial_state(torch.randn_like(final_state), NOISE_SCALE)
        state = torch.lerp(initial_state, final_state, time[..., None, None])
        state[modes == DROP_ALL] = 0

        contexts = torch.cat([context] * 3 + [empty_context])
        poses = self._network.denoise(state, time, contexts, goals, modes <= ALTERNATIVE_GOAL)
        errors = ((poses[:, 0] - target_poses).abs() * self._error_weights).sum(2).mean(1)
        return (errors.view(4, batch_size).mean(1) * errors.new_tensor(MODE_WEIGHTS)).sum()


def _compute_offset_loss(context: Tensor, batch: Tensors) -> Tensor:
    """Return the L1 error in m of the samples with a route. Most labels are 0, so the slope doubles above 0.2 m."""
    lateral_offsets = unpack_context(context)[2][:, :CLEARANCE_POINT_COUNT, LATERAL_OFFSET]
    has_label = batch["line"].isfinite() & (batch["status"][:, HAS_ROUTE, None] > 0)
    errors = (lateral_offsets - batch["line"].nan_to_num()).abs() * has_label
    return 3 * (errors + errors.clamp(min=0.2) - 0.2).mean()
