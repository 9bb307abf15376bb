"""The planner and the follower with config/nav2.yaml, driven over DDS. The tests share one robot and its nodes."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from mobile_base import MobileBase
from nav2_peer import COSTMAP_TOPIC, Nav2Peer
from ros_probe import find_status

from goalflow_ros.common.state import SPEED, X
from goalflow_ros.config.loading import load_settings
from goalflow_ros.node_launcher import format_remap_arguments
from goalflow_ros.supervision.goal_monitor import GoalOutcome, GoalStatus

pytestmark = pytest.mark.ros
pytest.importorskip("nav2_msgs")
SETTINGS = load_settings(Path(__file__).parents[2] / "config" / "nav2.yaml", ["device=cpu"], {})
SUCCEEDED, CANCELED, ABORTED = 4, 5, 6  # action_msgs/GoalStatus
DISTANT_OFFSET_M = np.array([9.0, 0.0])


@pytest.fixture(scope="module")
def connected_peer(module_probe):
    remappings = format_remap_arguments([("route", "plan"), ("drivable_area", COSTMAP_TOPIC)])
    module_probe.launcher.start_node("goalflow_ros.ros.planner_node", SETTINGS, *remappings)
    module_probe.launcher.start_node("goalflow_ros.ros.follower_node", SETTINGS)
    walls = [[-10.0, -2.7, 60.0, -2.5], [-10.0, 2.5, 60.0, 2.7]]
    with closing(Nav2Peer(module_probe, MobileBase(SETTINGS.vehicle, walls))) as peer:
        peer.wait_for_planner()
        yield peer


@pytest.fixture
def peer(connected_peer):
    """The robot at rest, with an engaged follower and no goal."""
    connected_peer.probe.set_engaged(True)
    yield connected_peer
    connected_peer.has_path = True
    cancel_by_service(connected_peer)
    connected_peer.drive_until(lambda: connected_peer.robot.state[SPEED] < 0.01)


def cancel_by_service(peer):
    assert peer.probe.call_service("goalflow_planner/cancel_goal", "std_srvs/srv/Trigger").success


def start_distant_goal(peer):
    """Return the handle and the result future of a goal toward which the robot has begun to move."""
    goal_handle = peer.send_goal(peer.build_goal(DISTANT_OFFSET_M))
    result_future = goal_handle.get_result_async()
    peer.drive_until(lambda: peer.robot.state[SPEED] > 0.3)
    return goal_handle, result_future


def assert_aborted(response, expected_reason):
    assert response.status == ABORTED
    if hasattr(response.result, "error_msg"):  # not on Humble
        assert expected_reason in response.result.error_msg
        assert response.result.error_code


def assert_stops(peer):
    start_x = peer.robot.state[X]
    peer.drive_until(lambda: peer.robot.state[SPEED] < 0.01 and peer.get_twist().linear.x == 0, max_tick_count=30)
    assert peer.robot.state[X] - start_x < 0.5


def test_action_drives_to_goal_with_feedback(peer):
    offset, feedback, request_count = np.array([3.0, 0.0]), [], peer.path_request_count
    goal_position, start_tick = peer.robot.state[:2] + offset, peer.robot.tick
    goal_handle = peer.send_goal(peer.build_goal(offset), lambda message: feedback.append(message.feedback))
    result_future = goal_handle.get_result_async()
    peer.drive_until(result_future.done)

    assert result_future.result().status == SUCCEEDED
    assert np.hypot(*(peer.robot.state[:2] - goal_position)) <= SETTINGS.goal.lateral_tolerance
    assert peer.robot.state[SPEED] < 0.05
    assert 0.5 < max(command.linear.x for command in peer.commands) <= SETTINGS.vehicle.max_speed
    assert 2 <= peer.path_request_count - request_count <= (peer.robot.tick - start_tick) / 10 + 2
    assert feedback[0].distance_remaining > 1.0 > feedback[-1].distance_remaining
    assert feedback[-1].navigation_time.sec >= 2
    assert any(item.estimated_time_remaining.sec for item in feedback)
    assert feedback[-1].current_pose.header.frame_id == "odom"
    assert feedback[-1].current_pose.pose.position.x == pytest.approx(goal_position[X], abs=1.0)


def test_cancel_request_stops_vehicle(peer):
    goal_handle, result_future = start_distant_goal(peer)
    assert peer.wait_for_result(goal_handle.cancel_goal_async()).goals_canceling
    assert peer.wait_for_result(result_future).status == CANCELED
    assert_stops(peer)
    peer.probe.wait_until(
        lambda: find_status(peer.diagnostics, "state").message == "stopping: goal_pose: the goal was canceled"
    )
    assert find_status(peer.diagnostics, "state").level == find_status(peer.diagnostics, "state").WARN


def test_new_goals_preempt_and_service_cancels_topic_goal(peer):
    _, first_future = start_distant_goal(peer)
    _, second_future = start_distant_goal(peer)
    assert_aborted(peer.wait_for_result(first_future), "preempted by a new goal")
    assert not second_future.done()
    request_count = peer.path_request_count
    peer.probe.publish("goal_pose", peer.build_goal(DISTANT_OFFSET_M / 2))
    assert_aborted(peer.wait_for_result(second_future), "preempted")
    peer.probe.wait_until(lambda: peer.path_request_count > request_count)
    peer.run_tick()
    assert peer.robot.state[SPEED] > 0.3
    cancel_by_service(peer)
    assert_stops(peer)


def test_goal_is_aborted_when_paths_cease(peer):
    _, result_future = start_distant_goal(peer)
    peer.has_path = False
    assert not peer.probe.set_parameters("goalflow_planner", {"nav2.path_timeout": 0.2})
    try:
        peer.drive_until(result_future.done)
    finally:
        peer.probe.set_parameters("goalflow_planner", {"nav2.path_timeout": SETTINGS.nav2.path_timeout})
    assert_aborted(result_future.result(), "no path from /compute_path_to_pose")
    peer.drive_until(lambda: peer.get_twist().linear.x == 0, max_tick_count=30)


def test_peer_continues_after_tick_without_trajectory(peer):
    start_distant_goal(peer)
    start_tick, publish_all = peer.robot.tick, peer.probe.publish_all

    def drop_first_tick(messages):
        publish_all(messages if peer.robot.tick > start_tick + 1 else [])

    with mock.patch.object(peer.probe, "publish_all", drop_first_tick), mock.patch("nav2_peer.TICK_TIMEOUT_S", 1.0):
        peer.run_tick()
    assert peer.robot.tick >= start_tick + 2


def test_invalid_goal_is_rejected(peer):
    assert not peer.send_goal(peer.build_goal(np.array([np.nan, 0.0]))).accepted


def test_deactivation_aborts_goal_and_rejects_new_goals(peer):
    _, result_future = start_distant_goal(peer)
    assert peer.probe.request_transition("deactivate")
    try:
        assert_aborted(peer.wait_for_result(result_future), "deactivated")
        assert not peer.send_goal(peer.build_goal(DISTANT_OFFSET_M)).accepted
        peer.probe.publish("goal_pose", peer.build_goal(DISTANT_OFFSET_M))
        log_path = peer.probe.launcher.processes[0].log_path
        peer.probe.wait_until(lambda: "ignored a goal: the planner is not active" in log_path.read_text())
    finally:
        assert peer.probe.request_transition("activate")
    assert_stops(peer)


def test_result_without_error_fields_is_left_unchanged():
    from goalflow_ros.ros.navigate_action import fill_result

    humble_result = SimpleNamespace(result=None)
    assert vars(fill_result(humble_result, GoalOutcome(GoalStatus.ABORTED, "reason"))) == {"result": None}
