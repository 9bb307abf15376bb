"""Builds the message packages that the ROS 2 wheels lack into the running virtual environment.

Their package files exist only in a temporary directory, so a user's `colcon build` never finds a second `tf2_msgs`.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from graphlib import TopologicalSorter
from pathlib import Path

import numpy

DEFINITIONS_DIRECTORY = Path(__file__).parent.parent / "goalflow_ros" / "messages" / "definitions"
PREFIX = Path(sys.prefix)

PACKAGE_XML = """<package format="3">
  <name>{name}</name>
  <version>0.0.0</version>
  <description>The messages of {name} that goalflow_ros uses.</description>
  <maintainer email="maintainers@goalflow-ros.invalid">goalflow_ros</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.20)
project({name})
foreach(package ament_cmake rosidl_default_generators {dependencies})
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {files} DEPENDENCIES {dependencies})
ament_package()
"""


def patch_include_directories() -> None:
    """Replace the include directories of the wheels' build machine in their CMake files with the local ones."""
    include_directories = f'"{sysconfig.get_path("include")};{numpy.get_include()}"'
    for export in PREFIX.glob("share/*/cmake/export_*__rosidl_generator_pyExport.cmake"):
        export.write_text(re.sub(r'"/opt/python/[^"]*"', include_directories, export.read_text()))


def list_interface_files(package: Path) -> list[Path]:
    return sorted([*package.glob("msg/*.msg"), *package.glob("srv/*.srv"), *package.glob("action/*.action")])


def find_dependencies(package: Path) -> list[str]:
    package_names = {
        name
        for file in list_interface_files(package)
        for name in re.findall(r"^(\w+)/", file.read_text(), re.MULTILINE)
    }
    return sorted((package_names | {"builtin_interfaces"}) - {package.name})


def build_package(package: Path, work_directory: Path) -> None:
    source_directory, build_directory = (
        shutil.copytree(package, work_directory / package.name),
        work_directory / "build",
    )
    file_list = " ".join(str(file.relative_to(package)) for file in list_interface_files(package))
    (source_directory / "package.xml").write_text(PACKAGE_XML.format(name=package.name))
    (source_directory / "CMakeLists.txt").write_text(
        CMAKE_LISTS.format(name=package.name, files=file_list, dependencies=" ".join(find_dependencies(package)))
    )
    options = {
        "CMAKE_INSTALL_PREFIX": PREFIX,
        "CMAKE_PREFIX_PATH": PREFIX,
        "Python3_EXECUTABLE": sys.executable,
        "BUILD_TESTING": "OFF",
    }
    for arguments in (
        ["-S", source_directory, "-B", build_directory, *(f"-D{key}={value}" for key, value in options.items())],
        ["--build", build_directory, "--target", "install", "--parallel", str(os.cpu_count())],
    ):
        result = subprocess.run(
            [PREFIX / "bin" / "cmake", *arguments],
            env={**os.environ, "AMENT_PREFIX_PATH": str(PREFIX)},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            sys.exit(
                f"{result.stdout}{result.stderr}\nerror: {package.name} did not build; is a C++ compiler installed?"
            )


if __name__ == "__main__":
    patch_include_directories()
    dependency_graph = {package.name: find_dependencies(package) for package in sorted(DEFINITIONS_DIRECTORY.iterdir())}
    for name in filter(dependency_graph.__contains__, TopologicalSorter(dependency_graph).static_order()):
        print(f"building {name}", flush=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            build_package(DEFINITIONS_DIRECTORY / name, Path(temporary_directory))
