"""Selects the messages that match one point cloud, and resolves their transforms."""

from dataclasses import dataclass
from typing import Any

from goalflow_ros.common.state import ACCELERATION, LATERAL_ACCELERATION, STEERING, YAW_RATE, Floats
from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.inputs.decoders.odometry import OdometryBuffer, OdometrySample
from goalflow_ros.inputs.decoders.primitives import get_frame_id, matrix_to_planar_pose
from goalflow_ros.inputs.deskew import DeskewDetector
from goalflow_ros.inputs.errors import attach_topic_to_errors
from goalflow_ros.inputs.frame_resolver import FrameResolver
from goalflow_ros.inputs.latched_inputs import LatchedInputs
from goalflow_ros.inputs.message_buffer import NS_PER_S, BufferedMessage, MessageBuffer
from goalflow_ros.inputs.snapshot import CameraMessages, CloudPart, DrivableAreaInput, ObjectMessage, Snapshot
from goalflow_ros.inputs.topics import (
    CAMERA_INFO_TOPICS,
    IMAGE_TOPICS,
    LIGHT_INFO_TOPIC,
    LIGHT_STATUS_TOPIC,
    get_cloud_topics,
)
from goalflow_ros.maps.map_input import LaneletRoute, MapInput, TrafficLightInput


@dataclass(frozen=True)
class SnapshotBuilder:
    """A view of the synchronizer's buffers. All dictionaries are keyed by topic."""

    settings: InputSettings
    frame_resolver: FrameResolver
    odometry_buffer: OdometryBuffer
    buffers: dict[str, MessageBuffer]
    camera_infos: dict[str, Any]
    deskew_detectors: dict[str, DeskewDetector]
    latched_inputs: LatchedInputs

    def build_snapshot(self, cloud: BufferedMessage, usable_topics: set[str]) -> Snapshot:
        """Return the snapshot at the stamp of `cloud`, a message of `points`, with the inputs in `usable_topics`."""
        stamp_ns = cloud.stamp_ns
        odometry = self._get_odometry(stamp_ns)
        cloud_topics = [topic for topic in get_cloud_topics(self.settings) if topic in usable_topics]
        cloud_parts = [part for topic in cloud_topics for part in self._get_cloud_parts(topic, cloud)]
        camera_names = [name for name, topic in IMAGE_TOPICS.items() if topic in usable_topics]
        route = self.latched_inputs.get_content("route") if "route" in usable_topics else None
        lanelet_route = route if isinstance(route, LaneletRoute) else None
        has_route = route is not None and lanelet_route is None
        has_goal = "goal_pose" in usable_topics  # the validator node has no goal
        return Snapshot(
            stamp_ns=stamp_ns,
            state=self._compute_state(odometry, stamp_ns, usable_topics),
            base_frame=odometry.base_frame,
            cameras={name: self._get_camera_messages(name, stamp_ns) for name in camera_names},
            clouds=cloud_parts,
            lidar_origin=self.frame_resolver.get_lidar_origin(
                cloud_parts[0].extrinsics, get_frame_id(cloud.content), odometry.base_frame
            ),
            destination=self._transform_latched_points("goal_pose", stamp_ns)[0] if has_goal else odometry.state[:2],
            route=self._transform_latched_points("route", stamp_ns) if has_route else None,
            objects=self._get_object_message(stamp_ns) if "objects" in usable_topics else None,
            drivable_area=self._get_drivable_area(stamp_ns) if "drivable_area" in usable_topics else None,
            map_input=self._get_map_input(stamp_ns, usable_topics, lanelet_route) if "map" in usable_topics else None,
        )

    def _get_odometry(self, stamp_ns: int) -> OdometrySample:
        return self.odometry_buffer.get_match_or_latest(stamp_ns).content

    def _compute_state(self, odometry: OdometrySample, stamp_ns: int, usable_topics: set[str]) -> Floats:
        state = odometry.extrapolate_state(stamp_ns)
        if "steering" in usable_topics:
            state[STEERING] = self.buffers["steering"].get_match_or_latest(stamp_ns).content
        if "acceleration" in usable_topics:
            base_acceleration = self.buffers["acceleration"].get_match_or_latest(stamp_ns).content
            centripetal_offset = state[YAW_RATE] ** 2 * odometry.base_frame.offset
            state[[ACCELERATION, LATERAL_ACCELERATION]] = base_acceleration + centripetal_offset
        return state

    def _get_cloud_parts(self, topic: str, cloud: BufferedMessage) -> list[CloudPart]:
        """Return the messages of `topic` that form the sweep at the stamp of `cloud`, the last one first."""
        buffer = self.buffers[topic]
        last = cloud if topic == "points" else buffer.get_match_or_latest(cloud.stamp_ns)
        earlier = [
            sample
            for sample in buffer.samples
            if sample is not last and is_in_sweep(sample.stamp_ns, last, self.settings.sweep_time)
        ]
        parts = []
        for sample in [last, *earlier]:
            odometry, frame_id = self._get_odometry(sample.stamp_ns), get_frame_id(sample.content)
            with attach_topic_to_errors(topic):
                extrinsics = self.frame_resolver.lookup_extrinsics(topic, frame_id, odometry, sample.stamp_ns)
            state = odometry.extrapolate_state(sample.stamp_ns)
            parts.append(CloudPart(topic, sample.content, extrinsics, state, self.deskew_detectors[topic]))
        return parts

    def _get_camera_messages(self, name: str, stamp_ns: int) -> CameraMessages:
        image = self.buffers[IMAGE_TOPICS[name]].get_match_or_latest(stamp_ns)
        camera_info = self.camera_infos[CAMERA_INFO_TOPICS[name]]
        odometry, frame_id = self._get_odometry(image.stamp_ns), get_frame_id(image.content, camera_info)
        with attach_topic_to_errors(IMAGE_TOPICS[name]):
            extrinsics = self.frame_resolver.lookup_extrinsics(name, frame_id, odometry, image.stamp_ns)
        return CameraMessages(image.content, camera_info, extrinsics)

    def _get_object_message(self, stamp_ns: int) -> ObjectMessage:
        sample = self.buffers["objects"].get_match_or_latest(stamp_ns)
        odometry, frame_id = self._get_odometry(sample.stamp_ns), get_frame_id(sample.content)
        with attach_topic_to_errors("objects"):
            transform = self.frame_resolver.lookup_odometry_transform(frame_id, odometry, sample.stamp_ns)
        return ObjectMessage(sample.content, matrix_to_planar_pose(transform), (stamp_ns - sample.stamp_ns) / NS_PER_S)

    def _get_drivable_area(self, stamp_ns: int) -> DrivableAreaInput:
        area = self.latched_inputs.get_content("drivable_area")
        return DrivableAreaInput(area, self._lookup_latched_origin("drivable_area", stamp_ns))

    def _get_map_input(self, stamp_ns: int, usable_topics: set[str], lanelet_route: LaneletRoute | None) -> MapInput:
        hd_map, origin = self.latched_inputs.get_content("map").hd_map, self._lookup_latched_origin("map", stamp_ns)
        return MapInput(hd_map, origin, self._get_traffic_lights(usable_topics), lanelet_route)

    def _get_traffic_lights(self, usable_topics: set[str]) -> TrafficLightInput | None:
        """Return None without any light input. States that have failed or expired are omitted, and so are unknown."""
        get_content = self.latched_inputs.get_content
        if LIGHT_INFO_TOPIC not in usable_topics and get_content(LIGHT_STATUS_TOPIC) is None:
            return None
        states = get_content(LIGHT_STATUS_TOPIC) if LIGHT_STATUS_TOPIC in usable_topics else {}
        if isinstance(states, TrafficLightInput):
            return states
        return TrafficLightInput(get_content(LIGHT_INFO_TOPIC) if LIGHT_INFO_TOPIC in usable_topics else [], states)

    def _lookup_latched_origin(self, topic: str, stamp_ns: int) -> Floats:
        """Return the pose (3,) of the message's frame in the odometry frame."""
        return matrix_to_planar_pose(self.latched_inputs.lookup_transform(topic, self.odometry_buffer, stamp_ns))

    def _transform_latched_points(self, topic: str, stamp_ns: int) -> Floats:
        """Return the message's points as (K, 2) in the odometry frame."""
        transform = self.latched_inputs.lookup_transform(topic, self.odometry_buffer, stamp_ns)
        return self.latched_inputs.get_content(topic) @ transform[:2, :3].T + transform[:2, 3]


def is_in_sweep(stamp_ns: int, last_part: BufferedMessage, sweep_time_s: float) -> bool:
    """Return whether a cloud part at `stamp_ns` belongs to the sweep that ends with `last_part`."""
    return 0 <= last_part.stamp_ns - stamp_ns <= max(sweep_time_s * NS_PER_S - last_part.interval_ns / 2, 0)
