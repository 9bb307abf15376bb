"""Planner components for ablation studies: a validator that accepts everything, and a model without one sensor."""

from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import Bools, Floats
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import allow_full_braking
from goalflow_ros.frame import Frame
from goalflow_ros.model.lanes.detector import DetectedLane
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.candidate_validator import CandidateValidator
from goalflow_ros.planning.generator import Alternatives, CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.planner import PlannerComponents
from goalflow_ros.planning.routing.lane_route import LaneSource
from goalflow_ros.safety.check import ValidationResult
from goalflow_ros.scene import Obstacles, World
from goalflow_ros.scoring.pdm_scorer import PreviousRollout
from goalflow_ros.validation.violations import Violation

DISABLED_PASSING_SPEED_MPS: Final = 40.0  # the value of `goal.passing_speed` that disables the occlusion speed limit


class PermissiveValidator(CandidateValidator):
    """Accepts every candidate and applies none of the world's speed constraints. Violations are still reported."""

    def validate_candidates(
        self, candidates: Floats, world: World, settings: Settings, previous_rollout: PreviousRollout | None
    ) -> ValidationResult:
        world = replace(world, speed_limit=None, sight=None, screens=None, stop_distance=None)
        return super().validate_candidates(candidates, world, allow_full_braking(settings), previous_rollout)

    def get_accepted_mask(self, result: ValidationResult) -> Bools:
        return np.ones_like(result.safe)

    def find_adjacent_contact(self, result: ValidationResult, index: int) -> Violation | None:
        return None


class AblatedGenerator(TrajectoryGenerator):
    """Removes `sensor`, which is `cameras` or `lidar`, from the inputs of `generator`."""

    def __init__(self, generator: TrajectoryGenerator, sensor: str) -> None:
        self._generator, self._sensor = generator, sensor

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        if self._sensor == "lidar":
            no_obstacles = Obstacles(**{name: values[:0] for name, values in vars(world.obstacles).items()})
            world = replace(world, cloud=frame.points[:0], obstacles=no_obstacles)
        return self._generator.generate_candidates(_remove_sensor(frame, self._sensor), world, navigation_target)

    def generate_alternatives(self, candidate_set: CandidateSet) -> Alternatives:
        return self._generator.generate_alternatives(candidate_set)

    def update_settings(self, settings: Settings) -> None:
        self._generator.update_settings(settings)


class AblatedLaneDetector:
    """Removes `sensor`, which is `cameras` or `lidar`, from the inputs of `lane_detector`."""

    def __init__(self, lane_detector: LaneSource, sensor: str) -> None:
        self._lane_detector, self._sensor = lane_detector, sensor

    def detect_lane(self, frame: Frame, cloud: Floats, traffic_side: str) -> DetectedLane:
        cloud = cloud[:0] if self._sensor == "lidar" else cloud
        return self._lane_detector.detect_lane(_remove_sensor(frame, self._sensor), cloud, traffic_side)

    def reset(self) -> None:
        self._lane_detector.reset()


def disable_validation(components: PlannerComponents) -> PlannerComponents:
    return replace(components, validator=PermissiveValidator())


def ablate_sensor(
    settings: Settings, components: PlannerComponents, ablated_sensor: str
) -> tuple[Settings, PlannerComponents]:
    """Hide `ablated_sensor` from the generator and the lane detector, but not from the validator."""
    lane_detector = components.lane_detector and AblatedLaneDetector(components.lane_detector, ablated_sensor)
    generator = AblatedGenerator(components.generator, ablated_sensor)
    if ablated_sensor == "lidar":  # the occlusion speed limit would reveal static obstacles to the model
        goal_settings = settings.goal.model_copy(update={"passing_speed": DISABLED_PASSING_SPEED_MPS})
        settings = settings.model_copy(update={"goal": goal_settings})
    return settings, replace(components, generator=generator, lane_detector=lane_detector)


def _remove_sensor(frame: Frame, sensor: str) -> Frame:
    """Return `frame` with an empty cloud or with black images."""
    if sensor == "lidar":
        return replace(frame, points=frame.points[:0])
    cameras = {name: replace(camera, image=np.zeros_like(camera.image)) for name, camera in frame.cameras.items()}
    return replace(frame, cameras=cameras)
