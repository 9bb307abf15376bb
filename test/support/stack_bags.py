"""Bags of the street episode with the topic layouts of Autoware and Nav2."""

import lanelet_town
import numpy as np
import street
from autoware_messages import (
    CIRCLE,
    GREEN,
    ROUTE_SET,
    build_lights,
    build_object,
    build_objects,
    build_route,
    build_route_state,
    build_steering,
)
from mobile_base import build_costmap, build_costmap_update
from rosbags.rosbag2 import StoragePlugin, Writer

from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import TYPESTORE, MessageSpec

TICK_COUNT = 6
TOWN_ORIGIN = np.array([-80.0, -1.75, 0.0])  # on the western inbound lane of the Lanelet2 town
TOWN_GOAL = np.array([80.0, -1.75, 0.0])
PARKED_CAR_POSE = np.array([-60.0, 1.75, np.pi])
# The yaw in rad and the focal length in image widths of camera0, camera1, ... The first is for traffic lights.
AUTOWARE_CAMERAS = [(0.0, 3.0), (np.pi, 0.8), (-0.9, 0.8), (0.02, 0.8), (1.5, 0.8), (1.0, 0.8)]
AUTOWARE_ROUTE_TOPIC = "/planning/mission_planning/route"
AUTOWARE_LIGHTS_TOPIC = "/perception/traffic_light_recognition/traffic_signals"
COSTMAP_TOPIC, INFLATED_COST = "/global_costmap/costmap", 90
NAV2_GOALS = to_parent_frame(np.array([[60.0, 0.0], [70.0, 0.0]]), street.ORIGIN)  # from tick 0, and from tick 4


def write_records(path, records, opaque_types=None):
    """Write (time in ns, topic, type, CDR data) records, and one message on each topic of `opaque_types`.

    `opaque_types` maps topics to types that have no definition here.
    """
    opaque_records = [(street.START_NS, topic, name, bytes(8)) for topic, name in (opaque_types or {}).items()]
    with Writer(path, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        connections = {}
        for time_ns, topic, message_type, data in [*opaque_records, *records]:
            if topic not in connections:
                is_defined = message_type in TYPESTORE.types
                definition = {"typestore": TYPESTORE} if is_defined else {"msgdef": "uint8 data", "rihs01": "RIHS01_0"}
                connections[topic] = writer.add_connection(topic, message_type, **definition)
            writer.write(connections[topic], time_ns, data)
    return path


def write_autoware_bag(path):
    """Its traffic light groups have the layout of autoware_msgs before 1.8."""
    opaque_types = {
        "/map/vector_map": "autoware_map_msgs/msg/LaneletMapBin",
        "/perception/object_recognition/detection/objects": "autoware_perception_msgs/msg/DetectedObjects",
        "/control/command/control_cmd": "autoware_control_msgs/msg/Control",
    }
    return write_records(path, _iterate_records(_build_autoware_messages), opaque_types)


def write_nav2_bag(path):
    """It has no goal topic. An update of the costmap at tick 1 adds a wall across the street, 22 m ahead."""
    return write_records(path, _iterate_records(_build_nav2_messages), {"/scan": "sensor_msgs/msg/LaserScan"})


def _iterate_records(build_messages):
    for tick in range(TICK_COUNT):
        for index, (topic, spec) in enumerate(build_messages(tick)):
            data = spec.to_cdr(use_previous_layout=topic == AUTOWARE_LIGHTS_TOPIC)
            yield street.get_stamp_ns(tick) + index * 1000, topic, spec.type, data


def _build_autoware_messages(tick):
    frame, stamp_ns = street.create_frame(tick, origin=TOWN_ORIGIN), street.get_stamp_ns(tick)
    cameras = {f"camera{index}": street.create_camera(yaw, tick) for index, (yaw, _) in enumerate(AUTOWARE_CAMERAS)}
    if tick == 0:
        extrinsics = {name: camera.calibration.mount for name, camera in cameras.items()}
        yield "/tf_static", inputs.build_transforms(stamp_ns, extrinsics)
        yield "/map/pointcloud_map", inputs.build_point_cloud(stamp_ns, "map", frame.points[:10])
        yield "/planning/mission_planning/echo_back_goal_pose", inputs.build_goal(stamp_ns, TOWN_GOAL, "map")
        route = build_route(lanelet_town.get_route_ids(lanelet_town.WEST, lanelet_town.EAST), TOWN_GOAL)
        yield "/planning/mission_planning/route_selector/main/route", route
        yield AUTOWARE_ROUTE_TOPIC, route
        yield "/api/routing/state", build_route_state(ROUTE_SET)
    for topic in ("/localization/kinematic_state", "/localization/pose_twist_fusion_filter/kinematic_state"):
        yield topic, inputs.build_odometry(stamp_ns, frame.state, "map")
    yield "/vehicle/status/steering_status", build_steering(stamp_ns, 0.0)
    yield AUTOWARE_LIGHTS_TOPIC, build_lights(stamp_ns, {lanelet_town.get_light_id(0): [(GREEN, CIRCLE)]})
    yield "/perception/object_recognition/objects", build_objects(stamp_ns, [build_object(PARKED_CAR_POSE, paths=[])])
    yield "/perception/object_recognition/tracking/objects", build_objects(stamp_ns, [], "TrackedObjects")
    for (name, camera), (_, focal_length) in zip(cameras.items(), AUTOWARE_CAMERAS, strict=True):
        camera.calibration.intrinsics[[0, 1], [0, 1]] = focal_length * camera.calibration.width
        namespace = f"/sensing/camera/{name}"
        yield f"{namespace}/camera_info", inputs.build_camera_info(stamp_ns, name, camera.calibration)
        yield f"{namespace}/image_rect_color/compressed", inputs.build_compressed_image(stamp_ns, name, camera)
    for topic in ("/perception/obstacle_segmentation/pointcloud", "/sensing/lidar/concatenated/pointcloud"):
        yield topic, inputs.build_point_cloud(stamp_ns, "base_link", frame.points)


def _build_nav2_messages(tick):
    stamp_ns, goal = street.get_stamp_ns(tick), NAV2_GOALS[tick // 4]
    if tick == 0:
        origin = to_parent_frame(np.array([-10.0, -8.0, 0.0]), street.ORIGIN)
        costmap = build_costmap(stamp_ns, np.full((32, 200), INFLATED_COST, np.uint8), origin=origin, resolution_m=0.5)
        yield from ((topic, costmap) for topic in ("/map", "/local_costmap/costmap", COSTMAP_TOPIC))
        yield "/robot_description", MessageSpec("std_msgs/msg/String", {"data": "<robot/>"})
    if tick == 1:
        update = build_costmap_update(stamp_ns, np.full((32, 4), 100, np.uint8), 64, 0)
        yield from ((f"{topic}_updates", update) for topic in ("/local_costmap/costmap", COSTMAP_TOPIC))
    if tick % 2 == 0:
        plan = inputs.build_route(stamp_ns, np.linspace(street.ORIGIN[:2], goal, 60))
        yield from ((topic, plan) for topic in ("/plan", "/local_plan", "/received_global_plan"))
    yield from (("/" + topic.lstrip("/"), spec) for topic, spec in street.build_messages(tick) if topic != "goal_pose")
