"""The generated inputs of the benchmarks. They do not depend on the planner, so every model gets the same frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Final, Literal, NamedTuple

import numpy as np

from goalflow_ros.benchmarks.street import SyntheticStreet
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.frame import Frame
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.simulation.sensors.rig import SensorRig, create_standard_rig

RAYS_PER_POINT: Final = 1.35  # rays into the sky have no return

Scenario = Literal["simulated traffic", "synthetic street"]


class FrameSource(NamedTuple):
    latched_messages: list[tuple[str, MessageSpec]]  # with their topics
    frames: Iterator[Frame]


def choose_scenario(force_synthetic: bool = False) -> Scenario:
    """Return the simulator's scenario if the `sim` extra is installed, and otherwise the synthetic one."""
    has_simulator = all(find_spec(name) for name in ("libsumo", "embreex"))
    return "simulated traffic" if has_simulator and not force_synthetic else "synthetic street"


def create_rig(image_width: int, point_count: int) -> SensorRig:
    return create_standard_rig(image_width, round(point_count * RAYS_PER_POINT))


def resample_cloud(frame: Frame, point_count: int) -> Frame:
    """Return `frame` with exactly `point_count` points, evenly spaced in firing order."""
    return replace(frame, points=frame.points[np.linspace(0, len(frame.points) - 1, point_count, dtype=int)])


@contextmanager
def open_frame_source(
    scenario: Scenario, seed: int, rig: SensorRig, settings: Settings, sensors_only: bool = False
) -> Iterator[FrameSource]:
    """Yield the frames of one episode at 10 Hz. In simulated traffic the expert drives."""
    if scenario == "synthetic street":
        street = SyntheticStreet(seed, rig)
        yield FrameSource(street.create_latched_messages(sensors_only), street.generate_frames())
        return
    from goalflow_ros.baselines.expert.planner import ExpertPlanner
    from goalflow_ros.evaluation.metrics import MetricsEvaluator
    from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
    from goalflow_ros.simulation.message_source import create_environment_messages

    with GeneratedEnvironment(seed, settings, rig) as environment:
        expert, evaluator = ExpertPlanner(environment), MetricsEvaluator(environment)

        def generate_frames() -> Iterator[Frame]:
            while not evaluator.is_episode_over:
                yield environment.render_frame()
                trajectory = expert.compute_trajectory()
                environment.step(compute_control_command(trajectory, environment.state, environment.stamp_ns, settings))

        yield FrameSource(create_environment_messages(environment, sensors_only), generate_frames())
