"""The planning cycle: from one frame to a validated trajectory or a controlled stop."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.config.goal import GoalSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.model.auxiliary_detections import merge_auxiliary_detections
from goalflow_ros.model.camera_rig import RigSummary
from goalflow_ros.planning.candidate_validator import CandidateValidator
from goalflow_ros.planning.constraints.providers import ConstraintProvider, PlanningConstraints, merge_constraints
from goalflow_ros.planning.fallbacks import SelectionContext
from goalflow_ros.planning.generator import CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.planner_state import CameraRigMonitor, PlannerState, WorldSource
from goalflow_ros.planning.router import Router, Routing
from goalflow_ros.planning.routing.lane_route import LaneRouteProvider, LaneSource
from goalflow_ros.planning.selector import SelectionResult, select_trajectory
from goalflow_ros.planning.types import Plan, PlannerDebugInfo, TrajectorySource
from goalflow_ros.planning.warmup import add_ego_history, create_warmup_frames
from goalflow_ros.safety.stop import gentlest_stop
from goalflow_ros.scene import World
from goalflow_ros.world.builder import WorldBuilder


@dataclass(frozen=True)
class PlannerComponents:
    """The injected parts of a planner. `planning.factory` assembles them."""

    generator: TrajectoryGenerator
    validator: CandidateValidator
    constraint_provider_factories: Sequence[Callable[[], ConstraintProvider]]
    lane_detector: LaneSource | None = None
    trained_rig: RigSummary | None = None  # the cameras that the generator was trained on
    model_info: Mapping[str, str] = field(default_factory=dict)  # for diagnostics
    world_builder_factory: Callable[[Settings], WorldSource] = WorldBuilder
    shifts_path: bool = False  # the generator follows the reference path, so shifting that passes a blockage


class Planner:
    """Plans one cycle per frame. Frames must be in time order, and calls must not overlap."""

    def __init__(self, settings: Settings, components: PlannerComponents) -> None:
        self.settings = settings
        self._components = components
        self.reset()

    def compute_plan(self, frame: Frame) -> Plan:
        """Return the plan for `frame`. Raises `SensorFault` if its point cloud is unusable."""
        settings, state, timer = self.settings, self._state, _StageTimer()
        generator, validator = self._components.generator, self._components.validator

        # Perception and prediction.
        frame.check_arrays()
        state.rig_monitor.check_cameras(frame.cameras)
        route_status = state.router.track_route(frame, settings)
        frame = replace(frame, route=route_status.local_route)
        world = state.world_builder.update(frame)
        state.history.set_session(state.world_builder.session_id)
        timer.end_stage("world")

        # Reference path, constraints and candidates (M1, M0).
        routing = state.router.compute_routing(frame, world, route_status, state.world_builder.session_id, settings)
        constraints = self._compute_constraints(routing, frame.stamp_ns)
        generator_world = constraints.apply_target_speed(routing.world)
        candidate_set = generator.generate_candidates(routing.frame, generator_world, routing.navigation_target)
        world = merge_auxiliary_detections(world, frame, candidate_set.auxiliary_detections, settings)
        world = constraints.apply_stop_point(world)
        timer.end_stage("model")

        # Validation and selection (M3), or a controlled stop.
        context = SelectionContext(world, settings, *state.history.get_previous_rollouts(frame))
        selection = select_trajectory(candidate_set, generator, validator, context)
        failure = f"no safe plan: {selection.rejection_reason}" if selection.selected is None else ""
        stop_reason = routing.stop_reason or state.stop_hysteresis.update(failure, frame.stamp_ns)
        plan = self._commit_stop(frame, world, stop_reason) if stop_reason else self._commit_selection(frame, selection)
        timer.end_stage("check")

        return replace(
            plan,
            reason="; ".join(filter(None, [plan.reason, routing.warning])),
            arrived=routing.has_arrived,
            speed_limit=constraints.target_speed,
            rejection_counts=selection.count_rejections(),
            timings_ms=timer.timings_ms,
            debug_info=_create_debug_info(world, routing, candidate_set, selection),
        )

    def reset(self) -> None:
        """Discard all state from earlier cycles, for example after a time jump."""
        components = self._components
        self._state = PlannerState(
            rig_monitor=CameraRigMonitor(components.trained_rig),
            world_builder=components.world_builder_factory(self.settings),
            router=Router(LaneRouteProvider(components.lane_detector), components.shifts_path),
            constraint_providers=[create_provider() for create_provider in components.constraint_provider_factories],
        )

    def update_settings(self, settings: Settings) -> None:
        """Apply `settings` from the next cycle on. The read-only settings, such as the model, must be unchanged."""
        self._components.generator.update_settings(settings)
        self._state.world_builder.update_settings(settings)
        self.settings = settings

    def warm_up(self) -> float:
        """Compile or load every kernel and model stage, then reset. Return the model's time per cycle in s."""
        settings = self.settings
        # The default goal settings enable every stage, which a parameter change may require later.
        self.settings = settings.model_copy(update={"goal": GoalSettings()})
        try:
            plans = [self.compute_plan(frame) for frame in create_warmup_frames()]
        finally:
            self.settings = settings
            self.reset()
        debug_info = plans[-1].debug_info
        assert debug_info is not None
        world = add_ego_history(debug_info.world)
        self._components.validator.validate_candidates(debug_info.candidates[:1], world, settings, None)
        return plans[-1].timings_ms["model"] / 1e3

    @property
    def model_info(self) -> dict[str, str]:
        """The model's name, device, precision and camera warning. Another thread may read it during a cycle."""
        return {**self._components.model_info, **self._state.rig_monitor.diagnostics}

    def _compute_constraints(self, routing: Routing, stamp_ns: int) -> PlanningConstraints:
        return merge_constraints(
            provider.compute_constraints(routing.world, routing.navigation_target, stamp_ns, self.settings)
            for provider in self._state.constraint_providers
        )

    def _commit_selection(self, frame: Frame, selection: SelectionResult) -> Plan:
        """Add the selected trajectory to the history, and return it as a plan."""
        selected = selection.selected
        assert selected is not None
        trajectory = Trajectory(frame.stamp_ns, to_parent_frame(selected.states, frame.state))
        self._state.history.add_trajectory(trajectory, selected.source)
        reason = selection.rejection_reason or (selected.retiming_cause and f"retimed for {selected.retiming_cause}")
        return Plan(trajectory, selected.reported_source, reason, scores=selected.scores)

    def _commit_stop(self, frame: Frame, world: World, reason: str) -> Plan:
        """Add a controlled stop to the history, and return it as a plan."""
        states = gentlest_stop(world, self._state.history.get_stop_path(frame), self.settings)
        trajectory = Trajectory(frame.stamp_ns, to_parent_frame(states, frame.state))
        self._state.history.add_trajectory(trajectory, TrajectorySource.STOP)
        return Plan(trajectory, TrajectorySource.STOP, reason)


class _StageTimer:
    """Measures the wall time of consecutive stages."""

    def __init__(self) -> None:
        self.timings_ms: dict[str, float] = {}
        self._start_time_s = time.perf_counter()

    def end_stage(self, name: str) -> None:
        now_s = time.perf_counter()
        self.timings_ms[name], self._start_time_s = (now_s - self._start_time_s) * 1e3, now_s


def _create_debug_info(
    world: World, routing: Routing, candidate_set: CandidateSet, selection: SelectionResult
) -> PlannerDebugInfo:
    attempts, detections = selection.attempts, candidate_set.auxiliary_detections
    return PlannerDebugInfo(
        world=world,
        navigation_target=routing.navigation_target,
        vocabulary=candidate_set.vocabulary,
        goal_scores=candidate_set.goal_scores,
        goal_point=candidate_set.goal_point,
        candidates=np.concatenate([attempt.candidates for attempt in attempts]),
        rollouts=np.concatenate([attempt.result.states for attempt in attempts]),
        safe=np.concatenate([attempt.result.safe for attempt in attempts]),
        debug_images=candidate_set.debug_images,
        detected_vehicles=detections.vehicles if detections else None,
        detected_road=detections.road if detections else None,
        detected_lane=routing.world.centerline if world.centerline is None else None,
    )
