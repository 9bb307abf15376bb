"""Settings of the validator node."""

from typing import Literal

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class ValidatorSettings(SettingsGroup):
    message_type: Literal["path", "trajectory", "autoware"] = "path"
    """The type of the validator node's input and output: `Path`, `MultiDOFJointTrajectory` or Autoware's."""
    timeout: float = Field(0.5, ge=0, le=600)
    """The upstream trajectory is stale when it is older than this, s. 0 keeps it until it is replaced."""
    hold_stop: bool = False
    """After a stop, withhold valid trajectories until every cycle for 0.3 s has had one, as the planner does."""
    defer_passing_stop: bool = True
    """Stop for a close pass of a person only when full braking is about to be too late, not gently and 4 s ahead."""
    path_speed: float = Field(2.0, gt=0, le=40)
    """The controller's target speed on a `Path` without times, m/s. A higher current speed replaces it."""
