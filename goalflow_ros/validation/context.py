"""The input of every validation rule: the world, a batch of rollouts and the geometry derived from them."""

from dataclasses import dataclass

from goalflow_ros.common.state import Floats, Integers
from goalflow_ros.config import Settings
from goalflow_ros.scene import World
from goalflow_ros.scoring.context import EvaluationContext
from goalflow_ros.validation.braking_maneuver import BrakingManeuvers, compute_braking_maneuvers
from goalflow_ros.validation.limits import ValidationLimits
from goalflow_ros.validation.object_motion import StaticObjects, classify_objects
from goalflow_ros.validation.speed_constraints import SpeedConstraints
from goalflow_ros.validation.swept_volume import SweptVolumes, compute_swept_volumes


@dataclass(frozen=True)
class ValidationContext:
    """Rules only read it. All geometry is in the world's frame, and all N rollouts start at `world.ego`."""

    world: World
    settings: Settings
    evaluation: EvaluationContext  # the rollouts, object boxes and map index, shared with the scorer
    reference: Floats  # (N, 41, 3) the poses that the rollouts track
    limits: ValidationLimits
    speed_constraints: SpeedConstraints
    swept_volumes: SweptVolumes
    braking_maneuvers: BrakingManeuvers
    static_objects: StaticObjects
    dynamic_indices: Integers  # into the obstacles


def create_validation_context(
    world: World,
    settings: Settings,
    evaluation: EvaluationContext,
    reference: Floats,
    limits: ValidationLimits,
    speed_constraints: SpeedConstraints,
) -> ValidationContext:
    volumes = compute_swept_volumes(evaluation.footprints)
    static_objects, dynamic_indices = classify_objects(evaluation.objects, volumes.boxes, limits)
    return ValidationContext(
        world=world,
        settings=settings,
        evaluation=evaluation,
        reference=reference,
        limits=limits,
        speed_constraints=speed_constraints,
        swept_volumes=volumes,
        braking_maneuvers=compute_braking_maneuvers(volumes, limits),
        static_objects=static_objects,
        dynamic_indices=dynamic_indices,
    )
