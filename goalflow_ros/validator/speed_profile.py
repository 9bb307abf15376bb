"""The arc length and the speed that an upstream trajectory prescribes at each of the 41 state times.

Beyond a last point with a nonzero speed, the profile brakes at `gate.firm_deceleration`.
"""

from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.autoware.trajectory import FOLLOWER_STOP_SPEED_MPS
from goalflow_ros.common.state import HORIZON_S, STATE_TIMES_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.validation.limits import compute_reaction_time
from goalflow_ros.validator.differentiation import estimate_slopes, interpolate_with_slopes
from goalflow_ros.vehicle.braking import compute_braking_distance

TIME_WINDOW_S: Final = 0.5  # of the finite differences over time
ASSUMED_PROFILE_POINT_COUNT: Final = 400


class SpeedProfile(NamedTuple):
    arc_lengths: Floats  # (41,) m along the trajectory's points
    speeds: Floats  # (41,) m/s


def sample_timed_profile(
    times_s: Floats, arc_lengths: Floats, final_speed: float | None, settings: Settings
) -> SpeedProfile:
    """Return the profile through `arc_lengths` (K,) at `times_s` (K,) from now. `final_speed` is the declared one."""
    queries = np.r_[STATE_TIMES_S, times_s[0], times_s[-1]]
    slopes = estimate_slopes(times_s, arc_lengths, TIME_WINDOW_S)
    speeds = np.maximum(interpolate_with_slopes(queries, *slopes, TIME_WINDOW_S)[0], 0.0)
    speeds, (first_speed, last_speed) = speeds[:-2], speeds[-2:]
    lead_distances = (speeds + first_speed) / 2 * np.maximum(times_s[0] - STATE_TIMES_S, 0.0)
    profile = SpeedProfile(np.interp(STATE_TIMES_S, times_s, arc_lengths) - lead_distances, speeds)
    return _append_braking(profile, times_s[-1], last_speed if final_speed is None else final_speed, settings)


def sample_spatial_profile(arc_lengths: Floats, speeds: Floats, start: float, settings: Settings) -> SpeedProfile:
    """Return the profile from the arc length `start` on, at a constant acceleration between `speeds` (K,).

    It ends at the first stop point ahead.
    """
    is_ahead = arc_lengths > start
    speeds = np.r_[np.sqrt(np.interp(start, arc_lengths, speeds**2)), np.maximum(speeds[is_ahead], 0.0)]
    arc_lengths = np.r_[start, arc_lengths[is_ahead]]
    stop_indices = np.flatnonzero((speeds[1:] < FOLLOWER_STOP_SPEED_MPS) & (arc_lengths[1:] > start)) + 1
    count = stop_indices[0] + 1 if len(stop_indices) else len(speeds)
    speeds, arc_lengths = speeds[:count], arc_lengths[:count]
    times_s = np.r_[0.0, np.cumsum(2 * np.diff(arc_lengths) / np.maximum(speeds[:-1] + speeds[1:], 1e-9))]

    state_times_s = np.minimum(STATE_TIMES_S, times_s[-1])
    indices = np.searchsorted(times_s, state_times_s, "right") - 1
    state_speeds = np.interp(state_times_s, times_s, speeds)
    distances = (speeds[indices] + state_speeds) / 2 * (state_times_s - times_s[indices])
    return _append_braking(
        SpeedProfile(arc_lengths[indices] + distances, state_speeds), times_s[-1], speeds[-1], settings
    )


def assume_path_profile(length: float, start: float, ego_speed: float, settings: Settings) -> SpeedProfile:
    """Return the profile of a controller on a path without times, from the arc length `start` to at most `length`.

    The controller accelerates fully to `validator.path_speed`, and brakes for nothing but the end of the path.
    """
    vehicle, deceleration = settings.vehicle, _get_deceleration(settings)
    cruise_speed = max(ego_speed, min(settings.validator.path_speed, vehicle.max_speed))
    remaining_length = max(length - start, compute_braking_distance(ego_speed, deceleration))
    distances = np.linspace(0.0, min(remaining_length, cruise_speed * (HORIZON_S + 1)), ASSUMED_PROFILE_POINT_COUNT)
    squared_speeds = np.minimum(
        ego_speed**2 + 2 * vehicle.max_acceleration * distances, 2 * deceleration * (remaining_length - distances)
    )
    speeds = np.minimum(np.sqrt(np.maximum(squared_speeds, 0.0)), cruise_speed)
    return sample_spatial_profile(start + distances, speeds, start, settings)


def _get_deceleration(settings: Settings) -> float:
    return min(settings.gate.firm_deceleration, settings.vehicle.max_deceleration)


def _append_braking(profile: SpeedProfile, end_time_s: float, end_speed: float, settings: Settings) -> SpeedProfile:
    """Continue `profile`, whose arc length is constant from `end_time_s` on. Braking waits for the reaction time."""
    end_speed, deceleration = max(end_speed, 0.0), _get_deceleration(settings)
    braking_time_s = max(end_time_s, compute_reaction_time(settings))
    speeds = np.maximum(end_speed - deceleration * np.maximum(STATE_TIMES_S - braking_time_s, 0.0), 0.0)
    distances = end_speed * (np.clip(STATE_TIMES_S, end_time_s, braking_time_s) - end_time_s)
    distances += (end_speed**2 - speeds**2) / (2 * deceleration)
    return SpeedProfile(profile.arc_lengths + distances, np.where(end_time_s < STATE_TIMES_S, speeds, profile.speeds))
