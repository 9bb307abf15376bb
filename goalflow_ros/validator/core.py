"""The validator's cycle: from a sweep and another planner's trajectory to that trajectory or a controlled stop."""

import time
from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_TIMES_S, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.trajectory import UpstreamTrajectory
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.planning.stop_hysteresis import StopHysteresis
from goalflow_ros.planning.types import Plan, PlannerDebugInfo, TrajectorySource
from goalflow_ros.planning.warmup import add_ego_history, create_warmup_frames
from goalflow_ros.safety.stop import gentlest_stop
from goalflow_ros.scene import World
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE
from goalflow_ros.validator.passing_deferral import PassingDeferral
from goalflow_ros.validator.resampling import UnfollowableTrajectoryError, resample_trajectory
from goalflow_ros.validator.trajectory_check import check_trajectory
from goalflow_ros.world.builder import WorldBuilder

MIN_BRAKING_TIME_S: Final = 1.0  # a lower nominal speed within this time is treated as due only then


class TrajectoryValidator:
    """Implements `PlannerInterface`. Frames must be in time order, and calls must not overlap.

    A plan with the source UPSTREAM accepts the trajectory, and holds the predicted motion along it. Any other plan
    is a controlled stop.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.model_info: dict[str, str] = {}
        self._trajectory: UpstreamTrajectory | None = None
        self._input_error = "no trajectory yet"
        self._scene: tuple[Frame, World] | None = None
        self._last_accepted: Floats | None = None  # (41, 11) odometry frame; stops follow its path
        self.reset()

    def set_trajectory(self, trajectory: UpstreamTrajectory) -> None:
        """Set the trajectory to validate, in the odometry frame."""
        self._trajectory = trajectory

    def set_input_error(self, reason: str) -> None:
        """Discard the trajectory, so that each plan is a stop with `reason` until another one is set."""
        self._trajectory, self._input_error = None, reason

    def compute_plan(self, frame: Frame) -> Plan:
        """Update the world from `frame`, and validate the trajectory. Raises `SensorFault` for an unusable cloud."""
        start_time_s, session_id, self._scene = time.perf_counter(), self._world_builder.session_id, None
        frame.check_arrays()
        self._scene = frame, self._world_builder.update(frame)
        if self._world_builder.session_id != session_id:
            # After a pose jump, both are displaced from the road.
            self._last_accepted, self._passing_deferral = None, PassingDeferral()
        world_ms = (time.perf_counter() - start_time_s) * 1e3
        plan = self.revalidate_trajectory()
        return replace(plan, timings_ms={"world": world_ms, **plan.timings_ms})

    def revalidate_trajectory(self) -> Plan:
        """Validate the trajectory against the world of the last `compute_plan`, which must have succeeded."""
        assert self._scene, "compute_plan must precede revalidate_trajectory"
        start_time_s = time.perf_counter()
        plan = self._validate_trajectory(*self._scene)
        return replace(plan, timings_ms={"check": (time.perf_counter() - start_time_s) * 1e3})

    def reset(self) -> None:
        """Discard all state from earlier cycles. The trajectory is an input, so it is kept."""
        self._world_builder, self._stop_hysteresis = (
            WorldBuilder(self.settings, limits_passing_speed=False),
            StopHysteresis(),
        )
        self._passing_deferral = PassingDeferral()
        self._scene = self._last_accepted = None

    def update_settings(self, settings: Settings) -> None:
        self._world_builder.update_settings(settings)
        self.settings = settings

    def warm_up(self) -> None:
        """Compile or load every kernel, so that no real cycle does."""
        validator = TrajectoryValidator(self.settings)
        for frame in create_warmup_frames():
            poses = advance_poses(np.tile(frame.state, (len(STATE_TIMES_S), 1)), frame.state[SPEED] * STATE_TIMES_S)
            trajectory = UpstreamTrajectory(frame.stamp_ns, poses, np.ones_like(poses) * [1, 0, 0], STATE_TIMES_S)
            validator.set_trajectory(trajectory)
            debug_info = validator.compute_plan(frame).debug_info
        assert debug_info is not None
        validator._validate_trajectory(frame, add_ego_history(debug_info.world))

    def _validate_trajectory(self, frame: Frame, world: World) -> Plan:
        if self._trajectory is None:
            return self._build_fault_stop(frame, world, self._input_error)
        try:
            resampled = resample_trajectory(self._trajectory, frame.state, frame.stamp_ns, self.settings)
        except UnfollowableTrajectoryError as error:
            return replace(self._build_fault_stop(frame, world, str(error)), rejection_counts={error.cause: 1})

        can_defer = self._passing_deferral.can_defer(frame, self.settings)
        checked_world = self._passing_deferral.restore_person(frame, world)
        verdict = check_trajectory(resampled, frame.state, checked_world, self.settings, can_defer)
        violation = verdict.violation
        self._passing_deferral.record_cycle(frame, world, verdict.deferred_pass, violation)
        if stop_reason := self._update_stop_reason(str(violation or ""), frame.stamp_ns):
            # The upstream planner may be braking for something that the world lacks, such as a red light.
            deceleration = _compute_required_deceleration(resampled.nominal, float(frame.state[SPEED]))
            plan = self._build_stop(frame, world, stop_reason, deceleration)
        else:
            self._last_accepted = to_parent_frame(verdict.states, frame.state)
            plan = Plan(Trajectory(frame.stamp_ns, self._last_accepted), TrajectorySource.UPSTREAM)
        return replace(
            plan,
            scores=verdict.scores,
            rejection_counts={violation.cause: 1} if violation else {},
            debug_info=_create_debug_info(world, verdict.states, violation is None),
        )

    def _update_stop_reason(self, failure: str, stamp_ns: int) -> str:
        """Return the reason to stop, or "". `failure` is why this cycle has no valid trajectory, or ""."""
        held_reason = self._stop_hysteresis.update(failure, stamp_ns)
        return held_reason if self.settings.validator.hold_stop else failure

    def _build_fault_stop(self, frame: Frame, world: World, reason: str) -> Plan:
        """Return a stop with at least the watchdog's deceleration, because the upstream planner's intent is unknown."""
        deceleration = self.settings.supervision.deceleration
        if self._last_accepted is not None:
            deceleration = max(deceleration, -float(self._last_accepted[:, ACCELERATION].min()))
        plan = self._build_stop(frame, world, self._update_stop_reason(reason, frame.stamp_ns), deceleration)
        states = to_local_frame(plan.trajectory.states, frame.state)
        return replace(plan, debug_info=_create_debug_info(world, states, False))

    def _build_stop(self, frame: Frame, world: World, reason: str, min_deceleration: float) -> Plan:
        gate, vehicle = self.settings.gate, self.settings.vehicle
        min_deceleration = max(min_deceleration, self._passing_deferral.compute_min_deceleration(frame, self.settings))
        min_deceleration = min(max(min_deceleration, gate.comfortable_deceleration), vehicle.max_deceleration)
        gate = gate.model_copy(update={"comfortable_deceleration": min_deceleration})
        path = None if self._last_accepted is None else to_local_frame(self._last_accepted, frame.state)
        states = gentlest_stop(world, path, self.settings.model_copy(update={"gate": gate}))
        return Plan(Trajectory(frame.stamp_ns, to_parent_frame(states, frame.state)), TrajectorySource.STOP, reason)


def _compute_required_deceleration(nominal: Floats, ego_speed: float) -> float:
    """Return the constant deceleration in m/s^2 from `ego_speed` that stays below the speeds of `nominal` (41, 11)."""
    min_distances = np.maximum((abs(ego_speed) + nominal[:, SPEED]) / 2 * MIN_BRAKING_TIME_S, 1e-3)
    distances = np.maximum(compute_arc_lengths(nominal), min_distances)
    return float(((ego_speed**2 - nominal[:, SPEED] ** 2) / (2 * distances)).max())


def _create_debug_info(world: World, states: Floats, is_valid: bool) -> PlannerDebugInfo:
    """Describe `states` (41, 11), axle frame, as the only candidate. Their last position is the goal point."""
    endpoint, length = states[-1, :2], float(compute_arc_lengths(states)[-1])
    return PlannerDebugInfo(
        world=world,
        navigation_target=NavigationTarget(DrivingCommand.STRAIGHT, endpoint, length, np.inf, endpoint),
        vocabulary=np.zeros((0, 2)),
        goal_scores=np.zeros(0),
        goal_point=endpoint,
        candidates=states[None, STEPS_PER_POSE::STEPS_PER_POSE, :SPEED],
        rollouts=states[None],
        safe=np.array([is_valid]),
    )
