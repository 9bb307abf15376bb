"""Settings of the map file and of its projection."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from goalflow_ros.config.base import SettingsGroup
from goalflow_ros.config.number_lists import normalize_number_list


def _normalize_origin(value: Any) -> str:
    description = "an origin is two numbers in degrees: latitude (-90 to 90) and longitude (-180 to 180)"
    return normalize_number_list(value, (90, 180), description)


class MapSettings(SettingsGroup):
    file: str = ""
    """An OpenDRIVE (`.xodr`) or Lanelet2 (`.osm`) file, in the frame `map`. It replaces the topic `map`."""
    projector: Literal["auto", "Local", "MGRS", "LocalCartesianUTM", "LocalCartesian", "TransverseMercator"] = "auto"
    """The projection of a Lanelet2 file. `auto` reads `map_projector_info.yaml` beside it, or else infers it."""
    mgrs_grid: str = Field("", pattern=r"^(\d{1,2}[C-HJ-NP-X][A-HJ-NP-Z][A-HJ-NP-V])?$")
    """The 100 km square of the projector `MGRS`, such as `54SVE`. If empty, the square of the map's center."""
    origin: Annotated[str, BeforeValidator(_normalize_origin)] = ""
    """`latitude longitude` of the origin of the frame `map` in degrees, for the last three projectors."""
    scale_factor: float = Field(0.9996, gt=0.9, lt=1.1)
    """The scale on the central meridian of the projector `TransverseMercator`."""
    require_light_states: bool = True
    """The lights of `map.file` are red while no light states are published. If false, they are ignored until then."""
