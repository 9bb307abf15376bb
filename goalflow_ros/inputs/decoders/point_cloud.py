"""The PointCloud2 decoder."""

from typing import Any, Final, NamedTuple

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.frame import MAX_POINT_COUNT
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.inputs.deskew import DeskewDetector, deskew_points
from goalflow_ros.inputs.errors import InvalidMessageError

MAX_RANGE_M: Final = 1000.0  # some drivers mark a missing return with a very large coordinate
MAX_TIME_OFFSET_S: Final = 0.25  # point times further from the stamp have another epoch or an unknown unit
DTYPE_BY_DATATYPE: Final = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
TIME_FIELD_NAMES: Final = ("t", "time", "timestamp", "time_stamp", "offset_time")


class PointCloud(NamedTuple):
    points: Floats  # (N, 3) float32, m, axle frame
    intensities: Floats | None = None  # (N,) float32, in the driver's unit


def read_cloud(
    message: Any, extrinsics: Floats, state: Floats, deskew_detector: DeskewDetector | None = None
) -> PointCloud:
    """Return the valid returns of a PointCloud2 in the axle frame at its stamp.

    `extrinsics` (4, 4) maps the message's frame to the axle frame. A cloud with a time field is deskewed with the
    twist in `state` (11,), unless `deskew_detector` finds that the driver has already done so.
    """
    point_count = message.width * message.height
    if point_count > MAX_POINT_COUNT:
        raise InvalidMessageError(f"the cloud has {point_count:,} points; the limit is {MAX_POINT_COUNT:,}")
    if not point_count:
        return PointCloud(np.zeros((0, 3), np.float32))
    fields = {field.name: field for field in message.fields}
    if not fields.keys() >= set("xyz"):
        raise InvalidMessageError(f"the cloud has no x, y and z, only: {', '.join(fields)}")
    # The coordinates of a cloud in a map frame are too large to rotate in single precision.
    dtype: Any = np.float64 if np.abs(extrinsics[:3, 3]).max() > MAX_RANGE_M else np.float32
    with np.errstate(invalid="ignore", over="ignore"):
        raw_points = np.array([_get_field_view(message, fields[name]) for name in "xyz"], dtype=dtype).reshape(3, -1)
        rotation, translation = extrinsics[:3, :3].astype(dtype), extrinsics[:3, 3:].astype(dtype)
        points = rotation @ raw_points
        points += translation
        points = points.astype(np.float32, copy=False)
        is_valid = (raw_points != 0).any(axis=0)
        if not (points.min(initial=0) > -MAX_RANGE_M and points.max(initial=0) < MAX_RANGE_M):
            is_valid &= np.abs(points).max(axis=0) < MAX_RANGE_M
    points = points if is_valid.all() else points.compress(is_valid, axis=1)
    time_field = next((fields[name] for name in TIME_FIELD_NAMES if name in fields), None)
    if time_field and is_valid.any():
        raw_times = _get_field_view(message, time_field).ravel()[is_valid]
        times = _compute_time_offsets(raw_times, read_stamp_ns(message.header.stamp))
        if np.abs(times).max() <= MAX_TIME_OFFSET_S:
            if deskew_detector:
                deskew_detector.observe_sweep(points, times, state)
            if deskew_detector is None or deskew_detector.needs_deskew:
                deskew_points(points, times.astype(np.float32), state)
    intensities = None
    if "intensity" in fields:
        intensities = _get_field_view(message, fields["intensity"]).ravel()[is_valid].astype(np.float32, copy=False)
    return PointCloud(np.stack(list(points), axis=1), intensities)  # three times as fast as copying the transpose


def _get_field_view(message: Any, field: Any) -> np.ndarray:
    """Return a strided view (height, width) of one field, for any type, alignment and padding."""
    if field.datatype not in DTYPE_BY_DATATYPE:
        raise InvalidMessageError(f"the field '{field.name}' has the unknown type {field.datatype}")
    dtype = np.dtype((">" if message.is_bigendian else "<") + DTYPE_BY_DATATYPE[field.datatype])
    strides = max(message.row_step, message.width * message.point_step), message.point_step
    if field.offset + dtype.itemsize > message.point_step:
        raise InvalidMessageError(f"the field '{field.name}' lies outside the point's {message.point_step} bytes")
    try:
        return np.ndarray((message.height, message.width), dtype, message.data, field.offset, strides)
    except (TypeError, ValueError):
        raise InvalidMessageError(
            f"{len(message.data)} bytes are too few for {message.width}x{message.height} points"
        ) from None


def _compute_time_offsets(raw_times: np.ndarray, stamp_ns: int) -> Floats:
    """Return the point times in s after the stamp.

    Drivers use s or ns, relative to the stamp or to the epoch; integers are ns. The first convention that puts the
    latest point within `MAX_TIME_OFFSET_S` of the stamp is used.
    """
    times = raw_times.astype(np.float64)
    conventions = [(1e-9, stamp_ns), (1e-9, 0.0)]  # s per unit, and the raw value at the stamp
    if raw_times.dtype.kind == "f":
        conventions = [(1.0, stamp_ns / 1e9), (1.0, 0.0), conventions[0]]
    latest = times.max()
    unit_s, origin = next(
        ((unit_s, origin) for unit_s, origin in conventions if abs(latest - origin) * unit_s <= MAX_TIME_OFFSET_S),
        conventions[0],
    )
    return (times - origin) * unit_s
