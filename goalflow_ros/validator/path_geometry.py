"""Poses and curvatures along a polyline of any spacing. Headings are filtered; positions are not."""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import advance_poses, wrap_angle
from goalflow_ros.validator.differentiation import estimate_slopes, interpolate_with_slopes

MIN_EXTENT_M: Final = 0.1  # points within a smaller box have no direction
MIN_SEGMENT_LENGTH_M: Final = 1e-6
# The window of the finite differences over arc length: the larger of these two lengths.
WINDOW_WHEELBASE_FRACTION: Final = 0.5
WINDOW_TIME_S: Final = 0.4
MAX_TURN_WINDOW_COUNT: Final = 4  # the heading change at a vertex extends over at most this many windows


class PathSamples(NamedTuple):
    poses: Floats  # (N, 3)
    curvatures: Floats  # (N,) 1/m
    reverse_distance: float  # m, traveled against the heading, or beyond a cusp, between the first and the last sample


def sample_path(
    points: Floats, arc_lengths: Floats, speeds: Floats, wheelbase: float, default_heading: float
) -> PathSamples:
    """Sample `points` (K, 2) at the nondecreasing `arc_lengths` (N,), which are passed at `speeds` (N,) in m/s.

    Circular arcs extend both ends. `default_heading` applies if the points are too close to have a direction.
    """
    knots = compute_arc_lengths(points)
    inner_arc_lengths = np.clip(arc_lengths, 0.0, knots[-1])
    positions = np.column_stack([np.interp(inner_arc_lengths, knots, axis) for axis in points.T])
    extensions = arc_lengths - inner_arc_lengths
    if np.ptp(points, axis=0).max() < MIN_EXTENT_M:
        poses = advance_poses(np.c_[positions, np.full(len(positions), default_heading)], extensions)
        return PathSamples(poses, np.zeros(len(poses)), 0.0)

    windows = np.minimum(np.maximum(WINDOW_WHEELBASE_FRACTION * wheelbase, WINDOW_TIME_S * speeds), knots[-1] / 2)
    knots, points = _select_knots(knots, points, inner_arc_lengths, MAX_TURN_WINDOW_COUNT * windows.max())
    midpoints = (knots[:-1] + knots[1:]) / 2
    (centers, dx), (_, dy) = (
        estimate_slopes(knots, axis, np.interp(midpoints, arc_lengths, windows)) for axis in points.T
    )
    center_headings = np.unwrap(np.arctan2(dy, dx))
    center_windows = np.interp((centers[:-1] + centers[1:]) / 2, arc_lengths, windows)
    headings, curvatures = interpolate_with_slopes(arc_lengths, centers, center_headings, center_windows)

    turns = curvatures * extensions
    poses = advance_poses(np.c_[positions, headings - turns / 2], extensions * np.sinc(turns / (2 * np.pi)))
    poses[:, 2] = wrap_angle(headings)

    segment_headings = np.arctan2(*np.diff(points, axis=0).T[::-1])
    is_backward = np.cos(segment_headings - np.interp(midpoints, centers, center_headings)) < 0
    cusps = centers[:-1][(np.abs(np.diff(center_headings)) > 0.75 * math.pi) & (centers[1:] > arc_lengths[0])]
    is_backward |= midpoints > cusps.min(initial=math.inf)
    reverse_distance = np.diff(np.clip(knots, arc_lengths[0], arc_lengths[-1]))[is_backward].sum()
    return PathSamples(poses, curvatures, float(reverse_distance))


def _select_knots(knots: Floats, points: Floats, arc_lengths: Floats, margin: float) -> tuple[Floats, Floats]:
    """Return the distinct `knots` within `margin` of the range of `arc_lengths`, and their points.

    A long segment gets a knot at `margin` from each end, so that its interior keeps the segment's heading.
    """
    is_long = np.diff(knots) > 2 * margin
    selected = np.sort(np.r_[knots, knots[:-1][is_long] + margin, knots[1:][is_long] - margin])
    selected = selected[np.r_[True, np.diff(selected) > MIN_SEGMENT_LENGTH_M]]
    first, last = np.searchsorted(selected, [arc_lengths[0] - margin, arc_lengths[-1] + margin])
    selected = selected[max(first - 2, 0) : last + 2]
    return selected, np.column_stack([np.interp(selected, knots, axis) for axis in points.T])
