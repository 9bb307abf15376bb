"""Decoding of object shapes."""

from types import SimpleNamespace

import numpy as np
import pytest

from goalflow_ros.common.state import STATE_SIZE
from goalflow_ros.inputs.decoders.environment import BOX, PRISM, read_objects
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.messages import inputs

BICYCLE_CLASSIFICATION = 5


def create_object_array(shape_type, dimensions, vertices=()):
    odometry = inputs.build_odometry(0, np.zeros(STATE_SIZE)).to_message()
    polygon = SimpleNamespace(points=[SimpleNamespace(x=x, y=y) for x, y in vertices])
    bicycle = SimpleNamespace(
        id=1,
        pose=odometry.pose.pose,
        twist=odometry.twist.twist,
        shape=SimpleNamespace(type=shape_type, dimensions=dimensions, polygon=polygon),
        polygon=polygon,
        classification=BICYCLE_CLASSIFICATION,
    )
    return SimpleNamespace(objects=[bicycle])


@pytest.mark.parametrize(
    ("shape", "expected_size"),
    [
        ((BOX, [1.7, 0.0, 1.1]), [1.7, 0.8, 1.1]),
        ((0, []), [2.0, 0.8, 1.8]),
        ((PRISM, [1.5], [(1, 0.3), (-0.5, -0.4), (0, 0.2)]), [2.0, 0.8, 1.5]),
    ],
    ids=["zero width", "unknown shape", "prism"],
)
def test_read_objects_derives_size_without_complete_box(shape, expected_size):
    assert read_objects(create_object_array(*shape), np.zeros(3), 0.0).size[0] == pytest.approx(expected_size)


def test_read_objects_rejects_negative_dimension():
    with pytest.raises(InvalidMessageError, match="no usable shape"):
        read_objects(create_object_array(BOX, [1.0, -1.0, 1.0]), np.zeros(3), 0.0)
