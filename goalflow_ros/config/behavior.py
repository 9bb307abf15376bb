"""Settings of the decisions at signs and junctions, and behind a blocked lane."""

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class BehaviorSettings(SettingsGroup):
    stop_duration: float = Field(1.0, ge=0.1, le=10)
    """Duration of the standstill at a stop sign, s."""
    gap_margin: float = Field(1.5, ge=0, le=10)
    """Minimum time between the ego vehicle and a vehicle with priority at their conflict point, s."""
    pass_blockages: bool = True
    """With a route and a drivable area, leave the lane to pass a stalled vehicle or road works."""
    stall_timeout: float = Field(4.0, ge=1, le=600)
    """A blockage that was never seen moving is passed after this time, s."""
    queue_timeout: float = Field(20.0, ge=1, le=600)
    """A vehicle that was seen stopping, or a row of vehicles, is passed after this time, s."""
