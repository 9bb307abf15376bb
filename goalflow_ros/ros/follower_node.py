"""The trajectory follower node. It publishes no command until `~/engage` is called."""

import time
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock
from std_srvs.srv import SetBool

from goalflow_ros.carla.lockstep import LockstepScheduler
from goalflow_ros.common.state import SPEED
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.control.trajectory_follower import compute_control_command, compute_open_loop_command
from goalflow_ros.inputs.decoders.odometry import OdometryBuffer, read_trajectory
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.inputs.topics import get_input_types
from goalflow_ros.messages.commands import COMMAND_OUTPUTS
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.ros.follower_outputs import OUTPUT_FACTORIES
from goalflow_ros.ros.node_runner import import_message_class, run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import ACKNOWLEDGMENT_TIMEOUT, BEST_EFFORT
from goalflow_ros.ros.subscriptions import DISCOVERY_PERIOD_S, AdaptiveSubscriptions

TRAJECTORY_TOPIC = f"{NODE_NAME}/trajectory"
PARAMETER_PREFIXES = "vehicle.", "follower.", "inputs.base.", "inputs.filter", "inputs.reliability", "inputs.cycle"
WATCHDOG_PERIOD_S = 0.025
MAX_COMMAND_INTERVAL_NS = NS_PER_S // 10


class FollowerNode(SettingsNode):
    """Publishes a command for each odometry and trajectory message, and at least every MAX_COMMAND_INTERVAL_NS.

    With `follower.lockstep` it publishes exactly one command per clock tick instead.
    """

    def __init__(self) -> None:
        super().__init__("goalflow_follower")
        settings = self.settings
        self.declare_settings(settings, PARAMETER_PREFIXES)
        self._odometry = OdometryBuffer(settings, settings.follower.timeout)
        self._trajectory: Trajectory | None = None
        self._trajectory_frame_id = ""
        self._is_engaged, self._last_command_ns = False, 0
        self._output = OUTPUT_FACTORIES[settings.follower.output]()
        topic, message_type = COMMAND_OUTPUTS[settings.follower.output]
        self._command_publisher = self.create_publisher(import_message_class(message_type), topic, 10)
        self._lockstep = LockstepScheduler() if settings.follower.lockstep else None
        if self._lockstep:
            self.create_subscription(Clock, "/clock", self._on_clock, QoSProfile(depth=1, reliability=BEST_EFFORT))
        input_types = {"odom": get_input_types(settings.inputs)["odom"], TRAJECTORY_TOPIC: OUTPUT_TYPES["~/trajectory"]}
        self._inputs = AdaptiveSubscriptions(self, input_types, settings.inputs.reliability, self._on_message)
        self.create_steady_timer(DISCOVERY_PERIOD_S, self._on_discovery_timer)
        self.create_steady_timer(WATCHDOG_PERIOD_S, self._on_watchdog_timer)
        self.create_service(SetBool, "~/engage", self._on_engage)
        self.get_logger().info(f"disengaged until {self.resolve_service_name('~/engage')} is called")

    def update_settings(self, settings: Settings) -> None:
        samples = self._odometry.samples  # preserved, so that a parameter change does not cause braking
        self._odometry = OdometryBuffer(settings, settings.follower.timeout)
        self._odometry.samples.extend(samples)

    def close(self) -> None:
        self._publish_final_command()

    def _on_engage(self, request: SetBool.Request, response: SetBool.Response) -> SetBool.Response:
        if not request.data and self._output.brakes_on_disengage:
            self._publish_final_command()
        self._is_engaged = request.data
        response.success, response.message = True, "engaged" if request.data else "disengaged"
        self.get_logger().info(response.message)
        return response

    def _on_discovery_timer(self) -> None:
        self._inputs.update_subscriptions()
        if mismatches := self._inputs.mismatches + self._describe_output_mismatches():
            self.get_logger().warning("; ".join(mismatches), throttle_duration_sec=30.0)

    def _describe_output_mismatches(self) -> list[str]:
        """Describe the subscribers that expect another command type, and therefore receive nothing."""
        output, topic = self.settings.follower.output, self._command_publisher.topic_name
        message_type = COMMAND_OUTPUTS[output][1]
        return [
            f"{subscriber.node_name} expects {subscriber.topic_type} on {topic}, "
            f"but follower.output is '{output}', which is {message_type}"
            for subscriber in self.get_subscriptions_info_by_topic(topic)
            if subscriber.topic_type != message_type
        ]

    def _on_watchdog_timer(self) -> None:
        if self._lockstep or abs(self.get_time_ns() - self._last_command_ns) > MAX_COMMAND_INTERVAL_NS:
            self._publish_command_if_due()

    def _on_clock(self, message: Clock) -> None:
        assert self._lockstep
        self._lockstep.on_tick(read_stamp_ns(message.clock), time.monotonic())
        self._publish_command_if_due()

    def _on_message(self, topic: str, message: Any) -> None:
        if topic == "odom":
            self._update_odometry(message)
        else:
            self._update_trajectory(message)
        self._publish_command_if_due()

    def _update_odometry(self, message: Any) -> None:
        previous_sample = self._odometry.latest
        self._odometry.receive_message(message, self.get_time_ns())
        if (sample := self._odometry.latest) is None or sample is previous_sample:
            return
        self._output.on_odometry(message, sample, self.settings)
        if self._lockstep:
            self._lockstep.on_odometry(sample.stamp_ns, time.monotonic())

    def _update_trajectory(self, message: Any) -> None:
        base = self.settings.inputs.base
        try:
            self._trajectory = read_trajectory(message, np.array([base.x, base.y]))
        except InvalidMessageError as error:
            self._trajectory = None
            self.get_logger().warning(f"braking: {TRAJECTORY_TOPIC}: {error}", throttle_duration_sec=5.0)
            return
        self._trajectory_frame_id = message.header.frame_id
        if self._lockstep:
            self._lockstep.on_plan(self._trajectory.stamp_ns)

    def _get_odometry_error(self, now_ns: int) -> str:
        """Return why the odometry cannot be used for feedback, or an empty string."""
        error_message, sample = self._odometry.get_error_message(now_ns), self._odometry.latest
        if sample and self._trajectory and not error_message:
            frame_id = sample.base_frame.odometry_frame_id
            if frame_id != self._trajectory_frame_id:
                return f"header.frame_id is '{frame_id}', but the trajectory is in '{self._trajectory_frame_id}'"
        return error_message

    def _publish_command_if_due(self) -> None:
        cycle_period_s = self.settings.inputs.cycle_period
        if self._lockstep and not (
            self._is_engaged and self._lockstep.poll_command_due(time.monotonic(), cycle_period_s)
        ):
            return
        self._publish_command()

    def _publish_final_command(self) -> None:
        """Publish a braking command, because a vehicle may keep applying the last command that it received."""
        self._trajectory = None
        self._publish_command()
        self._command_publisher.wait_for_all_acked(ACKNOWLEDGMENT_TIMEOUT)

    def _publish_command(self) -> None:
        if not self._is_engaged:
            return
        now_ns, sample = self.get_time_ns(), self._odometry.latest
        error_message = self._get_odometry_error(now_ns)
        if sample and not error_message:
            now_ns = max(now_ns, sample.stamp_ns)  # /clock may arrive after the odometry of the same tick
            state = sample.extrapolate_state(now_ns)
            command = compute_control_command(self._trajectory, state, now_ns, self.settings)
            speed_mps = float(state[SPEED])
        else:
            command, speed_mps = compute_open_loop_command(self._trajectory, now_ns, self.settings), 0.0
            self._output.on_odometry_lost()
            self.get_logger().warning(f"braking: odom: {error_message}", throttle_duration_sec=5.0)
        self._last_command_ns = now_ns
        frame_id = sample.base_frame.base_frame_id if sample else ""
        spec = self._output.build_message(command, speed_mps, now_ns, frame_id, self.settings)
        self._command_publisher.publish(spec.to_cdr())


def main() -> None:
    run_node(FollowerNode)


if __name__ == "__main__":
    main()
