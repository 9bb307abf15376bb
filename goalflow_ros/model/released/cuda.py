"""Fused operators and stream concurrency for half precision on a GPU, where memory traffic dominates."""

import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TypeVar

import torch
from torch import Tensor

First = TypeVar("First")
Second = TypeVar("Second")


def can_fuse(x: Tensor) -> bool:
    """Return True in half precision on a GPU. fp32 is the reference precision and uses unfused operators."""
    return x.is_cuda and x.dtype != torch.float32


def can_fuse_convolution(batch: Tensor) -> bool:
    """cuDNN's fused tensor-core kernels take fp16 and a channel count that is a multiple of 8."""
    return batch.is_cuda and batch.dtype == torch.float16 and batch.shape[1] % 8 == 0


def apply_linear_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return relu(x @ weight.T + bias) for `x` (..., inputs), with the bias and the ReLU in cuBLASLt's epilogue."""
    return torch._addmm_activation(bias, x.flatten(0, -2), weight.T).unflatten(0, x.shape[:-1])


def apply_convolution_relu(batch: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    """Return relu(conv2d(batch)) for `batch` (1, C, H, W), as one cuDNN kernel."""
    return torch.cudnn_convolution_relu(batch, weight, bias, (stride, stride), (padding, padding), (1, 1), 1)


def get_triton_kernels(x: Tensor) -> ModuleType | None:
    """Return the module `triton_kernels` if it can process `x`, and None if the caller must use torch's operators."""
    return _load_triton_kernels(x.device, x.dtype) if can_fuse(x) else None


@cache
def _load_triton_kernels(device: torch.device, dtype: torch.dtype) -> ModuleType | None:
    """Triton is missing from some builds of torch, such as a Jetson's, and it needs a C compiler at run time."""
    try:
        from goalflow_ros.model.released import triton_kernels

        ones = torch.ones(1, 16, device=device, dtype=dtype)
        triton_kernels.normalize_sum(ones, ones, ones[0], ones[0], 1.0)
    except Exception as error:  # an import, compiler or driver error
        warnings.warn(f"Triton cannot run on {device}, so the model uses slower operators: {error}", stacklevel=1)
        return None
    return triton_kernels


def run_concurrently(
    first: Callable[[], First], second: Callable[[], Second], device: torch.device
) -> tuple[First, Second]:
    """Call two independent functions. On a GPU they run on two streams, and become parallel branches of a graph."""
    if device.type != "cuda":
        return first(), second()
    main_stream, side_stream = torch.cuda.current_stream(device), _get_side_stream(device)
    side_stream.wait_stream(main_stream)
    with torch.cuda.stream(side_stream):
        second_result = second()
    first_result = first()
    main_stream.wait_stream(side_stream)
    return first_result, second_result


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    """The high-priority pool is separate from the one that supplies capture streams, so the two never coincide."""
    return torch.cuda.Stream(device, priority=-1)
