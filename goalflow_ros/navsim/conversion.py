"""Conversion of a NAVSIM MetricCache to a world.

It reads the stored attributes of NAVSIM's objects and calls none of their methods, so it also accepts the inert
records of `load_metric_cache`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, HORIZON_S, STATE_COUNT, STEP_S, Bools, Floats, Integers
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.scene import Kind, Layer, Lights, Obstacles, Polygons, RoadMap
from goalflow_ros.scoring.navsim_world import NavsimWorld
from goalflow_ros.scoring.pdm_scorer import NavsimVersion
from goalflow_ros.scoring.pdm_simulator import compute_step_times_us

OBJECT_TYPE_BY_NAME: Final = {
    "VEHICLE": Kind.VEHICLE,
    "PEDESTRIAN": Kind.PEDESTRIAN,
    "BICYCLE": Kind.BICYCLE,
    "TRAFFIC_CONE": Kind.CONE,
    "BARRIER": Kind.BARRIER,
    "CZONE_SIGN": Kind.SIGN,
    "GENERIC_OBJECT": Kind.GENERIC,
    "EGO": Kind.VEHICLE,
}
LAYER_BY_NAME: Final = {  # the scorer ignores all other layers
    "ROADBLOCK": Layer.ROADBLOCK,
    "INTERSECTION": Layer.INTERSECTION,
    "DRIVABLE_AREA": Layer.DRIVABLE_AREA,
    "CARPARK_AREA": Layer.CAR_PARK,
    "LANE": Layer.LANE,
    "LANE_CONNECTOR": Layer.LANE_CONNECTOR,
}
RED_LIGHT_PREFIX: Final = "red_light"
REQUIRED_STEP_COUNTS: Final = {"v1": STATE_COUNT + 9, "v2": STATE_COUNT}  # TTC of version 1 reads 0.9 s further
BOX_TOLERANCE_M: Final = 1e-6
PACIFICA: Final = VehicleSettings()


class OccupancyFrame(NamedTuple):
    """The objects and red lane connectors of one step."""

    tokens: Sequence[str]
    polygons: Sequence[shapely.Polygon]


def world_from_metric_cache(metric_cache: Any) -> NavsimWorld:
    """Convert a MetricCache of NAVSIM v1 or v2, or the result of `load_metric_cache`, for `score_trajectories`.

    The cache is not modified. Raises GoalflowError, naming the cause, for content that cannot be scored exactly.
    """
    if isinstance(metric_cache, str) or hasattr(metric_cache, "__fspath__"):
        raise GoalflowError(f"metric_cache is the path {metric_cache}; pass load_metric_cache(path) instead")
    try:
        return _convert_metric_cache(metric_cache)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise GoalflowError(
            f"the {type(metric_cache).__name__} is not a MetricCache of NAVSIM v1.1 or v2: "
            f"{type(error).__name__}: {error}"
        ) from error


def replace_traffic(world: NavsimWorld, detections_tracks: Sequence[Any]) -> NavsimWorld:
    """Return `world` with the objects of NAVSIM's `detections_tracks`, one entry per step, from a traffic policy."""
    frames = []
    first_detections: dict[str, Any] = {}
    for detections in detections_tracks:
        objects = {item.track_token: item for item in detections.tracked_objects}
        frames.append(OccupancyFrame(list(objects), [item.box.geometry for item in objects.values()]))
        first_detections = objects | first_detections
    obstacles, _ = _convert_frames(frames, first_detections, ())
    return replace(world, obstacles=obstacles, removes_initial_contacts=False)


def check_vehicle_parameters(parameters: Any, owner_name: str) -> None:
    """NAVSIM's tracker and comfort metrics always assume a Pacifica, whatever the other components are given."""
    dimensions = parameters.wheel_base, parameters.front_length, parameters.rear_length, parameters.width
    expected = PACIFICA.wheelbase, PACIFICA.front, PACIFICA.rear, PACIFICA.width
    if not all(map(math.isclose, dimensions, expected)):
        raise GoalflowError(
            f"the vehicle parameters of {owner_name} (wheelbase, front, rear, width) are {dimensions} m; "
            f"only NAVSIM's Pacifica, {expected} m, is scored exactly"
        )


def _convert_metric_cache(cache: Any) -> NavsimWorld:
    version: NavsimVersion = "v2" if hasattr(cache, "past_human_trajectory") else "v1"
    observation, start_time_us = cache.observation, int(cache.ego_state._time_point.time_us)
    check_vehicle_parameters(cache.ego_state._car_footprint._vehicle_parameters, "metric_cache.ego_state")
    frames = _read_occupancy_frames(observation, REQUIRED_STEP_COUNTS[version])
    obstacles, lights = _convert_frames(frames, observation._unique_objects, observation._collided_track_ids)
    history = {}
    if version == "v2" and cache.past_human_trajectory is not None:
        times_us, states = _convert_trajectory(cache.past_human_trajectory)
        history = {"past_times": (times_us - times_us[-1]) * 1e-6, "past_states": states}
    return NavsimWorld(
        ego=np.array(_convert_ego_state(cache.ego_state)),
        obstacles=_slice_steps(obstacles, slice(STATE_COUNT)),
        road=_convert_map(cache.drivable_area_map, set(cache.route_lane_ids)),
        lights=lights if version == "v2" else None,
        centerline=np.array([(pose.x, pose.y, pose.heading) for pose in cache.centerline._discrete_path], float),
        version=version,
        start_time_us=start_time_us,
        pdm_closed_poses=_resample_trajectory(cache.trajectory, start_time_us),
        human_trajectory=_convert_human_trajectory(cache) if version == "v2" else None,
        later_obstacles=_slice_steps(obstacles, slice(STATE_COUNT, None)),
        **history,
    )


def _convert_ego_state(ego_state: Any) -> tuple[float, ...]:
    center, dynamics = ego_state._car_footprint._center, ego_state._dynamic_car_state
    velocity, acceleration = dynamics._rear_axle_velocity_2d, dynamics._rear_axle_acceleration_2d
    x, y = center.x - PACIFICA.center * math.cos(center.heading), center.y - PACIFICA.center * math.sin(center.heading)
    steering = ego_state._tire_steering_angle, dynamics._tire_steering_rate
    yaw = dynamics._angular_velocity, dynamics._angular_acceleration
    return x, y, center.heading, velocity._x, velocity._y, acceleration._x, acceleration._y, *steering, *yaw


def _convert_trajectory(trajectory: Any) -> tuple[Integers, Floats]:
    """Return the timestamps (K,) in microseconds and the states (K, 11) of an InterpolatedTrajectory."""
    times_us = np.array([state._time_point.time_us for state in trajectory._trajectory], np.int64)
    return times_us, np.array([_convert_ego_state(state) for state in trajectory._trajectory], float)


def _resample_trajectory(trajectory: Any, start_time_us: int) -> Floats:
    times_us, states = _convert_trajectory(trajectory)
    columns = states[:, 0], states[:, 1], np.unwrap(states[:, HEADING])
    step_offsets_us = compute_step_times_us(start_time_us) - start_time_us
    x, y, heading = (np.interp(step_offsets_us, times_us - start_time_us, column) for column in columns)
    return np.column_stack([x, y, wrap_angle(heading)])


def _convert_human_trajectory(cache: Any) -> Floats | None:
    """NAVSIM applies the human penalty filter only to original scenes, not to synthetic ones."""
    if cache.scene_type.name != "ORIGINAL" or cache.human_trajectory is None:
        return None
    poses = np.array(cache.human_trajectory.poses, float)
    duration_s = len(poses) * cache.human_trajectory.trajectory_sampling.interval_length
    if not math.isclose(duration_s, HORIZON_S):
        raise GoalflowError(f"metric_cache.human_trajectory spans {duration_s:g} s; only {HORIZON_S:g} s is supported")
    return poses


def _convert_map(drivable_map: Any, route_lane_ids: set[str]) -> RoadMap:
    layers = np.array([LAYER_BY_NAME.get(layer.name, -1) for layer in drivable_map._map_types], np.int64)
    is_on_route = np.array([token in route_lane_ids for token in drivable_map._tokens], bool) & (layers >= Layer.LANE)
    polygons = [polygon for polygon, layer in zip(drivable_map._geometries, layers, strict=True) if layer >= 0]
    return RoadMap(_convert_polygons(polygons, "drivable_area_map"), layers[layers >= 0], is_on_route[layers >= 0])


def _convert_polygons(polygons: list[Any], name: str) -> Polygons:
    for polygon in polygons:
        if not isinstance(polygon, shapely.Polygon):
            raise GoalflowError(f"metric_cache.{name} has a {type(polygon).__name__}; only Polygon is supported")
    return Polygons.from_shapely(polygons)


def _read_occupancy_frames(observation: Any, step_count: int) -> list[OccupancyFrame]:
    if not math.isclose(observation._sample_interval, STEP_S):
        raise GoalflowError(
            f"metric_cache.observation has an interval of {observation._sample_interval} s; "
            f"only {STEP_S} s is supported"
        )
    occupancy_maps = observation._occupancy_maps
    indices = [index for index in observation._global_to_local_idcs[:step_count] if index < len(occupancy_maps)]
    if len(indices) < step_count:
        raise GoalflowError(f"metric_cache.observation has {len(indices)} steps; {step_count} are required")
    return [OccupancyFrame(occupancy_maps[index]._tokens, occupancy_maps[index]._geometries) for index in indices]


def _convert_frames(
    frames: list[OccupancyFrame], first_detections: Mapping[str, Any], ignored_tokens: Sequence[str]
) -> tuple[Obstacles, Lights]:
    """`first_detections` maps each track token to the tracked object of its first step."""
    tokens = [token for frame in frames for token in frame.tokens]
    polygons = np.empty(len(tokens), object)
    polygons[:] = [polygon for frame in frames for polygon in frame.polygons]
    steps = np.repeat(np.arange(len(frames)), [len(frame.tokens) for frame in frames])
    unique_tokens = list(dict.fromkeys(tokens))

    def find_entries(selected_tokens: list[str]) -> tuple[Bools, tuple[Integers, Integers]]:
        """Return which entries have one of `selected_tokens`, and their token indices and steps."""
        index_by_token = dict.fromkeys(unique_tokens, -1) | {token: i for i, token in enumerate(selected_tokens)}
        indices = np.fromiter(map(index_by_token.__getitem__, tokens), np.int64, len(tokens))
        return indices >= 0, (indices[indices >= 0], steps[indices >= 0])

    light_tokens = [token for token in unique_tokens if token.startswith(RED_LIGHT_PREFIX)]
    is_light, entries = find_entries(light_tokens)
    is_red, light_polygons = np.zeros((len(light_tokens), len(frames)), bool), np.empty(len(light_tokens), object)
    is_red[entries], light_polygons[entries[0]] = True, polygons[is_light]
    lights = Lights(_convert_polygons(list(light_polygons), "observation"), is_red[:, :STATE_COUNT])

    track_tokens = [token for token in unique_tokens if RED_LIGHT_PREFIX not in token and token not in ignored_tokens]
    is_track, entries = find_entries(track_tokens)
    object_types, sizes, velocities = _convert_detections(track_tokens, first_detections)
    poses, valid = np.zeros((len(track_tokens), len(frames), 3)), np.zeros((len(track_tokens), len(frames)), bool)
    poses[entries], errors = _fit_boxes(polygons[is_track], sizes[entries[0]])
    valid[entries] = True
    if (errors > BOX_TOLERANCE_M).any():
        entry = errors.argmax()
        raise GoalflowError(
            f"the size of track {track_tokens[entries[0][entry]]} at step {entries[1][entry]} differs from its first "
            f"size by {errors[entry]:.2g} m; objects whose size changes are not supported"
        )
    velocities = np.repeat(velocities[:, None], len(frames), axis=1)
    return Obstacles(np.arange(len(track_tokens)), object_types, sizes, poses, velocities, valid), lights


def _convert_detections(tokens: list[str], detections: Mapping[str, Any]) -> tuple[Integers, Floats, Floats]:
    """Return the types (M,), sizes (M, 2) and velocities (M, 2) of the tracks."""
    rows = []
    for token in tokens:
        detection = detections[token]
        object_type = OBJECT_TYPE_BY_NAME[detection._tracked_object_type.name]
        velocity = (detection._velocity._x, detection._velocity._y) if type(detection).__name__ == "Agent" else (0, 0)
        if object_type > Kind.BICYCLE and any(velocity):
            raise GoalflowError(
                f"track {token} has a static type and a velocity of {velocity} m/s; this is not supported"
            )
        rows.append((object_type, detection._box._length, detection._box._width, *velocity))
    table = np.array(rows, float).reshape(-1, 5)
    return table[:, 0].astype(np.int64), table[:, 1:3], table[:, 3:]


def _fit_boxes(polygons: Any, sizes: Floats) -> tuple[Floats, Floats]:
    """Return the center poses (K, 3) of nuPlan's box polygons, and their largest deviations (K,) from `sizes`."""
    corners = shapely.get_coordinates(polygons).reshape(len(polygons), 5, 2)  # counterclockwise from the front left
    forward, left = corners[:, 0] - corners[:, 1], corners[:, 0] - corners[:, 3]
    direction = forward + left[:, ::-1] * [1, -1]  # both sides give the heading, since either can have length 0
    poses = np.column_stack([(corners[:, 0] + corners[:, 2]) / 2, np.arctan2(direction[:, 1], direction[:, 0])])
    return poses, np.maximum(np.abs(np.hypot(*forward.T) - sizes[:, 0]), np.abs(np.hypot(*left.T) - sizes[:, 1]))


def _slice_steps(obstacles: Obstacles, steps: slice) -> Obstacles:
    return replace(
        obstacles, pose=obstacles.pose[:, steps], velocity=obstacles.velocity[:, steps], valid=obstacles.valid[:, steps]
    )
