"""Replay and the doctor on bags with the topic layouts of Autoware and Nav2."""

import numpy as np
import pytest
import stack_bags
import street
from lanelet_town import write_lanelet_town
from stack_bags import AUTOWARE_LIGHTS_TOPIC, AUTOWARE_ROUTE_TOPIC, COSTMAP_TOPIC

from goalflow_ros.bags.playback import Playback, PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.topic_mapping import match_bag_topics
from goalflow_ros.bags.topic_matcher import match_topics
from goalflow_ros.bags.unused_topics import describe_unused_topics
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.doctor.runner import diagnose_bag, group_by_check
from goalflow_ros.doctor.topic_checks import check_published_topics
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.inputs.topics import get_input_types
from goalflow_ros.messages.message_builder import TYPESTORE
from goalflow_ros.messages.outputs import Level
from goalflow_ros.replay import running
from goalflow_ros.replay.baseline import read_paths
from goalflow_ros.replay.run_record import read_run_record
from goalflow_ros.replay.running import ReplayJob, replay_bag

PATH_TYPE, GRID_TYPE = "nav_msgs/msg/Path", "nav_msgs/msg/OccupancyGrid"


@pytest.fixture(scope="module")
def autoware_bag(tmp_path_factory):
    return stack_bags.write_autoware_bag(tmp_path_factory.mktemp("input") / "autoware")


@pytest.fixture(scope="module")
def nav2_bag(tmp_path_factory):
    return stack_bags.write_nav2_bag(tmp_path_factory.mktemp("input") / "nav2")


@pytest.fixture(scope="module")
def map_settings(tmp_path_factory):
    return Settings(map={"file": str(write_lanelet_town(tmp_path_factory.mktemp("map")))})


def run_replay(bag, output_directory, settings=None, **playback_options):
    """Return the summary and the plans."""
    job, plans = ReplayJob(bag, output_directory, settings or Settings(), PlaybackOptions(**playback_options)), []
    planner = street.FaultInjectingPlanner(job.settings, lambda plan: plans.append(plan) or plan)
    return replay_bag(job, planner=planner), plans


def read_events(bag_path, topic, settings=None, **options):
    with open_bag(bag_path) as bag:
        events = Playback(bag, PlaybackOptions(**options), settings or Settings()).iterate_events()
        return [event for event in events if event.topic == topic]


def test_autoware_bag_is_replayed_with_route_objects_and_lights(tmp_path, autoware_bag, map_settings):
    summary, plans = run_replay(autoware_bag, tmp_path, map_settings)
    cameras = {
        "front": "/sensing/camera/camera3",
        "left": "/sensing/camera/camera5",
        "right": "/sensing/camera/camera2",
    }
    assert summary.topics == {
        **{
            f"camera/{name}/image/compressed": f"{topic}/image_rect_color/compressed" for name, topic in cameras.items()
        },
        **{f"camera/{name}/camera_info": f"{topic}/camera_info" for name, topic in cameras.items()},
        "points": "/sensing/lidar/concatenated/pointcloud",
        "odom": "/localization/kinematic_state",
        "route": AUTOWARE_ROUTE_TOPIC,
        "route_state": "/api/routing/state",
        "objects": "/perception/object_recognition/objects",
        "steering": "/vehicle/status/steering_status",
        "traffic_lights/status": AUTOWARE_LIGHTS_TOPIC,
        "/tf_static": "/tf_static",
    }
    assert (summary.cycles, summary.stops, summary.notes, summary.warnings) == (stack_bags.TICK_COUNT, 0, [], [])
    world = plans[-1].debug_info.world
    expected_position = to_local_frame(stack_bags.PARKED_CAR_POSE[:2], plans[-1].trajectory.states[0])
    assert np.linalg.norm(world.obstacles.pose[:, 0, :2] - expected_position, axis=1).min() < 0.01
    assert world.road is not None
    with open_bag(autoware_bag) as bag:
        unlisted_topics = bag.message_types.keys() - summary.topics.values() - summary.unused_topics.keys()
    assert unlisted_topics == {"/control/command/control_cmd"}
    assert summary.unused_topics["/map/vector_map"] == "map.file replaces it"
    assert "--map objects:=TOPIC" in summary.unused_topics["/perception/object_recognition/tracking/objects"]
    assert "map.file SHA-256" in read_run_record(tmp_path)["input"]


def test_autoware_bag_without_map_file_uses_only_goal_of_route(tmp_path, autoware_bag):
    summary, _ = run_replay(autoware_bag, tmp_path)
    assert (summary.cycles, summary.stops) == (stack_bags.TICK_COUNT, 0)
    assert (summary.topics["goal_pose"], "route" in summary.topics) == (AUTOWARE_ROUTE_TOPIC, False)
    for text in (
        *summary.notes,
        summary.unused_topics["/map/vector_map"],
        summary.unused_topics[AUTOWARE_LIGHTS_TOPIC],
    ):
        assert "map.file" in text
    assert len(summary.notes) == 1


def test_goal_option_is_not_replaced_by_goal_of_route(autoware_bag, map_settings):
    with open_bag(autoware_bag) as bag:
        playback = Playback(bag, PlaybackOptions(goal=(0.0, 0.0)), map_settings)
    assert "route" not in playback.topic_mapping
    assert "its goal would replace" in playback.unused_topics[AUTOWARE_ROUTE_TOPIC]


def test_light_groups_of_previous_layout_are_played_in_current_layout(autoware_bag, map_settings):
    event = read_events(autoware_bag, "traffic_lights/status", map_settings)[0]
    (group,) = TYPESTORE.deserialize_cdr(event.data, event.message.__msgtype__).traffic_light_groups
    assert (group.traffic_light_group_id, group.elements[0].color, group.predictions) == (900, 3, [])


def test_map_option_for_binary_map_names_map_file(autoware_bag):
    with open_bag(autoware_bag) as bag, pytest.raises(GoalflowError, match=r"cannot be read; set map\.file"):
        match_bag_topics(bag, Settings(), ["map:=/map/vector_map"])


def test_cameras_without_transforms_stay_ambiguous(autoware_bag):
    with open_bag(autoware_bag) as bag, pytest.raises(GoalflowError, match="camera/front/image could be"):
        match_bag_topics(bag, Settings(), ["/tf_static:=", "/tf:="])


@pytest.mark.parametrize("start_s", [0.0, 0.25])
def test_nav2_bag_is_replayed_with_plan_costmap_and_its_update(tmp_path, nav2_bag, start_s):
    summary, plans = run_replay(nav2_bag, tmp_path, start=start_s)
    assert [summary.topics[name] for name in ("route", "drivable_area", "drivable_area_updates")] == [
        *("/plan", COSTMAP_TOPIC, f"{COSTMAP_TOPIC}_updates")
    ]
    assert summary.unused_topics.keys() == {
        *("/map", "/local_costmap/costmap", "/local_costmap/costmap_updates"),
        *("/local_plan", "/received_global_plan", "/scan"),
    }
    assert read_run_record(tmp_path)["settings"]["inputs.grid_is_costmap"]
    assert summary.cycles == len(plans) > 0
    front_positions_m = [
        to_local_frame(path[-1], street.ORIGIN)[0] + Settings().vehicle.front for _, path in read_paths(tmp_path)
    ]
    assert front_positions_m[-1] < 22.5
    assert start_s or front_positions_m[0] > 23


def test_explicit_grid_setting_is_kept(nav2_bag):
    settings = Settings(inputs={"grid_is_costmap": False})
    with open_bag(nav2_bag) as bag:
        assert Playback(bag, PlaybackOptions(), settings).adapt_settings(settings) is settings


def test_end_of_nav2_plan_is_goal_whenever_it_changes(nav2_bag):
    positions = [event.message.pose.position for event in read_events(nav2_bag, "goal_pose")]
    assert np.array([[position.x, position.y] for position in positions]) == pytest.approx(stack_bags.NAV2_GOALS)


def test_live_replay_names_missing_message_package(tmp_path, nav2_bag, monkeypatch):
    monkeypatch.setattr(running, "find_spec", lambda name: name != "map_msgs")
    with pytest.raises(GoalflowError, match=r"needs the ROS package map_msgs .* --map drivable_area_updates:="):
        replay_bag(ReplayJob(nav2_bag, tmp_path, live=True))


@pytest.mark.parametrize(
    ("name", "expected_topic", "topic_types"),
    [
        ("route", "/waypoints", {"/plan": PATH_TYPE, "/waypoints": PATH_TYPE}),
        ("route", "/robot1/plan", {"/robot1/plan": PATH_TYPE, "/robot1/unsmoothed_plan": PATH_TYPE}),
        ("drivable_area", "/drivable", {COSTMAP_TOPIC: GRID_TYPE, "/drivable": GRID_TYPE}),
        ("drivable_area", COSTMAP_TOPIC, {COSTMAP_TOPIC: GRID_TYPE, f"{COSTMAP_TOPIC}_raw": "nav2_msgs/msg/Costmap"}),
        ("drivable_area", f"{COSTMAP_TOPIC}_raw", {f"{COSTMAP_TOPIC}_raw": "nav2_msgs/msg/Costmap"}),
        ("objects", "/tracks", {"/tracks": "autoware_perception_msgs/msg/TrackedObjects"}),
        (
            "points",
            "/lidar",
            dict.fromkeys(["/lidar", "/local_costmap/voxel_marked_cloud"], "sensor_msgs/msg/PointCloud2"),
        ),
    ],
)
def test_best_topic_is_selected_and_others_are_listed(name, expected_topic, topic_types):
    match = match_topics(topic_types, Settings(), {})
    assert match.mapping == {name: expected_topic}
    assert describe_unused_topics(topic_types, match, Settings()).keys() == topic_types.keys() - {expected_topic}


def test_doctor_accepts_autoware_bag_and_lists_unused_topics(autoware_bag, map_settings):
    checks = group_by_check(diagnose_bag(autoware_bag, PlaybackOptions(), map_settings, list))
    assert [finding.level for finding in checks["topics"]] == [Level.OK]
    assert "/map/vector_map: map.file replaces it" in [finding.message for finding in checks["unused topics"]]


def test_doctor_suggests_remappings_for_autoware_graph(autoware_bag):
    with open_bag(autoware_bag) as bag:
        topic_types = bag.message_types
    resolved_names = {name: "/" + name.lstrip("/") for name in get_input_types(Settings().inputs)}
    resolved_names["odom"] = "/localization/kinematic_state"
    text = "\n".join(finding.message for finding in check_published_topics(topic_types, resolved_names, Settings()))
    assert "nobody publishes /points; try --map points:=/sensing/lidar/concatenated/pointcloud, and" in text
    assert "it is not remapped; try --map objects:=/perception/object_recognition/objects, and" in text
    assert "/map/vector_map: a binary Lanelet2 map cannot be read; set map.file" in text
    assert "--map odom:=/" not in text


@pytest.mark.parametrize(
    ("name", "expected_pattern"),
    [
        (
            "autoware_odometry.db3",
            r"(?s)it has no messages\n.*/object_recognition/objects\n.*/top/velodyne_packets\n",
        ),
        ("velodyne_vlp32_packets", r"packets: the LiDAR's own format is not supported"),
    ],
)
def test_error_for_real_bag_lists_unused_topics(real_data, name, expected_pattern):
    with open_bag(real_data / "bags" / name) as bag, pytest.raises(GoalflowError, match=expected_pattern):
        match_bag_topics(bag, Settings(), [])
