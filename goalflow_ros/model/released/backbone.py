"""The BEV backbone: VoVNet V2-99 for the panorama, ResNet-34 for the LiDAR, and TransFuser's fusion transformers."""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.kernels import compute_attention, uses_cpu_kernels
from goalflow_ros.model.released.layers import (
    Convolution,
    LayerNorm,
    Linear,
    create_frozen_parameter,
    fold_batch_norm,
    read_mlp,
    resize_feature_map,
    to_hwc,
    to_nchw,
)

IMAGE_STAGES: Final = {  # block count, input width, inner width, output width
    2: (1, 128, 128, 256),
    3: (3, 256, 160, 512),
    4: (9, 512, 192, 768),
    5: (3, 768, 224, 1024),
}
LIDAR_LAYERS: Final = [(3, 64, 64), (4, 64, 128), (6, 128, 256), (3, 256, 512)]  # block count, input and output width
FUSION_WIDTH: Final = 256
FUSION_BLOCK_COUNT: Final = 2  # per level
FUSION_HEAD_COUNT: Final = 4
IMAGE_TOKEN_COUNT: Final = 8 * 32
BEV_SIZE: Final = 8
BEV_WIDTH: Final = 512
MIN_TILED_WIDTH: Final = 512  # on a CPU, a feature map with at least this many columns is processed in tiles
TILE_WIDTH: Final = 64


def _read_conv_unit(
    reader: CheckpointReader, name: str, input_width: int, output_width: int, kernel_size: int
) -> tuple[Tensor, Tensor]:
    return fold_batch_norm(reader / f"{name}/conv", reader / f"{name}/norm", input_width, output_width, kernel_size)


class AggregationBlock(nn.Module):
    """VoVNet's one-shot aggregation of five sequential convolutions, with squeeze-and-excitation gating."""

    def __init__(
        self, reader: CheckpointReader, name: str, input_width: int, inner_width: int, output_width: int
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            Convolution(
                *_read_conv_unit(
                    reader / f"layers.{index}", f"{name}_{index}", inner_width if index else input_width, inner_width, 3
                ),
                relu=True,
            )
            for index in range(5)
        )
        self.aggregation = Linear(
            *_read_conv_unit(reader / "concat", f"{name}_concat", input_width + 5 * inner_width, output_width, 1),
            relu=True,
        )
        self.gate = Linear(*(reader / "ese.fc").read_affine(output_width, output_width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        is_tiled = uses_cpu_kernels(x) and x.shape[1] >= MIN_TILED_WIDTH
        output = self._aggregate_tiled(x) if is_tiled else self._aggregate_features(x)
        output *= functional.hardsigmoid(self.gate(output.mean((0, 1))[None]))
        return output.add_(x) if x.shape == output.shape else output

    def _aggregate_features(self, x: Tensor) -> Tensor:
        feature_maps = [x]
        for convolution in self.convolutions:
            feature_maps.append(convolution(feature_maps[-1]))
        return self.aggregation(torch.cat(feature_maps, dim=-1))

    def _aggregate_tiled(self, x: Tensor) -> Tensor:
        """Compute `_aggregate_features` with 300 MB less memory. Tiles overlap by one column per convolution."""
        output, overlap = x.new_empty(*x.shape[:2], len(self.aggregation.bias)), len(self.convolutions)
        for start in range(0, x.shape[1], TILE_WIDTH):
            tile_start = max(start - overlap, 0)
            tile = self._aggregate_features(x[:, tile_start : start + TILE_WIDTH + overlap].contiguous())
            output[:, start : start + TILE_WIDTH] = tile[:, start - tile_start :][:, :TILE_WIDTH]
        return output


class ImageEncoder(nn.Module):
    """Encodes a normalized panorama (512, 2048, 3) as tokens (256, 256), using only the pyramid's top level."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        for number, (input_width, output_width, stride) in enumerate([(3, 64, 2), (64, 64, 1), (64, 128, 2)], start=1):
            unit = _read_conv_unit(reader / "bottom_up.stem", f"stem_{number}", input_width, output_width, 3)
            self.stem.extend([Convolution(*unit, stride, relu=True), nn.Identity()])  # stored keys are 0, 2 and 4
        self.stages = nn.ModuleList()
        for stage, (block_count, input_width, inner_width, output_width) in IMAGE_STAGES.items():
            blocks = nn.Sequential()
            for name in (f"OSA{stage}_{number + 1}" for number in range(block_count)):
                block_reader = reader / f"bottom_up.stage{stage}.{name}"
                blocks.append(
                    AggregationBlock(
                        block_reader, name, output_width if blocks else input_width, inner_width, output_width
                    )
                )
            self.stages.append(blocks)
        self.neck = nn.Sequential(
            Linear(*fold_batch_norm(reader / "fpn_lateral5", reader / "fpn_lateral5.norm", 1024, 256, 1)),
            Convolution(*fold_batch_norm(reader / "fpn_output5", reader / "fpn_output5.norm", 256, 256, 3)),
            Convolution(*(reader / "top_block.p6").read_affine(FUSION_WIDTH, 256, 3, 3), stride=2),
        )

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        for index, stage in enumerate(self.stages):
            if index:
                x = to_hwc(functional.max_pool2d(to_nchw(x), 3, 2, ceil_mode=True))
            x = stage(x)
        return self.neck(x).flatten(0, 1)


class ResidualBlock(nn.Module):
    def __init__(self, reader: CheckpointReader, input_width: int, output_width: int) -> None:
        super().__init__()
        stride = output_width // input_width
        self.first = Convolution(
            *fold_batch_norm(reader / "conv1", reader / "bn1", input_width, output_width, 3), stride, relu=True
        )
        self.second = Convolution(*fold_batch_norm(reader / "conv2", reader / "bn2", output_width, output_width, 3))
        self.shortcut = (
            Convolution(
                *fold_batch_norm(reader / "downsample.0", reader / "downsample.1", input_width, output_width, 1), stride
            )
            if stride > 1
            else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x)).add_(self.shortcut(x)).relu_()


class FusionBlock(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (
            Linear(*(reader / f"attn.{name}").read_affine(FUSION_WIDTH, FUSION_WIDTH))
            for name in ("query", "key", "value", "proj")
        )
        self.norm1, self.norm2 = LayerNorm(reader / "ln1", FUSION_WIDTH), LayerNorm(reader / "ln2", FUSION_WIDTH)
        self.mlp = read_mlp(reader / "mlp", ("0", "2"), (FUSION_WIDTH, 4 * FUSION_WIDTH, FUSION_WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        normalized = self.norm1(tokens)
        tokens = tokens + self.out(
            compute_attention(self.query(normalized), self.key(normalized), self.value(normalized), FUSION_HEAD_COUNT)
        )
        return tokens + self.mlp(self.norm2(tokens))


class FusionLevel(nn.Module):
    """One ResNet stage, then a transformer over its pooled feature map and the image tokens."""

    def __init__(self, reader: CheckpointReader, level: int) -> None:
        super().__init__()
        block_count, input_width, width = LIDAR_LAYERS[level]
        layer, transformer = reader / f"lidar_encoder.layer{level + 1}", reader / f"transformers.{level}"
        self.lidar = nn.Sequential(
            *(ResidualBlock(layer / str(i), width if i else input_width, width) for i in range(block_count))
        )
        self.to_tokens = Linear(*(reader / f"lidar_channel_to_img.{level}").read_affine(FUSION_WIDTH, width, 1, 1))
        self.positions = create_frozen_parameter(
            transformer.read_tensor("pos_emb", 1, IMAGE_TOKEN_COUNT + BEV_SIZE**2, FUSION_WIDTH)
        )
        self.transformer = nn.Sequential(
            *(FusionBlock(transformer / f"blocks.{i}") for i in range(FUSION_BLOCK_COUNT)),
            LayerNorm(transformer / "ln_f", FUSION_WIDTH),
        )
        self.to_lidar = Linear(*(reader / f"img_channel_to_lidar.{level}").read_affine(width, FUSION_WIDTH, 1, 1))

    def forward(self, image: Tensor, lidar: Tensor) -> tuple[Tensor, Tensor]:
        lidar = self.lidar(lidar)
        cells = to_hwc(functional.avg_pool2d(to_nchw(lidar), len(lidar) // BEV_SIZE)).flatten(0, 1)
        tokens = self.transformer(torch.cat([image, self.to_tokens(cells)]) + self.positions)[0]
        update = self.to_lidar(tokens[IMAGE_TOKEN_COUNT:]).unflatten(0, (BEV_SIZE, BEV_SIZE))
        return image + tokens[:IMAGE_TOKEN_COUNT], lidar + resize_feature_map(update, len(lidar), len(lidar))


class Fusion(nn.Module):
    """Fuses the image tokens and the LiDAR raster (256, 256) into the BEV feature (8, 8, 512)."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.stem = Convolution(
            *fold_batch_norm(reader / "lidar_encoder.conv1", reader / "lidar_encoder.bn1", 1, 64, 7), 2
        )
        self.levels = nn.ModuleList(FusionLevel(reader, level) for level in range(len(LIDAR_LAYERS)))

    def forward(self, image: Tensor, raster: Tensor) -> Tensor:
        lidar = to_hwc(functional.max_pool2d(to_nchw(self.stem(raster[..., None]).relu_()), 3, 2, 1))
        for level in self.levels:
            image, lidar = level(image, lidar)
        return lidar
