"""The declared requirements on the platforms that users have, and the workspace that colcon builds."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
JETSON = {"platform_machine": "aarch64", "platform_release": "5.15.148-tegra", "python_version": "3.10"}
PC = {"platform_machine": "x86_64", "platform_release": "6.8.0-40-generic", "python_version": "3.10"}


@pytest.fixture
def setup_arguments(monkeypatch):
    monkeypatch.chdir(ROOT)
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path("setup.py")
    return setup.call_args.kwargs


def select_requirements(lines, platform):
    requirements = (Requirement(line) for line in lines if not line.startswith("#"))
    return {each.name: each.specifier for each in requirements if not each.marker or each.marker.evaluate(platform)}


@pytest.mark.parametrize(
    ("platform", "version"),
    [
        (JETSON, "2.5.0a0+872d972e41.nv24.08"),
        (JETSON, "2.4.0a0+07cecf4168.nv24.05"),
        (PC, "2.5.0a0+872d972e41.nv24.08"),
    ],
)
def test_nvidia_torch_satisfies_requirement(setup_arguments, platform, version):
    specifier = select_requirements(setup_arguments["install_requires"], platform)["torch"]
    assert specifier.contains(version, prereleases=True)  # as pip checks an installed package


def test_packaging_of_ubuntu_22_04_is_upgraded(setup_arguments):
    assert "21.3" not in select_requirements(setup_arguments["install_requires"], PC)["packaging"]


@pytest.mark.parametrize(("python_version", "has_wheel"), [("3.12", True), ("3.13", False)])
def test_carla_is_required_only_where_it_has_a_wheel(setup_arguments, python_version, has_wheel):
    for lines in ((ROOT / "requirements.txt").read_text().splitlines(), setup_arguments["extras_require"]["carla"]):
        assert ("carla" in select_requirements(lines, PC | {"python_version": python_version})) == has_wheel


def test_sourced_workspace_has_goalflow_on_path(tmp_path):
    pytest.importorskip("colcon_ros")
    ignored = shutil.ignore_patterns(".*", "test", "docs", "out", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, tmp_path / "src" / "goalflow_ros", ignore=ignored)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=tmp_path, check=True, capture_output=True)
    script = ". install/setup.sh && command -v goalflow && goalflow --help"
    result = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert Path(result.stdout.splitlines()[0]).is_relative_to(tmp_path / "install")
    assert "replay" in result.stdout
