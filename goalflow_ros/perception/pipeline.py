"""Processes each sweep into obstacles, the occupancy grid and the sensor status."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, Bools, Floats, Integers
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import rotate_vectors, to_local_frame, to_parent_frame
from goalflow_ros.perception.grid import surface_layer
from goalflow_ros.perception.grid.occupied_layer import OccupiedLayer
from goalflow_ros.perception.lidar import noise_filter
from goalflow_ros.perception.lidar.attachments import AttachmentMask
from goalflow_ros.perception.lidar.box_fitting import (
    BOX_COLUMN_COUNT,
    HEIGHT,
    LENGTH,
    fit_boxes,
    split_into_tight_boxes,
)
from goalflow_ros.perception.lidar.cells import (
    CELL_SIZE_M,
    INDEX,
    MAX_FULL_HEIGHT_M,
    RETURN_COUNT,
    TOP,
    create_index_buffer,
    extract_cells,
    transform_cells,
)
from goalflow_ros.perception.lidar.clustering import Clusters, cluster_by_height, select_clusters
from goalflow_ros.perception.lidar.drivable_space import classify_surface
from goalflow_ros.perception.lidar.free_space import RAY_COUNT, FreeSpaceGrid, mark_returns, trace_rays
from goalflow_ros.perception.lidar.ground_estimation import estimate_ground
from goalflow_ros.perception.lidar.polar_bins import COLUMN_COUNT, RANGE, Profiles, compute_profiles
from goalflow_ros.perception.lidar.preprocessing import SensorFault, crop_point_cloud
from goalflow_ros.perception.lidar.sensor_model import SensorModel
from goalflow_ros.perception.lidar.slope_filter import find_slopes
from goalflow_ros.perception.tracking.detections import (
    MAX_PERSON_WIDTH_M,
    create_detections,
    find_parts,
)
from goalflow_ros.perception.tracking.static_clusters import MAX_LOW_HEIGHT_M, classify_static_clusters
from goalflow_ros.perception.tracking.track import Tracks
from goalflow_ros.perception.tracking.tracker import Tracker
from goalflow_ros.scene import Boxes, Kind, OccupancyGrid, SurfaceState

FORWARD_COLUMNS: Final = slice(COLUMN_COUNT // 2 - 20, COLUMN_COUNT // 2 + 20)  # 20 degrees to either side
MIN_ELEVATION_GAP_RAD: Final = np.radians(1.5)
MAX_RING_GAP_COUNT: Final = 2.5  # the ground is interpolated over this many elevation steps, so one ring may be missing
MIN_GROUND_COLUMN_COUNT: Final = 10
MIN_OUTAGE_S: Final = 1.0  # between two usable sweeps
MAX_COMPACT_LENGTH_M: Final = 3.0  # a shorter, tall box may be the visible part of a vehicle or a person
EDGE_MARGIN_FACTOR: Final = 1.4  # times the azimuth resolution: an object ends somewhere between two rays


@dataclass(frozen=True)
class Perception:
    """The result for one sweep."""

    boxes: Boxes  # odometry frame
    person_sized_ids: Integers  # static boxes that may be a person
    provisional_ids: Integers  # static boxes that probably belong to moving traffic
    grid: OccupancyGrid  # axle frame
    cloud: Floats  # (N, 3) float32 x and y in the axle frame and height above the ground, without noise
    sensor_range: float  # of the farthest return ahead, from the rear axle, m
    drivable_range: float  # of the farthest drivable ground ahead, from the rear axle, m
    clutter_fraction: float  # of the returns, rejected as airborne particles


class PerceptionPipeline:
    """Holds the state of one session, that is, of frames without a jump in time or pose."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sensor_model = SensorModel()
        self.attachments = AttachmentMask(settings.vehicle)
        self._tracker = Tracker()
        self._surface = surface_layer.SurfaceLayer(settings.world.range_ahead, settings.world.range_around)
        self._occupied = OccupiedLayer(settings)
        self._index_buffer = create_index_buffer(settings.world.range_ahead, settings.world.range_around)
        self._pending_clusters: Floats = np.zeros((0, 3))
        self._last_pose: Floats | None = None
        self._last_time = 0.0

    def update(self, frame: Frame, time: float) -> Perception:
        """Process the sweep at `time` s since the start of the session. Raises SensorFault if it is unusable."""
        settings, world = self.settings, self.settings.world
        pose, origin = np.array(frame.state[:3], dtype=np.float64), np.array(frame.lidar_origin, dtype=np.float64)
        max_obstacle_height = settings.vehicle.height + world.headroom
        sweep = crop_point_cloud(frame.points, origin, settings, frame.intensities)
        ground = estimate_ground(sweep.points)
        profiles = compute_profiles(sweep, ground.cloud, max(max_obstacle_height, MAX_FULL_HEIGHT_M))
        max_ranges = profiles.samples[profiles.starts[1:] - 1, RANGE] * (np.diff(profiles.starts) > 0)
        self.sensor_model.update(time, sweep, origin, max_ranges)
        is_slope = find_slopes(profiles, world.min_height)
        evidence, ground_ranges = self._classify_surface(profiles, is_slope, origin[2], max_obstacle_height)
        limits = (world.min_height, max_obstacle_height), (world.range_ahead, world.range_around)
        cells = extract_cells(ground, profiles, is_slope, *limits, self._index_buffer)

        world_origin = np.append(to_parent_frame(origin[:2], pose), origin[2])
        weak_intensity = noise_filter.get_weak_intensity(sweep.intensities)
        is_supported = noise_filter.find_supported_cells(
            cells, sweep, origin, self.sensor_model.solid_angles, weak_intensity
        )
        displacement_m = 0.0 if self._last_pose is None else float(np.hypot(*(pose[:2] - self._last_pose[:2])))
        is_attachment = self.attachments.update(cells.rows, displacement_m)
        candidates = cells.rows[is_supported & ~is_attachment]
        clusters, boxes, parts = self._find_clusters(candidates, pose, world_origin, time)
        slopes = trace_rays(sweep, ground.cloud, origin[2])
        free_space = FreeSpaceGrid(time, float(pose[HEADING]), world_origin, slopes, np.full(RAY_COUNT, np.inf))
        mark_returns(free_space, clusters.cells)
        detections = create_detections(clusters, boxes, parts, free_space)
        dynamic = self._tracker.update(detections, free_space, self.sensor_model.azimuth_resolution)
        tracks = self._tracker.tracks[dynamic.track_indices]
        velocities = np.ascontiguousarray(tracks["object_velocity"])

        self._occupied.clear_rays(free_space, sweep, ground.cloud, displacement_m)
        self._occupied.clear_objects(dynamic.boxes, velocities, time)
        is_stored, is_person, is_provisional = classify_static_clusters(
            self._tracker.tracks, detections, dynamic.is_static, world_origin, self.sensor_model.azimuth_resolution
        )
        cell_indices = clusters.cells[:, INDEX].astype(np.int64)
        is_stored = is_stored.repeat(np.diff(clusters.starts)) & ~noise_filter.find_fringe_cells(cells)[cell_indices]
        undetected = self._occupied.insert_cells(clusters.cells, is_stored, pose, time)
        is_vehicle = tracks["object_type"] != Kind.PEDESTRIAN
        leaders = dynamic.boxes[is_vehicle]
        leaders[:, :3] = to_local_frame(leaders[:, :3], np.append(world_origin[:2], pose[HEADING]))
        leader_velocities = rotate_vectors(velocities[is_vehicle], -pose[HEADING])
        surface_layer.assume_leaders_drivable(evidence, leaders, leader_velocities, settings.gate.lead_deceleration)
        if self._last_pose is None or self._has_left_observed_ground(world_origin, time):
            surface_layer.assume_blind_zone_drivable(evidence, ground_ranges[:, 0])
        self._surface.update(evidence, world_origin, float(pose[HEADING]))
        self._last_pose, self._last_time = pose, time

        static_groups = [
            boxes[is_person],
            split_into_tight_boxes(*clusters, boxes, is_provisional, world_origin),
            split_into_tight_boxes(*clusters, boxes, dynamic.is_static & ~(is_person | is_provisional), world_origin),
            _fit_stored_cells(undetected, pose, world_origin),
        ]
        result = self._create_boxes(tracks, dynamic.boxes, np.concatenate(static_groups), world_origin)
        static_ids, person_count = result.id[len(tracks) :], len(static_groups[0])
        cloud = noise_filter.remove_airborne_returns(ground.cloud, cells, cell_indices)
        occupied = transform_cells(self._occupied.rows, pose, True)[:, : TOP + 1]
        corner = to_local_frame(np.append(self._surface.corner, 0.0), pose)
        return Perception(
            boxes=result,
            person_sized_ids=static_ids[:person_count],
            provisional_ids=static_ids[person_count : person_count + len(static_groups[1])],
            grid=OccupancyGrid(self._surface.states, corner, surface_layer.RESOLUTION_M, occupied),
            cloud=cloud,
            sensor_range=float(origin[0] + max_ranges[FORWARD_COLUMNS].max()),
            drivable_range=float(origin[0] + surface_layer.get_drivable_range(evidence)),
            clutter_fraction=1 - (len(cloud) + cells.rows[is_attachment, RETURN_COUNT].sum()) / len(sweep.points),
        )

    def _has_left_observed_ground(self, position: Floats, time: float) -> bool:
        """Return whether a sensor outage has ended at an unobserved `position`, which is equivalent to start-up."""
        if time - self._last_time < MIN_OUTAGE_S:
            return False
        corner = np.append(self._surface.corner, 0.0)
        grid = OccupancyGrid(self._surface.states, corner, surface_layer.RESOLUTION_M, np.zeros((0, 3)))
        return bool(grid.get_states(position[None, :2])[0] == SurfaceState.UNKNOWN)

    def _classify_surface(
        self, profiles: Profiles, is_slope: Bools, sensor_height: float, max_obstacle_height: float
    ) -> tuple[np.ndarray, Floats]:
        model = self.sensor_model
        max_gap = max(MIN_ELEVATION_GAP_RAD, MAX_RING_GAP_COUNT * model.elevation_resolution)
        evidence, ground_ranges = classify_surface(profiles, is_slope, sensor_height, max_obstacle_height, max_gap)
        if (ground_ranges[:, 1] > ground_ranges[:, 0]).sum() < MIN_GROUND_COLUMN_COUNT:
            raise SensorFault(
                "the LiDAR cloud has no ground returns; use the cloud from before any ground filter, and check the "
                "LiDAR's transform and inputs.base.z"
            )
        between_rays = np.flatnonzero(model.covered_columns & (np.diff(profiles.starts) == 0))
        surface_layer.fill_uncovered_columns(evidence, between_rays)
        return evidence, ground_ranges

    def _find_clusters(
        self, cells: Floats, pose: Floats, world_origin: Floats, time: float
    ) -> tuple[Clusters, Floats, Clusters]:
        """Return the clusters that are not noise, their boxes and their parts, all in the odometry frame."""
        local = cluster_by_height(cells)
        clusters = _transform_clusters(local, pose)
        is_accepted, self._pending_clusters = noise_filter.find_supported_clusters(
            clusters, world_origin, self._pending_clusters, time
        )
        clusters = select_clusters(clusters, is_accepted)
        boxes = fit_boxes(*clusters)
        is_large = np.zeros(len(is_accepted), bool)
        is_large[is_accepted] = boxes[:, LENGTH] >= MAX_PERSON_WIDTH_M
        return clusters, boxes, _transform_clusters(find_parts(local, is_large), pose)

    def _create_boxes(self, tracks: Tracks, dynamic: Floats, static: Floats, origin: Floats) -> Boxes:
        is_compact = (static[:, HEIGHT] > MAX_LOW_HEIGHT_M) & (static[:, LENGTH] < MAX_COMPACT_LENGTH_M)
        ray_gaps = self.sensor_model.azimuth_resolution * np.hypot(*(static[:, :2] - origin[:2]).T)
        margins = np.maximum(
            np.append(np.zeros(len(dynamic)), is_compact * EDGE_MARGIN_FACTOR * ray_gaps), CELL_SIZE_M / 2
        )
        rows = np.concatenate([dynamic, static])
        return Boxes(
            id=np.concatenate([tracks["id"], self._tracker.allocate_ids(len(static)) + np.arange(len(static))]),
            kind=np.concatenate([tracks["object_type"], np.full(len(static), Kind.GENERIC)]),
            size=rows[:, LENGTH:] + margins[:, None] * [2.0, 2.0, 0.0],
            pose=rows[:, :3],
            velocity=np.concatenate([tracks["object_velocity"], np.zeros((len(static), 2))]),
        )


def _fit_stored_cells(cells: Floats, pose: Floats, origin: Floats) -> Floats:
    """Return tight boxes (B, 6) around the grid's `cells` that this sweep did not detect, in the odometry frame."""
    if len(cells) == 0:
        return np.zeros((0, BOX_COLUMN_COUNT))
    clusters = _transform_clusters(cluster_by_height(transform_cells(cells, pose, True)), pose)
    return split_into_tight_boxes(*clusters, fit_boxes(*clusters), np.ones(len(clusters.starts) - 1, bool), origin)


def _transform_clusters(clusters: Clusters, pose: Floats) -> Clusters:
    """Return `clusters` of the axle frame at `pose` in the odometry frame."""
    return Clusters(transform_cells(clusters.cells, pose, False), clusters.starts)
