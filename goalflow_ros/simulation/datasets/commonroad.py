"""Reads a CommonRoad XML scenario of format 2018b or 2020a.

CommonRoad has no recorded ego vehicle, only a planning problem. Evaluation needs a reference trajectory, so one of
the recorded cars becomes the ego vehicle, and the scenario is cut to the steps at which that car exists.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, STEP_S, Floats, Integers
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import compute_box_corners, to_parent_frame, wrap_angle

SUPPORTED_VERSIONS: Final = ("2018b", "2020a")
MAX_FILE_BYTES: Final = 256 * 2**20
MAX_DURATION_S: Final = 3600.0
MAX_STATE_COUNT: Final = 10_000_000  # of all obstacles, after interpolation
MAX_LANELET_GAP_M: Final = 0.3  # narrower gaps between lanelets are drivable
REAR_AXLE_OFFSET_RATIO: Final = 0.29  # nominal distance from the box center to the rear axle, per length
EGO_TYPES: Final = ("car", "taxi")
# The track type and a nominal height in m of each obstacle type. Any other type is a generic object.
OBSTACLE_CLASSES: Final = {
    **dict.fromkeys([*EGO_TYPES, "parkedVehicle", "priorityVehicle", "motorcycle"], ("vehicle", 1.6)),
    **dict.fromkeys(["truck", "bus", "train"], ("vehicle", 3.2)),
    "bicycle": ("cyclist", 1.7),
    "pedestrian": ("pedestrian", 1.7),
}
GENERIC_CLASS: Final = ("other", 1.0)
UNDRIVABLE_LANELET_TYPES: Final = frozenset({"sidewalk", "crosswalk"})
SPEED_LIMIT_SIGN_IDS: Final = ("274", "R2-1", "B14", "B31", "C43", "R15", "r301", "3.24")
RED_COLORS: Final = ("red", "redYellow")


@dataclass(frozen=True)
class _Track:
    id: str
    obstacle_type: str
    size: Floats  # (2,) length and width, m
    steps: Integers | None  # (T,) consecutive steps of 0.1 s; None for a static obstacle
    poses: Floats  # (T, 3) of the box center; T is 1 for a static obstacle
    velocity: Floats  # (T, 2) m/s

    def get_rows(self, steps: Integers) -> tuple[Integers, Integers]:
        """Return the indices into `steps` at which the track exists, and its rows for them."""
        if self.steps is None:
            return np.arange(len(steps)), np.zeros(len(steps), int)
        return np.intersect1d(steps, self.steps, assume_unique=True, return_indices=True)[1:]

    def create_polygons(self, rows: Integers | slice) -> Any:
        return shapely.polygons(compute_box_corners(self.poses[rows], self.size))


def read_commonroad_scenario(path: Path) -> dict[str, Any]:
    """Return the scenario document of a CommonRoad file."""
    root = _parse_file(path)
    time_step_s = float(root.attrib["timeStepSize"])
    if not 0 < time_step_s < math.inf:
        raise ValueError(f"timeStepSize is {time_step_s}; it must be positive")
    lanelets = [lanelet for lanelet in root.findall("lanelet") if _is_drivable(lanelet)]
    speed_limits = _read_speed_limit_signs(root)
    lanes = [_convert_lanelet(lanelet, speed_limits) for lanelet in lanelets]
    drivable_area = _merge_lanes(lanes)
    obstacles = [element for element in root if element.tag in ("obstacle", "dynamicObstacle", "staticObstacle")]
    tracks = _read_tracks([element for element in obstacles if element.findtext("type") != "roadBoundary"], time_step_s)
    ego = _select_ego(tracks, drivable_area)
    steps = np.asarray(ego.steps)
    return {
        "id": root.get("benchmarkID", path.stem),
        "dt": STEP_S,
        "num_steps": len(steps),
        "ego": _convert_track(ego, steps) | {"rear_axle_to_center": REAR_AXLE_OFFSET_RATIO * ego.size[0]},
        "tracks": [entry for track in tracks if track is not ego and (entry := _convert_track(track, steps))["steps"]],
        "lanes": lanes,
        "lights": _convert_lights(root, lanelets, lanes, np.floor(steps * STEP_S / time_step_s + 1e-6)),
        "drivable": [
            {"outer": polygon.exterior.coords, "holes": [ring.coords for ring in polygon.interiors]}
            for polygon in shapely.get_parts(drivable_area)
        ],
    }


def _parse_file(path: Path) -> Element:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"its size exceeds {MAX_FILE_BYTES >> 20} MiB")
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(f"invalid XML: {error}") from None
    if (version := root.get("commonRoadVersion")) not in SUPPORTED_VERSIONS:
        raise ValueError(f"commonRoadVersion is {version}; it must be {' or '.join(SUPPORTED_VERSIONS)}")
    return root


def _read_number(element: Element, path: str, default: float | None = None) -> float:
    if (text := element.findtext(path)) is not None:
        if not math.isfinite(number := float(text)):
            raise ValueError(f"<{path}> of a <{element.tag}> is {text}; it must be finite")
        return number
    if default is None:
        raise ValueError(f"a <{element.tag}> has no <{path}>; intervals and regions are not supported")
    return default


def _read_points(element: Element, path: str) -> Floats:
    return np.reshape(
        [(_read_number(point, "x"), _read_number(point, "y")) for point in element.findall(path)], (-1, 2)
    )


def _read_references(element: Element, tag: str) -> list[str]:
    return [reference.attrib["ref"] for reference in element.iter(tag)]


def _is_drivable(lanelet: Element) -> bool:
    return not UNDRIVABLE_LANELET_TYPES.intersection(element.text for element in lanelet.findall("laneletType"))


def _read_speed_limit_signs(root: Element) -> dict[str, float]:
    """Return the speed limit in m/s by sign ID."""
    return {
        sign.attrib["id"]: _read_number(element, "additionalValue")
        for sign in root.findall("trafficSign")
        for element in sign.findall("trafficSignElement")
        if element.findtext("trafficSignID") in SPEED_LIMIT_SIGN_IDS and element.findtext("additionalValue")
    }


def _convert_lanelet(lanelet: Element, speed_limits: dict[str, float]) -> dict[str, Any]:
    left, right = _read_points(lanelet, "leftBound/point"), _read_points(lanelet, "rightBound/point")
    if not 2 <= len(left) == len(right):
        raise ValueError(f"the bounds of lanelet {lanelet.get('id')} have {len(left)} and {len(right)} points")
    limits = [speed_limits[sign] for sign in _read_references(lanelet, "trafficSignRef") if sign in speed_limits]
    limit = min([_read_number(lanelet, "speedLimit", math.inf), *limits])
    is_bicycle_lane = any(element.text == "bicycleLane" for element in lanelet.findall("laneletType"))
    return {
        "id": lanelet.attrib["id"],
        "type": "bicycle" if is_bicycle_lane else "vehicle",
        "centerline": ((left + right) / 2).tolist(),
        "left": left,
        "right": right,
        "successors": _read_references(lanelet, "successor"),
        "speed_limit": limit if limit < math.inf else None,
    }


def _merge_lanes(lanes: list[dict[str, Any]]) -> shapely.Geometry:
    """Return the union of the lanes, after a morphological closing."""
    if not lanes:
        raise ValueError("it has no drivable lanelet")
    polygons = shapely.make_valid([shapely.Polygon(np.r_[lane["left"], lane["right"][::-1]]) for lane in lanes])
    dilated = shapely.union_all(shapely.buffer(polygons, MAX_LANELET_GAP_M / 2, join_style="mitre"))
    return dilated.buffer(-MAX_LANELET_GAP_M / 2, join_style="mitre")


def _read_shape(obstacle: Element) -> tuple[Floats, Floats]:
    """Return the pose (3,), relative to the obstacle's state, and the size (2,) of the box around its shape."""
    shapes = obstacle.findall("shape/*")
    if len(shapes) != 1 or shapes[0].tag not in ("rectangle", "circle", "polygon"):
        raise ValueError(f"obstacle {obstacle.get('id')} must have one rectangle, circle or polygon as its shape")
    shape = shapes[0]
    if shape.tag == "polygon":
        rectangle = shapely.Polygon(_read_points(shape, "point")).minimum_rotated_rectangle
        corners = shapely.get_coordinates(rectangle)
        edges = np.diff(corners, axis=0)
        headings, lengths = np.arctan2(edges[:, 1], edges[:, 0]), np.hypot(*edges.T)
        index = int(np.argmin(np.abs(headings)))  # the edge that is nearest to the obstacle's forward direction
        return np.r_[corners[:4].mean(axis=0), headings[index]], lengths[[index, index - 1]]
    pose = np.array([_read_number(shape, path, 0.0) for path in ("center/x", "center/y", "orientation")])
    if shape.tag == "circle":
        return pose, np.full(2, 2 * _read_number(shape, "radius"))
    return pose, np.array([_read_number(shape, "length"), _read_number(shape, "width")])


def _read_tracks(obstacles: list[Element], time_step_s: float) -> list[_Track]:
    tracks, state_count = [], 0
    for obstacle in obstacles:
        tracks.append(_read_track(obstacle, time_step_s))
        state_count += len(tracks[-1].poses)
        if state_count > MAX_STATE_COUNT:
            raise ValueError(f"its obstacles have more than {MAX_STATE_COUNT:,} states at steps of {STEP_S} s")
    return tracks


def _read_track(obstacle: Element, time_step_s: float) -> _Track:
    """Read an obstacle, and interpolate its states linearly at multiples of 0.1 s."""
    obstacle_id, obstacle_type = obstacle.attrib["id"], obstacle.findtext("type", "unknown")
    if obstacle.find("occupancySet") is not None:
        raise ValueError(f"obstacle {obstacle_id} has a set-based prediction; only trajectories are supported")
    states = [*obstacle.findall("initialState"), *obstacle.findall("trajectory/state")]
    paths = "position/point/x", "position/point/y", "orientation/exact"
    shape_pose, size = _read_shape(obstacle)
    poses = np.array(
        [to_parent_frame(shape_pose, np.array([_read_number(state, path) for path in paths])) for state in states]
    )
    if obstacle.tag == "staticObstacle" or obstacle.findtext("role") == "static":
        return _Track(obstacle_id, obstacle_type, size, None, poses[:1], np.zeros((1, 2)))

    times = np.array([_read_number(state, "time/exact") for state in states]) * time_step_s
    if (np.diff(times) <= 0).any() or np.abs(times).max() > MAX_DURATION_S:
        raise ValueError(f"the times of obstacle {obstacle_id} must ascend and stay within {MAX_DURATION_S:g} s")
    speeds = np.array([_read_number(state, "velocity/exact", math.nan) for state in states])
    if np.isfinite(speeds).all():
        courses = poses[:, HEADING] - shape_pose[HEADING]
        velocity = speeds[:, None] * np.column_stack([np.cos(courses), np.sin(courses)])
    else:
        velocity = np.gradient(poses[:, :2], times, axis=0) if len(times) > 1 else np.zeros((1, 2))
    steps = np.arange(math.ceil(times[0] / STEP_S - 1e-6), math.floor(times[-1] / STEP_S + 1e-6) + 1)
    columns = poses[:, 0], poses[:, 1], np.unwrap(poses[:, HEADING]), *velocity.T
    x, y, heading, vx, vy = (np.interp(steps * STEP_S, times, column) for column in columns)
    return _Track(
        obstacle_id, obstacle_type, size, steps, np.column_stack([x, y, wrap_angle(heading)]), np.column_stack([vx, vy])
    )


def _select_ego(tracks: list[_Track], drivable_area: shapely.Geometry) -> _Track:
    """Return the car that stays on the road without a contact for the most steps. Distance breaks ties."""
    ego_candidates = [
        track for track in tracks if track.obstacle_type in EGO_TYPES and track.steps is not None and len(track.steps)
    ]
    ego_candidates.sort(key=lambda track: (len(track.poses), compute_arc_lengths(track.poses)[-1]), reverse=True)
    for candidate in ego_candidates:
        footprints = candidate.create_polygons(slice(None))
        if shapely.contains(drivable_area, footprints).all() and not any(
            _has_contact(footprints, np.asarray(candidate.steps), other) for other in tracks if other is not candidate
        ):
            return candidate
    raise ValueError(
        f"none of its {len(ego_candidates)} recorded cars stays on the road without a contact, so none can be the ego"
    )


def _has_contact(footprints: Any, steps: Integers, other: _Track) -> bool:
    indices, rows = other.get_rows(steps)
    return bool(len(rows) and shapely.intersects(footprints[indices], other.create_polygons(rows)).any())


def _convert_track(track: _Track, steps: Integers) -> dict[str, Any]:
    indices, rows = track.get_rows(steps)
    track_type, height = OBSTACLE_CLASSES.get(track.obstacle_type, GENERIC_CLASS)
    columns = zip(("x", "y", "yaw", "vx", "vy"), (*track.poses[rows].T, *track.velocity[rows].T), strict=True)
    size = {"length": float(track.size[0]), "width": float(track.size[1]), "height": height}
    return {"id": track.id, "type": track_type, "steps": indices.tolist()} | size | dict(columns)


def _convert_lights(
    root: Element, lanelets: list[Element], lanes: list[dict[str, Any]], time_steps: Floats
) -> list[dict[str, Any]]:
    """A lanelet with lights for several directions is red only while all of them are."""
    is_red = {light.attrib["id"]: _evaluate_cycle(light, time_steps) for light in root.findall("trafficLight")}
    lights = []
    for lanelet, lane in zip(lanelets, lanes, strict=True):
        if light_ids := _read_references(lanelet, "trafficLightRef"):
            stop_line = _read_points(lanelet, "stopLine/point")
            stop_point = stop_line.mean(axis=0) if len(stop_line) else lane["centerline"][-1]
            states = np.where(np.all([is_red[light_id] for light_id in light_ids], axis=0), "red", "green")
            lights.append({"lane": lane["id"], "stop_point": stop_point, "states": states})
    return lights


def _evaluate_cycle(light: Element, time_steps: Floats) -> Any:
    """Return whether `light` is red at each of the file's `time_steps`."""
    phases = light.findall("cycle/cycleElement")
    end_steps = np.cumsum([_read_number(phase, "duration") for phase in phases])
    if not phases or end_steps[-1] <= 0 or light.findtext("active") == "false":
        return np.zeros(len(time_steps), bool)
    cycle_steps = (time_steps - _read_number(light, "cycle/timeOffset", 0.0)) % end_steps[-1]
    return np.isin([phase.findtext("color", "") for phase in phases], RED_COLORS)[
        np.searchsorted(end_steps, cycle_steps, "right")
    ]
