"""Selection of the goal points that are sampled when validation rejects every candidate."""

from typing import Final

import numpy as np

from goalflow_ros.common.state import Floats

# Semi-axes of the ellipse around a selected goal point in which other goal points are suppressed.
MIN_LONGITUDINAL_SEPARATION_M: Final = 2.0
MIN_LONGITUDINAL_SEPARATION_RATIO: Final = 0.12  # of the distance from the ego vehicle, if that is larger
MIN_LATERAL_SEPARATION_M: Final = 0.8


def select_alternative_goals(
    scores: Floats, points: Floats, rejected_point: Floats, max_distance: float, max_count: int
) -> Floats:
    """Return up to `max_count` of `points` (K, 2) within `max_distance`, by descending score.

    Greedy non-maximum suppression keeps them distinct from `rejected_point` (2,) and from each other.
    """
    is_eligible = np.hypot(*points.T) < max_distance
    selected_points = [rejected_point]
    while len(selected_points) <= max_count:
        last_point = selected_points[-1]
        longitudinal_separation = max(
            MIN_LONGITUDINAL_SEPARATION_M, MIN_LONGITUDINAL_SEPARATION_RATIO * float(np.hypot(*last_point))
        )
        is_eligible &= np.hypot(*((points - last_point) / [longitudinal_separation, MIN_LATERAL_SEPARATION_M]).T) >= 1
        if not is_eligible.any():
            break
        selected_points.append(points[np.argmax(np.where(is_eligible, scores, -np.inf))])
    return np.array(selected_points, dtype=np.float32)[1:]
