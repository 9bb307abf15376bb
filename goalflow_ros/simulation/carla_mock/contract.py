"""Builds the CARLA bridge's messages, with its topics, frames, units and sign conventions."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from goalflow_ros.common.state import HEADING, SPEED, YAW_RATE, Bytes, Floats
from goalflow_ros.frame import Calibration, Frame
from goalflow_ros.messages.message_builder import Fields, MessageSpec
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.simulation.carla_mock import vehicle
from goalflow_ros.simulation.carla_mock.options import TICK_PERIOD_S, MockOptions
from goalflow_ros.simulation.carla_mock.spawning import RigidTransform, SensorConfiguration
from goalflow_ros.simulation.road.traffic_lights import TrafficLight

LIGHT_STATES = {"red": 0, "yellow": 1, "green": 2}  # constants of CarlaTrafficLightStatus
CLASSIFICATIONS = {Kind.PEDESTRIAN: 4, Kind.BICYCLE: 5}  # constants of derived_object_msgs/Object
CAR_CLASSIFICATION = 6
FIRST_LIGHT_ID, FIRST_OBJECT_ID = 40, 1_000_000  # actor ids
TRIGGER_VOLUME_DEPTH_M = 2.0

TopicMessage = tuple[str, MessageSpec]
LazyMessage = tuple[str, Callable[[], MessageSpec]]  # a topic, and a builder that is called only if it has subscribers


class BridgeMessageFactory:
    """Each method yields messages with their topics, omitting those of pseudo sensors that are not configured."""

    def __init__(self, sensors: SensorConfiguration, options: MockOptions) -> None:
        self._sensors, self._is_synchronous, self._role_name = sensors, options.synchronous, options.role_name
        self.ego_namespace = f"/carla/{options.role_name}"

    def build_map(self, map_name: str, opendrive: str) -> Iterator[TopicMessage]:
        world_info = {"map_name": map_name, "opendrive": opendrive}
        yield "/carla/world_info", MessageSpec("carla_msgs/msg/CarlaWorldInfo", world_info)
        if sensor_id := self._sensors.global_sensor_ids.get("sensor.pseudo.opendrive_map"):
            yield f"/carla/{sensor_id}", MessageSpec("std_msgs/msg/String", {"data": opendrive})

    def build_vehicle_info(self, actor_id: int) -> Iterator[TopicMessage]:
        axles = (vehicle.FRONT_AXLE_X_M, vehicle.MAX_STEERING_ANGLE_RAD), (vehicle.REAR_AXLE_X_M, 0.0)
        wheels = [
            {"max_steer_angle": max_angle, "radius": 37.0, "position": _build_vector(x, y, 0.37)}
            for x, max_angle in axles
            for y in (vehicle.TRACK_WIDTH_M / 2, -vehicle.TRACK_WIDTH_M / 2)
        ]
        fields = {
            "id": actor_id,
            "type": "vehicle.tesla.model3",
            "rolename": self._role_name,
            "mass": vehicle.MASS_KG,
            "wheels": wheels,
        }
        yield f"{self.ego_namespace}/vehicle_info", MessageSpec("carla_msgs/msg/CarlaEgoVehicleInfo", fields)

    def build_light_info(self, lights: Sequence[TrafficLight]) -> Iterator[TopicMessage]:
        entries = [_build_light_info(FIRST_LIGHT_ID + index, light) for index, light in enumerate(lights)]
        return self._build_light_list("info", "carla_msgs/msg/CarlaTrafficLightInfoList", entries)

    def build_light_status(self, colors: Sequence[str]) -> Iterator[TopicMessage]:
        entries = [{"id": FIRST_LIGHT_ID + index, "state": LIGHT_STATES[color]} for index, color in enumerate(colors)]
        return self._build_light_list("status", "carla_msgs/msg/CarlaTrafficLightStatusList", entries)

    def build_waypoints(self, stamp_ns: int, poses: Floats) -> Iterator[TopicMessage]:
        fields = {"header": _build_header(stamp_ns, "map"), "poses": [{"pose": _build_pose(*pose)} for pose in poses]}
        yield f"{self.ego_namespace}/waypoints", MessageSpec("nav_msgs/msg/Path", fields)

    def build_tick_messages(
        self, tick: int, stamp_ns: int, frame: Frame, objects: Boxes, actor_id: int
    ) -> Iterator[LazyMessage]:
        """Yield one tick's messages in the bridge's order: the clock, the sensors, then the pseudo sensors."""
        status = {"frame": tick, "fixed_delta_seconds": TICK_PERIOD_S, "synchronous_mode": self._is_synchronous}
        clock = {"clock": _build_header(stamp_ns, "")["stamp"]}
        yield "/carla/status", partial(MessageSpec, "carla_msgs/msg/CarlaStatus", status)
        yield "/clock", partial(MessageSpec, "rosgraph_msgs/msg/Clock", clock)
        yield from self._build_sensor_messages(tick, stamp_ns, frame)
        yield from self._build_pseudo_sensor_messages(stamp_ns, frame.state, objects, actor_id)

    def _build_sensor_messages(self, tick: int, stamp_ns: int, frame: Frame) -> Iterator[LazyMessage]:
        actor_transform = _compute_actor_transform(frame.state)
        for sensor_id, extrinsics in self._sensors.extrinsics.items():
            topic, frame_id = f"{self.ego_namespace}/{sensor_id}", f"{self._role_name}/{sensor_id}"
            header = _build_header(stamp_ns, frame_id)
            if self._is_synchronous:
                parent_frame_id, transform = self._role_name, extrinsics
            else:
                parent_frame_id, transform = "map", actor_transform.compose(extrinsics)
            yield "/tf", partial(_build_transform, _build_header(stamp_ns, parent_frame_id), frame_id, transform)
            if camera := frame.cameras.get(sensor_id):
                yield f"{topic}/camera_info", partial(_build_camera_info, header, camera.calibration)
                yield f"{topic}/image", partial(_build_image, header, camera.image)
            else:
                rotation = extrinsics.rotation.as_matrix().astype("f4")
                points = (frame.points - frame.lidar_origin.astype("f4")) @ rotation
                yield topic, partial(_build_cloud, header, points, tick, self._sensors.lidar_revolutions_per_tick)

    def _build_pseudo_sensor_messages(
        self, stamp_ns: int, state: Floats, objects: Boxes, actor_id: int
    ) -> Iterator[LazyMessage]:
        header = _build_header(stamp_ns, "map")
        yield f"{self.ego_namespace}/vehicle_status", partial(_build_vehicle_status, header, state)
        builders = {
            "sensor.pseudo.odom": partial(_build_odometry, header, self._role_name, state),
            "sensor.pseudo.objects": partial(_build_objects, header, objects, None),
            "sensor.pseudo.speedometer": partial(MessageSpec, "std_msgs/msg/Float32", {"data": state[SPEED]}),
        }
        for sensor_type, build_message in builders.items():
            if sensor_id := self._sensors.ego_sensor_ids.get(sensor_type):
                yield f"{self.ego_namespace}/{sensor_id}", build_message
        if "sensor.pseudo.tf" in self._sensors.ego_sensor_ids:
            yield "/tf", partial(_build_transform, header, self._role_name, _compute_actor_transform(state))
        if sensor_id := self._sensors.global_sensor_ids.get("sensor.pseudo.objects"):
            yield f"/carla/{sensor_id}", partial(_build_objects, header, objects, (actor_id, compute_actor_pose(state)))

    def _build_light_list(self, suffix: str, message_type: str, entries: list[Fields]) -> Iterator[TopicMessage]:
        if sensor_id := self._sensors.global_sensor_ids.get("sensor.pseudo.traffic_lights"):
            yield f"/carla/{sensor_id}/{suffix}", MessageSpec(message_type, {"traffic_lights": entries})


def compute_actor_pose(state: Floats) -> Floats:
    """Return the pose (3,) of the actor's origin in the map frame, given the rear axle's state."""
    x, y, heading = state[:3]
    offset = vehicle.REAR_AXLE_X_M
    return np.array([x - offset * math.cos(heading), y - offset * math.sin(heading), heading])


def build_rviz_goal(stamp_ns: int, pose: Floats) -> MessageSpec:
    """Return the message that RViz's goal tool publishes for `pose` (3,) in the map frame."""
    fields = {"header": _build_header(stamp_ns, "map"), "pose": _build_pose(*pose)}
    return MessageSpec("geometry_msgs/msg/PoseStamped", fields)


def _compute_actor_transform(state: Floats) -> RigidTransform:
    pose = compute_actor_pose(state)
    return RigidTransform(np.array([*pose[:2], 0.0]), Rotation.from_euler("z", pose[HEADING]))


def _build_header(stamp_ns: int, frame_id: str) -> Fields:
    return {"stamp": dict(zip(("sec", "nanosec"), divmod(stamp_ns, 10**9), strict=True)), "frame_id": frame_id}


def _build_vector(*components: float) -> Fields:
    return dict(zip("xyzw", components, strict=False))


def _build_pose(x: float, y: float, yaw: float) -> Fields:
    return {"position": _build_vector(x, y), "orientation": _build_vector(0, 0, math.sin(yaw / 2), math.cos(yaw / 2))}


def _build_transform(header: Fields, child_frame_id: str, pose: RigidTransform) -> MessageSpec:
    transform = {"translation": _build_vector(*pose.position), "rotation": _build_vector(*pose.rotation.as_quat())}
    stamped = {"header": header, "child_frame_id": child_frame_id, "transform": transform}
    return MessageSpec("tf2_msgs/msg/TFMessage", {"transforms": [stamped]})


def _build_camera_info(header: Fields, camera: Calibration) -> MessageSpec:
    fields = {"header": header, "width": camera.width, "height": camera.height, "distortion_model": "plumb_bob"}
    matrices = {"d": np.zeros(5), "k": camera.intrinsics, "r": np.eye(3), "p": camera.intrinsics @ np.eye(3, 4)}
    return MessageSpec("sensor_msgs/msg/CameraInfo", fields | matrices)


def _build_image(header: Fields, rgb: Bytes) -> MessageSpec:
    height, width, _ = rgb.shape
    fields = {"header": header, "height": height, "width": width, "encoding": "bgra8", "step": 4 * width}
    return MessageSpec("sensor_msgs/msg/Image", fields | {"data": cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA)})


def _build_cloud(header: Fields, points: Floats, tick: int, revolutions_per_tick: float) -> MessageSpec:
    """Return those `points` (N, 3), in the LiDAR frame, that lie in the azimuth sector scanned during `tick`."""
    if revolutions_per_tick < 1:
        azimuths = np.arctan2(-points[:, 1], points[:, 0]) / math.tau  # clockwise, in revolutions
        points = points[(azimuths - tick * revolutions_per_tick) % 1 < revolutions_per_tick]
    rows = np.ones((len(points), 4), "<f4")
    rows[:, :3] = points
    names = "x", "y", "z", "intensity"
    fields = [{"name": name, "offset": 4 * index, "datatype": 7, "count": 1} for index, name in enumerate(names)]
    layout = {"height": 1, "width": len(rows), "fields": fields, "point_step": 16, "row_step": rows.nbytes}
    return MessageSpec("sensor_msgs/msg/PointCloud2", {"header": header, "data": rows.view(np.uint8), **layout})


def _build_odometry(header: Fields, child_frame_id: str, state: Floats) -> MessageSpec:
    """The actor's origin is ahead of the rear axle, so it has a lateral velocity while turning."""
    twist = {
        "linear": _build_vector(state[SPEED], -vehicle.REAR_AXLE_X_M * state[YAW_RATE]),
        "angular": _build_vector(0, 0, state[YAW_RATE]),
    }
    pose = _build_pose(*compute_actor_pose(state))
    fields = {"header": header, "child_frame_id": child_frame_id, "pose": {"pose": pose}, "twist": {"twist": twist}}
    return MessageSpec("nav_msgs/msg/Odometry", fields)


def _build_vehicle_status(header: Fields, state: Floats) -> MessageSpec:
    fields = {"header": header, "velocity": abs(state[SPEED]), "orientation": _build_pose(*state[:3])["orientation"]}
    return MessageSpec("carla_msgs/msg/CarlaEgoVehicleStatus", fields)


def _build_objects(header: Fields, boxes: Boxes, ego: tuple[int, Floats] | None) -> MessageSpec:
    """Return an ObjectArray of `boxes`, and of the ego if its (actor id, pose) is given."""
    rows = list(zip(FIRST_OBJECT_ID + boxes.id, boxes.kind, boxes.pose, boxes.velocity, boxes.size, strict=True))
    if ego:
        rows.append((ego[0], Kind.VEHICLE, ego[1], (0.0, 0.0), (vehicle.LENGTH_M, vehicle.WIDTH_M, vehicle.HEIGHT_M)))
    objects = [
        {
            "header": header,
            "id": actor_id,
            "object_classified": True,
            "classification": CLASSIFICATIONS.get(object_type, CAR_CLASSIFICATION),
            "pose": _build_pose(*pose),
            "twist": {"linear": _build_vector(*velocity)},
            "shape": {"type": 1, "dimensions": size},
        }
        for actor_id, object_type, pose, velocity, size in rows
    ]
    return MessageSpec("derived_object_msgs/msg/ObjectArray", {"header": header, "objects": objects})


def _build_light_info(actor_id: int, light: TrafficLight) -> Fields:
    """As in CARLA's towns, the pole is rotated by 90 degrees, to the right of the stop line or past the junction."""
    x, y, heading = light.stop_line
    forward_offset, right_offset = 25.0 if actor_id % 2 else 1.0, light.width / 2 + 2.0
    cos, sin = math.cos(heading), math.sin(heading)
    pole_x, pole_y = x + forward_offset * cos + right_offset * sin, y + forward_offset * sin - right_offset * cos
    trigger_volume = {  # in the pole's frame
        "center": _build_vector(right_offset, forward_offset + TRIGGER_VOLUME_DEPTH_M / 2, 1),
        "size": _build_vector(light.width - 1, TRIGGER_VOLUME_DEPTH_M, 2),
    }
    pole_pose = _build_pose(pole_x, pole_y, heading + math.pi / 2)
    return {"id": actor_id, "transform": pole_pose, "trigger_volume": trigger_volume}
