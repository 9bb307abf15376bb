"""Reads an Argoverse 2 motion forecasting scenario as published: a Parquet file of tracks and a JSON map."""

import json
from pathlib import Path
from typing import Any, Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STEP_S

MAX_MAP_BYTES: Final = 256 * 2**20
EGO_TRACK_ID: Final = "AV"
EGO_FIELDS: Final = {"length": 4.88, "width": 2.0, "height": 1.6, "rear_axle_to_center": 1.4}  # m
MAX_ROW_COUNT: Final = 5_000_000
# The data set has no sizes. These are the track type and a nominal length, width and height in m for each class.
OBJECT_CLASSES: Final = {
    "vehicle": ("vehicle", 4.5, 1.9, 1.6),
    "bus": ("vehicle", 12.0, 2.6, 3.2),
    "motorcyclist": ("vehicle", 2.2, 0.8, 1.6),
    "cyclist": ("cyclist", 1.8, 0.6, 1.7),
    "pedestrian": ("pedestrian", 0.6, 0.6, 1.7),
    "riderless_bicycle": ("static", 1.7, 0.5, 1.0),
    "static": ("static", 0.5, 0.5, 1.0),
    "construction": ("static", 0.5, 0.5, 1.0),
    "background": ("static", 0.5, 0.5, 1.0),
    "unknown": ("other", 0.5, 0.5, 1.0),
}
TRACK_COLUMNS: Final = {
    "steps": "timestep",
    "x": "position_x",
    "y": "position_y",
    "yaw": "heading",
    "vx": "velocity_x",
    "vy": "velocity_y",
}


def read_argoverse_scenario(path: Path) -> dict[str, Any]:
    """Return the scenario document for `scenario_<id>.parquet`, beside which is `log_map_archive_<id>.json`."""
    scenario_id = path.stem.removeprefix("scenario_")
    map_path = path.with_name(f"log_map_archive_{scenario_id}.json")
    if not map_path.is_file():
        raise ValueError(f"its map {map_path} is missing")
    if map_path.stat().st_size > MAX_MAP_BYTES:
        raise ValueError(f"the size of its map {map_path} exceeds {MAX_MAP_BYTES >> 20} MiB")
    tracks = _read_tracks(path)
    if EGO_TRACK_ID not in tracks:
        raise ValueError(f"it has no track '{EGO_TRACK_ID}' of the recording vehicle")
    ego, static_map = tracks.pop(EGO_TRACK_ID), json.loads(map_path.read_bytes())
    if ego["steps"] != list(range(len(ego["steps"]))):
        raise ValueError(f"the track '{EGO_TRACK_ID}' must have every timestep from 0")
    return {
        "id": scenario_id,
        "dt": STEP_S,
        "num_steps": len(ego["steps"]),
        "ego": ego | EGO_FIELDS,
        "tracks": list(tracks.values()),
        "lanes": [_convert_lane(segment) for segment in static_map["lane_segments"].values()],
        "drivable": [
            {"outer": _to_xy(area["area_boundary"]), "holes": []} for area in static_map["drivable_areas"].values()
        ],
    }


def _read_tracks(path: Path) -> dict[str, dict[str, Any]]:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise GoalflowError(f"reading {path} requires pyarrow; install the extra goalflow_ros[argoverse]") from error

    with parquet.ParquetFile(path) as file:
        if file.metadata.num_rows > MAX_ROW_COUNT:
            raise ValueError(f"its {file.metadata.num_rows} rows exceed the limit of {MAX_ROW_COUNT}")
        columns = file.read(["track_id", "object_type", *TRACK_COLUMNS.values()]).to_pydict()
    tracks: dict[str, dict[str, Any]] = {}
    for row in np.argsort(columns["timestep"], kind="stable").tolist():
        track_id, object_class = columns["track_id"][row], columns["object_type"][row]
        if track_id not in tracks:
            if object_class not in OBJECT_CLASSES:
                raise ValueError(f"track {track_id} has the unknown object_type {object_class!r}")
            attributes = dict(zip(("type", "length", "width", "height"), OBJECT_CLASSES[object_class], strict=True))
            tracks[track_id] = {"id": track_id} | attributes | {key: [] for key in TRACK_COLUMNS}
        for key, column in TRACK_COLUMNS.items():
            tracks[track_id][key].append(columns[column][row])
    return tracks


def _convert_lane(segment: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": segment["id"],
        "type": segment["lane_type"],
        "centerline": _to_xy(segment["centerline"]),
        "left": _to_xy(segment["left_lane_boundary"]),
        "right": _to_xy(segment["right_lane_boundary"]),
        "successors": segment["successors"],
        "speed_limit": None,
    }


def _to_xy(points: list[dict[str, float]]) -> list[tuple[float, float]]:
    return [(point["x"], point["y"]) for point in points]
