"""Projects latitude and longitude to the map frame, with the projector types of Autoware."""

from pathlib import Path
from typing import Final

import numpy as np
import yaml
from pydantic import ValidationError

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.config.map import MapSettings

PROJECTOR_FILE_NAME: Final = "map_projector_info.yaml"
MAX_PROJECTOR_FILE_BYTES: Final = 1 << 16
MGRS_SQUARE_M: Final = 100_000
MGRS_LETTERS: Final = "ABCDEFGHJKLMNPQRSTUVWXYZ"
MGRS_ROW_COUNT: Final = 20  # the row letters repeat every 2,000 km
MAX_ORIGIN_DISTANCE_M: Final = 500_000  # of the map's center; beyond it the settings belong to another map


def resolve_projection(settings: MapSettings) -> MapSettings:
    """Return the projection of the file beside `settings.file`, unless `settings` specify one or there is none."""
    path = Path(settings.file).expanduser().parent / PROJECTOR_FILE_NAME
    if not settings.file or settings.projector != "auto" or settings.origin or settings.mgrs_grid or not path.is_file():
        return settings
    if path.stat().st_size > MAX_PROJECTOR_FILE_BYTES:
        raise GoalflowError(f"{path} is larger than {MAX_PROJECTOR_FILE_BYTES >> 10} KiB")
    try:
        values = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all scalars are strings
        projector, origin = values["projector_type"], values.get("map_origin")
        return MapSettings(
            projector="Local" if projector == "local" else projector,  # the spelling of older Autoware releases
            mgrs_grid=values.get("mgrs_grid", ""),
            origin=" ".join([origin["latitude"], origin["longitude"]]) if origin else "",
            scale_factor=values.get("scale_factor", settings.scale_factor),
        )
    except ValidationError as error:
        raise GoalflowError(f"{path}: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
    except KeyError as error:
        raise GoalflowError(f"{path} has no key {error}") from None
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise GoalflowError(f"{path} is not a valid projector file: {' '.join(str(error).split())}") from None


def project_coordinates(coordinates: Floats, settings: MapSettings) -> Floats:
    """Return points (N, 2) in m for `coordinates` (N, 3): latitude and longitude in degrees, and elevation in m."""
    center = np.median(coordinates[:, :2], axis=0)
    if settings.projector == "MGRS" or (settings.projector == "auto" and not settings.origin):
        points = _project_to_mgrs(coordinates, center, settings.mgrs_grid)
    elif settings.origin:
        points = _project_to_origin(coordinates, settings)
    else:
        raise GoalflowError(f"the projector {settings.projector} needs an origin; set map.origin")
    distance_m = np.hypot(*np.median(points, axis=0))
    if not (np.isfinite(points).all() and distance_m < MAX_ORIGIN_DISTANCE_M):
        raise GoalflowError(
            f"the map at latitude {center[0]:.4f}, longitude {center[1]:.4f} is not within "
            f"{MAX_ORIGIN_DISTANCE_M // 1000} km of the projection's origin {settings.origin or settings.mgrs_grid}"
        )
    return points


def _project_to_origin(coordinates: Floats, settings: MapSettings) -> Floats:
    latitude, longitude = map(float, settings.origin.split())
    if settings.projector == "LocalCartesian":
        operation = f"+proj=pipeline +step +proj=cart +step +proj=topocentric +lat_0={latitude} +lon_0={longitude}"
    elif settings.projector == "TransverseMercator":
        operation = f"+proj=tmerc +lon_0={longitude} +k={settings.scale_factor}"
    else:
        operation = f"+proj=utm +zone={_get_utm_zone(latitude, longitude)}"
    points = _apply_operation(operation, np.vstack([[latitude, longitude, 0.0], coordinates]))
    return points[1:] - points[0]


def _project_to_mgrs(coordinates: Floats, center: Floats, grid: str) -> Floats:
    """Return UTM coordinates relative to one square, so that a map stays continuous across the square's edge."""
    zone = int(grid[:-3]) if grid else _get_utm_zone(*center)
    if not 1 <= zone <= 60:
        raise GoalflowError(f"the MGRS grid {grid} has zone {zone}; expected 1 to 60")
    points = _apply_operation(f"+proj=utm +zone={zone}", coordinates)
    square = np.floor(np.median(points, axis=0) / MGRS_SQUARE_M)
    if grid and np.isfinite(square).all():
        column = MGRS_LETTERS.index(grid[-2]) % 8 + 1
        row = MGRS_LETTERS.index(grid[-1]) - (5 if zone % 2 == 0 else 0)
        row += MGRS_ROW_COUNT * round((square[1] - row) / MGRS_ROW_COUNT)
        square = np.array([column, row])
    return points - square * MGRS_SQUARE_M


def _get_utm_zone(latitude: float, longitude: float) -> int:
    """Return the standard zone, including the exceptions for Norway and Svalbard."""
    if 56 <= latitude < 64 and 3 <= longitude < 6:
        return 32
    if latitude >= 72 and 0 <= longitude < 42:
        return 31 + 2 * int((longitude + 3) // 12)
    return int((longitude + 180) // 6) % 60 + 1


def _apply_operation(operation: str, coordinates: Floats) -> Floats:
    from pyproj import Transformer  # imported here because most processes never project a map

    transformer = Transformer.from_pipeline(operation.replace(" ", " +ellps=WGS84 ", 1))
    latitudes, longitudes, elevations = coordinates.T
    return np.column_stack(transformer.transform(longitudes, latitudes, elevations)[:2])
