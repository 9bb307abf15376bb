"""The selection of obstacles and grid cells for the markers."""

from dataclasses import replace

import numpy as np
import pytest
import street

from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.messages.markers import MAX_OBSTACLE_COUNT, build_markers

BASE_FRAME = BaseFrameInfo("odom", "base_link", np.zeros(2), 0.0)


@pytest.fixture(scope="module")
def plan():
    """A plan for a wall 25 m ahead, with many nearer poles beside the path."""
    poles = [(x, y, z) for x in np.arange(-14, 15, 1.5) for y in (-7.3, -5, 5, 7.3) for z in np.linspace(0.2, 1, 40)]
    wall = [(25, y, z) for y in np.linspace(-1, 1, 20) for z in (0.4, 0.8, 1.2)]
    frame = street.create_frame(0)
    points = np.r_[frame.points, poles, wall].astype(np.float32)
    return street.FaultInjectingPlanner().compute_plan(replace(frame, points=points))


def build_markers_by_namespace(plan, show_grid=False):
    return {marker.get("ns"): marker for marker in build_markers(plan, BASE_FRAME, show_grid).fields["markers"]}


def test_markers_include_blocking_obstacle_beyond_count_limit(plan):
    assert len(plan.debug_info.world.obstacles.id) > MAX_OBSTACLE_COUNT
    points = build_markers_by_namespace(plan)["obstacles"]["points"]
    assert any(abs(point["x"] - 25) < 1 and abs(point["y"]) < 2 for point in points)


def test_show_grid_adds_grid_markers(plan):
    added_namespaces = build_markers_by_namespace(plan, show_grid=True).keys() - build_markers_by_namespace(plan).keys()
    assert added_namespaces == {"grid occupied", "grid drivable boundary"}
