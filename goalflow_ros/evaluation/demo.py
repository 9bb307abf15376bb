"""Runs the demo episode, in one process or with ROS 2 nodes. Both write cycle images to `image_directory`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from goalflow_ros.config import Settings
from goalflow_ros.evaluation.closed_loop import SupervisedPlanner, run_closed_loop, summarize_episode
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.node_launcher import ProgressConsumer, open_isolated_launcher
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.visualization.animation import ImageRecordingPlanner


def create_demo_environment(seed: int, settings: Settings) -> GeneratedEnvironment:
    return GeneratedEnvironment(seed, settings, create_standard_rig(width=256))


def run_demo_in_process(
    seed: int, sensors_only: bool, settings: Settings, image_directory: Path, consume_progress: ProgressConsumer
) -> dict[str, Any]:
    planner = ImageRecordingPlanner(create_planner(settings), image_directory)
    with create_demo_environment(seed, settings) as environment:
        evaluator = MetricsEvaluator(environment)
        supervised_planner = SupervisedPlanner(environment, planner, sensors_only)
        consume_progress(run_closed_loop(evaluator, supervised_planner.compute_trajectory))
        return summarize_episode(evaluator, supervised_planner.source_counts)


def run_demo_with_ros(
    seed: int, sensors_only: bool, settings: Settings, image_directory: Path, consume_progress: ProgressConsumer
) -> dict[str, Any]:
    """Run the simulator, the planner and the follower as separate processes that communicate only through DDS."""
    result: dict[str, Any] = {}
    with open_isolated_launcher() as launcher:
        launcher.start_node("goalflow_ros.ros.tools.demo_recorder_node", settings, str(image_directory))
        launcher.start_node("goalflow_ros.ros.follower_node", settings)
        simulator = launcher.start_node(
            "goalflow_ros.ros.tools.simulator_node", settings, str(seed), str(sensors_only), use_sim_time=False
        )

        def read_progress() -> Iterator[float]:
            for line in launcher.read_output_lines(simulator):
                if line.startswith("{"):
                    result.update(json.loads(line))
                elif line[:1].isdigit():
                    yield float(line)

        consume_progress(read_progress())
        # The simulator node receives no trajectories, so it cannot compute two_frame_comfort.
        return result | {"ros_domain": launcher.domain_id, "two_frame_comfort": None}
