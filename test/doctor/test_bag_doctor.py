"""`goalflow doctor` on synthetic bags."""

import numpy as np
import pytest
import street

from goalflow_ros.bags.playback import PlaybackOptions
from goalflow_ros.config import Settings
from goalflow_ros.doctor.runner import diagnose_bag, group_by_check
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import Level


def diagnose_street_bag(directory, edit=lambda tick, topic, spec: (topic, spec), settings=None):
    bag_path = street.write_bag(directory / "bag", 20, edit)
    return group_by_check(diagnose_bag(bag_path, PlaybackOptions(), settings or Settings(), list))


def drop_topic(dropped_topic, ticks=range(20)):
    return lambda tick, topic, spec: None if topic == dropped_topic and tick in ticks else (topic, spec)


def replace_cloud(create_points, stamp_offset_ticks=0):
    def edit_message(tick, topic, spec):
        if topic == "points":
            spec = inputs.build_point_cloud(
                street.get_stamp_ns(tick + stamp_offset_ticks), "lidar", create_points(tick)
            )
        return topic, spec

    return edit_message


def test_valid_bag_passes_every_check(tmp_path):
    checks = diagnose_street_bag(tmp_path)
    assert [name for name, findings in checks.items() if not findings] == ["planner"]
    assert not [finding for findings in checks.values() for finding in findings if finding.level is Level.ERROR]
    assert "points: 10.0 Hz" in [finding.message for finding in checks["rates"]]
    assert checks["plan"][0].level is Level.OK


@pytest.mark.parametrize(
    ("edit", "check", "expected_message"),
    [
        (drop_topic("points"), "topics", "no topic for points"),
        (drop_topic("/tf_static"), "tf", "no transform from 'lidar'"),
        (drop_topic("odom", range(6, 15)), "rates", "odom: stale, first at 1.0"),
        (replace_cloud(street.create_cloud, -30), "clocks", "points: its stamps are behind the clock"),
        (replace_cloud(lambda tick: street.create_cloud(tick)[:20]), "plan", "points"),
    ],
    ids=["topics", "tf", "rates", "clocks", "plan"],
)
def test_input_fault_is_error_of_its_check(tmp_path, edit, check, expected_message):
    findings = diagnose_street_bag(tmp_path, edit)[check]
    assert any(finding.level is Level.ERROR and expected_message in finding.message for finding in findings)


def test_device_check_reports_missing_device(tmp_path):
    (finding,) = diagnose_street_bag(tmp_path, settings=Settings(device="cuda:9"))["device"]
    assert finding.level is Level.ERROR
    assert "cuda:9" in finding.message


def test_rig_check_warns_of_different_focal_length(tmp_path):
    def set_telephoto_intrinsics(tick, topic, spec):
        return topic, street.replace_fields(spec, k=[500, 0, 32, 0, 500, 18, 0, 0, 1]) if "info" in topic else spec

    (finding,) = diagnose_street_bag(tmp_path, set_telephoto_intrinsics)["rig"]
    assert finding.level is Level.WARN
    assert "front" in finding.message


def test_lidar_check_warns_of_returns_from_ego_vehicle(tmp_path):
    def create_cloud_with_mirror(tick):
        mirror_points = np.random.default_rng(tick).uniform([2.0, 1.5, 1.0], [2.1, 1.6, 1.2], (200, 3))
        return np.r_[street.create_cloud(tick), mirror_points] - street.LIDAR_ORIGIN

    (finding,) = diagnose_street_bag(tmp_path, replace_cloud(create_cloud_with_mirror))["lidar"]
    assert finding.level is Level.WARN
    assert "travel with the vehicle" in finding.message
    assert "world.body_margin to 0.6" in finding.message
