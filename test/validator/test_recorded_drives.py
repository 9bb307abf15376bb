"""The acceptance rate of human driving against the LiDAR perception. Skipped without the recordings."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
from labeled_sequences import load_sequence
from upstream_messages import build_message

from goalflow_ros.common.state import HORIZON_S, SPEED
from goalflow_ros.config.passing import PASSING_CLEARANCE_M
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners
from goalflow_ros.inputs.decoders.odometry import shift_states
from goalflow_ros.inputs.decoders.trajectory import read_path
from goalflow_ros.validator.core import TrajectoryValidator

WARMUP_S = 0.5  # before it, the tracker has no velocities


def find_close_passes(settings, labels):
    """Return for each sweep whether a labeled person is within PASSING_CLEARANCE_M of the ego footprint."""
    vehicle = settings.vehicle
    size = np.array([vehicle.length, vehicle.width])
    footprint = shapely.Polygon(compute_box_corners(advance_poses(np.zeros(3), vehicle.center), size))

    def is_close(label):
        return footprint.distance(shapely.Polygon(compute_box_corners(label.pose, label.size))) < PASSING_CLEARANCE_M

    return np.array([any(label.is_vulnerable and is_close(label) for label in frame_labels) for frame_labels in labels])


def validate_sequence(directory):
    """For each sweep, yield the plan for the human's next 4 s as a Path, and whether they pass a person closely."""
    settings, frames, labels = load_sequence(directory)
    validator, is_close_pass = TrajectoryValidator(settings), find_close_passes(settings, labels)
    states = shift_states(np.array([frame.state for frame in frames]), np.array([0.0, settings.inputs.base.y]))
    times = np.array([frame.stamp_ns - frames[0].stamp_ns for frame in frames]) / 1e9
    for index in np.flatnonzero(times <= times[-1] - HORIZON_S):
        frame, future = frames[index], slice(index, np.searchsorted(times, times[index] + HORIZON_S) + 1)
        motion = times[future] - times[index], states[future, :SPEED], states[future, SPEED]
        message = build_message("timed path", frame.stamp_ns, *motion).to_message()
        validator.set_trajectory(read_path(message, frame.stamp_ns))
        plan = validator.compute_plan(replace(frame, route=None))
        if times[index] >= WARMUP_S:
            yield plan, is_close_pass[future].any()


def test_human_trajectories_are_accepted(real_data):
    directories = sorted(path.parent for path in real_data.glob("sequences/*/sequence.json"))
    if not directories:
        pytest.skip(f"{real_data} has no sequences")
    plans, is_close_pass = zip(*(row for path in directories for row in validate_sequence(path)), strict=True)
    is_accepted, keeps_clearance = np.array([not plan.reason for plan in plans]), ~np.array(is_close_pass)
    causes = Counter(cause for plan in plans for cause in plan.rejection_counts)
    print(f"{is_accepted.sum()} of {len(plans)} accepted; rejections: {dict(causes)}")
    print(f"{is_accepted[keeps_clearance].sum()} of the {keeps_clearance.sum()} that keep 1 m from labeled people")
    assert is_accepted[keeps_clearance].mean() >= 0.95
    assert is_accepted.mean() >= 0.95
