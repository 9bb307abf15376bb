"""The planner node with Autoware's message layouts, topics and QoS. Autoware itself does not run."""

from pathlib import Path
from unittest import mock

import pytest
from autoware_drive import AUTOWARE_TOPICS, LiveDrive, write_autoware_files
from ros_probe import find_status, import_interface

from goalflow_ros.autoware.outputs import AUTOWARE_OUTPUT_TYPES, CANDIDATES_TOPIC
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.autoware import AutowareSettings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.node_launcher import format_remap_arguments

pytestmark = pytest.mark.ros
CONFIG_PATH = Path(__file__).parents[2] / "config" / "autoware.yaml"
CANDIDATE_TYPE = "autoware_internal_planning_msgs/msg/CandidateTrajectory"


def patch_installed_fields(message_type, *names):
    return mock.patch.object(import_interface(message_type), "get_fields_and_field_types", lambda: dict.fromkeys(names))


def test_node_drives_from_rest_through_light_to_goal(probe, tmp_path):
    map_path, vehicle_info_path = write_autoware_files(tmp_path)
    # The node must restrict the deceleration itself.
    options = {"map.file": map_path, "autoware.vehicle_info_file": vehicle_info_path, "vehicle.max_deceleration": 7}
    drive, settings = LiveDrive(probe), load_settings(CONFIG_PATH, [], options)
    remap_arguments = format_remap_arguments(AUTOWARE_TOPICS.items())
    probe.launcher.start_node("goalflow_ros.ros.planner_node", settings, *remap_arguments)

    drive.run_and_check()

    width, deceleration = probe.get_parameters("goalflow_planner", "vehicle.width", "vehicle.max_deceleration")
    assert (width.double_value, deceleration.double_value) == pytest.approx((1.896, 4.5))
    trajectory_topic = AUTOWARE_TOPICS["~/autoware/trajectory"]
    probe.advertise(trajectory_topic, "autoware_planning_msgs/msg/Trajectory")
    probe.wait_until(
        lambda: find_status(drive.diagnostics, "connections").message == f"{trajectory_topic} has another publisher"
    )


def test_previous_candidate_layout_is_detected(launcher):
    from goalflow_ros.ros.autoware_publisher import has_previous_layout

    assert not has_previous_layout(AUTOWARE_OUTPUT_TYPES[CANDIDATES_TOPIC])
    with patch_installed_fields(CANDIDATE_TYPE, "header", "generator_id", "points"):
        assert has_previous_layout(AUTOWARE_OUTPUT_TYPES[CANDIDATES_TOPIC])


def test_unknown_layout_is_refused_by_name(launcher):
    from goalflow_ros.ros.autoware_publisher import check_message_packages

    with patch_installed_fields(CANDIDATE_TYPE, "header", "points", "score"):
        with pytest.raises(GoalflowError, match=f"{CANDIDATE_TYPE} has the fields header, points, score; expected"):
            check_message_packages(AutowareSettings(enabled=True))
        check_message_packages(AutowareSettings(enabled=True, candidate_count=0))


def test_message_packages_are_required_only_if_enabled(launcher):
    from goalflow_ros.ros.autoware_publisher import check_message_packages

    with mock.patch("goalflow_ros.ros.autoware_publisher.find_spec", return_value=None):
        check_message_packages(AutowareSettings())
        with pytest.raises(GoalflowError, match="the package autoware_planning_msgs is not installed"):
            check_message_packages(AutowareSettings(enabled=True))
