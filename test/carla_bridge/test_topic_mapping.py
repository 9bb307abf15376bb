import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from goalflow_ros.carla.topic_mapping import TICK_PERIOD_S, check_packages_installed, create_bridge_configuration
from goalflow_ros.carla.vehicle_info import compute_vehicle_parameters
from goalflow_ros.carla.waypoints import convert_waypoints_to_route
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING
from goalflow_ros.config import Settings
from goalflow_ros.config.updates import apply_changes
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec

ROOT = Path(__file__).parents[2]
SHIPPED_OBJECTS, ONE_CAMERA_OBJECTS = ROOT / "config" / "objects.json", ROOT / "test" / "support" / "one_camera.json"


def test_shipped_objects_map_three_cameras_and_full_sweeps_for_any_role_name():
    bridge = create_bridge_configuration(SHIPPED_OBJECTS, "hero")
    topics = dict(bridge.remappings)
    assert [topics[f"camera/{name}/image"] for name in ("left", "right")] == [
        "/carla/hero/rgb_left/image",
        "/carla/hero/rgb_right/image",
    ]
    assert topics["objects"] == "/carla/hero/objects"
    assert topics["traffic_lights/status"] == "/carla/traffic_lights/status"
    assert bridge.objects["objects"][-1]["id"] == "hero"
    assert apply_changes(Settings(), bridge.parameters).inputs.sweep_time == TICK_PERIOD_S


def test_one_camera_objects_map_front_camera_and_half_sweeps():
    bridge = create_bridge_configuration(ONE_CAMERA_OBJECTS, "ego_vehicle")
    images = [bridge_topic for node_topic, bridge_topic in bridge.remappings if node_topic.endswith("image")]
    assert images == ["/carla/ego_vehicle/rgb_front/image"]
    assert bridge.parameters["inputs.sweep_time"] == 2 * TICK_PERIOD_S


@pytest.mark.parametrize("sensor_type", ["sensor.lidar.ray_cast", "sensor.pseudo.odom", "sensor.camera.rgb"])
def test_missing_required_sensor_is_reported(tmp_path, sensor_type):
    content = json.loads(SHIPPED_OBJECTS.read_text())
    ego = content["objects"][-1]
    ego["sensors"] = [sensor for sensor in ego["sensors"] if sensor["type"] != sensor_type]
    (tmp_path / "o.json").write_text(json.dumps(content))
    with pytest.raises(GoalflowError, match=sensor_type):
        create_bridge_configuration(tmp_path / "o.json", "hero")


@pytest.mark.parametrize("text", ["", "[]", '{"objects": [1]}', '{"objects": []}'])
def test_invalid_objects_file_is_reported(tmp_path, text):
    (tmp_path / "o.json").write_text(text)
    with pytest.raises(GoalflowError, match=r"o\.json"):
        create_bridge_configuration(tmp_path / "o.json", "hero")


def test_missing_packages_are_reported_with_install_hints():
    with pytest.raises(GoalflowError, match=r"carla_msgs: .*ros-bridge.*\n.*apt install ros-.*-derived-object-msgs"):
        check_packages_installed(lambda name: name == "rviz2", ["carla_msgs", "derived_object_msgs", "rviz2"])


def test_topic_mapping_imports_only_standard_library():
    subprocess.run([sys.executable, "-S", "-c", "import goalflow_ros.carla.topic_mapping"], cwd=ROOT, check=True)


def build_vehicle_info(*wheels):
    entries = [{"position": {"x": x}, "max_steer_angle": angle} for x, angle in wheels]
    return MessageSpec("carla_msgs/msg/CarlaEgoVehicleInfo", {"wheels": entries}).to_message()


def test_vehicle_parameters_derive_from_wheels_and_bounding_box():
    ego_object = MessageSpec(
        "derived_object_msgs/msg/Object", {"shape": {"type": 1, "dimensions": [6, 2, 2.5]}}
    ).to_message()
    values = compute_vehicle_parameters(
        build_vehicle_info((2, 0.9), (2, 0.9), (-1.5, 0), (-1.5, 0)), ego_object, Settings().vehicle
    )
    settings = apply_changes(Settings(), values)
    vehicle = settings.vehicle
    assert (settings.inputs.base.x, vehicle.wheelbase, vehicle.max_steering) == (1.5, 3.5, 0.9)
    assert (vehicle.front, vehicle.rear, vehicle.width, vehicle.height) == (4.5, 1.5, 2, 2.5)


@pytest.mark.parametrize("wheels", [[], [(0, 1)] * 4, [(103, 1), (100, 0)], [(np.nan, 1), (-1, 0)]])
def test_invalid_wheel_positions_are_rejected(wheels):
    with pytest.raises(GoalflowError, match="wheels"):
        compute_vehicle_parameters(build_vehicle_info(*wheels), None, Settings().vehicle)


def test_waypoints_to_other_goal_are_not_converted():
    waypoints = inputs.build_route(0, np.c_[np.arange(100.0), np.zeros(100)]).to_message()
    assert convert_waypoints_to_route(np.array([98.0, 2.0]), waypoints) is not None
    assert convert_waypoints_to_route(np.array([50.0, 2.0]), waypoints) is None
    assert convert_waypoints_to_route(np.zeros(2), inputs.build_route(0, np.zeros((0, 2))).to_message()) is None


def test_lateral_waypoint_jump_is_smoothed():
    x = np.r_[0:50, 49, 54:120].astype(float)
    waypoints = inputs.build_route(0, np.c_[x, 3.5 * (x > 50), np.zeros_like(x)]).to_message()
    route = Polyline(convert_waypoints_to_route(np.array([119, 3.5]), waypoints))
    poses = route.interpolate_poses(np.arange(route.length))
    assert np.abs(np.diff(poses[:, HEADING])).max() < 0.035
    assert poses[30, 1] == 0
    assert poses[75, 1] == pytest.approx(3.5)
