"""WorldBuilder: map, route, supplied objects, ego history and invalid input."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from box_scene import BoxScene, build_world
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.state import SPEED
from goalflow_ros.config import Settings
from goalflow_ros.frame import MAX_POINT_COUNT
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.scene import Boxes, Kind, Layer, Polygons, RoadMap
from goalflow_ros.world import SensorFault, WorldBuilder

LEAD = (20, 0, 4.6, 1.85, 1.5, 8, 0)
START_POSE = np.array([500.0, -200.0, 3.1])


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda points: points[:0], "empty"),
        (lambda points: points * 0, "blocked"),
        (lambda points: points * np.nan, "blocked"),
        (lambda points: points[(points[:, 0] < 0) | (np.abs(points[:, 1]) > 0.4 * points[:, 0])], "blocked ahead"),
        (lambda points: np.zeros((MAX_POINT_COUNT + 1, 3), np.float32), "limit"),
    ],
)
def test_unusable_cloud_raises_sensor_fault(corrupt, cause):
    frame = BoxScene().render_frame()
    with pytest.raises(SensorFault, match=cause):
        build_world(replace(frame, points=corrupt(frame.points)))


@given(st.integers(0, 2**31), st.sampled_from([0.01, 1, 30, 1e6]), st.sampled_from([5, 30, 300]))
def test_random_cloud_gives_finite_obstacles_or_sensor_fault(seed, height, spread):
    rng, builder, frame = np.random.default_rng(seed), WorldBuilder(Settings()), BoxScene().render_frame()
    for step in range(4):
        points = rng.normal(0, [spread, spread, height], (1500, 3))
        try:
            world = builder.update(replace(frame, points=points, stamp_ns=step * 10**8))
        except SensorFault:
            continue
        assert np.isfinite(world.cloud).all()
        assert np.isfinite(world.obstacles.pose).all()
        assert (world.obstacles.size > 0).all()


def test_ego_returns_are_removed():
    frame = BoxScene().render_frame()
    ego_points = np.random.default_rng(0).uniform([-1, -1.1, 0.5], [4, 1.1, 1.9], (5000, 3))
    world = build_world(replace(frame, points=np.r_[frame.points, ego_points]))
    assert len(world.cloud) == len(build_world(frame).cloud)
    assert not len(world.obstacles.id)


def test_sensor_range_follows_farthest_return():
    frame = BoxScene().render_frame()
    assert build_world(frame).sight > 60
    assert 20 < build_world(replace(frame, points=frame.points[np.hypot(*frame.points[:, :2].T) < 25])).sight < 25.5


def test_supplied_objects_are_appended_to_detections():
    frame = BoxScene(LEAD, start_pose=START_POSE).render_frame()
    pose = to_parent_frame(np.array([[40.0, 3, 0]]), START_POSE)
    velocity = 2 * np.array([[np.cos(START_POSE[2]), np.sin(START_POSE[2])]])
    objects = Boxes(np.array([7]), np.array([Kind.BICYCLE]), np.ones((1, 3)), pose, velocity)
    lidar_only, merged = build_world(frame).obstacles, build_world(replace(frame, objects=objects)).obstacles
    assert np.array_equal(merged.pose[merged.id < 0], lidar_only.pose)
    assert merged.pose[merged.id == 7, -1] == pytest.approx(np.array([[48, 3, 0]]))


def test_map_and_route_are_cropped_and_transformed():
    courtyard = shapely.box(-10, -10, 30, 10).difference(shapely.box(10, 2, 12, 4))
    polygons = Polygons.from_shapely([shapely.box(400, 0, 410, 5), courtyard, shapely.box(-900, -3, 900, 3)])
    layers = np.array([Layer.CAR_PARK, Layer.INTERSECTION, Layer.LANE])
    road = RoadMap(
        replace(polygons, xy=to_parent_frame(polygons.xy, START_POSE)), layers, np.array([False, False, True])
    )
    route = to_parent_frame(np.array([[-50.0, 1], [900, 1]]), START_POSE)
    scene, builder = BoxScene(speed=30, start_pose=START_POSE), WorldBuilder(Settings())
    worlds = [
        builder.update(replace(scene.render_frame(time), road=road, route=route)) for time in np.arange(0, 12, 0.75)
    ]

    assert worlds[0].road.layer.tolist() == [Layer.INTERSECTION, Layer.LANE]
    assert worlds[0].road.polygons.ring_polygon.tolist() == [0, 0, 1]
    assert worlds[0].road.polygons.xy == pytest.approx(polygons.xy[4:])
    assert worlds[-1].road.layer.tolist() == [Layer.CAR_PARK, Layer.LANE]
    assert worlds[0].centerline[[0, -1]] == pytest.approx(np.array([[-10, 1, 0], [150, 1, 0]]))
    assert np.diff(worlds[0].centerline[:, 0]) == pytest.approx(1, abs=0.01)


def test_distant_map_gives_empty_road():
    road = RoadMap(Polygons.from_shapely([shapely.box(900, 0, 910, 5)]), np.array([Layer.LANE]), np.array([True]))
    assert len(build_world(replace(BoxScene().render_frame(), road=road)).road.layer) == 0


@pytest.mark.parametrize("rate", [5, 20])
def test_past_states_are_empty_until_history_is_complete(rate):
    worlds = BoxScene(speed=10, start_pose=START_POSE).build_worlds(1.6, rate)
    assert len(worlds[round(1.4 * rate)].past_times) == 0
    assert worlds[-1].past_times.tolist() == [-1.5, -1, -0.5, 0]
    assert worlds[-1].past_states[:, 0] == pytest.approx([-15, -10, -5, 0], abs=1e-6)
    assert worlds[-1].ego[: SPEED + 1] == pytest.approx([0, 0, 0, 10])


@pytest.mark.parametrize(
    "change",
    [
        {"stamp_ns": 10**9},
        {"stamp_ns": 10**12},
        {"state": np.r_[9, 3, 0, 10, [0] * 7]},
        {"state": np.r_[6, 0, 1, 10, [0] * 7]},
    ],
    ids=["time backward", "time forward", "position", "heading"],
)
def test_time_or_pose_jump_resets_builder(change):
    scene, builder = BoxScene(LEAD, speed=10), WorldBuilder(Settings())
    worlds = [builder.update(scene.render_frame(step / 10)) for step in range(6)]
    assert worlds[-1].obstacles.velocity.any()
    jumped = replace(scene.render_frame(0.6), **change)
    assert np.array_equal(builder.update(jumped).obstacles.pose, build_world(jumped).obstacles.pose)


def test_builder_is_deterministic():
    first, second = (BoxScene(LEAD, speed=10).build_worlds(0.6)[-1] for _ in range(2))
    assert np.array_equal(first.obstacles.pose, second.obstacles.pose)
    assert np.array_equal(first.cloud, second.cloud)
