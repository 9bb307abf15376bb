"""Checks that this machine can run the planner on the received inputs."""

import shutil
from collections.abc import Iterator
from typing import Final

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.inputs.snapshot import Snapshot
from goalflow_ros.messages.outputs import Level, Status
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.supervision.cycle import PlanningCycle

MIN_SHARED_MEMORY_BYTES: Final = 512 << 20  # config/fastdds.xml allocates 64 MiB for each process


def check_shared_memory() -> Status:
    free_bytes = shutil.disk_usage("/dev/shm").free
    message = f"/dev/shm has {free_bytes >> 20:,} MiB free"
    if free_bytes < MIN_SHARED_MEMORY_BYTES:
        return Status("shared memory", Level.WARN, f"{message}, so images may be lost; give a container --shm-size=1g")
    return Status("shared memory", Level.OK, message)


def run_planning_check(settings: Settings, snapshots: list[Snapshot]) -> Iterator[Status]:
    """Load the model, run a cycle on each snapshot, and yield the findings of `device`, `rig` and `plan`."""
    from goalflow_ros.planning.factory import create_planner  # slow to import

    try:
        planner = create_planner(settings)
        planner.warm_up()
    except GoalflowError as error:
        yield Status("device", Level.ERROR, str(error))
        return
    yield Status("device", Level.OK, f"the model {planner.model_info['model']} runs on {planner.model_info['device']}")
    route_planner, cycle_durations_s, plan = RoutePlanner(), [], None
    for snapshot in snapshots:
        cycle = PlanningCycle(planner, route_planner, snapshot, snapshot.stamp_ns)
        cycle.run_planner()
        if (plan := cycle.plan) is None:
            yield Status("plan", Level.ERROR, str(cycle.fault))
            return
        cycle_durations_s.append(plan.timings_ms["cycle"] / 1e3)
    if plan is None:
        return
    yield _check_cycle_duration(min(cycle_durations_s), settings.supervision.timeout)
    warning = planner.model_info.get("warning")
    yield Status("rig", Level.WARN if warning else Level.OK, warning or "the cameras match the model's training rig")
    if plan.source is TrajectorySource.STOP and not plan.arrived:
        yield Status("plan", Level.WARN, f"the planner would stop here: {plan.reason}")
    else:
        yield Status("plan", Level.OK, f"the last of {len(snapshots)} test cycles has the source: {plan.source.value}")


def _check_cycle_duration(duration_s: float, timeout_s: float) -> Status:
    message = f"a cycle takes {duration_s * 1e3:.0f} ms"
    if duration_s > timeout_s:
        return Status("device", Level.ERROR, f"{message}, so the watchdog would stop the vehicle (supervision.timeout)")
    if duration_s > STEP_S:
        return Status("device", Level.WARN, f"{message}, too long for 10 Hz")
    return Status("device", Level.OK, message)
