import os
import shutil
import sqlite3
from contextlib import closing

import pytest
import street
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.topic_mapping import match_bag_topics
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.messages.message_builder import TYPESTORE

RECORDS = [("/points", tick, street.build_messages(tick)[-1][1].to_cdr()) for tick in range(1, 41)]
IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, CAMERA_INFO_TYPE = (
    f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo")
)
CLOUD_TYPE, ODOMETRY_TYPE = "sensor_msgs/msg/PointCloud2", "nav_msgs/msg/Odometry"


def write_bag(path, storage="MCAP", compression="NONE", records=RECORDS, types=None):
    writer = Writer(path, version=9, storage_plugin=StoragePlugin[storage])
    writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        types = types or {"/points": CLOUD_TYPE}
        connections = {
            topic: writer.add_connection(topic, message_type, typestore=TYPESTORE)
            for topic, message_type in types.items()
        }
        for topic, time_ns, data in records:
            writer.write(connections[topic], time_ns, data)
    return next(file for file in path.iterdir() if file.name != "metadata.yaml")


def read_clouds(path):
    with open_bag(path) as bag:
        return list(bag.read_messages(["/points"])), bag.warnings


STORAGE_FORMATS = [(storage, mode) for storage in ("MCAP", "SQLITE3") for mode in ("NONE", "FILE", "MESSAGE")]


@pytest.mark.parametrize(("storage", "compression"), [*STORAGE_FORMATS, ("MCAP", "STORAGE")])
def test_reader_accepts_every_storage_format_with_or_without_metadata(tmp_path, storage, compression):
    file = write_bag(tmp_path / "bag", storage, compression)
    # "#" and "?" must be escaped in the sqlite3 URI.
    directory = (tmp_path / "bag").rename(tmp_path / "run #1?")
    assert read_clouds(directory) == read_clouds(directory / "metadata.yaml") == (RECORDS, [])
    (directory / "metadata.yaml").unlink()
    assert read_clouds(directory) == read_clouds(directory / file.name) == (RECORDS, [])


@pytest.mark.parametrize(("storage", "compression"), [*STORAGE_FORMATS[:2], *STORAGE_FORMATS[3:5], ("MCAP", "STORAGE")])
def test_reader_recovers_complete_messages_of_truncated_file(tmp_path, storage, compression):
    file = write_bag(tmp_path / "bag", storage, compression)
    os.truncate(file, file.stat().st_size * 7 // 10)
    records, warnings = read_clouds(tmp_path / "bag")
    assert len(records) >= 25
    assert records == RECORDS[: len(records)] != RECORDS
    assert "truncated" in warnings[0]


def test_reader_includes_messages_in_write_ahead_log(tmp_path):
    file = write_bag(tmp_path / "bag", "SQLITE3", records=RECORDS[:1])
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", RECORDS[1][1:])
        shutil.copytree(tmp_path / "bag", tmp_path / "crashed")
    assert read_clouds(tmp_path / "crashed")[0] == RECORDS[:2]


def test_reader_orders_split_files_and_skips_empty_last_file(tmp_path):
    (tmp_path / "split").mkdir()
    for index in range(12):
        write_bag(tmp_path / str(index), records=RECORDS[index : index + 1]).rename(tmp_path / f"split/a_{index}.mcap")
    (tmp_path / "split" / "a_12.mcap").touch()
    records, (warning,) = read_clouds(tmp_path / "split")
    assert records == RECORDS[:12]
    assert "a_12.mcap" in warning


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("a.mcap", "cannot be read"), ("a.db3", "cannot be read"), ("a.bag", "ROS 1"), ("a", "not a")],
)
def test_reader_rejects_non_bag_file(tmp_path, name, expected_message):
    (tmp_path / name).write_text("hello" * 100)
    with pytest.raises(GoalflowError, match=expected_message):
        read_clouds(tmp_path / name)


def match_topics(tmp_path, types, *map_options):
    types = {"/lidar": CLOUD_TYPE, "/ekf": ODOMETRY_TYPE} | types
    write_bag(tmp_path / "bag", records=[(topic, 1, b"") for topic in types], types=types)
    with open_bag(tmp_path / "bag") as bag:
        return match_bag_topics(bag, Settings(), list(map_options)).mapping


def test_cameras_are_matched_by_name(tmp_path):
    names = ["FRONT", "FRONT_LEFT", "FRONT_RIGHT", "BACK", "BACK_LEFT"]
    types = {f"/CAM_{name}/image_rect/compressed": COMPRESSED_IMAGE_TYPE for name in names}
    types |= {f"/CAM_{name}/camera_info": CAMERA_INFO_TYPE for name in names}
    types |= {"/CAM_FRONT/depth": IMAGE_TYPE, "/current_pose": "geometry_msgs/msg/PoseStamped"}
    assert match_topics(tmp_path, types) == {"points": "/lidar", "odom": "/ekf"} | {
        f"camera/{camera}/{input_suffix}": f"/CAM_{name}/{topic_suffix}"
        for camera, name in zip(["front", "left", "right"], names, strict=False)
        for input_suffix, topic_suffix in (
            ("image/compressed", "image_rect/compressed"),
            ("camera_info", "camera_info"),
        )
    }


ONE_CAMERA_TYPES = {
    "/cam/image": IMAGE_TYPE,
    "/cam/image/compressed": COMPRESSED_IMAGE_TYPE,
    "/cam/camera_info": CAMERA_INFO_TYPE,
    "/wheels": ODOMETRY_TYPE,
}


@pytest.mark.parametrize("map_option", ["odom:=/wheels", "/wheels:=/odom"])
def test_map_option_resolves_ambiguity_in_either_order(tmp_path, map_option):
    mapping = match_topics(tmp_path, ONE_CAMERA_TYPES, map_option)
    assert (mapping["odom"], mapping["camera/front/image"]) == ("/wheels", "/cam/image")


@pytest.mark.parametrize(
    ("map_options", "expected_message"),
    [
        ([], r"(?s)odom could be /ekf or /wheels; choose with --map odom:=TOPIC.*/lidar +sensor_msgs/msg/PointCloud2"),
        (["odmo:=/ekf"], "did you mean 'odom'"),
        (["odom:=/gps"], "no message on /gps"),
        (["odom:=/lidar"], "takes nav_msgs/msg/Odometry"),
        (["odom"], "INPUT:=TOPIC"),
    ],
)
def test_ambiguous_or_invalid_mapping_is_reported(tmp_path, map_options, expected_message):
    with pytest.raises(GoalflowError, match=expected_message):
        match_topics(tmp_path, ONE_CAMERA_TYPES, *map_options)


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "autoware_odometry.db3": 2819,
        "velodyne_vlp32_packets": 5,
        "split_mcap": 6074,
        "talker_sqlite3": 20,
        "zstd_sqlite3": 6,
        "plain_mcap": 15,
    }.items(),
)
def test_real_bags_are_read_completely_and_report_missing_inputs(real_data, name, count):
    with open_bag(real_data / "bags" / name) as bag:
        assert len(list(bag.read_messages(bag.message_types))) == bag.message_counts.total() == count
        with pytest.raises(GoalflowError, match=r"(?s)no topic for points.*Available topics:\n  \S+"):
            match_bag_topics(bag, Settings(), [])
