"""Settings of the planner as a node of Autoware."""

import math

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class AutowareSettings(SettingsGroup):
    enabled: bool = False
    """Publish Autoware's outputs, and restrict the braking settings to what its trajectory follower delivers."""
    vehicle_info_file: str = ""
    """Autoware's `vehicle_info.param.yaml`. The node reads the dimensions and `vehicle.max_steering` from it."""
    max_deceleration: float = Field(4.5, gt=0, le=12)
    """Caps `vehicle.max_deceleration`. The follower's limit is 5, of which 0.5 is reserved for slopes, m/s^2."""
    max_brake_jerk: float = Field(5.0, ge=1, le=100)
    """The rate at which the follower builds up deceleration. It applies to stops and `gate.reaction_time`, m/s^3."""
    candidate_count: int = Field(4, ge=0, le=32)
    """Maximum number of candidate trajectories, including the plan. 0 omits the topic and its message package."""
    turn_signal_distance: float = Field(30.0, ge=0, le=150)
    """The turn indicator starts this far before a turn or a lane change of the route, m."""

    @property
    def brake_jerk_limit(self) -> float:
        """The jerk limit of a controlled stop, m/s^3."""
        return self.max_brake_jerk if self.enabled else math.inf
