"""Presents a small vehicle's scene to a generator at the size of a car, for which the networks were trained."""

from dataclasses import replace

from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.generator import Alternatives, CandidateSet, TrajectoryGenerator
from goalflow_ros.scene import World
from goalflow_ros.vehicle.scaling import scale_positions, scale_states, scale_vehicle


class ScaledGenerator(TrajectoryGenerator):
    """Returns the candidates at their true size, so that validation never sees the scale.

    `generator` must take its geometry from the world: the frame, with its raw sensor data, is not scaled.
    """

    def __init__(self, generator: TrajectoryGenerator, scale: float) -> None:
        self._generator, self._scale = generator, scale

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        scale = self._scale
        scaled = self._generator.generate_candidates(
            frame, _scale_world(world, scale), _scale_navigation_target(navigation_target, scale)
        )
        return CandidateSet(
            candidates=scale_positions(scaled.candidates, 1 / scale),
            costs=scaled.costs,
            goal_point=scaled.goal_point / scale,
            shadow=None if scaled.shadow is None else scale_positions(scaled.shadow, 1 / scale),
            encoding=scaled,
            vocabulary=scaled.vocabulary / scale,
            goal_scores=scaled.goal_scores,
            features=scaled.features,
            debug_images=scaled.debug_images,
        )

    def generate_alternatives(self, candidate_set: CandidateSet) -> Alternatives:
        scaled = self._generator.generate_alternatives(candidate_set.encoding)
        return Alternatives(scaled.goal_points / self._scale, scale_positions(scaled.candidates, 1 / self._scale))

    def update_settings(self, settings: Settings) -> None:
        self._generator.update_settings(settings)


def _scale_world(world: World, scale: float) -> World:
    """Return the fields of `world` that the networks read. Heights keep their size, which classifies them."""
    obstacles, road, vehicle = world.obstacles, world.road, world.vehicle
    limit = world.speed_limit  # already raised to the networks' minimum, which may exceed `vehicle.max_speed`
    return World(
        ego=scale_states(world.ego, scale),
        obstacles=replace(
            obstacles,
            size=obstacles.size * scale,
            pose=scale_positions(obstacles.pose, scale),
            velocity=obstacles.velocity * scale,
        ),
        road=road and replace(road, polygons=replace(road.polygons, xy=road.polygons.xy * scale)),
        centerline=None if world.centerline is None else scale_positions(world.centerline, scale),
        speed_limit=limit and max(limit, min(limit, vehicle.max_speed) * scale),
        cloud=None if world.cloud is None else scale_positions(world.cloud, scale),
        vehicle=scale_vehicle(vehicle, scale),
    )


def _scale_navigation_target(target: NavigationTarget, scale: float) -> NavigationTarget:
    lengths = {name: value * scale for name, value in vars(target).items() if name != "command"}
    return NavigationTarget(target.command, **lengths)
