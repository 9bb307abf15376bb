"""The test process's own ROS 2 node. rclpy is imported lazily, so that tests can be collected without it."""

import itertools
import math
import os
import time
from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

# Timeouts are in wall-clock time. Only a failing test waits that long.
TIMEOUT_S = 120.0
STARTUP_TIMEOUT_S = 900.0  # includes the planner's JIT compilation
SERVICE_RETRY_PERIOD_S = 5.0


def import_interface(type_name):
    from goalflow_ros.ros.node_runner import import_message_class

    return import_message_class(type_name)


def find_status(diagnostics, name):
    """Return the status `name` of the last DiagnosticArray in `diagnostics`, or an empty status if there is none."""
    statuses = diagnostics[-1].status if diagnostics else []
    empty_status = import_interface("diagnostic_msgs/msg/DiagnosticStatus")()
    return next((status for status in statuses if status.name.endswith(f": {name}")), empty_status)


class Probe:
    """Publishes, subscribes and calls services in the domain of `launcher`. Messages accumulate in `received`."""

    def __init__(self, launcher):
        import rclpy
        from rclpy.executors import SingleThreadedExecutor

        self.launcher, self.context = launcher, rclpy.Context()
        with mock.patch.dict(os.environ, launcher.environment, clear=True):
            rclpy.init(args=[], context=self.context)
            self.node = rclpy.create_node("probe", context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.publishers, self.received, self._clients = {}, defaultdict(list), {}

    def close(self):
        while self.launcher.processes:
            self.launcher.processes.pop().stop()
        self.node.destroy_node()
        self.context.try_shutdown()

    def advertise(self, topic, message_type, qos=20, ros_name=None):
        self.publishers[topic] = self.node.create_publisher(import_interface(message_type), ros_name or topic, qos)

    def subscribe(self, topic, message_type, qos=1000):
        """Return the list that receives the topic's messages."""
        self.node.create_subscription(import_interface(message_type), topic, self.received[topic].append, qos)
        return self.received[topic]

    def publish(self, topic, spec):
        self.publishers[topic].publish(spec.to_cdr())

    def publish_all(self, messages):
        for topic, spec in messages:
            self.publish(topic, spec)

    def wait_until(self, condition, timeout_s=TIMEOUT_S):
        """Spin until `condition()` is truthy, and return its value. Fail if a launched node exits unexpectedly."""
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timeout after {timeout_s} s\n{self._read_logs()}"
            for node in self.launcher.processes:
                was_stopped = node.process.returncode is not None
                assert was_stopped or node.process.poll() is None, f"{node.module} exited\n{self._read_logs()}"
            self.executor.spin_once(timeout_sec=0.02)
        return result

    def repeat_until(self, action, condition, period_s=0.1, timeout_s=TIMEOUT_S):
        """Call `action(1)`, `action(2)`, ... every `period_s` until `condition()` is truthy, and return its value."""
        attempts, next_attempt_time = itertools.count(1), -math.inf

        def run_action_and_check():
            nonlocal next_attempt_time
            if time.monotonic() >= next_attempt_time:
                action(next(attempts))
                next_attempt_time = time.monotonic() + period_s
            return condition()

        return self.wait_until(run_action_and_check, timeout_s)

    def wait_for_subscribers(self):
        publishers = self.publishers.values()
        self.wait_until(lambda: all(publisher.get_subscription_count() for publisher in publishers), STARTUP_TIMEOUT_S)

    def flush_node(self, node_name):
        """Wait for one service round trip, during which the node's single-threaded executor takes pending messages."""
        self.call_service(f"{node_name}/get_parameters", "rcl_interfaces/srv/GetParameters")

    def call_service(self, name, service_type, is_idempotent=True, **fields):
        """Return the response. Idempotent requests are retried: a server drops its response to an unmatched client."""
        service_class, futures = import_interface(service_type), []
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_class, name)
        client = self._clients[name]
        self.wait_until(client.service_is_ready)
        return self.repeat_until(
            lambda _: futures.append(client.call_async(service_class.Request(**fields))),
            lambda: next((future for future in futures if future.done()), None),
            SERVICE_RETRY_PERIOD_S if is_idempotent else math.inf,
        ).result()

    def get_parameters(self, node_name, *names):
        service_type = "rcl_interfaces/srv/GetParameters"
        return self.call_service(f"{node_name}/get_parameters", service_type, names=list(names)).values

    def set_parameters(self, node_name, values):
        """Return the reason for a rejection, or an empty string if the parameters were set."""
        from rclpy.parameter import Parameter

        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        service_type = "rcl_interfaces/srv/SetParametersAtomically"
        result = self.call_service(f"{node_name}/set_parameters_atomically", service_type, parameters=parameters).result
        assert result.successful == (not result.reason)
        return result.reason

    def request_transition(self, label):
        """Request a lifecycle transition of the planner, and return whether it succeeded."""
        transition_class = import_interface("lifecycle_msgs/msg/Transition")
        transition = transition_class(id=getattr(transition_class, f"TRANSITION_{label.upper()}"))
        service = "goalflow_planner/change_state", "lifecycle_msgs/srv/ChangeState"
        return self.call_service(*service, is_idempotent=False, transition=transition).success

    def set_engaged(self, is_engaged):
        assert self.call_service("goalflow_follower/engage", "std_srvs/srv/SetBool", data=is_engaged).success

    def _read_logs(self):
        return "\n".join(node.log_path.read_text() for node in self.launcher.processes)


class FaultInjectingProcess:
    """A running `fault_injecting_node`, controlled through a file in `directory`."""

    def __init__(self, launcher, directory, settings, *ros_arguments):
        self._fault_path = directory / "fault"
        self.set_fault("")
        self.node = launcher.start_node(
            "fault_injecting_node", settings, str(self._fault_path), "--ros-args", *ros_arguments, "--"
        )

    def set_fault(self, fault):
        self._fault_path.write_text(fault)

    def is_hanging(self):
        return self._fault_path.with_suffix(".hanging").exists()


@contextmanager
def open_settings_node(launcher, *ros_arguments):
    """Yield a `SettingsNode` in this process that has the planner's name and has declared its parameters."""
    import rclpy

    from goalflow_ros.ros.parameters import SettingsNode

    with mock.patch.dict(os.environ, launcher.environment, clear=True):
        rclpy.init(args=["--ros-args", *ros_arguments])
        try:
            node = SettingsNode("goalflow_planner")
            node.declare_settings(node.settings)
            yield node
            node.destroy_node()
        finally:
            rclpy.shutdown()
