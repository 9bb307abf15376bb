"""Faults: the reasons for which the supervisor, not the planner, stops the vehicle."""

from dataclasses import dataclass
from enum import Enum, auto

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.maps.lane_graph import NoRouteError


class FaultType(Enum):
    INPUT = auto()  # a critical input is missing, stale, frozen or invalid
    NO_ROUTE = auto()  # the map has no route to the goal
    PLANNER_ERROR = auto()  # the cycle raised another `GoalflowError`, such as `SensorFault`
    PLANNER_CRASH = auto()  # the cycle raised an unexpected exception
    INVALID_PLAN = auto()  # the trajectory is not finite
    CYCLE_TIMEOUT = auto()  # the cycle exceeds `supervision.timeout`
    TIME_JUMP = auto()  # the clock jumped back
    STOP_REQUEST = auto()  # the caller requested a stop


@dataclass(frozen=True)
class Fault:
    type: FaultType
    message: str  # for display only

    def __str__(self) -> str:
        return self.message

    @classmethod
    def from_exception(cls, error: Exception) -> "Fault":
        if isinstance(error, InvalidMessageError):
            return cls(FaultType.INPUT, str(error))
        if isinstance(error, NoRouteError):
            return cls(FaultType.NO_ROUTE, str(error))
        if isinstance(error, GoalflowError):
            return cls(FaultType.PLANNER_ERROR, str(error))
        return cls(FaultType.PLANNER_CRASH, f"the planner raised {type(error).__name__}: {error}")
