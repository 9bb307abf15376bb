"""The operating mode that the diagnostics report."""

from enum import Enum

from goalflow_ros.planning.types import Plan, TrajectorySource


class OperatingMode(str, Enum):
    WAITING = "waiting"  # nothing has been published yet
    DRIVING = "driving"
    DEGRADED = "degraded"  # the plan is validated, but it is a fallback or a noncritical input has failed
    STOPPING = "stopping"
    ARRIVED = "arrived"
    INACTIVE = "inactive"  # reported by the planner node in the lifecycle state of that name


def decide_mode(last_plan: Plan | None, has_input_error: bool = False) -> OperatingMode:
    if last_plan is None:
        return OperatingMode.WAITING
    if last_plan.arrived:
        return OperatingMode.ARRIVED
    if last_plan.source is TrajectorySource.STOP:
        return OperatingMode.STOPPING
    return OperatingMode.DRIVING if last_plan.source.is_network and not has_input_error else OperatingMode.DEGRADED
