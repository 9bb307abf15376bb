"""The text format of `/diagnostics`: formats the supervisor's state, and parses it for a live replay."""

from typing import Final

import numpy as np

from goalflow_ros.config import Settings
from goalflow_ros.inputs.errors import InputErrorType
from goalflow_ros.inputs.health import InputHealth
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.messages.outputs import Level, Status
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.supervision.faults import Fault, FaultType
from goalflow_ros.supervision.modes import OperatingMode
from goalflow_ros.supervision.statistics import CycleStatistics, DiagnosticsState, PlanSummary

INPUT_STATUS_PREFIX: Final = "input "  # followed by the topic
PLAN_COUNT_KEY_PREFIX: Final = "plans so far: "  # followed by the source
PLAN_STAMP_KEY: Final = "stamp of the last plan (ns)"
OVERLOAD_WARNING_DURATION_NS: Final = NS_PER_S  # after a skipped cloud


def build_statuses(
    state: DiagnosticsState,
    active_fault: Fault | None,
    health: list[InputHealth],
    model_info: dict[str, str],
    settings: Settings,
    now_ns: int,
) -> list[Status]:
    """Return the statuses `state`, `input TOPIC` for each of `health`, `timing`, `safety` and `model`."""
    model_warning = model_info.get("warning", "")
    return [
        _build_state_status(state, active_fault, health, settings, now_ns),
        *map(_build_input_status, health),
        _build_timing_status(state, settings, now_ns),
        _build_safety_status(state),
        Status("model", Level.WARN if model_warning else Level.OK, model_warning or "loaded", dict(model_info)),
    ]


def parse_statistics(statuses: list[Status]) -> CycleStatistics:
    """Recover the statistics from the result of `build_statuses`. The cycle time is rounded to 0.1 ms."""
    by_name = {status.name: status for status in statuses}
    state, timing, safety = (by_name[name].values for name in ("state", "timing", "safety"))
    last_plan = None
    if state[PLAN_STAMP_KEY]:
        cycle_ms = float(timing["cycle (ms)"]) if "cycle (ms)" in timing else None
        last_plan = PlanSummary(
            int(state[PLAN_STAMP_KEY]), TrajectorySource(safety["source"]), safety["reason"], cycle_ms
        )
    return CycleStatistics(
        mode=OperatingMode(state["mode"]),
        cycle_count=int(timing["cycles"]),
        plan_count=int(state["plans"]),
        stop_count=int(state["stops"]),
        last_plan=last_plan,
        input_errors=[
            (status.name.removeprefix(INPUT_STATUS_PREFIX), status.message)
            for status in statuses
            if status.name.startswith(INPUT_STATUS_PREFIX) and status.level > Level.OK
        ],
        model_warning=by_name["model"].message if by_name["model"].level > Level.OK else "",
    )


def _build_state_status(
    state: DiagnosticsState, active_fault: Fault | None, health: list[InputHealth], settings: Settings, now_ns: int
) -> Status:
    mode, plan = state.get_mode(health), state.last_plan
    fault = active_fault or (state.last_result.fault if state.last_result else None)
    standstill_s = state.get_standstill_duration_s(now_ns)
    is_stuck = standstill_s > settings.supervision.stuck_time
    sensor_warning = plan.debug_info.world.sensor_warning if plan and plan.debug_info else ""
    details = [
        "stuck short of the destination" if is_stuck else "",
        fault.message if fault else plan.reason if plan else "",
        *(f"{entry.topic}: {entry.error.message}" for entry in health if entry.error and not entry.is_critical),
        sensor_warning,
    ]
    error_types = {entry.error.type for entry in health if entry.error and entry.is_critical}
    if fault and plan and not (fault.type is FaultType.INPUT and error_types == {InputErrorType.ENDED}):
        level = Level.ERROR
    elif mode in (OperatingMode.DRIVING, OperatingMode.ARRIVED) and not (is_stuck or sensor_warning):
        level = Level.OK
    else:
        level = Level.WARN
    values = {
        "mode": mode.value,
        "standing for (s)": f"{standstill_s:.1f}",
        "plans": str(state.source_counts.total()),
        PLAN_STAMP_KEY: str(plan.trajectory.stamp_ns) if plan else "",
        "stops": str(state.stop_count),
        "time jumps": str(state.time_jump_count),
    }
    return Status("state", level, ": ".join(filter(None, [mode.value, "; ".join(filter(None, details))])), values)


def _build_input_status(health: InputHealth) -> Status:
    values = {}
    if health.rate_hz is not None:
        values["rate (Hz)"] = f"{health.rate_hz:.1f}"
    if health.age_s is not None:
        values["age (s)"] = f"{health.age_s:.3f}"
    values |= {
        "received": str(health.received_count),
        "lost": str(health.lost_count),
        "rejected": str(health.rejected_count),
    }
    name = INPUT_STATUS_PREFIX + health.topic
    if health.error is None:
        return Status(name, Level.OK, "ok", values)
    is_fault = health.is_critical and health.error.type is not InputErrorType.ENDED
    return Status(name, Level.ERROR if is_fault else Level.WARN, health.error.message, values)


def _build_timing_status(state: DiagnosticsState, settings: Settings, now_ns: int) -> Status:
    values = {"cycles": str(state.cycle_count), "skipped frames": str(state.skipped_count)}
    if not state.last_plan or not state.recent_cycle_ms:
        return Status("timing", Level.OK, "no cycle yet", values)
    p50_ms, p99_ms = np.percentile(state.recent_cycle_ms, [50, 99])
    values |= {f"{stage} (ms)": f"{duration_ms:.1f}" for stage, duration_ms in state.last_plan.timings_ms.items()}
    values |= {"cycle p50 (ms)": f"{p50_ms:.1f}", "cycle p99 (ms)": f"{p99_ms:.1f}"}
    values["age of the plan when published (s)"] = f"{state.plan_age_s:.3f}"
    warnings = []
    if state.skipped_count and 0 <= now_ns - state.last_skip_ns <= OVERLOAD_WARNING_DURATION_NS:
        warnings.append("overloaded: older frames are skipped")
    if state.plan_age_s > settings.follower.timeout / 2:
        warnings.append("plans come late")
    message = "; ".join([f"{p50_ms:.0f} ms a cycle", *warnings])
    return Status("timing", Level.WARN if warnings else Level.OK, message, values)


def _build_safety_status(state: DiagnosticsState) -> Status:
    plan = state.last_plan
    if plan is None:
        return Status("safety", Level.OK, "no plan yet")
    values = {"source": plan.source.value, "reason": plan.reason}
    if plan.speed_limit is not None:
        values["speed limit shown (m/s)"] = f"{plan.speed_limit:.1f}"
    for name, score in plan.scores.items():
        placeholder = "never" if name.endswith("_time") else "not evaluated"
        values[name] = placeholder if score is None else f"{score:.3f}"
    values |= {f"vetoes: {violation}": str(count) for violation, count in plan.rejection_counts.items()}
    values |= {PLAN_COUNT_KEY_PREFIX + source: str(count) for source, count in state.source_counts.items()}
    level = Level.OK if plan.source is not TrajectorySource.STOP or plan.arrived else Level.WARN
    return Status("safety", level, f"{plan.source.value}, {sum(plan.rejection_counts.values())} vetoes", values)
