"""A route across an area without lanes: a Dubins turn towards the goal, then a straight line."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, SPEED, Floats, X, Y
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame, to_parent_frame
from goalflow_ros.planning.routing.route_tracker import GOAL_CHANGE_TOLERANCE_M
from goalflow_ros.scene import World
from goalflow_ros.vehicle.braking import STANDSTILL_SPEED_MPS

TURNING_RADIUS_FACTOR: Final = 1.4  # times the kinematic minimum, which leaves steering range for corrections
MIN_TURNING_RADIUS_M: Final = 6.0  # `compact` is given the route as points 2 m apart
UNDERSTEER_MARGIN_M: Final = 1.5  # of the radius; `compact` drives a tight circle about this much wider
LATERAL_ACCELERATION_MPS2: Final = 2.5  # a faster vehicle turns on a larger radius
MAX_FAST_TURN_RAD: Final = math.pi / 2  # for a longer turn the vehicle first slows until the smallest radius applies
MAX_DIRECT_BEARING_RAD: Final = math.pi / 4  # without a free turn, the generator heads for such a goal by itself
MAX_PATH_DEVIATION_M: Final = 2.5
FOOTPRINT_MARGIN_M: Final = 0.3
POINT_SPACING_M: Final = 0.5
EXTENSION_M: Final = 20.0  # of the route past the goal


@dataclass(frozen=True)
class TurnRoute:
    points: Floats | None = None  # (K, 2) odometry frame; None where no route is needed or possible
    stop_reason: str = ""


class TurnPlanner:
    """Keeps a route until the goal changes, the ego vehicle leaves the route, or it comes to rest in the turn."""

    def __init__(self) -> None:
        self._line: Polyline | None = None
        self._turn_end_arc = 0.0
        self._goal: Floats = np.zeros(2)

    def update(self, frame: Frame, world: World, settings: Settings) -> TurnRoute:
        """Return the route to `frame.destination`, or the reason to stop. `world` is in the axle frame of `frame`."""
        if frame.route is not None or settings.goal.follow_lanes or settings.goal.mode == "direct":
            self._line = None
            return TurnRoute()
        if self._line is not None and self._is_route_valid(self._line, frame):
            return TurnRoute(self._line.xy)
        self._line, self._goal = None, frame.destination.copy()
        goal, min_radius = to_local_frame(frame.destination, frame.state), compute_turning_radius(settings.vehicle)
        tolerance = settings.goal.lateral_tolerance
        if np.hypot(*goal) <= tolerance or (0 < goal[X] < min_radius and abs(goal[Y]) <= tolerance):
            # The goal is too near for a turn: drive straight until it is beside the rear axle.
            straight_points = to_parent_frame(np.array([[0.0, 0.0], [EXTENSION_M, 0.0]]), frame.state)
            return TurnRoute(straight_points if goal[X] > 0 else None)

        radius = max(min_radius, float(frame.state[SPEED]) ** 2 / LATERAL_ACCELERATION_MPS2)
        turns = [turn for side in (1, -1) if (turn := compute_turn(goal, side * radius)) is not None]
        turns = [turn for turn in turns if radius == min_radius or abs(turn[-1, HEADING]) <= MAX_FAST_TURN_RAD]
        for turn in sorted(turns, key=lambda poses: abs(poses[-1, HEADING])):
            wide_turn = turn * np.array([1 + UNDERSTEER_MARGIN_M / radius] * 2 + [1])
            if _is_collision_free(np.vstack([turn, wide_turn]), world, settings.vehicle):
                end = advance_poses(np.r_[goal, turn[-1, HEADING]], EXTENSION_M)
                self._line = Polyline(to_parent_frame(np.vstack([turn, end])[:, :2], frame.state))
                self._turn_end_arc = radius * abs(float(turn[-1, HEADING]))
                return TurnRoute(self._line.xy)
        if abs(math.atan2(goal[Y], goal[X])) < MAX_DIRECT_BEARING_RAD and turns:
            return TurnRoute()
        if radius > min_radius:
            return TurnRoute(stop_reason="slowing to turn towards the destination")
        return TurnRoute(stop_reason=f"no room to turn towards the destination on a radius of {radius:.1f} m")

    def _is_route_valid(self, line: Polyline, frame: Frame) -> bool:
        arc = line.project_point(frame.state, float(frame.state[HEADING]))
        is_on_path = np.hypot(*(line.interpolate_poses(arc)[:2] - frame.state[:2])) < MAX_PATH_DEVIATION_M
        is_stopped_in_turn = arc < self._turn_end_arc and frame.state[SPEED] < STANDSTILL_SPEED_MPS
        is_same_goal = np.hypot(*(frame.destination - self._goal)) < GOAL_CHANGE_TOLERANCE_M
        return bool(is_on_path and is_same_goal and not is_stopped_in_turn)


def compute_turning_radius(vehicle: VehicleSettings) -> float:
    """Return the smallest radius in m of a planned turn, at the rear axle."""
    return max(TURNING_RADIUS_FACTOR * vehicle.wheelbase / math.tan(vehicle.max_steering), MIN_TURNING_RADIUS_M)


def compute_turn(goal: Floats, radius: float) -> Floats | None:
    """Return poses (K, 3), headings unwrapped, on a circle from the origin until the heading points at `goal` (2,).

    `radius` is positive for a left turn. The result is None if `goal` is inside the circle.
    """
    center_distance = math.hypot(goal[X], goal[Y] - radius)
    if center_distance < abs(radius):
        return None
    side = math.copysign(1.0, radius)
    final_heading = math.atan2(goal[Y] - radius, goal[X]) + math.asin(radius / center_distance)
    angle = (side * final_heading + 1e-9) % (2 * math.pi)
    headings = np.linspace(0.0, side * angle, int(angle * abs(radius) / POINT_SPACING_M) + 2)
    return np.column_stack([radius * np.sin(headings), radius * (1 - np.cos(headings)), headings])


def _is_collision_free(poses: Floats, world: World, vehicle: VehicleSettings) -> bool:
    """Return whether footprints at `poses` (K, 3) stay on the drivable area and clear of static obstacles."""
    centers, size = advance_poses(poses, vehicle.center), np.array([vehicle.length, vehicle.width])
    obstacles = world.obstacles
    is_static = ~obstacles.velocity[:, 0].any(axis=1)
    outlines = shapely.polygons(compute_box_corners(obstacles.pose[is_static, 0], obstacles.size[is_static]))
    footprints = shapely.polygons(compute_box_corners(centers, size + 2 * FOOTPRINT_MARGIN_M))
    footprint_indices, obstacle_indices = shapely.STRtree(outlines).query(footprints, "intersects")
    # Obstacles within the margin of the first pose, such as a wall behind the vehicle, are left to the validator.
    if not np.isin(obstacle_indices, obstacle_indices[footprint_indices == 0]).all():
        return False
    if world.road is None:
        return True
    x, y = compute_box_corners(centers, size).reshape(-1, 2).T
    is_drivable = np.zeros(len(x), dtype=bool)
    for rings in world.road.get_drivable_outlines():
        is_drivable |= shapely.contains_xy(shapely.Polygon(rings[0], rings[1:]), x, y)
    return bool(is_drivable.all())
