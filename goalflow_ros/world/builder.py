"""Composes perception, prediction and the local map into the `World` that trajectories are validated against."""

from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, Bools, Floats, Integers
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import rotate_vectors, to_local_frame
from goalflow_ros.maps.local_map import LocalMap, crop_centerline
from goalflow_ros.perception.pipeline import PerceptionPipeline
from goalflow_ros.perception.visibility import VisibilityMonitor
from goalflow_ros.prediction.predictor import Predictor, merge_supplied_paths
from goalflow_ros.scene import Boxes, World
from goalflow_ros.world.ego_history import PAST_TIMES_S, EgoHistory
from goalflow_ros.world.passing_speed import compute_passing_speed

MIN_OCCLUDER_LENGTH_M, MIN_OCCLUDER_HEIGHT_M = 1.5, 1.2
LENGTH_ERROR_PER_M: Final = 0.02  # by which a distant box may be longer than its object


class WorldBuilder:
    """Accumulates state over consecutive frames, and resets itself when the time or the pose jumps.

    `limits_passing_speed` lowers the world's speed limit ahead of a person near the route, so that retiming satisfies
    the rule `passing_clearance`. It is of no use to a caller that does not retime.
    """

    def __init__(self, settings: Settings, limits_passing_speed: bool = True) -> None:
        self._settings, self._limits_passing_speed = settings, limits_passing_speed
        self.session_id = 0  # incremented by every reset
        self.reset()

    def update_settings(self, settings: Settings) -> None:
        """Apply `settings`. A change under `vehicle` or `world`, other than `world.show_grid`, resets the builder."""
        previous_settings, self._settings = self._settings, settings
        world = previous_settings.world.model_copy(update={"show_grid": settings.world.show_grid})
        if (previous_settings.vehicle, world) != (settings.vehicle, settings.world):
            self.reset()
        self.perception.settings = self._visibility.settings = settings

    def reset(self) -> None:
        """Discard the tracks, the grid and the ego history."""
        self.session_id += 1
        self.perception = PerceptionPipeline(self._settings)
        self._visibility = VisibilityMonitor(self._settings)
        self._predictor = Predictor()
        self._map = LocalMap()
        self._history = EgoHistory()
        self._start_ns = 0

    def update(self, frame: Frame) -> World:
        """Return the world in the frame's axle frame. Raises SensorFault if the cloud is unusable."""
        state = np.array(frame.state, dtype=np.float64)
        if not self._history.is_continuous(frame.stamp_ns, state):
            self.reset()
            self._start_ns = frame.stamp_ns
        self._history.append(frame.stamp_ns, state)
        time = (frame.stamp_ns - self._start_ns) * 1e-9
        perception = self.perception.update(frame, time)
        boxes = _merge_objects(perception.boxes, frame.objects, state)
        sensor_range, visibility_limit, warning = self._visibility.update(perception, time)
        route = None if frame.route is None else crop_centerline(frame.route, state)
        person_sized_ids = -1 - perception.person_sized_ids
        persons = boxes.select(_is_member(boxes.id, person_sized_ids) & self._limits_passing_speed)
        passing_limit = compute_passing_speed(persons, route, float(state[SPEED]), self._settings.vehicle)
        past_states, lights = self._history.interpolate_past_states(), frame.lights
        predicted = self._predictor.predict_objects(boxes, state, time, self._settings.prediction.model, frame.lanes)
        return World(
            ego=to_local_frame(state, state),
            obstacles=merge_supplied_paths(predicted, frame.predictions, state),
            road=None if frame.road is None else self._map.crop_road(frame.road, state),
            lights=lights and replace(lights, polygons=lights.polygons.to_local_frame(state)),
            centerline=route,
            speed_limit=min(frame.speed_limit or self._settings.speed_limit, visibility_limit, passing_limit),
            sight=sensor_range,
            screens=find_occluders(boxes, -1 - perception.provisional_ids),
            past_times=PAST_TIMES_S[: len(past_states)],
            past_states=past_states,
            cloud=perception.cloud,
            vehicle=self._settings.vehicle,
            grid=perception.grid,
            person_sized_ids=person_sized_ids,
            sensor_warning=warning,
        )


def find_occluders(boxes: Boxes, excluded_ids: Integers) -> Boxes:
    """Return the static `boxes` (axle frame) that are large enough to occlude a pedestrian."""
    lengths = boxes.size[:, :2].max(axis=1) - LENGTH_ERROR_PER_M * np.hypot(*boxes.pose[:, :2].T)
    is_large = (lengths > MIN_OCCLUDER_LENGTH_M) & (boxes.size[:, 2] > MIN_OCCLUDER_HEIGHT_M)
    return boxes.select(is_large & ~boxes.velocity.any(axis=1) & ~_is_member(boxes.id, excluded_ids))


def _is_member(ids: Integers, members: Integers) -> Bools:
    """Like `np.isin`, whose overhead dominates for a few `members`."""
    return np.asarray(np.any(ids[:, None] == members, axis=1))


def _merge_objects(detected: Boxes, supplied: Boxes | None, pose: Floats) -> Boxes:
    """Return both lists in the axle frame at `pose`. Supplied objects keep their ids; detected ids become negative."""
    boxes = Boxes.concatenate(replace(detected, id=-1 - detected.id), *([] if supplied is None else [supplied]))
    velocities = rotate_vectors(boxes.velocity, -pose[HEADING])
    return replace(boxes, pose=to_local_frame(boxes.pose, pose), velocity=velocities)
