"""Settings of the LiDAR perception."""

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class WorldSettings(SettingsGroup):
    range_ahead: float = Field(100.0, ge=20, le=200)
    """Returns farther ahead of the rear axle are ignored, m."""
    range_around: float = Field(40.0, ge=10, le=100)
    """Returns farther to either side or behind are ignored, m."""
    min_height: float = Field(0.12, ge=0.05, le=0.5)
    """Minimum obstacle height next to the ego vehicle, m. It grows by 1 cm for every 10 m of distance."""
    headroom: float = Field(0.3, ge=0, le=3)
    """Vertical clearance: returns more than this above `vehicle.height` are no obstacles, m."""
    body_margin: float = Field(0.1, ge=0, le=1)
    """Returns within this distance of the ego footprint are removed as ego returns, m."""
    memory: float = Field(-1.0, ge=-1, le=600)
    """Timeout of an occupied cell that no ray observes, s. A negative value disables the timeout."""
    min_points: int = Field(200, ge=1, le=1_000_000)
    """A cloud with fewer returns from the surroundings is a sensor fault."""
    max_clutter: float = Field(0.01, gt=0, le=1)
    """Visibility is poor, and the speed is limited, when a larger fraction of the returns is airborne noise."""
    show_grid: bool = False
    """Add the grid's occupied cells, holes and the boundary of the drivable space to `~/markers`."""
