"""The timed trajectory that the planner publishes and the follower tracks."""

from dataclasses import dataclass

from goalflow_ros.common.state import Floats


@dataclass(frozen=True)
class Trajectory:
    stamp_ns: int  # time of the first state
    states: Floats  # (41, 11) rear axle states in the odometry frame, 0.1 s apart
