"""Ground estimation, clustering and box fitting, and the persistence of low obstacles."""

import numpy as np
import pytest
import shapely
from box_scene import BoxScene
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import compute_box_corners
from goalflow_ros.perception.lidar import box_fitting, clustering
from goalflow_ros.perception.lidar.banded_solver import solve_banded_in_place
from goalflow_ros.perception.lidar.preprocessing import compute_azimuth
from goalflow_ros.perception.tracking.detections import Detections
from goalflow_ros.perception.tracking.static_clusters import classify_static_clusters
from goalflow_ros.perception.tracking.track import CONFIRMED, MOTION_REJECTED, TRACK
from goalflow_ros.scene import Kind
from goalflow_ros.world import WorldBuilder


def compute_obstacle_area(world):
    return shapely.union_all(shapely.polygons(compute_box_corners(world.obstacles.pose[:, 0], world.obstacles.size)))


def create_sag_curve(grade):
    """Return the profile of a road whose grade changes smoothly between 10 and 50 m ahead."""
    x = np.r_[-300, np.arange(10, 51, 2.0), 600]
    return np.c_[x, np.r_[0, np.cumsum(np.diff(x) * grade * np.clip((x[:-1] - 9) / 40, 0, 1))]]


@pytest.mark.parametrize("pitch", [-0.03, 0.0, 0.04])
@pytest.mark.parametrize("grade", [-0.08, 0.0, 0.12])
def test_ground_fit_follows_grade_and_pitch(grade, pitch):
    (world,) = BoxScene(profile=create_sag_curve(grade), pitch=pitch).build_worlds()
    is_near = np.hypot(*world.cloud[:, :2].T) < 40
    assert np.abs(world.cloud[is_near, 2]).max() < 0.05
    assert not compute_obstacle_area(world).intersects(shapely.box(-30, -10, 100, 10))


@pytest.mark.parametrize("pitch", [0.0, 0.04])
def test_vehicle_on_upgrade_is_detected(pitch):
    (world,) = BoxScene(
        (42, 0, 4.5, 1.8, 1.5), profile=create_sag_curve(0.1), base_height=1.2, pitch=pitch
    ).build_worlds()
    assert compute_obstacle_area(world).intersects(shapely.box(39.5, -0.5, 40, 0.5))


@pytest.mark.parametrize("height", [0.1, 0.15, 0.2])
def test_ground_fit_preserves_curb_height(height):
    (world,) = BoxScene((0, 25.5, 400, 40, height), (0, -22, 400, 40, height)).build_worlds()
    _, y, z = world.cloud[np.abs(world.cloud[:, 0]) < 30].T
    assert np.abs(z[(y > -1.9) & (y < 5.4)]).max() < 0.05
    assert np.median(z[(y > -3) & (y < -2.1)]) == pytest.approx(height, abs=0.04)
    assert not compute_obstacle_area(world).intersects(shapely.box(-30, -1.6, 60, 5.1))
    assert height < 0.2 or compute_obstacle_area(world).intersects(shapely.box(5, -2.3, 15, -1.9))


def test_overhang_is_obstacle_only_below_headroom():
    assert compute_obstacle_area(BoxScene((20, 0, 3, 10, 1), base_height=2.6).build_worlds()[0]).is_empty
    assert compute_obstacle_area(BoxScene((20, 0, 3, 10, 1), base_height=1.5).build_worlds()[0]).intersects(
        shapely.box(18, -1, 19, 1)
    )


def test_boxes_do_not_cover_interior_of_concave_cluster():
    (world,) = BoxScene((9, 2.6, 14, 0.2, 2), (9, -2.6, 14, 0.2, 2), (16, 0, 0.2, 5.2, 2)).build_worlds()
    assert not compute_obstacle_area(world).intersects(shapely.box(0, -2, 15.4, 2))
    assert (
        compute_obstacle_area(world)
        .buffer(0.2)
        .contains(shapely.LineString([(3, 2.5), (15.9, 2.5), (15.9, -2.5), (3, -2.5)]))
    )
    assert (world.obstacles.kind == Kind.GENERIC).all()


def test_debris_persists_between_rings_and_in_blind_zone():
    worlds = BoxScene((29.5, 0, 0.4, 0.6, 0.3), speed=10).build_worlds(2.5)
    is_detected = [
        compute_obstacle_area(world).distance(shapely.Point(29.3 - step, 0)) < 0.3 for step, world in enumerate(worlds)
    ]
    assert all(is_detected[8:])
    assert worlds[-1].cloud[:, 2].max() < 0.05


def test_parked_vehicle_is_occluder_and_distant_trunk_is_not():
    world = BoxScene((20, -3, 4.6, 1.85, 1.5), *[(x, x - 58, 0.8, 0.8, 4) for x in (52, 56, 60, 64)]).build_worlds()[0]
    assert (world.obstacles.pose[:, 0, 0] > 50).any()
    assert len(world.screens.id)
    assert (world.screens.pose[:, 0] < 25).all()


def test_debris_is_cleared_by_ray_through_its_cell():
    builder = WorldBuilder(Settings())
    assert len(builder.update(BoxScene((12, 0, 0.4, 0.6, 0.3)).render_frame(0.0)).obstacles.id)
    assert not len(builder.update(BoxScene().render_frame(0.1)).obstacles.id)


@given(st.integers(0, 2**31), st.integers(1, 150), st.floats(0.5, 20))
def test_sub_boxes_contain_all_cells_and_clusters_are_separated(seed, count, spread):
    rng = np.random.default_rng(seed)
    cells, starts = clustering.cluster_by_height(np.c_[rng.normal(10, spread, (count, 2)), np.ones((count, 2))])
    labels = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    distances = cdist(cells[:, :2], cells[:, :2])
    assert (labels[:, None] == labels)[distances < 0.4].all()
    assert connected_components((distances < 1.2) & (labels[:, None] == labels))[0] == len(starts) - 1

    sub_boxes = box_fitting.split_into_tight_boxes(
        cells, starts, box_fitting.fit_boxes(cells, starts), np.ones(len(starts) - 1, bool), np.zeros(3)
    )
    area = shapely.union_all(shapely.polygons(compute_box_corners(sub_boxes[:, :3], sub_boxes[:, 3:5] + 1e-3)))
    assert shapely.contains_xy(area, *cells[:, :2].T).all()


@given(st.floats(-3.14, 3.14), st.floats(0.01, 200))
def test_compute_azimuth_approximates_arctangent(angle, distance):
    turns = compute_azimuth(distance * np.cos(angle), distance * np.sin(angle))
    assert 0 <= turns < 1
    assert 360 * turns - 180 == pytest.approx(np.degrees(angle), abs=0.25)


@pytest.mark.parametrize("distance", [30, 45, 60])
def test_distant_vehicle_box_covers_its_width(distance):
    for lateral_offset in np.arange(0, 0.5, 0.1):
        (world,) = BoxScene((distance, lateral_offset, 4.6, 1.85, 1.6)).build_worlds()
        _, right, _, left = compute_obstacle_area(world).bounds
        assert right <= lateral_offset - 1.85 / 2 < lateral_offset + 1.85 / 2 <= left < right + 3.3


def test_side_returns_of_parked_vehicles_are_not_person_sized():
    worlds = BoxScene(*[(x, -2.8, 4.6, 1.85, 1.5) for x in range(15, 60, 6)], speed=8).build_worlds(1.5)
    for world in worlds:
        is_side = world.obstacles.pose[:, 0, 1] > -2.8
        assert is_side.any()
        assert not np.isin(world.obstacles.id[is_side], world.person_sized_ids).any()


@pytest.mark.parametrize(
    ("speed", "motion_time", "expected"),
    [(8, -np.inf, True), (0, -np.inf, False), (-8, -np.inf, False), (8, MOTION_REJECTED, False)],
)
def test_static_cluster_is_provisional_only_if_it_recedes_without_contradiction(speed, motion_time, expected):
    tracks = np.zeros(1, TRACK)
    tracks["status"], tracks["hit_count"], tracks["motion_time"] = CONFIRMED, 5, motion_time
    tracks["box"], tracks["mean"] = [30.0, 0.0, 0.0, 4.0, 1.8, 1.5], [0.0, 0.0, speed, 0.0]
    flags = np.zeros((1, 2), bool), np.ones(1, bool), np.zeros(1, bool)
    detections = Detections(np.ones((1, 7)), np.array([0, 1]), tracks["box"].copy(), *flags, 1)
    _, _, is_provisional = classify_static_clusters(tracks, detections, np.ones(1, bool), np.zeros(3), 0.007)
    assert is_provisional.tolist() == [expected]


def test_cluster_above_nearer_obstacle_is_occluder_only_once_confirmed():
    worlds = BoxScene((30, 0, 0.2, 10, 1.2), (45, 0, 2, 3.5, 1.8)).build_worlds(0.3)
    assert [bool((world.screens.pose[:, 0] > 40).any()) for world in worlds] == [False, False, True, True]


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 8))
def test_banded_solver_matches_dense_solver(seed, size, bandwidth):
    rng = np.random.default_rng(seed)
    band, values = rng.uniform(-1, 1, (size, bandwidth)), rng.normal(size=size)
    band[:, 0] = 2 * bandwidth
    band[np.add.outer(np.arange(size), np.arange(bandwidth)) >= size] = 0
    lower = sum(np.diag(band[: size - offset, offset], -offset) for offset in range(min(bandwidth, size)))
    expected = np.linalg.solve(lower + np.tril(lower, -1).T, values)
    assert not solve_banded_in_place(-band, values.copy())
    assert solve_banded_in_place(band, values)
    assert values == pytest.approx(expected)
