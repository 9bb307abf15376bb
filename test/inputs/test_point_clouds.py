"""Decoding of PointCloud2."""

import numpy as np
import pytest
import street
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.state import SPEED, STATE_SIZE, YAW_RATE
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.inputs.decoders.point_cloud import DTYPE_BY_DATATYPE, read_cloud
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import TYPESTORE

POINT_COUNT = 60
POINTS = np.random.default_rng(0).uniform(-50, 50, (POINT_COUNT, 3)).astype(np.float32)
ZERO_STATE = np.zeros(STATE_SIZE)
DATATYPE_BY_DTYPE = {dtype: datatype for datatype, dtype in DTYPE_BY_DATATYPE.items()}


def create_cloud_message(columns, field_padding=0, height=1, row_padding=0, byte_order="<"):
    """Return a PointCloud2 with a field for each item of `columns`. Paddings are in bytes."""
    dtypes = [values.dtype.str[1:] for values in columns.values()]
    *offsets, point_step = np.cumsum([field_padding, *(int(dtype[1]) + field_padding for dtype in dtypes)]).tolist()
    formats = [byte_order + dtype for dtype in dtypes]
    layout = {"names": list(columns), "formats": formats, "offsets": offsets, "itemsize": point_step}
    records = np.zeros(POINT_COUNT, np.dtype(layout))
    for name, values in columns.items():
        records[name] = values
    rows = np.pad(records.view(np.uint8).reshape(height, -1), ((0, 0), (0, row_padding)))
    return street.replace_fields(
        inputs.build_point_cloud(street.START_NS, "lidar", POINTS),
        height=height,
        width=POINT_COUNT // height,
        point_step=point_step,
        row_step=rows.shape[1],
        fields=[
            {"name": name, "offset": offset, "datatype": DATATYPE_BY_DTYPE[dtype]}
            for name, offset, dtype in zip(columns, offsets, dtypes, strict=True)
        ],
        data=rows,
        is_bigendian=byte_order == ">",
    ).to_message()


@given(
    st.permutations(["x", "y", "z", "ring", "intensity"]),
    st.sampled_from(["f4", "f8"]),
    st.integers(0, 5),
    st.sampled_from([1, 4, POINT_COUNT]),
    st.integers(0, 9),
    st.sampled_from("<>"),
)
def test_read_cloud_is_independent_of_memory_layout(names, dtype, field_padding, height, row_padding, byte_order):
    columns = dict(zip("xyz", POINTS.T.astype(dtype), strict=True))
    columns |= {"ring": np.ones(POINT_COUNT, "u2"), "intensity": np.ones(POINT_COUNT, "u1")}
    columns = {name: columns[name] for name in names}
    message = create_cloud_message(columns, field_padding, height, row_padding, byte_order)
    assert np.array_equal(read_cloud(message, np.eye(4), ZERO_STATE).points, POINTS)


def test_read_cloud_drops_missing_returns_despite_translation():
    points = np.r_[POINTS, [[0, 0, 0], [np.nan, 1, 1], [1, np.inf, 1], [3e38, 3e38, 3e38]]]
    message, extrinsics = inputs.build_point_cloud(0, "lidar", points).to_message(), np.eye(4) + np.eye(4, k=3)
    assert np.allclose(read_cloud(message, extrinsics, ZERO_STATE).points - [1, 0, 0], POINTS, atol=1e-5)


@pytest.mark.parametrize(
    ("field_name", "encode_times"),
    [
        ("time", lambda times: times.astype("f4")),
        ("t", lambda times: (times * 1e9).astype("u4")),
        ("timestamp", lambda times: times + street.START_NS / 1e9),
        ("timestamp", lambda times: times * 1e9 + street.START_NS),
    ],
    ids=["relative s", "relative ns", "absolute s", "absolute ns"],
)
def test_read_cloud_deskews_sweep_with_time_field(field_name, encode_times):
    state, times = ZERO_STATE.copy(), np.linspace(0, 0.1, POINT_COUNT)
    state[[SPEED, YAW_RATE]] = 20.0, 0.4
    poses = np.c_[50 * np.sin(0.4 * times), 50 * (1 - np.cos(0.4 * times)), 0.4 * times]
    skewed = np.array([to_local_frame(point[:2], pose) for point, pose in zip(POINTS, poses, strict=True)], np.float32)
    columns = {"x": skewed[:, 0], "y": skewed[:, 1], "z": POINTS[:, 2], field_name: encode_times(times)}
    assert np.abs(read_cloud(create_cloud_message(columns), np.eye(4), state).points - POINTS).max() < 0.005


def test_read_cloud_ignores_times_with_unknown_epoch():
    columns = dict(zip("xyz", POINTS.T, strict=True)) | {"timestamp": np.full(POINT_COUNT, 1234.5)}
    assert np.array_equal(read_cloud(create_cloud_message(columns), np.eye(4), ZERO_STATE + 10.0).points, POINTS)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [({"width": 10**9}, "limit"), ({"width": 61}, "too few"), ({"fields": []}, "no x"), ({"point_step": 8}, "outside")],
)
def test_read_cloud_rejects_invalid_message(fields, expected_message):
    message = street.replace_fields(inputs.build_point_cloud(0, "lidar", POINTS), **fields).to_message()
    with pytest.raises(InvalidMessageError, match=expected_message):
        read_cloud(message, np.eye(4), ZERO_STATE)


def test_read_cloud_decodes_recorded_message_with_unaligned_fields(real_data):
    data = (real_data / "bags" / "pointcloud2_message.cdr").read_bytes()
    message = TYPESTORE.deserialize_cdr(data, "sensor_msgs/msg/PointCloud2")
    assert len(read_cloud(message, np.eye(4), ZERO_STATE).points) == 64_000 - 4_578
