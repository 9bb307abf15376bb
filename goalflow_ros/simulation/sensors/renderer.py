"""Renders LiDAR sweeps and camera images by ray casting."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from transforms3d.euler import euler2mat

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, YAW_RATE, Bytes, Floats, Integers
from goalflow_ros.frame import Camera
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.scene import Boxes
from goalflow_ros.simulation.sensors.raycast import GROUND_ID, RaycastScene, RayHits, triangulate_ground
from goalflow_ros.simulation.sensors.rig import SensorRig

TILT_RAD_PER_MPS2 = 0.003  # body pitch per longitudinal acceleration, and roll per lateral acceleration
TEXTURE_RESOLUTION_M = 0.125  # per pixel of the ground texture
MATERIAL_COUNT, BOX_COLOR_COUNT = 5, 251
TERRAIN, SIDEWALK, ASPHALT, WHITE_MARKING, CENTER_MARKING = range(MATERIAL_COUNT)
SECTOR_COUNT = 240  # azimuth sectors for ray culling
FACE_BRIGHTNESS = np.repeat([0.85, 0.65, 0.75, 0.55, 1.0, 0.35], 2).astype(np.float32)  # per triangle of a box
FOG_DISTANCE_M = 400  # decay length of the exponential fog


@dataclass(frozen=True)
class GroundLayout:
    road: shapely.Geometry  # from curb to curb
    white_lines: list[Floats]
    center_lines: list[Floats]  # between opposing lanes


class _RayCast(NamedTuple):
    hits: RayHits
    origin: Floats  # (3,) in the scene frame
    directions: Floats  # (N, 3) in the scene frame


class SensorRenderer:
    """Renders the sensors of `rig` within `area`. The undersides of `static_objects` are at `base_heights` (M,) m.

    Rays are cast in a scene frame whose origin is the minimum corner of `area`, because float32 lacks the precision
    for map coordinates.
    """

    def __init__(
        self,
        rig: SensorRig,
        ground: GroundLayout,
        static_objects: Boxes,
        base_heights: Floats,
        area: shapely.Geometry,
        rng: np.random.Generator,
    ) -> None:
        self.rig = rig
        self._rng = rng
        curb_height = rng.uniform(0.09, 0.2) if rng.random() < 0.85 else 0.02
        self._scene_origin = np.array(area.bounds[:2])
        triangles = triangulate_ground(ground.road, curb_height) - np.r_[self._scene_origin, 0.0]
        self._static_scene = RaycastScene(self._to_scene_frame(static_objects), base_heights, triangles)
        # The sensors of one frame share the scene of its dynamic objects.
        self._dynamic_objects, self._dynamic_scene = static_objects, self._static_scene
        self._static_casts: dict[str, tuple[bytes, _RayCast]] = {}  # the last sensor pose and its result, by sensor
        rays_by_sensor = rig.camera_rays | {"lidar": rig.lidar_rays}
        self._ray_sectors = {name: _compute_sectors(rays).ravel() for name, rays in rays_by_sensor.items()}
        self._ground_texture = _create_ground_texture(ground, area, rng)
        self._palette = _sample_palette(rng)
        self._sky_color = (rng.uniform(170, 235) - rng.uniform(0, 1) * np.array([70, 35, -15])).astype(np.float32)

    def render_lidar(self, state: Floats, dynamic_objects: Boxes) -> Floats:
        """Return the points (N, 3) of one instantaneous sweep in the axle frame."""
        rig = self.rig
        ranges = self._cast_rays("lidar", state, dynamic_objects, rig.lidar_origin, rig.lidar_rays).hits.distance
        hit_indices = np.flatnonzero(ranges < rig.lidar_range)
        ranges = ranges[hit_indices] + rig.range_noise * self._rng.standard_normal(len(hit_indices), np.float32)
        return rig.lidar_rays.take(hit_indices, axis=0) * ranges[:, None] + rig.lidar_origin.astype(np.float32)

    def render_cameras(self, state: Floats, dynamic_objects: Boxes) -> dict[str, Camera]:
        cameras = {}
        for name, calibration in self.rig.cameras.items():
            rays, position = self.rig.camera_rays[name], calibration.mount[:3, 3]
            colors = self._shade_hits(*self._cast_rays(name, state, dynamic_objects, position, rays.reshape(-1, 3)))
            image = cv2.resize(colors.reshape(rays.shape), (calibration.width, calibration.height))
            cameras[name] = Camera(np.asarray(image, np.uint8), "rgb", calibration)
        return cameras

    def _cast_rays(
        self, sensor_name: str, state: Floats, dynamic_objects: Boxes, position: Floats, rays: Floats
    ) -> _RayCast:
        """Cast `rays` (N, 3) from the sensor `position` (3,). Both are in the axle frame."""
        static_hits, origin, directions = self._cast_static_rays(sensor_name, state, position, rays)
        if self._dynamic_objects is not dynamic_objects:
            self._dynamic_objects = dynamic_objects
            self._dynamic_scene = RaycastScene(self._to_scene_frame(dynamic_objects))
        # Cull the rays whose static hit is nearer than every dynamic object in their sector.
        sensor_pose = np.r_[origin[:2] + self._scene_origin, state[HEADING]]
        min_distances = _compute_min_sector_distances(dynamic_objects, sensor_pose)
        ray_indices = np.flatnonzero(static_hits.distance > min_distances[self._ray_sectors[sensor_name]])
        dynamic_hits = self._dynamic_scene.cast_rays(origin, directions.take(ray_indices, axis=0))
        return _RayCast(static_hits.merge_nearest(ray_indices, dynamic_hits), origin, directions)

    def _cast_static_rays(self, sensor_name: str, state: Floats, position: Floats, rays: Floats) -> _RayCast:
        """Cast `rays` against the static scene. The result is cached until the sensor pose changes."""
        roll, pitch = TILT_RAD_PER_MPS2 * np.array([state[SPEED] * state[YAW_RATE], -state[ACCELERATION]])
        rotation = euler2mat(roll, pitch, state[HEADING]).astype(np.float32)
        origin = (rotation @ position + [*(state[:2] - self._scene_origin), 0.0]).astype(np.float32)
        pose_key = origin.tobytes() + rotation.tobytes()
        if sensor_name not in self._static_casts or self._static_casts[sensor_name][0] != pose_key:
            directions = rays @ rotation.T
            hits = self._static_scene.cast_rays(origin, directions)
            self._static_casts[sensor_name] = pose_key, _RayCast(hits, origin, directions)
        return self._static_casts[sensor_name][1]

    def _to_scene_frame(self, boxes: Boxes) -> Boxes:
        return replace(boxes, pose=boxes.pose - np.r_[self._scene_origin, 0.0])

    def _shade_hits(self, hits: RayHits, origin: Floats, directions: Floats) -> Bytes:
        """Return RGB colors (N, 3). Intermediate arrays are (3, N), because NumPy is slow along a short last axis."""
        distances = np.minimum(hits.distance, 1e4)
        columns, rows = (
            ((origin[axis] + directions[:, axis] * distances) / TEXTURE_RESOLUTION_M).astype(np.int32).clip(0, size - 1)
            for axis, size in enumerate(self._ground_texture.shape[::-1])
        )
        face_indices = MATERIAL_COUNT + hits.object_id % BOX_COLOR_COUNT * len(FACE_BRIGHTNESS) + hits.face_index
        palette_indices = np.where(hits.object_id == GROUND_ID, self._ground_texture[rows, columns], face_indices)
        colors = self._palette.take(palette_indices, axis=1)
        # The fog also gives every miss the color of the sky.
        colors += (self._sky_color[:, None] - colors) * (1 - np.exp(-distances / FOG_DISTANCE_M))
        colors += 2 * self._rng.standard_normal(len(distances), np.float32)
        return np.stack(list(np.clip(colors, 0, 255).astype(np.uint8)), axis=1)


def _compute_sectors(points: Floats) -> Integers:
    """Return the azimuth sector of each of `points` (..., 2 or more)."""
    azimuths = np.arctan2(points[..., 1], points[..., 0])
    return ((azimuths + np.pi) * (SECTOR_COUNT / (2 * np.pi))).astype(np.intp) % SECTOR_COUNT


def _compute_min_sector_distances(boxes: Boxes, pose: Floats) -> Floats:
    """Return a lower bound (SECTOR_COUNT,) in m on the distance from `pose` to `boxes`, from their bounding circles."""
    centers, radii = to_local_frame(boxes.pose[:, :2], pose), np.hypot(*boxes.size[:, :2].T) / 2
    distances = np.hypot(*centers.T)
    half_angles = np.where(distances > radii, np.arcsin(np.minimum(radii / distances, 1.0)), np.pi)
    half_spans = half_angles * SECTOR_COUNT / (2 * np.pi)  # in sectors
    sector_offsets = np.arange(SECTOR_COUNT) - _compute_sectors(centers)[:, None]
    sector_offsets = (sector_offsets + SECTOR_COUNT // 2) % SECTOR_COUNT - SECTOR_COUNT // 2
    bounds = np.where(np.abs(sector_offsets) < half_spans[:, None] + 2, (distances - radii)[:, None], np.inf)
    return bounds.min(axis=0, initial=np.inf).astype(np.float32)


def _create_ground_texture(ground: GroundLayout, area: shapely.Geometry, rng: np.random.Generator) -> Bytes:
    """Return a top-down raster of material indices over the bounds of `area`."""
    min_corner, max_corner = np.reshape(area.bounds, (2, 2))
    texture = np.full(((max_corner - min_corner) / TEXTURE_RESOLUTION_M).astype(int)[::-1], TERRAIN, np.uint8)

    def to_pixels(lines: list[Floats]) -> list[np.ndarray]:
        return [((line[:, :2] - min_corner) / TEXTURE_RESOLUTION_M).astype(np.int32) for line in lines]

    sidewalk = ground.road.buffer(rng.uniform(0.3, 3.5), quad_segs=2)
    for surface, material in ((sidewalk, SIDEWALK), (ground.road, ASPHALT)):
        cv2.fillPoly(texture, to_pixels(Polygons.from_shapely(shapely.get_parts(surface)).get_rings()), material)
    cv2.polylines(texture, to_pixels(ground.white_lines), False, WHITE_MARKING, 1)
    cv2.polylines(texture, to_pixels(ground.center_lines), False, CENTER_MARKING, 2)
    return texture


def _sample_palette(rng: np.random.Generator) -> Floats:
    """Return random RGB colors (3, K): one per material, followed by one per triangle of each box color."""
    gray, white, yellow = rng.uniform(45, 130), [225] * 3, [225, 190, 60]
    terrain, sidewalk = rng.uniform([60, 80, 40], [130, 140, 90]), [gray + rng.uniform(25, 70)] * 3
    materials = np.array([terrain, sidewalk, [gray] * 3, white, yellow if rng.random() < 0.5 else white])
    material_colors = (materials + rng.normal(0, 4, (MATERIAL_COUNT, 3))).astype(np.float32)
    box_colors = rng.uniform(60, 230, (BOX_COLOR_COUNT, 1)) + rng.normal(0, 28, (BOX_COLOR_COUNT, 3))
    face_colors = (box_colors.astype(np.float32)[:, None] * FACE_BRIGHTNESS[:, None]).reshape(-1, 3)
    return np.concatenate([material_colors, face_colors]).T.copy()
