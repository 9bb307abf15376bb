"""Settings that hold several numbers in one string."""

import pytest
from pydantic import ValidationError

from goalflow_ros.config.inputs import ExtrinsicsSettings
from goalflow_ros.config.map import MapSettings


@pytest.mark.parametrize(
    "value", [35, 35.5, None, True, "35", "north east", [35, None], [[35], 139], "nan 0", [10**400, 0]]
)
def test_invalid_value_is_rejected_with_expected_format(value):
    with pytest.raises(ValidationError, match="an origin is two numbers"):
        MapSettings(origin=value)
    with pytest.raises(ValidationError, match="a mount is six numbers"):
        ExtrinsicsSettings(points=value)


@pytest.mark.parametrize("value", ["35 139.5", "35, 139.5", [35, 139.5], ("35", "139.5")])
def test_origin_is_normalized(value):
    assert MapSettings(origin=value).origin == "35.0 139.5"
