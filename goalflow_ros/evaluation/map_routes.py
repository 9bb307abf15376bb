"""Drives routes on `map.file` in closed loop. The planner receives the map, a goal and light states, but no route."""

from dataclasses import replace
from typing import Any

import numpy as np

from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.closed_loop import PlannerCrashError, run_closed_loop, summarize_episode
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.inputs.topics import LIGHT_STATUS_TOPIC
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.simulation.map_scenario import MapEnvironment
from goalflow_ros.simulation.message_source import TopicMessages
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.supervision.supervisor import Supervisor


def drive_map_route(seed: int, hd_map: HdMap, settings: Settings) -> dict[str, Any]:
    """Return the metrics of the episode `seed`. `hd_map` is the content of `settings.map.file`."""
    with MapEnvironment(hd_map, seed, settings, create_standard_rig()) as environment:
        evaluator, driver = MetricsEvaluator(environment), _MapDriver(environment)
        for _ in run_closed_loop(evaluator, driver.compute_trajectory):
            pass
        return summarize_episode(evaluator, driver.supervisor.diagnostics_state.source_counts) | {
            "seed": seed,
            "lights": environment.light_count,
            "last_reason": driver.last_reason,
            "goal": environment.destination.round(2).tolist(),
            "path": np.round([*evaluator.states[::5], evaluator.states[-1]], 2)[:, :2].tolist(),
        }


class _MapDriver:
    """Runs the planner through the node's inputs and supervisor, with the frame `map` at the odometry origin."""

    def __init__(self, environment: MapEnvironment) -> None:
        self._environment = environment
        self.supervisor = Supervisor(create_planner(environment.settings))
        self.last_reason = ""
        self._trajectory: Trajectory | None = None
        map_transform = inputs.build_transforms(environment.stamp_ns, {"map": np.eye(4)}, inputs.ODOMETRY_FRAME)
        latched_messages = inputs.build_latched_messages(replace(environment.render_frame(), route=None))
        self._deliver_messages([("/tf_static", map_transform), *latched_messages])

    def compute_trajectory(self) -> Trajectory | None:
        environment = self._environment
        statuses = [{"id": light_id, "state": state} for light_id, state in environment.get_light_states().items()]
        lights = MessageSpec("carla_msgs/msg/CarlaTrafficLightStatusList", {"traffic_lights": statuses})
        self._deliver_messages(
            [(LIGHT_STATUS_TOPIC, lights), *inputs.build_sensor_messages(environment.render_frame())]
        )
        if result := self.supervisor.run_step(environment.stamp_ns):
            if result.is_crash:
                raise PlannerCrashError(str(result.fault))
            self._trajectory, self.last_reason = result.plan.trajectory, result.plan.reason
        return self._trajectory

    def _deliver_messages(self, messages: TopicMessages) -> None:
        for topic, spec in messages:
            self.supervisor.receive_message(topic, spec.to_message(), self._environment.stamp_ns)
