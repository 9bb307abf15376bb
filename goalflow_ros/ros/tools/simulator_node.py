"""The simulator node of the demo. It advances one tick when the follower has sent the command for that tick's plan.

It prints the completed fraction of the route after each tick, and finally the result as JSON.
"""

import json
import sys
import time
from collections import Counter
from contextlib import ExitStack

from ackermann_msgs.msg import AckermannDriveStamped
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.client import Client
from rclpy.qos import QoSProfile
from std_srvs.srv import SetBool

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import SPEED
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.evaluation.closed_loop import summarize_episode
from goalflow_ros.evaluation.demo import create_demo_environment
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.messages import inputs
from goalflow_ros.ros.node_runner import import_message_class, run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import LATCHED_QOS
from goalflow_ros.simulation.message_source import TopicMessages, create_environment_messages
from goalflow_ros.supervision.diagnostics import PLAN_COUNT_KEY_PREFIX

COMMANDS_PER_TICK = 2  # the follower responds to the odometry, and then to the trajectory
COMMAND_TIMEOUT_S = 3.0  # wall-clock time; the simulation then advances with the last command
STARTUP_TIMEOUT_S = 600.0  # includes the planner's JIT compilation
POLL_PERIOD_S = 0.25


class SimulatorNode(SettingsNode):
    def __init__(self, seed: int, sensors_only: bool) -> None:
        super().__init__("goalflow_simulator")
        self._exit_stack = ExitStack()
        self._environment = self._exit_stack.enter_context(create_demo_environment(seed, self.settings))
        self._evaluator = MetricsEvaluator(self._environment)
        self._latched_messages = create_environment_messages(self._environment, sensors_only)
        message_groups = (self._latched_messages, LATCHED_QOS), (self._build_tick_messages(), QoSProfile(depth=5))
        self._input_publishers = {
            topic: self.create_publisher(import_message_class(spec.type), topic, qos)
            for messages, qos in message_groups
            for topic, spec in messages
        }
        self._command = ControlCommand(0.0, -self.settings.follower.deceleration, 0.0)
        self._tick_command_count = 0
        self._source_counts: Counter[str] = Counter()
        self.create_subscription(AckermannDriveStamped, "ackermann_cmd", self._on_command, 10)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._engage_client: Client = self.create_client(SetBool, "goalflow_follower/engage")
        self._is_running, self._wait_start_time_s = False, time.monotonic()
        self.create_steady_timer(POLL_PERIOD_S, self._on_timer)

    def close(self) -> None:
        self._exit_stack.close()

    def _on_timer(self) -> None:
        elapsed_s = time.monotonic() - self._wait_start_time_s
        if self._is_running:
            if elapsed_s > COMMAND_TIMEOUT_S:
                self._step_simulation()
        elif self._is_connected():
            self._start_simulation()
        elif elapsed_s > STARTUP_TIMEOUT_S:
            raise GoalflowError(
                f"the planner and the follower did not connect to the simulator within {STARTUP_TIMEOUT_S:.0f} s"
            )

    def _on_command(self, message: AckermannDriveStamped) -> None:
        if read_stamp_ns(message.header.stamp) != self._environment.stamp_ns:
            return
        drive = message.drive
        # The sign comes from the target speed, so that both signed and magnitude outputs work.
        sign = 1 if drive.speed > self._environment.state[SPEED] else -1
        self._command = ControlCommand(drive.steering_angle, sign * abs(drive.acceleration), drive.speed)
        self._tick_command_count += 1
        if self._tick_command_count == COMMANDS_PER_TICK:
            self._step_simulation()

    def _on_diagnostics(self, diagnostics: DiagnosticArray) -> None:
        for entry in (entry for status in diagnostics.status for entry in status.values):
            if entry.key.startswith(PLAN_COUNT_KEY_PREFIX):
                self._source_counts[entry.key.removeprefix(PLAN_COUNT_KEY_PREFIX)] = int(entry.value)

    def _is_connected(self) -> bool:
        has_subscribers = all(publisher.get_subscription_count() for publisher in self._input_publishers.values())
        return has_subscribers and bool(self._engage_client.service_is_ready())

    def _start_simulation(self) -> None:
        self._is_running, self._wait_start_time_s = True, time.monotonic()
        self._publish_messages(self._latched_messages)
        future = self._engage_client.call_async(SetBool.Request(data=True))
        future.add_done_callback(lambda _: self._publish_messages(self._build_tick_messages()))

    def _step_simulation(self) -> None:
        self._environment.step(self._command)
        self._evaluator.record_step()
        self._tick_command_count, self._wait_start_time_s = 0, time.monotonic()
        print(self._environment.progress, flush=True)
        if self._evaluator.is_episode_over:
            print(json.dumps(summarize_episode(self._evaluator, self._source_counts)), flush=True)
            self.is_done = True
        else:
            self._publish_messages(self._build_tick_messages())

    def _build_tick_messages(self) -> TopicMessages:
        return [
            ("/clock", inputs.build_clock(self._environment.stamp_ns)),
            *inputs.build_sensor_messages(self._environment.render_frame()),
        ]

    def _publish_messages(self, messages: TopicMessages) -> None:
        for topic, spec in messages:
            self._input_publishers[topic].publish(spec.to_cdr())


if __name__ == "__main__":
    run_node(lambda: SimulatorNode(int(sys.argv[1]), sensors_only=sys.argv[2] == "True"))
