"""Derives the topic remappings and node parameters for the CARLA bridge from `objects.json`.

The launch file imports this module with ROS's interpreter, so it must use only the standard library.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goalflow_ros.common.errors import GoalflowError

TICK_PERIOD_S = 0.05
FOLLOWER_OUTPUTS = {"pedals": "carla", "ackermann": "carla_ackermann"}  # launch argument `control` -> follower.output
CAMERA_YAWS_DEG = {"front": 0.0, "left": 55.0, "right": -55.0}
CAMERA_YAW_TOLERANCE_DEG = 25.0
DEFAULT_LIDAR_FREQUENCY_HZ = 10.0  # CARLA's default `rotation_frequency`
VEHICLE_TOPICS = "vehicle_info", "waypoints", "goal", "vehicle_control_cmd", "ackermann_cmd"  # same name on both sides
# Top-level pseudo sensor type -> node topic -> suffix of the bridge topic.
GLOBAL_TOPIC_SUFFIXES = {
    "sensor.pseudo.opendrive_map": {"map": ""},
    "sensor.pseudo.objects": {"all_objects": ""},
    "sensor.pseudo.traffic_lights": {"traffic_lights/info": "/info", "traffic_lights/status": "/status"},
}
BRIDGE_INSTALL_HINT = "build github.com/carla-simulator/ros-bridge, cloned with its submodules, and source it"
INSTALL_HINTS = {
    "derived_object_msgs": "apt install ros-$ROS_DISTRO-derived-object-msgs",
    "ackermann_msgs": "apt install ros-$ROS_DISTRO-ackermann-msgs",
    "rviz2": "apt install ros-$ROS_DISTRO-rviz2, or pass rviz:=false",
}

ObjectDefinition = dict[str, Any]  # one vehicle or sensor entry of objects.json


@dataclass(frozen=True)
class BridgeConfiguration:
    objects: dict[str, Any]  # the content of objects.json, with the ego's id set to the role name
    namespace: str  # separates the nodes, so that the adapter cannot engage a real vehicle's follower
    remappings: list[tuple[str, str]]  # (node topic, bridge topic), for planner, follower, adapter and RViz
    parameters: dict[str, Any]  # overrides of the parameter file, for planner and follower


def create_bridge_configuration(
    objects_file: Path, role_name: str, control: str = "pedals", lockstep: bool = True
) -> BridgeConfiguration:
    """Read `objects_file`. Set `lockstep` if the bridge waits for a command after each tick."""
    if not re.fullmatch(r"[A-Za-z]\w*", role_name, re.ASCII):
        raise GoalflowError(f"role_name is '{role_name}', which is not valid in a topic name")
    if control not in FOLLOWER_OUTPUTS:
        raise GoalflowError(f"control is '{control}'; it must be {' or '.join(FOLLOWER_OUTPUTS)}")
    try:
        content = json.loads(objects_file.read_text())
        ego = _find_ego_vehicle(content["objects"], role_name)
        ego["id"] = role_name
        ego_topics, sweep_time_s = _map_sensor_topics(ego.get("sensors", []))
        global_topics = _map_global_topics(content["objects"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise GoalflowError(f"{objects_file} is not a valid objects file: {type(error).__name__}: {error}") from None
    except GoalflowError as error:
        raise GoalflowError(f"{objects_file}: {error}") from None
    ego_topics |= {topic: topic for topic in VEHICLE_TOPICS}
    remappings = {topic: f"/carla/{role_name}/{suffix}" for topic, suffix in ego_topics.items()} | global_topics
    parameters = {
        "use_sim_time": True,
        "inputs.sweep_time": sweep_time_s,
        "follower.output": FOLLOWER_OUTPUTS[control],
        "follower.lockstep": lockstep,
    }
    return BridgeConfiguration(content, f"/carla/{role_name}/goalflow", list(remappings.items()), parameters)


def check_packages_installed(is_installed: Callable[[str], bool], packages: Iterable[str]) -> None:
    """Raise a GoalflowError that lists each missing package with its installation command."""
    if missing_packages := [name for name in packages if not is_installed(name)]:
        hints = "".join(f"\n  {name}: {INSTALL_HINTS.get(name, BRIDGE_INSTALL_HINT)}" for name in missing_packages)
        raise GoalflowError(f"CARLA needs ROS packages that are not in this workspace (see docs/carla.md):{hints}")


def _find_ego_vehicle(objects: list[ObjectDefinition], role_name: str) -> ObjectDefinition:
    vehicles = [entry for entry in objects if entry["type"].startswith("vehicle.")]
    matches = [vehicle for vehicle in vehicles if vehicle["id"] == role_name]
    matches = matches or [vehicle for vehicle in vehicles if vehicle.get("sensors")]
    if len(matches) != 1:
        raise GoalflowError(f"expected one vehicle with the id '{role_name}' or with sensors, found {len(matches)}")
    return matches[0]


def _filter_by_type(entries: list[ObjectDefinition], object_type: str) -> list[ObjectDefinition]:
    return [entry for entry in entries if entry["type"] == object_type]


def _get_required_sensor(sensors: list[ObjectDefinition], sensor_type: str) -> ObjectDefinition:
    if matches := _filter_by_type(sensors, sensor_type):
        return matches[0]
    raise GoalflowError(f"the vehicle has no {sensor_type}")


def _map_sensor_topics(sensors: list[ObjectDefinition]) -> tuple[dict[str, str], float]:
    """Return each input's bridge topic relative to the vehicle's namespace, and the LiDAR's sweep time in s."""
    lidar = _get_required_sensor(sensors, "sensor.lidar.ray_cast")
    topics = {"points": lidar["id"], "odom": _get_required_sensor(sensors, "sensor.pseudo.odom")["id"]}
    topics |= [("objects", entry["id"]) for entry in _filter_by_type(sensors, "sensor.pseudo.objects")]
    for name, yaw_deg in CAMERA_YAWS_DEG.items():
        if camera := _find_camera(_filter_by_type(sensors, "sensor.camera.rgb"), yaw_deg):
            topics |= {f"camera/{name}/{suffix}": f"{camera['id']}/{suffix}" for suffix in ("image", "camera_info")}
        elif name == "front":
            raise GoalflowError("the vehicle has no forward-facing sensor.camera.rgb")
    return topics, 1 / float(lidar.get("rotation_frequency", DEFAULT_LIDAR_FREQUENCY_HZ))


def _find_camera(cameras: list[ObjectDefinition], yaw_deg: float) -> ObjectDefinition | None:
    """Return the frontmost camera that faces `yaw_deg`, which excludes the stock vehicle's chase camera."""

    def get_coordinate(camera: ObjectDefinition, name: str) -> Any:
        return camera.get("spawn_point", {}).get(name, 0.0)

    aligned_cameras = [
        camera
        for camera in cameras
        if abs((get_coordinate(camera, "yaw") - yaw_deg + 180) % 360 - 180) <= CAMERA_YAW_TOLERANCE_DEG
    ]
    return max(aligned_cameras, key=lambda camera: get_coordinate(camera, "x"), default=None)


def _map_global_topics(objects: list[ObjectDefinition]) -> dict[str, str]:
    return {
        topic: f"/carla/{entry['id']}{suffix}"
        for sensor_type, suffixes in GLOBAL_TOPIC_SUFFIXES.items()
        for entry in _filter_by_type(objects, sensor_type)
        for topic, suffix in suffixes.items()
    }
