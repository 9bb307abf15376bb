"""Selection of the torch device, and translation of its errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.model.backend import parse_device_index


def select_device(name: str) -> torch.device:
    """Return the torch device for the setting `device`."""
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and count == 0):
        return torch.device("cpu")
    index = parse_device_index(name)
    if index >= count:
        raise GoalflowError(f"device is {name}, but torch {torch.__version__} finds {count} CUDA devices")
    return torch.device("cuda", index)


@contextmanager
def translate_device_errors(device: torch.device) -> Iterator[None]:
    """Re-raise a torch runtime error as a `GoalflowError` that names `device`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GoalflowError(f"{device} is out of memory; lower anchor_size or precision") from error
    except RuntimeError as error:
        raise GoalflowError(f"the model failed on {device}: {str(error).strip().splitlines()[0]}") from error
