"""Samples of the planning network: their creation, their storage in one file per episode, and batching."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch

from goalflow_ros.baselines.expert.planner import ExpertPlan, apply_constant_acceleration
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import stage_file
from goalflow_ros.common.state import HEADING, POSE_COUNT, SPEED, Bytes, Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.model.backend import Arrays, Tensors
from goalflow_ros.model.bev_grid import COLUMN_COUNT, ROW_COUNT
from goalflow_ros.model.compact import features
from goalflow_ros.model.compact.object_features import HAS_CONFLICT
from goalflow_ros.planning.constraints.destination import compute_navigation_target
from goalflow_ros.scene import World
from goalflow_ros.training.data.augmentation import augment_images, augment_rasters, mirror_samples

# Probabilities of dropping an input, so that the network also works without it.
ROUTE_DROPOUT: Final = 0.15
MAP_DROPOUT: Final = 0.35
ROUTE_FREE_MAP_DROPOUT: Final = 0.85

ROUTE_DEPENDENT_KEYS: Final = ("status", "objects", "sides")
ROUTE_FREE_PREFIX: Final = "bare_"  # of the stored keys that hold those features without a route


def create_sample(
    frame: Frame,
    world: World,
    panorama: Bytes,
    expert_plan: ExpertPlan,
    needs_route: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> Arrays:
    """Return the arrays that `PlanningDataset` describes."""
    speed = max(float(frame.state[SPEED]), 0.0)
    alternative_plan = apply_constant_acceleration(expert_plan, speed, rng.uniform(-3.0, 1.5))
    road_mask = features.rasterize_road(world)
    inputs = features.compute_features(world, road_mask, compute_navigation_target(frame, settings))
    route_free_target = compute_navigation_target(replace(frame, route=None), settings)
    route_free_inputs = features.compute_path_features(None, world, road_mask, route_free_target)
    return inputs | {
        "line": _compute_lateral_offsets(expert_plan, inputs["path"]),
        "panorama": panorama,
        "future": expert_plan.compute_poses().astype(np.float32),
        "other": alternative_plan.compute_poses(rng.normal(0, 1.8) * (rng.random() < 0.5)).astype(np.float32),
        "needs_route": np.array(needs_route),
        **{ROUTE_FREE_PREFIX + key: route_free_inputs[key] for key in ROUTE_DEPENDENT_KEYS},
    }


def save_samples(path: Path, samples: list[Arrays]) -> None:
    """Write `samples` atomically, as one stacked array per key."""
    if not samples:
        raise GoalflowError(f"the episode for {path} gave no sample: the LiDAR was blocked or empty from the start")
    arrays: dict[str, Any] = {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}
    with stage_file(path) as staged_path, staged_path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_samples(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


class PlanningDataset:
    """Each sample holds the network's inputs and these arrays. All keys are part of the cache format.

    future (12, 3)    the expert's poses, axle frame
    line (36,)        the lateral offsets of the expert's path from the route, m to the left
    other (12, 3)     an alternative trajectory, which trains the flow to follow any goal point
    bare_*            `status`, `objects` and `sides` without a route
    needs_route       true if the destination alone does not determine the direction
    """

    def __init__(self, paths: list[Path]) -> None:
        self._compressed_rasters: list[bytes] = []  # the rasters are sparse
        episodes = []
        for path in paths:
            episode = load_samples(path)
            if "line" not in episode:
                raise GoalflowError(f"{path} contains samples of an earlier version; pass another --data, or delete it")
            self._compressed_rasters += [zlib.compress(raster, 1) for raster in episode.pop("raster")]
            episodes.append(episode)
        self.arrays: Arrays = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
        self._cumulative_weights = np.cumsum(_compute_sample_weights(self.arrays))

    def __len__(self) -> int:
        return len(self._compressed_rasters)

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Tensors:
        """Draw augmented samples by weight. The first half is mirrored. `road` is the drivable mask before dropout."""
        indices = np.searchsorted(self._cumulative_weights, self._cumulative_weights[-1] * rng.random(batch_size))
        batch = {key: values[indices] for key, values in self.arrays.items()}
        rasters = [np.frombuffer(zlib.decompress(self._compressed_rasters[index]), np.int8) for index in indices]
        batch["raster"] = np.stack(rasters).reshape(batch_size, features.CHANNEL_COUNT, ROW_COUNT, COLUMN_COUNT)

        is_route_free = ~batch.pop("needs_route") & (rng.random(batch_size) < ROUTE_DROPOUT)
        for key in ROUTE_DEPENDENT_KEYS:
            batch[key][is_route_free] = batch.pop(ROUTE_FREE_PREFIX + key)[is_route_free]
        batch["path"][is_route_free] = features.STRAIGHT_PATH
        batch["raster"][is_route_free, features.ROUTE] = 0
        mirror_samples(batch, np.s_[: batch_size // 2])
        batch["road"] = batch["raster"][:, features.ROAD] >= features.FULL_SCALE // 2
        augment_rasters(batch["raster"][::2], batch["road"][::2], rng)
        is_map_free = rng.random(batch_size) < np.where(is_route_free, ROUTE_FREE_MAP_DROPOUT, MAP_DROPOUT)
        batch["raster"][is_map_free, features.ROAD] = batch["sides"][is_map_free, 1] = 0

        tensors = {key: torch.from_numpy(values) for key, values in batch.items()}
        tensors["panorama"] = augment_images(tensors["panorama"], rng)
        return tensors


def _compute_lateral_offsets(expert_plan: ExpertPlan, path: Floats) -> Floats:
    """Return the offsets (36,) of the expert's path to the left of the first poses of `path`; NaN beyond its end."""
    arc_lengths = expert_plan.arcs[0] + features.PATH_SPACING_M * np.arange(features.CLEARANCE_POINT_COUNT)
    x, y, heading = path[: features.CLEARANCE_POINT_COUNT].T
    expert_poses = expert_plan.path.interpolate_poses(arc_lengths)
    offsets = (expert_poses[:, 1] - y) * np.cos(heading) - (expert_poses[:, 0] - x) * np.sin(heading)
    return np.where(arc_lengths < expert_plan.path.length, offsets, np.nan).astype(np.float32)


def _compute_sample_weights(arrays: Arrays) -> Floats:
    """Return sampling weights (N,) that favor lateral offsets, conflicts and turns over cruising."""
    has_offset = (np.abs(np.nan_to_num(arrays["line"][:, :20])) > 0.25).any(axis=1)
    has_conflict = arrays["objects"][:, :, HAS_CONFLICT].any(axis=1)
    is_turning = np.abs(arrays["future"][:, POSE_COUNT, HEADING]) > 0.4
    return 1.0 + 2.0 * has_offset + 1.0 * has_conflict + 0.7 * is_turning
