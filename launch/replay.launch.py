"""Starts `ros2 bag play`, the planner on the bag's clock, and RViz.

Recorded sensors and commands must not reach a real vehicle, so only the planner's inputs are played, and everything
runs on loopback in a separate ROS domain.
"""

import os
import re
import tempfile
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, ExecuteProcess, IncludeLaunchDescription, LogInfo, OpaqueFunction
from launch.conditions import IfCondition
from launch_ros.actions import Node, SetRemap

from goalflow_ros.common.isolation import isolate_environment
from launch import Action, LaunchContext, LaunchDescription

PACKAGE = "goalflow_ros"
SHARE_DIRECTORY = Path(get_package_share_directory(PACKAGE))
IMAGE_TOPIC_PATTERN = re.compile(r"/camera/\w+/image(/compressed)?")
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="goalflow-replay-")  # removed when the launch ends


def isolate_launch_environment(context: LaunchContext) -> list[Action]:
    environment = isolate_environment(context.environment, context.launch_configurations["domain"])
    context.environment.clear()
    context.environment.update(environment)
    variables = " ".join(f"{name}={environment[name]}" for name in ("ROS_DOMAIN_ID", "RMW_IMPLEMENTATION"))
    return [LogInfo(msg=f"to reach the player's services or the planner, set {variables}")]


def read_remaps(context: LaunchContext) -> list[tuple[str, str]]:
    """Return pairs of a topic in the bag and the planner's input."""
    pairs = (pair.split(":=") for pair in context.launch_configurations["remap"].split())
    return [(recorded, "/" + name.lstrip("/")) for recorded, name in pairs]


def remap_images(context: LaunchContext) -> list[Action]:
    """Remap the planner to the recorded image topics, because it recognizes rectified images by topic name."""
    return [SetRemap(name, recorded) for recorded, name in read_remaps(context) if IMAGE_TOPIC_PATTERN.fullmatch(name)]


def create_player_actions(context: LaunchContext) -> list[Action]:
    arguments = context.launch_configurations
    bag_topics = {name: recorded for recorded, name in read_remaps(context)}
    for name in [name for name in bag_topics if IMAGE_TOPIC_PATTERN.fullmatch(name)]:
        bag_topics.setdefault(f"{name}/compressed", f"{bag_topics[name]}/compressed")
    remaps = [(recorded, name) for name, recorded in bag_topics.items() if not IMAGE_TOPIC_PATTERN.fullmatch(name)]
    input_qos = yaml.safe_load((SHARE_DIRECTORY / "config" / "replay_qos.yaml").read_text())
    topics = {bag_topics.get(topic, topic): dict(qos) for topic, qos in input_qos.items()}
    qos_path = Path(TEMPORARY_DIRECTORY.name) / "qos.yaml"
    qos_path.write_text(yaml.safe_dump(topics))

    command = ["ros2", "bag", "play", arguments["bag"], "--clock", "100", "--rate", arguments["rate"]]
    command += ["--delay", arguments["delay"], "--start-offset", arguments["start"]]
    command += ["--qos-profile-overrides-path", str(qos_path), "--topics", *topics]
    command += ["--loop"] if IfCondition(arguments["loop"]).evaluate(context) else []
    command += ["--remap", *map(":=".join, remaps)] if remaps else []
    latching_node = Node(
        package=PACKAGE,
        executable="latching_node",
        arguments=[arguments["bag"], arguments["start"]],
        remappings=remaps,
        output="screen",
    )
    return [ExecuteProcess(cmd=command, output="screen"), *([latching_node] if float(arguments["start"]) > 0 else [])]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "bag": (None, "The bag to play."),
        "rate": ("1.0", "Playback rate, as a multiple of real time."),
        "start": ("0.0", "Seconds to skip."),
        "delay": ("8.0", "Seconds to wait, so that the planner is ready for the first messages."),
        "loop": ("false", "Restart at the end."),
        "remap": ("", "Topics to rename, as '/BAG_TOPIC:=/PLANNER_INPUT ...'."),
        "rviz": ("true", "Start RViz."),
        "domain": ("58" if os.environ.get("ROS_DOMAIN_ID") == "59" else "59", "A ROS domain that no vehicle uses."),
    }
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in arguments.items()
            ),
            OpaqueFunction(function=isolate_launch_environment),
            OpaqueFunction(function=remap_images),
            IncludeLaunchDescription(
                str(SHARE_DIRECTORY / "launch" / "planner.launch.py"),
                launch_arguments={"use_sim_time": "true", "follower": "false", "save_scenes": "false"}.items(),
            ),
            OpaqueFunction(function=create_player_actions),
        ]
    )
