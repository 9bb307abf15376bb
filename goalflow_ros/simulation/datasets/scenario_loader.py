"""Recorded traffic scenarios: a map, the tracks of other road users and the trajectory of the ego vehicle."""

import difflib
import gzip
import json
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import has_signature
from goalflow_ros.common.state import (
    ACCELERATION,
    HEADING,
    SPEED,
    STATE_COUNT,
    STATE_SIZE,
    STEERING,
    STEP_S,
    YAW_RATE,
    Bools,
    Floats,
    Integers,
)
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.lane_network import LaneNetwork, create_lane_network
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame, wrap_angle
from goalflow_ros.scene import Boxes, Kind, Layer, Obstacles, Polygons, RoadMap
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE
from goalflow_ros.simulation.datasets.argoverse import read_argoverse_scenario
from goalflow_ros.simulation.datasets.commonroad import read_commonroad_scenario
from goalflow_ros.simulation.datasets.map_matching import RecordedLane

OBJECT_TYPE_BY_LABEL = {  # the documented track types, and their names in common data sets
    **dict.fromkeys(["vehicle", "car", "van", "truck", "bus", "trailer", "motorcycle"], Kind.VEHICLE),
    **dict.fromkeys(["pedestrian", "person"], Kind.PEDESTRIAN),
    **dict.fromkeys(["cyclist", "bicycle", "bicyclist", "bike"], Kind.BICYCLE),
}
ROAD_USER_TYPES = ("vehicle", "pedestrian", "cyclist")
MISSPELLING_SIMILARITY = 0.8  # difflib's ratio
MAX_UNCOMPRESSED_BYTES = 64 * 2**20
MAX_SAMPLE_COUNT = 5_000_000  # tracks times steps
SMOOTHING_WINDOW_STEPS = 15
MIN_COURSE_SPEED_MPS = 1.0  # below this, the direction of motion is too noisy to correct the heading


@dataclass(frozen=True)
class RecordedLight:
    stop_segment: Floats  # (2, 2) the stop point, and the end of the controlled lane
    red: Bools  # (T,)


@dataclass(frozen=True)
class RecordedScenario:
    """M tracks over T steps of 0.1 s, in the data set's frame."""

    name: str
    vehicle: VehicleSettings  # of the recorded ego vehicle
    ego_states: Floats  # (T, 11) smoothed, at the rear axle
    road: RoadMap  # the drivable area
    drivable_area: shapely.Geometry  # the union of the polygons of `road`
    lanes: list[RecordedLane]  # without bicycle lanes
    lights: list[RecordedLight]
    object_type: Integers  # (M,) of Kind
    size: Floats  # (M, 3) length, width and height
    pose: Floats  # (M, T, 3)
    velocity: Floats  # (M, T, 2)
    valid: Bools  # (M, T)

    def get_boxes(self, step: int) -> Boxes:
        """Return the tracks that are valid at `step`. An id is the track's index."""
        boxes = Boxes(
            np.arange(len(self.object_type)), self.object_type, self.size, self.pose[:, step], self.velocity[:, step]
        )
        return boxes.select(self.valid[:, step])

    def get_future_obstacles(self, step: int) -> Obstacles:
        """Return the recorded 4 s of the tracks from `step`. They are invalid after the end of the recording."""
        steps = step + np.arange(STATE_COUNT)
        clamped_steps = np.minimum(steps, len(self.ego_states) - 1)
        pose, velocity, valid = (
            self.pose[:, clamped_steps],
            self.velocity[:, clamped_steps],
            self.valid[:, clamped_steps] & (steps == clamped_steps),
        )
        return Obstacles(np.arange(len(self.object_type)), self.object_type, self.size[:, :2], pose, velocity, valid)

    def create_lane_network(self) -> LaneNetwork | None:
        return create_lane_network([lane.centerline for lane in self.lanes], [lane.successors for lane in self.lanes])

    def get_human_states(self, step: int) -> Floats:
        """Return the ego states (41, 11) from `step`, extrapolated at constant velocity after the recording."""
        steps = step + np.arange(STATE_COUNT)
        clamped_steps = np.minimum(steps, len(self.ego_states) - 1)
        states = self.ego_states[clamped_steps]
        states[:, :3] = advance_poses(states, (steps - clamped_steps) * STEP_S * self.ego_states[-1, SPEED])
        return states

    def get_human_plan(self, step: int) -> Floats:
        """Return the recorded trajectory (8, 3) from `step`, in the axle frame of that step."""
        return to_local_frame(self.get_human_states(step)[STEPS_PER_POSE::STEPS_PER_POSE, :3], self.ego_states[step])


def list_scenario_files(directory: Path) -> list[Path]:
    """Return the JSON and CommonRoad files of `directory`, and its Argoverse 2 files, also one level down."""
    files = [
        *directory.glob("*.json.gz"),
        *directory.glob("scenario_*.parquet"),
        *directory.glob("*/scenario_*.parquet"),
    ]
    files += [path for path in directory.glob("*.xml") if path.is_file() and has_signature(path, "<commonRoad")]
    if not files:
        raise GoalflowError(
            f"{directory} holds no scenarios (*.json.gz, CommonRoad *.xml or Argoverse 2 scenario_*.parquet)"
        )
    return sorted(files)


def load_scenario(path: Path) -> RecordedScenario:
    """Each format's reader returns the document of the JSON format, which is then validated."""
    read_document = {".parquet": read_argoverse_scenario, ".xml": read_commonroad_scenario}.get(path.suffix, _read_json)
    try:
        return _parse_scenario(read_document(path))
    except KeyError as error:
        raise GoalflowError(f"{path} is not a usable scenario: {error} is missing") from error
    except (
        AttributeError,
        ValueError,
        TypeError,
        IndexError,
        EOFError,
        RecursionError,
        gzip.BadGzipFile,
        zlib.error,
    ) as error:
        raise GoalflowError(f"{path} is not a usable scenario: {error}") from error


def _read_json(path: Path) -> Any:
    with gzip.open(path) as file:
        text = file.read(MAX_UNCOMPRESSED_BYTES + 1)
    if len(text) > MAX_UNCOMPRESSED_BYTES:
        raise ValueError(f"its uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES >> 20} MiB")
    return json.loads(text)


def _parse_scenario(document: dict[str, Any]) -> RecordedScenario:
    ego, tracks, steps = document["ego"], document["tracks"], int(_read_number(document, "num_steps"))
    if not np.isclose(_read_number(document, "dt"), STEP_S) or not SMOOTHING_WINDOW_STEPS <= steps == len(ego["x"]):
        raise ValueError(
            f"dt is {document['dt']}, num_steps is {steps} and ego has {len(ego['x'])} steps; "
            f"ego must have all of at least {SMOOTHING_WINDOW_STEPS} steps, {STEP_S} s apart"
        )
    if len(tracks) * steps > MAX_SAMPLE_COUNT:
        raise ValueError(f"{len(tracks)} tracks times {steps} steps exceed the limit of {MAX_SAMPLE_COUNT}")
    samples, valid = np.zeros((len(tracks), steps, 5)), np.zeros((len(tracks), steps), dtype=bool)
    for index, track in enumerate(tracks):
        step_indices = _read_step_indices(track, steps)
        samples[index, step_indices] = _read_columns(track, "x", "y", "yaw", "vx", "vy")
        valid[index, step_indices] = True
    object_types = np.array([_read_track_type(track) for track in tracks], dtype=int)
    size = np.array([_read_columns(track, "length", "width", "height") for track in tracks]).reshape(-1, 3)

    length, center = _read_number(ego, "length"), _read_number(ego, "rear_axle_to_center")
    vehicle = VehicleSettings(
        wheelbase=2 * center, front=length / 2 + center, rear=length / 2 - center, width=ego["width"]
    )
    areas = [shapely.Polygon(area["outer"], area["holes"]) for area in document["drivable"]]
    if not areas:
        raise ValueError("it has no drivable area")
    road = RoadMap(Polygons.from_shapely(areas), np.full(len(areas), Layer.DRIVABLE_AREA), np.zeros(len(areas), bool))
    map_fields = (
        road,
        shapely.union_all(shapely.buffer(areas, 0)),
        _read_lanes(document.get("lanes", [])),
        _read_lights(document),
    )
    ego_states = estimate_ego_states(_read_columns(ego, "x", "y", "yaw"), vehicle)
    return RecordedScenario(
        str(document["id"]),
        vehicle,
        ego_states,
        *map_fields,
        object_types,
        size,
        samples[..., :3],
        samples[..., 3:],
        valid,
    )


def _read_number(entry: dict[str, Any], key: str) -> float:
    with suppress(TypeError, ValueError):
        if np.isfinite(number := float(entry[key])):
            return number
    raise ValueError(f"{key} is {entry[key]!r}, but must be a finite number")


def _read_step_indices(track: dict[str, Any], step_count: int) -> Integers:
    indices = _read_columns(track, "steps")[:, 0]
    if not np.isin(indices, np.arange(step_count)).all():
        raise ValueError(f"the steps of track {track['id']} must be integers from 0 to {step_count - 1}")
    return indices.astype(int)


def _normalize_label(label: object) -> str:
    return str(label).strip().lower()


def _read_track_type(track: dict[str, Any]) -> Kind:
    """An unknown label is GENERIC. One that resembles a road user's is refused, since GENERIC would raise NC."""
    label = _normalize_label(track["type"])
    if label in OBJECT_TYPE_BY_LABEL:
        return OBJECT_TYPE_BY_LABEL[label]
    suggestions = [word for word in re.split(r"[\W_]+", label) if word in OBJECT_TYPE_BY_LABEL]
    if suggestions := suggestions or difflib.get_close_matches(label, ROAD_USER_TYPES, 1, MISSPELLING_SIMILARITY):
        raise ValueError(f"track {track['id']} has the type {track['type']!r}; write '{suggestions[0]}', or 'other'")
    return Kind.GENERIC


def _read_lanes(entries: list[dict[str, Any]]) -> list[RecordedLane]:
    centerlines = {entry["id"]: np.reshape(entry["centerline"], (-1, 2)).astype(float) for entry in entries}
    if not all(np.isfinite(line).all() for line in centerlines.values()):
        raise ValueError("a lane centerline is not finite")
    entries = [
        entry
        for entry in entries
        if OBJECT_TYPE_BY_LABEL.get(_normalize_label(entry["type"])) != Kind.BICYCLE
        and len(np.unique(centerlines[entry["id"]].round(2), axis=0)) > 1
    ]
    indices = {entry["id"]: index for index, entry in enumerate(entries)}
    return [
        RecordedLane(
            Polyline(centerlines[entry["id"]]),
            (np.reshape(entry["left"], (-1, 2)), np.reshape(entry["right"], (-1, 2))),
            [indices[name] for name in entry["successors"] if name in indices],
            entry["speed_limit"] and float(entry["speed_limit"]),
        )
        for entry in entries
    ]


def _read_lights(document: dict[str, Any]) -> list[RecordedLight]:
    lane_ends = {lane["id"]: lane["centerline"][-1] for lane in document.get("lanes", []) if lane["centerline"]}
    lights = []
    for light in document.get("lights", []):
        if len(light["states"]) != _read_number(document, "num_steps"):
            raise ValueError(f"the light of lane {light['lane']} must have a state for every step")
        stop_segment = np.array(
            [light["stop_point"][:2], lane_ends.get(light["lane"], light["stop_point"])[:2]], dtype=float
        )
        lights.append(
            RecordedLight(stop_segment, np.array([_normalize_label(state) == "red" for state in light["states"]]))
        )
    return lights


def _read_columns(track: dict[str, Any], *names: str) -> Floats:
    values = np.array([track[name] for name in names], dtype=float).T
    if not np.isfinite(values).all():
        raise ValueError(f"track {track['id']} is not finite")
    return values


def estimate_ego_states(center_poses: Floats, vehicle: VehicleSettings) -> Floats:
    """Return kinematically consistent rear axle states (T, 11) from noisy `center_poses` (T, 3)."""
    from scipy.signal import savgol_filter  # takes over a second, which generated scenarios do not need

    def filter_signal(values: Floats, derivative: int = 0) -> Floats:
        return savgol_filter(values, SMOOTHING_WINDOW_STEPS, 2, derivative, STEP_S, axis=0)

    heading = filter_signal(np.unwrap(center_poses[:, HEADING]))
    axle_positions = advance_poses(np.column_stack([center_poses[:, :2], heading]), -vehicle.center)[:, :2]
    velocity = filter_signal(axle_positions, 1)
    speed = np.maximum(velocity[:, 0] * np.cos(heading) + velocity[:, 1] * np.sin(heading), 0.0)
    slip_angle = wrap_angle(np.arctan2(velocity[:, 1], velocity[:, 0]) - heading)
    heading = filter_signal(
        heading + slip_angle * np.clip(speed / MIN_COURSE_SPEED_MPS - 1, 0, 1)
    )  # a rear axle has no slip

    states = np.zeros((len(center_poses), STATE_SIZE))
    states[:, :2], states[:, HEADING], states[:, SPEED] = filter_signal(axle_positions), wrap_angle(heading), speed
    states[:, ACCELERATION] = filter_signal(speed, 1)
    curvature = filter_signal(heading, 1) * speed / np.maximum(speed, MIN_COURSE_SPEED_MPS) ** 2
    states[:, STEERING], states[:, YAW_RATE] = np.arctan(vehicle.wheelbase * curvature), speed * curvature
    return states
