"""The reference path from a detected lane."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.config import Settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.model.lanes.detector import DetectedLane
from goalflow_ros.planning.constraints.destination import compute_navigation_target
from goalflow_ros.planning.routing.lane_route import LaneRouteProvider
from goalflow_ros.world.builder import WorldBuilder


class StraightLaneDetector:
    reset_count = 0

    def reset(self):
        self.reset_count += 1

    def detect_lane(self, frame, cloud, traffic_side):
        return DetectedLane(Polyline(np.array([[0.0, 0.0], [66.0, 0.0]])), 9.0)


@pytest.fixture(scope="module")
def compute_route(create_frame):
    template = create_frame()
    world = WorldBuilder(Settings()).update(template)

    def compute_lane_route(destination, route=None, **settings):
        frame = replace(template, destination=np.array(destination, float), route=route)
        return LaneRouteProvider(StraightLaneDetector()).compute_route(frame, world, 1, Settings(**settings))

    return compute_lane_route


@given(st.floats(52, 64), st.floats(-7, 7))
def test_lane_merges_into_adjacent_destination(compute_route, x, y):
    frame, world = compute_route((x, y))
    centerline = Polyline(world.centerline)
    for point, expected_pose in [(frame.destination, [x, y, 0]), (np.zeros(2), [0, 0, 0])]:
        assert centerline.interpolate_poses(centerline.project_point(point)) == pytest.approx(expected_pose, abs=0.02)
    assert compute_navigation_target(frame, Settings()).remaining_distance == pytest.approx(x, abs=1)


@given(st.floats(-15, 200), st.floats(16, 200))
def test_remaining_distance_covers_destination_on_another_road(compute_route, x, y):
    frame, world = compute_route((x, y))
    assert np.allclose(world.centerline[:, 1], 0)
    assert compute_navigation_target(frame, Settings()).remaining_distance > max(np.hypot(x, y) - 2, 66)
    assert world.speed_limit == 9.0


@given(st.floats(-500, -2), st.floats(-0.9, 0.9))
def test_destination_behind_ego_counts_as_passed(compute_route, x, slope):
    frame, _ = compute_route((x, slope * min(-x, 2) if x > -30 else slope * x))
    assert compute_navigation_target(frame, Settings()).remaining_distance < 0


def test_merge_is_limited_to_two_lanes(compute_route):
    assert compute_route((60, 14))[1].centerline[:, 1].max() == pytest.approx(7.5)


@pytest.mark.parametrize(
    "arguments",
    [
        {"destination": (8, 9)},
        {"destination": (200, 0), "route": np.array([[0.0, 0.0], [200.0, 0.0]])},
        {"destination": (200, 0), "goal": {"follow_lanes": False}},
        {"destination": (30, 0), "goal": {"mode": "direct"}},
    ],
)
def test_lane_route_is_omitted_where_inapplicable(compute_route, arguments):
    frame, world = compute_route(**arguments)
    assert frame.route is arguments.get("route") and world.centerline is None


def test_lane_detector_is_reset_after_pose_jump(create_frame):
    detector, builder = StraightLaneDetector(), WorldBuilder(Settings())
    provider, reset_counts = LaneRouteProvider(detector), []
    for frame in (create_frame(0.0), create_frame(0.1, pose=(0.8, 0, 0)), create_frame(0.2, pose=(30, 0, 0))):
        provider.compute_route(frame, builder.update(frame), builder.session_id, Settings())
        reset_counts.append(detector.reset_count)
    assert reset_counts == [1, 1, 2]
