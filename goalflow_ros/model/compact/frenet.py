"""Differentiable Frenet coordinates along a reference path: the route, or a straight line without one.

A path (B, P, 5) holds x, y, heading, and the predicted lateral offset with its slope, at PATH_SPACING_M.
"""

import torch
from torch import Tensor
from torch.nn import functional

from goalflow_ros.model.compact.features import PATH_POINT_COUNT, PATH_SPACING_M

LATERAL_OFFSET, LATERAL_SLOPE = 3, 4  # columns of a path


def append_lateral_offsets(poses: Tensor, lateral_offsets: Tensor) -> Tensor:
    """Return the path of `poses` (B, P, 3) and `lateral_offsets` (B, K). The last offset is repeated up to P."""
    padded = functional.pad(lateral_offsets, (1, PATH_POINT_COUNT + 1 - lateral_offsets.shape[1]), mode="replicate")
    slopes = (padded[:, 2:] - padded[:, :-2]) / (2 * PATH_SPACING_M)
    return torch.cat([poses, padded[:, 1:-1, None], slopes[..., None]], dim=2)


def interpolate_columns(path: Tensor, arc_lengths: Tensor) -> Tensor:
    """Return the columns (5, B, M) of `path` at `arc_lengths` (B, M), extrapolated linearly beyond its ends.

    ONNX Runtime is several times slower on elementwise operators and gathers along a short last axis.
    """
    fractional_indices = arc_lengths / PATH_SPACING_M
    lower_indices = fractional_indices.detach().floor().clamp(0, PATH_POINT_COUNT - 2)
    segments = torch.cat([path[:, :-1], path[:, 1:] - path[:, :-1]], dim=2).flatten(0, 1)
    first_indices = (PATH_POINT_COUNT - 1) * torch.arange(path.shape[0], device=path.device)
    rows = segments.index_select(0, (lower_indices.long() + first_indices[:, None]).flatten())
    starts, changes = rows.T.unflatten(1, arc_lengths.shape).chunk(2)
    return starts + (fractional_indices - lower_indices) * changes


def interpolate_path(path: Tensor, arc_lengths: Tensor) -> Tensor:
    """Return `interpolate_columns` as rows (B, M, 5)."""
    return interpolate_columns(path, arc_lengths).permute(1, 2, 0)


def to_local_coordinates(poses: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the longitudinal and the lateral coordinates of `points` (..., 2) relative to `poses` (..., 3)."""
    x, y = points[..., 0] - poses[..., 0], points[..., 1] - poses[..., 1]
    cos, sin = poses[..., 2].cos(), poses[..., 2].sin()
    return x * cos + y * sin, y * cos - x * sin


def project_onto_path(path: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the arc lengths (B,) of `points` (B, 2), and their offsets (B,) from the predicted lateral offset."""
    nearest_arc_lengths = (path[..., :2] - points[:, None]).square().sum(-1).argmin(1) * PATH_SPACING_M
    nearest_rows = interpolate_path(path, nearest_arc_lengths[:, None])[:, 0]
    longitudinal, lateral = to_local_coordinates(nearest_rows, points)
    return nearest_arc_lengths + longitudinal, lateral - nearest_rows[:, LATERAL_OFFSET]
