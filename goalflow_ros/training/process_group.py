"""The process group of data-parallel training under torchrun."""

from torch import distributed


def get_rank() -> int:
    """Return the rank of this process; 0 without torchrun."""
    return distributed.get_rank() if distributed.is_initialized() else 0
