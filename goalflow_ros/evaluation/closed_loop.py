"""Runs one closed-loop episode in the current process."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.frame import Frame
from goalflow_ros.messages.inputs import build_sensor_messages
from goalflow_ros.planning.types import Plan, TrajectorySource
from goalflow_ros.simulation.environment import Environment
from goalflow_ros.simulation.message_source import TopicMessages, create_environment_messages
from goalflow_ros.supervision.cycle import PlannerInterface
from goalflow_ros.supervision.planner_wrapper import PlannerWrapper
from goalflow_ros.supervision.supervisor import Supervisor


class PlannerCrashError(GoalflowError):
    """The planner raised an exception. The episode is aborted, so that the fallback stop is not scored as a plan."""


class SupervisedPlanner:
    """Runs `planner` on the messages of `environment`, through the node's input decoding and supervisor."""

    def __init__(self, environment: Environment, planner: PlannerInterface, sensors_only: bool = False) -> None:
        self._environment = environment
        self._supervisor = Supervisor(_MapDataInjector(planner, environment, sensors_only))
        self._trajectory: Trajectory | None = None
        self.source_counts = self._supervisor.diagnostics_state.source_counts
        self.plan_descriptions: list[str] = []  # the plan's source and reason at each step
        self._deliver_messages(create_environment_messages(environment, sensors_only))

    def compute_trajectory(self) -> Trajectory | None:
        """Deliver the current sensor messages and return the latest trajectory, or None before the first plan."""
        self._deliver_messages(build_sensor_messages(self._environment.render_frame()))
        result = self._supervisor.run_step(self._environment.stamp_ns)
        if result is None:
            self.plan_descriptions.append("no plan")
            return self._trajectory
        if result.is_crash:
            raise PlannerCrashError(str(result.fault))
        self.plan_descriptions.append(describe_plan(result.plan))
        self._trajectory = result.plan.trajectory
        return self._trajectory

    def _deliver_messages(self, messages: TopicMessages) -> None:
        for topic, spec in messages:
            self._supervisor.receive_message(topic, spec.to_message(), self._environment.stamp_ns)


class _MapDataInjector(PlannerWrapper):
    """Adds the red lights and lanes to each frame. Their topics require a map file, which recorded scenes lack."""

    def __init__(self, planner: PlannerInterface, environment: Environment, sensors_only: bool) -> None:
        super().__init__(planner)
        self._environment, self._lanes = environment, None if sensors_only else environment.lane_network

    def compute_plan(self, frame: Frame) -> Plan:
        lights = self._environment.get_red_lights()
        return super().compute_plan(replace(frame, lights=lights, lanes=frame.lanes or self._lanes))


def describe_plan(plan: Plan) -> str:
    return f"plan: {plan.source.value}   {plan.reason}"


def run_closed_loop(
    evaluator: MetricsEvaluator, compute_trajectory: Callable[[], Trajectory | None]
) -> Iterator[float]:
    """Plan, control and step until the episode is over. Yields the completed fraction after each step."""
    environment = evaluator.environment
    while not evaluator.is_episode_over:
        trajectory = compute_trajectory()
        command = compute_control_command(trajectory, environment.state, environment.stamp_ns, environment.settings)
        environment.step(command)
        evaluator.record_step(trajectory)
        yield environment.progress


def summarize_episode(evaluator: MetricsEvaluator, source_counts: Counter[str]) -> dict[str, Any]:
    """Return the episode's result as JSON-compatible values. `source_counts` is the plan count by trajectory source."""
    result = evaluator.compute_result()
    network_plan_count = sum(count for name, count in source_counts.items() if TrajectorySource(name).is_network)
    return asdict(result) | {
        "success": result.success,
        "network_share": network_plan_count / max(source_counts.total(), 1),
        "sources": dict(source_counts),
    }
