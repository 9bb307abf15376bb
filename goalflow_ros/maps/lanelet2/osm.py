"""The nodes, ways and relations of an OSM document, with the nodes in the map frame."""

from dataclasses import dataclass
from typing import Final
from xml.etree.ElementTree import Element

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.config.map import MapSettings
from goalflow_ros.maps.lanelet2.projection import project_coordinates
from goalflow_ros.maps.xml_document import attach_element_to_errors, parse_float, read_float, read_integer

TRUE_VALUES: Final = ("yes", "true", "1")
FALSE_VALUES: Final = ("no", "false", "0")

Tags = dict[str, str]


@dataclass(frozen=True)
class Way:
    id: int
    tags: Tags
    node_ids: list[int]
    points: Floats  # (K, 2) m
    is_reversed: bool = False  # relative to the file, to whose direction the tags refer

    def reverse_direction(self) -> "Way":
        return Way(self.id, self.tags, self.node_ids[::-1], self.points[::-1], not self.is_reversed)


@dataclass(frozen=True)
class Relation:
    id: int
    tags: Tags
    element: Element

    def get_member_ids(self, role: str, member_type: str) -> list[int]:
        return [
            read_integer(member, "ref")
            for member in self.element.findall("member")
            if member.get("role") == role and member.get("type", member_type) == member_type
        ]


class OsmDocument:
    """Omits the elements that an editor has marked as deleted. Ways are resolved on demand."""

    def __init__(self, root: Element, settings: MapSettings) -> None:
        nodes, self._ways, relations = (_index_elements(root, tag) for tag in ("node", "way", "relation"))
        self.relations = {key: Relation(key, _read_tags(element), element) for key, element in relations.items()}
        self._node_indices = {node_id: index for index, node_id in enumerate(nodes)}
        self._points = _read_points(nodes, settings) if nodes else np.zeros((0, 2))

    def get_way(self, way_id: int) -> Way:
        if way_id not in self._ways:
            raise GoalflowError(f"way {way_id} is not in the file")
        with attach_element_to_errors("way", way_id):
            node_ids = [read_integer(reference, "ref") for reference in self._ways[way_id].findall("nd")]
            if missing_ids := [node_id for node_id in node_ids if node_id not in self._node_indices]:
                raise GoalflowError(f"node {missing_ids[0]} is not in the file")
            if not node_ids:
                raise GoalflowError("it has no node")
        points = self._points[[self._node_indices[node_id] for node_id in node_ids]]
        return Way(way_id, _read_tags(self._ways[way_id]), node_ids, points)

    def get_member_ways(self, relation: Relation, role: str) -> list[Way]:
        return [self.get_way(way_id) for way_id in relation.get_member_ids(role, "way")]

    def find_ways(self, way_type: str) -> list[Way]:
        return [self.get_way(key) for key, way in self._ways.items() if _read_tags(way).get("type") == way_type]


def _index_elements(root: Element, tag: str) -> dict[int, Element]:
    elements: dict[int, Element] = {}
    for element in root.findall(tag):
        if element.get("action") != "delete":
            element_id = read_integer(element, "id")
            if elements.setdefault(element_id, element) is not element:
                raise GoalflowError(f"{tag} {element_id}: another {tag} has the same id")
    return elements


def _read_tags(element: Element) -> Tags:
    return {tag.get("k", ""): tag.get("v", "") for tag in element.findall("tag")}


def _read_points(nodes: dict[int, Element], settings: MapSettings) -> Floats:
    """Return the nodes (N, 2) in the map frame. Without any projection setting, local coordinates take precedence."""
    tags_by_node = [_read_tags(node) for node in nodes.values()]
    is_unspecified = settings.projector == "auto" and not (settings.origin or settings.mgrs_grid)
    is_local = settings.projector == "Local" or (is_unspecified and any("local_x" in tags for tags in tags_by_node))
    rows = []
    for (node_id, node), tags in zip(nodes.items(), tags_by_node, strict=True):
        with attach_element_to_errors("node", node_id):
            if is_local:
                rows.append([parse_float(tags.get(key, ""), key, "node") for key in ("local_x", "local_y")])
                continue
            latitude, longitude = read_float(node, "lat"), read_float(node, "lon")
            if abs(latitude) > 90 or abs(longitude) > 180:
                raise GoalflowError(f"lat={latitude:g}, lon={longitude:g} is outside ±90, ±180 degrees")
            rows.append([latitude, longitude, parse_float(tags.get("ele") or "0", "ele", "node")])
    return np.array(rows) if is_local else project_coordinates(np.array(rows), settings)
