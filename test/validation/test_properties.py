"""Property tests of the validator: agreement with Shapely, and invariances."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from random_shapes import RANDOM_GENERATORS, create_box_pair, sample_box_pair
from scenes import VEHICLE, create_obstacle, create_plan, create_road, create_world

from goalflow_ros.common.state import (
    HEADING,
    STATE_COUNT,
    X,
    Y,
)
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, rotate_vectors, to_parent_frame
from goalflow_ros.safety.check import check
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scene import Kind
from goalflow_ros.scoring.pdm_scorer import METRICS
from goalflow_ros.validation.swept_volume import compute_swept_gap

SETTINGS = Settings()
SCENES = [load_scene(path) for path in sorted((Path(__file__).parents[1] / "goldens/pdm/synthetic").glob("*.npz"))]


def compute_footprints(states, substep_count):
    """Return the ego's footprints along a rollout as Shapely polygons, `substep_count` per step."""
    steps = np.linspace(0, STATE_COUNT - 1, (STATE_COUNT - 1) * substep_count + 1)
    columns = states[:, X], states[:, Y], np.unwrap(states[:, HEADING])
    poses = np.stack([np.interp(steps, np.arange(STATE_COUNT), column) for column in columns], axis=-1)
    size = np.array([VEHICLE.length, VEHICLE.width])
    return shapely.polygons(compute_box_corners(advance_poses(poses, VEHICLE.center), size))


def sample_plans(rng, speed, count=6):
    max_curvature = min(0.1, 3 / speed**2)
    return np.array(
        [create_plan(speed, rng.uniform(-2, 1), rng.uniform(-max_curvature, max_curvature)) for _ in range(count)]
    )


def transform_world(world, origin):
    def transform_layer(layer):
        return replace(layer, polygons=layer.polygons.to_parent_frame(origin))

    poses = to_parent_frame(world.obstacles.pose, origin)
    velocities = rotate_vectors(world.obstacles.velocity, origin[HEADING])
    return replace(
        world,
        obstacles=replace(world.obstacles, pose=poses, velocity=velocities),
        road=transform_layer(world.road),
        lights=transform_layer(world.lights),
        **{name: to_parent_frame(getattr(world, name), origin) for name in ("ego", "centerline", "past_states")},
    )


@given(RANDOM_GENERATORS)
def test_swept_gap_is_tight_lower_bound_of_distance(rng):
    size, start_pose, end_pose = (5.0, 2.0), np.zeros(3), rng.uniform([0, -2, -0.1], [6, 2, 0.1])
    (start_box, _), (end_box, _) = create_box_pair(start_pose, size), create_box_pair(end_pose, size)
    footprints = [create_box_pair(fraction * end_pose, size)[1] for fraction in np.linspace(0, 1, 100)]
    for _ in range(10):
        box, polygon = sample_box_pair(rng)
        distance = shapely.distance(footprints, polygon).min()
        gap = compute_swept_gap(start_box, end_box, box, 0.0)
        assert gap <= distance + 1e-9
        assert gap > 0 or distance < 0.15


@given(RANDOM_GENERATORS)
def test_static_collision_rule_agrees_with_shapely(rng):
    speed = rng.uniform(2, 25)
    obstacles = [
        create_obstacle(Kind.GENERIC, x, y, size=tuple(rng.uniform(0.05, 2, 2)), heading=heading)
        for x, y, heading in rng.uniform([6, -12, -3], [10 + 4 * speed, 12, 3], (8, 3))
    ]
    world = create_world(speed, *obstacles)
    corners = compute_box_corners(world.obstacles.pose[:, 0], world.obstacles.size)
    occupied_area = shapely.multipolygons(shapely.polygons(corners))
    result = check(sample_plans(rng, speed), world, SETTINGS)
    for index, states in enumerate(result.states):
        distance, violation = shapely.distance(compute_footprints(states, 5), occupied_area).min(), result.veto(index)
        assert violation or distance > 0
        assert not (violation and violation.cause == "obstacle") or distance < 0.4


@given(RANDOM_GENERATORS)
def test_drivable_area_rule_agrees_with_shapely(rng):
    holes = [sample_box_pair(rng)[1] for _ in range(4)]
    holes = [shapely.affinity.translate(hole.buffer(0.3, 1), rng.uniform(16, 50), rng.uniform(-9, 9)) for hole in holes]
    area = shapely.box(-9, -8, 70, 8) - shapely.union_all(holes)
    polygons = shapely.get_parts([area & shapely.box(-9, -9, 21, 9), area & shapely.box(21, -9, 70, 9)])
    result = check(sample_plans(rng, 8), create_world(8, road=create_road(*polygons)), SETTINGS)
    inflated_area = area.buffer(0.3)
    shapely.prepare([area, inflated_area])
    for index, states in enumerate(result.states):
        footprints, violation = compute_footprints(states, 3), result.veto(index)
        assert violation or shapely.covers(inflated_area, footprints).all()
        assert not (violation and violation.cause == "off_road") or not shapely.covers(area, footprints).all()


@given(st.sampled_from(SCENES), RANDOM_GENERATORS)
def test_check_is_invariant_to_rigid_transform(scene, rng):
    origin, previous = rng.uniform([-1e6, -1e6, -np.pi], [1e6, 1e6, np.pi]), scene.simulate_previous_plan(VEHICLE)
    expected = check(scene.plans, scene.world, SETTINGS, previous)
    actual = check(scene.plans, transform_world(scene.world, origin), SETTINGS, previous)
    assert_array_equal(actual.veto_time, expected.veto_time)
    assert actual.vetoes() == expected.vetoes()
    for name in (*METRICS, "score"):
        assert_allclose(getattr(actual.scores, name), getattr(expected.scores, name), atol=1e-6, err_msg=name)


def test_violation_is_independent_of_other_candidates(pdm_golden):
    scene = load_scene(pdm_golden)
    batch_result = check(scene.plans, scene.world, SETTINGS)
    for index, plan in enumerate(scene.plans):
        assert check(plan[None], scene.world, SETTINGS).veto(0) == batch_result.veto(index)
