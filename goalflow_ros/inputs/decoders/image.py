"""Decoders for Image, CompressedImage and CameraInfo."""

import io
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from goalflow_ros.common.state import Bytes, Floats
from goalflow_ros.frame import Calibration
from goalflow_ros.inputs.decoders.primitives import require_finite
from goalflow_ros.inputs.errors import InvalidMessageError

MAX_SIDE_PX: Final = 8192
PINHOLE_MODELS: Final = ("plumb_bob", "rational_polynomial", "")
FISHEYE_MODELS: Final = ("equidistant", "fisheye")
ROTATION_TOLERANCE: Final = 0.01  # of each element of R @ R.T from the identity


class PixelFormat(NamedTuple):
    channel_count: int
    bytes_per_channel: int
    bgr_conversion: int | None  # the code for cv2.cvtColor; None for RGB(A) and BGR(A)


# ROS names a Bayer pattern by its first two rows, OpenCV's short names by the second and third.
_OPENCV_BAYER_NAMES = {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}
_8_BIT_FORMATS = {
    **dict.fromkeys(["rgb8", "bgr8", "8uc3"], PixelFormat(3, 1, None)),
    **dict.fromkeys(["rgba8", "bgra8", "8uc4"], PixelFormat(4, 1, None)),
    **dict.fromkeys(["mono8", "8uc1"], PixelFormat(1, 1, cv2.COLOR_GRAY2BGR)),
    **{
        f"bayer_{ros_name}8": PixelFormat(1, 1, getattr(cv2, f"COLOR_Bayer{opencv_name}2BGR"))
        for ros_name, opencv_name in _OPENCV_BAYER_NAMES.items()
    },
}
PIXEL_FORMATS: Final = {
    **_8_BIT_FORMATS,
    **{
        encoding[:-1] + "16": pixel_format._replace(bytes_per_channel=2)
        for encoding, pixel_format in _8_BIT_FORMATS.items()
        if encoding.endswith("8")
    },
    **dict.fromkeys(["yuv422", "uyvy"], PixelFormat(2, 1, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], PixelFormat(2, 1, cv2.COLOR_YUV2BGR_YUY2)),
    "nv12": PixelFormat(1, 1, cv2.COLOR_YUV2BGR_NV12),
    "nv21": PixelFormat(1, 1, cv2.COLOR_YUV2BGR_NV21),
}


@dataclass(frozen=True)
class RectifiedCameraInfo:
    """The CameraInfo of a camera whose images arrive rectified, so that R and P describe them instead of K and D."""

    message: Any

    @property
    def header(self) -> Any:
        return self.message.header


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def decode_image(message: Any) -> tuple[Bytes, Literal["rgb", "bgr"]]:
    """Return the pixels (height, width, 3 or 4) and the channel order of an Image or a CompressedImage.

    Unpadded 8-bit RGB(A) and BGR(A) data is not copied.
    """
    data = np.frombuffer(message.data, np.uint8)
    try:
        if is_compressed(message):
            # The format ends with the channel order that the encoder was given, as in "rgb8; png compressed bgr8".
            image_format = message.format.lower()
            return _decompress_image(data, image_format), "rgb" if "compressed rgb" in image_format else "bgr"
        encoding = message.encoding.lower()
        return _unpack_pixels(message, data, encoding), "rgb" if encoding.startswith("rgb") else "bgr"
    except cv2.error as error:
        raise InvalidMessageError(f"the image cannot be decoded ({error.err})") from None


def read_calibration(camera_info: Any, width: int, height: int, extrinsics: Floats) -> Calibration:
    """Return the calibration of a `width` x `height` image, which may have been cropped, binned or scaled.

    `camera_info` is a CameraInfo or a `RectifiedCameraInfo`. `extrinsics` (4, 4) maps the optical frame to the axle
    frame.
    """
    distortion: Floats
    if isinstance(camera_info, RectifiedCameraInfo):
        camera_info = camera_info.message
        intrinsics = require_finite(camera_info.p, "its camera_info").reshape(3, 4)[:, :3].copy()
        distortion, is_fisheye = np.zeros(0), False
        extrinsics = extrinsics @ _read_rectification(camera_info).T
    else:
        intrinsics = require_finite(camera_info.k, "its camera_info").reshape(3, 3).copy()
        distortion, is_fisheye = _read_distortion(camera_info)
    if min(intrinsics[0, 0], intrinsics[1, 1]) <= 0:
        raise InvalidMessageError("its camera_info has no focal length; calibrate the camera")
    roi = camera_info.roi
    intrinsics[:2, 2] -= roi.x_offset, roi.y_offset
    intrinsics[0] *= width / (roi.width or camera_info.width or width)
    intrinsics[1] *= height / (roi.height or camera_info.height or height)
    return Calibration(width, height, intrinsics, distortion, extrinsics, is_fisheye)


def _read_distortion(camera_info: Any) -> tuple[Floats, bool]:
    """Return the distortion coefficients, and whether they are those of the fisheye model."""
    coefficients, model = require_finite(camera_info.d, "its camera_info"), camera_info.distortion_model.lower()
    if model in FISHEYE_MODELS:
        if coefficients[4:].any():  # some drivers pad D to five values
            raise InvalidMessageError(
                f"the distortion model '{model}' takes 4 coefficients, but D has {len(coefficients)}"
            )
        return coefficients[:4], True
    if not coefficients.any():
        return np.zeros(0), False
    if model not in PINHOLE_MODELS:
        raise InvalidMessageError(
            f"the distortion model '{model}' is not plumb_bob, rational_polynomial or equidistant; "
            "send rectified images, and set inputs.image_geometry to rectified"
        )
    if len(coefficients) not in (4, 5, 8, 12, 14):
        raise InvalidMessageError(f"D has {len(coefficients)} coefficients, but '{model}' takes 4, 5, 8, 12 or 14")
    return coefficients, False


def _read_rectification(camera_info: Any) -> Floats:
    """Return R as a transform (4, 4) from the optical frame to the rectified one. Some drivers leave R zero."""
    transform, rotation = np.eye(4), require_finite(camera_info.r, "its camera_info").reshape(3, 3)
    if rotation.any():
        if not np.allclose(rotation @ rotation.T, np.eye(3), atol=ROTATION_TOLERANCE):
            raise InvalidMessageError(f"R in its camera_info is not a rotation matrix: {rotation.ravel().tolist()}")
        transform[:3, :3] = rotation
    return transform


def _check_image_size(width: int, height: int) -> None:
    if not (2 <= width <= MAX_SIDE_PX and 2 <= height <= MAX_SIDE_PX):
        raise InvalidMessageError(f"the image is {width}x{height}; each side must be 2 to {MAX_SIDE_PX} pixels")


def _unpack_pixels(message: Any, data: Bytes, encoding: str) -> Bytes:
    """Remove row padding, keep the most significant byte of each channel, and convert other color spaces to BGR."""
    if encoding not in PIXEL_FORMATS:
        raise InvalidMessageError(f"the encoding '{message.encoding}' is not supported")
    channel_count, bytes_per_channel, conversion = PIXEL_FORMATS[encoding]
    width, height = message.width, message.height
    _check_image_size(width, height)
    row_count = height * 3 // 2 if encoding.startswith("nv") else height
    row_bytes = width * channel_count * bytes_per_channel
    step = message.step or row_bytes
    if step < row_bytes or len(data) < row_count * step:
        raise InvalidMessageError(f"{len(data)} bytes in rows of {step} are too few for {width}x{height} {encoding}")
    high_byte_index = 0 if message.is_bigendian else bytes_per_channel - 1
    rows = data[: row_count * step].reshape(row_count, step)
    pixels = rows[:, high_byte_index:row_bytes:bytes_per_channel].reshape(row_count, width, channel_count)
    return np.ascontiguousarray(pixels) if conversion is None else np.asarray(cv2.cvtColor(pixels, conversion))


def _decompress_image(data: Bytes, image_format: str) -> Bytes:
    try:  # reads only the header, so that an oversized image is rejected before it is allocated
        _check_image_size(*Image.open(io.BytesIO(data.data), formats=["JPEG", "PNG"]).size)
    except Image.DecompressionBombError:
        raise InvalidMessageError(f"the image is too large; each side must be at most {MAX_SIDE_PX} pixels") from None
    except (OSError, ValueError):
        raise InvalidMessageError(f"the data (format '{image_format}') is neither JPEG nor PNG") from None
    encoding = image_format.split(";")[0]  # image_transport compresses a Bayer mosaic as a grayscale image
    is_bayer = encoding.startswith("bayer") and encoding in PIXEL_FORMATS
    conversion = PIXEL_FORMATS[encoding].bgr_conversion if is_bayer else None
    color_mode = cv2.IMREAD_GRAYSCALE if is_bayer else cv2.IMREAD_COLOR
    pixels = cv2.imdecode(data, color_mode | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise InvalidMessageError("the compressed image is corrupt")
    return np.asarray(pixels if conversion is None else cv2.cvtColor(pixels, conversion))
