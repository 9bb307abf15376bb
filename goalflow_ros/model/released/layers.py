"""Inference-only layers that are constructed from their final weights."""

import math
from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.model.released import cuda
from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.kernels import apply_convolution, apply_linear

WIDTH: Final = 1024  # of the tokens after the backbone
HEAD_COUNT: Final = 8
NORM_EPSILON: Final = 1e-5


def create_frozen_parameter(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


class Linear(nn.Module):
    """A linear layer or 1 x 1 convolution with an optional ReLU. It casts its input to the dtype of its weights."""

    def __init__(self, weight: Tensor, bias: Tensor, relu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias = create_frozen_parameter(weight.flatten(1)), create_frozen_parameter(bias)
        self.relu = relu
        self.prepacked_weight: Tensor | None = None  # `weight` in oneDNN's layout

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.relu and cuda.can_fuse(x):
            return cuda.apply_linear_relu(x, self.weight, self.bias)
        output = apply_linear(x, self.weight if self.prepacked_weight is None else self.prepacked_weight, self.bias)
        return output.relu_() if self.relu else output


class OutputLinear(Linear):
    """A layer that stays in fp32 at every precision: at 60 m, adjacent bf16 values are 0.25 m apart."""


class Convolution(nn.Module):
    """A convolution of a feature map (H, W, C) with an optional ReLU. The weight is stored channels-last."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int = 1, relu: bool = False) -> None:
        super().__init__()
        self.weight = create_frozen_parameter(weight.permute(0, 2, 3, 1).contiguous())
        self.bias = create_frozen_parameter(bias)
        self.stride, self.relu = stride, relu

    def forward(self, x: Tensor) -> Tensor:
        kernel, padding = self.weight.permute(0, 3, 1, 2), self.weight.shape[1] // 2
        batch = to_nchw(x.to(kernel.dtype))
        if self.relu and cuda.can_fuse_convolution(batch):
            return to_hwc(cuda.apply_convolution_relu(batch, kernel, self.bias, self.stride, padding))
        output = to_hwc(apply_convolution(batch, kernel, self.bias, self.stride, padding))
        return output.relu_() if self.relu else output


class LayerNorm(nn.Module):
    def __init__(self, reader: CheckpointReader, width: int = WIDTH) -> None:
        super().__init__()
        self.weight, self.bias = map(create_frozen_parameter, reader.read_affine(width))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Normalize `x + residual`. With a `residual` of the same shape, `x` may be overwritten."""
        if residual is not None:
            if kernels := cuda.get_triton_kernels(x):
                return kernels.normalize_sum(x, residual, self.weight, self.bias, NORM_EPSILON)
            x = x.add_(residual)
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, NORM_EPSILON)


def read_mlp(
    reader: CheckpointReader, layer_names: tuple[str, str], widths: tuple[int, int, int], last: type[Linear] = Linear
) -> nn.Module:
    """Return a two-layer MLP with the input, hidden and output `widths`, whose second layer has the type `last`."""
    input_width, hidden_width, output_width = widths
    return nn.Sequential(
        Linear(*(reader / layer_names[0]).read_affine(hidden_width, input_width), relu=True),
        nn.Identity(),  # keeps the last layer at index 2, which is part of its stored key
        last(*(reader / layer_names[1]).read_affine(output_width, hidden_width)),
    )


def read_qkv_projections(reader: CheckpointReader) -> list[Linear]:
    """Return the query, key and value projections of a `torch.nn.MultiheadAttention`."""
    weights = reader.read_tensor("in_proj_weight", 3 * WIDTH, WIDTH).chunk(3)
    biases = reader.read_tensor("in_proj_bias", 3 * WIDTH).chunk(3)
    return [Linear(weight.clone(), bias.clone()) for weight, bias in zip(weights, biases, strict=True)]


def fold_batch_norm(
    convolution: CheckpointReader, norm: CheckpointReader, input_width: int, output_width: int, kernel_size: int
) -> tuple[Tensor, Tensor]:
    """Return the weight and the bias of `convolution` with the subsequent batch norm `norm` folded in."""
    norm_weight, norm_bias = norm.read_affine(output_width)
    mean, variance = (norm.read_tensor(name, output_width) for name in ("running_mean", "running_var"))
    weight = convolution.read_tensor("weight", output_width, input_width, kernel_size, kernel_size)
    if weight.is_meta:  # only the shapes matter, and torch computes on meta tensors in Python, which takes seconds
        return weight, norm_bias
    scale = norm_weight * torch.rsqrt(variance + NORM_EPSILON)
    return weight.mul_(scale[:, None, None, None]), norm_bias - mean * scale


def embed_points(points: Tensor, width: int) -> Tensor:
    """Return the sinusoidal embedding (..., width) of `points` (..., 2) in m, y first. Its large angles need fp32."""
    exponents = torch.arange(width // 4, device=points.device, dtype=torch.float32) * (4 / width)
    angles = (points.float().flip(-1) * (2 * math.pi))[..., None] / torch.full_like(exponents, 10000) ** exponents
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)


def to_nchw(feature_map: Tensor) -> Tensor:
    """Return a view (1, C, H, W) of `feature_map` (H, W, C), for torch's image operators."""
    return feature_map[None].permute(0, 3, 1, 2)


def to_hwc(batch: Tensor) -> Tensor:
    """Return a view (H, W, C) of `batch` (1, C, H, W)."""
    return batch.permute(0, 2, 3, 1)[0]


def resize_feature_map(feature_map: Tensor, height: int, width: int) -> Tensor:
    return to_hwc(functional.interpolate(to_nchw(feature_map), (height, width), mode="bilinear"))
