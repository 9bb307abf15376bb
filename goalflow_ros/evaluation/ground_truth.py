"""Runs a generator behind the planner's routing, validation and selection, with the simulator's true objects."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.closed_loop import describe_plan
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import rotate_vectors, to_local_frame
from goalflow_ros.maps.local_map import LocalMap, crop_centerline
from goalflow_ros.planning.planner import Planner, PlannerComponents
from goalflow_ros.prediction.predictor import Predictor
from goalflow_ros.scene import Boxes, Obstacles, World
from goalflow_ros.simulation.environment import Environment
from goalflow_ros.world.builder import find_occluders
from goalflow_ros.world.ego_history import PAST_TIMES_S, EgoHistory

OBJECT_RANGE_M: Final = 100.0


class GroundTruthWorldBuilder:
    """Replaces perception. With `uses_true_futures`, it also replaces prediction."""

    session_id = 0

    def __init__(self, environment: Environment, uses_true_futures: bool, settings: Settings) -> None:
        self._environment, self._uses_true_futures, self._settings = environment, uses_true_futures, settings
        self._map, self._history, self._predictor = LocalMap(), EgoHistory(), Predictor()

    def update_settings(self, settings: Settings) -> None:
        self._settings = settings

    def update(self, frame: Frame) -> World:
        """Return the world at the environment's current step, in the axle frame of `frame`."""
        state, boxes = frame.state, self._environment.get_nearby_objects(OBJECT_RANGE_M)
        boxes = replace(
            boxes, pose=to_local_frame(boxes.pose, state), velocity=rotate_vectors(boxes.velocity, -state[HEADING])
        )
        self._history.append(frame.stamp_ns, state)
        past_states, lights = self._history.interpolate_past_states(), frame.lights
        return World(
            ego=to_local_frame(state, state),
            obstacles=self._get_true_futures(frame) if self._uses_true_futures else self._predict_objects(boxes, frame),
            road=None if frame.road is None else self._map.crop_road(frame.road, state),
            lights=lights and replace(lights, polygons=lights.polygons.to_local_frame(state)),
            centerline=None if frame.route is None else crop_centerline(frame.route, state),
            speed_limit=frame.speed_limit or self._settings.speed_limit,
            screens=find_occluders(boxes, np.zeros(0, int)),
            past_times=PAST_TIMES_S[: len(past_states)],
            past_states=past_states,
            vehicle=self._settings.vehicle,
        )

    def _predict_objects(self, boxes: Boxes, frame: Frame) -> Obstacles:
        environment, model = self._environment, self._settings.prediction.model
        return self._predictor.predict_objects(boxes, frame.state, environment.time, model, environment.lane_network)

    def _get_true_futures(self, frame: Frame) -> Obstacles:
        futures = self._environment.get_true_futures()
        poses, velocities = (
            to_local_frame(futures.pose, frame.state),
            rotate_vectors(futures.velocity, -frame.state[HEADING]),
        )
        is_near = (futures.valid & (np.hypot(poses[..., 0], poses[..., 1]) < OBJECT_RANGE_M)).any(axis=1)
        futures = replace(futures, pose=poses, velocity=velocities)
        return Obstacles(**{name: values[is_near] for name, values in vars(futures).items()})


class GroundTruthPlanner:
    """Renders no sensor, so `components.generator` must need neither images nor a point cloud."""

    def __init__(self, environment: Environment, components: PlannerComponents, uses_true_futures: bool) -> None:
        self._environment = environment
        self.source_counts: Counter[str] = Counter()
        self.plan_descriptions: list[str] = []
        create_world_builder = partial(GroundTruthWorldBuilder, environment, uses_true_futures)
        self._planner = Planner(environment.settings, replace(components, world_builder_factory=create_world_builder))

    def compute_trajectory(self) -> Trajectory:
        environment = self._environment
        frame = Frame(
            stamp_ns=environment.stamp_ns,
            state=environment.state,
            cameras={},
            points=np.zeros((0, 3), np.float32),
            lidar_origin=np.zeros(3),
            destination=environment.destination[:2],
            route=environment.route.xy,
            road=environment.road,
            lights=environment.get_red_lights(),
            lanes=environment.lane_network,
        )
        plan = self._planner.compute_plan(frame)
        self.source_counts[plan.source.value] += 1
        self.plan_descriptions.append(describe_plan(plan))
        return plan.trajectory
