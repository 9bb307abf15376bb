"""Decoding of images and calibrations."""

import io

import cv2
import numpy as np
import pytest
import street
from PIL import Image

from goalflow_ros.inputs.decoders.image import decode_image, read_calibration
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.messages import inputs

CAMERA = street.create_camera(0.0, 3)
RGB = CAMERA.image
GRAY = np.repeat(RGB[..., 1:2], 3, axis=2)


def create_raw_image(pixels, encoding, row_padding=0, is_bigendian=False):
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, row_padding)), constant_values=255)
    fields = {"encoding": encoding, "data": rows, "step": rows.shape[1], "is_bigendian": is_bigendian}
    return street.replace_fields(inputs.build_image(0, "camera", RGB, "rgb"), **fields).to_message()


def create_compressed_image(image_format, data):
    spec = inputs.build_compressed_image(0, "camera", CAMERA)
    return street.replace_fields(spec, format=image_format, data=np.frombuffer(data, np.uint8)).to_message()


def create_camera_info(**fields):
    return street.replace_fields(inputs.build_camera_info(0, "camera", CAMERA.calibration), **fields).to_message()


def decode_rgb(message):
    pixels, channel_order = decode_image(message)
    return (pixels[..., :3] if channel_order == "rgb" else pixels[..., 2::-1]).astype(int)


def encode_png(pixels):
    return cv2.imencode(".png", np.ascontiguousarray(pixels))[1].tobytes()


def create_oversized_png():
    buffer = io.BytesIO()
    Image.new("1", (9000, 16)).save(buffer, "png")
    return buffer.getvalue()


def create_bayer_mosaic(pattern):
    mosaic = np.zeros(RGB.shape[:2], np.uint8)
    for (row, column), channel in zip(np.ndindex(2, 2), pattern, strict=True):
        mosaic[row::2, column::2] = RGB[row::2, column::2, "rgb".index(channel)]
    return mosaic


def encode_test_image():
    """Return the pixel data of RGB by encoding. YUV follows BT.601."""
    weights = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]])
    y, u, v = np.moveaxis(np.round(RGB / 255 @ weights.T + [16, 128, 128]).astype(np.uint8), 2, 0)
    chroma = np.dstack([u[:, ::2], v[:, ::2]]).reshape(y.shape)
    alpha = np.full_like(y, 255)
    return {
        "rgb8": RGB,
        "bgr8": RGB[..., ::-1],
        "rgba8": np.dstack([RGB, alpha]),
        "bgra8": np.dstack([RGB[..., ::-1], alpha]),
        "rgb16": RGB.astype("<u2") * 256 + 9,
        **{f"bayer_{pattern}8": create_bayer_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
        "bayer_rggb16": create_bayer_mosaic("rggb").astype("<u2") * 256,
        "yuv422": np.dstack([chroma, y]),
        "yuv422_yuy2": np.dstack([y, chroma]),
        "nv12": np.r_[y, chroma[::2]],
        "nv21": np.r_[y, np.dstack([v[::2, ::2], u[::2, ::2]]).reshape(-1, y.shape[1])],
    }


PIXELS_BY_ENCODING = encode_test_image()


@pytest.mark.parametrize("row_padding", [0, 7])
@pytest.mark.parametrize("encoding", PIXELS_BY_ENCODING)
def test_decode_image_recovers_rgb_from_each_color_encoding(encoding, row_padding):
    error = np.abs(decode_rgb(create_raw_image(PIXELS_BY_ENCODING[encoding], encoding, row_padding)) - RGB)
    assert error.max() <= (0 if encoding[:3] in ("rgb", "bgr") else 6)


def test_decode_image_reads_mono8_and_big_endian_mono16():
    assert np.array_equal(decode_rgb(create_raw_image(RGB[..., 1], "mono8")), GRAY)
    mono16 = (RGB[..., 1].astype(int) * 256).astype(">u2")
    assert np.array_equal(decode_rgb(create_raw_image(mono16, "mono16", is_bigendian=True)), GRAY)


@pytest.mark.parametrize(("image_format", "tolerance"), [("png", 0), ("jpeg", 8)])
def test_decode_image_decompresses_png_and_jpeg(image_format, tolerance):
    message = inputs.build_compressed_image(0, "camera", CAMERA, image_format).to_message()
    assert np.abs(decode_rgb(message) - RGB).max() <= tolerance


def test_decode_image_demosaics_compressed_bayer_image():
    message = create_compressed_image("bayer_grbg8; png compressed ", encode_png(create_bayer_mosaic("grbg")))
    assert np.abs(decode_rgb(message) - RGB).max() <= 6


@pytest.mark.parametrize(
    ("image_format", "encoded_pixels"),
    [("rgb8; png compressed rgb8", RGB), ("rgb8; png compressed bgr8", RGB[..., ::-1]), ("png", RGB[..., ::-1])],
)
def test_decode_image_takes_channel_order_from_compressed_format(image_format, encoded_pixels):
    assert np.array_equal(decode_rgb(create_compressed_image(image_format, encode_png(encoded_pixels))), RGB)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [({"encoding": "32FC1"}, "not supported"), ({"width": 100_000}, "8192"), ({"data": np.zeros(9)}, "too few")],
)
def test_decode_image_rejects_invalid_raw_image(fields, expected_message):
    message = street.replace_fields(inputs.build_image(0, "camera", RGB, "rgb"), **fields).to_message()
    with pytest.raises(InvalidMessageError, match=expected_message):
        decode_image(message)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [(create_oversized_png(), "8192"), (b"text", "neither"), (encode_png(RGB)[:90], "corrupt")],
    ids=["oversized", "unknown format", "truncated"],
)
def test_decode_image_rejects_invalid_compressed_image(data, expected_message):
    with pytest.raises(InvalidMessageError, match=expected_message):
        decode_image(create_compressed_image("png", data))


def test_read_calibration_adjusts_intrinsics_for_roi_and_binning():
    camera_info = create_camera_info(roi={"x_offset": 16, "y_offset": 4, "width": 32, "height": 24})
    intrinsics = read_calibration(camera_info, 16, 12, np.eye(4)).intrinsics
    assert np.allclose(intrinsics, [[25.6, 0, 8], [0, 25.6, 7], [0, 0, 1]])


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"k": np.zeros(9)}, "calibrate"),
        ({"distortion_model": "double_sphere", "d": np.ones(4)}, "rectified"),
        ({"distortion_model": "equidistant", "d": np.ones(5)}, "takes 4 coefficients, but D has 5"),
        ({"d": np.ones(6)}, "D has 6 coefficients"),
    ],
)
def test_read_calibration_rejects_invalid_camera_info(fields, expected_message):
    with pytest.raises(InvalidMessageError, match=expected_message):
        read_calibration(create_camera_info(**fields), 64, 36, np.eye(4))


@pytest.mark.parametrize("coefficients", [[0.0] * 4, [0.1, 0.01, 0.0, 0.0], [0.1, 0.01, 0.0, 0.0, 0.0]])
def test_read_calibration_treats_equidistant_model_as_fisheye(coefficients):
    camera_info = create_camera_info(distortion_model="equidistant", d=np.array(coefficients))
    calibration = read_calibration(camera_info, 64, 48, np.eye(4))
    assert (calibration.is_fisheye, calibration.distortion.tolist()) == (True, coefficients[:4])
