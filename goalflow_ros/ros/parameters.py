"""The base class of all nodes, which exposes `Settings` as ROS parameters."""

import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import (
    ROS_RESERVED_PARAMETERS,
    SETTINGS_FILE,
    format_allowed_range,
    get_bounds,
    iterate_settings,
    load_settings,
    read_parameter_file,
)
from goalflow_ros.config.updates import READ_ONLY_KEYS, apply_changes


class SettingsNode(Node):
    """Loads `settings` from the node's parameters and parameter files. Set `is_done` to make `run_node` return."""

    def __init__(self, name: str) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.is_done = False
        self._declared_values: dict[str, Any] = {}
        self._is_internal_update = False
        node_name = self.get_fully_qualified_name()
        overrides = {key: parameter.value for key, parameter in self.get_parameters_by_prefix("").items()}
        # The settings file is parsed like `goalflow --config`. ROS's parser would not apply the planner's section to
        # the follower, and rejects a list that mixes integers and floats.
        settings_file = overrides.pop(SETTINGS_FILE, None)
        file_values = read_parameter_file(Path(settings_file), node_name) if settings_file else {}
        self.settings = load_settings(None, [], _read_ros_parameter_files(node_name) | file_values | overrides)
        if self.has_parameter(SETTINGS_FILE):
            self.undeclare_parameter(SETTINGS_FILE)  # so that `ros2 param dump` does not depend on that file
        if yaml.safe_load(file_values.get("use_sim_time", "")) is True:
            self.set_parameters([Parameter("use_sim_time", value=True)])
        for key in file_values.keys() - overrides.keys():
            if key.startswith("qos_overrides."):
                self.declare_parameter(key, file_values[key])

    def declare_settings(self, settings: Settings, prefixes: tuple[str, ...] = ("",)) -> None:
        """Declare each setting whose key starts with one of `prefixes` as a ROS parameter."""
        for key, value, field in iterate_settings(settings):
            if self.has_parameter(key):
                self.undeclare_parameter(key)
            if key.startswith(prefixes):
                self.declare_parameter(key, value, _create_descriptor(value, field), ignore_override=True)
                self._declared_values[key] = value
        self.add_on_set_parameters_callback(self._on_set_parameters)

    def update_declared_parameters(self, settings: Settings) -> None:
        """Set the ROS parameters to effective values, such as a model card's, without changing `self.settings`."""
        changes = {
            key: value for key, value, _ in iterate_settings(settings) if self._declared_values.get(key, value) != value
        }
        self._declared_values |= changes
        self._is_internal_update = True
        self.set_parameters([Parameter(key, value=value) for key, value in changes.items()])
        self._is_internal_update = False

    def check_fixed_parameter_change(self, key: str) -> None:
        """Raise GoalflowError unless `key`, one of READ_ONLY_KEYS, may change in the node's current state."""
        raise GoalflowError(f"'{key}' is read only at startup")

    def update_settings(self, settings: Settings) -> None:
        """Called after a parameter change has updated `self.settings`."""

    def close(self) -> None:
        """Called once at shutdown, while messages can still be published."""

    def get_time_ns(self) -> int:
        return int(self.get_clock().now().nanoseconds)

    def create_steady_timer(self, period_s: float, callback: Callable[[], None]) -> Any:
        """Create a timer on the steady clock, which also fires while simulated time is paused."""
        return self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {parameter.name: parameter.value for parameter in parameters}
        changes = {key: value for key, value in changes.items() if key in self._declared_values}
        if changes and not self._is_internal_update:
            try:
                for key in changes.keys() & READ_ONLY_KEYS:
                    if changes[key] != self._declared_values[key]:  # `ros2 param load` also sets unchanged values
                        self.check_fixed_parameter_change(key)
                self.settings = apply_changes(self.settings, changes)
            except GoalflowError as error:
                return SetParametersResult(successful=False, reason=str(error))
            self._declared_values |= changes
            self.get_logger().info(", ".join(f"{key} is now {value}" for key, value in changes.items()))
            self.update_settings(self.settings)
        return SetParametersResult(successful=True)


def _read_ros_parameter_files(node_name: str) -> dict[str, Any]:
    """Return the planner's settings from each `--params-file`, even where ROS would skip their section.

    ROS skips it for the follower, and for a planner in a namespace. Both would then use the default vehicle.
    """
    values: dict[str, Any] = {}
    for option, path in pairwise(sys.argv):
        if option == "--params-file":
            with suppress(GoalflowError):  # ROS has accepted the file, so it is for other nodes
                values |= read_parameter_file(Path(path), node_name)
    return {key: value for key, value in values.items() if key.split(".")[0] not in ROS_RESERVED_PARAMETERS}


def _create_descriptor(value: Any, field: FieldInfo) -> ParameterDescriptor:
    """Describe a setting. ROS ranges are inclusive, so exclusive bounds are enforced only by `apply_changes`."""
    descriptor = ParameterDescriptor(
        description=field.description or "", additional_constraints=format_allowed_range(field)
    )
    if bounds := get_bounds(field).values():
        if isinstance(value, float):
            value_range = FloatingPointRange(from_value=float(min(bounds)), to_value=float(max(bounds)))
            descriptor.floating_point_range = [value_range]
            descriptor.dynamic_typing = True  # `ros2 param set` parses 10 as an integer
        else:
            descriptor.integer_range = [IntegerRange(from_value=min(bounds), to_value=max(bounds), step=1)]
    return descriptor
