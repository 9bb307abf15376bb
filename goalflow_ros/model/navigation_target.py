"""The navigation input that conditions a candidate generator."""

import math
from dataclasses import dataclass
from enum import IntEnum

from goalflow_ros.common.state import Floats


class DrivingCommand(IntEnum):
    """The high-level driving command. The values index the network's one-hot input."""

    LEFT = 0
    STRAIGHT = 1
    RIGHT = 2
    UNKNOWN = 3  # never produced; the released model's input has this slot


@dataclass(frozen=True)
class NavigationTarget:
    """The destination and the next stop point, as input to the generator. Axle frame; distances in m."""

    command: DrivingCommand
    destination: Floats  # (2,)
    remaining_distance: float  # arc length to the destination along the reference path
    max_goal_distance: float  # M1's goal point is replaced by `braking_goal_point` from this distance on; may be inf
    braking_goal_point: Floats  # (2,) position after 4 s on the braking profile; in direct mode, the user's goal point
    distance_to_stop: float = math.inf  # arc length to the destination or to an earlier stop point
