import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from navsim_caches import to_shapely_polygons
from numpy.testing import assert_allclose, assert_array_equal
from scenes import create_lead_vehicle, create_obstacle, create_plan, create_world

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.geometry.collision import Box, compute_sat_distance, translate_box
from goalflow_ros.geometry.polygon_index import BITS_PER_WORD
from goalflow_ros.geometry.transforms import compute_box_corners
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scene import Kind, Layer
from goalflow_ros.scoring.batch import MAX_CHUNK_SIZE, resolve_worker_count, score_trajectories
from goalflow_ros.scoring.broad_phase import find_contact_candidates
from goalflow_ros.scoring.context import CENTER_IN_JUNCTION, OFF_ROUTE, create_evaluation_context
from goalflow_ros.scoring.pdm_scorer import score_states
from goalflow_ros.scoring.pdm_simulator import simulate_trajectories

SCENE_PATH = Path(__file__).parents[1] / "goldens/pdm/synthetic/02_junction.npz"
SCENE = load_scene(SCENE_PATH)
SETTINGS = Settings()
generators = st.integers(0, 2**32).map(np.random.default_rng)


def sample_trajectories(rng, count):
    return SCENE.plans[rng.integers(len(SCENE.plans), size=count)] * rng.normal(1, 0.2, (count, 1, 3))


def assert_scores_equal(actual, expected, selection=slice(None)):
    for name, column in vars(expected).items():
        assert_array_equal(getattr(actual, name), None if column is None else column[selection], name)


@settings(max_examples=12)
@given(generators, st.integers(1, 3 * MAX_CHUNK_SIZE), st.integers(1, 4), st.sampled_from([1, 30]))
def test_chunked_scores_equal_single_batch(rng, count, workers, scale):
    trajectories = sample_trajectories(rng, count)
    trajectories[-1, :, :2] *= scale  # its rollout can leave the shared map index
    previous = SCENE.simulate_previous_plan(SETTINGS.vehicle)
    states = simulate_trajectories(trajectories, SCENE.world.ego, SETTINGS.vehicle)
    expected = score_states(states, SCENE.world, SETTINGS, previous)
    assert_scores_equal(score_trajectories(trajectories, SCENE.world, previous=previous, workers=workers), expected)


@settings(max_examples=10)
@given(generators, st.sampled_from(["v1", "v2"]))
def test_benchmark_score_is_independent_of_batch(rng, version):
    trajectories, selection = sample_trajectories(rng, 2 * MAX_CHUNK_SIZE), rng.integers(2 * MAX_CHUNK_SIZE, size=3)
    expected = score_trajectories(trajectories, SCENE.world, version=version, benchmark=True)
    assert_scores_equal(
        score_trajectories(trajectories[selection], SCENE.world, version=version, benchmark=True), expected, selection
    )


@settings(max_examples=10)
@given(generators, st.sampled_from([2, 5, 10]))
def test_linearly_upsampled_trajectory_has_same_score(rng, factor):
    trajectories = sample_trajectories(rng, 20)
    trajectories[..., 2] = np.unwrap(np.pad(trajectories[..., 2], [(0, 0), (1, 0)]))[:, 1:]
    knots, times = np.pad(trajectories, [(0, 0), (1, 0), (0, 0)]), np.arange(1, 8 * factor + 1) / factor
    upsampled = np.apply_along_axis(lambda column: np.interp(times, np.arange(9), column), 1, knots)
    actual = score_trajectories(upsampled, SCENE.world, pose_interval_s=0.5 / factor)
    expected = score_trajectories(trajectories, SCENE.world)
    assert_allclose(actual.progress_raw, expected.progress_raw, atol=1e-3)  # timestamps are truncated to 1 us


@settings(max_examples=10)
@given(generators)
def test_broad_phase_keeps_every_contact(rng):
    obstacles = [
        create_obstacle(Kind.VEHICLE, *rng.uniform(-10, 30, 2), *rng.normal(0, 4, 2), size=tuple(rng.uniform(0, 6, 2)))
        for _ in range(rng.integers(1, 140))
    ]
    world = create_world(8, *obstacles)
    world.ego[2] = rng.uniform(-1, 2)
    states = simulate_trajectories(sample_trajectories(rng, 4), world.ego, SETTINGS.vehicle)
    context = create_evaluation_context(states, world, SETTINGS.vehicle)
    candidates = find_contact_candidates(context.footprints, context.objects, 9, 3)
    bits = {index: divmod(bit, BITS_PER_WORD) for bit, index in enumerate(candidates.object_indices)}
    for n, k, j in zip(rng.integers(4, size=12), rng.integers(32, size=12), 3 * rng.integers(4, size=12), strict=True):
        ego_box = translate_box(Box(*context.footprints.boxes[n, k]), context.footprints.speed[n, k] * j * 0.1)
        for index, box in enumerate(context.objects.boxes[:, k + j]):
            if compute_sat_distance(ego_box, Box(*box)) <= 0:
                word, bit = bits[index]
                assert candidates.masks[word, n, k] >> bit & 1


@settings(max_examples=10)
@given(generators)
def test_area_flags_agree_with_shapely(rng):
    world, road, vehicle = SCENE.world, SCENE.world.road, SETTINGS.vehicle
    states = simulate_trajectories(sample_trajectories(rng, 10), world.ego, vehicle)
    context, polygons = create_evaluation_context(states, world, vehicle), np.array(to_shapely_polygons(road.polygons))
    centers = context.footprints.boxes[..., :2]
    corners = compute_box_corners(np.dstack([centers, states[..., 2]]), np.array([vehicle.length, vehicle.width]))

    def contains(mask, points):
        return np.any(
            [shapely.contains_xy(polygon, points[..., 0], points[..., 1]) for polygon in polygons[mask]], axis=0
        )

    expected = ~contains(road.layer < Layer.LANE, corners) @ [1, 2, 4, 8] + OFF_ROUTE * ~contains(
        road.on_route, centers
    )
    assert_array_equal(
        context.area_flags, expected + CENTER_IN_JUNCTION * contains(road.layer == Layer.INTERSECTION, centers)
    )


def test_short_trajectory_holds_last_pose():
    plan = create_plan(10)
    expected = score_trajectories([np.minimum(plan, plan[3])], create_world(10))
    assert_scores_equal(score_trajectories([plan[:4]], create_world(10), pose_interval_s=0.5), expected)


def test_version_1_evaluates_ttc_until_horizon():
    world, plans = create_world(10, create_lead_vehicle(45)), [create_plan(10)]
    v1_scores, v2_scores = (score_trajectories(plans, world, version=version).of(0) for version in ("v1", "v2"))
    assert (v2_scores["ttc"], v1_scores["ttc"], v1_scores["score"]) == (1, 0, pytest.approx(7 / 12))


def test_empty_batch_gives_empty_arrays():
    assert score_trajectories(np.zeros((0, 8, 3)), SCENE.world, benchmark=True).score.shape == (0,)


def test_tensor_with_gradient_gives_same_scores():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(SCENE.plans, dtype=torch.float32, requires_grad=True)
    actual = score_trajectories(tensor, SCENE.world, human_trajectory=tensor[3])
    assert_scores_equal(actual, score_trajectories(SCENE.plans, SCENE.world, human_trajectory=SCENE.plans[3]))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_dataloader_worker_scores_with_one_thread_by_default():
    data = pytest.importorskip("torch.utils.data")
    trajectories = sample_trajectories(np.random.default_rng(0), 2 * MAX_CHUNK_SIZE)
    expected = score_trajectories(trajectories, SCENE.world, workers=2).score

    def score_batch(_):
        return resolve_worker_count(None), score_trajectories(trajectories, SCENE.world, workers=2).score.tolist()

    loader = data.DataLoader([0], num_workers=1, collate_fn=score_batch, multiprocessing_context="fork", timeout=120)
    assert list(loader) == [(1, expected.tolist())]


def test_scoring_imports_neither_torch_nor_ros():
    code = (
        "import sys, goalflow_ros.navsim\n"
        "from goalflow_ros import load_scene, score_trajectories\n"
        "scene = load_scene(sys.argv[1])\n"
        "score_trajectories(scene.plans, scene.world)\n"
        "sys.exit(', '.join({'torch', 'rclpy', 'navsim'} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", code, SCENE_PATH], check=True)


def test_memory_does_not_grow_with_rollouts():
    trajectories = np.broadcast_to(np.zeros((40, 3), np.float32), (20_000, 40, 3))
    score_trajectories(trajectories[:1], SCENE.world)  # compiles outside the measurement
    tracemalloc.start()
    score_trajectories(trajectories, SCENE.world, workers=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 16e6  # the input as float64 would take 19 MB, and all rollouts 72 MB


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trajectories": np.zeros((8, 3))}, r"shape \(N, poses, 3\).*not \(8, 3\)"),
        ({"trajectories": np.zeros((2, 41, 3))}, "41 poses.*omit the pose at time 0"),
        ({"trajectories": [[[0, 0, 0]] * 8, [[0, np.nan, 0]] * 8]}, r"trajectories\[1, 0, 1\] is nan"),
        ({"trajectories": np.full((1, 8, 3), 4e6)}, "relative to the present rear axle"),
        ({"trajectories": "text"}, "array of numbers"),
        ({"pose_interval_s": 0}, "pose interval is 0"),
        ({"version": 1}, "version is 1"),
        ({"workers": 0}, "workers is 0"),
        ({"version": "v1", "human_trajectory": np.zeros((8, 3))}, "no human filter"),
        ({"human_trajectory": np.zeros((1, 8, 3))}, "human_trajectory must have the shape"),
        ({"previous": (np.zeros((8, 3)), 0.5)}, r"previous\[0\].*\(41, 11\)"),
        ({"world": SCENE}, "world is a Scene"),
        ({"world": replace(SCENE.world, ego=np.full(11, np.nan))}, "world.ego is not finite"),
        (
            {"world": replace(SCENE.world, obstacles=replace(SCENE.world.obstacles, pose=np.zeros((1, 9, 3))))},
            "obstacles.pose",
        ),
        ({"world": replace(SCENE.world, centerline=None), "benchmark": True}, "centerline"),
    ],
)
def test_invalid_argument_is_named(changes, message):
    with pytest.raises(GoalflowError, match=message):
        score_trajectories(**{"trajectories": SCENE.plans, "world": SCENE.world} | changes)


@pytest.mark.parametrize("pose_count", [10, 16, 80])
def test_ambiguous_pose_count_requires_interval(pose_count):
    with pytest.raises(GoalflowError, match="inferred only for 8 or 40 poses"):
        score_trajectories(np.zeros((1, pose_count, 3)), create_world(10))
