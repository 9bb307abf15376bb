"""M1 and M0 in the GoalFlow generator, with a toy network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.flow_inputs import create_time_grid
from goalflow_ros.model.flow_matching import decode_poses, encode_poses, integrate_flow
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator

DISTANT_TARGET = NavigationTarget(DrivingCommand.STRAIGHT, np.array([500.0, 0.0]), 500.0, np.inf, np.array([7.0, -1.0]))


def create_generator(network, **settings):
    return GoalFlowGenerator(network, ModelSettings(**{"device": "cpu", "topk": 1, **settings}))


@given(st.floats(-90, 90), st.floats(-40, 40), st.floats(-3.1, 3.1), st.sampled_from([3, 30]))
def test_decode_poses_inverts_encode_poses(x, y, heading, width):
    pose = torch.tensor([x, y, heading])
    state = encode_poses(pose, width)
    torch.testing.assert_close(decode_poses(state), pose, atol=1e-4, rtol=0)
    radii = state.view(-1, 3)[:, :2].norm(dim=-1)
    torch.testing.assert_close(radii, radii[:1].expand(width // 3))


@given(st.integers(1, 100), st.floats(0.1, 100))
def test_integrate_flow_covers_unit_interval(step_count, alpha):
    times = torch.from_numpy(create_time_grid(step_count, alpha))
    assert (times.diff() > 0).all()
    assert integrate_flow(lambda state, time: torch.ones(1), torch.zeros(1), times).item() == pytest.approx(1, abs=1e-5)


def test_candidates_end_at_best_goal_and_shadow_ignores_it(toy_network):
    candidate_set = create_generator(toy_network).generate_candidates(None, None, DISTANT_TARGET)
    np.testing.assert_array_equal(candidate_set.goal_point, [20, 0])
    assert candidate_set.candidates.shape == (128, 8, 3)
    assert np.abs(candidate_set.candidates[:, -1, :2] - [20, 0]).max() < 0.01
    np.testing.assert_allclose(candidate_set.shadow[-1, :2], [16, 1], atol=0.01)
    assert candidate_set.extras == {"flags": 3}


@pytest.mark.parametrize(("max_goal_distance", "expected_goal"), [(20.1, [20, 0]), (20.0, [7, -1]), (0.0, [7, -1])])
def test_distant_goal_point_is_replaced_by_braking_goal_point(toy_network, max_goal_distance, expected_goal):
    candidate_set = create_generator(toy_network).generate_candidates(
        None, None, replace(DISTANT_TARGET, max_goal_distance=max_goal_distance)
    )
    np.testing.assert_array_equal(candidate_set.goal_point, expected_goal)
    np.testing.assert_allclose(candidate_set.candidates[0, -1, :2], expected_goal, atol=0.01)


def test_noise_depends_only_on_seed(toy_network):
    generator = create_generator(toy_network, infer_steps=1)
    first = generator.generate_candidates(None, None, DISTANT_TARGET)
    generator.generate_candidates(None, None, replace(DISTANT_TARGET, max_goal_distance=0.0))
    np.testing.assert_array_equal(
        generator.generate_candidates(None, None, DISTANT_TARGET).candidates, first.candidates
    )
    reseeded = create_generator(toy_network, infer_steps=1, seed=1).generate_candidates(None, None, DISTANT_TARGET)
    assert (reseeded.costs != first.costs).any()


@pytest.mark.parametrize(
    "changes",
    [
        {"theta": 0.0, "ep_point_weight": 100.0},
        {"alpha": 1.0},
        {"test_scale": 0.5},
        {"seed": 3},
        {"ep_score_weight": 0.0},
    ],
)
def test_update_settings_equals_new_generator(toy_network, changes):
    generator = create_generator(toy_network, infer_steps=2)
    original = generator.generate_candidates(None, None, DISTANT_TARGET)
    generator.update_settings(generator.settings.model_copy(update=changes))
    updated = generator.generate_candidates(None, None, DISTANT_TARGET)
    expected = create_generator(toy_network, infer_steps=2, **changes).generate_candidates(None, None, DISTANT_TARGET)
    np.testing.assert_array_equal(updated.candidates, expected.candidates)
    np.testing.assert_array_equal(updated.costs, expected.costs)
    assert (updated.costs != original.costs).any()


def test_mean_is_only_candidate_without_use_nearest_and_fusion(toy_network):
    candidate_set = create_generator(toy_network, use_nearest=False, fusion="none").generate_candidates(
        None, None, DISTANT_TARGET
    )
    assert (candidate_set.candidates.shape, candidate_set.costs.tolist(), candidate_set.shadow) == (
        (1, 8, 3),
        [0],
        None,
    )


def test_alternatives_are_distinct_within_range_and_sorted_by_score(toy_network):
    generator = create_generator(toy_network)
    candidate_set = generator.generate_candidates(None, None, replace(DISTANT_TARGET, max_goal_distance=22.0))
    alternatives = generator.generate_alternatives(candidate_set, 6, 3)

    assert alternatives.candidates.shape == (6, 3, 8, 3)
    assert np.abs(alternatives.candidates[:, :, -1, :2] - alternatives.goal_points[:, None]).max() < 0.01
    assert np.hypot(*alternatives.goal_points.T).max() < 22
    points = np.vstack([candidate_set.goal_point, alternatives.goal_points])
    assert np.linalg.norm(points[:, None] - points, axis=-1)[np.triu_indices(7, 1)].min() >= 0.8
    scores = [candidate_set.goal_scores[(generator.vocabulary == point).all(1)].item() for point in points]
    assert scores == sorted(scores, reverse=True)


def test_direct_goal_has_no_alternatives(toy_network):
    generator = create_generator(toy_network)
    candidate_set = generator.generate_candidates(None, None, replace(DISTANT_TARGET, max_goal_distance=0.0))
    assert generator.generate_alternatives(candidate_set, 6, 3).candidates.shape == (0, 3, 8, 3)


def test_alternatives_depend_only_on_their_candidate_set(toy_network):
    generator = create_generator(toy_network)
    candidate_set = generator.generate_candidates(None, None, DISTANT_TARGET)
    expected = generator.generate_alternatives(candidate_set)
    generator.generate_candidates(None, None, replace(DISTANT_TARGET, max_goal_distance=0.0))
    assert len(expected.candidates) > 0
    np.testing.assert_array_equal(generator.generate_alternatives(candidate_set).candidates, expected.candidates)


def test_nan_model_output_raises(toy_network):
    toy_network.preferred_goal.data[0] = np.nan
    with pytest.raises(GoalflowError, match=r"NaN.*goal_scores"):
        create_generator(toy_network).generate_candidates(None, None, DISTANT_TARGET)


def test_topk_above_vocabulary_size_raises(toy_network):
    with pytest.raises(GoalflowError, match="only 697 goals"):
        create_generator(toy_network, topk=1000)
