"""The interface between the GoalFlow algorithm and a network architecture."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Final

import torch
from torch import Tensor, nn

from goalflow_ros.common.state import Floats
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.frontend import Frontend

DTYPES: Final = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Encoding:
    """The encoder's outputs for one frame."""

    context: Tensor  # the scene conditioning of `Network.velocity`, in a shape that the architecture defines
    imitation: Tensor  # (K,) logits of the expert's pose at 4 s over the goal vocabulary
    drivable: Tensor  # (K,) logits that each goal is in the drivable area
    extras: Tensors = field(default_factory=dict)  # further outputs, which the generator returns unchanged


class Network(nn.Module, Frontend):
    """Base class of all architectures. A subclass defines `state_width`, `features`, `encode` and `velocity`.

    `encode` and `velocity` are captured in CUDA graphs and traced for ONNX. They must use fixed shapes, and must not
    copy between the host and the device or branch on tensor values.
    """

    vocabulary: Tensor  # (K, 3) goal poses in the axle frame

    def __init__(self, vocabulary: Tensor) -> None:
        super().__init__()
        self.register_buffer("vocabulary", vocabulary, persistent=False)

    def get_goal_points(self) -> Floats:
        return self.vocabulary[:, :2].cpu().numpy()

    @abstractmethod
    def encode(self, features: Tensors) -> Encoding:
        """Encode the `features` of one frame, which have no batch axis."""

    @abstractmethod
    def velocity(self, state: Tensor, time: Tensor, context: Tensor, goals: Tensor, guided: Tensor) -> Tensor:
        """Return the flow's velocity (G, N, 12, W) for G groups of N states, at the scalar `time` in [0, 1].

        Group g is conditioned on `goals[g]` (2,) if `guided[g]` is true. Otherwise it is unconditioned, which gives
        the shadow trajectory.
        """

    def get_export_precisions(self) -> tuple[str, ...]:
        """Return the precisions that `prepare_export` supports."""
        return ("fp32",)

    def create_autocast(self, precision: str, device_name: str) -> AbstractContextManager[object]:
        """Return the context in which `encode` and `velocity` compute in `precision`."""
        if precision == "fp32":
            return nullcontext()
        return torch.autocast(torch.device(device_name).type, DTYPES[precision], cache_enabled=False)

    def prepare(self, settings: ModelSettings, device: torch.device) -> None:
        """Move the weights to `device` and optimize them for inference."""
        self.to(device).eval()
        if device.type == "cuda":  # TF32 would change fp32 results, and autotuned kernels would differ between replays
            torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = False

    def prepare_export(self, settings: ModelSettings) -> None:
        """Convert the weights for tracing on the CPU, in `settings.precision`."""
        self.prepare(settings, torch.device("cpu"))
