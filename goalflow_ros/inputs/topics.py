"""The planner's input topics, by their names before remapping."""

import re

from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.frame import CAMERA_NAMES

COMPRESSED_SUFFIX = "/compressed"
IMAGE_TOPICS = {name: f"camera/{name}/image" for name in CAMERA_NAMES}
CAMERA_INFO_TOPICS = {name: f"camera/{name}/camera_info" for name in CAMERA_NAMES}
LIGHT_INFO_TOPIC, LIGHT_STATUS_TOPIC = "traffic_lights/info", "traffic_lights/status"
GRID_UPDATE_TOPIC = "drivable_area_updates"
ROUTE_STATE_TOPIC = "route_state"
MAP_FRAME_TOPICS = ("map", LIGHT_INFO_TOPIC, LIGHT_STATUS_TOPIC)  # their messages have no header
# image_proc's image_rect and image_rect_color, and vendors' variants such as rect/image and image_undistorted.
RECTIFIED_TOPIC_PATTERN = re.compile(r"(^|[/_])(rect|rectified|undistorted)($|[/_])", re.IGNORECASE)


def get_cloud_topics(settings: InputSettings) -> list[str]:
    return ["points", *(f"points{index + 2}" for index in range(settings.extra_clouds))]


def get_input_types(settings: InputSettings) -> dict[str, str]:
    """Return the default message type of each input topic. `message_types.get_accepted_types` adds the others."""
    return {
        "odom": "nav_msgs/msg/Odometry",
        **dict.fromkeys(get_cloud_topics(settings), "sensor_msgs/msg/PointCloud2"),
        **dict.fromkeys(IMAGE_TOPICS.values(), "sensor_msgs/msg/Image"),
        **{topic + COMPRESSED_SUFFIX: "sensor_msgs/msg/CompressedImage" for topic in IMAGE_TOPICS.values()},
        **dict.fromkeys(CAMERA_INFO_TOPICS.values(), "sensor_msgs/msg/CameraInfo"),
        "goal_pose": "geometry_msgs/msg/PoseStamped",
        "/tf": "tf2_msgs/msg/TFMessage",
        "/tf_static": "tf2_msgs/msg/TFMessage",
        "acceleration": "geometry_msgs/msg/AccelWithCovarianceStamped",
        "steering": "autoware_vehicle_msgs/msg/SteeringReport",
        "route": "nav_msgs/msg/Path",
        ROUTE_STATE_TOPIC: "autoware_adapi_v1_msgs/msg/RouteState",
        "objects": "derived_object_msgs/msg/ObjectArray",
        "drivable_area": "nav_msgs/msg/OccupancyGrid",
        GRID_UPDATE_TOPIC: "map_msgs/msg/OccupancyGridUpdate",
        "map": "std_msgs/msg/String",
        LIGHT_INFO_TOPIC: "carla_msgs/msg/CarlaTrafficLightInfoList",
        LIGHT_STATUS_TOPIC: "carla_msgs/msg/CarlaTrafficLightStatusList",
    }


def is_latched(topic: str) -> bool:
    """Return whether a message on `topic` stays valid until it is replaced, so that it may be published once."""
    return topic in (
        "goal_pose",
        "route",
        ROUTE_STATE_TOPIC,
        "drivable_area",
        "trajectory",  # the validator node's input
        "/tf_static",
        *MAP_FRAME_TOPICS,
        *CAMERA_INFO_TOPICS.values(),
    )


def is_rectified(source_topic: str, settings: InputSettings) -> bool:
    """Return whether the images on `source_topic`, the name after remapping, are rectified. CameraInfo omits this."""
    if settings.image_geometry == "auto":
        return RECTIFIED_TOPIC_PATTERN.search(source_topic) is not None
    return settings.image_geometry == "rectified"
