"""Generation of the lane network's samples: BEVs along one route, labeled with the route's centerline."""

from pathlib import Path
from typing import Final

import numpy as np
import shapely

from goalflow_ros.baselines.curve_speed import compute_curve_speed_profile
from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_SIZE, Bools, Floats
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.model.backend import Arrays
from goalflow_ros.model.lanes.bev_accumulator import BevAccumulator
from goalflow_ros.model.lanes.features import POINT_SPACING_M
from goalflow_ros.perception.lidar.ground_estimation import estimate_ground
from goalflow_ros.perception.lidar.preprocessing import SensorFault, crop_point_cloud
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import sample_random_rig
from goalflow_ros.training.data.dataset import save_samples

TIME_STEP_S: Final = 0.25
SPEED_RANGE_MPS: Final = (7.0, 14.0)
IMAGE_WIDTHS: Final = (64, 64, 64, 64, 96, 96, 128, 192)
SAMPLE_INTERVAL_FRAMES: Final = 3
SINGLE_FRAME_PROBABILITY: Final = 0.1  # that a sample has no accumulated history, as at startup
LANE_ARC_LENGTHS_M: Final = POINT_SPACING_M * np.arange(-4, 130)  # from the ego's projection
MAX_SPEED_MPS: Final = 25.0


def collect_lane_samples(seed: int, data_directory: Path, settings: Settings) -> None:
    """Move the ego vehicle along the route with a sinusoidal lateral offset, without a planner or a controller."""
    rng = np.random.default_rng([seed, 3])
    rig, accumulator, samples = sample_random_rig(rng, int(rng.choice(IMAGE_WIDTHS))), BevAccumulator(), []
    with GeneratedEnvironment(
        seed, settings, rig, route_length_range_m=(170.0, 260.0), time_step_s=TIME_STEP_S, is_training_scenario=True
    ) as environment:
        speed, (amplitude, length_scale) = rng.uniform(*SPEED_RANGE_MPS), rng.uniform([0.0, 8.0], [0.9, 25.0])
        end_arc_length = environment.destination_arc if not environment.town.is_highway else environment.start_arc + 100
        labeler = _LaneLabeler(environment)
        for index, arc_length in enumerate(np.arange(environment.start_arc, end_arc_length, speed * TIME_STEP_S)):
            state = np.zeros(STATE_SIZE)
            offset_pose = np.array(
                [
                    0.0,
                    amplitude * np.sin(arc_length / length_scale),
                    amplitude * np.cos(arc_length / length_scale) / length_scale,
                ]
            )
            state[:3] = to_parent_frame(offset_pose, environment.route.interpolate_poses(arc_length))
            state[SPEED], state[ACCELERATION] = speed, rng.normal(0, 1.0)  # varies the body pitch
            environment.step_to_state(state)
            environment.dynamic_objects = environment.dynamic_objects.select(
                ~np.isin(environment.dynamic_objects.id, environment.find_contacts().id)
            )
            frame, is_sampled = environment.render_frame(), index % SAMPLE_INTERVAL_FRAMES == 0
            try:
                cloud = estimate_ground(crop_point_cloud(frame.points, frame.lidar_origin, settings).points).cloud
            except SensorFault:
                continue
            if is_sampled and rng.random() < SINGLE_FRAME_PROBABILITY:
                samples.append(
                    labeler.compute_labels(arc_length, state) | {"view": BevAccumulator().add_frame(frame, cloud)}
                )
                is_sampled = False
            bev = accumulator.add_frame(frame, cloud)
            if is_sampled:
                samples.append(labeler.compute_labels(arc_length, state) | {"view": bev})
    save_samples(get_lane_sample_path(data_directory, seed), samples)


def get_lane_sample_path(data_directory: Path, seed: int) -> Path:
    return data_directory / f"survey_{seed}.npz"


class _LaneLabeler:
    """Computes the labels that `LaneDataset` describes."""

    def __init__(self, environment: GeneratedEnvironment) -> None:
        self._environment, self._route = environment, environment.route.smooth_segment(0.0, environment.route.length)
        self._speeds = compute_curve_speed_profile(self._route, MAX_SPEED_MPS)
        self._has_neighbors = _find_neighbor_lanes(environment, self._route.xy)

    def compute_labels(self, arc_length: float, state: Floats) -> Arrays:
        environment, town = self._environment, self._environment.town
        arc_lengths = (
            self._route.project_point(environment.route.interpolate_poses(arc_length), state[2]) + LANE_ARC_LENGTHS_M
        )
        nearest_indices = np.searchsorted(self._route.arc_lengths, arc_lengths).clip(max=len(self._speeds) - 1)
        is_in_lane_change = (arc_lengths[:, None] > environment.lane_change_arcs[:, 0]) & (
            arc_lengths[:, None] < environment.lane_change_arcs[:, 1]
        )
        return {
            "lane": to_local_frame(self._route.interpolate_poses(arc_lengths), state).astype(np.float32),
            "known": ~is_in_lane_change.any(axis=1) & (arc_lengths > 0) & (arc_lengths < self._route.length),
            "junctions": np.searchsorted(environment.junction_arcs, arc_lengths).astype(np.int8),
            "speeds": self._speeds[nearest_indices].astype(np.float32),
            "neighbours": self._has_neighbors[nearest_indices],
            "side": np.array(0.0 if town.is_highway else 1.0 if town.is_left_hand_traffic else -1.0, np.float32),
        }


def _find_neighbor_lanes(environment: GeneratedEnvironment, points: Floats) -> Bools:
    """Return (K, 2) whether a lane of the same direction is on the right and on the left of `points` (K, 2).

    A point in a junction has the values of the entry lane.
    """
    town = environment.town
    centerline_tree = shapely.STRtree([shapely.LineString(lane.getShape()) for lane in town.lanes])
    (_, nearest_indices), distances = centerline_tree.query_nearest(
        shapely.points(points), return_distance=True, all_matches=False
    )
    last_lane_indices = np.maximum.accumulate(np.where(distances < 0.3, np.arange(len(points)), 0))
    lanes = [town.lanes[index] for index in nearest_indices[last_lane_indices]]
    has_outer_and_inner = np.array([(lane.getIndex() > 0, lane is not lane.getEdge().getLanes()[-1]) for lane in lanes])
    return has_outer_and_inner[:, ::-1] if town.is_left_hand_traffic else has_outer_and_inner
