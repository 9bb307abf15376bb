"""Loads a map from text or from a file. The root element determines the format."""

import json
from pathlib import Path
from typing import Final

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.map import MapSettings
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.lanelet2.reader import read_lanelet2
from goalflow_ros.maps.lanes import Lanes, RoadSurfaces
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.maps.opendrive.reader import read_opendrive
from goalflow_ros.maps.xml_document import parse_xml

MAX_MAP_BYTES: Final = 128 << 20


def load_map(text: str, settings: MapSettings | None = None) -> tuple[Lanes, RoadSurfaces]:
    """Parse OpenDRIVE, or Lanelet2 with the projection of `settings`. Raises `GoalflowError`."""
    _check_size(len(text))
    root = parse_xml(text)
    if root.tag == "OpenDRIVE":
        return read_opendrive(root)
    if root.tag == "osm":
        return read_lanelet2(root, settings or MapSettings())
    raise GoalflowError(f"the map's root element is <{root.tag}>; expected <OpenDRIVE> or Lanelet2's <osm>")


def load_hd_map(settings: MapSettings) -> HdMap:
    """Parse the file `settings.file`. Raises `GoalflowError`, whose message names the file."""
    path = Path(settings.file).expanduser()
    try:
        if not path.is_file():
            raise GoalflowError("the map file does not exist" if not path.exists() else "it is not a regular file")
        _check_size(path.stat().st_size)
        data = path.read_bytes()
        # Editors change the encoding without updating the XML declaration. Only names can contain non-ASCII text.
        lanes, surfaces = load_map(data.decode(json.detect_encoding(data), errors="replace"), settings)
        return HdMap(LaneGraph(lanes), surfaces)
    except (GoalflowError, OSError) as error:
        raise GoalflowError(f"{path}: {error}") from None


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_MAP_BYTES:
        raise GoalflowError(f"the map is larger than {MAX_MAP_BYTES >> 20} MiB")
