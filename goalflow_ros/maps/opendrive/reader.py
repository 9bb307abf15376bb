"""Converts an OpenDRIVE document to the lane model and the road surfaces."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Final
from xml.etree.ElementTree import Element

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.maps.lanes import NO_INDEX, Lanes, RoadSurfaces, StopLine
from goalflow_ros.maps.opendrive.links import LaneLinker
from goalflow_ros.maps.opendrive.roads import (
    DRIVING_LANE_TYPES,
    RoadLane,
    SectionSide,
    find_section_sides,
    sample_lanes,
)
from goalflow_ros.maps.opendrive.signals import apply_speed_signs, find_placements, find_stop_lines
from goalflow_ros.maps.segments import build_lanes, check_total_length
from goalflow_ros.maps.surfaces import build_surfaces
from goalflow_ros.maps.xml_document import attach_element_to_errors, read_float, read_text

JUNCTION_CLOSING_RADIUS_M: Final = 2.0  # a junction is paved between its lanes


def read_opendrive(root: Element) -> tuple[Lanes, RoadSurfaces]:
    """Raises `GoalflowError` if the map is invalid or too large."""
    roads, sides = _index_roads(root)
    signal_by_id = {signal.get("id"): signal for signal in root.iterfind("road/signals/signal")}
    junction_indices = {"-1": NO_INDEX}
    lanes: list[RoadLane] = []
    stop_lines: list[StopLine] = []
    paved_outlines = []
    for road_index, (road_id, road) in enumerate(roads.items()):
        junction = junction_indices.setdefault(road.get("junction") or "-1", len(junction_indices))
        with attach_element_to_errors("road", road_id):
            placements = find_placements(road, signal_by_id)
            for lane in sample_lanes(road, sides[road_id]):
                if lane.element.get("type") not in DRIVING_LANE_TYPES:
                    paved_outlines.append((lane.segment.outline, junction))
                    continue
                lane.segment.junction, lane.segment.carriageway = junction, 2 * road_index + lane.is_forward
                apply_speed_signs(placements, lane)
                stop_lines += find_stop_lines(placements, lane, len(lanes), read_float(road, "length"))
                lanes.append(lane)
    LaneLinker(roads, sides, lanes).link_lanes(root.findall("junction"))
    segments = [lane.segment for lane in lanes]
    lane_model = build_lanes(segments, stop_lines, _iterate_priorities(root, lanes))
    return lane_model, build_surfaces(segments, paved_outlines, JUNCTION_CLOSING_RADIUS_M)


def _index_roads(root: Element) -> tuple[dict[str, Element], dict[str, list[SectionSide]]]:
    """Return the roads and their section sides by road id, after checking the total length."""
    roads, sides, lane_length_m, geometry_length_m = {}, {}, 0.0, 0.0
    for road in root.iterfind("road"):
        road_id = read_text(road, "id")
        with attach_element_to_errors("road", road_id):
            if road_id in roads:
                raise GoalflowError("another road has the same id")
            roads[road_id], sides[road_id] = road, find_section_sides(road)
            lane_length_m += sum((side.end_station - side.start_station) * len(side.lanes) for side in sides[road_id])
            geometry_length_m += sum(max(read_float(item, "length"), 0) for item in road.iterfind("planView/geometry"))
    check_total_length(max(lane_length_m, geometry_length_m))
    return roads, sides


def _iterate_priorities(root: Element, lanes: list[RoadLane]) -> Iterator[tuple[int, int]]:
    """Yield the index of a segment that yields, and of one that has priority over it."""
    indices_by_road: dict[str | None, list[int]] = defaultdict(list)
    for index, lane in enumerate(lanes):
        indices_by_road[lane.key.road_id].append(index)
    for priority in root.iterfind("junction/priority"):
        yield from product(indices_by_road[priority.get("low")], indices_by_road[priority.get("high")])
