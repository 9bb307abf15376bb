import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_box_corners, to_local_frame, to_parent_frame, wrap_angle

poses = st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.floats(-3.1, 3.1)).map(np.array)


@given(poses, poses)
def test_to_local_frame_inverts_to_parent_frame(pose, origin):
    restored = to_local_frame(to_parent_frame(pose, origin), origin)
    assert np.allclose(restored[:2], pose[:2], atol=1e-6)
    assert abs(wrap_angle(restored[2] - pose[2])) < 1e-9


def test_to_parent_frame_maps_left_to_west_when_heading_north():
    assert np.allclose(to_parent_frame(np.array([0.0, 2.0]), np.array([10.0, 20.0, np.pi / 2])), [8, 20])


def test_box_corners_start_at_front_left():
    corners = compute_box_corners(np.array([0.0, 0.0, np.pi / 2]), np.array([4.0, 2.0]))
    assert np.allclose(corners, [[-1, 2], [-1, -2], [1, -2], [1, 2]])


@given(st.integers(0, 10**6))
def test_projection_agrees_with_shapely(seed):
    rng = np.random.default_rng(seed)
    points, point = rng.normal(0, 5, (8, 2)).cumsum(axis=0), rng.normal(0, 10, 2)
    polyline = Polyline(points)
    distance = np.hypot(*(polyline.interpolate_poses(polyline.project_point(point))[:2] - point))
    assert np.isclose(distance, shapely.LineString(points).distance(shapely.Point(point)))


def test_projection_prefers_segment_aligned_with_heading():
    polyline = Polyline(np.array([[0.0, 0], [50, 0], [50, 3], [0, 3]]))
    assert polyline.project_point(np.array([10.0, 2.0]), heading=0.0) == 10
    assert polyline.project_point(np.array([10.0, 1.0]), heading=np.pi) == 93
