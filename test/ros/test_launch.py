"""The launch files under the real `ros2 launch`. Skipped without `launch_ros`, which the wheels do not include."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import real_bags
import street
from autoware_drive import LiveDrive, write_autoware_files
from grid_town import generate_grid_town
from mobile_base import MobileBase
from nav2_peer import Nav2Peer
from ros_probe import STARTUP_TIMEOUT_S, TIMEOUT_S, find_status
from upstream_peer import UpstreamPeer

from goalflow_ros.common.state import SPEED, STATE_COUNT, X
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.simulation.carla_mock.options import MockOptions
from goalflow_ros.simulation.carla_mock.runner import read_route_results, start_mock_node

pytestmark = pytest.mark.ros
pytest.importorskip("launch_ros", reason="ROS 2's launch packages are not installed")
ROOT = Path(__file__).parents[2]
CARLA_COMMAND = ["ros2", "launch", "goalflow_ros", "carla.launch.py", "rviz:=false"]
ARGUMENTS_PREFIX = "ARGUMENTS "
# Replaces each launch file of the CARLA bridge.
STUB_LAUNCH_FILE = f"""import json
from launch import LaunchDescription
from launch.actions import OpaqueFunction
def generate_launch_description():
    callback = lambda context: print("{ARGUMENTS_PREFIX}" + json.dumps(context.launch_configurations), flush=True)
    return LaunchDescription([OpaqueFunction(function=callback)])
"""


@pytest.fixture(scope="module")
def colcon_workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    shutil.copytree(ROOT, workspace / "src" / "goalflow_ros", ignore=shutil.ignore_patterns(".*", "test", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=workspace, check=True, capture_output=True)
    return workspace


def create_launch_command(workspace, arguments):
    return ["sh", "-c", f". {workspace}/install/setup.sh && exec ros2 launch goalflow_ros {arguments}"]


def create_stub_workspace(prefix, environment, *bridge_packages):
    """Install this checkout's nodes and stubs of `bridge_packages` under `prefix`, and return the environment."""
    package_index = prefix / "share" / "ament_index" / "resource_index" / "packages"
    package_index.mkdir(parents=True)
    for package in ("goalflow_ros", *bridge_packages):
        (package_index / package).touch()
        (prefix / "share" / package).mkdir()
    for package in bridge_packages:
        (prefix / "share" / package / f"{package}.launch.py").write_text(STUB_LAUNCH_FILE)
    for name in ("launch", "config"):
        shutil.copytree(ROOT / name, prefix / "share" / "goalflow_ros" / name)
    (prefix / "lib").mkdir()
    (prefix / "lib" / "goalflow_ros").symlink_to(Path(sys.executable).parent)
    # Under colcon, AMENT_PREFIX_PATH lacks the virtual environment, which contains the wheels' message packages.
    return environment | {"AMENT_PREFIX_PATH": f"{prefix}:{environment['AMENT_PREFIX_PATH']}:{sys.prefix}"}


def provide_bag_command(directory, environment):
    """Return `environment`, in which `ros2 bag` is `mock_bag_command` unless rosbag2 is installed."""
    if find_spec("ros2bag"):
        return environment
    metadata_directory = directory / "mock_bag_command-0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: mock-bag-command\nVersion: 0\n")
    (metadata_directory / "entry_points.txt").write_text("[ros2cli.command]\nbag = mock_bag_command:BagCommand\n")
    search_paths = [str(directory), str(ROOT / "test" / "support"), environment.get("PYTHONPATH")]
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, search_paths))}


@contextmanager
def start_launch(command, environment, directory):
    """Yield the process and its log path. On exit, kill its process group if it is still running."""
    log_path = directory / "launch.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command, env=environment, cwd=directory, stdout=log_file, stderr=log_file, start_new_session=True
        )
    try:
        yield process, log_path
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def interrupt_launch(process):
    """Send Ctrl-C to the process group, and return the exit code."""
    os.killpg(process.pid, signal.SIGINT)
    return process.wait(TIMEOUT_S)


def test_planner_launch_applies_parameter_file_and_exits_cleanly(probe, colcon_workspace, tmp_path):
    (tmp_path / "p.yaml").write_text(
        "goalflow_planner:\n  ros__parameters:\n    vehicle.width: 2\n    device: cuda:9\n    use_sim_time: true\n"
    )
    arguments = "planner.launch.py params_file:=p.yaml namespace:=car device:=cpu"
    arguments += " 'remappings:=odom:=/odometry/filtered points:=roof/points'"
    command = create_launch_command(colcon_workspace, arguments)
    with start_launch(command, probe.launcher.environment, tmp_path) as (process, log_path):
        probe.wait_until(lambda: "ready" in log_path.read_text() or process.poll() is not None, STARTUP_TIMEOUT_S)
        for node_name in ("/car/goalflow_planner", "/car/goalflow_follower"):
            width, use_sim_time = probe.get_parameters(node_name, "vehicle.width", "use_sim_time")
            assert (width.double_value, use_sim_time.bool_value) == (2.0, True)
        probe.wait_until(lambda: probe.node.count_subscribers("/odometry/filtered") == 2)
        probe.wait_until(lambda: probe.node.count_subscribers("/car/roof/points") == 1)
        assert not probe.node.count_subscribers("/car/odom")
        assert interrupt_launch(process) == 0
    assert log_path.read_text().count("process has finished cleanly") == 2


def test_autoware_launch_drives_to_goal_on_autoware_topics(probe, tmp_path):
    environment = create_stub_workspace(tmp_path, probe.launcher.environment)
    _, vehicle_info_path = write_autoware_files(tmp_path)
    arguments = ["map_path:=.", f"vehicle_info_file:={vehicle_info_path.name}", "use_sim_time:=true"]
    drive, command = LiveDrive(probe), ["ros2", "launch", "goalflow_ros", "autoware.launch.py", *arguments]
    with start_launch(command, environment, tmp_path) as (process, log_path):
        probe.wait_until(lambda: "ready" in log_path.read_text() or process.poll() is not None, STARTUP_TIMEOUT_S)
        assert process.poll() is None, log_path.read_text()
        drive.run_and_check()
        assert probe.get_parameters("goalflow_planner", "vehicle.wheelbase")[0].double_value == 2.79
        assert interrupt_launch(process) == 0
    assert log_path.read_text().count("process has finished cleanly") == 1


def test_validator_launch_applies_arguments_and_replaces_invalid_trajectory(probe, colcon_workspace, tmp_path):
    (tmp_path / "p.yaml").write_text(
        "/**/goalflow_validator:\n  ros__parameters:\n    vehicle.width: 2\n    inputs.mounts.points: 1.4 0 2 0 0 0\n"
    )
    arguments = "params_file:=p.yaml namespace:=car use_sim_time:=true message_type:=trajectory timeout:=0"
    topics = "input:=/upstream output:=/validated points:=/points odom:=/odom"
    command = create_launch_command(colcon_workspace, f"validator.launch.py {arguments} {topics}")
    with start_launch(command, probe.launcher.environment, tmp_path) as (process, log_path):
        probe.wait_until(lambda: "ready" in log_path.read_text() or process.poll() is not None, STARTUP_TIMEOUT_S)
        width, timeout = probe.get_parameters("/car/goalflow_validator", "vehicle.width", "validator.timeout")
        assert (width.double_value, timeout.double_value) == (2.0, 0.0)
        peer = UpstreamPeer(probe, "trajectory", "/upstream", "/validated", has_tf=False)
        peer.expect_forwarding()
        peer.expect_stop("acceleration", acceleration=9.0)
        assert interrupt_launch(process) == 0
    assert log_path.read_text().count("process has finished cleanly") == 1


def test_planner_launch_rejects_malformed_remapping(launcher, colcon_workspace):
    command = create_launch_command(colcon_workspace, "planner.launch.py remappings:=points=/roof")
    result = subprocess.run(command, env=launcher.environment, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode
    assert "each rule must have the form FROM:=TO" in result.stdout + result.stderr


def test_nav2_launch_drives_to_goal_and_aborts_next_goal_on_shutdown(probe, colcon_workspace, tmp_path):
    pytest.importorskip("nav2_msgs")
    arguments = "nav2.launch.py use_sim_time:=true stamped:=true remappings:=points:=/velodyne_points"
    command = create_launch_command(colcon_workspace, arguments)
    robot = MobileBase(VehicleSettings(front=0.7, rear=0.2, width=0.6), [[-10.0, -2.7, 60.0, -2.5]])
    with (
        start_launch(command, probe.launcher.environment, tmp_path) as (process, log_path),
        closing(Nav2Peer(probe, robot, "twist_stamped", "/velodyne_points")) as peer,
    ):
        peer.wait_for_planner()
        probe.wait_until(lambda: probe.node.count_subscribers("/global_costmap/costmap_updates"))
        probe.set_engaged(True)
        result_future = peer.send_goal(peer.build_goal(np.array([3.0, 0.0]))).get_result_async()
        peer.drive_until(result_future.done)
        assert result_future.result().status == 4  # SUCCEEDED
        assert robot.state[X] == pytest.approx(3.0, abs=0.5)

        result_future = peer.send_goal(peer.build_goal(np.array([9.0, 0.0]))).get_result_async()
        peer.drive_until(lambda: robot.state[SPEED] > 0.3)
        assert interrupt_launch(process) == 0
        assert peer.wait_for_result(result_future).status == 6  # ABORTED
        probe.wait_until(lambda: peer.get_twist().linear.x == 0)
    assert log_path.read_text().count("process has finished cleanly") == 2


@pytest.mark.parametrize("start_s", [0.0, 0.25])
def test_replay_launch_plays_bag_to_planner_in_isolation(probe, colcon_workspace, tmp_path, start_s):
    """With a start offset, only the latching node delivers the goal and the static transforms."""
    psutil = pytest.importorskip("psutil")
    bag_topics = {"camera/front/image/compressed": "roof/image_rect/compressed", "odom": "ekf/odom"}

    def rename_topic(tick, topic, spec):
        return bag_topics.get(topic, topic), spec

    def build_recorded_command(tick):
        return [("cmd_vel", MessageSpec("geometry_msgs/msg/Twist", {}))]

    street.write_bag(tmp_path / "drive", edit=rename_topic, add_messages=build_recorded_command, jpeg=True)
    arguments = f"bag:=drive rviz:=false domain:={probe.launcher.domain_id} loop:=true rate:=0.25 delay:=1"
    arguments += f" start:={start_s} 'remap:=/roof/image_rect:=/camera/front/image /ekf/odom:=/odom'"
    command = create_launch_command(colcon_workspace, f"replay.launch.py {arguments}")
    environment = provide_bag_command(tmp_path, probe.launcher.environment) | {"CYCLONEDDS_URI": "file:///dds.xml"}
    paths = probe.subscribe("/goalflow_planner/path", OUTPUT_TYPES["~/path"])
    diagnostics = probe.subscribe("/diagnostics", OUTPUT_TYPES["/diagnostics"])
    with start_launch(command, environment, tmp_path) as (process, log_path):

        def count_driving_passes():
            """A pass over the bag begins with the time jump of the previous one's end."""
            assert process.poll() is None, log_path.read_text()
            assert "process has died" not in log_path.read_text()
            states = [find_status([message], "state").message for message in diagnostics]
            events = [state == "driving" for state in states if state == "driving" or "time jumped back" in state]
            return sum(is_driving for is_driving, _ in groupby(events))

        probe.wait_until(lambda: count_driving_passes() >= 2, STARTUP_TIMEOUT_S)
        assert min(read_stamp_ns(path.header.stamp) for path in paths) >= street.START_NS + start_s * 1e9
        assert {len(path.poses) for path in paths} == {STATE_COUNT}
        assert not probe.node.count_publishers("/cmd_vel")
        (planner,) = (child for child in psutil.Process(process.pid).children() if "planner_node" in child.name())
        assert "CYCLONEDDS_URI" not in planner.environ()
        assert interrupt_launch(process) == 0


def test_replay_launch_plans_on_bag_of_real_sensors(real_data, probe, colcon_workspace, tmp_path):
    real_bags.write_bag(real_data / "sensors" / real_bags.CLIP_NAMES[0], tmp_path / "drive")
    arguments = f"bag:=drive rviz:=false domain:={probe.launcher.domain_id} loop:=true rate:=0.2 delay:=1"
    command = create_launch_command(colcon_workspace, f"replay.launch.py {arguments}")
    diagnostics = probe.subscribe("/diagnostics", OUTPUT_TYPES["/diagnostics"])
    with start_launch(command, provide_bag_command(tmp_path, probe.launcher.environment), tmp_path) as (process, _):
        probe.wait_until(lambda: find_status(diagnostics, "state").message == "driving", STARTUP_TIMEOUT_S)
        assert interrupt_launch(process) == 0


@pytest.mark.carla
def test_carla_launch_reports_missing_bridge(launcher, tmp_path):
    environment = create_stub_workspace(tmp_path, launcher.environment)
    result = subprocess.run(
        CARLA_COMMAND, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert result.returncode
    assert "carla_ros_bridge: build github.com/carla-simulator/ros-bridge" in result.stdout + result.stderr


@pytest.mark.carla
def test_carla_launch_starts_bridge_and_drives_to_goal(probe, tmp_path):
    pytest.importorskip("carla_msgs")
    packages = "carla_ros_bridge", "carla_spawn_objects", "carla_waypoint_publisher"
    environment = create_stub_workspace(tmp_path, probe.launcher.environment, *packages)
    town_path = tmp_path / "town.xodr"
    town_path.write_text(generate_grid_town())
    command = [*CARLA_COMMAND, "role_name:=hero", "town:=Town03"]
    with start_launch(command, environment, tmp_path) as (process, log_path):
        probe.wait_until(lambda: log_path.read_text().count(ARGUMENTS_PREFIX) == 3 or process.poll() is not None)
        lines = [line for line in log_path.read_text().splitlines() if line.startswith(ARGUMENTS_PREFIX)]
        bridge, spawner, router = (json.loads(line.removeprefix(ARGUMENTS_PREFIX)) for line in lines)
        assert (bridge["town"], bridge["ego_vehicle_role_name"], router["role_name"]) == ("Town03", "hero", "hero")
        assert bridge["synchronous_mode_wait_for_vehicle_control_command"] == "True"
        options = MockOptions(
            towns=[town_path], objects=spawner["objects_definition_file"], role_name="hero", length=20
        )
        (route,) = read_route_results(probe.launcher, start_mock_node(probe.launcher, options), list)
        assert route["success"], route
        assert interrupt_launch(process) == 0
    assert log_path.read_text().count("process has finished cleanly") == 3
