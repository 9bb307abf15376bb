"""Layers of the compact and lane networks."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class ResidualMlp(nn.Module):
    """A pre-norm residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(width), *create_mlp(width, width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.layers(hidden)


def create_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_width, hidden_width), nn.SiLU(), nn.Linear(hidden_width, output_width))


def create_conv_block(input_width: int, output_width: int, kernel_size: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(input_width, output_width, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_width), nn.ReLU(inplace=True))


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into its convolution, in place. `network` cannot be trained or saved afterwards."""
    for block in network.modules():
        if isinstance(block, nn.Sequential) and isinstance(block[1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(cast(nn.Conv2d, block[0]), block[1]), nn.Identity()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
