"""A SUMO road network with its lanes, drivable turns, surfaces and lane markings."""

import tempfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import sumolib

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.simulation.road.sumo_network import (
    convert_opendrive_network,
    generate_grid_network,
    generate_highway_network,
)

PARKING_SHOULDER_WIDTH_M = 2.8
OPENDRIVE_SHOULDER_WIDTH_M = 0.5
MIN_TURN_RADIUS_M = 5.5  # excludes the sharp connections that netconvert creates at nodes with only two streets
HIGHWAY_PROBABILITY = 0.2
MAX_URBAN_SPEED_LIMIT_MPS = 20.0
DASH_LENGTH_M, DASH_PERIOD_M = 3.0, 9.0


@dataclass(frozen=True)
class Town:
    xml: str  # the content of the SUMO network file
    network: Any  # sumolib.net.Net
    lanes: list[Any]  # sumolib lanes, excluding those inside junctions
    turns: dict[Any, Floats]  # the points (K, 2) of each drivable sumolib connection
    carriageway: shapely.Geometry  # lanes and junctions
    road: shapely.Geometry  # the carriageway and its shoulders, from curb to curb
    junctions: list[shapely.Polygon]
    shoulder_width: float  # m

    @cached_property
    def is_highway(self) -> bool:
        return not any(is_junction(lane.getEdge().getToNode()) for lane in self.lanes)

    @property
    def is_left_hand_traffic(self) -> bool:
        return 'lefthand="true"' in self.xml


def generate_town(
    rng: np.random.Generator, speed_limit: float, has_narrow_lanes: bool = False, force_highway: bool = False
) -> Town:
    """Return a random street grid or highway. `has_narrow_lanes` applies only to highways."""
    is_highway = rng.random() < HIGHWAY_PROBABILITY or speed_limit > MAX_URBAN_SPEED_LIMIT_MPS or force_highway
    shoulder_width = PARKING_SHOULDER_WIDTH_M if rng.random() < 0.3 else rng.uniform(0.2, 1.0)
    with tempfile.TemporaryDirectory(prefix="goalflow_town_") as directory:
        if is_highway:
            network_path = generate_highway_network(rng, Path(directory), speed_limit, has_narrow_lanes)
        else:
            network_path = generate_grid_network(rng, Path(directory), speed_limit)
        return _read_town(network_path, shoulder_width)


@lru_cache(maxsize=4)
def import_town(map_path: Path, speed_limit: float) -> Town:
    """Return the town of an OpenDRIVE map."""
    with tempfile.TemporaryDirectory(prefix="goalflow_town_") as directory:
        town = _read_town(convert_opendrive_network(map_path, Path(directory), speed_limit), OPENDRIVE_SHOULDER_WIDTH_M)
    if not town.lanes:
        raise GoalflowError(f"{map_path} has no driving lane")
    return town


def is_junction(node: Any) -> bool:
    """Return whether the sumolib `node` has more than two adjacent nodes."""
    edges = node.getIncoming() + node.getOutgoing()
    neighbors = {end for edge in edges for end in (edge.getFromNode(), edge.getToNode())}
    return len(neighbors - {node}) > 2


def compute_lane_markings(town: Town, area: shapely.Geometry) -> tuple[list[Floats], list[Floats]]:
    """Return the white markings (edge lines and dashes) and the lines between opposing lanes, within `area`."""
    centerlines = {lane: shapely.LineString(lane.getShape()) for lane in town.lanes}
    spatial_index = shapely.STRtree(list(centerlines.values()))
    white_lines: list[Floats] = []
    center_lines: list[Floats] = []
    for lane, centerline in centerlines.items():
        if centerline.length <= 1 or not area.intersects(centerline):
            continue
        for side in (1, -1):
            boundary = Polyline(shapely.get_coordinates(centerline.offset_curve(side * lane.getWidth() / 2)))
            midpoint = shapely.Point(boundary.interpolate_poses(boundary.length / 2)[:2])
            lane_indices = spatial_index.query(midpoint, "dwithin", 0.6 * lane.getWidth())
            adjacent_lanes = {town.lanes[index] for index in lane_indices} - {lane}
            if not adjacent_lanes & set(lane.getEdge().getLanes()):
                (center_lines if adjacent_lanes else white_lines).append(boundary.xy)
            elif side > 0:
                dash_starts = np.arange(0, boundary.length - DASH_LENGTH_M, DASH_PERIOD_M)
                white_lines += list(boundary.interpolate_poses(dash_starts[:, None] + [0, DASH_LENGTH_M]))
    return white_lines, center_lines


def _read_town(network_path: Path, shoulder_width: float) -> Town:
    network = sumolib.net.readNet(str(network_path), withInternal=True)
    lanes = [
        lane for edge in network.getEdges(withInternal=False) for lane in edge.getLanes() if lane.allows("passenger")
    ]
    junctions = [
        part
        for node in network.getNodes()
        if len(node.getShape()) > 2
        for part in shapely.get_parts(shapely.Polygon(node.getShape()).buffer(0.05))
    ]
    lane_polygons = [
        shapely.LineString(lane.getShape()).buffer(lane.getWidth() / 2 + 0.05, quad_segs=2)
        for edge in network.getEdges()
        for lane in edge.getLanes()
        if len(set(lane.getShape())) > 1 and lane.allows("passenger")
    ]
    # Morphological closing fills the gaps between the polygons.
    carriageway = shapely.union_all(lane_polygons + junctions).buffer(1.0, quad_segs=2).buffer(-1.0, quad_segs=2)
    carriageway = carriageway.simplify(0.05)
    road = carriageway.buffer(shoulder_width, quad_segs=3).simplify(0.03)
    shapely.prepare([carriageway, road])
    turns = _find_drivable_turns(network, lanes)
    return Town(network_path.read_text(), network, lanes, turns, carriageway, road, junctions, shoulder_width)


def _find_drivable_turns(network: Any, lanes: list[Any]) -> dict[Any, Floats]:
    """Return the connections from `lanes` whose radius, averaged over 4 m, exceeds MIN_TURN_RADIUS_M."""
    turns = {}
    for turn in (turn for lane in lanes for turn in lane.getOutgoing() if turn.getToLane().allows("passenger")):
        points, internal_lane_id = [], turn.getViaLaneID()
        while internal_lane_id:
            internal_lane = network.getLane(internal_lane_id)
            points += internal_lane.getShape()
            internal_lane_id = internal_lane.getOutgoing()[0].getViaLaneID()
        line = Polyline(np.array([*turn.getFromLane().getShape()[-2:], *points, *turn.getToLane().getShape()[:2]]))
        headings = np.unwrap(line.interpolate_poses(np.arange(-4.0, line.length + 4))[:, HEADING])
        if np.abs(headings[4:] - headings[:-4]).max() < 4 / MIN_TURN_RADIUS_M:
            turns[turn] = np.reshape(points, (-1, 2))
    return turns
