"""The compact model's scene encoder."""

from typing import Any, Final, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.bev_grid import FORWARD_RANGE_M, LATERAL_RANGE_M, REAR_RANGE_M
from goalflow_ros.model.compact.features import (
    CHANNEL_COUNT,
    CLEARANCE_POINT_COUNT,
    HAS_ROUTE,
    PATH_POINT_COUNT,
    PATH_SPACING_M,
    STATUS_SIZE,
)
from goalflow_ros.model.compact.object_features import TOKEN_SIZE
from goalflow_ros.model.layers import ResidualMlp, create_conv_block, create_mlp

SCENE_WIDTH: Final = 256
OBJECT_WIDTH: Final = 96
OFFSET_HEAD_WIDTH: Final = 48
CURVATURE_SCALE: Final = 10 / PATH_SPACING_M  # converts a heading difference between path points to rad per 10 m


class SceneEncoder(nn.Module):
    """Encodes the BEV raster, the panorama, the object tokens, the path with its clearances, and the ego status."""

    def __init__(self) -> None:
        super().__init__()
        self.fine_encoder = PatchEncoder(
            SpaceToDepth(), create_conv_block(16 * CHANNEL_COUNT, 32, 1, 1), create_conv_block(32, 32, 3, 1)
        )
        self.coarse_encoder = nn.Sequential(create_conv_block(32, 64, 3, 2), create_conv_block(64, 64, 3, 1))
        self.raster_head = nn.Sequential(
            create_conv_block(64, 64, 3, 2), create_conv_block(64, 96, 3, 2), *_create_projection(96 * 15, 192)
        )
        self.fine_drivable_head = nn.Conv2d(32, 1, 1)
        self.coarse_drivable_head = nn.Sequential(nn.Conv2d(64, 4, 1), nn.PixelShuffle(2))
        self.camera_encoder = PatchEncoder(
            SpaceToDepth(),
            create_conv_block(48, 32, 1, 1),
            create_conv_block(32, 48, 3, 2),
            create_conv_block(48, 48, 3, 2),
            *_create_projection(48 * 16, 64),
        )
        self.navigation_encoder = create_mlp(STATUS_SIZE + 3 * PATH_POINT_COUNT + 2, SCENE_WIDTH, 128)
        self.clearance_encoder = nn.Sequential(
            nn.Conv1d(8, 24, 4, 2, 1),
            nn.SiLU(),
            nn.Conv1d(24, 24, 4, 2, 1),
            nn.SiLU(),
            *_create_projection(6 * CLEARANCE_POINT_COUNT, 96),
        )
        self.scene_projection = nn.Linear(192 + 64 + 128 + 96 + STATUS_SIZE, SCENE_WIDTH)
        self.object_condition = nn.Linear(SCENE_WIDTH, OBJECT_WIDTH)
        self.object_input = nn.Linear(TOKEN_SIZE, OBJECT_WIDTH)
        self.object_encoder = nn.Sequential(nn.SiLU(), *create_mlp(OBJECT_WIDTH, OBJECT_WIDTH, OBJECT_WIDTH), nn.ReLU())
        self.object_projection = nn.Linear(OBJECT_WIDTH, SCENE_WIDTH)
        self.offset_head = LateralOffsetHead()
        self.blocks = nn.Sequential(ResidualMlp(SCENE_WIDTH), ResidualMlp(SCENE_WIDTH), nn.LayerNorm(SCENE_WIDTH))

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scene embedding (B, SCENE_WIDTH), the lateral offsets (B, 36) and the drivable logits.

        The logits (B, 1, 40, 24) cover the BEV grid. Each predicts that a vehicle centered there is on the road.
        """
        path, status, tokens = inputs["path"], inputs["status"], inputs["objects"]
        fine_map = self.fine_encoder(inputs["raster"])
        coarse_map = self.coarse_encoder(fine_map)
        drivable_logits = self.fine_drivable_head(fine_map) + self.coarse_drivable_head(coarse_map)
        panorama = inputs["panorama"].permute(0, 3, 1, 2).float()
        brightness = panorama.mean(dim=(1, 2, 3), keepdim=True)
        clearances = _encode_clearance(inputs["sides"].flatten(1, 2))
        lateral_offsets, offset_embedding = self.offset_head(clearances, path, status)
        embeddings = [
            self.raster_head(coarse_map),
            self.clearance_encoder(clearances),
            self.camera_encoder((panorama - brightness) / (brightness + 10)),
            self.navigation_encoder(torch.cat([status, _encode_path_geometry(path)], dim=1)),
            status,
        ]
        scene = self.scene_projection(torch.cat(embeddings, dim=1)) + offset_embedding
        # As in PointNet: a shared MLP, here conditioned on the scene, then max pooling over the valid tokens.
        objects = self.object_encoder(self.object_input(tokens) + self.object_condition(scene)[:, None])
        scene = scene + self.object_projection((objects * tokens[..., :1]).amax(dim=1))
        return self.blocks(scene).float(), lateral_offsets, drivable_logits.float()


class LateralOffsetHead(nn.Module):
    """Predicts the lateral offset from the route. Its dilated 1D convolutions share weights along the arc length."""

    def __init__(self) -> None:
        super().__init__()
        width = OFFSET_HEAD_WIDTH
        self.input_convolution = nn.Conv1d(10, width, 3, padding=1)
        self.status_projection = nn.Linear(STATUS_SIZE, width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation) for dilation in (1, 2, 4, 1)
        )
        self.offset = nn.Conv1d(width, 1, 1)
        self.scene_projection = nn.Linear(2 * width, SCENE_WIDTH)
        for parameter in (*self.offset.parameters(), *self.scene_projection.parameters()):
            nn.init.zeros_(parameter)  # an untrained head outputs zeros, which models of format version 1 rely on

    def forward(self, clearances: Tensor, path: Tensor, status: Tensor) -> tuple[Tensor, Tensor]:
        """Return offsets (B, 36) in m to the left and their embedding (B, SCENE_WIDTH). Both are 0 without a route."""
        curvatures = path[:, None, : CLEARANCE_POINT_COUNT + 1, 2].diff() * CURVATURE_SCALE
        hidden = self.input_convolution(torch.cat([clearances, curvatures, curvatures.abs()], dim=1))
        hidden = hidden + self.status_projection(status)[..., None]
        for layer in self.layers:
            hidden = hidden + layer(functional.silu(hidden))
        has_route = status[:, HAS_ROUTE, None]
        pooled = torch.cat([hidden[..., 0], hidden[..., : CLEARANCE_POINT_COUNT // 2].amax(2)], dim=1)
        embedding = self.scene_projection(pooled)
        return self.offset(hidden)[:, 0].float() * has_route, embedding * has_route


class PatchEncoder(nn.Sequential):
    """A sequence that starts with `SpaceToDepth` and a 1 x 1 convolution block."""

    def forward(self, image: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(image)
        # ONNX has no bit cast, and ONNX Runtime runs the equivalent strided convolution faster than the transposition.
        _, (convolution, *block_layers), *layers = cast(Any, self)
        weight = convolution.weight.reshape(convolution.out_channels, -1, 4, 4)
        hidden = functional.conv2d(image.float(), weight, convolution.bias, stride=4)
        for layer in (*block_layers, *layers):
            hidden = layer(hidden)
        return hidden


class SpaceToDepth(nn.Module):
    """Rearranges 4 x 4 blocks into channels. On int8 this is much faster than a strided convolution on floats."""

    def forward(self, image: Tensor) -> Tensor:
        """Map `image` (B, C, H, W) to floats (B, 16 * C, H / 4, W / 4)."""
        can_pack = image.dtype == torch.int8
        block_rows = image.view(torch.int32)[..., None] if can_pack else image.unflatten(3, (-1, 4))
        blocks = block_rows.unflatten(2, (-1, 4)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        blocks = blocks.view(image.dtype) if can_pack else blocks
        dtype = torch.get_autocast_dtype(image.device.type) if torch.is_autocast_enabled(image.device.type) else None
        return blocks.to(dtype or torch.float32).permute(0, 3, 1, 2)


def sample_raster(raster: Tensor, points: Tensor) -> Tensor:
    """Sample `raster` (B, C, rows, columns), which covers the BEV grid, bilinearly at `points` (B, H, W, 2) in m."""
    length = REAR_RANGE_M + FORWARD_RANGE_M
    grid = torch.stack([points[..., 1] / LATERAL_RANGE_M, (points[..., 0] + REAR_RANGE_M) * (2 / length) - 1], -1)
    return functional.grid_sample(raster, grid, padding_mode="border", align_corners=False)


def _encode_clearance(clearances: Tensor) -> Tensor:
    """Return (B, 2 * C, P): `clearances` (B, C, P) normalized, and their deficit below 2.2 m where they are known."""
    return torch.cat([clearances / 2 - 1, (2.2 - clearances).clamp(0, 2) * (clearances != 0)], dim=1)


def _encode_path_geometry(path: Tensor) -> Tensor:
    """Return the headings, curvatures and initial offsets of `path` (B, P, 3), scaled to about unit magnitude."""
    headings = path[..., 2]
    curvatures = headings.diff(dim=1) * CURVATURE_SCALE
    start = torch.stack([path[:, 0, 1] * 2, headings[:, 0] * 10, headings[:, 1] * 10, path[:, 2, 1]], dim=1)
    return torch.cat([headings, curvatures, curvatures.abs().add(0.01).sqrt(), start], dim=1)


def _create_projection(input_width: int, output_width: int) -> tuple[nn.Module, ...]:
    return nn.Flatten(), nn.Linear(input_width, output_width), nn.SiLU()
