"""Samples the lanes of an OpenDRIVE road."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Final, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, Bools, Floats, Integers
from goalflow_ros.geometry.transforms import compute_left_normals, wrap_angle
from goalflow_ros.maps.lanes import Marking
from goalflow_ros.maps.opendrive.geometry import PiecewiseCubic, ReferenceLine
from goalflow_ros.maps.segments import MPS_PER_SPEED_UNIT, LaneSegment, compute_sample_count
from goalflow_ros.maps.xml_document import quote_value, read_float, read_integer, read_text

DRIVING_LANE_TYPES: Final = (
    *("driving", "entry", "exit", "onRamp", "offRamp", "connectingRamp", "slipLane", "mwyEntry", "mwyExit"),
)
PAVED_LANE_TYPES: Final = (*DRIVING_LANE_TYPES, "bidirectional", "shoulder", "parking", "stop")
MARKING_BY_TYPE: Final = {
    "none": Marking.NONE,
    "broken": Marking.DASHED,
    "botts": Marking.DASHED,
    "dots": Marking.DASHED,
    "curb": Marking.CURB,
    "grass": Marking.CURB,
    "edge": Marking.CURB,
}  # any other type is solid
SECTION_INSET_M: Final = 1e-4  # a record that starts on the boundary of two sections must apply to only one


class LaneKey(NamedTuple):
    road_id: str
    section_index: int
    lane_id: int  # positive on the left of the reference line


class SectionSide(NamedTuple):
    """The lanes on one side of a lane section."""

    section: Element
    section_index: int
    sign: int  # of the lane ids
    start_station: float
    end_station: float
    lanes: list[Element]  # from the center outward


@dataclass(frozen=True)
class RoadLane:
    """One lane of one section."""

    key: LaneKey
    element: Element
    side: SectionSide
    is_forward: bool  # whether traffic runs toward increasing stations
    stations: Floats  # (K,) of the segment's samples
    segment: LaneSegment


def find_section_sides(road: Element) -> list[SectionSide]:
    """Return the left sides in order, then the right sides. A `singleSide` section does not end the other side."""
    sections = _get_permanent_lanes(road).findall("laneSection")
    sides = []
    for tag, sign in (("left", 1), ("right", -1)):
        indices = [
            index
            for index, section in enumerate(sections)
            if section.get("singleSide") != "true" or section.find(tag) is not None
        ]
        stations = [*(read_float(sections[index], "s") for index in indices), read_float(road, "length")]
        for index, start, end in zip(indices, stations, stations[1:], strict=False):
            lanes = sorted(sections[index].iterfind(f"{tag}/lane"), key=lambda lane: abs(read_integer(lane, "id")))
            for lane, next_lane in pairwise(lanes):
                if (lane_id := read_integer(lane, "id")) == read_integer(next_lane, "id"):
                    raise GoalflowError(f"<laneSection> at s={start:g} has two lanes with the id {lane_id}")
            sides.append(SectionSide(sections[index], index, sign, start, max(start, end), lanes))
    return sides


def sample_lanes(road: Element, sides: list[SectionSide]) -> Iterator[RoadLane]:
    """Yield the paved lanes of `road`. Their segments have no junction, carriageway or links yet."""
    reference_line = ReferenceLine(road)
    lane_offset = PiecewiseCubic(_get_permanent_lanes(road).findall("laneOffset"), "s")
    for side in sides:
        if paved_indices := [index for index, lane in enumerate(side.lanes) if lane.get("type") in PAVED_LANE_TYPES]:
            inner_lanes = side.lanes[: paved_indices[-1] + 1]
            yield from _sample_side(road, reference_line, lane_offset, side._replace(lanes=inner_lanes))


def read_speed(element: Element, attribute: str, default_unit: str) -> float:
    """Return the speed in m/s: infinite for "no limit", and NaN if it is undefined or not positive."""
    text, unit = element.get(attribute, "undefined"), element.get("unit") or default_unit
    if text in ("no limit", "undefined"):
        return np.inf if text == "no limit" else np.nan
    if unit not in MPS_PER_SPEED_UNIT:
        raise GoalflowError(f"'unit' of <{element.tag}> is {quote_value(unit)}; expected m/s, km/h or mph")
    value = read_float(element, attribute)
    return value * MPS_PER_SPEED_UNIT[unit] if value > 0 else np.nan


def _get_permanent_lanes(road: Element) -> Element:
    return next((lanes for lanes in road.iterfind("lanes") if lanes.get("layer") != "temporary"), Element("lanes"))


def _sample_side(
    road: Element, reference_line: ReferenceLine, lane_offset: PiecewiseCubic, side: SectionSide
) -> Iterator[RoadLane]:
    length_m = side.end_station - side.start_station
    inset_m = min(SECTION_INSET_M, length_m / 4)
    distances = np.linspace(inset_m, length_m - inset_m, compute_sample_count(length_m))
    stations = side.start_station + distances
    reference_poses = reference_line.interpolate_poses(stations)
    points, normals = reference_poses[:, :2], compute_left_normals(reference_poses)
    outer_offsets = lane_offset.compute_values(stations)
    inner_marks = side.section.findall("center/lane/roadMark")
    for lane in side.lanes:
        inner_offsets, outer_marks = outer_offsets, lane.findall("roadMark")
        if (widths := lane.findall("width")) or lane.find("border") is None:
            width = PiecewiseCubic(widths, "sOffset").compute_values(distances)
            outer_offsets = inner_offsets + side.sign * np.maximum(width, 0)
        else:
            outer_offsets = PiecewiseCubic(lane.findall("border"), "sOffset").compute_values(distances)
        if lane.get("type") in PAVED_LANE_TYPES:
            key = LaneKey(read_text(road, "id"), side.section_index, read_integer(lane, "id"))
            is_forward = (side.sign < 0) ^ (road.get("rule") == "LHT") ^ (lane.get("direction") == "reversed")
            offsets = (inner_offsets + outer_offsets) / 2
            slopes = np.gradient(offsets) / max(distances[1] - distances[0], SECTION_INSET_M)
            headings = wrap_angle(reference_poses[:, HEADING] + np.arctan(slopes) + (0 if is_forward else np.pi))
            inner_edge, outer_edge = (points + normals * edge[:, None] for edge in (inner_offsets, outer_offsets))
            boundaries = [
                _read_boundary(inner_marks, distances, -side.sign, is_outer=False, is_center=lane is side.lanes[0]),
                _read_boundary(outer_marks, distances, side.sign, is_outer=True, is_center=False),
            ][:: 1 if is_forward == (side.sign < 0) else -1]
            markings, may_cross = map(np.column_stack, zip(*boundaries, strict=True))
            order = slice(None, None, 1 if is_forward else -1)
            segment = LaneSegment(
                source_id="/".join(map(str, key)),
                poses=np.column_stack([(inner_edge + outer_edge) / 2, headings])[order],
                width=np.abs(outer_offsets - inner_offsets)[order],
                outline=np.concatenate([inner_edge, outer_edge[::-1]]),
                speed_limit=_read_speed_limits(road, lane, side, stations)[order],
                markings=markings[order],
                may_cross=may_cross[order],
            )
            yield RoadLane(key, lane, side, is_forward, stations[order], segment)
        inner_marks = outer_marks


def _read_boundary(
    marks: list[Element], distances: Floats, id_step: int, is_outer: bool, is_center: bool
) -> tuple[Integers, Bools]:
    """Return the marking (K,) and whether it may be crossed (K,) toward the lane whose id differs by `id_step`.

    A double line is named from the inside outward, and on the center line from left to right.
    """
    markings, may_cross = np.full(len(distances), Marking.NONE), np.ones(len(distances), bool)
    is_first_line_nearer = id_step < 0 if is_center else is_outer
    for mark in marks:
        lines = mark.get("type", "none").split() or ["none"]
        marking = MARKING_BY_TYPE.get(lines[0 if is_first_line_nearer else -1], Marking.SOLID)
        rule = mark.get("laneChange", "both" if marking <= Marking.DASHED else "none")
        is_in_range = distances >= read_float(mark, "sOffset", 0.0)
        markings[is_in_range] = marking
        may_cross[is_in_range] = rule in ("both", "increase" if id_step > 0 else "decrease")
    return markings, may_cross


def _read_speed_limits(road: Element, lane: Element, side: SectionSide, stations: Floats) -> Floats:
    """Return the limit (K,) in m/s at `stations`, or NaN. A lane's limit overrides its road's."""
    records = [(read_float(road_type, "s", 0.0), road_type.find("speed")) for road_type in road.findall("type")]
    records += [(side.start_station + read_float(speed, "sOffset", 0.0), speed) for speed in lane.findall("speed")]
    limits = np.full(len(stations), np.nan)
    for start_station, speed in records:
        limits[stations >= start_station] = np.nan if speed is None else read_speed(speed, "max", "m/s")
    return limits
