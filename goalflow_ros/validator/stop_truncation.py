"""Keeps the end of consecutive stops from advancing, for a controller that ignores a Path's stamps.

Each stop begins at the current speed. A controller that brakes only for the end of its path would never reach the
end of a stop that is recomputed in every cycle.
"""

from dataclasses import replace

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, X
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import to_local_frame


def truncate_stop(stop: Trajectory, previous_stop: Trajectory) -> Trajectory:
    """Return `stop`, at rest from the end of `previous_stop` on. Both are in the odometry frame."""
    traveled_m = to_local_frame(stop.states[0, :2], previous_stop.states[0])[X]
    max_length_m = max(compute_arc_lengths(previous_stop.states)[-1] - traveled_m, 0.0)
    states, arc_lengths = stop.states.copy(), compute_arc_lengths(stop.states)
    poses = np.c_[states[:, :2], np.unwrap(states[:, HEADING])]
    is_beyond = arc_lengths > max_length_m
    states[is_beyond, :SPEED] = [np.interp(max_length_m, arc_lengths, column) for column in poses.T]
    states[is_beyond, SPEED:] = 0.0
    return replace(stop, states=states)
