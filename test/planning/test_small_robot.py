"""The planner with config/nav2.yaml: the scaled generator and tracker, and costmap obstacles in the validator."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mobile_base import MobileBase, build_costmap
from small_robot_course import PARAMETER_FILE, drive_course

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_SIZE, STATE_TIMES_S, STEP_S
from goalflow_ros.config.loading import load_settings
from goalflow_ros.control.scaled_tracker import simulate_scaled_tracking
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.drivable_area import DrivableAreaDecoder
from goalflow_ros.planning.candidate_validator import CandidateValidator
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.planning.generator import POSE_TIMES_S, Alternatives, CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.scaled_generator import ScaledGenerator
from goalflow_ros.scene import Boxes, Obstacles, World

SETTINGS = load_settings(PARAMETER_FILE, [], {})
STRAIGHT_CANDIDATE = np.c_[POSE_TIMES_S, np.zeros((len(POSE_TIMES_S), 2))]  # at 1 m/s


class RecordingGenerator(TrajectoryGenerator):
    """Records its inputs, and drives straight at the world's ego speed."""

    def generate_candidates(self, frame, world, navigation_target):
        self.world, self.navigation_target = world, navigation_target
        return CandidateSet(STRAIGHT_CANDIDATE[None] * world.ego[SPEED])

    def generate_alternatives(self, candidate_set):
        return Alternatives(candidate_set.goal_point[None], candidate_set.candidates[None])


def test_scaled_generator_enlarges_inputs_and_restores_outputs():
    robot, inner_generator = MobileBase(SETTINGS.vehicle, [[3.0, 2.0, 4.0, 3.0]]), RecordingGenerator()
    robot.state[SPEED] = 1.0
    route, generator = np.array([[0.0, 0.0], [20.0, 0.0]]), ScaledGenerator(inner_generator, 4.0)
    frame = replace(robot.create_frame(), destination=route[-1], route=route)
    debug_info = create_planner(SETTINGS, generator).compute_plan(frame).debug_info
    world, scaled_world = debug_info.world, inner_generator.world

    assert (scaled_world.ego[SPEED], scaled_world.speed_limit, scaled_world.vehicle.width) == (4.0, 6.0, 2.4)
    assert inner_generator.navigation_target.remaining_distance == pytest.approx(80.0)
    assert len(world.obstacles.id)
    np.testing.assert_allclose(scaled_world.obstacles.pose, world.obstacles.pose * [4, 4, 1])
    np.testing.assert_allclose(scaled_world.cloud, world.cloud * [4, 4, 1])
    candidate_set = generator.generate_candidates(frame, world, debug_info.navigation_target)
    np.testing.assert_allclose(candidate_set.candidates[0], STRAIGHT_CANDIDATE)
    np.testing.assert_allclose(generator.generate_alternatives(candidate_set).candidates[0, 0], STRAIGHT_CANDIDATE)


def test_scaled_tracker_follows_tight_turn_within_true_limits():
    radius_m, ego = 1.5, np.zeros(STATE_SIZE)
    angles = STATE_TIMES_S * 1.0 / radius_m
    reference = np.c_[radius_m * np.sin(angles), radius_m * (1 - np.cos(angles)), angles][None]
    (states,) = simulate_scaled_tracking(reference, ego, SETTINGS)
    (unscaled_states,) = simulate_scaled_tracking(reference, ego, SETTINGS.model_copy(update={"scene_scale": 1.0}))
    error_m, unscaled_error_m = (
        np.abs(np.hypot(rollout[:, 0], rollout[:, 1] - radius_m) - radius_m).max()
        for rollout in (states, unscaled_states)
    )
    assert error_m < 0.1 < unscaled_error_m
    np.testing.assert_allclose(states[:, SPEED], unscaled_states[:, SPEED], atol=1e-9)
    assert states[:, ACCELERATION].max() <= SETTINGS.vehicle.max_acceleration
    step_lengths = np.hypot(*np.diff(states[:, :2], axis=0).T)
    np.testing.assert_allclose(step_lengths, STEP_S * (states[1:, SPEED] + states[:-1, SPEED]) / 2, atol=1e-6)


def test_robot_follows_replanned_path_around_corner_in_rolling_costmap():
    result = drive_course(create_planner(SETTINGS), radius_m=2.0, width_m=3.0)
    assert result.has_arrived, result
    assert result.max_deviation_m < 0.4 and result.min_clearance_m > 0.5
    assert result.max_speed_mps <= SETTINGS.vehicle.max_speed


def is_straight_candidate_valid(costs, resolution_m, heading):
    """The grid is 8 m wide, and the candidate passes its center, in the direction `heading`, after 2 s."""
    origin = to_parent_frame(np.array([-4.0, -4.0, 0.0]), np.array([2.0, 0.0, -heading]))
    grid = build_costmap(0, costs, origin, resolution_m=resolution_m).to_message()
    road = DrivableAreaDecoder(SETTINGS.inputs).read_grid(grid, 0).get_road(np.zeros(3), np.zeros(3))
    ego, no_boxes = np.zeros(STATE_SIZE), Boxes(*np.zeros((2, 0), int), *np.zeros((2, 0, 3)), np.zeros((0, 2)))
    ego[SPEED] = 1.0
    world = World(ego, Obstacles.forecast(no_boxes), road, vehicle=SETTINGS.vehicle)
    return CandidateValidator().validate_candidates(STRAIGHT_CANDIDATE[None], world, SETTINGS, None).safe[0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from([0.025, 0.05, 0.1, 0.2]), st.sampled_from(["cell", "row", "diagonal"]), st.floats(-3.2, 3.2))
def test_lethal_cells_block_at_any_thickness_and_inflation_does_not(resolution_m, shape, heading):
    size = round(8 / resolution_m)
    costs, indices = np.full((size, size), 99, np.uint8), np.arange(size // 2 - size // 8, size // 2 + size // 8)
    assert is_straight_candidate_valid(costs, resolution_m, heading)
    costs[{"cell": (size // 2, size // 2), "row": (size // 2, indices), "diagonal": (indices, indices)}[shape]] = 100
    assert not is_straight_candidate_valid(costs, resolution_m, heading)
