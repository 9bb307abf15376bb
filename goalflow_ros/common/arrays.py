"""Conversion and validation of the arrays that callers of the public API pass."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats

Shape = tuple[int | str, ...]  # a string matches any size


def as_float_array(value: Any, name: str) -> Floats:
    """Return an array-like, or a torch tensor on any device, as a float64 array. Errors refer to it as `name`."""
    if hasattr(value, "detach"):  # a tensor, recognized without importing torch
        value = value.detach().cpu().double().numpy()
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise GoalflowError(f"{name} must be a rectangular array of numbers: {error}") from None


def convert_array(value: ArrayLike, name: str, shape: Shape, require_finite: bool = True) -> Floats:
    """Return `value` as a checked array of `shape`.

    A float32 array is returned as it is, so that a network's outputs keep their precision; all else becomes float64.
    """
    array = value if isinstance(value, np.ndarray) and value.dtype == np.float32 else as_float_array(value, name)
    check_array(name, array, shape, require_finite)
    return array


def check_array(name: str, array: object, shape: Shape, require_finite: ArrayLike = True) -> None:
    """Raise GoalflowError unless `array` is a NumPy array of `shape`. Errors refer to it as `name`.

    `require_finite` is a boolean, or a mask over the leading axes of the values that must be finite.
    """
    if not isinstance(array, np.ndarray):
        raise GoalflowError(f"{name} is a {type(array).__name__}; expected a NumPy array")
    if array.ndim != len(shape) or any(
        not isinstance(expected, str) and actual != expected
        for actual, expected in zip(array.shape, shape, strict=True)
    ):
        expected_shape = str(shape).replace("'", "")
        raise GoalflowError(f"{name} has shape {array.shape}; expected {expected_shape}")
    if require_finite is not False and not np.isfinite(array).all():
        indices = np.argwhere((~np.isfinite(array).T & np.asarray(require_finite, bool).T).T)
        if len(indices):
            index = indices[0].tolist()
            raise GoalflowError(f"{name} is not finite: {name}{index or ''} is {array[tuple(index)]}")
