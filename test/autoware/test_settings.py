"""The vehicle_info file and the follower's limits."""

from pathlib import Path

import pytest
from autoware_messages import VEHICLE_INFO

from goalflow_ros.autoware.settings import apply_follower_limits, apply_vehicle_info
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings

CONFIG_PATH = Path(__file__).parents[2] / "config" / "autoware.yaml"


def load_vehicle(directory, text, encoding="utf-8"):
    path = directory / "vehicle_info.param.yaml"
    path.write_bytes(text.encode(encoding))
    return apply_vehicle_info(
        load_settings(None, ["vehicle.max_speed=9"], {"autoware.vehicle_info_file": path})
    ).vehicle


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_vehicle_info_sets_dimensions(tmp_path, encoding, newline):
    vehicle = load_vehicle(tmp_path, VEHICLE_INFO.replace("\n", newline), encoding)
    dimensions = vehicle.wheelbase, vehicle.front, vehicle.rear, vehicle.width, vehicle.height, vehicle.max_steering
    assert dimensions == pytest.approx((2.79, 3.79, 1.1, 1.896, 2.5, 0.7))
    assert vehicle.max_speed == 9


def test_width_encloses_larger_overhang(tmp_path):
    text = VEHICLE_INFO.replace("right_overhang: 0.128", "right_overhang: 0.3")
    assert load_vehicle(tmp_path, text).width == pytest.approx(2.24)


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        ("wheel_tread", "tread", "has no 'wheel_tread'"),
        ("2.79", "2,79", "'wheel_base' is '2,79'"),
        ("1.64", "[1.64]", "'wheel_tread' is"),
        ("1.1", "-1.1", "'rear_overhang' is '-1.1'"),
        ("0.70", "40", "vehicle_info.param.yaml: setting 'vehicle.max_steering' is '40.0'"),
    ],
)
def test_invalid_vehicle_info_names_key(tmp_path, original, replacement, expected_message):
    with pytest.raises(GoalflowError, match=expected_message):
        load_vehicle(tmp_path, VEHICLE_INFO.replace(original, replacement))


def test_follower_limits_only_restrict():
    assert apply_follower_limits(Settings()) == Settings()
    limited = apply_follower_limits(load_settings(None, ["autoware.enabled=true"], {}))
    assert (limited.vehicle.max_deceleration, limited.gate.reaction_time) == (4.5, 1.25)
    cautious = load_settings(CONFIG_PATH, ["vehicle.max_deceleration=3", "gate.reaction_time=1.5"], {})
    assert apply_follower_limits(cautious).model_dump() == cautious.model_dump()


def test_shipped_file_states_effective_limits():
    settings = load_settings(CONFIG_PATH, [], {})
    assert settings.autoware.enabled
    assert apply_follower_limits(settings).model_dump() == settings.model_dump()
