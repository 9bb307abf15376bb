"""Starts the planner, the follower (disengaged) and optionally RViz."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

PACKAGE = "goalflow_ros"
CONFIG_DIRECTORY = Path(get_package_share_directory(PACKAGE)) / "config"


def parse_remappings(text: str) -> list[tuple[str, str]]:
    """Return the pairs in "FROM:=TO FROM:=TO". Of two rules for one name, ROS applies the first."""
    remappings = []
    for rule in text.replace(",", " ").split():
        source, _, target = rule.rpartition(":=")
        if not (source and target):
            raise ValueError(f"remappings has the rule '{rule}'; each rule must have the form FROM:=TO")
        remappings.append((source, target))
    return remappings


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = context.launch_configurations
    # The nodes read the file themselves, so that both parse it like `goalflow --config`.
    settings_path = Path(arguments["params_file"]).expanduser().absolute()
    file_parameter = {"settings_file": ParameterValue(str(settings_path), value_type=str)}
    # An argument at its default value must not override the file.
    clock_override = {"use_sim_time": True} if IfCondition(arguments["use_sim_time"]).evaluate(context) else {}
    planner_overrides = {
        key: ParameterValue(arguments[key], value_type=str) for key in ("model", "device") if arguments[key]
    }
    if not IfCondition(arguments["save_scenes"]).evaluate(context):
        planner_overrides["supervision.scene_folder"] = ParameterValue("", value_type=str)
    remappings = parse_remappings(arguments["remappings"])
    node_options = {"namespace": arguments["namespace"], "remappings": remappings, "output": "screen"}
    return [
        Node(
            package=PACKAGE,
            executable="planner_node",
            parameters=[file_parameter | clock_override | planner_overrides],
            **node_options,
        ),
        Node(
            package=PACKAGE,
            executable="follower_node",
            parameters=[file_parameter | clock_override],
            condition=IfCondition(LaunchConfiguration("follower")),
            **node_options,
        ),
        Node(
            package="rviz2",
            executable="rviz2",
            arguments=["--display-config", str(CONFIG_DIRECTORY / "planner.rviz")],
            parameters=[clock_override],
            condition=IfCondition(LaunchConfiguration("rviz")),
            **node_options,
        ),
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "params_file": (str(CONFIG_DIRECTORY / "planner.yaml"), "The parameter file."),
        "model": ("", "A model directory. If empty, from the parameter file."),
        "device": ("", "auto, cpu, cuda or cuda:N. If empty, from the parameter file."),
        "namespace": ("", "The namespace of the nodes and their topics."),
        "remappings": ("", "Remapping rules for all nodes, as 'points:=/velodyne_points odom:=/odometry/filtered'."),
        "use_sim_time": ("false", "Use the time from /clock."),
        "follower": ("true", "Start the follower."),
        "save_scenes": ("true", "false ignores the parameter file's supervision.scene_folder."),
        "rviz": ("false", "Start RViz."),
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])
