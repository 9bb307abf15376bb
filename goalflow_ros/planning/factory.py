"""Assembles a planner from its settings."""

from dataclasses import replace

from goalflow_ros.config import Settings
from goalflow_ros.planning.candidate_validator import CandidateValidator
from goalflow_ros.planning.constraints.providers import StopPointProvider
from goalflow_ros.planning.constraints.target_speed import TargetSpeedFilter
from goalflow_ros.planning.generator import TrajectoryGenerator
from goalflow_ros.planning.planner import Planner, PlannerComponents
from goalflow_ros.planning.scaled_generator import ScaledGenerator


def create_planner(settings: Settings, generator: TrajectoryGenerator | None = None) -> Planner:
    """Return a planner that takes its candidates from `generator`, or from the model that `settings` names."""
    if generator is None:
        return Planner(*load_components(settings))
    return Planner(settings, create_components(generator))


def create_components(generator: TrajectoryGenerator) -> PlannerComponents:
    """Return `generator` with the standard validator and constraint providers."""
    return PlannerComponents(generator, CandidateValidator(), (TargetSpeedFilter, StopPointProvider))


def load_components(settings: Settings) -> tuple[Settings, PlannerComponents]:
    """Load `settings.model`. Return `settings` with the defaults of its model card, and the components that run it."""
    # These load ONNX Runtime, which a planner with another generator does not need.
    from goalflow_ros.model.runtime import load_runtime
    from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator

    model = load_runtime(settings)
    settings = model.card.apply_settings(settings)
    generator = GoalFlowGenerator(model.frontend, settings, backend=model.backend)
    return settings, replace(
        create_components(generator if settings.scene_scale == 1 else ScaledGenerator(generator, settings.scene_scale)),
        lane_detector=generator.create_lane_detector(),
        shifts_path=model.card.architecture == "compact",
        trained_rig=model.card.rig,
        model_info={"model": settings.model, "device": generator.device, "precision": generator.settings.precision},
    )
