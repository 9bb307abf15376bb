"""The lane model of the families' crossing. The arms are numbered counterclockwise from the ego vehicle's."""

from functools import cache
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.lanes import NO_INDEX, StopLine, StopType
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.maps.segments import LaneSegment, build_lanes, compute_sample_count
from goalflow_ros.maps.surfaces import build_surfaces
from goalflow_ros.simulation.families.script import (
    CORNER_RADIUS_M,
    LANE_WIDTH_M,
    create_straight_path,
    create_turn_path,
)

CENTER_M: Final = np.array([-LANE_WIDTH_M / 2, LANE_WIDTH_M / 2])
ENTRY_DISTANCE_M: Final = LANE_WIDTH_M + CORNER_RADIUS_M  # from the center to each stop line
ARM_LENGTH_M: Final = 150.0
ARM_COUNT: Final = 4
# The segments of an arm. The value of a connector is the number of arms to its exit.
INBOUND, RIGHT_TURN, STRAIGHT, LEFT_TURN, OUTBOUND = range(5)
SEGMENTS_PER_ARM: Final = 5


@cache
def create_junction_map(ego_road_sign: StopType | None = None, cross_road_sign: StopType | None = None) -> HdMap:
    """Return the crossing with these signs on both arms of each road. A left turn yields to the oncoming lanes."""
    straight, entry_x = create_straight_path(0.0, 0.0, 0.0), CENTER_M[0] - ENTRY_DISTANCE_M
    centerlines = [
        np.array([[entry_x - ARM_LENGTH_M, 0.0], [entry_x, 0.0]]),
        *(_crop_to_junction(path) for path in (create_turn_path("right"), straight, create_turn_path("left"))),
        np.array([[entry_x, LANE_WIDTH_M], [entry_x - ARM_LENGTH_M, LANE_WIDTH_M]]),
    ]
    segments, stop_lines, yields_to = [], [], []
    for arm in range(ARM_COUNT):
        for index, points in enumerate(centerlines):
            line = Polyline(to_parent_frame(points - CENTER_M, np.r_[CENTER_M, arm * np.pi / 2]))
            segments.append(_create_segment(f"{arm}/{index}", line, is_connector=index not in (INBOUND, OUTBOUND)))
        inbound = segments[_get_segment_index(arm, INBOUND)]
        for connector in (RIGHT_TURN, STRAIGHT, LEFT_TURN):
            inbound.successors.add(_get_segment_index(arm, connector))
            segments[_get_segment_index(arm, connector)].successors.add(_get_segment_index(arm + connector, OUTBOUND))
        if (sign := cross_road_sign if arm % 2 else ego_road_sign) is not None:
            stop_lines.append(StopLine(arm, inbound.poses[-1], LANE_WIDTH_M, sign, _get_segment_index(arm, INBOUND)))
        left_turn = _get_segment_index(arm, LEFT_TURN)
        yields_to += [(left_turn, _get_segment_index(arm + 2, other)) for other in (RIGHT_TURN, STRAIGHT)]
    return HdMap(LaneGraph(build_lanes(segments, stop_lines, yields_to)), build_surfaces(segments, [], LANE_WIDTH_M))


def _get_segment_index(arm: int, index: int) -> int:
    return arm % ARM_COUNT * SEGMENTS_PER_ARM + index


def _crop_to_junction(path: Polyline) -> Floats:
    bounds = np.r_[CENTER_M - ENTRY_DISTANCE_M, CENTER_M + ENTRY_DISTANCE_M]
    return shapely.get_coordinates(shapely.clip_by_rect(shapely.LineString(path.xy), *bounds))


def _create_segment(source_id: str, line: Polyline, is_connector: bool) -> LaneSegment:
    count = compute_sample_count(line.length)
    return LaneSegment(
        source_id=source_id,
        poses=line.interpolate_poses(np.linspace(0.0, line.length, count)),
        width=np.full(count, LANE_WIDTH_M),
        outline=shapely.get_coordinates(shapely.LineString(line.xy).buffer(LANE_WIDTH_M / 2, cap_style="flat")),
        speed_limit=np.full(count, np.nan),
        markings=np.zeros((count, 2), int),
        may_cross=np.zeros((count, 2), bool),
        junction=0 if is_connector else NO_INDEX,
    )
