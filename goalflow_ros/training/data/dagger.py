"""Generation of training episodes: network inputs from simulated sensors, labeled by the expert.

Without a student the expert drives, with random control perturbations. With one, the student drives most of the time,
so that the data cover the states that its own errors lead to (DAgger).
"""

from bisect import bisect_right
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np

from goalflow_ros.baselines.expert.planner import ExpertPlan, ExpertPlanner, simulate_trajectory
from goalflow_ros.common.state import CANDIDATE_POSE_SLICE, SPEED, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import ControlCommand, compute_control_command
from goalflow_ros.frame import Frame
from goalflow_ros.model.backend import Arrays
from goalflow_ros.model.compact.features import PANORAMA_SIZE
from goalflow_ros.model.folder import load_model
from goalflow_ros.model.panorama import PanoramaStitcher
from goalflow_ros.perception.lidar.sensor_model import BLOCKAGE_TIMEOUT_S
from goalflow_ros.planning.constraints.destination import compute_navigation_target
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.scene import World
from goalflow_ros.simulation.environment import LEAD_IN_S
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import sample_random_rig
from goalflow_ros.training.data.dataset import create_sample, save_samples
from goalflow_ros.training.data.synthetic_agents import add_synthetic_agents
from goalflow_ros.world import SensorFault
from goalflow_ros.world.builder import WorldBuilder

PLAN_INTERVAL_STEPS: Final = 2
SAMPLE_INTERVAL_STEPS: Final = 4
PERTURBATION_INTERVAL_STEPS: Final = 20  # the perturbation and the driver are drawn at this interval
PERTURBATION_DURATION_STEPS: Final = 8
NO_PERTURBATION: Final = (0.0, 0.0)
MAX_ROUTE_DEVIATION_M: Final = 4.5  # ends the episode
MAX_STANDSTILL_SAMPLES: Final = 4  # consecutive; further ones would be duplicates
STUDENT_PROBABILITY: Final = 0.8
SYNTHETIC_SAMPLE_COUNT: Final = 2  # additional samples per frame, with synthetic agents
ROUTE_FREE_PROBABILITY: Final = 0.1  # per episode: the student gets a route and a map only where it needs them
ARRIVAL_PROBABILITY: Final = 0.5  # the other episodes end before the deceleration for the destination


def collect_episode(seed: int, data_directory: Path, settings: Settings, student_model: str | None) -> None:
    """Simulate the episode `seed` and write its samples to `get_episode_path(data_directory, seed)`."""
    rng = np.random.default_rng([seed, 2])
    speed_limit = settings.speed_limit if rng.random() < 0.5 else rng.uniform(6, 25)
    settings = settings.model_copy(update={"speed_limit": speed_limit})
    student = None if student_model is None else _create_student(student_model, settings)
    is_route_free = rng.random() < ROUTE_FREE_PROBABILITY
    queue_length = int(rng.integers(1, 4))  # a latency of up to 0.2 s
    has_arrival = rng.random() < ARRIVAL_PROBABILITY
    max_junction_count = 1 if rng.random() < 0.5 else None
    length_range_m = np.array([90.0, 220.0]) * max(speed_limit / 14, 0.7) + (0 if has_arrival else 50)

    with GeneratedEnvironment(
        seed,
        settings,
        sample_random_rig(rng),
        route_length_range_m=tuple(length_range_m),
        max_junction_count=max_junction_count,
        is_training_scenario=True,
    ) as environment:
        end_arc_length = environment.destination_arc + (5 if has_arrival or max_junction_count else -45)
        collector = _SampleCollector(environment, settings, student, is_route_free, rng)
        collector.run_episode(end_arc_length, queue_length)
    save_samples(get_episode_path(data_directory, seed), collector.samples)


def get_episode_path(data_directory: Path, seed: int) -> Path:
    return data_directory / f"episode_{seed}.npz"


class _SampleCollector:
    def __init__(
        self,
        environment: GeneratedEnvironment,
        settings: Settings,
        student: GoalFlowGenerator | None,
        is_route_free: bool,
        rng: np.random.Generator,
    ) -> None:
        self.samples: list[Arrays] = []
        self._sample_times_s: list[float] = []
        self._standstill_sample_count = 0
        self._environment, self._settings, self._rng = environment, settings, rng
        self._student, self._is_route_free = student, is_route_free
        self._expert = ExpertPlanner(environment)
        self._world_builder, self._stitcher = WorldBuilder(settings), PanoramaStitcher(*PANORAMA_SIZE)

    def run_episode(self, end_arc_length: float, queue_length: int) -> None:
        """Drive up to `end_arc_length`. The controller tracks the oldest of the last `queue_length` trajectories."""
        environment, rng = self._environment, self._rng
        trajectories: deque[Trajectory] = deque(maxlen=queue_length)
        while not self._is_finished(end_arc_length):
            phase = environment.step_count % PERTURBATION_INTERVAL_STEPS
            if phase == 0:
                perturbation = _sample_perturbation(rng, float(environment.state[SPEED]))
                student = self._student if rng.random() < STUDENT_PROBABILITY else None
            if environment.step_count % PLAN_INTERVAL_STEPS == 0:
                try:
                    trajectory = simulate_trajectory(self._compute_poses(student), environment)
                except SensorFault:  # for example, a truck directly ahead blocks the LiDAR
                    # The fault is raised after a timeout, during which the cloud did not support the labels.
                    del self.samples[bisect_right(self._sample_times_s, environment.time - BLOCKAGE_TIMEOUT_S) :]
                    return
            trajectories.append(trajectory)
            command = compute_control_command(trajectories[0], environment.state, environment.stamp_ns, self._settings)
            is_perturbed = student is None and phase < PERTURBATION_DURATION_STEPS
            steering, acceleration = perturbation if is_perturbed else NO_PERTURBATION
            environment.step(
                ControlCommand(command.steering + steering, command.acceleration + acceleration, command.speed)
            )

    def _compute_poses(self, student: GoalFlowGenerator | None) -> Floats:
        """Run one cycle, record its samples if they are due, and return the poses (8, 3) of `student` or the expert."""
        is_sampled = self._environment.step_count % SAMPLE_INTERVAL_STEPS == 0
        frame = self._environment.render_frame(with_cameras=is_sampled)
        world, expert_plan = self._world_builder.update(frame), self._expert.compute_plan()
        needs_route = _needs_route(self._environment)
        if is_sampled:
            self._cameras = frame.cameras
            self._record_samples(frame, world, expert_plan, needs_route)
        if student is None:
            return expert_plan.compute_poses()[CANDIDATE_POSE_SLICE]
        frame = replace(frame, cameras=self._cameras)
        if self._is_route_free and not needs_route:
            frame, world = replace(frame, route=None), replace(world, centerline=None, road=None)
        return student.generate_candidates(frame, world, compute_navigation_target(frame, self._settings)).candidates[0]

    def _record_samples(self, frame: Frame, world: World, expert_plan: ExpertPlan, needs_route: bool) -> None:
        environment, rng = self._environment, self._rng
        is_standstill = expert_plan.arcs[-1] - expert_plan.arcs[0] < 0.5
        self._standstill_sample_count = self._standstill_sample_count + 1 if is_standstill else 0
        if self._standstill_sample_count > MAX_STANDSTILL_SAMPLES or environment.time <= LEAD_IN_S:
            return
        panorama = self._stitcher(frame.cameras)
        variants = [(frame, world, expert_plan)]
        for _ in range(SYNTHETIC_SAMPLE_COUNT):
            variants.append(add_synthetic_agents(environment, self._expert, frame, world, rng))
        for variant_frame, variant_world, variant_plan in variants:
            self.samples.append(
                create_sample(variant_frame, variant_world, panorama, variant_plan, needs_route, self._settings, rng)
            )
            self._sample_times_s.append(environment.time)

    def _is_finished(self, end_arc_length: float) -> bool:
        environment = self._environment
        has_arrived = self._standstill_sample_count > 2 and environment.ego_arc > environment.destination_arc - 2
        return environment.time > 2 * LEAD_IN_S and bool(
            environment.ego_arc > end_arc_length
            or has_arrived
            or self._standstill_sample_count > 30
            or environment.is_done
            or environment.route_deviation > MAX_ROUTE_DEVIATION_M
            or len(environment.find_contacts().id)
        )


def _create_student(name_or_path: str, settings: Settings) -> GoalFlowGenerator:
    model = load_model(name_or_path)
    overrides = {"anchor_size": 1, "infer_steps": 1, "fusion": "none", "device": "cpu"}
    return GoalFlowGenerator(model.network, model.card.apply_settings(settings).model_copy(update=overrides))


def _sample_perturbation(rng: np.random.Generator, speed: float) -> tuple[float, float]:
    """Return offsets of the steering angle in rad and of the acceleration in m/s^2."""
    if rng.random() < 0.55:
        return NO_PERTURBATION
    return rng.normal(0, 0.07 / (1 + speed**2 / 25)), rng.normal(0.4, 1.4)


def _needs_route(environment: GeneratedEnvironment) -> bool:
    """Return whether a junction or a lane change is near that cannot be inferred from the destination."""
    ego_arc, destination_arc = environment.ego_arc, environment.destination_arc
    junction_arcs = environment.junction_arcs
    junction_arcs = junction_arcs[(junction_arcs > ego_arc - 20) & (junction_arcs < destination_arc)]
    start_arcs, end_arcs = environment.lane_change_arcs.T
    lookahead_arc = ego_arc + 10 + 4 * environment.state[SPEED]
    is_change_near = (start_arcs < lookahead_arc) & (end_arcs > ego_arc) & (start_arcs < destination_arc - 85)
    return bool((len(junction_arcs) > 1 and junction_arcs[0] < ego_arc + 60) or is_change_near.any())
