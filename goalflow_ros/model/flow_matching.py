"""M0: rectified flow from Gaussian noise to trajectories.

A flow state (12, W) has one row for each pose from 0 s to 5.5 s. Each group of three columns holds the normalized
pose, with its position rotated by a different angle.
"""

import math
from collections.abc import Callable
from typing import Final

import torch
from torch import Tensor

X_SCALE_M: Final = 60.0
Y_SCALE_M: Final = 15.0


def normalize_poses(x: Tensor, y: Tensor, heading: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first three columns of a flow state, whose positions are not rotated."""
    return x / X_SCALE_M, y / Y_SCALE_M, torch.atanh((heading / math.pi).clamp(-0.9999, 0.9999))


def encode_poses(poses: Tensor, width: int) -> Tensor:
    """Return the flow-state rows (..., width) of `poses` (..., 3)."""
    angles = torch.arange(width // 3, device=poses.device) * (2 * math.pi / (width // 3))
    x, y, heading = normalize_poses(poses[..., 0:1], poses[..., 1:2], poses[..., 2:3])
    rotated = x * angles.cos() - y * angles.sin(), x * angles.sin() + y * angles.cos()
    return torch.stack(torch.broadcast_tensors(*rotated, heading), dim=-1).flatten(-2)


def decode_poses(state: Tensor) -> Tensor:
    """Return the poses (..., 3) in the first three columns of `state` (..., W)."""
    return torch.stack([X_SCALE_M * state[..., 0], Y_SCALE_M * state[..., 1], math.pi * state[..., 2].tanh()], dim=-1)


def integrate_flow(compute_velocity: Callable[[Tensor, Tensor], Tensor], state: Tensor, times: Tensor) -> Tensor:
    """Integrate `compute_velocity(state, time)` over `times` by the explicit Euler method, in fp32."""
    for time, time_step in zip(times[:-1], times.diff(), strict=True):
        state = state + time_step * compute_velocity(state, time).float()
    return state
