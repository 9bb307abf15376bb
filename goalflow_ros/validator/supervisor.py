"""The planner's supervisor, extended by the upstream trajectory and by an output of the same message type."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final

from goalflow_ros.autoware import trajectory as autoware_trajectory
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.inputs.decoders.primitives import matrix_to_planar_pose
from goalflow_ros.inputs.errors import InputError, InvalidMessageError
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.outputs import OUTPUT_TYPES, Status, build_path, build_trajectory
from goalflow_ros.planning.types import Plan, TrajectorySource
from goalflow_ros.supervision.cycle import CycleResult, PlanningCycle
from goalflow_ros.supervision.diagnostics import build_statuses
from goalflow_ros.supervision.faults import Fault, FaultType
from goalflow_ros.supervision.state_machine import SupervisorState
from goalflow_ros.supervision.supervisor import Supervisor
from goalflow_ros.validator.core import TrajectoryValidator
from goalflow_ros.validator.inputs import TRAJECTORY_TOPIC, ValidatorInputs
from goalflow_ros.validator.stop_truncation import truncate_stop

# By the setting `validator.message_type`.
MESSAGE_TYPES: Final = {
    "path": OUTPUT_TYPES["~/path"],
    "trajectory": OUTPUT_TYPES["~/trajectory"],
    "autoware": autoware_trajectory.TRAJECTORY_TYPE,
}
TRAJECTORY_ENCODERS: Final[dict[str, Callable[[Trajectory, BaseFrameInfo], MessageSpec]]] = {
    "path": build_path,
    "trajectory": build_trajectory,
    "autoware": autoware_trajectory.build_trajectory,
}
MIN_UPRIGHT_COSINE: Final = 0.999  # of a frame's tilt; a planar stop cannot be expressed in a frame that tilts more


@dataclass
class RevalidationCycle(PlanningCycle):
    """Validates a new trajectory against the world of the last cycle, whose `snapshot` and `frame` it has."""

    def _compute_plan(self) -> Plan:
        assert isinstance(self.planner, TrajectoryValidator)
        start_time_s = time.perf_counter()
        plan = self.planner.revalidate_trajectory()
        return replace(plan, timings_ms={**plan.timings_ms, "cycle": (time.perf_counter() - start_time_s) * 1e3})


class ValidatorSupervisor(Supervisor):
    """Runs a cycle for each sweep, and for each change of the upstream trajectory or of its health.

    Call `build_output` for each result before the next cycle begins.
    """

    inputs: ValidatorInputs

    def __init__(self, validator: TrajectoryValidator) -> None:
        super().__init__(validator, ValidatorInputs(validator.settings))
        self._validator = validator
        self._last_cycle: PlanningCycle | None = None
        # The upstream input of that cycle.
        self._cycle_message: Any = None
        self._cycle_error: InputError | None = None
        self._last_stop: Trajectory | None = None  # the last output in the odometry frame, if that was a stop

    def begin_cycle(self, now_ns: int) -> PlanningCycle | None:
        cycle = super().begin_cycle(now_ns)
        if cycle is None and not self._can_revalidate():
            return None
        message = self.inputs.trajectory_message
        error = self.inputs.get_trajectory_health(now_ns, self.settings.validator.timeout).error
        if cycle is None:
            if (message is self._cycle_message and error == self._cycle_error) or self.get_fault(now_ns):
                return None
            last = self._last_cycle
            assert last
            cycle = RevalidationCycle(self.planner, last.route_planner, last.snapshot, now_ns, frame=last.frame)
            self._running_cycle = cycle
        self._last_cycle, self._cycle_message, self._cycle_error = cycle, message, error
        self._set_validator_input(error, cycle.snapshot.stamp_ns)
        return cycle

    def build_output(self, result: CycleResult) -> Any:
        """Return the upstream message that `result` accepts, or else the `MessageSpec` of its stop.

        The stop is in the upstream trajectory's frame, unless that is unknown or tilted; then in the odometry frame.
        """
        if result.plan.source is TrajectorySource.UPSTREAM:
            self._last_stop = None
            return self._cycle_message
        stop, base_frame = result.plan.trajectory, result.base_frame
        if self._last_stop and self.inputs.is_untimed_path:
            stop = truncate_stop(stop, self._last_stop)
        self._last_stop = stop
        if frame := self.inputs.lookup_trajectory_frame(stop.stamp_ns):
            frame_id, transform = frame
            if transform[2, 2] >= MIN_UPRIGHT_COSINE:
                stop = replace(stop, states=to_local_frame(stop.states, matrix_to_planar_pose(transform)))
                base_frame = replace(base_frame, odometry_frame_id=frame_id, z=base_frame.z - transform[2, 3])
        return TRAJECTORY_ENCODERS[self.settings.validator.message_type](stop, base_frame)

    def build_diagnostics(self, now_ns: int) -> list[Status]:
        """Return the planner's statuses without `model`, and with one for the upstream trajectory."""
        self._update_clock(now_ns)
        fault, upstream = (
            self.get_fault(now_ns),
            self.inputs.get_trajectory_health(now_ns, self.settings.validator.timeout),
        )
        if upstream.error:
            last_result = self.diagnostics_state.last_result
            fault = fault or (last_result.fault if last_result else None)
            messages = [fault.message] if fault else []
            fault = Fault(FaultType.INPUT, "; ".join([*messages, f"{TRAJECTORY_TOPIC}: {upstream.error.message}"]))
        health = [*self.inputs.get_health(now_ns), upstream]
        statuses = build_statuses(self.diagnostics_state, fault, health, {}, self.settings, now_ns)
        return [status for status in statuses if status.name != "model"]

    def _can_revalidate(self) -> bool:
        """Return whether the validator is idle, and holds the world of the latest snapshot under current settings."""
        return (
            self.state is SupervisorState.NOMINAL
            and self._running_cycle is None
            and self._pending_settings is None
            and self._last_cycle is not None
            and self._last_cycle.snapshot.stamp_ns == self._last_cycle_ns
        )

    def _set_validator_input(self, error: InputError | None, stamp_ns: int) -> None:
        if error:
            self._validator.set_input_error(f"{TRAJECTORY_TOPIC}: {error.message}")
            return
        try:
            self._validator.set_trajectory(self.inputs.transform_trajectory(stamp_ns))
        except InvalidMessageError as transform_error:
            self._validator.set_input_error(str(transform_error))
