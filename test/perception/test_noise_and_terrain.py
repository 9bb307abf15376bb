"""Noise rejection, terrain classification and the sensor model."""

from dataclasses import replace

import numpy as np
import pytest
from box_scene import BoxScene, build_world
from hypothesis import given, settings
from hypothesis import strategies as st

from goalflow_ros.common.state import SPEED, STATE_SIZE
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.scene import Boxes
from goalflow_ros.simulation.sensors.lidar_effects import LidarEffects
from goalflow_ros.simulation.sensors.lidar_patterns import LIDAR_PATTERNS
from goalflow_ros.simulation.sensors.meshes import create_foliage, create_terrain
from goalflow_ros.simulation.sensors.raycast import RaycastScene
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.simulation.sensors.rolling_lidar import RollingLidar
from goalflow_ros.world import SensorFault, WorldBuilder

RIG = create_standard_rig()
LANE = Polyline(np.array([[0.0, 0.0], [100.0, 0.0]]))
FLAT = np.array([[-200.0, 0.0], [200.0, 0.0]])
NO_BOXES = Boxes(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros((0, 3)), np.zeros((0, 2)))


def scan_mesh(triangles, pattern="32 beams, uniform", step=0, speed=0.0):
    previous_state, state = np.zeros((2, STATE_SIZE))
    previous_state[[0, SPEED]], state[[0, SPEED]] = ((step - 1) * speed / 10, speed), (step * speed / 10, speed)
    lidar, stamp_ns = RollingLidar(RIG, LIDAR_PATTERNS[pattern], np.random.default_rng(step)), (10 + step) * 10**8
    points = lidar.render_sweep(stamp_ns, previous_state, state, RaycastScene(NO_BOXES, 0.0, triangles), LidarEffects())
    return Frame(stamp_ns, state, {}, points, RIG.lidar_origin, np.zeros(2))


def add_points(frame, points):
    return replace(frame, points=np.r_[frame.points, points].astype(np.float32))


def count_obstacles_in_lane(world, half_width=1.6):
    x, y, _ = world.obstacles.pose[:, 0].T
    return int(((np.abs(y) < half_width) & (x > 0) & (x < 40)).sum())


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 2**31))
def test_stray_returns_are_rejected_and_a_post_is_kept(seed):
    rng = np.random.default_rng(seed)
    stray_points = np.c_[np.arange(16, 34, 3), rng.uniform([-1.5, 0.3], [1.5, 1.9], (6, 2))]
    frame = add_points(BoxScene((12, 0, 0.08, 0.08, 1.0)).render_frame(), np.r_[stray_points, stray_points[::2] + 0.03])
    world = build_world(frame)
    assert world.obstacles.pose[:, 0, 0] == pytest.approx([12], abs=0.2)
    assert world.cloud[world.cloud[:, 0] > 13, 2].max() < 0.1


def test_weak_exhaust_plume_is_rejected_and_weak_car_is_kept():
    frame = add_points(
        BoxScene((16, 0, 4.5, 1.8, 1.5)).render_frame(), np.random.default_rng(0).normal([7, 0, 0.8], 0.15, (15, 3))
    )
    weak = replace(frame, intensities=np.where(frame.points[:, 2] > 0.1, 0.0, 30.0))
    assert build_world(frame).obstacles.pose[:, 0, 0].min() < 8
    assert build_world(weak).obstacles.pose[:, 0, 0].min() == pytest.approx(14, abs=0.5)


@pytest.mark.parametrize(("flake_count", "is_poor"), [(30, False), (600, True)])
def test_heavy_precipitation_lowers_speed_limit_with_warning(flake_count, is_poor):
    frame = BoxScene().render_frame()
    frame = replace(frame, points=frame.points[np.hypot(*frame.points[:, :2].T) < 30])
    flakes = np.random.default_rng(0).uniform([-25, -25, 0.4], [25, 25, 2], (flake_count, 3))
    world = build_world(add_points(frame, flakes))
    assert (world.speed_limit < Settings().speed_limit, "poor visibility" in world.sensor_warning) == (is_poor, is_poor)


@pytest.mark.parametrize("grade", [-0.33, -0.17, 0.2])
@pytest.mark.parametrize("edge", [2.5, 4.5])
def test_side_slope_leaves_the_road_free(edge, grade):
    cross_section = np.array([[-200, 6 * grade], [-edge - 6, 6 * grade], [-edge, 0], [200, 0]])
    assert count_obstacles_in_lane(build_world(scan_mesh(create_terrain(LANE, FLAT, cross_section))), 2.2) == 0


@pytest.mark.parametrize(
    ("knots", "is_obstacle"),
    [
        ([(10, 0), (30, 3.0), (200, 3.0)], False),
        ([(8, 0), (9, 0.1), (12, 0.1), (13, 0), (200, 0)], False),
        ([(8, 0), (8.01, 0.2), (200, 0.2)], True),
    ],
    ids=["ramp", "speed table", "step"],
)
def test_step_is_an_obstacle_and_slope_is_not(knots, is_obstacle):
    world = build_world(scan_mesh(create_terrain(LANE, np.array([(-200, 0), *knots]), FLAT), "64 beams"))
    assert (count_obstacles_in_lane(world) > 0) == is_obstacle


@pytest.mark.parametrize("distance", [55, 65, 72, 80])
@pytest.mark.parametrize("width", [1.8, 5.5])
def test_distant_object_that_one_ring_hits_is_not_ground(distance, width):
    frame = scan_mesh(create_terrain(LANE, FLAT, FLAT), "16 beams")
    height = RIG.lidar_origin[2] - (distance - RIG.lidar_origin[0]) * np.tan(np.radians(1.0))
    offsets = np.arange(-width / 2, width / 2, distance * np.radians(0.2))
    world = build_world(add_points(frame, np.stack(np.broadcast_arrays(distance, offsets, height), axis=-1)))
    assert np.abs(world.obstacles.pose[:, 0, 0] - distance).min(initial=np.inf) < 0.5


def test_foliage_is_static():
    rng, builder = np.random.default_rng(0), WorldBuilder(Settings())
    bushes = [create_foliage(rng.uniform([5, 3, 0.4], [40, 8, 2.2]), rng.uniform(0.4, 1.2), 60, rng) for _ in range(20)]
    triangles = np.concatenate([create_terrain(LANE, FLAT, FLAT), *bushes])
    for step in range(20):
        obstacles = builder.update(scan_mesh(triangles, step=step, speed=8.0)).obstacles
        assert len(obstacles.id) > 10
        assert not obstacles.velocity.any()


@pytest.mark.parametrize("pattern", [name for name in LIDAR_PATTERNS if "rosette" not in name])
def test_resolution_and_field_of_view_come_from_the_data(pattern):
    builder = WorldBuilder(Settings())
    builder.update(scan_mesh(create_terrain(LANE, FLAT, FLAT), pattern))
    model, expected = builder.perception.sensor_model, LIDAR_PATTERNS[pattern]
    assert np.degrees(model.azimuth_resolution) == pytest.approx(expected.azimuth_step_deg, rel=0.1)
    assert model.field_of_view.sum() == pytest.approx(expected.field_of_view_deg, abs=2)


@pytest.mark.parametrize(("length", "is_masked"), [(0.2, True), (5.0, False)], ids=["mirror", "guardrail"])
def test_compact_returns_that_travel_with_the_vehicle_are_masked(length, is_masked):
    builder, scene = WorldBuilder(Settings()), BoxScene(speed=10)
    points = np.random.default_rng(0).uniform(
        [2 - length / 2, 1.5, 0.5], [2 + length / 2, 1.6, 1], (int(2000 * length), 3)
    )
    for step in range(6):
        world = builder.update(add_points(scene.render_frame(step / 10), points))
    assert (len(builder.perception.attachments.get_positions()) > 0) == is_masked
    assert (world.obstacles.pose[:, 0, 0] > 1).any() != is_masked


@pytest.mark.parametrize(
    ("select", "cause"),
    [
        (lambda points: np.c_[points[:, :2], np.full(len(points), 2.0)], "planar scan"),
        (lambda points: points[points[:, 2] > 0.3], "no ground returns"),
    ],
)
def test_planar_or_groundless_cloud_raises_sensor_fault(select, cause):
    frame = BoxScene((0, 8, 150, 1, 3), (0, -8, 150, 1, 3), (40, 0, 1, 16, 3)).render_frame()
    with pytest.raises(SensorFault, match=cause):
        build_world(replace(frame, points=select(frame.points)))
