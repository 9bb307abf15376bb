"""Matrix products, convolutions and attention. On a CPU a benchmark selects each kernel; a GPU uses torch's own.

On AMD processors oneDNN multiplies twice as fast as MKL, which is torch's default; elsewhere it may be slower.
"""

import timeit
from collections.abc import Callable, Sequence
from functools import cache, partial
from time import thread_time
from typing import Final

import torch
from torch import Tensor
from torch.nn import functional

QUERY_BLOCK_SIZE: Final = 256
MIN_BLOCKED_TOKEN_COUNT: Final = 1024  # blocked attention is considered from this many keys on
PREPACK_BATCH_SIZE: Final = 1024  # the row count for which oneDNN optimizes a weight's layout
MIN_SPEEDUP: Final = 1.2  # below this the default is kept, so that timing noise does not change the rounding

Kernel = Callable[..., Tensor]


def is_native_on_cpu(dtype: torch.dtype) -> bool:
    """Return False if torch would emulate `dtype`, in which case a cycle takes many minutes."""
    if dtype == torch.float32:
        return True
    name = "_is_mkldnn_bf16_supported" if dtype == torch.bfloat16 else "_is_mkldnn_fp16_supported"
    return torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, name)()


def uses_cpu_kernels(x: Tensor) -> bool:
    """Return False on a GPU, and during an export, which may trace only standard operators."""
    return x.is_cpu and not torch.compiler.is_compiling()


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return (_select_linear_kernel(x.dtype) if uses_cpu_kernels(x) else functional.linear)(x, weight, bias)


def apply_convolution(batch: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    kernel = _select_convolution_kernel(batch.dtype) if uses_cpu_kernels(batch) else functional.conv2d
    return kernel(batch, weight, bias, stride=stride, padding=padding)


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, head_count: int, bias: Tensor | None = None
) -> Tensor:
    """Attend from `queries` (B, Q, D) to `keys` and `values` (B, K, D). `bias` (Q, K) is added to the logits."""
    q, k, v = (tokens.unflatten(-1, (head_count, -1)).transpose(1, 2) for tokens in (queries, keys, values))
    if not uses_cpu_kernels(q):
        output = functional.scaled_dot_product_attention(q, k, v, bias)
    elif bias is None and keys.shape[1] >= MIN_BLOCKED_TOKEN_COUNT:
        output = _select_long_attention_kernel(q.dtype)(q, k, v)
    else:
        output = _select_short_attention_kernel(q.dtype)(q, k, v, bias)
    return output.transpose(1, 2).flatten(2)


def prepack_weight(weight: Tensor) -> Tensor | None:
    """Return a copy of a half-precision `weight` in oneDNN's layout if `apply_linear` uses oneDNN, otherwise None."""
    if not weight.is_cpu or weight.dtype == torch.float32:  # in fp32 the copy costs much memory for little speedup
        return None
    if _select_linear_kernel(weight.dtype) is not apply_onednn_linear:
        return None
    return torch.ops.mkldnn._reorder_linear_weight(weight, PREPACK_BATCH_SIZE)


def apply_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def apply_in_float32(kernel: Kernel, x: Tensor, *parameters: Tensor | None, **options: int) -> Tensor:
    """Run `kernel` on float32 copies of half-precision arguments, and round its output to the dtype of `x`.

    Half-precision kernels also accumulate in float32. On a CPU without bf16 instructions they are four times slower.
    """
    float32_parameters = (None if parameter is None else parameter.float() for parameter in parameters)
    return kernel(x.float(), *float32_parameters, **options).to(x.dtype)


def compute_naive_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    logits = (q @ k.mT).mul_(q.shape[-1] ** -0.5)
    return (logits if bias is None else logits.add_(bias)).softmax(-1) @ v


def compute_blocked_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Compute attention with `apply_linear`, for one head and QUERY_BLOCK_SIZE queries at a time."""
    output = torch.empty_like(q)
    for batch_index in range(q.shape[0]):
        for head in range(q.shape[1]):
            query_blocks = (q[batch_index, head] * q.shape[-1] ** -0.5).split(QUERY_BLOCK_SIZE)
            output_blocks = output[batch_index, head].split(QUERY_BLOCK_SIZE)
            keys, values = k[batch_index, head].contiguous(), v[batch_index, head].T.contiguous()
            for query_block, output_block in zip(query_blocks, output_blocks, strict=True):
                output_block.copy_(apply_linear(apply_linear(query_block, keys).softmax(-1), values))
    return output


@cache
def _select_linear_kernel(dtype: torch.dtype) -> Kernel:
    if not torch.backends.mkldnn.is_available():
        return functional.linear
    shapes = [(512, 1024), (1024, 1024)]
    kernel = _select_faster_kernel(apply_onednn_linear, functional.linear, dtype, shapes)
    if dtype == torch.float32:
        return kernel
    return _select_faster_kernel(kernel, partial(apply_in_float32, _select_linear_kernel(torch.float32)), dtype, shapes)


@cache
def _select_convolution_kernel(dtype: torch.dtype) -> Kernel:
    if dtype == torch.float32:
        return functional.conv2d
    shapes = [(1, 128, 32, 64), (128, 128, 3, 3)]
    return _select_faster_kernel(functional.conv2d, partial(apply_in_float32, functional.conv2d), dtype, shapes)


@cache
def _select_long_attention_kernel(dtype: torch.dtype) -> Kernel:
    shapes = [(1, 1, 1024, 128), (1, 1, 4096, 128), (1, 1, 4096, 128)]
    return _select_faster_kernel(functional.scaled_dot_product_attention, compute_blocked_attention, dtype, shapes)


@cache
def _select_short_attention_kernel(dtype: torch.dtype) -> Kernel:
    shapes = [(64, 8, 14, 128)] * 3
    return _select_faster_kernel(functional.scaled_dot_product_attention, compute_naive_attention, dtype, shapes)


def _select_faster_kernel(
    default: Kernel, alternative: Kernel, dtype: torch.dtype, argument_shapes: Sequence[tuple[int, ...]]
) -> Kernel:
    arguments = [torch.full(shape, 0.1, dtype=dtype) for shape in argument_shapes]

    def measure_duration(kernel: Kernel) -> float:
        return min(timeit.repeat(partial(kernel, *arguments), timer=thread_time, repeat=7, number=1))

    return alternative if measure_duration(alternative) * MIN_SPEEDUP < measure_duration(default) else default
