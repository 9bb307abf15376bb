"""The publishers, subscriptions, timers and planning thread of a configured planner node.

The executor thread receives messages and runs the watchdog. The planning thread runs one cycle at a time.
"""

import queue
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from rclpy.qos import QoSProfile
from std_srvs.srv import Trigger

from goalflow_ros.autoware.outputs import TRAJECTORY_TOPIC, TURN_INDICATORS_TOPIC, get_output_types
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.inputs.message_types import get_accepted_types
from goalflow_ros.messages import inputs, outputs
from goalflow_ros.messages.markers import build_markers
from goalflow_ros.messages.outputs import DEBUG_IMAGE_TYPES, OUTPUT_TYPES, Level, Status
from goalflow_ros.ros.autoware_publisher import AutowarePublisher
from goalflow_ros.ros.navigator import Navigator
from goalflow_ros.ros.node_runner import PLANNING_THREAD_NAME, import_message_class
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import ACKNOWLEDGMENT_TIMEOUT, read_qos_overrides
from goalflow_ros.ros.subscriptions import DISCOVERY_PERIOD_S, AdaptiveSubscriptions
from goalflow_ros.supervision.cycle import CycleResult, PlannerInterface, PlanningCycle
from goalflow_ros.supervision.modes import OperatingMode
from goalflow_ros.supervision.scene_recorder import SceneRecorder
from goalflow_ros.supervision.supervisor import Supervisor

WATCHDOG_PERIOD_S, DIAGNOSTICS_PERIOD_S = 0.025, 0.5
THREAD_JOIN_TIMEOUT_S = 2.0
LOG_DEBOUNCE_S = 2.0
DEFAULT_OUTPUT_QOS: dict[str, Any] = {"depth": 10}


class PlanningLoop:
    """While inactive, it receives inputs and publishes diagnostics, but publishes no plan."""

    def __init__(self, node: SettingsNode, planner: PlannerInterface) -> None:
        self._node, self._logger = node, node.get_logger()
        self._supervisor = self._create_supervisor(planner)
        self._scene_recorder = SceneRecorder(planner.settings)
        self._state_logger = _StateLogger(self._logger)
        self._is_active = False
        self._lock = threading.Lock()  # guards the supervisor, and keeps published plans in order
        self._cycle_queue: queue.SimpleQueue[PlanningCycle | None] = queue.SimpleQueue()  # None ends the thread
        input_types, output_types = self._get_topic_types(planner.settings)
        output_qos = {
            topic: QoSProfile(**DEFAULT_OUTPUT_QOS | read_qos_overrides(node, topic, "publisher"))
            for topic in output_types
        }
        self._navigator = Navigator(node, self._supervisor, self._lock) if "goal_pose" in input_types else None
        self._inputs = AdaptiveSubscriptions(node, input_types, planner.settings.inputs.reliability, self._on_message)
        self._supervisor.inputs.set_source_topics(self._inputs.resolved_names)
        self._supervisor.inputs.set_failed_inputs(self._inputs.failures)
        self._publishers = {
            topic: node.create_publisher(import_message_class(message_type), topic, output_qos[topic])
            for topic, message_type in output_types.items()
        }
        self._autoware = AutowarePublisher(node, self._publishers) if TRAJECTORY_TOPIC in output_types else None
        self._service = node.create_service(Trigger, "~/save_scene", self._on_save_scene)
        self._timers = [
            node.create_steady_timer(WATCHDOG_PERIOD_S, self._on_watchdog_timer),
            node.create_steady_timer(DISCOVERY_PERIOD_S, self._on_discovery_timer),
            node.create_steady_timer(DIAGNOSTICS_PERIOD_S, self._on_diagnostics_timer),
        ]
        self._planning_thread = threading.Thread(target=self._process_cycles, name=PLANNING_THREAD_NAME, daemon=True)
        self._planning_thread.start()

    def start_planning(self) -> None:
        self._is_active = True
        if self._navigator:
            self._navigator.enable_goals()

    def stop_planning(self, reason: str) -> None:
        """Publish a final stop with `reason`, and stop planning."""
        with self._lock:
            if self._is_active:
                self._publish_result(self._supervisor.request_stop(reason, self._node.get_time_ns()))
            self._is_active = False
        if self._navigator:
            self._navigator.disable_goals(reason)

    def update_settings(self, changed_fields: Mapping[str, Any]) -> None:
        """Replace top-level fields of the planner's settings, from the next cycle on."""
        with self._lock:
            self._scene_recorder.settings = self._supervisor.settings.model_copy(update=changed_fields)
            self._supervisor.update_settings(self._scene_recorder.settings)

    def close(self) -> None:
        self.stop_planning("the planner is shutting down")
        self._cycle_queue.put(None)
        self._planning_thread.join(timeout=THREAD_JOIN_TIMEOUT_S)
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(ACKNOWLEDGMENT_TIMEOUT)
            self._node.destroy_publisher(publisher)
        for timer in self._timers:
            self._node.destroy_timer(timer)
        self._node.destroy_service(self._service)
        self._inputs.close()
        if self._navigator:
            self._navigator.close()

    def _create_supervisor(self, planner: PlannerInterface) -> Supervisor:
        """The validator node overrides this method, the next two and `_publish_trajectory`."""
        return Supervisor(planner)

    def _get_topic_types(self, settings: Settings) -> tuple[Mapping[str, str | Sequence[str]], dict[str, str]]:
        """Return the accepted message types of each input topic, and the type of each output topic."""
        # A subscription of another type before Autoware's publisher appears would give the topic two types.
        input_types = get_accepted_types(settings.inputs, "autoware_" if settings.autoware.enabled else "")
        return input_types, OUTPUT_TYPES | DEBUG_IMAGE_TYPES | get_output_types(settings.autoware)

    def _get_exclusive_topics(self) -> list[str]:
        """Return the resolved names on which a second publisher, such as Autoware's own planner, is an error."""
        topics = (TRAJECTORY_TOPIC, TURN_INDICATORS_TOPIC) if self._autoware else ()
        return [self._publishers[topic].topic_name for topic in topics]

    def _on_message(self, topic: str, message: Any) -> None:
        if topic == "goal_pose" and self._navigator and self._navigator.handle_goal_message(message):
            return
        with self._lock:
            self._supervisor.receive_message(topic, message, self._node.get_time_ns())
            self._enqueue_cycle_if_ready()

    def _on_watchdog_timer(self) -> None:
        with self._lock:
            if self._is_active:
                self._enqueue_cycle_if_ready()
                self._publish_result(self._supervisor.run_watchdog(self._node.get_time_ns()))

    def _on_discovery_timer(self) -> None:
        self._inputs.update_subscriptions()
        with self._lock:
            self._supervisor.inputs.set_failed_inputs(self._inputs.failures)
            for topic in self._inputs.published_topics:
                self._supervisor.inputs.expect_topic(topic)

    def _on_diagnostics_timer(self) -> None:
        with self._lock:
            self._publish_diagnostics()

    def _on_save_scene(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            response.success, response.message = True, str(self._scene_recorder.save_last_scene())
        except GoalflowError as error:
            response.success, response.message = False, str(error)
        return response

    def _enqueue_cycle_if_ready(self) -> None:
        if self._is_active and (cycle := self._supervisor.begin_cycle(self._node.get_time_ns())):
            self._cycle_queue.put(cycle)

    def _process_cycles(self) -> None:
        while cycle := self._cycle_queue.get():
            try:
                self._run_cycle(cycle)
            except GoalflowError as error:
                self._logger.warning(str(error))
            except Exception:  # an error in the markers or the scene file must not terminate the thread
                self._logger.error(traceback.format_exc(), throttle_duration_sec=10.0)

    def _run_cycle(self, cycle: PlanningCycle) -> None:
        cycle.run_planner()
        with self._lock:
            result = self._supervisor.finish_cycle(cycle, self._node.get_time_ns())
            if self._is_active:
                self._publish_result(result)
            self._enqueue_cycle_if_ready()
        if cycle.has_crashed:
            self._logger.error("".join(traceback.format_exception(cycle.error)), throttle_duration_sec=10.0)
        self._scene_recorder.record_result(result)

    def _publish_result(self, result: CycleResult | None) -> None:
        if result is None:
            return
        self._publish_trajectory(result)
        self._publish_diagnostics()
        self._publish_visualization(result)

    def _publish_trajectory(self, result: CycleResult) -> None:
        if self._autoware:
            self._autoware.publish_result(result, self._supervisor.settings.autoware)
        for topic, spec in result.build_messages():
            self._publishers[topic].publish(spec.to_cdr())

    def _publish_visualization(self, result: CycleResult) -> None:
        """Build and publish the markers and debug images that have a subscriber."""
        plan, base_frame = result.plan, result.base_frame
        if (publisher := self._publishers["~/markers"]).get_subscription_count():
            publisher.publish(build_markers(plan, base_frame, self._supervisor.settings.world.show_grid).to_cdr())
        for name, pixels in plan.debug_info.debug_images.items() if plan.debug_info else ():
            if (publisher := self._publishers[f"~/debug/{name}"]).get_subscription_count():
                image = inputs.build_image(plan.trajectory.stamp_ns, base_frame.base_frame_id, pixels, "rgb")
                publisher.publish(image.to_cdr())

    def _publish_diagnostics(self) -> None:
        now_ns = self._node.get_time_ns()
        state, *other_statuses = self._supervisor.build_diagnostics(now_ns)
        if not self._is_active:
            mode = OperatingMode.INACTIVE.value
            state = Status(state.name, Level.WARN, mode, state.values | {"mode": mode})
        errors = self._inputs.mismatches + ([] if now_ns else ["use_sim_time is on, but /clock has no messages"])
        errors += [
            f"{name} has another publisher"
            for name in self._get_exclusive_topics()
            if self._node.count_publishers(name) > 1
        ]
        connections = Status("connections", Level.ERROR if errors else Level.OK, "; ".join(errors) or "ok")
        node_name = self._node.get_fully_qualified_name().lstrip("/")
        diagnostics = outputs.build_diagnostic_array(now_ns, node_name, [state, *other_statuses, connections])
        self._publishers["/diagnostics"].publish(diagnostics.to_cdr())
        self._state_logger.log_state("; ".join([state.message, *errors]), state.level)
        statuses = {status.name: status for status in other_statuses}
        if statuses["timing"].level > Level.OK:
            self._logger.warning(statuses["timing"].message, throttle_duration_sec=30.0)
        if "model" in statuses and statuses["model"].level > Level.OK:
            self._logger.warning(statuses["model"].message, once=True)


class _StateLogger:
    """Logs each state once it has lasted LOG_DEBOUNCE_S. An error is not debounced, only rate limited."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self._state, self._state_start_time_s = "", 0.0
        self._logged_state, self._last_log_time_s = "", 0.0

    def log_state(self, state: str, level: Level) -> None:
        now_s = time.monotonic()
        if state != self._state:
            self._state, self._state_start_time_s = state, now_s
        elapsed_s = now_s - (self._last_log_time_s if level is Level.ERROR else self._state_start_time_s)
        if state == self._logged_state or elapsed_s < LOG_DEBOUNCE_S:
            return
        self._logged_state, self._last_log_time_s = state, now_s
        if level is Level.OK:
            self._logger.info(state)
        else:
            self._logger.warning(state)
