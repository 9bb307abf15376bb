"""The optimization loop with checkpointing, in one process or data-parallel under torchrun."""

import pickle
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, Protocol

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import distributed

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import stage_file
from goalflow_ros.common.state import POSE_COUNT
from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.migrations import export_state_dict, import_state_dict
from goalflow_ros.training.config import LEARNING_RATE
from goalflow_ros.training.data.dataset import PlanningDataset
from goalflow_ros.training.process_group import get_rank

VOCABULARY_SIZE: Final = 4096
GOAL_RESOLUTION: Final = 0.1  # m and rad
BATCH_SIZE: Final = 64  # per process
WARMUP_STEPS: Final = 200
MAX_GRADIENT_NORM: Final = 5.0
CHECKPOINT_INTERVAL_STEPS: Final = 500


class BatchSampler(Protocol):
    def __len__(self) -> int: ...

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Tensors: ...


def cluster_goals(dataset: PlanningDataset, previous_vocabulary: torch.Tensor | None = None) -> torch.Tensor:
    """Return a goal vocabulary (K, 3): k-means of the labels at 4 s, their mirror images and `previous_vocabulary`."""
    goals = dataset.arrays["future"][:, POSE_COUNT]
    previous_goals = [] if previous_vocabulary is None else [previous_vocabulary.numpy()]
    goals = np.concatenate([goals, goals * [1, -1, -1], *previous_goals])
    # Without deduplication, standstill and cruising would occupy most of the vocabulary.
    goals = np.unique(np.round(goals / GOAL_RESOLUTION) * GOAL_RESOLUTION, axis=0)
    rng = np.random.default_rng(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # an empty cluster keeps its centroid, which is a valid goal
        centroids, _ = kmeans2(goals, rng.permutation(goals)[:VOCABULARY_SIZE], iter=8, minit="matrix")
    return torch.from_numpy(centroids).float()


def fit_network(
    loss_module: torch.nn.Module,
    dataset: BatchSampler,
    step_count: int,
    checkpoint_path: Path,
    learning_rate: float = LEARNING_RATE,
) -> Iterator[tuple[int, dict[str, float]]]:
    """Train the network in `loss_module` with AdamW, and yield the index and the losses of each step.

    Training resumes from `checkpoint_path` if it exists. Each step has its own seed, so resuming is exact.
    """
    device = next(loss_module.train().parameters()).device
    optimizer = torch.optim.AdamW(
        loss_module.parameters(), learning_rate, betas=(0.9, 0.98), weight_decay=0.05, fused=True
    )
    run_sizes, first_step = {"steps": step_count, "samples": len(dataset)}, 0
    if checkpoint_path.exists():
        checkpoint = _load_checkpoint(checkpoint_path, loss_module, run_sizes, device)
        import_state_dict(loss_module, checkpoint["network"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["step"]

    compute_losses = loss_module
    if distributed.is_initialized():
        compute_losses = torch.nn.parallel.DistributedDataParallel(loss_module)
    for step in range(first_step, step_count):
        rng = np.random.default_rng([step, get_rank()])
        torch.manual_seed(rng.integers(2**31))
        batch = dataset.sample_batch(BATCH_SIZE, rng)
        with torch.autocast(device.type, torch.bfloat16):
            losses = compute_losses({name: tensor.to(device) for name, tensor in batch.items()})
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(
            loss_module.parameters(), MAX_GRADIENT_NORM, error_if_nonfinite=True, foreach=True
        )
        optimizer.param_groups[0]["lr"] = learning_rate * _compute_schedule_factor(step, step_count)
        optimizer.step()
        if (step + 1) % CHECKPOINT_INTERVAL_STEPS == 0 and get_rank() == 0:
            state = {"network": export_state_dict(loss_module), "optimizer": optimizer.state_dict(), "step": step + 1}
            with stage_file(checkpoint_path) as staged_path:
                torch.save(state | run_sizes, staged_path)
        yield step, {name: loss.item() for name, loss in losses.items()}
    loss_module.eval()


def _compute_schedule_factor(step: int, step_count: int) -> float:
    """Return the factor of a trapezoidal learning rate schedule: linear warm-up, plateau, linear decay to 0."""
    return min((step + 1) / WARMUP_STEPS, 1.0, 1.4 * (1 - step / step_count))


def _load_checkpoint(
    path: Path, loss_module: torch.nn.Module, run_sizes: dict[str, int], device: torch.device
) -> dict[str, Any]:
    """Raise `GoalflowError` unless `path` is a checkpoint of `loss_module` from a run with the same `run_sizes`."""
    try:
        checkpoint = torch.load(path, map_location=device, weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        checkpoint = None
    if not isinstance(checkpoint, dict) or checkpoint.keys() != {"network", "optimizer", "step", *run_sizes}:
        raise GoalflowError(f"{path} is not a checkpoint of `goalflow train`; move it, or pass another --out")
    for key, size in run_sizes.items():
        if checkpoint[key] != size:
            raise GoalflowError(
                f"{path} is from a run with {checkpoint[key]} {key}, but this run has {size}; "
                "pass the same --steps and --episodes, or delete it"
            )
    if checkpoint["network"].keys() != export_state_dict(loss_module).keys():
        raise GoalflowError(f"{path} has the weights of another network or of an earlier version; delete it")
    return checkpoint
