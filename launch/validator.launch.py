"""Starts the validator between another planner and its controller."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

PACKAGE = "goalflow_ros"
CONFIG_DIRECTORY = Path(get_package_share_directory(PACKAGE)) / "config"
SETTING_BY_ARGUMENT = {
    "message_type": "validator.message_type",
    "timeout": "validator.timeout",
    "vehicle_info_file": "autoware.vehicle_info_file",
}
TOPIC_BY_ARGUMENT = {
    "input": "trajectory",
    "output": "~/trajectory",
    **{topic: topic for topic in ("points", "odom", "objects", "drivable_area", "acceleration", "steering")},
}


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = context.launch_configurations
    # The node reads the file itself, so that it parses it like `goalflow --config`.
    settings_path = Path(arguments["params_file"]).expanduser().absolute()
    parameters = {"settings_file": ParameterValue(str(settings_path), value_type=str)}
    # An argument at its default value must not override the file.
    for name, key in SETTING_BY_ARGUMENT.items():
        if arguments[name]:
            parameters[key] = ParameterValue(arguments[name], value_type=str)
    if IfCondition(arguments["use_sim_time"]).evaluate(context):
        parameters["use_sim_time"] = ParameterValue(True, value_type=bool)
    return [
        Node(
            package=PACKAGE,
            executable="validator_node",
            namespace=arguments["namespace"],
            parameters=[parameters],
            remappings=[(topic, arguments[name]) for name, topic in TOPIC_BY_ARGUMENT.items()],
            output="screen",
        )
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "params_file": (str(CONFIG_DIRECTORY / "planner.yaml"), "The parameter file."),
        "message_type": ("", "path, trajectory or autoware. If empty, from the parameter file, or path."),
        "timeout": ("", "validator.timeout in s; 0 for a latched trajectory. If empty, from the parameter file."),
        "vehicle_info_file": ("", "Autoware's vehicle_info.param.yaml. If empty, from the parameter file."),
        "namespace": ("", "The namespace of the node and its topics."),
        "use_sim_time": ("false", "Use the time from /clock."),
        **{name: (topic, f"The topic to use for {topic}.") for name, topic in TOPIC_BY_ARGUMENT.items()},
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])
