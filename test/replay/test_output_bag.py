"""The output bag has everything that a viewer needs to draw its messages in the odometry frame."""

import numpy as np
import pytest
import street
from rosbags.highlevel import AnyReader

from goalflow_ros.bags.playback import PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.config.loading import load_settings
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.inputs.tf_buffer import TfBuffer
from goalflow_ros.messages import inputs
from goalflow_ros.replay.running import ReplayJob, replay_bag

TICK_COUNT = 4
BASE_TO_FOOTPRINT = planar_pose_to_matrix(np.array([0.5, 0.0, 0.0]), 0.3)
MOUNTS = "inputs.mounts={points: 1.4 0 2 0 0 0, front: 1.7 0 1.5 0 0 0}"


def get_base_pose(tick):
    return planar_pose_to_matrix(street.create_frame(tick).state)


def add_odometry_transform(tick):
    return [("/tf", inputs.build_transforms(street.get_stamp_ns(tick), {"base_link": get_base_pose(tick)}, "odom"))]


def add_footprint_frame(tick):
    spec = inputs.build_transforms(street.START_NS, {"base_link": BASE_TO_FOOTPRINT}, "base_footprint")
    return [] if tick else [("/tf_static", spec)]


def run_replay(bag, output_directory, **options):
    job = ReplayJob(bag, output_directory, **options)
    return replay_bag(job, planner=street.FaultInjectingPlanner(job.settings))


def read_tf_tree(bag_directory):
    """Decode with the bag's own schemas, and use only the last message of /tf_static, as a late subscriber would."""
    with AnyReader([bag_directory]) as reader:
        messages = [(item.topic, reader.deserialize(data, item.msgtype)) for item, _, data in reader.messages()]
    dynamic_messages = [message for topic, message in messages if topic == "/tf"]
    tf_buffer = TfBuffer()
    tf_buffer.add_transforms(dict(messages)["/tf_static"], is_static=True)
    for message in dynamic_messages:
        tf_buffer.add_transforms(message, is_static=False)
    return tf_buffer, len(dynamic_messages)


@pytest.mark.parametrize(
    ("bag_options", "assignments"),
    [
        ({}, []),
        ({"add_messages": add_odometry_transform}, []),
        ({"add_messages": add_footprint_frame}, []),
        (
            {"edit": lambda _, topic, spec: not any(map(topic.count, ("tf", "left", "right"))) and (topic, spec)},
            [MOUNTS],
        ),
    ],
    ids=["odometry is not on TF", "odometry is on TF", "base frame has a parent", "extrinsics are settings"],
)
def test_tf_connects_sensors_to_odometry_frame(tmp_path, bag_options, assignments):
    bag = street.write_bag(tmp_path / "in", TICK_COUNT, **bag_options)
    settings = load_settings(None, assignments, {})
    run_replay(bag, tmp_path / "out", settings=settings, playback_options=PlaybackOptions(start=0.05))
    tf_buffer, dynamic_message_count = read_tf_tree(tmp_path / "out" / "bag")
    assert dynamic_message_count == TICK_COUNT - 1
    lidar_extrinsics = planar_pose_to_matrix(street.LIDAR_ORIGIN * [1, 1, 0], street.LIDAR_ORIGIN[2])
    extrinsics = {"lidar": lidar_extrinsics, "camera_front": street.create_camera(0.0, 0).calibration.mount}
    for frame_id, sensor_to_base in extrinsics.items():
        sensor_to_odometry = tf_buffer.lookup_transform("odom", frame_id, street.get_stamp_ns(2))
        assert sensor_to_odometry == pytest.approx(get_base_pose(2) @ sensor_to_base, abs=1e-9)


def test_included_sensors_are_unchanged_and_reproduce_run(tmp_path):
    def rename_cloud(tick, topic, spec):
        return "/roof/cloud" if topic == "points" else topic, spec

    bag = street.write_bag(tmp_path / "in", TICK_COUNT, rename_cloud, jpeg=True)
    run_replay(bag, tmp_path / "first", include_sensors=True)
    with open_bag(bag) as source, open_bag(tmp_path / "first" / "bag") as output:
        assert [record[1:] for record in output.read_messages(["/points"])] == [
            record[1:] for record in source.read_messages(["/roof/cloud"])
        ]
    summary = run_replay(tmp_path / "first" / "bag", tmp_path / "second", baseline=tmp_path / "first", tolerance=1e-9)
    assert (summary.cycles, summary.baseline["same"]) == (TICK_COUNT, True)
