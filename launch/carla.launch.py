"""Starts the CARLA bridge, the ego vehicle, planner, follower, adapter and RViz, for a running CARLA server."""

import json
import tempfile
from pathlib import Path

from ament_index_python.packages import get_package_share_directory, get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from goalflow_ros.carla.topic_mapping import (
    TICK_PERIOD_S,
    BridgeConfiguration,
    check_packages_installed,
    create_bridge_configuration,
)
from launch import Action, LaunchContext, LaunchDescription

PACKAGE = "goalflow_ros"
CONFIG_DIRECTORY = Path(get_package_share_directory(PACKAGE)) / "config"
BOOLEAN_ARGUMENTS = ("bridge", "spawn", "waypoints", "synchronous", "rviz")
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="goalflow-carla-")  # removed when the launch ends


def include_launch_file(package: str, arguments: dict[str, str]) -> Action:
    """Include the launch file of `package` without forwarding this file's arguments, whose names overlap."""
    path = Path(get_package_share_directory(package)) / f"{package}.launch.py"
    source = PythonLaunchDescriptionSource(str(path))
    return GroupAction([IncludeLaunchDescription(source, launch_arguments=arguments.items())], forwarding=False)


def select_bridge_packages(
    arguments: dict[str, str], enabled: dict[str, bool], bridge: BridgeConfiguration, lockstep: bool
) -> dict[str, dict[str, str]]:
    """Return the launch arguments of each bridge package to start."""
    role_name = arguments["role_name"]
    server = {name: arguments[name] for name in ("host", "port", "timeout")}
    packages = {}
    if enabled["bridge"]:
        packages["carla_ros_bridge"] = server | {
            "synchronous_mode": str(enabled["synchronous"]),
            "synchronous_mode_wait_for_vehicle_control_command": str(lockstep),
            "town": arguments["town"],
            "ego_vehicle_role_name": role_name,
            "fixed_delta_seconds": str(TICK_PERIOD_S),
        }
    if enabled["spawn"]:
        objects_path = Path(TEMPORARY_DIRECTORY.name) / "objects.json"
        objects_path.write_text(json.dumps(bridge.objects))
        packages["carla_spawn_objects"] = {"objects_definition_file": str(objects_path)}
    if enabled["waypoints"]:
        packages["carla_waypoint_publisher"] = server | {"role_name": role_name}
    if arguments["control"] == "ackermann":
        packages["carla_ackermann_control"] = {"role_name": role_name}
    return packages


def create_goalflow_nodes(arguments: dict[str, str], bridge: BridgeConfiguration) -> list[Node]:
    settings_path = Path(arguments["params_file"]).expanduser().absolute()
    file_parameter = {"settings_file": ParameterValue(str(settings_path), value_type=str)}
    overrides = {key: ParameterValue(arguments[key], value_type=str) for key in ("model", "device") if arguments[key]}
    options = {"package": PACKAGE, "namespace": bridge.namespace, "remappings": bridge.remappings, "output": "screen"}
    return [
        Node(executable="planner_node", parameters=[file_parameter | bridge.parameters | overrides], **options),
        Node(executable="follower_node", parameters=[file_parameter | bridge.parameters], **options),
        Node(executable="carla_adapter", parameters=[file_parameter], **options),
    ]


def create_rviz_node(role_name: str, bridge: BridgeConfiguration) -> Node:
    layout = (CONFIG_DIRECTORY / "planner.rviz").read_text()
    layout = layout.replace(": odom", ": map").replace(": base_link", f": {role_name}")
    layout_path = Path(TEMPORARY_DIRECTORY.name) / "carla.rviz"
    layout_path.write_text(layout.replace("Best Effort", "Reliable"))  # matches the bridge, and drops no images
    return Node(
        package="rviz2",
        executable="rviz2",
        arguments=["--display-config", str(layout_path)],
        parameters=[{"use_sim_time": True}],
        namespace=bridge.namespace,
        remappings=[*bridge.remappings, ("goal_pose", "clicked_goal")],
    )


def create_actions(context: LaunchContext) -> list[Action]:
    arguments = context.launch_configurations
    enabled = {name: IfCondition(arguments[name]).evaluate(context) for name in BOOLEAN_ARGUMENTS}
    role_name, control = arguments["role_name"], arguments["control"]
    # carla_ackermann_control runs on a timer, so it cannot respond while the simulation waits.
    lockstep = enabled["synchronous"] and control != "ackermann"
    bridge = create_bridge_configuration(Path(arguments["objects_file"]).expanduser(), role_name, control, lockstep)
    bridge_packages = select_bridge_packages(arguments, enabled, bridge, lockstep)
    required_packages = ["carla_msgs", "derived_object_msgs", *bridge_packages]
    required_packages += ["ackermann_msgs"] if control == "ackermann" else []
    required_packages += ["rviz2"] if enabled["rviz"] else []
    check_packages_installed(get_packages_with_prefixes().__contains__, required_packages)
    return [
        *create_goalflow_nodes(arguments, bridge),
        *(include_launch_file(package, package_arguments) for package, package_arguments in bridge_packages.items()),
        *([create_rviz_node(role_name, bridge)] if enabled["rviz"] else []),
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "role_name": ("ego_vehicle", "The vehicle's name in the bridge's topics."),
        "town": ("Town01", "The town that the bridge loads."),
        "bridge": ("true", "Start the bridge."),
        "spawn": (LaunchConfiguration("bridge"), "Spawn the vehicle and its sensors."),
        "waypoints": (LaunchConfiguration("bridge"), "Start the waypoint publisher; otherwise the planner routes."),
        "host": ("localhost", "The host of the CARLA server."),
        "port": ("2000", "The port of the CARLA server."),
        "timeout": ("30", "The connection timeout, s."),
        "synchronous": ("true", "The bridge waits for a command after each tick."),
        "control": ("pedals", "pedals, or ackermann through CARLA's own controller."),
        "objects_file": (str(CONFIG_DIRECTORY / "objects.json"), "The vehicle and its sensors."),
        "params_file": (str(CONFIG_DIRECTORY / "carla.yaml"), "The parameter file."),
        "model": ("", "A model directory. If empty, from the parameter file."),
        "device": ("", "auto, cpu, cuda or cuda:N. If empty, from the parameter file."),
        "rviz": ("true", "Start RViz."),
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])
