"""The transformer decoders on the BEV feature: the goal scorer, and the scene decoder with its auxiliary heads."""

import math
from typing import Final, cast

import torch
from torch import Tensor, nn

from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.released.backbone import BEV_SIZE, BEV_WIDTH
from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.kernels import apply_linear, compute_attention
from goalflow_ros.model.released.layers import (
    HEAD_COUNT,
    WIDTH,
    Convolution,
    LayerNorm,
    Linear,
    OutputLinear,
    create_frozen_parameter,
    embed_points,
    read_mlp,
    read_qkv_projections,
    resize_feature_map,
)

DECODER_LAYER_COUNT: Final = 3
STATUS_SIZE: Final = 8
AGENT_COUNT: Final = 30
AGENT_RANGE_M: Final = 32.0
SEMANTIC_CLASS_COUNT: Final = 7


class Attention(nn.Module):
    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.query, self.key, self.value = read_qkv_projections(reader)
        self.out = Linear(*(reader / "out_proj").read_affine(WIDTH, WIDTH))

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        if HEAD_COUNT * len(memory) < WIDTH < len(x):
            return self._compute_absorbed_attention(x, self.key(memory), self.value(memory))
        return self.out(_compute_unbatched_attention(self.query(x), self.key(memory), self.value(memory)))

    def _compute_absorbed_attention(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Absorb the query and output projections into `keys` and `values`, which is cheaper for a short memory."""
        keys, values = (tokens.unflatten(1, (HEAD_COUNT, -1)).transpose(0, 1) for tokens in (keys, values))
        keys = keys * keys.shape[-1] ** -0.5
        logit_weight = (keys @ self.query.weight.view(HEAD_COUNT, -1, WIDTH)).flatten(0, 1)
        logit_bias = (keys @ self.query.bias.view(HEAD_COUNT, -1, 1)).flatten()
        projected_values = (values @ self.out.weight.T.unflatten(0, (HEAD_COUNT, -1))).flatten(0, 1)
        weights = apply_linear(x, logit_weight, logit_bias).unflatten(1, (HEAD_COUNT, -1)).softmax(-1).flatten(1)
        return apply_linear(weights, projected_values.T.contiguous(), self.out.bias)


class DecoderLayer(nn.Module):
    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.self_attention = Attention(reader / "self_attn")
        self.cross_attention = Attention(reader / "multihead_attn")
        self.mlp = read_mlp(reader, ("linear1", "linear2"), (WIDTH, WIDTH, WIDTH))
        self.norm1, self.norm2, self.norm3 = (LayerNorm(reader / f"norm{number}") for number in (1, 2, 3))

    def forward(self, x: Tensor, memory: Tensor, self_attention_output: Tensor | None = None) -> Tensor:
        """A precomputed `self_attention_output` skips the self-attention."""
        x = self.norm1(self.self_attention(x, x) if self_attention_output is None else self_attention_output, x)
        x = self.norm2(self.cross_attention(x, memory), x)
        return self.norm3(self.mlp(x), x)


class Decoder(nn.Module):
    """A stack of post-norm transformer decoder layers."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(reader / f"layers.{index}") for index in range(DECODER_LAYER_COUNT))

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, memory)
        return x


class GoalScorer(nn.Module):
    """M1's network. The vocabulary decoder depends on no input, so only its precomputed output is kept."""

    def __init__(self, reader: CheckpointReader, vocabulary: Tensor) -> None:
        super().__init__()
        self.to_tokens = Linear(*(reader / "_bev_downscale").read_affine(WIDTH, BEV_WIDTH, 1, 1))
        self.positions = create_frozen_parameter(reader.read_tensor("_keyval_embedding2.weight", BEV_SIZE**2, WIDTH))
        self.status = Linear(*(reader / "_status_encoding").read_affine(WIDTH, STATUS_SIZE))
        self.decoder = Decoder(reader / "_tf_decoder2")
        self.imitation = read_mlp(reader / "_im_mlp", ("0", "2"), (WIDTH, WIDTH // 2, 1), OutputLinear)
        self.drivable = read_mlp(reader / "_dac_mlp", ("0", "2"), (WIDTH, WIDTH // 2, 1), OutputLinear)

        embeddings = embed_points(vocabulary[:, :2].to(self.positions.device), WIDTH)
        self.goals = create_frozen_parameter(Decoder(reader / "_voc_decoder")(embeddings, embeddings))
        attention = self._first_attention
        self.goal_queries, self.goal_keys, self.goal_values = (
            create_frozen_parameter(layer(self.goals)) for layer in (attention.query, attention.key, attention.value)
        )

    def forward(self, bev: Tensor, status: Tensor) -> tuple[Tensor, Tensor]:
        """Return the imitation logits (K,) and the drivable-area logits (K,)."""
        memory = self.to_tokens(bev.flatten(0, 1)) + self.positions
        status_embedding = self.status(status[None])
        tokens = self.goals + status_embedding
        for index, layer in enumerate(self.decoder.layers):
            tokens = layer(tokens, memory, None if index else self._compute_first_attention(status_embedding))
        return self.imitation(tokens)[:, 0], self.drivable(tokens)[:, 0]

    @property
    def _first_attention(self) -> Attention:
        return cast(Attention, self.decoder.layers[0].self_attention)

    def _compute_first_attention(self, status_embedding: Tensor) -> Tensor:
        """`status_embedding` is added to every goal: the softmax cancels its key term, and its value term is a bias."""
        attention = self._first_attention
        queries = self.goal_queries + apply_linear(status_embedding, attention.query.weight)
        output = _compute_unbatched_attention(queries, self.goal_keys, self.goal_values)
        return attention.out(output.add_(apply_linear(status_embedding, attention.value.weight)))


class SceneDecoder(nn.Module):
    """Decodes the trajectory query, which is the flow's only scene conditioning, and the agent and semantic heads."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        self.to_tokens = Linear(*(reader / "_bev_downscale").read_affine(WIDTH, BEV_WIDTH, 1, 1))
        self.positions = create_frozen_parameter(reader.read_tensor("_keyval_embedding.weight", BEV_SIZE**2 + 1, WIDTH))
        self.status = Linear(*(reader / "_status_encoding").read_affine(WIDTH, STATUS_SIZE))
        self.queries = create_frozen_parameter(reader.read_tensor("_query_embedding.weight", 1 + AGENT_COUNT, WIDTH))
        self.decoder = Decoder(reader / "_tf_decoder")

        self.agent_box = read_mlp(reader / "_agent_head._mlp_states", ("0", "2"), (WIDTH, WIDTH, 5), OutputLinear)
        self.agent_logit = OutputLinear(*(reader / "_agent_head._mlp_label.0").read_affine(1, WIDTH))
        self.channel_reduction = Linear(*(reader / "_backbone.c5_conv").read_affine(64, BEV_WIDTH, 1, 1))
        self.convolution_16, self.convolution_64, self.semantic_convolution = (
            Convolution(*(reader / name).read_affine(64, 64, 3, 3))
            for name in ("_backbone.up_conv5", "_backbone.up_conv4", "_bev_semantic_head.0")
        )
        self.semantic_classifier = OutputLinear(
            *(reader / "_bev_semantic_head.2").read_affine(SEMANTIC_CLASS_COUNT, 64, 1, 1)
        )

    def forward(self, bev: Tensor, status: Tensor) -> tuple[Tensor, Tensors]:
        """Return the trajectory query (WIDTH,) and the outputs that `decode_auxiliary_heads` takes."""
        memory = torch.cat([self.to_tokens(bev.flatten(0, 1)), self.status(status[None])]) + self.positions
        tokens = self.decoder(self.queries, memory)
        boxes = self.agent_box(tokens[1:])
        positions, headings = AGENT_RANGE_M * boxes[:, :2].tanh(), math.pi * boxes[:, 2:3].tanh()
        return tokens[0], {
            "agent_states": torch.cat([positions, headings, boxes[:, 3:]], 1),
            "agent_logits": self.agent_logit(tokens[1:])[:, 0],
            "bev_semantic": self._compute_semantic_logits(bev),
        }

    def _compute_semantic_logits(self, bev: Tensor) -> Tensor:
        x = self.channel_reduction(bev).relu_()
        x = self.convolution_16(resize_feature_map(x, 16, 16)).relu_()
        x = self.convolution_64(resize_feature_map(x, 64, 64)).relu_()
        return resize_feature_map(self.semantic_classifier(self.semantic_convolution(x).relu_()), 128, 256)


def _compute_unbatched_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return compute_attention(queries[None], keys[None], values[None], HEAD_COUNT)[0]
