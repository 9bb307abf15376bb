"""The validator node: publishes another planner's trajectory unchanged if it is valid, or else a controlled stop."""

import gc
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from goalflow_ros.autoware.settings import apply_follower_limits, apply_vehicle_info
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.config.updates import apply_changes
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.ros.node_runner import run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.planning_loop import PlanningLoop
from goalflow_ros.supervision.cycle import CycleResult, PlannerInterface
from goalflow_ros.validator.core import TrajectoryValidator
from goalflow_ros.validator.inputs import TRAJECTORY_TOPIC, get_sensor_types
from goalflow_ros.validator.supervisor import MESSAGE_TYPES, ValidatorSupervisor

NODE_NAME = "goalflow_validator"
OUTPUT_TOPIC = "~/trajectory"
PARAMETER_PREFIXES = (
    *("validator.", "vehicle.", "inputs.", "world.", "pdm.", "gate.", "supervision."),
    *("speed_limit", "goal.passing_speed", "follower.lag", "follower.timeout"),
)


class ValidatorLoop(PlanningLoop):
    _supervisor: ValidatorSupervisor

    def _create_supervisor(self, planner: PlannerInterface) -> ValidatorSupervisor:
        assert isinstance(planner, TrajectoryValidator)
        return ValidatorSupervisor(planner)

    def _get_topic_types(self, settings: Settings) -> tuple[Mapping[str, str | Sequence[str]], dict[str, str]]:
        message_type = MESSAGE_TYPES[settings.validator.message_type]
        output_types = {topic: OUTPUT_TYPES[topic] for topic in ("~/markers", "/diagnostics")}
        input_types = get_sensor_types(settings) | {TRAJECTORY_TOPIC: (message_type,)}
        return input_types, {OUTPUT_TOPIC: message_type} | output_types

    def _get_exclusive_topics(self) -> list[str]:
        """A second publisher on the output bypasses validation. Two on the input alternate at the controller."""
        return [self._inputs.resolved_names[TRAJECTORY_TOPIC], self._publishers[OUTPUT_TOPIC].topic_name]

    def _publish_trajectory(self, result: CycleResult) -> None:
        output = self._supervisor.build_output(result)
        self._publishers[OUTPUT_TOPIC].publish(output.to_cdr() if isinstance(output, MessageSpec) else output)


class ValidatorNode(SettingsNode):
    def __init__(self) -> None:
        super().__init__(NODE_NAME)
        try:
            self._loop = self._create_loop()
        except BaseException:
            self.destroy_node()  # the caller never receives the node
            raise
        gc.freeze()  # a full garbage collection of the imported modules would take longer than a cycle
        self._loop.start_planning()
        self.get_logger().info(f"ready ({MESSAGE_TYPES[self.settings.validator.message_type]})")

    def update_settings(self, settings: Settings) -> None:
        settings = apply_follower_limits(settings)
        self._loop.update_settings({name: getattr(settings, name) for name in settings.model_fields_set})

    def close(self) -> None:
        self._loop.stop_planning("the validator is shutting down")
        self._loop.close()

    def _create_loop(self) -> ValidatorLoop:
        message_type = self.settings.validator.message_type
        if not find_spec(package := MESSAGE_TYPES[message_type].split("/")[0]):
            raise GoalflowError(f"validator.message_type is '{message_type}', but {package} is not installed")
        if (topic := self.resolve_topic_name(TRAJECTORY_TOPIC)) == self.resolve_topic_name(OUTPUT_TOPIC):
            raise GoalflowError(f"the input and the output are both {topic}; remap one of them")
        if self.settings.map.file:
            self.get_logger().warning("map.file is ignored: lanes, their speed limits and lights are not validated")
        if message_type == "autoware":
            self.settings = apply_changes(self.settings, {"autoware.enabled": True})
        self.settings = apply_follower_limits(apply_vehicle_info(self.settings))
        self.declare_settings(self.settings, PARAMETER_PREFIXES)
        self.get_logger().info("warming up; the first start takes 1 to 3 minutes of JIT compilation")
        validator = TrajectoryValidator(self.settings)
        validator.warm_up()
        return ValidatorLoop(self, validator)


def main() -> None:
    run_node(ValidatorNode)


if __name__ == "__main__":
    main()
