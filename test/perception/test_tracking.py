"""Tracking and motion classification over sequences of sweeps."""

from collections import Counter

import numpy as np
import pytest
import shapely
from box_scene import BoxScene

from goalflow_ros.common.state import HEADING, SPEED, STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.evaluation.hazard_suite import run_hazard_episode
from goalflow_ros.geometry.transforms import compute_box_corners, rotate_vectors, to_local_frame, wrap_angle
from goalflow_ros.perception.lidar.free_space import RAY_COUNT, RING_COUNT, FreeSpaceGrid
from goalflow_ros.perception.tracking.detections import Detections
from goalflow_ros.perception.tracking.dynamic_objects import extract_dynamic_objects
from goalflow_ros.perception.tracking.track import COASTING, CONFIRMED, TRACK
from goalflow_ros.scene import Kind
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.world import WorldBuilder

CAR_SIZE = (4.6, 1.85, 1.5)
ROADSIDE = [
    (40, 9, 100, 0.3, 2.5),
    (30, -6, 12, 1, 1.1),
    *[(x, -3, *CAR_SIZE) for x in (12, 18, 24.5, 45, 60)],
    *[(x, 6, 0.15, 0.15, 4) for x in range(5, 90, 5)],
]
ROAD_USERS = {
    "lead": ((25, 0, *CAR_SIZE, 10, 0), Kind.VEHICLE),
    "oncoming": ((45, 3.5, *CAR_SIZE, -14, 0), Kind.VEHICLE),
    "crossing": ((35, -9, 1.85, 4.6, 1.5, 0, 9), Kind.VEHICLE),
    "bus": ((25, 3.5, 12, 2.5, 3.2, 8, 0), Kind.VEHICLE),
    "cyclist": ((20, -2, 1.8, 0.6, 1.7, 5, 0), Kind.BICYCLE),
    "pedestrian": ((28, -3, 0.5, 0.5, 1.7, 0, 1.5), Kind.PEDESTRIAN),
}


@pytest.mark.parametrize("rate", [5, 10, 20])
@pytest.mark.parametrize("speed", [3, 20])
def test_static_objects_have_zero_velocity(speed, rate):
    for world in BoxScene(*ROADSIDE, speed=speed).build_worlds(1.6, rate):
        assert len(world.obstacles.id) > 10
        assert not world.obstacles.velocity.any()


@pytest.mark.parametrize("rate", [5, 10, 20])
@pytest.mark.parametrize("name", ROAD_USERS)
def test_road_user_is_one_box_with_correct_velocity(name, rate):
    box, object_type = ROAD_USERS[name]
    worlds = BoxScene(box, speed=10, start_pose=(4e5, -7e4, 2.0)).build_worlds(1.2, rate)
    assert not worlds[0].obstacles.velocity.any()
    for world in worlds[round(0.6 * rate) :]:
        assert world.obstacles.kind.tolist() == [object_type]
        assert world.obstacles.velocity[0, 0] == pytest.approx(box[5:], abs=0.7)
    assert len({world.obstacles.id[0] for world in worlds[round(0.6 * rate) :]}) == 1


def test_stopped_vehicle_is_not_merged_with_passing_van():
    worlds = BoxScene((15, 3.5, 5.8, 2.1, 2.4, 6, 0), (36, 2.6, *CAR_SIZE)).build_worlds(2.0)
    for world in worlds[5:]:
        obstacles = world.obstacles
        assert (np.abs(obstacles.pose[obstacles.kind == Kind.GENERIC, 0, 0] - 35) < 2).any()


@pytest.mark.parametrize("rate", [5, 10, 20])
def test_pedestrian_behind_parked_vehicle_is_dynamic_before_entering_road(rate):
    worlds = BoxScene((24, -3.2, *CAR_SIZE), (26.9, -4.5, 0.5, 0.6, 1.85, 0, 1.4), speed=6).build_worlds(1.4, rate)
    for world in worlds[round(1.0 * rate) :]:
        is_pedestrian = world.obstacles.kind == Kind.PEDESTRIAN
        assert is_pedestrian.sum() == 1
        assert world.obstacles.velocity[is_pedestrian, 0][0] == pytest.approx([0, 1.4], abs=0.7)
        assert not world.obstacles.velocity[~is_pedestrian].any()


def test_occluded_pedestrian_coasts():
    worlds = BoxScene((20, -3.5, 5.8, 2.1, 2.6), (24.5, -8.5, 0.5, 0.6, 1.7, 0, 1.5)).build_worlds(3.4)
    for step in range(10, len(worlds)):
        obstacles = worlds[step].obstacles
        positions = obstacles.pose[obstacles.kind == Kind.PEDESTRIAN, 0, :2]
        assert (np.hypot(*(positions - [24.5, -8.5 + 0.15 * step]).T) < 1.0).sum() == 1


def test_pedestrian_track_survives_missed_detection():
    builder, vehicle = WorldBuilder(Settings()), (24, -3.2, *CAR_SIZE)
    for step in range(15):
        people = [] if step == 11 else [(26.9, -4.5, 0.5, 0.6, 1.85, 0, 1.4)]
        obstacles = builder.update(BoxScene(vehicle, *people, speed=6).render_frame(step / 10)).obstacles
        assert step < 10 or step == 11 or Kind.PEDESTRIAN in obstacles.kind


def test_coasting_pedestrian_is_deleted_in_free_space():
    builder = WorldBuilder(Settings())
    for step in range(60):
        person = (24.5, min(-8.5 + 0.15 * step, -4.5), 0.5, 0.6, 1.7)
        obstacles = builder.update(BoxScene((20, -3.5, 5.8, 2.1, 2.6), person).render_frame(step / 10)).obstacles
        assert (obstacles.pose[obstacles.kind == Kind.PEDESTRIAN, 0, 1] < -1.5).all()
    assert not obstacles.velocity.any()


def compute_pursuit_command(environment):
    """Return a pure pursuit command that slows for curves and for objects on the route."""
    state, arc_length = environment.state, environment.ego_arc
    x, y, _ = to_local_frame(environment.route.interpolate_poses(arc_length + 4 + 0.4 * state[SPEED]), state)
    ahead = environment.route.interpolate_poses(arc_length + np.arange(4, 40.0))
    target = 13 if np.abs(wrap_angle(ahead[:22, HEADING] - state[HEADING])).max() < 0.3 else 5
    acceleration = np.clip(target - state[SPEED], -3, 2)
    is_occupied = (np.linalg.norm(ahead[:, None, :2] - environment.dynamic_objects.pose[:, :2], axis=-1) < 1.8).any(
        axis=1
    )
    if is_occupied.any():
        acceleration = min(acceleration, 0.5 * (is_occupied.argmax() - 5 - 1.3 * state[SPEED]))
    return ControlCommand(
        np.arctan(2 * environment.settings.vehicle.wheelbase * y / (x * x + y * y)), acceleration, 0.0
    )


def test_tracking_accuracy_in_simulated_traffic():
    """Within 40 m. A vehicle counts once it has had 8 returns and been moving for 0.5 s."""
    counts, errors = Counter(), []
    for seed in range(3000, 3010):
        builder, visible_counts = WorldBuilder(Settings()), Counter()
        with GeneratedEnvironment(seed, Settings(), create_standard_rig()) as environment:
            road = environment.town.carriageway.buffer(-0.5)
            for _ in range(150):
                world, state, truth = (
                    builder.update(environment.render_frame(False)),
                    environment.state,
                    environment.dynamic_objects,
                )
                poses, velocities = to_local_frame(truth.pose, state), rotate_vectors(truth.velocity, -state[HEADING])
                obstacles, estimated_velocities = world.obstacles, world.obstacles.velocity[:, 0]
                true_polygons = shapely.polygons(compute_box_corners(poses, truth.size + 0.4))
                intersects = shapely.intersects(
                    true_polygons[:, None], shapely.polygons(compute_box_corners(obstacles.pose[:, 0], obstacles.size))
                )
                is_unmatched = ~intersects.any(axis=0) & (np.hypot(*obstacles.pose[:, 0, :2].T) < 40)
                is_dynamic = estimated_velocities.any(axis=1)
                positions = rotate_vectors(obstacles.pose[is_unmatched, 0, :2], state[HEADING]) + state[:2]
                counts.update(sweeps=1, false_dynamic=(is_unmatched & is_dynamic).sum())
                counts.update(false_obstacles=shapely.contains_xy(road, *positions.T).sum())
                elevated_points = world.cloud[world.cloud[:, 2] > 0.3]
                for vehicle in np.flatnonzero((truth.kind == Kind.VEHICLE) & (np.hypot(*poses[:, :2].T) < 40)):
                    is_visible = shapely.contains_xy(true_polygons[vehicle], *elevated_points[:, :2].T).sum() >= 8
                    is_moving = np.hypot(*velocities[vehicle]) > 0.8
                    visible_counts[truth.id[vehicle]] = (visible_counts[truth.id[vehicle]] + 1) * (
                        is_visible and is_moving
                    )
                    if visible_counts[truth.id[vehicle]] * STEP_S > 0.5:
                        counts.update(vehicles=1, with_static_fragment=(intersects[vehicle] & ~is_dynamic).any())
                        errors.extend(
                            np.hypot(*(estimated_velocities[intersects[vehicle] & is_dynamic] - velocities[vehicle]).T)
                        )
                environment.step(compute_pursuit_command(environment))
                if len(environment.find_contacts().id):  # the controller never yields
                    break
    median, high = np.percentile(errors, [50, 90])
    print({name: int(count) for name, count in counts.items()}, f"velocity error: p50 {median:.2f}, p90 {high:.2f} m/s")
    assert counts["vehicles"] > 200
    assert counts["false_dynamic"] + counts["false_obstacles"] < 0.03 * counts["sweeps"]
    assert counts["with_static_fragment"] < 0.05 * counts["vehicles"]
    assert median < 0.3
    assert high < 1.2


def test_braking_leader_speed_error_is_bounded():
    builder = WorldBuilder(Settings())
    for step in range(25):
        braking_time = max(step * STEP_S - 1, 0)
        lead = BoxScene((30 + 15 * step * STEP_S - 3.5 * braking_time**2, 0, *CAR_SIZE), speed=12)
        obstacles = builder.update(lead.render_frame(step * STEP_S)).obstacles
        if step > 3:
            assert -1.5 < obstacles.velocity[0, 0, 0] - (15 - 7 * braking_time) < (1.2 if braking_time < 0.4 else 0.5)


def test_moving_vehicle_occluded_by_leader_is_dynamic():
    worlds = BoxScene((20, 0, *CAR_SIZE, 15, 0), (55, 0, 4.6, 1.85, 1.75, 14, 0), speed=15).build_worlds(2.0)
    for world in worlds[6:]:
        is_far = world.obstacles.pose[:, 0, 0] > 40
        assert is_far.any()
        assert world.obstacles.velocity[is_far, 0, 0] == pytest.approx(14, abs=1.5)


def test_stopped_vehicle_occluded_by_leader_is_static():
    worlds = BoxScene((20, 0, *CAR_SIZE, 15, 0), (70, 0, 4.6, 1.85, 1.9), speed=15).build_worlds(2.0)
    for time, world in list(enumerate(worlds))[6:]:
        is_static = ~world.obstacles.velocity[:, 0].any(axis=1)
        assert (np.abs(world.obstacles.pose[is_static, 0, 0] + 1.5 * time - 70) < 3).any()


def test_new_object_ahead_does_not_inherit_follower_velocity():
    builder, follower = WorldBuilder(Settings()), (-12, 0, *CAR_SIZE, 12, 0)
    for step in range(10):
        builder.update(BoxScene(follower, speed=12).render_frame(step / 10))
    for step in (10, 11):
        obstacles = builder.update(
            BoxScene(follower, (35, 0, 0.5, 0.5, 1.7), speed=12).render_frame(step / 10)
        ).obstacles
        assert obstacles.velocity[:, 0].any(axis=1).tolist() == (obstacles.pose[:, 0, 0] < 0).tolist() == [True, False]


@pytest.mark.parametrize(
    ("age", "offset", "speed", "evidence_count", "keeps_velocity"),
    [
        (0.2, 0, 14, 3, True),
        (0.6, 0, 14, 3, False),
        (0.2, 2, 14, 3, False),
        (0.2, 0, 3, 3, False),
        (0.2, 0, 14, 1, False),
    ],
)
def test_coasting_vehicle_absorbs_new_cluster_at_its_predicted_position(
    age, offset, speed, evidence_count, keeps_velocity
):
    tracks = np.zeros(2, TRACK)
    tracks["motion_time"] = tracks["object_time"] = -np.inf
    coasting, tentative = tracks
    coasting["status"], coasting["detection"], coasting["object_time"] = COASTING, -1, 1.0
    coasting["object_box"], coasting["object_velocity"] = [30.0, 0.0, 0.0, 0.2, 1.8, 1.4], [speed, 0.0]
    coasting["evidence_count"] = evidence_count
    tentative["box"], tentative["hit_count"] = coasting["object_box"] + np.r_[speed * age, offset, 0, 0, 0, 0], 1
    cells = np.c_[np.full(9, 30 + speed * age), offset + np.linspace(-0.8, 0.8, 9), np.ones((9, 5))]
    flags = np.zeros((1, 2), bool), np.ones(1, bool), np.zeros(1, bool)
    detections = Detections(cells, np.array([0, 9]), tracks["box"][1:].copy(), *flags, 1)
    all_free = np.full((RING_COUNT, RAY_COUNT), -1000, np.int16)
    grid = FreeSpaceGrid(1.0 + age, 0.0, np.array([0.0, 0.0, 2.0]), all_free, np.full(RAY_COUNT, np.inf))
    objects = extract_dynamic_objects(tracks, detections, grid, 0.007)
    assert tracks["object_velocity"][objects.track_indices].tolist() == [[speed, 0]] * keeps_velocity
    assert objects.is_static[0] != keeps_velocity


def extract_vehicle_with_faces(tracks, face_positions, time, fitted_heading=np.pi / 2):
    """Return the dynamic objects of a sweep whose clusters are faces 1.6 m wide at x = `face_positions`, in m."""
    count = len(face_positions)
    cells = np.c_[np.repeat(face_positions, 9), np.tile(np.linspace(-0.8, 0.8, 9), count), np.ones((9 * count, 5))]
    boxes = np.array([[x, 0.0, fitted_heading, 1.6, 0.0, 1.0] for x in face_positions])
    is_detected = tracks["detection"] >= 0
    tracks["box"][is_detected] = boxes[tracks["detection"][is_detected]]
    flags = np.zeros((count, 2), bool), np.ones(count, bool), np.zeros(count, bool)
    all_free = np.full((RING_COUNT, RAY_COUNT), -1000, np.int16)
    grid = FreeSpaceGrid(time, 0.0, np.array([0.0, 0.0, 2.0]), all_free, np.full(RAY_COUNT, np.inf))
    return extract_dynamic_objects(tracks, Detections(cells, 9 * np.arange(count + 1), boxes, *flags, count), grid, 0.0)


def create_vehicle_tracks(count):
    """Return confirmed tracks at 8 m/s. The first was a vehicle from x = 10 to 14 m at time 1 s."""
    tracks = np.zeros(count, TRACK)
    tracks["motion_time"] = tracks["object_time"] = -np.inf
    tracks["status"], tracks["hit_count"], tracks["mean"] = CONFIRMED, 5, [0.0, 0.0, 8.0, 0.0]
    tracks["covariance"] = 0.01 * np.eye(4)
    vehicle = tracks[0]
    vehicle["motion_time"], vehicle["object_time"], vehicle["evidence_count"] = 1.0, 1.0, 3
    vehicle["object_box"], vehicle["object_velocity"] = [12.0, 0.0, 0.0, 4.0, 1.6, 1.0], [8.0, 0.0]
    return tracks


@pytest.mark.parametrize(("rear_position", "is_merged"), [(10.8, True), (10.0, False)])
def test_rear_face_stays_with_vehicle_whose_track_continues_on_its_roof(rear_position, is_merged):
    objects = extract_vehicle_with_faces(create_vehicle_tracks(1), [14.0, rear_position], 1.1)
    assert objects.is_static.tolist() == [False, not is_merged]
    assert objects.boxes[0, 0] == pytest.approx((14.0 + rear_position) / 2 if is_merged else 14.0)


def test_vehicle_keeps_its_heading_when_the_fit_rotates_its_box():
    tracks = create_vehicle_tracks(1)
    tracks["mean"][0, 2:] = 8 * np.cos(0.6), 8 * np.sin(0.6)
    objects = extract_vehicle_with_faces(tracks, [14.0, 10.8], 1.1, fitted_heading=0.6)
    assert objects.boxes[0, 2:5] == pytest.approx([0.0, 3.2, 1.6])
    assert abs(tracks["object_velocity"][0, 1]) < 1.2


@pytest.mark.parametrize(("speed", "expected_motion_time"), [(7.0, 1.3), (4.0, -np.inf)])
def test_track_inherits_motion_from_coasting_vehicle_with_same_velocity(speed, expected_motion_time):
    tracks = create_vehicle_tracks(2)
    tracks[0]["status"], tracks[0]["detection"], tracks[1]["mean"][2] = COASTING, -1, speed
    extract_vehicle_with_faces(tracks, [12.4], 1.3)
    assert tracks[1]["motion_time"] == expected_motion_time


def test_low_animal_is_tracked():
    worlds = BoxScene((14, -4, 0.3, 0.8, 0.4, 0, 2)).build_worlds(1.2)
    assert worlds[-1].obstacles.velocity[:, 0] == pytest.approx(np.array([[0, 2]]), abs=0.5)


def test_animal_in_sparse_pattern_is_confirmed_in_time():
    result = run_hazard_episode(1018, Settings(), True)
    assert (result.hazard, result.lidar) == ("animal", "solid-state rosette")
    assert not result.has_failed


@pytest.mark.parametrize("distance", [35, 55])
def test_side_returns_of_long_vehicle_belong_to_its_box(distance):
    for world in BoxScene((distance, 3.4, 14, 2.6, 1.6, 17, 0), speed=15).build_worlds(1.5)[8:]:
        assert world.obstacles.velocity[:, 0, 0] == pytest.approx([17], abs=1)


def test_distant_vehicle_behind_low_occluder_is_dynamic():
    """The occluder is static, so its velocity cannot be inherited, and no ray passes under the vehicle."""
    worlds = BoxScene((30, 0, 0.2, 8, 1.2), (60, 0, 4.6, 1.85, 1.7, 12, 0)).build_worlds(1.2)
    for world in worlds[8:]:
        is_far = world.obstacles.pose[:, 0, 0] > 50
        assert world.obstacles.velocity[is_far, 0, 0] == pytest.approx([12], abs=1)


def test_new_object_does_not_inherit_cyclist_velocity():
    builder, cyclist = WorldBuilder(Settings()), (12, 0, 1.8, 0.6, 1.3, 5, 0)
    for step in range(10):
        builder.update(BoxScene(cyclist, speed=5).render_frame(step / 10))
    obstacles = builder.update(BoxScene(cyclist, (35, 0, 0.5, 0.5, 1.7), speed=5).render_frame(1.0)).obstacles
    assert obstacles.velocity[:, 0].any(axis=1).tolist() == [True, False]
