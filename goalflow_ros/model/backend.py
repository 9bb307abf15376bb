"""The interface of a backend, which runs a model's stages. This module does not import torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from goalflow_ros.config.model import ModelSettings

if TYPE_CHECKING:
    import torch

Arrays = dict[str, NDArray[Any]]
Tensors = dict[str, "torch.Tensor"]
Stage = Callable[[Tensors], Tensors]


class Backend(Protocol):
    """Runs stages. `TorchBackend` calls them, the ONNX backends run their graphs, and the exporters trace them."""

    @property
    def device_name(self) -> str:
        """`cpu` or `cuda:N`."""

    @property
    def needs_warm_up(self) -> bool:
        """Whether the first call of a stage is too slow for a planning cycle."""

    def prepare_network(self, network: Any, settings: ModelSettings) -> None:
        """Convert the weights for `settings.precision`, which is not `auto`."""

    def run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        """Return float32 outputs that later calls do not modify. `name` identifies `stage` and its input shapes."""


def parse_device_index(name: str) -> int:
    """Return N of `cuda:N`, and 0 for `cuda` or `auto`."""
    return int(name.partition(":")[2] or 0)
