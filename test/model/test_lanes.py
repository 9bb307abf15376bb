from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from goalflow_ros.common.state import HEADING, SPEED, STATE_SIZE
from goalflow_ros.config import Settings
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.model.bev_grid import CELL_SIZE_M, LATERAL_RANGE_M, REAR_RANGE_M
from goalflow_ros.model.folder import load_model
from goalflow_ros.model.lanes.bev_accumulator import CAMERA, HEIGHT, LIDAR, MARKING, OBSERVED, BevAccumulator
from goalflow_ros.model.lanes.features import crop_window
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.world.builder import WorldBuilder

RIG = create_standard_rig(320)
EMPTY_CLOUD = np.zeros((0, 3), np.float32)
# A cell holds a mean, so a single point fills 2 x 2 cells evenly: half a diagonal. Resampling adds up to half a cell.
MAX_QUANTIZATION_ERROR_M = (np.sqrt(2) / 2 + 0.5) * CELL_SIZE_M


def create_frame(pose, marking_y=None):
    """Return a frame of a gray road, with a white marking at `marking_y` m to the left of the ego vehicle."""
    state, cameras = np.r_[pose, np.zeros(STATE_SIZE - 3)], {}
    for name, calibration in RIG.cameras.items():
        rays, camera_position = RIG.camera_rays[name], calibration.mount[:3, 3]
        ground_y = camera_position[1] - rays[..., 1] * camera_position[2] / np.minimum(rays[..., 2], -1e-6)
        gray = np.where(np.abs(ground_y - (1e9 if marking_y is None else marking_y)) < 0.08, 230, 80).astype(np.uint8)
        cameras[name] = Camera(np.dstack([gray] * 3), "rgb", calibration)
    return Frame(0, state, cameras, EMPTY_CLOUD, RIG.lidar_origin, np.zeros(2))


def compute_centroid(cells, corner=(REAR_RANGE_M, LATERAL_RANGE_M)):
    return np.tensordot(np.indices(cells.shape) + 0.5, cells / cells.sum()) * CELL_SIZE_M - corner


@example(0.0, 0.75, 0.75, 0.0)
@given(st.floats(-1e6, 1e6), st.floats(-3.14, 3.14), st.floats(0, 15), st.floats(-0.5, 0.5))
def test_bev_keeps_ground_feature_fixed_under_ego_motion(coordinate, heading, distance, heading_change):
    accumulator, first_pose, bump_position = (
        BevAccumulator(),
        np.array([coordinate, -coordinate / 3, heading]),
        np.array([25.0, 3.0]),
    )
    second_pose = to_parent_frame(np.array([distance, 0.0, heading_change]), first_pose)
    accumulator.add_frame(create_frame(first_pose), np.array([[*bump_position, 0.2]], np.float32))
    bev = accumulator.add_frame(create_frame(second_pose), EMPTY_CLOUD)
    expected = to_local_frame(to_parent_frame(bump_position, first_pose), second_pose)
    assert compute_centroid(bev[LIDAR, ..., HEIGHT]) == pytest.approx(expected, abs=MAX_QUANTIZATION_ERROR_M)

    pose = np.array([expected[0] - 10, 1.0, 0.3])
    window_centroid = compute_centroid(crop_window(bev, pose)[LIDAR, ..., HEIGHT], (REAR_RANGE_M, 16.0))
    assert window_centroid == pytest.approx(to_local_frame(compute_centroid(bev[LIDAR, ..., HEIGHT]), pose), abs=0.05)


@pytest.mark.parametrize("jump", [(170.0, 0.0), (0.0, -170.0), (-5000.0, 5000.0)])
def test_bev_is_empty_after_jump_beyond_grid(jump):
    accumulator = BevAccumulator()
    assert accumulator.add_frame(create_frame(np.zeros(3)), np.array([[25.0, 3.0, 0.2]], np.float32))[LIDAR].any()
    assert not accumulator.add_frame(create_frame(np.array([*jump, 0.0])), EMPTY_CLOUD)[LIDAR].any()


@pytest.mark.parametrize("marking_y", [-5.0, 1.7])
def test_bev_locates_marking_and_excludes_occluded_ground(marking_y):
    bev = BevAccumulator().add_frame(create_frame(np.zeros(3), marking_y), EMPTY_CLOUD)
    assert compute_centroid(bev[CAMERA, ..., MARKING])[1] == pytest.approx(marking_y, abs=0.15)
    wall = np.c_[np.full(800, 15.0), np.linspace(-20, 20, 800), np.ones(800)].astype(np.float32)
    is_observed = (
        BevAccumulator().add_frame(create_frame(np.zeros(3), marking_y), wall)[CAMERA, ..., OBSERVED].any(axis=1)
    )
    assert np.flatnonzero(is_observed).max() * CELL_SIZE_M - REAR_RANGE_M == pytest.approx(15, abs=1)


@pytest.mark.parametrize(("seed", "has_images"), [(2100, True), (2101, True), (2102, True), (2103, False)])
def test_shipped_model_detects_lane_from_offset_pose(seed, has_images):
    detector, builder = load_model("compact").network.create_lane_detector(), WorldBuilder(Settings())
    with GeneratedEnvironment(seed, Settings(), create_standard_rig(), max_junction_count=1) as environment:
        for arc_length in environment.start_arc + np.arange(10):
            state = np.zeros(STATE_SIZE)
            state[:3] = to_parent_frame(np.array([0.0, 0.8, 0.05]), environment.route.interpolate_poses(arc_length))
            state[SPEED] = 10.0
            environment.step_to_state(state)
            frame = environment.render_frame()
            if not has_images:
                frame = replace(
                    frame, cameras={"front": replace(frame.cameras["front"], image=0 * frame.cameras["front"].image)}
                )
            lane = detector.detect_lane(frame, builder.update(frame).cloud)
        for pose in lane.centerline.interpolate_poses(np.array([0.0, 8.0])):
            route_pose = environment.route.interpolate_poses(environment.route.project_point(pose, pose[HEADING]))
            assert abs(to_local_frame(pose, route_pose)[1]) < (0.3 if has_images else 0.6)
