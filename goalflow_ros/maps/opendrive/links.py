"""Connects OpenDRIVE lanes: within roads, between roads, through junctions, and to their neighbors."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Final, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from goalflow_ros.common.state import HEADING
from goalflow_ros.maps.lanes import LEFT, NO_INDEX, RIGHT
from goalflow_ros.maps.opendrive.roads import LaneKey, RoadLane, SectionSide
from goalflow_ros.maps.xml_document import attach_element_to_errors, read_integer, read_text

MAX_LINK_GAP_M: Final = 5.0  # between linked centerlines; also selects the end where a link does not name it
LINK_TAGS: Final = {False: "link/predecessor", True: "link/successor"}  # by `_LaneEnd.is_end`


class _LaneEnd(NamedTuple):
    key: LaneKey
    is_end: bool  # the end with the higher station


class LaneLinker:
    """Fills in the successors and neighbors of `lanes`. A link to a missing road or lane is a dead end."""

    def __init__(self, roads: dict[str, Element], sides: dict[str, list[SectionSide]], lanes: list[RoadLane]) -> None:
        self._roads, self._lanes = roads, lanes
        self._index_by_key = {lane.key: index for index, lane in enumerate(lanes)}
        self._section_indices: dict[tuple[str, bool], list[int]] = defaultdict(list)  # by road id and "is left"
        for road_id, road_sides in sides.items():
            for side in road_sides:
                self._section_indices[road_id, side.sign > 0].append(side.section_index)

    def link_lanes(self, junctions: list[Element]) -> None:
        for lane in self._lanes:
            self._link_neighbors(lane)
            with attach_element_to_errors("road", lane.key.road_id):
                for is_end, tag in LINK_TAGS.items():
                    for link in lane.element.iterfind(tag):
                        for other in self._find_linked_ends(lane.key, is_end, read_integer(link, "id")):
                            self._connect_ends(_LaneEnd(lane.key, is_end), other)
        for junction in junctions:
            with attach_element_to_errors("junction", junction.get("id")):
                for connection in junction.iterfind("connection"):
                    self._link_connection(connection, read_text(junction, "id"))

    def _link_neighbors(self, lane: RoadLane) -> None:
        lane_id, sign = lane.key.lane_id, lane.side.sign
        inner_side, outer_side = (LEFT, RIGHT) if lane.is_forward == (sign < 0) else (RIGHT, LEFT)
        for side, neighbor_id in ((inner_side, lane_id - sign or -sign), (outer_side, lane_id + sign)):
            lane.segment.neighbors[side] = self._index_by_key.get(lane.key._replace(lane_id=neighbor_id), NO_INDEX)

    def _find_linked_ends(self, key: LaneKey, is_end: bool, lane_id: int) -> Iterator[_LaneEnd]:
        """Yield the end of lane `lane_id` that adjoins the given end of `key`, in the next section or road."""
        indices = self._section_indices[key.road_id, key.lane_id > 0]
        position = indices.index(key.section_index) + (1 if is_end else -1)
        if 0 <= position < len(indices):
            yield _LaneEnd(LaneKey(key.road_id, indices[position], lane_id), not is_end)
            return
        link = self._roads[key.road_id].find(LINK_TAGS[is_end])
        if link is not None and link.get("elementType", "road") == "road":
            yield from self._get_road_ends(read_text(link, "elementId"), lane_id, _read_contact_ends(link))

    def _link_connection(self, connection: Element, junction_id: str) -> None:
        """Link a connection of a common junction, or of a direct one, which has `linkedRoad` and no road of its own."""
        incoming_id = connection.get("incomingRoad", "")
        target_id = connection.get("connectingRoad") or connection.get("linkedRoad", "")
        if incoming_id not in self._roads:
            return
        incoming_ends = [
            is_end
            for is_end, tag in LINK_TAGS.items()
            for link in self._roads[incoming_id].iterfind(tag)
            if (link.get("elementType"), link.get("elementId")) == ("junction", junction_id)
        ]
        for link in connection.iterfind("laneLink"):
            sources = self._get_road_ends(incoming_id, read_integer(link, "from"), incoming_ends or [False, True])
            targets = self._get_road_ends(target_id, read_integer(link, "to"), _read_contact_ends(connection))
            for source, target in product(sources, targets):
                self._connect_ends(source, target)

    def _get_road_ends(self, road_id: str, lane_id: int, ends: list[bool]) -> list[_LaneEnd]:
        indices = self._section_indices[road_id, lane_id > 0]
        return [_LaneEnd(LaneKey(road_id, indices[-1 if end else 0], lane_id), end) for end in ends if indices]

    def _connect_ends(self, *ends: _LaneEnd) -> None:
        """Add a successor if traffic leaves through one of the two ends and enters through the other."""
        index_by_is_exit = {
            end.is_end == self._lanes[index].is_forward: index
            for end in ends
            if (index := self._index_by_key.get(end.key)) is not None
        }
        if len(index_by_is_exit) < 2:
            return
        source, target = (self._lanes[index_by_is_exit[is_exit]].segment for is_exit in (True, False))
        step = target.poses[0] - source.poses[-1]
        if np.hypot(*step[:2]) < MAX_LINK_GAP_M and np.cos(step[HEADING]) > 0:
            source.successors.add(index_by_is_exit[False])


def _read_contact_ends(element: Element) -> list[bool]:
    return {"start": [False], "end": [True]}.get(element.get("contactPoint", ""), [False, True])
