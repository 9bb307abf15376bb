"""Numeric statistics of the published results. `diagnostics` formats them."""

from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import Final

from goalflow_ros.common.state import SPEED
from goalflow_ros.inputs.health import InputHealth
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.planning.types import Plan, TrajectorySource
from goalflow_ros.supervision.cycle import CycleResult
from goalflow_ros.supervision.modes import OperatingMode, decide_mode
from goalflow_ros.vehicle.braking import STANDSTILL_SPEED_MPS

TIMING_WINDOW_SIZE: Final = 200  # cycles from which the percentiles are computed


@dataclass(frozen=True)
class PlanSummary:
    stamp_ns: int
    source: TrajectorySource
    reason: str
    cycle_ms: float | None  # None for a stop of the supervisor


@dataclass(frozen=True)
class CycleStatistics:
    """The supervisor's state at one time, as far as a replay reports it."""

    mode: OperatingMode
    cycle_count: int
    plan_count: int  # published plans, including the supervisor's stops
    stop_count: int
    last_plan: PlanSummary | None
    input_errors: list[tuple[str, str]]  # topic and message
    model_warning: str


class DiagnosticsState:
    """Accumulates the supervisor's results."""

    def __init__(self) -> None:
        self.last_result: CycleResult | None = None
        self.source_counts: Counter[str] = Counter()  # published plans, by the value of their source
        self.cycle_count = 0
        self.stop_count = 0  # changes to the mode STOPPING
        self.time_jump_count = 0
        self.skipped_count = 0  # clouds
        self.last_skip_ns = 0
        self.recent_cycle_ms: deque[float] = deque(maxlen=TIMING_WINDOW_SIZE)
        self.plan_age_s = 0.0  # of the last plan, when it was published
        self._standstill_start_ns: int | None = None

    @property
    def last_plan(self) -> Plan | None:
        return self.last_result.plan if self.last_result else None

    def record_result(self, result: CycleResult, now_ns: int) -> CycleResult:
        """Count `result`, and return it with `is_new_stop` set."""
        plan = result.plan
        was_stopping = decide_mode(self.last_plan) is OperatingMode.STOPPING
        result = replace(result, is_new_stop=decide_mode(plan) is OperatingMode.STOPPING and not was_stopping)
        self.stop_count += result.is_new_stop
        self.source_counts[plan.source.value] += 1
        if plan.timings_ms:
            self.recent_cycle_ms.append(plan.timings_ms["cycle"])
        self.plan_age_s = (now_ns - plan.trajectory.stamp_ns) / NS_PER_S
        if plan.arrived or result.fault or abs(plan.trajectory.states[0, SPEED]) >= STANDSTILL_SPEED_MPS:
            self._standstill_start_ns = None
        elif self._standstill_start_ns is None:
            self._standstill_start_ns = now_ns
        self.last_result = result
        return result

    def update_skipped_count(self, skipped_count: int, now_ns: int) -> None:
        if skipped_count > self.skipped_count:
            self.skipped_count, self.last_skip_ns = skipped_count, now_ns

    def get_standstill_duration_s(self, now_ns: int) -> float:
        """Return for how long the vehicle has been at standstill without a fault and before its destination."""
        return 0.0 if self._standstill_start_ns is None else (now_ns - self._standstill_start_ns) / NS_PER_S

    def get_mode(self, health: list[InputHealth]) -> OperatingMode:
        return decide_mode(self.last_plan, any(entry.error for entry in health))

    def get_statistics(self, health: list[InputHealth], model_warning: str) -> CycleStatistics:
        plan, plan_summary = self.last_plan, None
        if plan:
            plan_summary = PlanSummary(plan.trajectory.stamp_ns, plan.source, plan.reason, plan.timings_ms.get("cycle"))
        return CycleStatistics(
            mode=self.get_mode(health),
            cycle_count=self.cycle_count,
            plan_count=self.source_counts.total(),
            stop_count=self.stop_count,
            last_plan=plan_summary,
            input_errors=[(entry.topic, entry.error.message) for entry in health if entry.error],
            model_warning=model_warning,
        )
