"""Closed-loop metrics, computed from the ground truth with the PDM scorer and independently of the validator."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STATE_COUNT, STATE_TIMES_S, STEP_S, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame
from goalflow_ros.scene import Boxes, Kind, Obstacles, World
from goalflow_ros.scoring.comfort import compute_extended_comfort
from goalflow_ros.scoring.pdm_scorer import METRICS, MULTIPLIERS, aggregate_metrics, score_states
from goalflow_ros.simulation.environment import Environment
from goalflow_ros.vehicle.braking import FULL_STOP_SPEED_MPS, STANDSTILL_SPEED_MPS

MAX_ROUTE_DEVIATION_M = 10.0  # a larger deviation ends the episode
SCORING_RANGE_M = 35.0  # no PDM metric depends on an object beyond this range
HISTORY_STEP_OFFSETS = np.arange(-15, 1, 5)  # of the past states for the history comfort metric
HARD_BRAKING_DECELERATION_MPS2 = 4.0
MAX_BRAKING_PAUSE_S = 2  # hard braking that resumes within this time belongs to the same event
BRAKING_LEAD_STEPS = 5  # the cause of an event is sought this many steps before its start
# Braking is justified if the ego, at constant speed, would have come within HAZARD_DISTANCE_M of an object.
HAZARD_HORIZON_S = 3.0
HAZARD_DISTANCE_M = 0.5
STOP_SIGN_ZONE_M = 4.0  # a full stop counts if the front bumper is at most this far before the line


@dataclass(frozen=True)
class EpisodeResult:
    """The field names are keys of the JSON output."""

    reached_goal: bool
    at_fault_collisions: int
    off_road: bool
    red_lights: int  # stop lines crossed on red
    stop_signs: int  # lines of stop signs crossed without a full stop
    contacts: int  # objects touched, regardless of fault
    vulnerable_contacts: int  # pedestrians and cyclists touched while the ego was moving
    needless_brakes: int  # hard braking events without a hazard
    progress: float
    score: float
    metrics: dict[str, float | None]  # the PDM subscores
    two_frame_comfort: float  # fraction of the plans that pass extended comfort against the previous plan
    distance: float  # driven, m
    duration: float  # s
    goal_error: float  # final distance to the destination, m
    first_fault: float | None  # time of the first at-fault collision, road departure or forbidden contact, s
    impact_speed: float | None  # ego speed at the first contact of an episode that forbids contact, m/s

    @property
    def success(self) -> bool:
        has_fault = self.at_fault_collisions or self.off_road or self.impact_speed is not None
        return self.reached_goal and not (has_fault or self.red_lights or self.stop_signs)


class MetricsEvaluator:
    """Records an episode and scores it. Call `record_step` after every step of `environment`."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.trajectories: list[Trajectory | None] = []  # one per environment step
        # These four lists are sampled every STEP_S, whatever the environment's time step.
        self.states: list[Floats] = []
        self.objects: list[Boxes] = []
        self._contact_ids: list[set[int]] = []
        self._is_red_light_ahead: list[bool] = []
        self._vulnerable_contact_ids: set[int] = set()
        self._red_light_violation_count = 0
        self._stop_sign_violation_count = 0
        self._previous_bumper_arc = np.inf
        self._last_stop_arc = -np.inf  # of the front bumper
        self.record_step()

    @property
    def is_episode_over(self) -> bool:
        return self.environment.is_done or self.environment.route_deviation > MAX_ROUTE_DEVIATION_M

    def record_step(self, trajectory: Trajectory | None = None) -> None:
        """Record the environment's current state, and the `trajectory` that the last step tracked."""
        environment = self.environment
        if self.states:
            self.trajectories.append(trajectory)
        bumper_arc = environment.ego_arc + environment.settings.vehicle.front
        red_light_arcs = environment.get_red_light_arcs()
        self._red_light_violation_count += sum(self._previous_bumper_arc < arc <= bumper_arc for arc in red_light_arcs)
        self._stop_sign_violation_count += sum(
            self._previous_bumper_arc < arc <= bumper_arc and self._last_stop_arc < arc - STOP_SIGN_ZONE_M
            for arc in environment.stop_sign_arcs
        )
        self._previous_bumper_arc = bumper_arc
        if environment.state[SPEED] < FULL_STOP_SPEED_MPS:
            self._last_stop_arc = bumper_arc
        if environment.time < len(self.states) * STEP_S - 1e-6:
            return
        horizon_distance = HAZARD_HORIZON_S * environment.state[SPEED]
        self.states.append(environment.state)
        self.objects.append(environment.get_nearby_objects(SCORING_RANGE_M + horizon_distance))
        self._is_red_light_ahead.append(any(-5 < arc - bumper_arc < horizon_distance + 10 for arc in red_light_arcs))
        contacts = environment.find_contacts()
        self._contact_ids.append(set(contacts.id.tolist()))
        if environment.state[SPEED] > STANDSTILL_SPEED_MPS:
            is_vulnerable = np.isin(contacts.kind, [Kind.PEDESTRIAN, Kind.BICYCLE])
            self._vulnerable_contact_ids.update(contacts.id[is_vulnerable].tolist())

    def compute_result(self) -> EpisodeResult:
        """Score the episode in windows of 4 s. Multipliers are the minimum over the windows, other metrics the mean."""
        environment, states = self.environment, np.array(self.states)
        last_start = max(len(states) - STATE_COUNT, 0)
        windows = {start: self._score_window(start) for start in [*range(0, last_start, STATE_COUNT - 1), last_start]}
        metrics: dict[str, Floats | None] = dict.fromkeys(METRICS)
        for name in METRICS:
            if windows[0][name] is not None:
                values = np.array([scores[name] for scores in windows.values()])
                metrics[name] = values.min() if name in MULTIPLIERS else values.mean()
        metrics["ep"] = np.array(environment.progress)
        metrics["tlc"] = np.array(0.0) if self._red_light_violation_count else None
        collision_steps = [
            start + round(time / STEP_S)
            for start, scores in windows.items()
            if (time := scores["collision_time"]) is not None
        ]
        off_road_steps = [start for start, scores in windows.items() if scores["dac"] != 1]
        impact_steps = [step for step, ids in enumerate(self._contact_ids) if ids and environment.forbids_contact]
        fault_steps = collision_steps + off_road_steps + impact_steps
        return EpisodeResult(
            reached_goal=environment.has_reached_goal,
            # One collision can span two windows.
            at_fault_collisions=len({frozenset(self._contact_ids[step]) for step in collision_steps}),
            off_road=bool(off_road_steps),
            red_lights=int(self._red_light_violation_count),
            stop_signs=int(self._stop_sign_violation_count),
            contacts=len(set().union(*self._contact_ids)),
            vulnerable_contacts=len(self._vulnerable_contact_ids),
            needless_brakes=sum(not self._has_hazard(step) for step in _find_hard_braking_steps(states)),
            progress=environment.progress,
            score=float(aggregate_metrics(metrics, environment.settings.pdm)),
            metrics={name: None if value is None else float(value) for name, value in metrics.items()},
            two_frame_comfort=_compute_two_frame_comfort(self.trajectories),
            distance=float(np.hypot(*np.diff(states[:, :2], axis=0).T).sum()),
            duration=round(environment.time, 1),
            goal_error=float(np.hypot(*(environment.state[:2] - environment.destination[:2]))),
            first_fault=round(min(fault_steps) * STEP_S, 1) if fault_steps else None,
            impact_speed=float(states[impact_steps[0], SPEED]) if impact_steps else None,
        )

    def _score_window(self, start_step: int) -> dict[str, float | None]:
        """Return the PDM subscores of the 4 s from `start_step`. A shorter episode is padded with its last state."""
        steps = np.minimum(start_step + np.arange(STATE_COUNT), len(self.states) - 1)
        states, environment = np.array([self.states[step] for step in steps]), self.environment
        objects_by_step = [self.objects[step].select_within(self.states[step], SCORING_RANGE_M) for step in steps]
        past_offsets = HISTORY_STEP_OFFSETS[(start_step > 0) & (start_step + HISTORY_STEP_OFFSETS >= 0)]
        world = World(
            ego=states[0],
            obstacles=_create_tracks(objects_by_step),
            road=environment.road,
            centerline=environment.route.interpolate_poses(environment.route.arc_lengths),
            past_times=past_offsets * STEP_S,
            past_states=np.reshape([self.states[step] for step in start_step + past_offsets], (-1, states.shape[1])),
        )
        return score_states(states[None], world, environment.settings).of(0)

    def _has_hazard(self, step: int) -> bool:
        """Return whether not braking at `step` would have led to an object or a red light within HAZARD_HORIZON_S.

        Each object is tested at both its actual and its predicted constant-velocity poses. Objects that follow the ego
        are ignored, because braking does not avoid them.
        """
        state, objects = self.states[step], self.objects[step]
        x, y = to_local_frame(objects.pose[:, :2], state).T
        is_following = (x < 0) & (np.abs(y) < self.environment.settings.vehicle.width)
        predicted = Obstacles.forecast(objects.select(~is_following))
        ego_footprints = self._extrapolate_ego_footprints(state)
        for offset, ego_footprint in enumerate(ego_footprints):
            actual = self.objects[min(step + offset, len(self.objects) - 1)]
            actual = actual.select(~np.isin(actual.id, objects.id[is_following]))
            actual_corners = compute_box_corners(actual.pose, actual.size)
            predicted_corners = compute_box_corners(predicted.pose[:, offset], predicted.size)
            footprints = shapely.polygons(np.concatenate([actual_corners, predicted_corners]))
            if shapely.dwithin(ego_footprint, footprints, HAZARD_DISTANCE_M).any():
                return True
        return any(self._is_red_light_ahead[step : step + len(ego_footprints)])

    def _extrapolate_ego_footprints(self, state: Floats) -> list[shapely.Polygon]:
        """Return a footprint per step until HAZARD_HORIZON_S, at the speed and the lateral route offset of `state`."""
        route, vehicle = self.environment.route, self.environment.settings.vehicle
        ego_arc, times = route.project_point(state, state[HEADING]), STATE_TIMES_S[STATE_TIMES_S <= HAZARD_HORIZON_S]
        x, y, heading = route.interpolate_poses(ego_arc + state[SPEED] * times).T
        lateral_offset = to_local_frame(state[:2], route.interpolate_poses(ego_arc))[1]
        poses = np.c_[x - lateral_offset * np.sin(heading), y + lateral_offset * np.cos(heading), heading]
        corners = compute_box_corners(advance_poses(poses, vehicle.center), np.array([vehicle.length, vehicle.width]))
        return list(shapely.polygons(corners))


def _compute_two_frame_comfort(trajectories: list[Trajectory | None]) -> float:
    results = [
        compute_extended_comfort(current.states[None], previous.states, (current.stamp_ns - previous.stamp_ns) * 1e-9)
        for previous, current in pairwise(trajectories)
        if previous and current and previous is not current
    ]
    return float(np.mean([result[0] for result in results if result is not None] or 0.0))


def _find_hard_braking_steps(states: Floats) -> list[int]:
    """Return, for each hard braking event in `states` (N, 11), the step BRAKING_LEAD_STEPS before its start."""
    braking_steps = np.flatnonzero(states[:, ACCELERATION] < -HARD_BRAKING_DECELERATION_MPS2)
    is_event_start = np.diff(braking_steps, prepend=-np.inf) > MAX_BRAKING_PAUSE_S / STEP_S
    return np.maximum(braking_steps[is_event_start] - BRAKING_LEAD_STEPS, 0).tolist()


def _create_tracks(objects_by_step: list[Boxes]) -> Obstacles:
    """Group the boxes of STATE_COUNT steps into one track per object ID."""
    boxes = Boxes.concatenate(*objects_by_step)
    ids, first_indices, track_indices = np.unique(boxes.id, return_index=True, return_inverse=True)
    steps = np.repeat(np.arange(STATE_COUNT), [len(objects.id) for objects in objects_by_step])
    shape = len(ids), STATE_COUNT
    poses, velocities, is_valid = np.zeros((*shape, 3)), np.zeros((*shape, 2)), np.zeros(shape, bool)
    poses[track_indices, steps] = boxes.pose
    velocities[track_indices, steps] = boxes.velocity
    is_valid[track_indices, steps] = True
    return Obstacles(ids, boxes.kind[first_indices], boxes.size[first_indices, :2], poses, velocities, is_valid)
