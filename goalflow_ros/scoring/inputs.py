"""Validation of the arguments of `score_trajectories`. The kernels do no bounds checks, so shapes are checked here."""

from collections.abc import Iterator
from typing import Any, Final

import numpy as np

from goalflow_ros.common.arrays import as_float_array, check_array
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HORIZON_S, STATE_COUNT, STATE_SIZE, Floats
from goalflow_ros.scene import Layer, Polygons, World
from goalflow_ros.scoring.pdm_scorer import PreviousRollout

MAX_POSE_MAGNITUDE: Final = 1e4  # m and rad
STANDARD_POSE_COUNTS: Final = (8, 40)  # NAVSIM's two samplings of HORIZON_S; any other count is ambiguous
MIN_POSE_INTERVAL_S: Final = 1e-3
MAX_POSE_INTERVAL_S: Final = 60.0
MAX_HISTORY_DURATION_S: Final = 60.0
VALUES_PER_BLOCK: Final = 1 << 18  # converted to float64 at a time


class TrajectoryArray:
    """Trajectories (N, P, 3) in the caller's array or tensor, which is converted to float64 one slice at a time."""

    def __init__(self, trajectories: Any, pose_interval_s: float | None, name: str = "trajectories") -> None:
        is_sliceable = isinstance(trajectories, np.ndarray) or hasattr(trajectories, "detach")
        self._values, self._name = trajectories if is_sliceable else as_float_array(trajectories, name), name
        shape = tuple(self._values.shape)
        if len(shape) != 3 or shape[1] == 0 or shape[2] != 3:
            raise GoalflowError(f"{name} must have the shape (N, poses, 3), with x, y and heading, not {shape}")
        self.count, self.pose_count = shape[:2]
        self.pose_interval_s = _resolve_pose_interval(pose_interval_s, self.pose_count, name)
        self.min_xy, self.max_xy = np.zeros(2), np.zeros(2)  # of all poses and the origin
        for start, block in self._iterate_blocks():
            if not -MAX_POSE_MAGNITUDE <= block.min() <= block.max() <= MAX_POSE_MAGNITUDE:
                index = np.argwhere(~(np.abs(block) <= MAX_POSE_MAGNITUDE))[0]
                raise GoalflowError(
                    f"{name}[{start + index[0]}, {index[1]}, {index[2]}] is {block[tuple(index)]:g}; poses must be "
                    f"finite, relative to the present rear axle, and at most {MAX_POSE_MAGNITUDE:g} in magnitude"
                )
            self.min_xy = np.minimum(self.min_xy, [block[..., 0].min(), block[..., 1].min()])
            self.max_xy = np.maximum(self.max_xy, [block[..., 0].max(), block[..., 1].max()])

    def get_slice(self, start: int, count: int) -> Floats:
        return as_float_array(self._values[start : start + count], self._name)

    def _iterate_blocks(self) -> Iterator[tuple[int, Floats]]:
        block_size = max(VALUES_PER_BLOCK // (3 * self.pose_count), 1)
        return ((start, self.get_slice(start, block_size)) for start in range(0, self.count, block_size))


def _resolve_pose_interval(pose_interval_s: float | None, pose_count: int, name: str) -> float:
    if pose_interval_s is None:
        if pose_count not in STANDARD_POSE_COUNTS:
            raise GoalflowError(
                f"{name} has {pose_count} poses; the pose interval is inferred only for 8 or 40 poses, "
                "so pass it, and omit the pose at time 0"
            )
        return HORIZON_S / pose_count
    if not MIN_POSE_INTERVAL_S <= pose_interval_s <= MAX_POSE_INTERVAL_S:
        raise GoalflowError(
            f"the pose interval is {pose_interval_s} s; "
            f"it must be from {MIN_POSE_INTERVAL_S:g} to {MAX_POSE_INTERVAL_S:g} s"
        )
    return float(pose_interval_s)


def convert_previous_rollout(previous: tuple[Any, float]) -> PreviousRollout:
    if not isinstance(previous, tuple | list) or len(previous) != 2:
        raise GoalflowError(f"previous must be a pair of states ({STATE_COUNT}, {STATE_SIZE}) and their age in s")
    states = as_float_array(previous[0], "previous[0]")
    check_array("previous[0]", states, (STATE_COUNT, STATE_SIZE))
    age_s = as_float_array(previous[1], "previous[1]")
    check_array("previous[1]", age_s, ())
    return states, float(age_s)


def check_world(world: World) -> None:
    """Raise GoalflowError for an array of `world` that has the wrong shape or is not finite."""
    if not isinstance(world, World):
        raise GoalflowError(
            f"world is a {type(world).__name__}; pass a World, such as load_scene(path).world or "
            "goalflow_ros.navsim.world_from_metric_cache(metric_cache)"
        )
    check_array("world.ego", world.ego, (STATE_SIZE,))
    obstacles = world.obstacles
    object_count = len(obstacles.kind)
    step_count = max(np.shape(obstacles.valid)[-1], STATE_COUNT)
    check_array("world.obstacles.size", obstacles.size, (object_count, 2))
    check_array("world.obstacles.valid", obstacles.valid, (object_count, step_count))
    for name, values, width in (("pose", obstacles.pose, 3), ("velocity", obstacles.velocity, 2)):
        check_array(f"world.obstacles.{name}", values, (object_count, step_count, width), obstacles.valid)
    if (road := world.road) is not None:
        _check_polygons("world.road.polygons", road.polygons, len(road.layer))
        check_array("world.road.on_route", road.on_route, (len(road.layer),))
        if ((road.layer < 0) | (road.layer >= len(Layer))).any():
            raise GoalflowError(f"world.road.layer must be from 0 to {len(Layer) - 1}")
    if (lights := world.lights) is not None:
        _check_polygons("world.lights.polygons", lights.polygons, len(lights.red))
        check_array("world.lights.red", lights.red, (len(lights.red), STATE_COUNT))
    if world.centerline is not None:
        check_array("world.centerline", world.centerline, (len(world.centerline), 3))
    check_array("world.past_states", world.past_states, (len(world.past_times), STATE_SIZE))
    if not ((np.diff(world.past_times) > 0).all() and (np.abs(world.past_times) <= MAX_HISTORY_DURATION_S).all()):
        raise GoalflowError(f"world.past_times must ascend and lie within {MAX_HISTORY_DURATION_S:g} s of now")


def _check_polygons(name: str, polygons: Polygons, polygon_count: int) -> None:
    check_array(f"{name}.xy", polygons.xy, (len(polygons.xy), 2))
    offsets, owners = polygons.ring_start, polygons.ring_polygon
    if (
        len(offsets) != len(owners) + 1
        or offsets[0] != 0
        or offsets[-1] != len(polygons.xy)
        or (np.diff(offsets) < 0).any()
    ):
        raise GoalflowError(f"{name}.ring_start must divide the {len(polygons.xy)} vertices into {len(owners)} rings")
    if not np.array_equal(np.unique(owners), np.arange(polygon_count)) or (np.diff(owners) < 0).any():
        raise GoalflowError(f"{name}.ring_polygon must list each of the {polygon_count} polygons, in order")
