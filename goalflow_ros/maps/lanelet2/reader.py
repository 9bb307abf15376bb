"""Converts a Lanelet2 document to the lane model and the road surfaces."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.config.map import MapSettings
from goalflow_ros.maps.lanelet2.lanelets import (
    SHOULDER_SUBTYPES,
    Lanelet,
    is_driving_lanelet,
    read_lanelet,
    sample_lanelet,
)
from goalflow_ros.maps.lanelet2.osm import FALSE_VALUES, OsmDocument
from goalflow_ros.maps.lanelet2.projection import resolve_projection
from goalflow_ros.maps.lanelet2.regulations import find_stop_lines, iterate_priorities, read_speed_limit
from goalflow_ros.maps.lanes import LEFT, NO_INDEX, RIGHT, Lanes, RoadSurfaces
from goalflow_ros.maps.segments import LaneSegment, build_lanes, check_total_length
from goalflow_ros.maps.surfaces import LANE_CLOSING_RADIUS_M, build_surfaces, create_polygons
from goalflow_ros.maps.xml_document import attach_element_to_errors

MIN_CONFLICT_AREA_M2: Final = 2.0  # lanelets that overlap by more cross, merge or diverge


def read_lanelet2(root: Element, settings: MapSettings) -> tuple[Lanes, RoadSurfaces]:
    """Raises `GoalflowError` if the map is invalid or too large."""
    document = OsmDocument(root, resolve_projection(settings))
    lanelets, paved_outlines = _read_lanelets(document)
    check_total_length(sum(lanelet.length for lanelet in lanelets))
    segments = []
    for lanelet in lanelets:
        with attach_element_to_errors("lanelet", lanelet.relation.id):
            segments.append(sample_lanelet(lanelet, read_speed_limit(lanelet.relation, document)))
    if segments:
        _link_segments(lanelets, segments)
        _assign_junctions(lanelets, segments)
    relations = [lanelet.relation for lanelet in lanelets]
    lanes = build_lanes(
        segments, find_stop_lines(relations, segments, document), iterate_priorities(relations, document)
    )
    # The gaps between the lanelets of a junction may be traffic islands, so they are not closed.
    return lanes, build_surfaces(segments, [(outline, NO_INDEX) for outline in paved_outlines], LANE_CLOSING_RADIUS_M)


def _read_lanelets(document: OsmDocument) -> tuple[list[Lanelet], list[Floats]]:
    """Return the driving lanelets, two-way ones in both directions, and the outlines of other drivable areas."""
    lanelets = []
    paved_outlines = [way.points for way in document.find_ways("intersection_area") if len(way.points) > 2]
    for relation in document.relations.values():
        if relation.tags.get("type") != "lanelet":
            continue
        with attach_element_to_errors("lanelet", relation.id):
            if is_driving_lanelet(relation):
                lanelets.append(read_lanelet(relation, document))
                if relation.tags.get("one_way:vehicle", relation.tags.get("one_way")) in FALSE_VALUES:
                    lanelets.append(lanelets[-1].reverse_direction())
            elif relation.tags.get("subtype") in SHOULDER_SUBTYPES:
                paved_outlines.append(read_lanelet(relation, document).outline)
    return lanelets, paved_outlines


def _link_segments(lanelets: list[Lanelet], segments: list[LaneSegment]) -> None:
    """Set the successors from shared end nodes, and the neighbors and carriageways from shared ways."""
    indices_by_start = defaultdict(set)
    index_by_bound: dict[tuple[int, bool, int], int] = {}
    for index, lanelet in enumerate(lanelets):
        indices_by_start[tuple(way.node_ids[0] for way in lanelet.bounds)].add(index)
        index_by_bound |= {(way.id, way.is_reversed, side): index for side, way in enumerate(lanelet.bounds)}
    parallel_pairs = []
    for index, (lanelet, segment) in enumerate(zip(lanelets, segments, strict=True)):
        segment.successors = indices_by_start[tuple(way.node_ids[-1] for way in lanelet.bounds)]
        for side, other_side in ((LEFT, RIGHT), (RIGHT, LEFT)):
            way = lanelet.bounds[side]
            if (neighbor := index_by_bound.get((way.id, way.is_reversed, other_side))) is not None:
                parallel_pairs.append((index, neighbor))
            else:
                neighbor = index_by_bound.get((way.id, not way.is_reversed, side), NO_INDEX)
            segment.neighbors[side] = neighbor
    for segment, label in zip(segments, _label_components(parallel_pairs, len(segments)), strict=True):
        segment.carriageway = int(label)


def _assign_junctions(lanelets: list[Lanelet], segments: list[LaneSegment]) -> None:
    """Group into junctions the lanelets with a `turn_direction`, or in a map without that tag those that overlap."""
    polygons = create_polygons([segment.outline for segment in segments])
    pairs = shapely.STRtree(polygons).query(polygons, "intersects").T
    is_in_junction = np.array([segment.turn is not None for segment in segments])
    if not is_in_junction.any():
        lanelet_ids = np.array([lanelet.relation.id for lanelet in lanelets])[pairs]
        pairs = pairs[lanelet_ids[:, 0] < lanelet_ids[:, 1]]
        is_conflict = shapely.area(shapely.intersection(*polygons[pairs.T])) > MIN_CONFLICT_AREA_M2
        is_in_junction[pairs[is_conflict]] = True
    labels = _label_components(pairs[is_in_junction[pairs].all(axis=1)], len(segments))
    for index in np.flatnonzero(is_in_junction):
        segments[index].junction = int(labels[index])


def _label_components(pairs: Sequence[tuple[int, int]] | Integers, count: int) -> Integers:
    """Return the connected component (count,) of each vertex of the undirected graph with the edges `pairs`."""
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return connected_components(coo_matrix((np.ones(len(rows)), (rows, columns)), (count, count)), directed=False)[1]
