import hashlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalflow_ros.frame import Calibration, Camera
from goalflow_ros.model.camera_rig import find_rig_mismatches, summarize_rig
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.model.panorama import PanoramaStitcher, compute_coverage


def create_pinhole(yaw, field_of_view, width=320, height=200, distortion=(), position=(1.6, 0.0, 1.9)):
    cos, sin = np.cos(np.radians(yaw)), np.sin(np.radians(yaw))
    focal_length = width / 2 / np.tan(np.radians(field_of_view / 2))
    sensor_to_base = np.eye(4)
    sensor_to_base[:3] = np.c_[[[sin, 0, cos], [-cos, 0, sin], [0, -1, 0]], position]
    intrinsics = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])
    return Calibration(width, height, intrinsics, np.array(distortion, dtype=float), sensor_to_base)


def render_camera(calibration, scale=1):
    """Render a scene whose color encodes the direction: red increases with azimuth and green with elevation."""
    pixels = np.meshgrid(np.arange(0.0, calibration.width, scale), np.arange(0.0, calibration.height, scale))
    pixels = np.stack(pixels, -1) + (scale - 1) / 2
    undistort_points = cv2.fisheye.undistortPoints if calibration.is_fisheye else cv2.undistortPoints
    coefficients = calibration.distortion if len(calibration.distortion) else np.zeros(4)
    ideal_points = undistort_points(pixels.reshape(-1, 1, 2), calibration.intrinsics, coefficients)
    x, y, z = calibration.mount[:3, :3] @ np.c_[ideal_points[:, 0], np.ones(len(ideal_points))].T
    colors = np.c_[128 + 90 * np.arctan2(y, x), 128 + 250 * np.arctan2(z, np.hypot(x, y)), np.full_like(x, 200)]
    image = colors.clip(0, 255).round().astype(np.uint8).reshape(*pixels.shape[:2], 3)
    return Camera(image.repeat(scale, 0).repeat(scale, 1), "rgb", calibration)


@pytest.fixture(scope="module")
def nuplan_panorama():
    return PanoramaStitcher(32, 128)({name: render_camera(calibration, 4) for name, calibration in NUPLAN_RIG.items()})


@pytest.mark.parity
def test_nuplan_rig_is_bit_exact_in_any_pixel_format(network_golden, seeded_inputs):
    case = np.load(network_golden)
    cameras = dict(seeded_inputs(int(case["input_seed"]))[0].cameras)
    left, right = cameras["left"], cameras["right"]
    cameras["left"] = replace(left, image=cv2.cvtColor(left.image, cv2.COLOR_RGB2BGRA), order="bgr")
    cameras["right"] = replace(right, image=np.pad(right.image, ((0, 0), (0, 8), (0, 1)))[:, :1920])  # padded rows
    panorama = PanoramaStitcher(512, 2048)(cameras)
    assert hashlib.sha256(panorama.transpose(2, 0, 1).tobytes()).digest() == case["camera_sha256"].tobytes()


@settings(max_examples=15)
@given(st.floats(45, 65), st.floats(80, 100), st.floats(-0.08, 0.08), st.floats(-0.005, 0.005), st.floats(0, 0.05))
def test_other_rig_gives_same_directions(nuplan_panorama, yaw, field_of_view, k1, p1, k4):
    distortion = (k1, 0.02, p1, -p1, 0, k4, 0, 0)
    yaws = {"front": 3, "left": yaw, "right": -yaw}
    panorama = PanoramaStitcher(32, 128)(
        {name: render_camera(create_pinhole(y, field_of_view, distortion=distortion)) for name, y in yaws.items()}
    )
    assert np.abs(panorama.astype(int) - nuplan_panorama).max() <= 2


@settings(max_examples=5)
@given(st.floats(-0.03, 0.03), st.floats(-0.003, 0.003))
def test_fisheye_gives_same_directions(nuplan_panorama, k1, k2):
    def create_fisheye(yaw):  # 115 degrees wide
        return replace(create_pinhole(yaw, 90, distortion=(k1, k2, 0, 0)), is_fisheye=True)

    yaws = {"front": 0, "left": 55, "right": -55}
    panorama = PanoramaStitcher(32, 128)({name: render_camera(create_fisheye(yaw)) for name, yaw in yaws.items()})
    assert np.abs(panorama.astype(int) - nuplan_panorama).max() <= 2
    assert summarize_rig({"front": create_fisheye(0)}).cameras["front"].field_of_view_degrees == 114.6


@pytest.mark.parametrize("extra_coefficients", [(0.04, 0, -0.04, 0), (0, 0, 0, 0, 0.1, -0.1)], ids=["prism", "tilt"])
def test_coefficients_beyond_eighth_are_applied(nuplan_panorama, extra_coefficients):
    yaws, distortion = {"front": 0, "left": 55, "right": -55}, (0,) * 8 + extra_coefficients
    panorama = PanoramaStitcher(32, 128)(
        {name: render_camera(create_pinhole(yaw, 90, distortion=distortion)) for name, yaw in yaws.items()}
    )
    assert np.abs(panorama.astype(int) - nuplan_panorama).max() <= 2


def test_single_camera_fills_only_its_field_of_view(nuplan_panorama):
    panorama = PanoramaStitcher(32, 128)({"front": render_camera(create_pinhole(0, 110, 96, 64))})
    is_filled = panorama[..., 2] > 0
    assert is_filled[:, 22:106].all()
    assert not panorama[:, :14].any()
    assert not panorama[:, -14:].any()
    assert np.abs(panorama.astype(int) - nuplan_panorama)[is_filled].max() <= 3


def test_coverage_excludes_rays_beyond_valid_lens_range():
    assert compute_coverage({"front": NUPLAN_RIG["front"]}) == pytest.approx(0.48, abs=0.02)
    assert compute_coverage({"front": create_pinhole(180, 120)}) == 0


def test_stitcher_updates_maps_for_changed_rig():
    stitcher, forward_camera, rotated_camera = (
        PanoramaStitcher(32, 128),
        render_camera(create_pinhole(0, 60)),
        render_camera(create_pinhole(20, 60)),
    )
    first = stitcher({"front": forward_camera})
    np.testing.assert_array_equal(
        stitcher({"front": rotated_camera}), PanoramaStitcher(32, 128)({"front": rotated_camera})
    )
    np.testing.assert_array_equal(stitcher({"front": forward_camera}), first)


def test_rig_mismatches_report_values():
    training_rig = summarize_rig(NUPLAN_RIG)
    assert (
        find_rig_mismatches(
            training_rig,
            {"front": create_pinhole(0, 90), "left": create_pinhole(60, 90), "right": create_pinhole(-60, 90)},
        )
        == []
    )
    assert find_rig_mismatches(
        training_rig, {"front": create_pinhole(0, 60, position=(3.5, 0, 0.7)), "left": create_pinhole(55, 60)}
    ) == [
        "the front camera is 0.70 m above the road; the model was trained at 1.93 m",
        "the front camera is at (3.50, 0.00) m from the rear axle; the model was trained at (1.66, -0.01) m",
        "there is no right camera; the model was trained with 3 cameras",
        "the cameras (front 60 deg wide at yaw 0, left 60 deg wide at yaw 55) fill 69% of the panorama; "
        "the model was trained with 100%",
    ]
