"""Converts OpenDRIVE signals to stop lines and speed limits."""

import zlib
from collections.abc import Iterator
from typing import Final
from xml.etree.ElementTree import Element

import numpy as np

from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.maps.lanes import StopLine, StopType
from goalflow_ros.maps.opendrive.roads import RoadLane, read_speed
from goalflow_ros.maps.xml_document import read_float, read_integer, read_text

# The codes of the German StVO, which OpenDRIVE's own catalog shares, and of the US MUTCD.
STOP_TYPE_BY_SIGN: Final = {"206": StopType.STOP, "R1-1": StopType.STOP, "205": StopType.YIELD, "R1-2": StopType.YIELD}
DEFAULT_UNIT_BY_SPEED_SIGN: Final = {"274": "km/h", "R2-1": "mph"}
STOP_LINE_MARKING: Final = "294"
NON_VEHICLE_LIGHTS: Final = ("1000002", "1000007", "1000013", "1000014", "1000015")  # pedestrians, bicycles, trams
MAX_STOP_LINE_SETBACK_M: Final = 30.0  # from a signal back to its painted line
MAX_STOP_LINE_ADVANCE_M: Final = 2.0
STATION_TOLERANCE_M: Final = 0.01

# A <signal> or <signalReference>, which gives the position and the lanes, and the <signal>, which gives the meaning.
Placement = tuple[Element, Element]


def find_placements(road: Element, signal_by_id: dict[str | None, Element]) -> list[Placement]:
    placements = [(signal, signal) for signal in road.iterfind("signals/signal")]
    references = road.iterfind("signals/signalReference")
    return placements + [(item, signal_by_id[item.get("id")]) for item in references if item.get("id") in signal_by_id]


def apply_speed_signs(placements: list[Placement], lane: RoadLane) -> None:
    """Set the speed limit of `lane` from each sign to the next sign or the end of the road."""
    direction = 1 if lane.is_forward else -1
    signs = [
        (direction * read_float(placement, "s"), read_speed(signal, "value", unit))
        for placement, signal in placements
        if (unit := DEFAULT_UNIT_BY_SPEED_SIGN.get(signal.get("type", ""))) and _is_valid_for(placement, lane)
    ]
    for start, limit_mps in sorted(sign for sign in signs if not np.isnan(sign[1])):
        lane.segment.speed_limit[direction * lane.stations >= start - STATION_TOLERANCE_M] = limit_mps


def find_stop_lines(
    placements: list[Placement], lane: RoadLane, segment_index: int, road_length_m: float
) -> Iterator[StopLine]:
    """Yield the stop lines on `lane`: at each light or sign, or at the painted line before it."""
    direction = 1 if lane.is_forward else -1
    valid = [(read_float(item, "s"), signal) for item, signal in placements if _is_valid_for(item, lane)]
    painted_stations = [station for station, signal in valid if signal.get("type") == STOP_LINE_MARKING]
    for signal_station, signal in valid:
        if (stop_type := _get_stop_type(signal)) is None:
            continue
        setbacks = [direction * (signal_station - painted) for painted in painted_stations]
        setbacks = [setback for setback in setbacks if -MAX_STOP_LINE_ADVANCE_M < setback < MAX_STOP_LINE_SETBACK_M]
        station = signal_station - direction * min(setbacks, key=abs, default=0.0)
        station = min(max(station, 0.0), road_length_m)  # a signal beyond an end of its road applies at that end
        if lane.side.start_station - STATION_TOLERANCE_M <= station <= lane.side.end_station + STATION_TOLERANCE_M:
            index = np.argmin(np.abs(lane.stations - station))
            pose = advance_poses(lane.segment.poses[index], direction * (station - lane.stations[index]))
            yield StopLine(_read_signal_id(signal), pose, float(lane.segment.width[index]), stop_type, segment_index)


def _is_valid_for(placement: Element, lane: RoadLane) -> bool:
    """Return whether the signal applies to `lane`. Lane ranges on one side of the road override the orientation."""
    ranges = [
        sorted(read_integer(validity, name) for name in ("fromLane", "toLane"))
        for validity in placement.findall("validity")
    ]
    is_facing = placement.get("orientation") != ("-" if lane.is_forward else "+")
    if not ranges:
        return is_facing
    return any(low <= lane.key.lane_id <= high and (is_facing or low * high > 0) for low, high in ranges)


def _get_stop_type(signal: Element) -> StopType | None:
    code = signal.get("type", "")
    if code in STOP_TYPE_BY_SIGN:
        return STOP_TYPE_BY_SIGN[code]
    is_other_signal = code.replace(".", "") in NON_VEHICLE_LIGHTS or code in DEFAULT_UNIT_BY_SPEED_SIGN
    return StopType.LIGHT if signal.get("dynamic") == "yes" and not is_other_signal else None


def _read_signal_id(signal: Element) -> int:
    """Return the id, or its CRC-32 if it is not an integer, because light states have integer ids."""
    text = read_text(signal, "id")
    try:
        return int(text)
    except ValueError:
        return zlib.crc32(text.encode())
