"""One planning cycle: decode, route, plan."""

import time
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.inputs.snapshot import Snapshot
from goalflow_ros.maps.map_input import MapInput
from goalflow_ros.messages import outputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.planning.types import Plan
from goalflow_ros.supervision.faults import Fault, FaultType


class PlannerInterface(Protocol):
    """The part of a planner that supervision uses."""

    @property
    def settings(self) -> Settings: ...
    @property
    def model_info(self) -> dict[str, str]: ...
    def compute_plan(self, frame: Frame) -> Plan: ...
    def reset(self) -> None: ...
    def update_settings(self, settings: Settings) -> None: ...


@dataclass(frozen=True)
class CycleResult:
    """The output to publish: the planner's plan, or the supervisor's stop."""

    plan: Plan
    base_frame: BaseFrameInfo
    frame: Frame | None = None  # None for a watchdog stop, or if decoding or routing failed
    fault: Fault | None = None  # set if `plan` is the supervisor's stop
    is_new_stop: bool = False  # whether this result changes the mode to STOPPING
    map_input: MapInput | None = None  # of `frame`

    @property
    def is_crash(self) -> bool:
        return self.fault is not None and self.fault.type is FaultType.PLANNER_CRASH

    def build_messages(self) -> list[tuple[str, MessageSpec]]:
        """Return (topic, message) pairs. The trajectory is first, because the follower waits for it."""
        return [
            ("~/trajectory", outputs.build_trajectory(self.plan.trajectory, self.base_frame)),
            ("~/path", outputs.build_path(self.plan.trajectory, self.base_frame)),
        ]


@dataclass
class PlanningCycle:
    """`run_planner` accesses only these fields, so another thread may receive messages meanwhile."""

    planner: PlannerInterface
    route_planner: RoutePlanner
    snapshot: Snapshot
    start_ns: int
    needs_reset: bool = False  # the planner's state does not continue to this snapshot
    pending_settings: Settings | None = None  # cleared once the planner has accepted them
    # The results of `run_planner`, which sets either `plan` or `fault`.
    frame: Frame | None = None
    plan: Plan | None = None
    fault: Fault | None = None
    error: Exception | None = None  # the cause of `fault`, if that is an exception

    @property
    def has_crashed(self) -> bool:
        return self.fault is not None and self.fault.type is FaultType.PLANNER_CRASH

    def run_planner(self) -> None:
        try:
            plan = self._compute_plan()
            if np.isfinite(plan.trajectory.states).all():
                self.plan = plan
            else:
                self.fault = Fault(FaultType.INVALID_PLAN, "the planner returned NaN")
        except Exception as error:  # every error must result in a stop
            self.fault, self.error = Fault.from_exception(error), error

    def _compute_plan(self) -> Plan:
        if self.pending_settings:
            self.planner.update_settings(self.pending_settings)
            self.pending_settings = None
        if self.needs_reset:
            self.planner.reset()
        start_time = time.perf_counter()
        frame = self.snapshot.decode_frame()
        self.frame = self.route_planner.route_frame(frame, self.snapshot.map_input, self.planner.settings)
        frame_time = time.perf_counter()
        plan = self.planner.compute_plan(self.frame)
        timings_ms = {
            "decode": (frame_time - start_time) * 1e3,  # the stage that builds the frame, so it includes map routing
            **plan.timings_ms,
            "cycle": (time.perf_counter() - start_time) * 1e3,
        }
        return replace(plan, timings_ms=timings_ms)
