"""Triton kernels for the two memory-bound steps of the transformer layers. They compute in fp32, without autotuning."""

import torch
import triton
import triton.language as tl
from torch import Tensor

NORM_WARP_COUNT = 4
ATTENTION_WARP_COUNT = 2


def normalize_sum(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Return the layer norm of `x + residual`, both (..., width). `width` must be a power of two."""
    x, residual, width = x.contiguous(), residual.contiguous(), x.shape[-1]
    output = torch.empty_like(x)
    _normalize_sum[(x.numel() // width,)](x, residual, weight, bias, output, epsilon, width, num_warps=NORM_WARP_COUNT)
    return output


def compute_rotary_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    cos: Tensor,
    sin: Tensor,
    query_offset: Tensor,
    key_offset: Tensor,
    logit_bias: Tensor,
) -> Tensor:
    """Rotate `queries` (B, Q, width) and `keys` (B, K, width), then attend to `values` (B, K, width).

    The queries belong to the last Q of the K tokens. The four tables (K, heads, 2, half_width) are those of
    `denoiser.RotaryEmbedding`, and `logit_bias` is (Q, K).
    """
    key_count, head_count, _, half_width = cos.shape
    inputs = [tensor.contiguous() for tensor in (queries, keys, values, cos, sin, query_offset, key_offset, logit_bias)]
    output = torch.empty_like(inputs[0])
    sizes = queries.shape[1], key_count, max(16, triton.next_power_of_2(key_count)), head_count, half_width
    _compute_rotary_attention[(len(queries) * head_count,)](*inputs, output, *sizes, num_warps=ATTENTION_WARP_COUNT)
    return output


@triton.jit
def _normalize_sum(
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    epsilon: tl.float32,
    width: tl.constexpr,
) -> None:
    columns = tl.arange(0, width)
    indices = tl.program_id(0).to(tl.int64) * width + columns
    total = tl.load(x + indices).to(tl.float32) + tl.load(residual + indices).to(tl.float32)
    centered = total - tl.sum(total, 0) / width
    normalized = centered * tl.rsqrt(tl.sum(centered * centered, 0) / width + epsilon)
    tl.store(output + indices, normalized * tl.load(weight + columns) + tl.load(bias + columns))


@triton.jit
def _load_rotated(
    tokens: tl.tensor, offset: tl.tensor, cos: tl.tensor, sin: tl.tensor, mask: tl.tensor, half_width: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the two rotated halves of one head. `tokens` and `offset` are blocks of pointers to the first half."""
    first, second = tl.load(tokens, mask, 0.0), tl.load(tokens + half_width, mask, 0.0)
    rotated_first = first * cos - second * sin + tl.load(offset, mask, 0.0)
    rotated_second = second * cos + first * sin + tl.load(offset + half_width, mask, 0.0)
    return rotated_first.to(first.dtype), rotated_second.to(first.dtype)


@triton.jit
def _compute_rotary_attention(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    cos_table: tl.tensor,
    sin_table: tl.tensor,
    query_offset: tl.tensor,
    key_offset: tl.tensor,
    logit_bias: tl.tensor,
    output: tl.tensor,
    query_count: tl.constexpr,
    key_count: tl.constexpr,
    block_size: tl.constexpr,
    head_count: tl.constexpr,
    half_width: tl.constexpr,
) -> None:
    """One program handles one head of one sequence. Row i of every block is token i."""
    width = head_count * 2 * half_width
    first_query = key_count - query_count
    sequence, head = (tl.program_id(0) // head_count).to(tl.int64), tl.program_id(0) % head_count
    rows, key_columns = tl.arange(0, block_size)[:, None], tl.arange(0, block_size)[None, :]
    is_key = rows < key_count
    is_query = is_key & (rows >= first_query)
    head_start = rows * width + head * 2 * half_width
    half_indices = head_start + tl.arange(0, half_width)[None, :]
    head_indices = head_start + tl.arange(0, 2 * half_width)[None, :]
    query_start, key_start = (sequence * query_count - first_query) * width, sequence * key_count * width

    cos = tl.load(cos_table + half_indices, is_key, 0.0).to(tl.float32)
    sin = tl.load(sin_table + half_indices + half_width, is_key, 0.0).to(tl.float32)  # the first half holds -sin
    query_1, query_2 = _load_rotated(
        queries + query_start + half_indices, query_offset + half_indices, cos, sin, is_query, half_width
    )
    key_1, key_2 = _load_rotated(
        keys + key_start + half_indices, key_offset + half_indices, cos, sin, is_key, half_width
    )
    logits = (tl.dot(query_1, tl.trans(key_1)) + tl.dot(query_2, tl.trans(key_2))) * (2 * half_width) ** -0.5
    has_bias = is_query & (key_columns < key_count)
    logits += tl.load(logit_bias + (rows - first_query) * key_count + key_columns, has_bias, 0.0)
    logits = tl.where(key_columns < key_count, logits, float("-inf"))
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    weights /= tl.sum(weights, 1)[:, None]
    value = tl.load(values + key_start + head_indices, is_key, 0.0)
    tl.store(output + query_start + head_indices, tl.dot(weights.to(value.dtype), value), is_query)
