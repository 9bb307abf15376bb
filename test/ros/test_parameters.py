"""Nodes read parameter files like the command line does, and `ros2 param dump` round-trips."""

import pytest
import yaml
from parameter_files import PARAMETER_FILE_VARIANTS
from ros_probe import open_settings_node

from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings

pytestmark = pytest.mark.ros


def dump_parameters(launcher, settings_file):
    """Return a planner node's settings, and its parameters nested as by `ros2 param dump`."""
    with open_settings_node(launcher, "-p", f"settings_file:={settings_file}") as node:
        parameters = node.get_parameters_by_prefix("")
    nested = {}
    for key, parameter in parameters.items():
        *groups, name = key.split(".")
        parent = nested
        for group in groups:
            parent = parent.setdefault(group, {})
        parent[name] = parameter.value
    return node.settings, nested


@pytest.mark.parametrize("variant", PARAMETER_FILE_VARIANTS)
@pytest.mark.parametrize("template", ["--params-file {}", "-p settings_file:={} -r __ns:=/car"], ids=["run", "launch"])
def test_node_and_cli_read_parameter_file_identically(launcher, tmp_path, variant, template):
    path = tmp_path / "parameters.yaml"
    path.write_bytes(PARAMETER_FILE_VARIANTS[variant].encode())
    with open_settings_node(launcher, *template.format(path).split()) as node:
        assert node.get_parameter("theta").value == 3.0
    assert node.settings.model_dump(exclude_unset=True) == load_settings(path, [], {}).model_dump(exclude_unset=True)


@pytest.mark.parametrize("extra", [{}, {"settings_file": "/deleted.yaml"}], ids=["current", "version 0.1.0"])
def test_parameter_dump_round_trips(launcher, tmp_path, extra):
    original_path, dump_path = tmp_path / "original.yaml", tmp_path / "dump.yaml"
    original_path.write_text("vehicle.width: 2\nqos_overrides./points.subscription.depth: 3\n")
    settings, parameters = dump_parameters(launcher, original_path)
    assert "settings_file" not in parameters
    dump_path.write_text(yaml.safe_dump({"/goalflow_planner": {"ros__parameters": parameters | extra}}))
    assert dump_parameters(launcher, dump_path)[1] == parameters
    assert load_settings(dump_path, [], {}).model_dump() == settings.model_dump()


def test_follower_in_namespace_reads_vehicle_from_planner_section(probe, tmp_path):
    (tmp_path / "vehicle.yaml").write_text("goalflow_planner:\n  ros__parameters:\n    vehicle.max_speed: 3\n")
    (tmp_path / "other.yaml").write_text("driver:\n  ros__parameters:\n    port: 1\n")
    arguments = ["--ros-args", "-r", "__ns:=/car"]
    arguments += ["--params-file", str(tmp_path / "vehicle.yaml"), "--params-file", str(tmp_path / "other.yaml"), "--"]
    probe.launcher.start_node("goalflow_ros.ros.follower_node", Settings(), *arguments)
    assert probe.get_parameters("/car/goalflow_follower", "vehicle.max_speed")[0].double_value == 3.0
