"""Starts the planner on Autoware's topics. Autoware's own validator, follower and command gate drive the vehicle."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch_ros.actions import SetParameter
from launch_ros.parameter_descriptions import ParameterValue

from launch import Action, LaunchContext, LaunchDescription

SHARE_DIRECTORY = Path(get_package_share_directory("goalflow_ros"))
AUTOWARE_TOPICS = {
    "odom": "/localization/kinematic_state",
    "acceleration": "/localization/acceleration",
    "steering": "/vehicle/status/steering_status",
    "route": "/planning/mission_planning/route",
    "route_state": "/api/routing/state",
    "traffic_lights/status": "/perception/traffic_light_recognition/traffic_signals",
    # The route is the only source of the goal, so that no other tool bypasses Autoware's mission planner.
    "goal_pose": "~/goal_pose",
    "~/autoware/turn_indicators": "/planning/turn_indicators_cmd",
}
TOPIC_ARGUMENTS = {
    "points": "points",
    "objects": "objects",
    "~/autoware/trajectory": "trajectory",
    "~/autoware/candidate_trajectories": "candidate_trajectories",
}


def format_remappings(arguments: dict[str, str]) -> str:
    """Return the rules for planner.launch.py. The user's come first, and so take precedence."""
    topics = AUTOWARE_TOPICS | {name: arguments[argument] for name, argument in TOPIC_ARGUMENTS.items()}
    for camera in ("front", "left", "right"):
        if image_topic := arguments[f"{camera}_image"]:
            topics[f"camera/{camera}/image"] = image_topic
            topics[f"camera/{camera}/camera_info"] = f"{image_topic.rpartition('/')[0]}/camera_info"
    return " ".join([arguments["remappings"], *(f"{name}:={topic}" for name, topic in topics.items())])


def create_actions(context: LaunchContext) -> list[Action]:
    arguments = context.launch_configurations
    map_path = Path(arguments["map_path"]).expanduser().absolute()
    paths = {
        "map.file": map_path / "lanelet2_map.osm" if map_path.is_dir() else map_path,
        "autoware.vehicle_info_file": Path(arguments["vehicle_info_file"]).expanduser().absolute(),
    }
    planner_arguments = {"remappings": format_remappings(arguments), "follower": "false"}
    return [
        GroupAction(
            [
                SetParameter("autoware.enabled", True),
                *(SetParameter(name, ParameterValue(str(path), value_type=str)) for name, path in paths.items()),
                IncludeLaunchDescription(
                    str(SHARE_DIRECTORY / "launch" / "planner.launch.py"), launch_arguments=planner_arguments.items()
                ),
            ]
        )
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "map_path": (None, "Autoware's map directory with lanelet2_map.osm, or the Lanelet2 file itself."),
        "vehicle_info_file": (None, "The vehicle description's vehicle_info.param.yaml."),
        "params_file": (str(SHARE_DIRECTORY / "config" / "autoware.yaml"), "The parameter file."),
        "points": ("/sensing/lidar/concatenated/pointcloud", "The point cloud, with its ground returns."),
        "front_image": ("/sensing/camera/camera0/image_rect_color", "The front image, without /compressed."),
        "left_image": ("", "The left image. Each camera_info must be in its image's namespace."),
        "right_image": ("", "The right image."),
        "objects": ("/perception/object_recognition/objects", "PredictedObjects or TrackedObjects."),
        "trajectory": ("/planning/trajectory_generator/trajectory", "The input of Autoware's planning validator."),
        "candidate_trajectories": ("/planning/generator/goalflow/candidate_trajectories", "The candidates' topic."),
        "remappings": ("", "Further remapping rules, as 'odom:=/odometry steering:=/steering'."),
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])
