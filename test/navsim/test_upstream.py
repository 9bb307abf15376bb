"""Compares with NAVSIM's own code, of whichever version is importable. Skips without NAVSIM."""

import lzma
import pickle
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from navsim_caches import create_metric_cache, create_pdm_score_arguments, create_trajectory, import_navsim
from numpy.testing import assert_allclose, assert_array_equal

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.navsim import load_metric_cache, pdm_score, world_from_metric_cache
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scoring.batch import score_trajectories

pytestmark = [pytest.mark.parity, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
JUNCTION_PATH = Path(__file__).parents[1] / "goldens/pdm/synthetic/02_junction.npz"
CONTINUOUS_FIELDS = ("ego_progress", "score", "pdm_score", "weighted_metrics")


@pytest.fixture(autouse=True)
def navsim():
    return import_navsim()


def load_golden(path):
    """Return the scene, its metric cache and the (plan, human) index pairs that exercise the human filter."""
    scene = load_scene(path)
    with np.load(path) as golden:
        return scene, create_metric_cache(scene, golden["closed_poses"]), golden["bench_pairs"]


def assert_pdm_score_matches(metric_cache, trajectory, arguments):
    navsim = import_navsim()
    actual = pdm_score(metric_cache, trajectory, **arguments)  # first, since NAVSIM modifies the cache
    expected = navsim.pdm_score(metric_cache, trajectory, **arguments)
    assert type(actual) is type(expected)
    if navsim.is_v2:
        difference = actual[1] - expected[1]
        difference[:, 2] = wrap_angle(difference[:, 2])
        assert_allclose(difference, 0, atol=1e-6)
        assert list(actual[0].dtypes.items()) == list(expected[0].dtypes.items())
        (actual,), (expected,) = actual[0].to_dict("records"), expected[0].to_dict("records")
    else:
        actual, expected = asdict(actual), asdict(expected)
    for name, value in expected.items():
        assert_allclose(actual[name], value, rtol=0, atol=1e-6 if name in CONTINUOUS_FIELDS else 0, err_msg=name)


def test_pdm_score_matches_navsim(pdm_golden):
    scene, metric_cache, pairs = load_golden(pdm_golden)
    for index, human_index in pairs:
        metric_cache.human_trajectory = create_trajectory(scene.plans[human_index])
        assert_pdm_score_matches(metric_cache, create_trajectory(scene.plans[index]), create_pdm_score_arguments())


def test_batch_scores_match_navsim_scorer(pdm_golden, navsim):
    scene, cache, _ = load_golden(pdm_golden)
    scores, ego = score_trajectories(scene.plans, world_from_metric_cache(cache)), cache.ego_state
    trajectories = [navsim.transform_trajectory(create_trajectory(plan), ego) for plan in scene.plans]
    reference = np.array(
        [navsim.get_trajectory_as_array(item, navsim.sampling, ego.time_point) for item in trajectories]
    )
    states, scorer = (
        navsim.PDMSimulator(navsim.sampling).simulate_proposals(reference, ego),
        navsim.PDMScorer(navsim.sampling),
    )
    inputs = states, cache.observation, cache.centerline, cache.route_lane_ids, cache.drivable_area_map
    if navsim.is_v2:
        rows = scorer.score_proposals(*inputs, human_past_trajectory=cache.past_human_trajectory)
        expected_score, names = (
            [row["pdm_score"][0] for row in rows],
            ("nc", "dac", "tlc", "ddc", "ep", "ttc", "lk", "hc"),
        )
    else:
        expected_score, names = scorer.score_proposals(*inputs), ("nc", "dac", "ep", "ttc", "hc", "ddc")
    for name, expected in zip(names, [*scorer._multi_metrics, *scorer._weighted_metrics], strict=False):
        assert_allclose(getattr(scores, name), expected, rtol=0, atol=1e-6 if name == "ep" else 0, err_msg=name)
    assert_allclose(scores.score, expected_score, rtol=0, atol=1e-6)
    assert_array_equal(scores.ttc_index, np.nan_to_num(scorer._ttc_time_idcs, posinf=-1))


@pytest.mark.parametrize(
    ("pose_count", "interval_s"), [(40, 0.1), (50, 0.1), (4, 1.0), (16, 0.25), (6, 0.5), (13, 0.33), (200, 0.02)]
)
def test_pdm_score_matches_navsim_at_other_pose_intervals(pose_count, interval_s):
    scene, metric_cache, _ = load_golden(JUNCTION_PATH)
    times = np.arange(1, pose_count + 1) * interval_s
    poses = np.column_stack([scene.world.ego[3] * times, 0.2 * times**2, 0.04 * times]).astype(np.float32)
    assert_pdm_score_matches(metric_cache, create_trajectory(poses, interval_s), create_pdm_score_arguments())


def test_pdm_score_uses_scorer_config(navsim):
    config = {
        "progress_weight": 0.0,
        "ttc_weight": 3.0,
        "driving_direction_horizon": 0.7,
        "driving_direction_compliance_threshold": 1.0,
    }
    if navsim.is_v2:
        config |= {
            "future_collision_horizon_window": 1.95,
            "lane_keeping_horizon_window": 1.1,
            "human_penalty_filter": False,
        }
    else:
        config |= {"driving_direction_weight": 4.0}
    scene, metric_cache, _ = load_golden(JUNCTION_PATH)
    for plan in scene.plans[::4]:
        assert_pdm_score_matches(metric_cache, create_trajectory(plan), create_pdm_score_arguments(**config))


def test_pdm_score_matches_navsim_without_route_lanes():
    scene, metric_cache, _ = load_golden(JUNCTION_PATH)
    arguments = create_pdm_score_arguments()
    arguments["scorer"]._config.__dict__.pop("human_penalty_filter", None)
    assert_pdm_score_matches(replace(metric_cache, route_lane_ids=[]), create_trajectory(scene.plans[0]), arguments)


def test_pdm_score_matches_navsim_with_constant_velocity_traffic(pdm_golden, navsim):
    if not navsim.is_v2:
        pytest.skip("NAVSIM v1 has no traffic policies")
    scene, metric_cache, _ = load_golden(pdm_golden)
    arguments = create_pdm_score_arguments() | {
        "traffic_agents_policy": navsim.ConstantVelocityTrafficAgents(navsim.sampling)
    }
    metric_cache.scene_type = navsim.SceneFrameType.SYNTHETIC  # which disables the human filter
    assert_pdm_score_matches(metric_cache, create_trajectory(scene.plans[1]), arguments)


def test_pdm_score_names_unsupported_argument(navsim):
    scene, metric_cache, _ = load_golden(JUNCTION_PATH)
    vehicle = navsim.get_pacifica_parameters()
    vehicle.width = 2.0
    cases = {
        "future_sampling": (navsim.TrajectorySampling(num_poses=30, interval_length=0.1), "future_sampling is"),
        "simulator": (type("MySimulator", (navsim.PDMSimulator,), {})(navsim.sampling), "simulator is a MySimulator"),
        "scorer": (navsim.PDMScorer(navsim.sampling, vehicle_parameters=vehicle), "vehicle parameters of scorer"),
        "traffic_agents_policy": (type("NavsimIDMTrafficAgents", (), {})(), "traffic_agents_policy"),
    }
    for name, (value, message) in cases.items():
        with pytest.raises(GoalflowError, match=message):
            pdm_score(metric_cache, create_trajectory(scene.plans[0]), **create_pdm_score_arguments() | {name: value})
    with pytest.raises(GoalflowError, match="driving_direction_horizon is 9"):
        pdm_score(
            metric_cache, create_trajectory(scene.plans[0]), **create_pdm_score_arguments(driving_direction_horizon=9)
        )


def test_load_metric_cache_reads_navsim_pickle(pdm_golden, tmp_path):
    scene, metric_cache, _ = load_golden(pdm_golden)
    (tmp_path / "metric_cache.pkl").write_bytes(
        lzma.compress(pickle.dumps(metric_cache, pickle.HIGHEST_PROTOCOL), preset=0)
    )
    worlds = map(world_from_metric_cache, [load_metric_cache(tmp_path / "metric_cache.pkl"), metric_cache])
    actual, expected = (
        score_trajectories(scene.plans, world, benchmark=True, human_trajectory=world.human_trajectory)
        for world in worlds
    )
    for name, column in vars(expected).items():
        assert_array_equal(getattr(actual, name), column, name)
