"""Polylines that are addressed by arc length."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.transforms import wrap_angle

# Added to the distance of a segment per unit of 1 - cos(heading error), to tell the two directions of a road apart.
HEADING_PENALTY_M: Final = 5.0


def compute_arc_lengths(points: Floats) -> Floats:
    """Return the cumulative arc length (K,) in m at `points` (K, 2 or more), which may repeat."""
    return np.r_[0.0, np.cumsum(np.hypot(*np.diff(points[:, :2], axis=0).T))]


class Polyline:
    """A piecewise linear curve through at least two distinct points, addressed by arc length."""

    def __init__(self, points: Floats) -> None:
        # A cycle builds and queries dozens of short lines, so NumPy's slower convenience functions are avoided.
        xy = np.asarray(points, dtype=np.float64)[:, :2]
        is_distinct = np.ones(len(xy), bool)
        is_distinct[1:] = np.hypot(*(xy[1:] - xy[:-1]).T) > 1e-6
        self.xy: Floats = xy[is_distinct]
        self._segments = self.xy[1:] - self.xy[:-1]
        self._lengths = np.hypot(*self._segments.T)
        self.arc_lengths: Floats = np.concatenate([[0.0], self._lengths.cumsum()])
        self.length = float(self.arc_lengths[-1])
        self._midpoint_arc_lengths = self.arc_lengths[:-1] + self._lengths / 2
        headings = np.arctan2(self._segments[:, 1], self._segments[:, 0])
        self._headings = np.unwrap(headings) if (np.abs(headings[1:] - headings[:-1]) >= np.pi).any() else headings

    def interpolate_poses(self, arc_lengths: Floats | float) -> Floats:
        """Return the poses (..., 3) at `arc_lengths` in m. Both ends are extrapolated linearly."""
        heading = np.interp(arc_lengths, self._midpoint_arc_lengths, self._headings)
        extrapolation = arc_lengths - np.minimum(np.maximum(arc_lengths, 0.0), self.length)
        poses = np.empty((*heading.shape, 3))
        poses[..., 0] = np.interp(arc_lengths, self.arc_lengths, self.xy[:, 0]) + extrapolation * np.cos(heading)
        poses[..., 1] = np.interp(arc_lengths, self.arc_lengths, self.xy[:, 1]) + extrapolation * np.sin(heading)
        poses[..., 2] = wrap_angle(heading)
        return poses

    def project_point(self, point: Floats, heading: float | None = None) -> float:
        """Return the arc length of the position nearest to `point`. With `heading`, misaligned segments cost more."""
        offsets = point[:2] - self.xy[:-1]
        fractions = np.clip((offsets * self._segments).sum(axis=1) / self._lengths**2, 0.0, 1.0)
        distances = np.hypot(*(offsets - fractions[:, None] * self._segments).T)
        if heading is not None:
            distances += HEADING_PENALTY_M * (1.0 - np.cos(self._headings - heading))
        nearest_index = int(np.argmin(distances))
        return float(self.arc_lengths[nearest_index] + fractions[nearest_index] * self._lengths[nearest_index])

    def smooth_segment(self, start: float, end: float) -> "Polyline":
        """Return the segment between two arc lengths, resampled at 1 m and smoothed by a Gaussian of sigma 2 m."""
        weights = np.exp(-0.5 * (np.arange(-5, 6) / 2.0) ** 2)
        points = self.interpolate_poses(np.arange(start - 5, end + 6))
        return Polyline(np.column_stack([np.convolve(axis, weights / weights.sum(), "valid") for axis in points.T[:2]]))


def compute_lane_change(source: Polyline, target: Polyline, start: float, length: float) -> Floats:
    """Return points (K, 2) that follow `source` to the arc length `start`, then a cosine transition, then `target`.

    `length` is the arc length of the transition in m.
    """
    offsets = np.linspace(0.0, length, max(round(length), 2))
    target_start = target.project_point(source.interpolate_poses(start + length)) - length
    weights = (1 - np.cos(np.pi * offsets / length))[:, None] / 2
    transition = (1 - weights) * source.interpolate_poses(start + offsets)[:, :2] + weights * target.interpolate_poses(
        target_start + offsets
    )[:, :2]
    return np.concatenate(
        [
            source.xy[source.arc_lengths < start - 0.5],
            transition,
            target.xy[target.arc_lengths > target_start + length + 0.5],
        ]
    )
