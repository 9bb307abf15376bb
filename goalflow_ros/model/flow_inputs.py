"""The initial state and the time grid of M0's flow."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from goalflow_ros.common.state import FLOW_POSE_COUNT, Floats

if TYPE_CHECKING:
    from torch import Tensor

FlowState = TypeVar("FlowState", Floats, "Tensor")


def sample_noise(count: int, width: int, seed: int) -> Floats:
    """Return standard normal float32 noise (count, 12, width). The first samples do not depend on `count`."""
    return np.random.default_rng(seed).standard_normal((count, FLOW_POSE_COUNT, width), dtype=np.float32)


def create_initial_state(noise: FlowState, scale: float) -> FlowState:
    """Return `noise` (..., 12, W) times `scale`, with the current pose, which is zero, in row 0."""
    state = noise * scale
    state[..., 0, :] = 0
    return state


def create_time_grid(step_count: int, alpha: float) -> Floats:
    """Return float32 flow times (step_count + 1,) from 0 to 1. An `alpha` above 1 shortens the early steps."""
    return np.array([step / (alpha * step_count - (alpha - 1) * step) for step in range(step_count + 1)], np.float32)
