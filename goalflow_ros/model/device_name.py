"""Resolution of the setting `device`, which imports torch only on a machine that has a GPU driver."""

import ctypes
from pathlib import Path
from typing import Final

CUDA_DRIVER_LIBRARY: Final = "libcuda.so.1"
ROCM_DEVICE_PATH: Final = Path("/dev/kfd")


def resolve_device_name(name: str) -> str:
    """Return `cpu` or `cuda:N` for the setting `device`."""
    if name == "cpu" or (name == "auto" and not _has_gpu_driver()):
        return "cpu"
    from goalflow_ros.model.device import select_device

    return str(select_device(name))


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL(CUDA_DRIVER_LIBRARY)
    except OSError:
        return ROCM_DEVICE_PATH.exists()
    return True
