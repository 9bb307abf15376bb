"""Simulates one route of the CARLA mock and collects its metrics."""

from bisect import bisect_right
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, Floats, Y
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.simulation.carla_mock.contract import compute_actor_pose
from goalflow_ros.simulation.carla_mock.options import TICK_PERIOD_S, MockOptions
from goalflow_ros.simulation.carla_mock.vehicle import VEHICLE_SETTINGS, PedalVehicleModel
from goalflow_ros.simulation.generated_scenario import GOAL_MAX_SPEED_MPS, GOAL_RADIUS_M, GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import SensorRig

TRAFFIC_SPEED_MPS = 11.0
# The latest path starts at the ego's pose, so the tracking error is measured against a path of this age.
REFERENCE_PATH_AGE_NS = 10**9
PATH_HISTORY_LENGTH = 40
MIN_MOVING_SPEED_MPS = 0.5
MAX_STOP_LINE_DISTANCE_M = 8.0  # a stop within this distance before a red light counts as a stop at that light
STOPOVER_FRACTION = 0.4  # of `options.length`
STANDSTILL_TIMEOUT_S = 60.0  # longer than any red phase
RENDER_INTERVAL_TICKS = 2
REPORTED_METRICS = (
    *("reached_goal", "at_fault_collisions", "red_lights", "off_road"),
    *("progress", "distance", "duration", "first_fault"),
)


class RouteEvaluation:
    def __init__(self, town: Path, seed: int, rig: SensorRig, options: MockOptions) -> None:
        settings = Settings(vehicle=VEHICLE_SETTINGS, speed_limit=TRAFFIC_SPEED_MPS)
        length_range_m = options.length, options.length * 1.1
        self.environment = environment = GeneratedEnvironment(
            seed, settings, rig, town, length_range_m, has_traffic_lights=True, time_step_s=TICK_PERIOD_S
        )
        route_length = round(environment.destination_arc - environment.start_arc)
        self._route_info = {"town": town.stem, "seed": seed, "length": route_length}
        self._evaluator = MetricsEvaluator(environment)
        self._vehicle = PedalVehicleModel(options.mass, options.drag, round(options.delay / TICK_PERIOD_S))
        stopover = environment.route.interpolate_poses(environment.start_arc + STOPOVER_FRACTION * options.length)
        self.goals = [stopover, environment.destination] if options.stopover else [environment.destination]
        self._path_history: list[tuple[int, Floats]] = []  # (stamp in ns, poses)
        self._tracking_errors_m: list[float] = []
        self._route_offsets_m: list[float] = []
        self._last_motion_time_s = 0.0
        self._red_light_stop_count, self._is_stopped_at_light = 0, False
        self._rendered_frame: Frame | None = None
        self._rendered_step = 0
        self.tick_count = self.missed_tick_count = self.stale_command_count = 0
        self.command_latencies_s: list[float] = []  # wall-clock time from each tick to its command
        self.diagnostics: dict[str, Any] = {}

    @property
    def is_finished(self) -> bool:
        standstill_time_s = self.environment.time - self._last_motion_time_s
        return self._evaluator.is_episode_over or standstill_time_s > STANDSTILL_TIMEOUT_S

    @property
    def is_at_stopover(self) -> bool:
        state = self.environment.state
        is_near_goal = np.hypot(*(state[:2] - self.goals[0][:2])) < GOAL_RADIUS_M
        return len(self.goals) > 1 and bool(is_near_goal and state[SPEED] < GOAL_MAX_SPEED_MPS)

    def render_frame(self) -> Frame:
        """Ray-cast every RENDER_INTERVAL_TICKS. In between, transform the last cloud into the current ego frame."""
        environment = self.environment
        if self._rendered_frame is None or environment.step_count - self._rendered_step >= RENDER_INTERVAL_TICKS:
            self._rendered_step, self._rendered_frame = environment.step_count, environment.render_frame()
        frame = self._rendered_frame
        if frame.state is environment.state:
            return frame
        points = frame.points.copy()
        points[:, :2] = to_parent_frame(points[:, :2], to_local_frame(frame.state[:3], environment.state))
        return replace(frame, state=environment.state, points=points)

    def get_light_colors(self) -> list[str]:
        return [light.get_color(self.environment.time) for light in self.environment.traffic_lights]

    def compute_waypoints(self, goal: Floats) -> Floats:
        """Return poses (K, 3) in the map frame, 1 m apart along the scenario's route from the ego to `goal`."""
        route, state = self.environment.route, self.environment.state
        start_arc = route.project_point(compute_actor_pose(state), state[HEADING])
        return route.interpolate_poses(np.arange(start_arc, route.project_point(goal) + 0.5))

    def record_path(self, stamp_ns: int, poses: Floats) -> None:
        """Store a published path (K, 3), discarding any with the same or a later stamp."""
        older_paths = [path for path in self._path_history[-PATH_HISTORY_LENGTH:] if path[0] < stamp_ns]
        self._path_history = [*older_paths, (stamp_ns, poses)]

    def step_simulation(self, throttle: float, brake: float, steer: float, stamp_ns: int) -> None:
        """Advance by one tick, to the time `stamp_ns`, and update the metrics."""
        environment = self.environment
        environment.step_to_state(self._vehicle.simulate_step(environment.state, throttle, brake, steer, TICK_PERIOD_S))
        self._evaluator.record_step()
        if environment.state[SPEED] > MIN_MOVING_SPEED_MPS:
            self._last_motion_time_s, self._is_stopped_at_light = environment.time, False
            self._route_offsets_m.append(environment.route_deviation)
            self._record_tracking_error(stamp_ns)
        elif not self._is_stopped_at_light and self._is_red_light_ahead():
            self._red_light_stop_count += 1
            self._is_stopped_at_light = True

    def compute_result(self) -> dict[str, Any]:
        """Return this route's entry in the JSON output of `goalflow stand-in`."""
        metrics = self._evaluator.compute_result()
        return {
            **self._route_info,
            "success": metrics.success and not self.missed_tick_count and len(self.goals) == 1,
            **{name: getattr(metrics, name) for name in REPORTED_METRICS},
            "stops_at_red": self._red_light_stop_count,
            "ticks": self.tick_count,
            "missed_ticks": self.missed_tick_count,
            "old_answers": self.stale_command_count,
            "answer_time_p95": _compute_p95(self.command_latencies_s),
            "tracking_error_p95": _compute_p95(self._tracking_errors_m),
            "route_offset_p95": _compute_p95(self._route_offsets_m),
            "end": self.environment.state[:3].round(2).tolist(),
            **self.diagnostics,
        }

    def _record_tracking_error(self, stamp_ns: int) -> None:
        stamps_ns = [path_stamp_ns for path_stamp_ns, _ in self._path_history]
        if older_count := bisect_right(stamps_ns, stamp_ns - REFERENCE_PATH_AGE_NS):
            _, path = self._path_history[older_count - 1]
            self._tracking_errors_m.append(_compute_lateral_distance(path, compute_actor_pose(self.environment.state)))

    def _is_red_light_ahead(self) -> bool:
        return any(
            0 < stop_line_arc - self.environment.ego_arc - VEHICLE_SETTINGS.front < MAX_STOP_LINE_DISTANCE_M
            for stop_line_arc in self.environment.get_red_light_arcs()
        )


def _compute_lateral_distance(path: Floats, pose: Floats) -> float:
    """Return the lateral distance in m of `pose` from `path` (K, 3), which is extended straight past its end."""
    if np.hypot(*(path[-1, :2] - path[0, :2])) < 0.01:
        return abs(float(to_local_frame(pose, path[0])[Y]))
    polyline = Polyline(path)
    return abs(float(to_local_frame(pose, polyline.interpolate_poses(polyline.project_point(pose)))[Y]))


def _compute_p95(values: list[float]) -> float | None:
    return round(float(np.percentile(values, 95)), 3) if values else None
