"""Writes docs/parameters.md and docs/topics.md from the declarations that the nodes themselves use."""

import re
from itertools import groupby
from pathlib import Path

from goalflow_ros.autoware.outputs import AUTOWARE_OUTPUT_TYPES
from goalflow_ros.config import Settings
from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.config.loading import format_allowed_range, iterate_settings
from goalflow_ros.config.updates import READ_ONLY_KEYS
from goalflow_ros.inputs.message_types import get_accepted_types
from goalflow_ros.inputs.synchronizer import REQUIRED_TOPICS
from goalflow_ros.inputs.topics import is_latched
from goalflow_ros.messages.commands import COMMAND_OUTPUTS
from goalflow_ros.messages.outputs import DEBUG_IMAGE_TYPES, OUTPUT_TYPES

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
PARAMETERS_HEADER = """# Parameters

<!-- Written by tools/write_docs.py. Change the declarations in goalflow_ros/config/ and run it. -->

The same names serve as ROS parameters, in a parameter file (`params_file:=FILE`, `--config FILE`) and on the command
line (`--set vehicle.width=2`). Keys may be nested or dotted, under `/**` or `goalflow_planner`. An unknown key is
rejected with the closest valid one. A model's card replaces the defaults of the settings that you do not set.
`ros2 param set` changes a setting [while the node runs](ros.md#parameters), unless it is marked as fixed."""
TOPICS_HEADER = """# Topics

<!-- Written by tools/write_docs.py. Change the declarations, or the remarks there, and run it. -->

Every name can be remapped. Those without a leading slash lie in the node's namespace, and `~` is the node's own name.
A latched input holds until its next message, so it may be sent once, with either durability. [The nodes](ros.md) has
the frames, formats, limits and QoS."""
REMARKS = {
    "odom": "with its twist; its child frame is the base frame",
    "points": "each message triggers a cycle",
    "points2": "and so on, with `inputs.extra_clouds`",
    "camera/*/image": "raw is preferred when both forms are published",
    "camera/*/image/compressed": "JPEG or PNG, instead of the raw image; it follows a remapping of the raw topic",
    "camera/*/camera_info": "needed for each camera; `K` and `D` describe a raw image, `R` and `P` a rectified one",
    "goal_pose": "where the rear axle should stop; RViz's goal tool works",
    "/tf": "for a sensor, goal or map whose frame moves",
    "/tf_static": "the sensor extrinsics, unless `inputs.mounts` sets them",
    "acceleration": "in the base frame; otherwise filtered from odometry",
    "steering": "the front wheel angle; otherwise estimated from odometry",
    "route": "an empty one withdraws it. A `LaneletRoute` needs `map.file`, and sets the goal too",
    "route_state": "while it is `UNSET`, the goal of a `LaneletRoute` is void and the vehicle stops",
    "objects": "twists over the ground, along the axes of the array's frame; in Autoware's types, along the object's",
    "drivable_area": "cells from 0 to 49 are drivable; unknown ones are not. Or a [costmap](nav2.md#costmaps)",
    "drivable_area_updates": "replaces a rectangle of that grid",
    "map": "OpenDRIVE, in the frame `map`; [`map.file`](maps.md) replaces it. An `OccupancyGrid` there is ignored",
    "traffic_lights/info": "needs `map` and the package `carla_msgs`; see [CARLA](carla.md)",
    "traffic_lights/status": "likewise",
    "~/path": "the base frame's 41 poses, 0.1 s apart, in the odometry frame; stamped with the cloud's time",
    "~/trajectory": "the same, with velocity and acceleration along the base frame's axes",
    "~/markers": "plan, valid and rejected candidates, obstacles, goal points; built only while it has a subscriber",
    "/diagnostics": "after every plan, and twice a second",
    "~/debug/panorama": "the network's image input; built only while it has a subscriber",
    "~/autoware/trajectory": "with `autoware.enabled`: the plan, [converted for Autoware's follower](autoware.md)",
    "~/autoware/turn_indicators": "likewise; for the route's turns and lane changes on the map",
    "~/autoware/candidate_trajectories": "likewise; the plan and valid alternatives, only while it has a subscriber",
    "~/debug/lidar": "likewise its LiDAR raster",
}


def format_table(title: str, headers: list[str], rows: list[list[str]]) -> list[str]:
    return ["", f"## {title}", "", *(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])]


def format_parameters_page() -> list[str]:
    lines = [PARAMETERS_HEADER]
    for group, settings in groupby(
        iterate_settings(Settings()), lambda row: row[0].split(".")[0] if "." in row[0] else ""
    ):
        rows = []
        for key, value, field in settings:
            default = str(value).lower() if isinstance(value, bool) else '""' if value == "" else value
            description = " ".join((field.description or "").split()).replace("|", "\\|")
            rows.append(
                [
                    f"`{key}`",
                    f"`{default}`",
                    format_allowed_range(field),
                    description + " *Fixed.*" * (key in READ_ONLY_KEYS),
                ]
            )
        lines += format_table(group or "General", ["Name", "Default", "Allowed", "Meaning"], rows)
    return lines


def format_topics_page() -> list[str]:
    def format_row(topic: str, message_type: str, *attributes: str) -> list[str]:
        remark = REMARKS[re.sub(r"^camera/\w+", "camera/*", topic)]
        return [
            f"`{topic}`",
            f"`{message_type}`",
            *attributes,
            "" if re.match("camera/(left|right)", topic) else remark,
        ]

    def format_attributes(topic: str) -> str:
        return ", ".join(["required"] * (topic in REQUIRED_TOPICS) + ["latched"] * is_latched(topic))

    inputs = [
        format_row(topic, "`, `".join(message_types), format_attributes(topic))
        for topic, message_types in get_accepted_types(InputSettings(extra_clouds=1)).items()
    ]
    outputs = [format_row(*entry) for entry in (OUTPUT_TYPES | DEBUG_IMAGE_TYPES | AUTOWARE_OUTPUT_TYPES).items()]
    commands = [
        [f"`{topic}`", f"`{message_type}`", f"`{output}`"] for output, (topic, message_type) in COMMAND_OUTPUTS.items()
    ]
    return [
        TOPICS_HEADER,
        *format_table("The planner subscribes to", ["Topic", "Type", "Use", "Remark"], inputs),
        *format_table("The planner publishes", ["Topic", "Type", "Remark"], outputs),
        *format_table("The follower publishes one of", ["Topic", "Type", "With `follower.output`"], commands),
    ]


def generate_pages() -> dict[Path, str]:
    lines_by_name = {"parameters.md": format_parameters_page(), "topics.md": format_topics_page()}
    return {DOCS_DIRECTORY / name: "\n".join(lines) + "\n" for name, lines in lines_by_name.items()}


if __name__ == "__main__":
    for path, text in generate_pages().items():
        path.write_text(text)
