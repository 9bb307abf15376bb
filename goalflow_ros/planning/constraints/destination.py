"""The navigation target: the driving command, the next stop point and the goal point that brakes for it."""

from typing import Any, Final

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, STATE_COUNT, STEP_S, Floats, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.config.goal import GoalSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.planning.constraints.traffic_light import compute_red_light_stop_distance
from goalflow_ros.planning.routing.route_matching import PASSED_RADIUS_M, extend_arc_length, locate_goal

COMMAND_LOOKAHEAD_M: Final = 20.0
MIN_TURN_OFFSET_M: Final = 2.0  # a lateral offset of the path at COMMAND_LOOKAHEAD_M that makes the command a turn
FINAL_APPROACH_DISTANCE_M: Final = 4.0  # this near to a stop point, the braking profile always gives the goal point
NOMINAL_ACCELERATION_MPS2: Final = 1.5
BRAKE_RELEASE_TIME_CONSTANT_S: Final = 1.2  # the tracker's deceleration decays with the speed at the end of a stop
MAX_ARC_BEARING_RAD: Final = 2.5  # bounds the length of the arc to a destination behind the ego vehicle
ARC_POINT_COUNT: Final = 201


def compute_navigation_target(
    frame: Frame, settings: Settings, remaining_distance: float | None = None, stop_distance: float = np.inf
) -> NavigationTarget:
    """Return the navigation target along `frame.route`, or along a circular arc to the destination without one.

    `remaining_distance` is the tracked arc length in m to the destination; None measures it on `frame.route`.
    `stop_distance` is the arc length in m from the rear axle to an additional stop point.
    """
    destination = to_local_frame(frame.destination, frame.state)
    if frame.route is None:
        path, ego_arc = create_arc_path(destination), 0.0
        has_passed = destination[X] <= 0 and np.hypot(*destination) < PASSED_RADIUS_M
        remaining_distance = float(destination[X]) if has_passed else path.length
    else:
        path = Polyline(to_local_frame(frame.route, frame.state))
        ego_arc = path.project_point(np.zeros(2), 0.0)
        if remaining_distance is None:
            goal_arc = locate_goal(path, destination, settings.goal.lateral_tolerance)
            remaining_distance = goal_arc - extend_arc_length(path, np.zeros(2), ego_arc)

    requires_turn = frame.route is None and bool(destination[X] < -PASSED_RADIUS_M)
    command = _select_driving_command(path, ego_arc, requires_turn)
    if settings.goal.mode == "direct":
        return NavigationTarget(command, destination, np.inf, 0.0, destination, stop_distance)

    light_distance = compute_red_light_stop_distance(frame, path, ego_arc, settings)
    distance_to_stop = min(remaining_distance, stop_distance, light_distance)
    horizon_distance, is_braking = _simulate_braking_profile(frame, distance_to_stop, settings)
    goal_point = path.interpolate_poses(ego_arc + horizon_distance)[:HEADING]
    if distance_to_stop < FINAL_APPROACH_DISTANCE_M:
        max_goal_distance = 0.0
    else:
        max_goal_distance = float(np.hypot(*goal_point)) if is_braking else np.inf
    return NavigationTarget(command, destination, remaining_distance, max_goal_distance, goal_point, distance_to_stop)


def has_arrived(navigation_target: NavigationTarget, settings: GoalSettings) -> bool:
    """Return whether the destination is within both the longitudinal and the lateral tolerance."""
    distance = float(np.hypot(*navigation_target.destination))
    return navigation_target.remaining_distance <= settings.tolerance and distance <= settings.lateral_tolerance


def compute_stopping_speed(distance: Any, deceleration: float) -> Any:
    """Return the speed from which a stop, including its brake release, takes `distance` (a scalar or an array)."""
    release_speed = deceleration * BRAKE_RELEASE_TIME_CONSTANT_S
    return np.sqrt(2 * deceleration * np.maximum(distance, 0.0) + release_speed**2) - release_speed


def create_arc_path(destination: Floats) -> Polyline:
    """Return the circular arc that is tangent to the x axis at the origin and ends at `destination` (2,)."""
    bearing = np.clip(np.arctan2(destination[Y], destination[X]), -MAX_ARC_BEARING_RAD, MAX_ARC_BEARING_RAD)
    length = max(np.hypot(*destination), 0.01) / np.sinc(bearing / np.pi)
    fractions = np.linspace(0.0, 1.0, ARC_POINT_COUNT) ** 2  # densest near the ego vehicle
    chords = length * fractions * np.sinc(bearing * fractions / np.pi)
    return Polyline(np.c_[chords * np.cos(bearing * fractions), chords * np.sin(bearing * fractions)])


def _select_driving_command(path: Polyline, ego_arc: float, requires_turn: bool) -> DrivingCommand:
    lookahead_pose = path.interpolate_poses(ego_arc + COMMAND_LOOKAHEAD_M)
    lateral_offset = to_local_frame(lookahead_pose, path.interpolate_poses(ego_arc))[Y]
    if abs(lateral_offset) >= MIN_TURN_OFFSET_M or requires_turn:
        return DrivingCommand.LEFT if lateral_offset > 0 else DrivingCommand.RIGHT
    return DrivingCommand.STRAIGHT


def _simulate_braking_profile(frame: Frame, stop_distance: float, settings: Settings) -> tuple[float, bool]:
    """Return the distance in m after 4 s on a profile that stops at `stop_distance`, and whether it brakes by then."""
    stop_distance, speed = max(stop_distance, 0.0), max(float(frame.state[SPEED]), 0.0)
    braking_distance = max(stop_distance - BRAKE_RELEASE_TIME_CONSTANT_S * speed, 0.01)
    deceleration = max(settings.goal.deceleration, speed**2 / (2 * braking_distance))
    max_speed, distance, is_braking = max(speed, frame.speed_limit or settings.speed_limit), 0.0, False
    for _ in range(STATE_COUNT - 1):
        stopping_speed = float(compute_stopping_speed(stop_distance - distance, deceleration))
        speed = min(speed + NOMINAL_ACCELERATION_MPS2 * STEP_S, max_speed, stopping_speed)
        is_braking |= speed == stopping_speed
        distance = min(distance + speed * STEP_S, stop_distance)
    return distance, is_braking
