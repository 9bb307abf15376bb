"""Closed-loop evaluation of one scenario with GoalFlow or a baseline planner."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from goalflow_ros.baselines.expert.planner import ExpertPlanner
from goalflow_ros.baselines.lattice.generator import LatticeGenerator
from goalflow_ros.baselines.pdm_closed_planner import compute_pdm_closed_trajectory
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.ablation import ablate_sensor, disable_validation
from goalflow_ros.evaluation.closed_loop import PlannerCrashError, SupervisedPlanner, run_closed_loop, summarize_episode
from goalflow_ros.evaluation.failure_animation import render_failure_animation
from goalflow_ros.evaluation.ground_truth import GroundTruthPlanner
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.evaluation.open_loop import compute_open_loop_scores
from goalflow_ros.evaluation.scenario_selection import ScenarioSpec
from goalflow_ros.evaluation.statistics import EpisodeRecord, format_episode_name
from goalflow_ros.planning.factory import create_components, load_components
from goalflow_ros.planning.planner import Planner
from goalflow_ros.simulation.datasets.ego_substitution import substitute_ego
from goalflow_ros.simulation.datasets.scenario_loader import RecordedScenario, load_scenario
from goalflow_ros.simulation.environment import Environment
from goalflow_ros.simulation.families.catalog import generate_script
from goalflow_ros.simulation.families.environment import ScriptedEnvironment
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.log_replay import LogReplayEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig

TrajectoryCallback = Callable[[], Trajectory | None]
MAP_ROUTE_LENGTH_RANGE_M: Final = (300.0, 400.0)


@dataclass(frozen=True)
class EvaluationConfig:
    settings: Settings
    planner: str = "goalflow"  # or `lattice`, or a key of BASELINE_FACTORIES
    objects: str = "perceived"  # for `lattice` also `true`, or `future` for the true objects with their true futures
    enforce_validation: bool = True
    sensors_only: bool = False
    ablated_sensor: str | None = None  # `cameras` or `lidar`; hidden from the model but not from the validator
    max_junction_count: int | None = None
    open_loop: bool = True  # also compute the open-loop scores of a recorded scenario
    renders_failures: bool = True

    def __post_init__(self) -> None:
        if self.objects != "perceived" and (self.planner != "lattice" or self.sensors_only or self.ablated_sensor):
            raise GoalflowError(
                f"--objects {self.objects} requires --planner lattice, without --sensors-only or --blank"
            )


def evaluate_scenario(scenario: ScenarioSpec, config: EvaluationConfig) -> EpisodeRecord:
    """Run `scenario` and return its metrics. The record of a failed episode includes a GIF, `animation`."""
    recording = load_scenario(scenario.file) if scenario.seed is None and scenario.file else None
    if recording and scenario.ego_track_index is not None:
        recording = substitute_ego(recording, scenario.ego_track_index)
    record: EpisodeRecord = {"scene": scenario.name, "seed": scenario.seed, "ego_track": scenario.ego_track_index}
    record["scenario_type"] = scenario.scenario_type
    try:
        with _create_environment(scenario, recording, config) as environment:
            record |= _evaluate_closed_loop(environment, config)
        if recording and config.open_loop:
            with LogReplayEnvironment(recording, config.settings, create_standard_rig(), replays_ego=True) as replay:
                evaluator, _ = _run_episode(replay, config)
                record["open_loop"] = compute_open_loop_scores(replay, evaluator.trajectories)
    except PlannerCrashError as error:
        raise GoalflowError(f"{format_episode_name(record)}: {error}") from error
    return record


def _create_environment(
    scenario: ScenarioSpec, recording: RecordedScenario | None, config: EvaluationConfig
) -> Environment:
    rig, is_human = create_standard_rig(), config.planner == "human"
    if recording:
        return LogReplayEnvironment(recording, config.settings, rig, replays_ego=is_human)
    assert scenario.seed is not None
    if is_human:
        raise GoalflowError("only recorded scenes have a human driver; pass --scenarios DIR, or --planner expert")
    if scenario.scenario_type:
        script = generate_script(scenario.scenario_type, scenario.seed, config.settings.vehicle)
        return ScriptedEnvironment(script, config.settings, rig, sensor_seed=scenario.seed)
    create_environment = partial(
        GeneratedEnvironment, scenario.seed, config.settings, rig, max_junction_count=config.max_junction_count
    )
    if scenario.file:
        return create_environment(opendrive=scenario.file, route_length_range_m=MAP_ROUTE_LENGTH_RANGE_M)
    return create_environment()


def _evaluate_closed_loop(environment: Environment, config: EvaluationConfig) -> EpisodeRecord:
    evaluator, planner = _run_episode(environment, config)
    record = summarize_episode(evaluator, planner.source_counts if planner else Counter())
    if config.renders_failures and not record["success"]:
        descriptions = planner.plan_descriptions if planner else []
        record["animation"] = render_failure_animation(evaluator, descriptions, record["first_fault"])
    return record


def _run_episode(
    environment: Environment, config: EvaluationConfig
) -> tuple[MetricsEvaluator, SupervisedPlanner | GroundTruthPlanner | None]:
    """Run `environment` to its end. The second result is None for a baseline, which runs without a supervisor."""
    evaluator = MetricsEvaluator(environment)
    create_baseline = BASELINE_FACTORIES.get(config.planner)
    compute_trajectory: TrajectoryCallback
    if create_baseline:
        planner, compute_trajectory = None, create_baseline(environment)
    else:
        planner = _create_planner(environment, config)
        compute_trajectory = planner.compute_trajectory
    for _ in run_closed_loop(evaluator, compute_trajectory):
        pass
    return evaluator, planner


def _create_planner(environment: Environment, config: EvaluationConfig) -> SupervisedPlanner | GroundTruthPlanner:
    settings = environment.settings
    if config.planner == "goalflow":
        settings, components = load_components(settings)
    else:
        components = create_components(LatticeGenerator(settings))
        if config.sensors_only:
            components = replace(components, lane_detector=load_components(settings)[1].lane_detector)
    if not config.enforce_validation:
        components = disable_validation(components)
    if config.ablated_sensor is not None:
        settings, components = ablate_sensor(settings, components, config.ablated_sensor)
    if config.objects == "perceived":
        return SupervisedPlanner(environment, Planner(settings, components), config.sensors_only)
    return GroundTruthPlanner(environment, components, uses_true_futures=config.objects == "future")


def _get_human_trajectory(environment: Environment) -> Trajectory:
    assert isinstance(environment, LogReplayEnvironment)
    return Trajectory(environment.stamp_ns, environment.recording.get_human_states(environment.step_count))


# The planners that read the simulator's ground truth, by the value of `--planner`.
BASELINE_FACTORIES: Final[dict[str, Callable[[Environment], TrajectoryCallback]]] = {
    "expert": lambda environment: ExpertPlanner(environment).compute_trajectory,
    "pdm-closed": lambda environment: partial(compute_pdm_closed_trajectory, environment),
    "human": lambda environment: partial(_get_human_trajectory, environment),
}
