"""Settings that hold several numbers. They are strings, because ROS rejects a list of mixed integers and floats."""

import math
from collections.abc import Sequence
from typing import Any


def normalize_number_list(value: Any, max_magnitudes: Sequence[float], description: str) -> str:
    """Return `value`, a string or an iterable, as one space-separated number for each of `max_magnitudes`, or empty.

    Raises ValueError with `description` for any other value.
    """
    try:
        numbers = [float(item) for item in (value.replace(",", " ").split() if isinstance(value, str) else value)]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(description) from None
    is_valid = len(numbers) == len(max_magnitudes) and all(
        math.isfinite(number) and abs(number) <= limit for number, limit in zip(numbers, max_magnitudes, strict=True)
    )
    if numbers and not is_valid:
        raise ValueError(description)
    return " ".join(map(str, numbers))
