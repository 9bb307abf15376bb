"""Records the planner's input messages to a bag while the expert drives."""

from collections.abc import Iterator
from pathlib import Path

from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.baselines.expert.planner import ExpertPlanner
from goalflow_ros.common.state import STEP_S
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.evaluation.closed_loop import run_closed_loop
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.messages.inputs import build_sensor_messages
from goalflow_ros.simulation.environment import Environment
from goalflow_ros.simulation.message_source import create_environment_messages


def record_expert_episode(
    environment: Environment, bag_path: Path, max_duration_s: float, jpeg: bool, sensors_only: bool
) -> Iterator[float]:
    """Record until the episode ends or `max_duration_s` has elapsed. Yields the completed fraction after each step."""
    expert, max_step_count = ExpertPlanner(environment), round(max_duration_s / STEP_S)
    with BagWriter(bag_path) as writer:

        def record_and_plan() -> Trajectory:
            is_first_step = environment.step_count == 0
            latched_messages = create_environment_messages(environment, sensors_only) if is_first_step else []
            for topic, spec in latched_messages + build_sensor_messages(environment.render_frame(), jpeg):
                writer.write_message(topic, spec, environment.stamp_ns)
            return expert.compute_trajectory()

        for progress in run_closed_loop(MetricsEvaluator(environment), record_and_plan):
            yield max(progress, environment.step_count / max_step_count)
            if environment.step_count >= max_step_count:
                return
