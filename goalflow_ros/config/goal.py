"""Settings of the goal and of the approach to it."""

from typing import Literal

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class GoalSettings(SettingsGroup):
    mode: Literal["destination", "direct"] = "destination"
    """`destination` drives to the goal topic's pose and stops; `direct` takes it as the goal point 4 s ahead."""
    follow_lanes: bool = True
    """Without a route, follow the detected lane. If false, turn toward the goal, for areas without roads."""
    traffic_side: Literal["auto", "left", "right"] = "auto"
    """The side of the road on which that lane is searched. `auto` infers it from the lanes driven so far."""
    tolerance: float = Field(1.0, gt=0, le=20)
    """The vehicle has arrived when the destination is at most this far ahead of the rear axle, m."""
    lateral_tolerance: float = Field(3.0, gt=0, le=50)
    """Maximum distance of the destination beside or behind the rear axle at arrival, m."""
    max_detour: float = Field(20.0, gt=0, le=1000)
    """Off a route, the distance to the goal may grow by this plus one turning circle before the vehicle stops, m."""
    deceleration: float = Field(1.5, gt=0, le=5)
    """Deceleration on the approach to the destination, m/s^2."""
    passing_speed: float = Field(5.0, ge=2, le=40)
    """Urban speed limit beside an occluder, such as a parked car, m/s. Each meter of clearance adds 2 m/s."""
