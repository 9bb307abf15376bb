"""Starts the planner and the follower (disengaged) on Nav2's topics. It starts none of Nav2's nodes."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import SetParameter

from launch import LaunchDescription

SHARE_DIRECTORY = Path(get_package_share_directory("goalflow_ros"))


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "params_file": (str(SHARE_DIRECTORY / "config" / "nav2.yaml"), "The parameter file."),
        "costmap": ("global_costmap/costmap", "The drivable area: an OccupancyGrid or a Costmap topic."),
        "stamped": ("false", "true publishes TwistStamped, as Nav2 does from Kilted on. false uses the file's output."),
        "remappings": ("", "More remapping rules, as 'points:=/velodyne_points'. They take precedence."),
    }
    costmap = LaunchConfiguration("costmap")
    remappings = [
        *(LaunchConfiguration("remappings"), " route:=plan /tf:=tf /tf_static:=tf_static"),
        *(" drivable_area:=", costmap, " drivable_area_updates:=", costmap, "_updates"),
    ]
    planner_launch = IncludeLaunchDescription(
        str(SHARE_DIRECTORY / "launch" / "planner.launch.py"), launch_arguments={"remappings": remappings}.items()
    )
    stamped_output = SetParameter(
        "follower.output", "twist_stamped", condition=IfCondition(LaunchConfiguration("stamped"))
    )
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, GroupAction([stamped_output, planner_launch])])
