"""Settings of the trajectory follower."""

from typing import Literal

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class FollowerSettings(SettingsGroup):
    timeout: float = Field(0.5, gt=0, le=4)
    """The follower brakes when its trajectory or its odometry is older than this, s."""
    deceleration: float = Field(4.0, gt=0, le=12)
    """Deceleration after that timeout, m/s^2."""
    lag: float = Field(0.2, ge=0, le=1)
    """Time constant with which the acceleration follows a command, s."""
    output: Literal["ackermann", "ackermann_magnitude", "carla", "carla_ackermann", "twist", "twist_stamped"] = (
        "ackermann"
    )
    """The command's topic and message type; see [the follower](ros.md#follower)."""
    lockstep: bool = False
    """For a synchronous simulator: one command per tick of `/clock`, sent once that tick's plan has arrived."""
