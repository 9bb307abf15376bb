"""Selection of the raw or the rectified camera model."""

import cv2
import numpy as np
import pytest
import street

from goalflow_ros.config.inputs import InputSettings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.inputs.topics import is_rectified
from goalflow_ros.model.lens import project_rays
from goalflow_ros.replay.running import ReplayJob, replay_bag

INFO_TOPIC, IMAGE_TOPIC = "camera/front/camera_info", "camera/front/image"
RAW_CALIBRATION = street.create_frame(0).cameras["front"].calibration
DISTORTION = np.array([-0.35, 0.17, 0.002, 0.0005, -0.05])
PROJECTION = np.array([[40.0, 0.0, 30.0, 0.0], [0.0, 42.0, 19.0, 0.0], [0.0, 0.0, 1.0, 0.0]])
ROTATION = cv2.Rodrigues(np.array([0.02, -0.03, 0.01]))[0]


def decode_calibration(source_topic, *assignments, jpeg=False, projection=PROJECTION):
    synchronizer = InputSynchronizer(load_settings(None, list(assignments), {}))
    synchronizer.set_source_topics({IMAGE_TOPIC + "/compressed" * jpeg: source_topic})
    for topic, spec in street.build_messages(0, jpeg):
        fields = {"d": DISTORTION, "r": ROTATION, "p": projection} if topic == INFO_TOPIC else {}
        synchronizer.receive_message(topic, street.replace_fields(spec, **fields).to_message(), street.get_stamp_ns(0))
    return synchronizer.take_snapshot(street.get_stamp_ns(0)).decode_frame().cameras["front"].calibration


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("/sensing/camera/camera0/image_rect_color", True),
        ("/camera/image_rect/compressed", True),
        ("/zed/rgb/color/rect/image", True),
        ("/camera/image_undistorted", True),
        ("/camera/image_raw", False),
        ("/direct/image_corrected", False),
        ("/camera/unrectified/image", False),
    ],
)
def test_is_rectified_matches_topic_name(topic, expected):
    assert is_rectified(topic, InputSettings()) == expected


@pytest.mark.parametrize("jpeg", [False, True])
def test_rectified_calibration_matches_opencv_rectification(jpeg):
    rectified = decode_calibration("/front/image_rect", jpeg=jpeg)
    raw = decode_calibration("/front/image_raw", jpeg=jpeg)
    rays = np.stack(np.meshgrid([1.0], np.linspace(-0.4, 0.4, 5), np.linspace(-0.2, 0.2, 3)))[:, :, 0]
    raw_pixels = project_rays(rays, raw).reshape(-1, 1, 2)
    expected = cv2.undistortPoints(raw_pixels, RAW_CALIBRATION.intrinsics, DISTORTION, R=ROTATION, P=PROJECTION)
    np.testing.assert_allclose(project_rays(rays, rectified).reshape(-1, 1, 2), expected, atol=0.01)


def test_image_geometry_setting_overrides_topic_name():
    assert not decode_calibration("/image", "inputs.image_geometry=rectified").distortion.any()
    assert decode_calibration("/image_rect", "inputs.image_geometry=raw").distortion.any()


def test_camera_info_without_projection_matrix_is_read_as_raw():
    calibration = decode_calibration("/image_rect", projection=np.zeros(12))
    np.testing.assert_array_equal(calibration.intrinsics, RAW_CALIBRATION.intrinsics)


def test_replay_reads_rectified_topic_with_projection_matrix(tmp_path):
    def edit_message(tick, topic, spec):
        fields = {"d": DISTORTION, "p": PROJECTION} if topic == INFO_TOPIC else {}
        return f"{topic}_rect_color" if topic == IMAGE_TOPIC else topic, street.replace_fields(spec, **fields)

    class RecordingPlanner(street.FaultInjectingPlanner):
        def compute_plan(self, frame):
            self.calibration = frame.cameras["front"].calibration
            return super().compute_plan(frame)

    planner = RecordingPlanner()
    replay_bag(ReplayJob(street.write_bag(tmp_path / "in", 2, edit_message), tmp_path / "out"), planner=planner)
    np.testing.assert_array_equal(planner.calibration.intrinsics, PROJECTION[:, :3])
