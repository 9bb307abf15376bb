"""Derives further episodes from a recorded scene, by making another of its vehicles the ego vehicle."""

from dataclasses import replace
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STEERING, STEP_S
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.datasets.commonroad import REAR_AXLE_OFFSET_RATIO
from goalflow_ros.simulation.datasets.scenario_loader import RecordedScenario, estimate_ego_states

MIN_DURATION_S: Final = 6.0
MIN_DISPLACEMENT_M: Final = 10.0
LENGTH_RANGE_M: Final = (3.5, 7.0)  # from a small car to a van
WIDTH_RANGE_M: Final = (1.4, 2.6)
MAX_INITIAL_ACCELERATION_MPS2: Final = 3.0  # a larger magnitude is a labeling artifact at the start of a track


def find_suitable_ego_tracks(recording: RecordedScenario) -> list[int]:
    """Return the indices of the tracks that can be the ego vehicle. The criteria do not depend on any planner."""
    (min_length, max_length), (min_width, max_width) = LENGTH_RANGE_M, WIDTH_RANGE_M
    length, width = recording.size[:, :2].T
    has_size = (min_length <= length) & (length <= max_length) & (min_width <= width) & (width <= max_width)
    indices = np.flatnonzero(has_size & (recording.object_type == Kind.VEHICLE)).tolist()
    return [
        index
        for index in indices
        if _has_sufficient_motion(recording, index) and _is_feasible(substitute_ego(recording, index))
    ]


def substitute_ego(recording: RecordedScenario, track_index: int) -> RecordedScenario:
    """Return the longest gapless interval of track `track_index`, with that track as the ego vehicle.

    The recording vehicle becomes the track at `track_index`.
    """
    steps = _find_longest_interval(recording, track_index)
    length, width = recording.size[track_index, :2].tolist()
    center = REAR_AXLE_OFFSET_RATIO * length
    vehicle = VehicleSettings(wheelbase=2 * center, front=length / 2 + center, rear=length / 2 - center, width=width)
    ego_states = estimate_ego_states(recording.pose[track_index, steps], vehicle)

    states, original = recording.ego_states[steps], recording.vehicle
    size, pose, velocity = recording.size.copy(), recording.pose[:, steps].copy(), recording.velocity[:, steps].copy()
    size[track_index] = original.length, original.width, original.height
    pose[track_index] = advance_poses(states, original.center)
    velocity[track_index] = states[:, SPEED, None] * np.c_[np.cos(states[:, HEADING]), np.sin(states[:, HEADING])]
    lights = [replace(light, red=light.red[steps]) for light in recording.lights]
    return replace(
        recording,
        vehicle=vehicle,
        ego_states=ego_states,
        lights=lights,
        size=size,
        pose=pose,
        velocity=velocity,
        valid=recording.valid[:, steps],
    )


def _find_longest_interval(recording: RecordedScenario, track_index: int) -> slice:
    """Return the longest run of steps in which the track is valid; an empty slice if it never is."""
    starts, ends = np.flatnonzero(np.diff(np.r_[0, recording.valid[track_index], 0])).reshape(-1, 2).T
    if len(starts) == 0:
        return slice(0, 0)
    longest = np.argmax(ends - starts)
    return slice(int(starts[longest]), int(ends[longest]))


def _has_sufficient_motion(recording: RecordedScenario, track_index: int) -> bool:
    positions = recording.pose[track_index, _find_longest_interval(recording, track_index), :2]
    if len(positions) <= round(MIN_DURATION_S / STEP_S):
        return False
    return bool(np.hypot(*(positions[-1] - positions[0])) >= MIN_DISPLACEMENT_M)


def _is_feasible(recording: RecordedScenario) -> bool:
    """Return whether the recorded ego drives forward from a plausible state, on the road and without any contact."""
    states, vehicle = recording.ego_states, recording.vehicle
    if (
        states[:, SPEED].sum() * STEP_S < MIN_DISPLACEMENT_M
        or states[:, SPEED].max() > vehicle.max_speed
        or abs(states[0, ACCELERATION]) > MAX_INITIAL_ACCELERATION_MPS2
        or abs(states[0, STEERING]) > vehicle.max_steering
    ):
        return False
    centers = advance_poses(states, vehicle.center)
    corners = compute_box_corners(centers, np.array([vehicle.length, vehicle.width]))
    if not shapely.contains_xy(recording.drivable_area, *corners.reshape(-1, 2).T).all():
        return False
    distances = np.linalg.norm(recording.pose[..., :2] - centers[:, :2], axis=-1)
    contact_ranges = (np.hypot(*recording.size[:, :2].T) + np.hypot(vehicle.length, vehicle.width)) / 2
    tracks, steps = np.nonzero(recording.valid & (distances < contact_ranges[:, None]))
    footprints = shapely.polygons(compute_box_corners(recording.pose[tracks, steps], recording.size[tracks]))
    return not shapely.intersects(shapely.polygons(corners[steps]), footprints).any()
