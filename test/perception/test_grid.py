"""The world-fixed grid, and the validation rules that read the perception output."""

from dataclasses import replace

import numpy as np
import pytest
from box_scene import BoxScene
from hypothesis import given, settings
from hypothesis import strategies as st

from goalflow_ros.common.state import ACCELERATION, POSE_COUNT, POSE_INTERVAL_S, SPEED, STATE_TIMES_S
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.safety.check import check, check_states
from goalflow_ros.safety.scene_file import load_scene, save_scene
from goalflow_ros.scene import OccupancyGrid, SurfaceState
from goalflow_ros.world import SensorFault, WorldBuilder

DRIVABLE = [SurfaceState.INTERPOLATED, SurfaceState.MEASURED]


def get_lane_states(world, start, stop):
    return world.grid.get_states(
        np.stack(np.meshgrid(np.arange(start, stop, 0.25), [-1, 0, 1]), axis=-1).reshape(-1, 2)
    )


def create_straight_plan(speed):
    return np.c_[speed * POSE_INTERVAL_S * np.arange(1, POSE_COUNT + 1), np.zeros((POSE_COUNT, 2))][None]


def get_violation(world, speed):
    violation = check(create_straight_plan(speed), replace(world, sight=None), Settings()).veto(0)
    return violation and violation.cause


def create_pit(start, length, depth):
    return (-300, 0), (start, 0), (start + 0.01, -depth), (start + length, -depth), (start + length + 0.01, 0), (900, 0)


def remove_sector(frame, start_deg, stop_deg):
    x, y, _ = (frame.points - frame.lidar_origin).T
    azimuths = np.degrees(np.arctan2(y, x))
    return replace(frame, points=frame.points[(azimuths < start_deg) | (azimuths > stop_deg)])


def has_obstacle_near(world, x, y):
    return bool((np.hypot(*(world.obstacles.pose[:, 0, :2] - [x, y]).T) < 1.0).any())


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(-1e5, 1e5), st.floats(-1e5, 1e5), st.floats(-3.1, 3.1))
def test_free_road_is_drivable_from_the_first_sweep_at_any_pose(x, y, heading):
    for world in BoxScene(speed=14, start_pose=(x, y, heading)).build_worlds(0.1):
        assert np.isin(get_lane_states(world, 0, 40), DRIVABLE).all()
        assert get_violation(world, 14) is None


@pytest.mark.parametrize(("length", "depth"), [(500, 3.0), (500, 0.8), (3, 1.5), (2, 0.8)])
def test_pit_is_not_drivable(length, depth):
    world = BoxScene(speed=10, profile=create_pit(35, length, depth)).build_worlds(2.1)[-1]
    assert np.isin(get_lane_states(world, 0, 12), DRIVABLE).all()
    assert get_violation(world, 10) == "unobserved"


def test_shadow_is_drivable_behind_a_leader_and_unknown_behind_a_stopped_truck():
    behind_leader = BoxScene((20, 0, 6, 2.5, 3, 15, 0), speed=15).build_worlds(0.6)[-1]
    assert np.isin(get_lane_states(behind_leader, 0, 38), DRIVABLE).all()
    assert not get_lane_states(BoxScene((20, 0, 6, 2.5, 3)).build_worlds(0.6)[-1], 20, 38).any()


def test_packet_loss_is_tolerated_and_persistent_blockage_reports_sector():
    scene, builder = BoxScene((30, 0, 4.5, 1.8, 1.5), speed=5), WorldBuilder(Settings())
    for step in range(5):
        builder.update(scene.render_frame(step / 10))
    for step in range(5, 9):
        world = builder.update(remove_sector(scene.render_frame(step / 10), -6, 6))
        assert has_obstacle_near(world, 27.75 - step / 2, 0)
        assert np.isin(get_lane_states(world, 0, 20), DRIVABLE).all()
    with pytest.raises(SensorFault, match=r"blocked ahead: no returns between -[56] and [56] degrees"):
        builder.update(remove_sector(scene.render_frame(0.9), -6, 6))


def test_space_outside_a_narrow_field_of_view_is_unknown():
    frame = remove_sector(remove_sector(BoxScene().render_frame(), 15, 181), -181, -15)
    grid = WorldBuilder(Settings()).update(frame).grid
    assert np.isin(grid.get_states(np.array([[20.0, 0], [20, 12], [20, -12]])), DRIVABLE).tolist() == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("memory", "is_kept"), [(-1, True), (5, False)])
def test_obstacle_in_blind_zone_persists_unless_timeout_is_set(memory, is_kept):
    builder = WorldBuilder(load_settings(None, [], {"world.memory": memory}))
    scene = BoxScene((9.5, 0, 0.3, 0.6, 0.22), speed=1)
    for step in range(11):
        builder.update(frame := scene.render_frame(step / 2))
    frame = replace(frame, points=frame.points[np.hypot(*frame.points[:, :2].T) > 6], state=frame.state * np.eye(11)[0])
    for step in range(1, 60):
        world = builder.update(replace(frame, stamp_ns=frame.stamp_ns + step * 900_000_000))
    assert has_obstacle_near(world, 4.4, 0) == is_kept


def test_boom_is_cleared_by_rays_through_it_and_not_by_rays_under_it():
    builder, boom = WorldBuilder(Settings()), BoxScene((30, 0, 0.1, 4, 0.1), base_height=1.0, speed=5)
    is_detected = [
        has_obstacle_near(builder.update(boom.render_frame(step / 10)), 30 - step / 2, 0) for step in range(40)
    ]
    assert all(is_detected[is_detected.index(True) :])
    assert is_detected.index(True) < 15
    for step in range(40, 50):
        world = builder.update(BoxScene(speed=5).render_frame(step / 10))
    assert len(world.obstacles.id) == 0


@pytest.mark.parametrize(
    ("gap", "speed", "height", "expected"),
    [(0.6, 8, 1.7, "standing_person"), (1.4, 8, 1.7, None), (0.6, 1.8, 1.7, None), (0.6, 8, 4.0, None)],
)
def test_person_sized_object_is_passed_with_clearance_or_slowly(gap, speed, height, expected):
    world = BoxScene((4 + 3.3 * speed, 1.15 + gap + 0.25, 0.4, 0.5, height), speed=speed).build_worlds(0.3)[-1]
    assert get_violation(world, speed) == expected


@pytest.mark.parametrize(
    ("gap", "curvature", "is_rejected"), [(0.7, 0.0, False), (1.15, 0.0, False), (1.15, 0.03, True)]
)
def test_allowance_for_late_recognition_does_not_cover_steering_toward_person(gap, curvature, is_rejected):
    world = BoxScene((9.5, 1.15 + gap + 0.25, 0.4, 0.5, 1.7), speed=8).build_worlds(0.3)[-1]
    arc_lengths = 8 * STATE_TIMES_S
    states = np.tile(world.ego, (len(arc_lengths), 1))
    states[:, :3] = np.c_[arc_lengths, curvature * arc_lengths**2 / 2, curvature * arc_lengths]
    states[:, SPEED] = np.maximum(8 - 3.5 * STATE_TIMES_S, 0)
    result = check_states(states[None], states[None, :, :3].copy(), replace(world, sight=None), Settings())
    assert ("standing_person" in result.vetoes()) == is_rejected


@pytest.mark.parametrize(("gap", "is_limited"), [(0.6, True), (1.4, False)])
def test_speed_limit_is_walking_speed_next_to_a_person_sized_object(gap, is_limited):
    world = BoxScene((8, 1.15 + gap + 0.25, 0.4, 0.5, 1.7), speed=1).build_worlds(0.3)[-1]
    assert (world.speed_limit < 2) == is_limited


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(3, 14), st.floats(8, 40))
def test_plan_is_accepted_exactly_if_it_can_stop_on_observed_ground(speed, edge):
    surface = np.zeros((200, 40), np.uint8)
    surface[: round(2 * (edge + 10))] = SurfaceState.MEASURED
    grid = OccupancyGrid(surface, np.array([-10.0, -10.0, 0.0]), 0.5, np.zeros((0, 3)))
    margin = edge - (4.049 + 0.5 * speed + speed**2 / 14 + 1.0)
    violation = get_violation(replace(BoxScene(speed=speed).build_worlds()[0], grid=grid), speed)
    assert abs(margin) < 0.5 or violation == (None if margin > 0 else "unobserved")


@pytest.mark.parametrize(("margin", "expected"), [(0.6, "unobserved"), (3.5, None)])
def test_braking_plan_needs_a_margin_for_the_latency(margin, expected):
    """`margin` is the observed ground beyond the end of the plan's own braking maneuver."""
    speed, times = 14.0, POSE_INTERVAL_S * np.arange(1, POSE_COUNT + 1)
    world = replace(BoxScene(speed=speed).build_worlds()[0], sight=None)
    world.ego[ACCELERATION] = -3.0
    plan = np.c_[speed * times - 1.5 * times**2, np.zeros((POSE_COUNT, 2))][None]
    rollout = check(plan, world, Settings()).states[0]
    edge = 4.049 + rollout[5, 0] + rollout[5, SPEED] ** 2 / 14 + 1.0 + margin
    surface = np.full((200, 40), SurfaceState.MEASURED, np.uint8)
    grid = OccupancyGrid(surface, np.array([edge - 100, -10.0, 0.0]), 0.5, np.zeros((0, 3)))
    violation = check(plan, replace(world, grid=grid), Settings()).veto(0)
    assert (violation and violation.cause) == expected


@given(st.integers(17, 22), st.integers(1, 2))
def test_single_unobserved_cell_is_tolerated_and_two_are_not(column, cell_count):
    surface = np.full((200, 40), SurfaceState.MEASURED, np.uint8)
    first_column = column if cell_count == 1 else 19
    surface[40, first_column : first_column + cell_count] = SurfaceState.HOLE
    grid = OccupancyGrid(surface, np.array([-10.0, -10.0, 0.0]), 0.5, np.zeros((0, 3)))
    violation = get_violation(replace(BoxScene(speed=10).build_worlds()[0], grid=grid), 10)
    assert violation == (None if cell_count == 1 else "unobserved")


def test_stray_return_beside_a_vehicle_is_not_stored():
    builder, frame = WorldBuilder(Settings()), BoxScene((7.7, 0, 4.6, 1.9, 1.5)).render_frame()
    for step in range(5):
        stray = np.array([[5.19, 0.1, 0.9]] * (step == 3), np.float32).reshape(-1, 3)
        world = builder.update(replace(frame, stamp_ns=step * 10**8, points=np.r_[frame.points, stray]))
        assert step != 3 or (world.cloud[:, 2] > 0.5)[np.abs(world.cloud[:, 0] - 5.19) < 1e-3].any()
        assert world.grid.occupied[:, 0].min(initial=np.inf) > 5.3


def test_stored_cells_do_not_accumulate_over_a_long_drive():
    builder, frame = WorldBuilder(Settings()), BoxScene((0, 5, 400, 0.3, 1), speed=20).render_frame()
    counts = []
    for step in range(100):
        state = frame.state + np.eye(11)[0] * 4 * step
        world = builder.update(replace(frame, state=state, stamp_ns=frame.stamp_ns + step * 200_000_000))
        counts.append(len(world.grid.occupied))
    assert 0 < max(counts[50:]) <= 1.1 * max(counts[:50])


def test_scene_file_keeps_the_grid(tmp_path):
    world = BoxScene((25, 2, 0.4, 0.5, 1.7), speed=10, profile=create_pit(16, 500, 3)).build_worlds(0.3)[-1]
    save_scene(tmp_path / "scene.npz", world, create_straight_plan(10))
    loaded = load_scene(tmp_path / "scene.npz").world
    assert np.array_equal(loaded.grid.surface, world.grid.surface)
    assert np.array_equal(loaded.person_sized_ids, world.person_sized_ids)
    assert get_violation(loaded, 10) == "unobserved"


def test_blind_zone_is_drivable_after_outage_that_ends_on_unobserved_ground():
    scene, builder = BoxScene(speed=25), WorldBuilder(Settings())
    builder.update(scene.render_frame(0.0))
    for time in np.arange(0.8, 5.0, 0.8):
        with pytest.raises(SensorFault):
            builder.update(remove_sector(scene.render_frame(time), -6, 6))
    assert np.isin(get_lane_states(builder.update(scene.render_frame(5.0)), 0, 30), DRIVABLE).all()
