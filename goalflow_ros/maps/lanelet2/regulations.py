"""Converts Lanelet2 regulatory elements to speed limits, stop lines and priorities."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.maps.lanelet2.osm import OsmDocument, Relation, Way
from goalflow_ros.maps.lanes import StopLine, StopType
from goalflow_ros.maps.segments import MPS_PER_SPEED_UNIT, LaneSegment
from goalflow_ros.maps.xml_document import attach_element_to_errors, quote_value

STOP_TYPE_BY_SIGN: Final = {
    **dict.fromkeys(("stop_sign", "de206", "usR1-1"), StopType.STOP),
    **dict.fromkeys(("yield_sign", "de205", "usR1-2"), StopType.YIELD),
}
SPEED_BY_SIGN: Final = {"de274": "30", "de274_1": "30", "de310": "50"}  # km/h; others state it, as in "de274-60"
SPEED_PATTERN: Final = re.compile(r"(?:de274(?:_1)?-)?(\d{1,4}(?:\.\d*)?) *(km/h|kmh|mph|m/s|mps)?")
MIN_LINE_SEPARATION_M: Final = 0.5  # closer lines of two approaches to one lanelet are the same line
LINE_SEARCH_EXTENSION_M: Final = 5.0  # beyond the end of a lanelet


def get_regulatory_elements(lanelet: Relation, document: OsmDocument) -> list[Relation]:
    element_ids = lanelet.get_member_ids("regulatory_element", "relation")
    if missing_ids := [element_id for element_id in element_ids if element_id not in document.relations]:
        raise GoalflowError(f"regulatory element {missing_ids[0]} is not in the file")
    return [document.relations[element_id] for element_id in element_ids]


def read_speed_limit(lanelet: Relation, document: OsmDocument) -> float:
    """Return the limit in m/s of a `speed_limit` element, or else of the lanelet's tag, or NaN."""
    for element in get_regulatory_elements(lanelet, document):
        if element.tags.get("subtype") == "speed_limit":
            for sign in _get_sign_types(element, document):
                if (limit_mps := _parse_speed(SPEED_BY_SIGN.get(sign, sign))) is not None:
                    return limit_mps
    text = lanelet.tags.get("speed_limit") or "0"
    if (limit_mps := _parse_speed(text)) is None:
        raise GoalflowError(f"the tag 'speed_limit' is {quote_value(text)}; expected a number, in km/h or with a unit")
    return limit_mps


def find_stop_lines(relations: list[Relation], segments: list[LaneSegment], document: OsmDocument) -> list[StopLine]:
    """Return the stop lines of `segments`, whose lanelets are `relations`."""
    predecessors = defaultdict(list)
    for segment in segments:
        for successor in segment.successors:
            predecessors[successor].append(segment)
    stop_lines = []
    for index, (lanelet, segment) in enumerate(zip(relations, segments, strict=True)):
        for element in get_regulatory_elements(lanelet, document):
            with attach_element_to_errors("regulatory element", element.id):
                if (stop_type := _get_stop_type(element, lanelet, document)) is None:
                    continue
                for pose in _locate_line(document.get_member_ways(element, "ref_line"), segment, predecessors[index]):
                    width_m = segment.width[np.argmin(np.hypot(*(segment.poses[:, :2] - pose[:2]).T))]
                    stop_lines.append(StopLine(element.id, pose, float(width_m), stop_type, index))
    return stop_lines


def iterate_priorities(relations: list[Relation], document: OsmDocument) -> Iterator[tuple[int, int]]:
    """Yield the index into `relations` of a lanelet that yields, and of one that has priority over it."""
    indices_by_id = defaultdict(list)
    for index, lanelet in enumerate(relations):
        indices_by_id[lanelet.id].append(index)
    for element in document.relations.values():
        if element.tags.get("subtype") == "right_of_way":
            yielding, prioritized = (
                [index for member_id in element.get_member_ids(role, "relation") for index in indices_by_id[member_id]]
                for role in ("yield", "right_of_way")
            )
            yield from product(yielding, prioritized)


def _parse_speed(text: str) -> float | None:
    """Return the speed in m/s, NaN for 0, or None if `text` is not a speed."""
    match = SPEED_PATTERN.fullmatch(text.strip())
    return (float(match[1]) * MPS_PER_SPEED_UNIT[match[2] or "km/h"] or np.nan) if match else None


def _get_sign_types(element: Relation, document: OsmDocument) -> list[str]:
    signs = document.get_member_ways(element, "refers")
    return [*(sign.tags.get("subtype", "") for sign in signs), element.tags.get("sign_type", "")]


def _get_stop_type(element: Relation, lanelet: Relation, document: OsmDocument) -> StopType | None:
    subtype = element.tags.get("subtype")
    if subtype == "traffic_light":
        return StopType.LIGHT
    if subtype == "all_way_stop":
        return StopType.STOP
    is_yielding = subtype == "right_of_way" and lanelet.id in element.get_member_ids("yield", "relation")
    if subtype != "traffic_sign" and not is_yielding:
        return None
    # Autoware's yielding lanelets lie inside the junction and have no line, so their end is not a stop position.
    default = StopType.YIELD if is_yielding and element.get_member_ids("ref_line", "way") else None
    signs = _get_sign_types(element, document)
    return next((STOP_TYPE_BY_SIGN[sign] for sign in signs if sign in STOP_TYPE_BY_SIGN), default)


def _locate_line(lines: list[Way], segment: LaneSegment, predecessors: list[LaneSegment]) -> list[Floats]:
    """Return the poses (3,) at which traffic through `segment` reaches `lines`, or without lines its end.

    A line may lie before the lanelet that refers to it, so there is one pose for each distinct approach.
    """
    if not lines:
        return [segment.poses[-1]]
    geometries = [shapely.linestrings(np.vstack([line.points, line.points[-1]])) for line in lines]
    extension = advance_poses(segment.poses[-1], LINE_SEARCH_EXTENSION_M)
    poses: list[Floats] = []
    for approach in [item.poses for item in predecessors] or [segment.poses[:1]]:
        path = Polyline(np.vstack([approach, segment.poses, extension]))
        gaps = shapely.shortest_line(shapely.linestrings(path.xy), geometries)
        gap = gaps[np.argmin(shapely.length(gaps))]
        pose = path.interpolate_poses(path.project_point(shapely.get_coordinates(gap)[0]))
        if all(np.hypot(*(pose[:2] - other[:2])) > MIN_LINE_SEPARATION_M for other in poses):
            poses.append(pose)
    return poses
