"""A base class for decorators of a planner."""

from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.planning.types import Plan
from goalflow_ros.supervision.cycle import PlannerInterface


class PlannerWrapper:
    """Delegates `PlannerInterface` to `planner`. Override `compute_plan` to inspect or modify frames and plans."""

    def __init__(self, planner: PlannerInterface) -> None:
        self._planner = planner

    @property
    def settings(self) -> Settings:
        return self._planner.settings

    @property
    def model_info(self) -> dict[str, str]:
        return self._planner.model_info

    def compute_plan(self, frame: Frame) -> Plan:
        return self._planner.compute_plan(frame)

    def reset(self) -> None:
        self._planner.reset()

    def update_settings(self, settings: Settings) -> None:
        self._planner.update_settings(settings)
