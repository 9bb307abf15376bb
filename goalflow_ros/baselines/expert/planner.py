"""The privileged expert, which plans on the simulator's ground truth by path-velocity decomposition.

The path avoids static obstacles, and the speed profile along it yields to dynamic objects.
"""

from dataclasses import dataclass, replace

import numpy as np

from goalflow_ros.baselines.curve_speed import compute_curve_speed_profile
from goalflow_ros.baselines.expert.path_optimizer import optimize_path
from goalflow_ros.baselines.expert.speed_planner import compute_arc_profile
from goalflow_ros.common.state import (
    CANDIDATE_POSE_SLICE,
    FLOW_POSE_COUNT,
    HEADING,
    POSE_COUNT,
    POSE_INTERVAL_S,
    SPEED,
    Floats,
)
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.control.lqr_tracker import allow_full_braking, simulate_lqr_tracking
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, wrap_angle
from goalflow_ros.planning.constraints.destination import compute_stopping_speed
from goalflow_ros.prediction.path_conflicts import ENTRY_TIME, LATERAL_OFFSET, compute_path_conflicts
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE, resample_trajectories
from goalflow_ros.simulation.environment import Environment
from goalflow_ros.vehicle.braking import CURVE_APPROACH_DECELERATION_MPS2

LOOKAHEAD_M = 170
# Objects beyond these ranges are ignored, because the LiDAR of the trained planner would not detect them.
FRONT_RANGE_M = 95.0
SURROUND_RANGE_M = 40.0  # to the sides and the rear
CORRIDOR_MARGIN_M = 0.15  # lateral margin of the corridor in which the expert yields to objects
PASSING_MARGIN_M = 0.5  # lateral margin of the corridor in which it steers around stopped vehicles
MAX_STOPPED_SPEED_MPS = 0.3
MIN_PASSING_OFFSET_M = 1.8  # the expert queues behind a stopped vehicle whose center is nearer to the route


@dataclass(frozen=True)
class ExpertPlan:
    """A path and the planned arc lengths along it."""

    path: Polyline  # in the axle frame
    arcs: Floats  # (12,) m, at 0, 0.5, ... 5.5 s

    def compute_poses(self, final_offset: float = 0.0) -> Floats:
        """Return poses (12, 3) in the axle frame that converge from the ego pose to `final_offset` m left of `path`."""
        longitudinal_error, offset, heading_error = to_local_frame(
            np.zeros(3), self.path.interpolate_poses(self.arcs[0])
        )
        distances, offset_error = self.arcs - self.arcs[0], offset - final_offset
        blend_length = max(7.0, 0.6 * distances[POSE_COUNT], 4 * abs(offset_error))
        # A cubic Hermite spline in the Frenet frame, from the ego's offset and slope to final_offset and slope 0.
        t, slope = np.minimum(distances / blend_length, 1.0), np.tan(np.clip(heading_error, -1, 1))
        offsets = final_offset + (1 - t) ** 2 * (offset_error * (1 + 2 * t) + slope * blend_length * t)
        slopes = (1 - t) * (slope * (1 - 3 * t) - 6 * offset_error * t / blend_length)
        x, y, heading = self.path.interpolate_poses(self.arcs).T
        # In a curve, the projection onto the polyline leaves a longitudinal residual.
        x, y = x + longitudinal_error * np.cos(heading), y + longitudinal_error * np.sin(heading)
        x, y = x - offsets * np.sin(heading), y + offsets * np.cos(heading)
        return np.c_[x, y, wrap_angle(heading + np.arctan(slopes))]


class ExpertPlanner:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._route = environment.route.smooth_segment(0.0, environment.route.length + LOOKAHEAD_M)
        self._avoided_vehicle_ids: set[int] | None = None  # for which the path was last optimized

    def compute_plan(self, synthetic_agents: Boxes | None = None, max_stop_distance: float = np.inf) -> ExpertPlan:
        """Return the plan for the current step.

        Its speed profile also yields to `synthetic_agents`, and stops within `max_stop_distance` m.
        """
        self._update_path()
        environment = self._environment
        state, vehicle = environment.state, environment.settings.vehicle
        ego_arc = self._path.project_point(state, state[HEADING])
        arcs = ego_arc + np.arange(LOOKAHEAD_M)
        poses = _interpolate_unwrapped_poses(self._path, arcs)
        red_light_stop_arcs = [
            arc - vehicle.front - 2 for arc in environment.get_red_light_arcs() if arc > ego_arc + vehicle.front
        ]
        stop_arc = min(self._destination_arc, ego_arc + max_stop_distance, *red_light_stop_arcs)
        speed_limits = np.minimum(
            np.interp(arcs, self._path.arc_lengths, self._speed_limits),
            compute_stopping_speed(stop_arc + 2 - arcs, CURVE_APPROACH_DECELERATION_MPS2),
        )

        conflicts = self._find_conflicts(poses[::2], synthetic_agents)
        speed, step_count = max(float(state[SPEED]), 0.0), (FLOW_POSE_COUNT - 1) * STEPS_PER_POSE
        distances = compute_arc_profile(speed_limits, speed, conflicts, vehicle.front, vehicle.rear, step_count)
        distances = np.minimum(distances[::STEPS_PER_POSE], max(stop_arc - ego_arc, 0.0))
        return ExpertPlan(Polyline(to_local_frame(poses, state)), distances)

    def compute_trajectory(self) -> Trajectory:
        return simulate_trajectory(self.compute_plan().compute_poses()[CANDIDATE_POSE_SLICE], self._environment)

    def _update_path(self) -> None:
        """Optimize the path on the first call, and again whenever the set of protruding vehicles changes."""
        environment, vehicles = self._environment, self._find_protruding_vehicles()
        vehicle_ids = set(vehicles.id.tolist())
        if vehicle_ids == self._avoided_vehicle_ids:
            return
        self._avoided_vehicle_ids, settings = vehicle_ids, environment.settings
        obstacles = Boxes.concatenate(environment.static_objects, vehicles)
        route_speeds = compute_curve_speed_profile(self._route, settings.speed_limit)
        self._path = optimize_path(self._route, route_speeds, environment.road_surface, obstacles, settings.vehicle)
        self._destination_arc = self._path.project_point(environment.destination, environment.destination[HEADING])
        self._speed_limits = compute_curve_speed_profile(self._path, settings.speed_limit)

    def _find_protruding_vehicles(self) -> Boxes:
        """Return the stopped vehicles of other lanes that overlap the route's corridor, as happens at junctions."""
        environment = self._environment
        objects = environment.dynamic_objects.select_within(environment.state, SURROUND_RANGE_M)
        is_stopped = np.hypot(*objects.velocity.T) < MAX_STOPPED_SPEED_MPS
        vehicles = objects.select(is_stopped & (objects.kind == Kind.VEHICLE))
        poses = _interpolate_unwrapped_poses(self._route, environment.ego_arc + np.arange(-4.0, SURROUND_RANGE_M, 2.0))
        half_width = environment.settings.vehicle.width / 2 + PASSING_MARGIN_M
        conflicts, _ = compute_path_conflicts(poses, vehicles.pose, vehicles.size, 0 * vehicles.velocity, half_width)
        is_in_other_lane = np.abs(conflicts[:, LATERAL_OFFSET]) > MIN_PASSING_OFFSET_M
        return vehicles.select(np.isfinite(conflicts[:, ENTRY_TIME]) & is_in_other_lane)

    def _find_conflicts(self, path_poses: Floats, synthetic_agents: Boxes | None) -> Floats:
        """Return the path conflicts (M, 11) of the objects in range that enter the corridor along `path_poses`."""
        environment, objects = self._environment, self._environment.dynamic_objects
        if synthetic_agents is not None:
            objects = Boxes.concatenate(objects, synthetic_agents)
        x, y = to_local_frame(objects.pose[:, :2], environment.state).T
        objects = objects.select((x > -SURROUND_RANGE_M) & (x < FRONT_RANGE_M) & (np.abs(y) < SURROUND_RANGE_M))
        half_width = environment.settings.vehicle.width / 2 + CORRIDOR_MARGIN_M
        conflicts, _ = compute_path_conflicts(path_poses, objects.pose, objects.size, objects.velocity, half_width)
        return conflicts[np.isfinite(conflicts[:, ENTRY_TIME])]


def apply_constant_acceleration(plan: ExpertPlan, speed: float, acceleration: float) -> ExpertPlan:
    """Return `plan` retimed to start at `speed` with a constant `acceleration`. Braking ends at standstill."""
    times = np.arange(FLOW_POSE_COUNT) * POSE_INTERVAL_S
    if acceleration < 0:
        times = np.minimum(times, -speed / acceleration)
    return replace(plan, arcs=plan.arcs[0] + speed * times + acceleration * times**2 / 2)


def simulate_trajectory(poses: Floats, environment: Environment) -> Trajectory:
    """Return the trajectory that results from LQR tracking of `poses` (8, 3) in the current axle frame."""
    reference = resample_trajectories(poses[None], environment.state)
    states = simulate_lqr_tracking(reference, environment.state, allow_full_braking(environment.settings))[0]
    return Trajectory(environment.stamp_ns, states)


def _interpolate_unwrapped_poses(path: Polyline, arcs: Floats) -> Floats:
    poses = path.interpolate_poses(arcs)
    poses[:, HEADING] = np.unwrap(poses[:, HEADING])
    return poses
