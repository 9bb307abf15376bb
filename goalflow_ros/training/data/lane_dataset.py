"""Batches of BEV windows with centerline labels, for the lane network."""

from pathlib import Path
from typing import Final

import numpy as np
import torch

from goalflow_ros.common.state import HEADING, Bytes, Y
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame, wrap_angle
from goalflow_ros.model.backend import Arrays, Tensors
from goalflow_ros.model.lanes.features import STEP_COUNT, crop_window, encode_destinations, extract_patches
from goalflow_ros.training.data.augmentation import augment_window
from goalflow_ros.training.data.dataset import load_samples
from goalflow_ros.training.data.lane_collection import LANE_ARC_LENGTHS_M

EGO_INDEX: Final = int(np.argmin(np.abs(LANE_ARC_LENGTHS_M)))  # the lane point at the ego's projection
MAX_WINDOW_START: Final = 22  # lane points after EGO_INDEX
EGO_WINDOW_PROBABILITY: Final = 0.4  # that a window starts at EGO_INDEX
JUNCTION_POINT_COUNT: Final = 12  # the assumed length of a junction
TURN_LOOKAHEAD_POINT_COUNT: Final = 18  # the label changes to the turn lane this far before a turn
MIN_TURN_ANGLE_RAD: Final = 0.6
TRAFFIC_SIDE_DROPOUT: Final = 0.12


class LaneDataset:
    """Each sample holds these arrays, for route points 2 m apart. All keys are part of the cache format.

    view (2, 160, 96, 4)  the BEV
    lane (134, 3)         the poses, axle frame
    known (134,)          false during a lane change and beyond the ends of the route
    junctions (134,)      the number of junctions that the route has entered
    speeds (134,)         the curve speed limit, m/s
    neighbours (134, 2)   whether there is an adjacent lane of the same direction on the right, and on the left
    side                  1 for left-hand traffic, -1 for right-hand traffic, 0 on a one-way road
    """

    def __init__(self, paths: list[Path]) -> None:
        episodes = [load_samples(path) for path in paths]
        self._bevs: list[Bytes] = [bev for episode in episodes for bev in episode.pop("view")]
        self._arrays: Arrays = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}

        # Sampling weights of all pairs of a sample and a window start. They favor the ego's position and turns.
        starts = np.arange(EGO_INDEX, EGO_INDEX + MAX_WINDOW_START + 1)
        has_label, headings = self._arrays["known"], self._arrays["lane"][..., HEADING]
        heading_changes = wrap_angle(headings[:, starts + TURN_LOOKAHEAD_POINT_COUNT] - headings[:, starts - 2])
        self._is_turning = np.abs(heading_changes) > MIN_TURN_ANGLE_RAD
        weights = np.where(starts == EGO_INDEX, EGO_WINDOW_PROBABILITY * MAX_WINDOW_START, 1 - EGO_WINDOW_PROBABILITY)
        weights = weights * (1 + self._is_turning) * has_label[:, starts] * has_label[:, starts + STEP_COUNT // 2]
        self._cumulative_weights = np.cumsum(weights)

    def __len__(self) -> int:
        return len(self._bevs)

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Tensors:
        """Draw augmented windows by weight. The first half is mirrored."""
        indices = np.searchsorted(self._cumulative_weights, self._cumulative_weights[-1] * rng.random(batch_size))
        pairs = zip(*np.divmod(indices, MAX_WINDOW_START + 1), strict=True)
        examples = [self._create_example(sample_index, start_offset, rng) for sample_index, start_offset in pairs]
        batch = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
        windows, destinations, mirrored = batch.pop("window"), batch.pop("destination"), np.s_[: batch_size // 2]
        cells = windows.view(np.uint32)  # copies the four channels of a cell as one element
        cells[mirrored] = cells[mirrored, :, :, ::-1]
        for signed_values in (batch["points"][..., Y], destinations[:, Y], batch["side"], batch["side_prior"]):
            signed_values[mirrored] *= -1
        batch["patches"] = np.stack([extract_patches(window) for window in windows])
        batch["goal_features"] = encode_destinations(destinations)
        return {key: torch.from_numpy(values) for key, values in batch.items()}

    def _create_example(self, sample_index: int, start_offset: int, rng: np.random.Generator) -> Arrays:
        """Return a window with a pose error like the detector's, and a destination at most one junction away."""
        sample, start = {key: values[sample_index] for key, values in self._arrays.items()}, EGO_INDEX + start_offset
        side, lane = float(sample["side"]), sample["lane"]
        side_prior = (side or rng.choice([-1, 1])) * min(rng.uniform(0.3, 2.0), 1.0)
        side_prior *= rng.random() > TRAFFIC_SIDE_DROPOUT
        lateral_offset = np.clip(rng.laplace(0, 0.45), -1.4, 1.4)
        if side_prior and rng.random() < 0.2:  # start in another lane, if the return to this one is unambiguous
            large_offset = rng.uniform(-4.2, 4.2)
            if self._is_turning[sample_index, start_offset] or not sample["neighbours"][start, int(large_offset > 0)]:
                lateral_offset = large_offset
        heading_error = rng.laplace(0, 0.04 + 0.002 * start_offset)
        pose = to_parent_frame(np.array([0.0, lateral_offset, heading_error]), lane[start])

        goal_index = _sample_goal_index(sample, start, rng)
        goal_offset = np.array([0.0, rng.uniform(-7, 7) * (rng.random() < 0.3)])  # into another lane
        point_indices = np.arange(start, start + STEP_COUNT + 1)
        return {
            "window": augment_window(crop_window(self._bevs[sample_index], pose), rng),
            "destination": to_local_frame(to_parent_frame(goal_offset, lane[goal_index]), pose),
            "points": to_local_frame(lane[point_indices, :2], pose).astype(np.float32),
            "has_label": np.minimum.accumulate(sample["known"][point_indices]) & (point_indices < goal_index + 5),
            "speed": sample["speeds"][start],
            "side": np.float32(side * (abs(lateral_offset) < 1.5)),
            "side_prior": np.float32(side_prior),
        }


def _sample_goal_index(sample: Arrays, start: int, rng: np.random.Generator) -> int:
    """Return a labeled lane point after `start` that is outside junctions and at most one junction away."""
    counts = sample["junctions"]
    is_reachable = (counts <= counts[max(start - JUNCTION_POINT_COUNT, 0)] + 1) & sample["known"]
    is_outside_junction = np.r_[counts[:JUNCTION_POINT_COUNT], counts[:-JUNCTION_POINT_COUNT]] == counts
    indices = start + 1 + np.flatnonzero((is_reachable & is_outside_junction)[start + 1 :])
    return int(rng.choice(indices)) if len(indices) else start + STEP_COUNT
