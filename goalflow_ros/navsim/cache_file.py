"""Reads NAVSIM's `metric_cache.pkl` without executing it, and without NAVSIM.

A pickle can call any function that it names. This unpickler imports nothing: it resolves the names of NAVSIM, nuPlan,
NumPy and Shapely to stubs that only store data, and rejects every other name.
"""

import io
import lzma
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError

MAX_UNCOMPRESSED_BYTES: Final = 512 * 2**20
RECORD_PACKAGES: Final = ("navsim", "nuplan", "pathlib")
# Classes that are pickled as constructor arguments, and the attributes in which they store them.
CONSTRUCTOR_ATTRIBUTES: Final = {
    "InterpolatedTrajectory": ("_trajectory",),
    "PDMDrivableMap": ("_tokens", "_map_types", "_geometries"),
    "PDMOccupancyMap": ("_tokens", "_geometries"),
    "PDMPath": ("_discrete_path",),
    "VehicleParameters": ("width", "front_length", "rear_length", "cog_position_from_rear_axle", "wheel_base"),
}
ENUM_MEMBER_NAMES: Final = {
    "SceneFrameType": {0: "ORIGINAL", 1: "SYNTHETIC"},
    "SemanticMapLayer": {
        0: "LANE",
        1: "INTERSECTION",
        5: "DRIVABLE_AREA",
        11: "LANE_CONNECTOR",
        15: "CARPARK_AREA",
        17: "ROADBLOCK",
    },
    "TrackedObjectType": {
        0: "VEHICLE",
        1: "PEDESTRIAN",
        2: "BICYCLE",
        3: "TRAFFIC_CONE",
        4: "BARRIER",
        5: "CZONE_SIGN",
        6: "GENERIC_OBJECT",
        7: "EGO",
    },
}


def load_metric_cache(path: Path | str) -> Any:
    """Read a metric cache of NAVSIM v1 or v2 for `world_from_metric_cache`. The result has data but no methods."""
    try:
        with lzma.open(path) as file:
            content = file.read(MAX_UNCOMPRESSED_BYTES + 1)
        if len(content) > MAX_UNCOMPRESSED_BYTES:
            raise GoalflowError(f"its uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES >> 20} MiB")
        metric_cache = _RestrictedUnpickler(io.BytesIO(content)).load()
    except OSError:
        raise
    except Exception as error:  # a malformed pickle can raise any exception
        raise GoalflowError(f"{path} is not a usable metric cache: {str(error) or type(error).__name__}") from error
    if type(metric_cache).__name__ != "MetricCache":
        raise GoalflowError(f"{path} is not a usable metric cache: it holds a {type(metric_cache).__name__}")
    return metric_cache


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Return a stub on which the pickle cannot set special attributes."""
        if module.split(".")[0] in RECORD_PACKAGES:
            if name in ENUM_MEMBER_NAMES:
                return _Constructor(lambda value: _EnumMember(ENUM_MEMBER_NAMES[name].get(value)))
            return _create_record_class(name)
        key = re.sub(r"^numpy\._?core\.\w+$", "numpy", module), name
        if key not in CONSTRUCTORS:
            raise GoalflowError(f"it refers to {module}.{name}, which is not part of a metric cache and is not loaded")
        return _Constructor(CONSTRUCTORS[key])


class _Record:
    """The base of the stubs. NumPy would dereference a pointer in an attribute such as `__array_interface__`."""

    def __setstate__(self, state: Any) -> None:
        """Store the attributes of `state`: a dict, or a pair of optional dicts for a class with slots."""
        for attributes in state if isinstance(state, tuple) else [state]:
            for name, value in (attributes or {}).items():
                if name.startswith("__"):
                    raise GoalflowError(f"it sets the special attribute {name}")
                vars(self)[name] = value


class _EnumMember(_Record):
    def __init__(self, name: str | None) -> None:
        self.name = name


class _Constructor:
    """A function that the pickle can call but not modify."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __setstate__(self, state: Any) -> None:
        raise GoalflowError("it sets attributes of a function")


def _create_record_class(name: str) -> type:
    def initialize(self: Any, *arguments: Any) -> None:
        vars(self).update(zip(CONSTRUCTOR_ATTRIBUTES.get(name, ()), arguments, strict=False))

    return type(name, (_Record,), {"__init__": initialize})


class _DtypeRecord:
    """A stub for numpy.dtype, whose own unpickling accepts flags that turn raw bytes into object pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        self._code, self._byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = state[1]

    def decode_values(self, data: Any) -> Any:
        """Return the flat values of an array: a list for objects, otherwise a numeric array."""
        if self._code.startswith("O") and isinstance(data, list):
            return data
        dtype = np.dtype(f"{self._byte_order}{self._code}")
        if dtype.kind not in "biufU":
            raise GoalflowError(f"it has an array of the unsupported type {self._code}")
        return np.frombuffer(data, dtype)


class _ArrayRecord:
    """A stub for numpy.ndarray. The values are decoded when they are read."""

    def __init__(self, data: Any, dtype: Any, shape: tuple[int, ...], order: Any = "C") -> None:
        self._contents = data, dtype, shape, order

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self._contents = data, dtype, shape, "F" if is_fortran else "C"

    def __iter__(self) -> Iterator[Any]:
        data, dtype, _, _ = self._contents
        return iter(dtype.decode_values(data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        data, stored_dtype, shape, order = self._contents
        return np.array(stored_dtype.decode_values(data), dtype).reshape(shape, order=order)


CONSTRUCTORS: Final[dict[tuple[str, str], Callable[..., Any]]] = {
    ("builtins", "getattr"): lambda _, name: _EnumMember(name),  # some Python versions pickle enums this way
    ("numpy", "_frombuffer"): _ArrayRecord,
    ("numpy", "_reconstruct"): lambda *_: _ArrayRecord(b"", None, (0,)),
    ("numpy", "dtype"): _DtypeRecord,
    ("numpy", "ndarray"): lambda *_: None,  # only ever an argument of _reconstruct
    ("numpy", "scalar"): lambda dtype, data: dtype.decode_values(data).item(),
    ("shapely.io", "from_wkb"): lambda data: shapely.from_wkb(memoryview(data).tobytes()),
}
