"""Scenes as `.npz` files: a world and the candidate trajectories to evaluate in it. See docs/scoring.md."""

import json
import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import POSE_COUNT, POSE_INTERVAL_S, STATE_COUNT, STATE_SIZE, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.control.lqr_tracker import TrackerName
from goalflow_ros.scene import (
    Boxes,
    Kind,
    Layer,
    Lights,
    Obstacles,
    OccupancyGrid,
    Polygons,
    RoadMap,
    SurfaceState,
    World,
)
from goalflow_ros.scoring.inputs import MAX_HISTORY_DURATION_S
from goalflow_ros.scoring.pdm_scorer import PreviousRollout
from goalflow_ros.scoring.pdm_simulator import simulate_trajectories

FORMAT_VERSION = 1
MAX_UNCOMPRESSED_BYTES = 256 * 2**20
MAX_PLAN_COUNT = 20_000
MAX_MAGNITUDE = 1e8
MIN_GRID_RESOLUTION_M = 0.05


@dataclass(frozen=True)
class Scene:
    world: World
    plans: Floats  # (N, 8, 3) relative to the present rear axle
    previous: tuple[Floats, Floats] | None = None  # the state (11,) 0.5 s ago and the plan (8, 3) that was made then
    tracker: TrackerName = "navsim"

    def simulate_previous_plan(self, vehicle: VehicleSettings) -> PreviousRollout | None:
        if self.previous is None:
            return None
        ego, plan = self.previous
        return simulate_trajectories(plan[None], ego, vehicle)[0], POSE_INTERVAL_S


def save_scene(path: Path, world: World, plans: Floats, note: str = "", tracker: TrackerName = "navsim") -> None:
    """Write the fields of `world` that are not None. The point cloud is omitted, since validation does not read it."""
    obstacles = world.obstacles
    fields: dict[str, Any] = {
        "meta": json.dumps({"format": FORMAT_VERSION, "name": path.stem, "note": note, "tracker": tracker}),
        "ego_state": world.ego,
        "past_times": world.past_times,
        "past_states": world.past_states,
        "plans": plans,
        "obj_id": obstacles.id,
        "obj_type": obstacles.kind,
        "obj_size": obstacles.size,
        "obj_pose": obstacles.pose,
        "obj_velocity": obstacles.velocity,
        "obj_valid": obstacles.valid,
        "centerline": world.centerline,
        "speed_limit": world.speed_limit,
        "sight": world.sight,
        "stop_distance": world.stop_distance,
    }
    if grid := world.grid:
        fields |= {"grid_surface": grid.surface, "grid_corner": grid.corner}
        fields |= {"grid_resolution": grid.resolution, "grid_occupied": grid.occupied}
    if len(world.person_sized_ids):
        fields["person_sized_ids"] = world.person_sized_ids
    if occluders := world.screens:
        fields |= {"screen_pose": occluders.pose, "screen_size": occluders.size}
    if road := world.road:
        fields |= _to_polygon_fields("map", road.polygons) | {"map_layer": road.layer, "map_on_route": road.on_route}
    if lights := world.lights:
        fields |= _to_polygon_fields("red", lights.polygons) | {"red_active": lights.red}
    with path.open("wb") as file:
        np.savez_compressed(file, **{name: value for name, value in fields.items() if value is not None})


def load_scene(path: Path | str) -> Scene:
    """Read a scene file. Raises GoalflowError, naming the field, for a file that is malformed or too large."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise GoalflowError(f"its uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES >> 20} MiB")
        with np.load(path, allow_pickle=False) as arrays:
            return _read_scene(_FieldReader(arrays))
    except (GoalflowError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise GoalflowError(f"{path} is not a usable scene: {error}") from error


def _to_polygon_fields(prefix: str, polygons: Polygons) -> dict[str, Any]:
    return {f"{prefix}_{name}": array for name, array in vars(polygons).items()}


class _FieldReader:
    """Reads and validates an archive's arrays. A string in a shape is a dimension that must agree between fields."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = arrays
        self.sizes: dict[str, int] = {}

    def has_prefix(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.arrays)

    def read_array(
        self, name: str, *shape: int | str, dtype: type = float, require_finite: bool = True
    ) -> NDArray[Any]:
        if name not in self.arrays:
            raise GoalflowError(f"`{name}` is missing")
        array = np.asarray(self.arrays[name])
        if array.dtype.kind not in {float: "fiu", int: "iu", bool: "b"}[dtype] and array.size:
            raise GoalflowError(f"`{name}` must hold {dtype.__name__} values, not {array.dtype}")
        for size, actual in zip(shape, array.shape, strict=False):
            if isinstance(size, str):
                self.sizes.setdefault(size, actual)
        expected = tuple(self.sizes.get(size, size) if isinstance(size, str) else size for size in shape)
        if array.shape != expected:
            raise GoalflowError(f"`{name}` must have the shape {expected}, not {array.shape}")
        array = array.astype(dtype)
        if require_finite and dtype is float and not (np.abs(array) < MAX_MAGNITUDE).all():
            raise GoalflowError(f"`{name}` must be finite and below {MAX_MAGNITUDE:g}")
        return array

    def read_enum_values(self, name: str, size: str, count: int) -> NDArray[Any]:
        array = self.read_array(name, size, dtype=int)
        if ((array < 0) | (array >= count)).any():
            raise GoalflowError(f"`{name}` must be between 0 and {count - 1}")
        return array

    def read_optional_scalar(self, name: str) -> float | None:
        """Return a nonnegative number, or None if it is absent or not finite."""
        value = float(self.read_array(name, require_finite=False)) if name in self.arrays else math.nan
        if value < 0:
            raise GoalflowError(f"`{name}` must not be negative")
        return value if math.isfinite(value) else None

    def read_polygons(self, prefix: str, count: int) -> Polygons:
        xy = self.read_array(f"{prefix}_xy", f"{prefix} vertices", 2)
        ring_polygons = self.read_array(f"{prefix}_ring_polygon", f"{prefix} rings", dtype=int)
        ring_offsets = self.read_array(f"{prefix}_ring_start", len(ring_polygons) + 1, dtype=int)
        if (
            ring_offsets[0] != 0
            or ring_offsets[-1] != len(xy)
            or ring_offsets.min() < 0
            or (np.diff(ring_offsets) < 3).any()
        ):
            raise GoalflowError(f"`{prefix}_ring_start` must divide `{prefix}_xy` into rings of at least 3 points")
        if not np.array_equal(np.unique(ring_polygons), np.arange(count)) or (np.diff(ring_polygons) < 0).any():
            raise GoalflowError(f"`{prefix}_ring_polygon` must list each of the {count} polygons, in order")
        return Polygons(xy, ring_offsets, ring_polygons)


def _read_scene(fields: _FieldReader) -> Scene:
    meta = json.loads(str(fields.arrays["meta"])) if "meta" in fields.arrays else {"format": FORMAT_VERSION}
    if not isinstance(meta, dict) or meta.get("format") != FORMAT_VERSION:
        raise GoalflowError(f"`meta` must specify format {FORMAT_VERSION}, the only supported format")
    if (tracker := meta.get("tracker", "navsim")) not in get_args(TrackerName):
        raise GoalflowError(f"the tracker in `meta` must be {' or '.join(get_args(TrackerName))}")
    plans = fields.read_array("plans", "N", POSE_COUNT, 3, require_finite=False)
    if not 1 <= len(plans) <= MAX_PLAN_COUNT:
        raise GoalflowError(f"it must hold 1 to {MAX_PLAN_COUNT} plans, not {len(plans)}")

    optional_fields: dict[str, Any] = {
        name: fields.read_optional_scalar(name) for name in ("speed_limit", "sight", "stop_distance")
    }
    if fields.has_prefix("screen_"):
        pose, size = fields.read_array("screen_pose", "S", 3), fields.read_array("screen_size", "S", 3)
        optional_fields["screens"] = Boxes(
            np.arange(len(pose)), np.full(len(pose), Kind.GENERIC), size, pose, 0 * pose[:, :2]
        )
    if fields.has_prefix("grid_"):
        optional_fields["grid"] = _read_grid(fields)
    if fields.has_prefix("person_sized_ids"):
        optional_fields["person_sized_ids"] = fields.read_array("person_sized_ids", "persons", dtype=int)
    if fields.has_prefix("map_"):
        layer = fields.read_enum_values("map_layer", "P", len(Layer))
        optional_fields["road"] = RoadMap(
            fields.read_polygons("map", len(layer)), layer, fields.read_array("map_on_route", "P", dtype=bool)
        )
    if fields.has_prefix("red_"):
        is_red = fields.read_array("red_active", "R", STATE_COUNT, dtype=bool)
        optional_fields["lights"] = Lights(fields.read_polygons("red", len(is_red)), is_red)
    if fields.has_prefix("centerline"):
        optional_fields["centerline"] = fields.read_array("centerline", "K", 3)
        if len(optional_fields["centerline"]) < 2:
            raise GoalflowError("`centerline` must have at least 2 poses")
    if fields.has_prefix("past_"):
        times = fields.read_array("past_times", "H")
        if (np.diff(times) <= 0).any() or (np.abs(times) > MAX_HISTORY_DURATION_S).any():
            raise GoalflowError(f"`past_times` must ascend and lie within {MAX_HISTORY_DURATION_S:g} s of now")
        optional_fields |= {"past_times": times, "past_states": fields.read_array("past_states", "H", STATE_SIZE)}
    previous = None
    if fields.has_prefix("prev_"):
        previous = fields.read_array("prev_ego_state", STATE_SIZE), fields.read_array("prev_plan", POSE_COUNT, 3)
    world = World(fields.read_array("ego_state", STATE_SIZE), _read_obstacles(fields), **optional_fields)
    return Scene(world, plans, previous, tracker)


def _read_grid(fields: _FieldReader) -> OccupancyGrid:
    surface, resolution = (
        fields.read_array("grid_surface", "rows", "columns", dtype=int),
        float(fields.read_array("grid_resolution")),
    )
    if ((surface < 0) | (surface >= len(SurfaceState))).any():
        raise GoalflowError(f"`grid_surface` must be between 0 and {len(SurfaceState) - 1}")
    if resolution < MIN_GRID_RESOLUTION_M:
        raise GoalflowError(f"`grid_resolution` is {resolution:g}; it must be at least {MIN_GRID_RESOLUTION_M} m")
    corner, occupied = fields.read_array("grid_corner", 3), fields.read_array("grid_occupied", "occupied cells", 3)
    return OccupancyGrid(surface.astype(np.uint8), corner, resolution, occupied)


def _read_obstacles(fields: _FieldReader) -> Obstacles:
    if not fields.has_prefix("obj_"):
        empty = np.zeros((0, STATE_COUNT, 3))
        return Obstacles(np.arange(0), np.arange(0), empty[:, 0, :2], empty, empty[..., :2], empty[..., 0] > 0)
    object_types = fields.read_enum_values("obj_type", "M", len(Kind))
    size = fields.read_array("obj_size", "M", 2)
    if (size < 0).any():
        raise GoalflowError("`obj_size` must not be negative")
    return Obstacles(
        fields.read_array("obj_id", "M", dtype=int) if fields.has_prefix("obj_id") else np.arange(len(object_types)),
        object_types,
        size,
        fields.read_array("obj_pose", "M", STATE_COUNT, 3),
        fields.read_array("obj_velocity", "M", STATE_COUNT, 2),
        fields.read_array("obj_valid", "M", STATE_COUNT, dtype=bool),
    )
