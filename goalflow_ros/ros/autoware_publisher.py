"""Publishes a planning result on Autoware's topics."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node

from goalflow_ros.autoware.outputs import (
    AUTOWARE_OUTPUT_TYPES,
    CANDIDATES_TOPIC,
    TRAJECTORY_TOPIC,
    TURN_INDICATORS_TOPIC,
    AutowareOutputs,
    get_output_types,
)
from goalflow_ros.autoware.trajectory import build_trajectory
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.autoware import AutowareSettings
from goalflow_ros.messages.message_builder import APPENDED_FIELDS, TYPESTORE, list_nested_types
from goalflow_ros.ros.node_runner import import_message_class
from goalflow_ros.supervision.cycle import CycleResult


class AutowarePublisher:
    """`publishers` has one publisher for each topic of `get_output_types`."""

    def __init__(self, node: Node, publishers: Mapping[str, Any]) -> None:
        self._publishers = publishers
        self._outputs = AutowareOutputs(node.get_fully_qualified_name())
        self._uses_previous_layout = CANDIDATES_TOPIC in publishers and has_previous_layout(
            AUTOWARE_OUTPUT_TYPES[CANDIDATES_TOPIC]
        )

    def publish_result(self, result: CycleResult, settings: AutowareSettings) -> None:
        plan, base_frame = result.plan, result.base_frame
        self._publishers[TRAJECTORY_TOPIC].publish(build_trajectory(plan.trajectory, base_frame).to_cdr())
        if result.frame:
            self._outputs.update_turn_signal(plan, result.frame, result.map_input, settings.turn_signal_distance)
        self._publishers[TURN_INDICATORS_TOPIC].publish(self._outputs.build_turn_indicators(plan).to_cdr())
        if (publisher := self._publishers.get(CANDIDATES_TOPIC)) and publisher.get_subscription_count():
            candidates = self._outputs.build_candidates(plan, base_frame, settings.candidate_count)
            publisher.publish(candidates.to_cdr(self._uses_previous_layout))


def check_message_packages(settings: AutowareSettings) -> None:
    """Raise GoalflowError unless each enabled output's package is installed, with a layout that is supported."""
    for topic, message_type in get_output_types(settings).items():
        package = message_type.partition("/")[0]
        hint = "; set autoware.candidate_count to 0 to omit this topic" if topic == CANDIDATES_TOPIC else ""
        try:
            if not find_spec(package):
                raise GoalflowError(f"the package {package} is not installed; source Autoware's workspace")
            has_previous_layout(message_type)
        except GoalflowError as error:
            raise GoalflowError(f"{topic}: {error}{hint}") from None


def has_previous_layout(message_type: str) -> bool:
    """Return whether the installed `message_type` lacks its field in APPENDED_FIELDS. Raise for any other difference.

    Messages are published as bytes, which a subscriber with another layout would misread.
    """
    is_previous = False
    for name in list_nested_types(message_type):
        if not name.startswith("autoware_"):
            continue
        try:
            installed_fields = list(import_message_class(name).get_fields_and_field_types())
        except (AttributeError, ImportError):
            raise GoalflowError(f"the installed version of its package has no {name}") from None
        expected_fields = [field_name for field_name, _ in TYPESTORE.fielddefs[name][1]]
        if (
            APPENDED_FIELDS.get(message_type) == (name, expected_fields[-1])
            and installed_fields == expected_fields[:-1]
        ):
            is_previous = True
        elif installed_fields != expected_fields:
            raise GoalflowError(
                f"the installed {name} has the fields {', '.join(installed_fields)}; "
                f"expected {', '.join(expected_fields)}"
            )
    return is_previous
