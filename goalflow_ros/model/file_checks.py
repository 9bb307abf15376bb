"""Validation of model files. Every error names the file and the invalid entries."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError

from goalflow_ros.common.errors import GoalflowError


def check_tensors(tensors: Mapping[str, Any], expected_shapes: Mapping[str, Sequence[int]], path: Path) -> None:
    """Raise `GoalflowError` unless `tensors` has every key of `expected_shapes`, with that shape and finite values."""
    if missing_keys := expected_shapes.keys() - tensors.keys():
        raise GoalflowError(f"{path} lacks {format_names(missing_keys)}")
    if mismatches := [
        f"{key} is {tuple(tensors[key].shape)} and should be {tuple(shape)}"
        for key, shape in expected_shapes.items()
        if tuple(tensors[key].shape) != tuple(shape)
    ]:
        raise GoalflowError(f"{path} does not match the network's shapes: {format_names(mismatches)}")
    if non_finite_keys := [key for key in expected_shapes if not is_finite(tensors[key])]:
        raise GoalflowError(f"{path} has NaN or infinity in {format_names(non_finite_keys)}")


def is_finite(tensor: Any) -> bool:
    """Test only the extrema of a tensor or an array, which takes a fraction of the time and memory of `isfinite`."""
    return math.isfinite(tensor.min().item()) and math.isfinite(tensor.max().item())


def format_names(names: Iterable[str], max_count: int = 5) -> str:
    """Return the first `max_count` of the sorted `names`, and the number of omitted ones."""
    sorted_names = sorted(names)
    omitted_count = len(sorted_names) - max_count
    return ", ".join(sorted_names[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Re-raise an I/O, parsing or validation error as a `GoalflowError` that names `path`."""
    if not path.is_file():
        raise GoalflowError(f"{path} is missing")
    try:
        yield
    except ValidationError as error:
        messages = (": ".join([*map(str, entry["loc"]), entry["msg"]]) for entry in error.errors())
        raise GoalflowError(f"{path} is not a valid card: {format_names(messages)}") from error
    except (OSError, EOFError, ValueError, TypeError, SafetensorError) as error:
        raise GoalflowError(f"cannot read {path}: {error}") from error
