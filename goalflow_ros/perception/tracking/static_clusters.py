"""Classification of the clusters that belong to no dynamic object."""

from typing import Final

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.perception.lidar.box_fitting import HEIGHT, LENGTH, WIDTH
from goalflow_ros.perception.tracking.detections import MIN_PERSON_WIDTH_M, Detections
from goalflow_ros.perception.tracking.motion_evidence import is_receding, is_rigid
from goalflow_ros.perception.tracking.track import TENTATIVE, Tracks, has_significant_speed, is_observed_static

MAX_LOW_HEIGHT_M: Final = 0.6
MIN_BOOM_LENGTH_M: Final = 1.5
MIN_STANDING_HEIGHT_M: Final = 0.9


@jit_compile
def classify_static_clusters(
    tracks: Tracks, detections: Detections, is_static: Bools, origin: Floats, azimuth_resolution: float
) -> tuple[Bools, Bools, Bools]:
    """Return which clusters (K,) the grid stores, which may be a standing person, and which are provisional.

    A tall cluster whose velocity is not yet known to be zero would leave a trail if it moved, so it is stored only if
    it is long enough to be a boom, which the rings may hit in a single sweep. A cluster with an occluded edge has no
    known size: every partly visible vehicle and every return from its side would count as a person. A provisional
    cluster probably belongs to moving traffic: it is new and visible only between or above nearer objects, as roofs
    are, or it recedes rigidly at a vehicle's speed, and free space has neither confirmed nor contradicted that.
    """
    is_stored, is_person = is_static.copy(), np.zeros(len(is_static), np.bool_)
    is_provisional = np.zeros(len(is_static), np.bool_)
    for t in range(len(tracks)):
        track, d = tracks[t], tracks[t].detection
        if not (0 <= d < len(is_static) and is_static[d]):
            continue
        is_wide = True  # the first sweeps may show only a part of a new object
        if track.status == TENTATIVE:
            is_stored[d] = track.box[HEIGHT] <= MAX_LOW_HEIGHT_M or track.box[LENGTH] > MIN_BOOM_LENGTH_M
        else:
            is_stored[d] = track.box[HEIGHT] <= MAX_LOW_HEIGHT_M or not has_significant_speed(track)
            ray_gap = azimuth_resolution * np.hypot(track.box[0] - origin[0], track.box[1] - origin[1])
            is_wide = max(track.box[LENGTH], track.box[WIDTH]) + ray_gap > MIN_PERSON_WIDTH_M
        is_occluded = detections.occluded_edges[d, 0] or detections.occluded_edges[d, 1]
        is_person[d] = detections.is_person_sized[d] and is_wide and track.box[HEIGHT] > MIN_STANDING_HEIGHT_M
        is_person[d] &= not is_occluded
        if track.status == TENTATIVE:
            is_provisional[d] = detections.occluded_edges[d, 0] and detections.occluded_edges[d, 1]
        elif not is_observed_static(track) and is_rigid(track, origin, 1.0):
            x, y = track.box[0] - origin[0], track.box[1] - origin[1]
            is_provisional[d] = is_receding(track.mean[2], track.mean[3], x / np.hypot(x, y), y / np.hypot(x, y))
    return is_stored, is_person, is_provisional & ~is_person
