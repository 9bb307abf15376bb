"""Finite differences over a window, for samples of any spacing."""

import numpy as np

from goalflow_ros.common.state import Floats


def estimate_slopes(x: Floats, y: Floats, window: Floats | float) -> tuple[Floats, Floats]:
    """Return increasing abscissas (M,), and the slopes (M,) there of the samples `y` (K,) at increasing `x` (K,).

    Each slope is the mean over a `window`, a scalar or (K - 1,), around the middle of one interval. It is the exact
    slope of an interval that exceeds the window, and never exceeds the extreme slopes of the intervals.
    """
    if len(x) == 1:
        return x, np.zeros(1)
    midpoints = (x[:-1] + x[1:]) / 2
    starts, ends = np.maximum(midpoints - window / 2, x[0]), np.minimum(midpoints + window / 2, x[-1])
    centers, slopes = (starts + ends) / 2, (np.interp(ends, x, y) - np.interp(starts, x, y)) / (ends - starts)
    is_increasing = centers > np.r_[-np.inf, np.maximum.accumulate(centers)[:-1]] + 1e-9
    return centers[is_increasing], slopes[is_increasing]


def interpolate_with_slopes(queries: Floats, x: Floats, y: Floats, window: Floats | float) -> tuple[Floats, Floats]:
    """Return the values and the `estimate_slopes` of `y` at `queries`. Both ends are extrapolated linearly."""
    slopes = np.interp(queries, *estimate_slopes(x, y, window))
    return np.interp(queries, x, y) + slopes * (queries - np.clip(queries, x[0], x[-1])), slopes
