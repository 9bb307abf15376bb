"""The synchronized messages of one stamp. Decoding is deferred, so that it can run on the planning thread."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.frame import CAMERA_NAMES, Camera, Frame
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.autoware_objects import read_predicted_paths
from goalflow_ros.inputs.decoders.drivable_area import DrivableArea
from goalflow_ros.inputs.decoders.environment import remove_ego_object
from goalflow_ros.inputs.decoders.image import decode_image, is_compressed, read_calibration
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.inputs.decoders.point_cloud import PointCloud, read_cloud
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.inputs.deskew import DeskewDetector
from goalflow_ros.inputs.errors import InvalidMessageError, attach_topic_to_errors
from goalflow_ros.inputs.message_types import PREDICTED_OBJECTS_TYPE, get_decoder, get_message_type
from goalflow_ros.inputs.topics import IMAGE_TOPICS
from goalflow_ros.maps.map_input import MapInput
from goalflow_ros.scene import Boxes, Obstacles, RoadMap

_DECOMPRESSION_POOL = ThreadPoolExecutor(len(CAMERA_NAMES), "jpeg")


@dataclass(frozen=True)
class CloudPart:
    """One PointCloud2 message: a full sweep, or a sector of one."""

    topic: str
    message: Any
    extrinsics: Floats  # (4, 4) from the message's frame to the axle frame
    state: Floats  # (11,) the ego state at the message's stamp
    deskew_detector: DeskewDetector  # shared by the topic's parts; only `Snapshot.decode_frame` may update it


@dataclass(frozen=True)
class CameraMessages:
    image: Any
    camera_info: Any
    extrinsics: Floats  # (4, 4) from the optical frame to the axle frame


@dataclass(frozen=True)
class ObjectMessage:
    message: Any
    origin: Floats  # (3,) the pose of the message's frame in the odometry frame
    age_s: float  # at the snapshot's stamp


@dataclass(frozen=True)
class DrivableAreaInput:
    area: DrivableArea
    origin: Floats  # (3,) the pose of the grid message's frame in the odometry frame


@dataclass(frozen=True)
class Snapshot:
    stamp_ns: int
    state: Floats  # (11,) of the rear axle in the odometry frame
    base_frame: BaseFrameInfo
    cameras: dict[str, CameraMessages]
    clouds: list[CloudPart]
    lidar_origin: Floats  # (3,) m, axle frame
    destination: Floats  # (2,) m, odometry frame
    route: Floats | None  # (K, 2) m, odometry frame
    objects: ObjectMessage | None
    drivable_area: DrivableAreaInput | None
    map_input: MapInput | None  # not decoded; it is the input of the routing step

    def decode_frame(self) -> Frame:
        """Decode the messages into a frame. Raises `InvalidMessageError`, which names the topic."""
        futures = {
            name: _DECOMPRESSION_POOL.submit(self._decode_camera, name)
            for name, messages in self.cameras.items()
            if is_compressed(messages.image)
        }
        cloud = self._decode_clouds()
        cameras = {
            name: futures[name].result() if name in futures else self._decode_camera(name) for name in self.cameras
        }
        objects, predictions = self._decode_objects()
        return Frame(
            stamp_ns=self.stamp_ns,
            state=self.state,
            cameras=cameras,
            points=cloud.points,
            lidar_origin=self.lidar_origin,
            destination=self.destination,
            route=self.route,
            objects=objects,
            road=self._decode_drivable_area(),
            intensities=cloud.intensities,
            predictions=predictions,
        )

    def _decode_camera(self, name: str) -> Camera:
        messages = self.cameras[name]
        with attach_topic_to_errors(IMAGE_TOPICS[name]):
            pixels, channel_order = decode_image(messages.image)
            height, width = pixels.shape[:2]
            calibration = read_calibration(messages.camera_info, width, height, messages.extrinsics)
        return Camera(pixels, channel_order, calibration)

    def _decode_clouds(self) -> PointCloud:
        """Merge all parts. Intensities are kept only for a single topic, because drivers differ in their unit."""
        clouds = [self._decode_cloud_part(part) for part in self.clouds]
        point_counts = dict.fromkeys((part.topic for part in self.clouds), 0)
        for part, cloud in zip(self.clouds, clouds, strict=True):
            point_counts[part.topic] += len(cloud.points)
        for topic, point_count in point_counts.items():
            if not point_count:
                raise InvalidMessageError("the cloud is empty, or all NaN or zeros", topic)
        points = clouds[0].points if len(clouds) == 1 else np.concatenate([cloud.points for cloud in clouds])
        intensities = [cloud.intensities for cloud in clouds if cloud.intensities is not None]
        has_intensities = len(intensities) == len(clouds) and len(point_counts) == 1
        return PointCloud(points, np.concatenate(intensities) if has_intensities else None)

    def _decode_cloud_part(self, part: CloudPart) -> PointCloud:
        """Return the part's points in the axle frame at the snapshot's stamp."""
        with attach_topic_to_errors(part.topic):
            cloud = read_cloud(part.message, part.extrinsics, part.state, part.deskew_detector)
        if np.array_equal(part.state[:3], self.state[:3]):
            return cloud
        transform = planar_pose_to_matrix(to_local_frame(part.state[:3], self.state)).astype(np.float32)
        return cloud._replace(points=cloud.points @ transform[:3, :3].T + transform[:3, 3])

    def _decode_objects(self) -> tuple[Boxes | None, Obstacles | None]:
        """Return the objects and their supplied paths, if the message has any."""
        if self.objects is None:
            return None, None
        message, origin, age_s, predictions = self.objects.message, self.objects.origin, self.objects.age_s, None
        with attach_topic_to_errors("objects"):
            objects = get_decoder("objects", message)(message, origin, age_s)
            if get_message_type(message) == PREDICTED_OBJECTS_TYPE:
                predictions = read_predicted_paths(message, objects, origin, age_s)
        return remove_ego_object(objects, to_parent_frame(self.base_frame.offset, self.state)), predictions

    def _decode_drivable_area(self) -> RoadMap | None:
        if self.drivable_area is None:
            return None
        with attach_topic_to_errors("drivable_area"):
            return self.drivable_area.area.get_road(self.drivable_area.origin, self.state)
