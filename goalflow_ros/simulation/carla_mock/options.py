"""The options of `goalflow stand-in`, which are passed to the mock node as JSON."""

from pathlib import Path

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup

TICK_PERIOD_S = 0.05


class MockOptions(SettingsGroup):
    towns: list[Path] = Field(min_length=1)  # OpenDRIVE files
    objects: Path  # objects.json
    role_name: str = "ego_vehicle"
    routes: int = Field(1, ge=1, le=1000)  # per town
    seed: int = Field(0, ge=0)
    length: float = Field(300.0, ge=20, le=2000)  # minimum route length, m
    mass: float = Field(1.0, ge=0.3, le=3)  # scale factor
    drag: float = Field(1.0, ge=0, le=5)  # scale factor
    delay: float = Field(0.0, ge=0, le=1)  # command delay, s
    synchronous: bool = True
    waypoints: bool = True
    stopover: bool = False  # adds an intermediate goal
    image_width: int = Field(128, ge=16, le=4096)  # pixels
