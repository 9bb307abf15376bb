"""A mock of the CARLA bridge and its waypoint publisher. It also publishes the goals that a user would set in RViz.

It prints the completed fraction of the route once per simulated second, and the result of each route as JSON.
"""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from carla_msgs.msg import CarlaEgoVehicleControl
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path as PathMessage
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.evaluation.carla_mock_route import RouteEvaluation
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.ros.node_runner import import_message_class, run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import LATCHED_QOS
from goalflow_ros.scoring.pdm_scorer import METRICS
from goalflow_ros.simulation.carla_mock.contract import BridgeMessageFactory, LazyMessage, build_rviz_goal
from goalflow_ros.simulation.carla_mock.options import TICK_PERIOD_S, MockOptions
from goalflow_ros.simulation.carla_mock.spawning import load_sensor_configuration

COMMAND_TIMEOUT_S = 1.0  # wall-clock time, as in the bridge
STARTUP_TIMEOUT_S = 900.0  # includes the planner's JIT compilation
TICK_PERIOD_NS = round(TICK_PERIOD_S * 1e9)
FIRST_TICK = 20  # after a town is loaded
GOAL_DELAY_TICKS = 10  # after a spawn
GOAL_RETRY_TICKS = 100  # until the first path arrives
REPORT_INTERVAL_TICKS = 20


class CarlaMockNode(SettingsNode):
    """In synchronous mode, the first command starts the clock. The world is frozen until the first path arrives."""

    def __init__(self, options: MockOptions) -> None:
        super().__init__("carla_stand_in")
        self._options = options
        self._sensors = load_sensor_configuration(options.objects, options.role_name, options.image_width)
        self._factory = BridgeMessageFactory(self._sensors, options)
        self._remaining_routes = product(options.towns, range(options.seed, options.seed + options.routes))
        self._bridge_publishers: dict[str, Any] = {}
        self._town: Path | None = None
        self._light_colors: list[str] = []
        self._command = CarlaEgoVehicleControl()
        self._tick = self._actor_id = 0
        self._is_clock_running, self._has_path = not options.synchronous, False
        self._start_time_s = self._last_tick_time_s = time.monotonic()
        self._serialized_diagnostics = b""
        self._goal_publisher = self.create_publisher(PoseStamped, "/goal_pose", 10)
        namespace = self._factory.ego_namespace
        self.create_subscription(CarlaEgoVehicleControl, f"{namespace}/vehicle_control_cmd", self._on_command, 10)
        self.create_subscription(PathMessage, f"{namespace}/goalflow/{NODE_NAME}/path", self._on_path, 10)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 1, raw=True)
        if options.waypoints:
            self.create_subscription(PoseStamped, f"{namespace}/goal", self._on_goal, 10)
        self._evaluation = self._start_route(*next(self._remaining_routes))
        for topic, build_message in self._build_tick_messages():
            self._get_or_create_publisher(topic, build_message().type, QoSProfile(depth=10))
        self.create_steady_timer(TICK_PERIOD_S, self._on_timer)

    @property
    def _stamp_ns(self) -> int:
        return self._tick * TICK_PERIOD_NS

    def close(self) -> None:
        if not self.is_done:
            self._evaluation.environment.close()

    def _on_timer(self) -> None:
        now_s, is_synchronous = time.monotonic(), self._options.synchronous
        if not self._has_path and now_s - self._start_time_s > STARTUP_TIMEOUT_S:
            state = self._read_diagnostics().get("state", "no diagnostics were received")
            raise GoalflowError(f"the planner published no path within {STARTUP_TIMEOUT_S:.0f} s: {state}")
        if self._is_clock_running and (not is_synchronous or now_s - self._last_tick_time_s > COMMAND_TIMEOUT_S):
            self._evaluation.missed_tick_count += is_synchronous
            self._advance_tick()

    def _on_command(self, command: CarlaEgoVehicleControl) -> None:
        self._command = command
        if not self._is_clock_running:
            self._is_clock_running = self._bridge_publishers["/clock"].get_subscription_count() > 0
            self._last_tick_time_s = time.monotonic()
        if self._is_clock_running and self._options.synchronous:
            self._evaluation.command_latencies_s.append(time.monotonic() - self._last_tick_time_s)
            self._evaluation.stale_command_count += _read_stamp_ns(command.header) != self._stamp_ns
            self._advance_tick()

    def _on_goal(self, goal: PoseStamped) -> None:
        waypoints = self._evaluation.compute_waypoints(np.array([goal.pose.position.x, goal.pose.position.y]))
        self._publish_latched(self._factory.build_waypoints(self._stamp_ns, waypoints))

    def _on_path(self, path: PathMessage) -> None:
        self._has_path = True
        poses = [
            (pose.position.x, pose.position.y, 2 * math.atan2(pose.orientation.z, pose.orientation.w))
            for pose in (stamped.pose for stamped in path.poses)
        ]
        self._evaluation.record_path(_read_stamp_ns(path.header), np.array(poses))

    def _on_diagnostics(self, data: bytes) -> None:
        self._serialized_diagnostics = data

    def _start_route(self, town: Path, seed: int) -> RouteEvaluation:
        """Respawn the ego for a new route, loading `town` first if it has changed."""
        evaluation = RouteEvaluation(town, seed, self._sensors.rig, self._options)
        if town != self._town:  # loading a world resets CARLA's clock
            self._town, self._tick, self._light_colors = town, FIRST_TICK, []
            self._publish_latched(self._factory.build_map(town.stem, town.read_text()))
            self._publish_latched(self._factory.build_light_info(evaluation.environment.traffic_lights))
        self._actor_id += 1
        self._command = CarlaEgoVehicleControl()
        self._publish_latched(self._factory.build_vehicle_info(self._actor_id))
        if self._options.waypoints:  # like the real publisher, start with waypoints to an unrelated default goal
            waypoints = evaluation.compute_waypoints(evaluation.environment.route.xy[-1])
            self._publish_latched(self._factory.build_waypoints(self._stamp_ns, waypoints))
        return evaluation

    def _advance_tick(self) -> None:
        if self.is_done:
            return
        evaluation, command = self._evaluation, self._command
        self._tick += 1
        if self._has_path:
            evaluation.step_simulation(command.throttle, command.brake, command.steer, self._stamp_ns)
        if self._tick % REPORT_INTERVAL_TICKS == 0:
            self._record_diagnostics()
            print(evaluation.environment.progress, flush=True)
        if evaluation.is_finished:
            print(json.dumps(evaluation.compute_result(), default=lambda scalar: scalar.item()), flush=True)
            evaluation.environment.close()
            if (next_route := next(self._remaining_routes, None)) is None:
                self.is_done = True
                return
            self._evaluation = self._start_route(*next_route)
        self._evaluation.tick_count += 1
        self._publish_goal_if_due()
        self._publish_tick()
        self._last_tick_time_s = time.monotonic()

    def _publish_goal_if_due(self) -> None:
        evaluation = self._evaluation
        is_retry = not self._has_path and evaluation.tick_count % GOAL_RETRY_TICKS == 0
        if evaluation.is_at_stopover:
            evaluation.goals.pop(0)
        elif evaluation.tick_count != GOAL_DELAY_TICKS and not is_retry:
            return
        self._goal_publisher.publish(build_rviz_goal(self._stamp_ns, evaluation.goals[0]).to_cdr())

    def _publish_tick(self) -> None:
        if (light_colors := self._evaluation.get_light_colors()) != self._light_colors:
            self._light_colors = light_colors
            self._publish_latched(self._factory.build_light_status(light_colors))
        for topic, build_message in self._build_tick_messages():
            if self._bridge_publishers[topic].get_subscription_count():
                self._bridge_publishers[topic].publish(build_message().to_cdr())

    def _build_tick_messages(self) -> Iterator[LazyMessage]:
        frame, objects = self._evaluation.render_frame(), self._evaluation.environment.dynamic_objects
        return self._factory.build_tick_messages(self._tick, self._stamp_ns, frame, objects, self._actor_id)

    def _get_or_create_publisher(self, topic: str, message_type: str, qos: QoSProfile) -> Any:
        if topic not in self._bridge_publishers:
            no_callbacks = PublisherEventCallbacks(use_default_callbacks=False)  # they slow down every executor wait
            self._bridge_publishers[topic] = self.create_publisher(
                import_message_class(message_type), topic, qos, event_callbacks=no_callbacks
            )
        return self._bridge_publishers[topic]

    def _publish_latched(self, messages: Iterable[tuple[str, MessageSpec]]) -> None:
        for topic, spec in messages:
            self._get_or_create_publisher(topic, spec.type, LATCHED_QOS).publish(spec.to_cdr())

    def _record_diagnostics(self) -> None:
        values, recorded = self._read_diagnostics(), self._evaluation.diagnostics
        evaluated_metrics = {name for name in METRICS if values.get(name, "not evaluated") != "not evaluated"}
        recorded["metrics_evaluated"] = sorted(evaluated_metrics.union(recorded.get("metrics_evaluated", ())))
        recorded["last_state"] = values.get("state")

    def _read_diagnostics(self) -> dict[str, str]:
        """Return the latest diagnostics as one mapping: each key to its value, and each status name to its message."""
        if not self._serialized_diagnostics:
            return {}
        statuses = deserialize_message(self._serialized_diagnostics, DiagnosticArray).status
        messages = {status.name.rpartition(": ")[2]: status.message for status in statuses}
        return {entry.key: entry.value for status in statuses for entry in status.values} | messages


def _read_stamp_ns(header: Any) -> int:
    return int(header.stamp.sec * 10**9 + header.stamp.nanosec)


if __name__ == "__main__":
    run_node(lambda: CarlaMockNode(MockOptions.model_validate_json(sys.argv[1])))
