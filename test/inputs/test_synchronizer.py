"""Synchronization, frame resolution and health monitoring, from messages to frames."""

import faults
import numpy as np
import pytest
import shapely
import street
from hypothesis import given
from hypothesis import strategies as st
from street import get_stamp_ns

from goalflow_ros.common.state import ACCELERATION
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.inputs.errors import InputErrorType, InvalidMessageError
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.primitives import build_header, build_twist

START_NS = get_stamp_ns(0)
LIDAR_EXTRINSICS = planar_pose_to_matrix(np.array([1.4, 0.0, 0.0]), 2.0)


def create_synchronizer(*assignments):
    return InputSynchronizer(load_settings(None, list(assignments), {}))


def feed_messages(synchronizer, messages, now_ns):
    """Pass (topic, spec) pairs or a dictionary to `synchronizer`, and return the frames that it yields."""
    frames = []
    for topic, spec in messages.items() if isinstance(messages, dict) else messages:
        synchronizer.receive_message(topic, spec.to_message(), now_ns)
        if snapshot := synchronizer.take_snapshot(now_ns):
            frames.append(snapshot.decode_frame())
    return frames


def feed_tick(synchronizer, tick):
    return feed_messages(synchronizer, street.build_messages(tick), get_stamp_ns(tick))


def decode_first_frame(overrides, *assignments):
    """Return the frame of tick 0. `overrides` replaces messages by topic; None omits one."""
    messages = {topic: spec for topic, spec in (dict(street.build_messages(0)) | overrides).items() if spec}
    cloud = messages.pop("points")
    (frame,) = feed_messages(create_synchronizer(*assignments), messages | {"points": cloud}, START_NS)
    return frame


def get_camera_extrinsics(frame):
    return {f"camera_{name}": camera.calibration.mount for name, camera in frame.cameras.items()}


def get_error_types(synchronizer, now_ns):
    return {entry.topic: entry.error.type for entry in synchronizer.get_health(now_ns) if entry.error}


def assert_frames_close(actual, expected):
    assert actual.stamp_ns == expected.stamp_ns
    for name in ("state", "points", "lidar_origin", "destination"):
        assert np.allclose(getattr(actual, name), getattr(expected, name), atol=1e-4, rtol=0), name
    for name, camera in expected.cameras.items():
        assert np.array_equal(actual.cameras[name].image, camera.image)
        assert np.allclose(actual.cameras[name].calibration.mount, camera.calibration.mount)


@given(st.permutations(range(10)), st.permutations(range(8)))
def test_frame_is_independent_of_arrival_order(first_order, second_order):
    synchronizer = create_synchronizer()
    for topic, _ in street.build_messages(0):
        synchronizer.expect_topic(topic)
    for tick, order in enumerate([first_order, second_order]):
        messages = street.build_messages(tick)
        (frame,) = feed_messages(synchronizer, [messages[index] for index in order], get_stamp_ns(tick))
        assert_frames_close(frame, street.create_frame(tick))


def test_faster_odometry_and_images_are_matched_to_cloud_stamp():
    synchronizer = create_synchronizer()
    feed_tick(synchronizer, 0)
    for tick in (0.33, 0.66, 1.02, 1.35, 1.68):
        feed_messages(synchronizer, street.build_messages(tick)[:-1], get_stamp_ns(tick))
    (frame,) = feed_messages(synchronizer, street.build_messages(1)[-1:], get_stamp_ns(1.7))
    assert np.allclose(frame.state, street.create_frame(1).state)
    assert np.array_equal(frame.cameras["front"].image, street.create_frame(1.02).cameras["front"].image)


def test_cloud_waits_for_lost_image_until_sync_wait_expires():
    synchronizer = create_synchronizer()
    feed_tick(synchronizer, 0)
    messages = [(topic, spec) for topic, spec in street.build_messages(1) if topic != faults.FRONT_IMAGE_TOPIC]
    assert not feed_messages(synchronizer, messages, get_stamp_ns(1))
    assert synchronizer.take_snapshot(get_stamp_ns(2)).stamp_ns == get_stamp_ns(1)


def test_health_counts_lost_messages_from_stamp_gap():
    synchronizer = create_synchronizer()
    for tick in (0, 1, 2, 5):
        feed_tick(synchronizer, tick)
    assert {entry.topic: entry.lost_count for entry in synchronizer.get_health(get_stamp_ns(5))}["points"] == 2


def test_extrinsics_from_settings_replace_tf():
    extrinsics = {
        "points": "1.4 0 2 0 0 0",
        "front": "1.7 0 1.5 0 0 0",
        "left": "1.7 0 1.5 0 0 0.96",
        "right": "1.7, 0, 1.5, 0, 0, -0.96",
    }
    assignments = [f"inputs.mounts.{name}={text}" for name, text in extrinsics.items()]
    assert_frames_close(decode_first_frame({"/tf_static": None}, *assignments), street.create_frame(0))


def test_offset_base_frame_and_rotated_lidar_are_converted_to_axle_frame():
    expected = street.create_frame(0)
    base_to_axle = planar_pose_to_matrix(np.array([1.5, 0.2, 0.0]), 0.4)
    lidar_to_axle = planar_pose_to_matrix(np.array([1.4, 0.0, -np.pi / 2]), 2.0)
    sensors_to_axle = {"lidar": lidar_to_axle} | get_camera_extrinsics(expected)
    sensors_to_base = {name: np.linalg.inv(base_to_axle) @ transform for name, transform in sensors_to_axle.items()}
    base_state = expected.state.copy()
    base_state[:2] = to_parent_frame(base_to_axle[:2, 3], expected.state)
    lidar_points = (expected.points - lidar_to_axle[:3, 3]) @ lidar_to_axle[:3, :3]
    overrides = {
        "/tf_static": inputs.build_transforms(START_NS, sensors_to_base),
        "odom": inputs.build_odometry(START_NS, base_state),
        "points": inputs.build_point_cloud(START_NS, "lidar", lidar_points),
    }
    assert_frames_close(decode_first_frame(overrides, "inputs.base={x: 1.5, y: 0.2, z: 0.4}"), expected)


def test_sensor_frames_may_be_children_of_fixed_frame():
    expected = street.create_frame(0)
    extrinsics = {"lidar": LIDAR_EXTRINSICS, "base_link": np.eye(4)} | get_camera_extrinsics(expected)
    poses = {name: planar_pose_to_matrix(expected.state) @ transform for name, transform in extrinsics.items()}
    overrides = {"/tf_static": None, "/tf": inputs.build_transforms(START_NS, poses, parent="odom")}
    assert_frames_close(decode_first_frame(overrides), expected)


@pytest.mark.parametrize("delayed_frame_id", ["base_link", "lidar"])
def test_extrinsics_through_fixed_frame_tolerate_one_delayed_transform(delayed_frame_id):
    synchronizer = create_synchronizer()
    for tick in range(2):
        expected, messages = street.create_frame(tick), dict(street.build_messages(tick))
        poses = {
            frame_id: planar_pose_to_matrix(expected.state) @ transform
            for frame_id, transform in {"lidar": LIDAR_EXTRINSICS, "base_link": np.eye(4)}.items()
            if not (tick and frame_id == delayed_frame_id)
        }
        cloud, tf = messages.pop("points"), inputs.build_transforms(expected.stamp_ns, poses, parent="odom")
        (frame,) = feed_messages(synchronizer, messages | {"/tf": tf, "points": cloud}, expected.stamp_ns)
        assert_frames_close(frame, expected)


def test_cycle_period_decimates_clouds_without_counting_them_as_skipped():
    synchronizer = create_synchronizer("inputs.cycle_period=0.2")
    frames = [frame for tick in range(6) for frame in feed_tick(synchronizer, tick)]
    assert [frame.stamp_ns for frame in frames] == [get_stamp_ns(tick) for tick in (0, 2, 4)]
    assert synchronizer.skipped_count == 0


def test_optional_camera_stays_monitored_after_reset():
    synchronizer = create_synchronizer()
    feed_tick(synchronizer, 0)
    synchronizer.reset()
    messages = [(topic, spec) for topic, spec in street.build_messages(1) if "left" not in topic]
    assert not feed_messages(synchronizer, messages, get_stamp_ns(3))
    assert synchronizer.describe_critical_errors(get_stamp_ns(3)) == "camera/left/image: no message yet"


def test_base_frame_goal_older_than_odometry_is_rejected():
    goal = inputs.build_goal(get_stamp_ns(-600), np.array([30.0, 0.0]), "base_link")
    with pytest.raises(InvalidMessageError, match=r"goal_pose: .* send it again"):
        decode_first_frame({"goal_pose": goal})


def test_stale_localization_transform_is_critical_error():
    synchronizer = create_synchronizer()
    messages = dict(street.build_messages(0)) | {
        "/tf": inputs.build_transforms(START_NS, {"odom": np.eye(4)}, parent="map"),
        "goal_pose": inputs.build_goal(START_NS, np.ones(2), "map"),
    }
    assert feed_messages(synchronizer, messages, START_NS)
    feed_tick(synchronizer, 60)
    expected_message = "goal_pose: the transform from 'map' to 'odom' is stale"
    assert synchronizer.describe_critical_errors(get_stamp_ns(60)) == expected_message
    assert get_error_types(synchronizer, get_stamp_ns(60)) == {"goal_pose": InputErrorType.TRANSFORM}


def test_stale_direct_goal_is_noncritical_error():
    synchronizer = create_synchronizer("goal.mode=direct")
    feed_tick(synchronizer, 0)
    assert feed_tick(synchronizer, 9)
    assert get_error_types(synchronizer, get_stamp_ns(9)) == {"goal_pose": InputErrorType.STALE}


def test_ego_vehicle_is_removed_from_objects():
    x, y, heading = street.ORIGIN
    frame = decode_first_frame(
        {"objects": faults.build_objects(START_NS, [[x, y, heading, 0, 0], [x + 9, y, 0, 0, 0]])}
    )
    assert frame.objects.pose[:, 0].tolist() == [x + 9]


def test_critical_errors_name_missing_inputs_and_transforms():
    synchronizer = create_synchronizer()
    expected_message = "odom, points, camera/front/image, goal_pose: no message yet"
    assert synchronizer.describe_critical_errors(START_NS) == expected_message
    messages = dict(street.build_messages(0)) | {"goal_pose": inputs.build_goal(START_NS, np.zeros(2), "map")}
    messages = {topic: messages[topic] for topic in ("odom", "points", faults.FRONT_IMAGE_TOPIC, "goal_pose")}
    assert not feed_messages(synchronizer, messages, START_NS)
    assert synchronizer.describe_critical_errors(START_NS).split("; ") == [
        "points: no transform from 'lidar' to 'base_link'",
        "publish it on /tf_static or set inputs.mounts.points",
        "camera/front/image: no message on camera/front/camera_info yet",
        "goal_pose: no transform from 'map' to 'odom'",
    ]


@pytest.mark.parametrize(("now_ns", "expected_relation"), [(0, "ahead of"), (2 * START_NS, "behind")])
def test_critical_errors_name_clock_mismatch(now_ns, expected_relation):
    synchronizer = create_synchronizer()
    assert not feed_messages(synchronizer, street.build_messages(0), now_ns)
    assert f"{expected_relation} the clock; check use_sim_time" in synchronizer.describe_critical_errors(now_ns)


def test_goal_route_and_objects_are_transformed_from_utm_scale_map_frame():
    odom_in_map, expected = np.array([4.5e5, 5.4e6, 2.0]), street.create_frame(0)
    route = to_parent_frame(np.array([[0.0, 0.0], [90.0, 3.0]]), street.ORIGIN)
    x, y = to_parent_frame(np.array([5.0, 6.0]), odom_in_map)
    frame = decode_first_frame(
        {
            "/tf": inputs.build_transforms(START_NS, {"odom": planar_pose_to_matrix(odom_in_map)}, parent="map"),
            "goal_pose": inputs.build_goal(START_NS, to_parent_frame(expected.destination, odom_in_map), "map"),
            "route": inputs.build_route(START_NS, to_parent_frame(route, odom_in_map), "map"),
            "objects": faults.build_objects(get_stamp_ns(-2), [[x, y, 2.0, 10 * np.cos(2.0), 10 * np.sin(2.0)]], "map"),
        }
    )
    assert_frames_close(frame, expected)
    assert np.allclose(frame.route, route)
    assert np.allclose(frame.objects.pose, [[7.0, 6.0, 0.0]], atol=1e-6)
    assert np.allclose(frame.objects.velocity, [[10.0, 0.0]])


def test_base_frame_goal_does_not_move_with_vehicle():
    synchronizer, goal = create_synchronizer(), np.array([30.0, 2.0])
    messages = dict(street.build_messages(0)) | {"goal_pose": inputs.build_goal(START_NS, goal, "base_link")}
    feed_messages(synchronizer, messages, START_NS)
    (frame,) = feed_tick(synchronizer, 1)
    assert np.allclose(frame.destination, to_parent_frame(goal, street.ORIGIN))


def test_occupancy_grid_is_converted_to_polygons_once():
    is_drivable = np.zeros((100, 400), bool)
    is_drivable[20:80], is_drivable[40:60, 100:120], is_drivable[5, 5] = True, False, True
    grid_origin, synchronizer = np.array([90.0, -50.0, 0.6]), create_synchronizer()
    grid = ("drivable_area", inputs.build_drivable_area(START_NS, is_drivable, 0.25, grid_origin))
    (first,) = feed_messages(synchronizer, [grid, *street.build_messages(0)], START_NS)
    (second,) = feed_tick(synchronizer, 1)
    assert first.road is second.road
    exterior, hole = (to_local_frame(ring, grid_origin) for ring in first.road.polygons.get_rings())
    actual, expected = shapely.Polygon(exterior, [hole]), shapely.box(0, 5, 100, 20) - shapely.box(25, 10, 30, 15)
    assert expected.buffer(0.06).contains(actual)
    assert actual.contains(expected.buffer(-0.35))


def test_half_sweeps_and_second_lidar_are_merged():
    synchronizer = create_synchronizer("inputs.sweep_time=0.1", "inputs.extra_clouds=1")
    landmarks, frames = np.array([[20.0, 5.0, 1.0], [-10.0, -3.0, 1.0], [8.0, -4.0, 0.5]]), []
    for index, tick in enumerate([0, 0.5, 1, 1.5]):
        stamp_ns, points = get_stamp_ns(tick), landmarks - [street.EGO_SPEED_MPS * tick / 10, 0, 0]
        clouds = {
            "points2": inputs.build_point_cloud(stamp_ns, "base_link", points[2:]),
            "points": inputs.build_point_cloud(stamp_ns, "lidar", points[index % 2][None] - street.LIDAR_ORIGIN),
        }
        frames += feed_messages(synchronizer, [*street.build_messages(tick)[:-1], *clouds.items()], stamp_ns)
    assert [frame.stamp_ns for frame in frames] == [get_stamp_ns(tick) for tick in (0.5, 1, 1.5)]
    assert np.allclose(frames[-1].points, points[[1, 0, 2, 2]], atol=1e-4)


def test_measured_acceleration_replaces_estimate():
    fields = {"header": build_header(START_NS, "base_link"), "accel": {"accel": build_twist(-1.5, 0.0, 0.0)}}
    frame = decode_first_frame({"acceleration": MessageSpec("geometry_msgs/msg/AccelWithCovarianceStamped", fields)})
    assert frame.state[ACCELERATION] == -1.5


@pytest.mark.parametrize("shape", [(180, 320, 3), (1080, 1920, 3), (1080, 1920, 4)])
@pytest.mark.parametrize("has_changing_patch", [True, False])
def test_camera_is_frozen_only_if_no_image_patch_changes(shape, has_changing_patch):
    synchronizer, pixels = create_synchronizer("inputs.frozen_camera_timeout=0.3"), np.zeros(shape, np.uint8)
    for tick in range(8):
        pixels[100:132, 200:232, 1] = tick * has_changing_patch
        image = inputs.build_image(get_stamp_ns(tick), "camera_front", pixels.copy(), "rgb")
        for topic, spec in (dict(street.build_messages(tick)) | {faults.FRONT_IMAGE_TOPIC: image}).items():
            synchronizer.receive_message(topic, spec.to_message(), get_stamp_ns(tick))
    assert ("frozen" in synchronizer.describe_critical_errors(get_stamp_ns(7))) != has_changing_patch
