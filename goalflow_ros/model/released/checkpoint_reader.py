"""Access to the tensors of one of the authors' checkpoints by key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class CheckpointReader:
    """A view of one checkpoint under a key prefix. `reader / name` extends the prefix.

    Without `tensors` it returns meta tensors. A network constructed from those uses no memory and cannot run until
    its weights are loaded; `requested_shapes` then lists what a checkpoint must contain.
    """

    tensors: Mapping[str, Tensor] | None = None
    prefix: str = ""
    requested_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by key; shared between views

    def __truediv__(self, name: str) -> "CheckpointReader":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def read_tensor(self, name: str, *shape: int) -> Tensor:
        """Return a float32 copy of the tensor `name`."""
        key = self.prefix + name
        self.requested_shapes[key] = shape
        if self.tensors is None:
            return torch.empty(shape, device="meta")
        return self.tensors[key].to(torch.float32, copy=True)

    def read_affine(self, output_width: int, *input_shape: int) -> tuple[Tensor, Tensor]:
        """Return a layer's weight (output_width, *input_shape) and bias (output_width,)."""
        return self.read_tensor("weight", output_width, *input_shape), self.read_tensor("bias", output_width)
