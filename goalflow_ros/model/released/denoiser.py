"""M0's network: a transformer over 14 tokens, which are the scene, the goal point and the 12 poses of a flow state."""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.common.state import FLOW_POSE_COUNT
from goalflow_ros.model.released import cuda
from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.kernels import apply_linear, compute_attention, uses_cpu_kernels
from goalflow_ros.model.released.layers import (
    HEAD_COUNT,
    WIDTH,
    LayerNorm,
    Linear,
    OutputLinear,
    create_frozen_parameter,
    embed_points,
    read_mlp,
    read_qkv_projections,
)

STATE_WIDTH: Final = 30
PADDING_COLUMNS: Final = 2  # tensor cores need a multiple of 8 columns
CONTEXT_TOKEN_COUNT: Final = 2  # the scene and the goal point, which precede the poses
TOKEN_COUNT: Final = CONTEXT_TOKEN_COUNT + FLOW_POSE_COUNT
TOKEN_TYPES: Final = [0, 2] + [1] * FLOW_POSE_COUNT
LAYER_COUNT: Final = 8
CPU_BATCH_SIZE: Final = 128  # states per batch, so that the activations fit in the cache


class RotaryEmbedding(nn.Module):
    """Rotary position embedding of queries or keys. The frequencies span all heads, so each head has its own band."""

    def __init__(self, type_embeddings: Tensor, projection: Linear) -> None:
        super().__init__()
        angles = torch.arange(TOKEN_COUNT)[:, None] * _compute_frequencies(WIDTH // 2)
        angles = angles.view(TOKEN_COUNT, HEAD_COUNT, -1).to(type_embeddings.device)
        self.cos = create_frozen_parameter(torch.stack([angles.cos(), angles.cos()], dim=2))
        self.sin = create_frozen_parameter(torch.stack([-angles.sin(), angles.sin()], dim=2))
        # `offset` is the constant contribution of `type_embeddings`. It is zero while `forward` computes it.
        self.offset = create_frozen_parameter(torch.zeros_like(self.cos))
        rotated_types = self(apply_linear(type_embeddings, projection.weight))
        self.offset = create_frozen_parameter(rotated_types.view_as(self.offset))

    def forward(self, projections: Tensor) -> Tensor:
        """`projections` (..., count, WIDTH) belong to the last `count` of the 14 tokens."""
        start = TOKEN_COUNT - projections.shape[-2]
        halves = projections.unflatten(-1, (HEAD_COUNT, 2, -1))
        rotated = torch.addcmul(self.offset[start:], halves, self.cos[start:])
        return rotated.addcmul_(halves.flip(-2), self.sin[start:]).flatten(-3)


class DenoiserLayer(nn.Module):
    """A post-norm transformer layer that outputs only the tokens from `first_query_index` on."""

    def __init__(self, reader: CheckpointReader, type_embeddings: Tensor, first_query_index: int) -> None:
        super().__init__()
        self.first_query_index = first_query_index
        query, key, self.value = read_qkv_projections(reader / "sa1")
        self.query, self.key = (
            Linear(_deinterleave_channels(layer.weight), _deinterleave_channels(layer.bias)) for layer in (query, key)
        )
        self.query_rotation = RotaryEmbedding(type_embeddings, self.query)
        self.key_rotation = RotaryEmbedding(type_embeddings, self.key)
        # The authors' band mask is a float tensor, so it adds 1 to the logits of distant tokens instead of masking
        # them. The weights were trained with that behavior.
        indices = torch.arange(TOKEN_COUNT, device=type_embeddings.device)
        self.logit_bias = create_frozen_parameter(((indices[first_query_index:, None] - indices).abs() > 1).float())
        self.out = Linear(*(reader / "sa1.out_proj").read_affine(WIDTH, WIDTH))
        self.mlp = read_mlp(reader / "ffn_12", ("0", "3"), (WIDTH, WIDTH, WIDTH))
        self.norm1, self.norm2 = LayerNorm(reader / "norm_1"), LayerNorm(reader / "norm_122")

    def forward(self, tokens: Tensor, *projections: Tensor) -> Tensor:
        """`projections` are the precomputed queries, keys and values of `tokens` (B, 14, WIDTH), or empty."""
        x = tokens[:, self.first_query_index :].contiguous()
        queries, keys, values = projections or (self.query(x), self.key(tokens), self.value(tokens))
        query_rotation, key_rotation = self.query_rotation, self.key_rotation
        if kernels := cuda.get_triton_kernels(queries):
            tables = key_rotation.cos, key_rotation.sin, query_rotation.offset, key_rotation.offset
            output = kernels.compute_rotary_attention(queries, keys, values, *tables, self.logit_bias)
        else:
            output = compute_attention(query_rotation(queries), key_rotation(keys), values, HEAD_COUNT, self.logit_bias)
        x = self.norm1(self.out(output), x)
        return self.norm2(self.mlp(x), x)


class Denoiser(nn.Module):
    """The layers before the first attention are affine in the state, so they are merged into low-rank products."""

    frequencies: Tensor

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__()
        type_embeddings = reader.read_tensor("type_embedding.weight", 30, WIDTH)[TOKEN_TYPES]
        first_query_indices = [0] * (LAYER_COUNT - 1) + [CONTEXT_TOKEN_COUNT]
        layers = [
            DenoiserLayer(reader / f"global_attention_layers.{index}", type_embeddings, first_query_index)
            for index, first_query_index in enumerate(first_query_indices)
        ]
        self.layers = nn.ModuleList(layers)
        self._first_projections = [layers[0].query, layers[0].key, layers[0].value]
        self.head = read_mlp(reader / "decoder_mlp", ("0", "2"), (WIDTH, WIDTH, STATE_WIDTH), OutputLinear)

        self.register_buffer("frequencies", _compute_frequencies(WIDTH // 2 - 1), persistent=False)
        self.time = read_mlp(reader / "sigma_encoder", ("1", "3"), (WIDTH, WIDTH, WIDTH))
        joint_weight, joint_bias = (reader / "sigma_proj_layer").read_affine(WIDTH, 2 * WIDTH)
        self.token_weight = create_frozen_parameter(joint_weight[:, :WIDTH].contiguous())
        self.time_projection = Linear(joint_weight[:, WIDTH:].contiguous(), joint_bias)

        encoder_weight, encoder_bias = (reader / "trajectory_encoder").read_affine(WIDTH, STATE_WIDTH)
        pose_to_token = self.token_weight @ functional.pad(encoder_weight, (0, PADDING_COLUMNS))
        pose_to_projections = [layer.weight @ pose_to_token for layer in self._first_projections]
        self.pose_bias = create_frozen_parameter(encoder_bias)
        self.pose_weights = create_frozen_parameter(torch.stack([pose_to_token, *pose_to_projections]))

    def forward(self, state: Tensor, time: Tensor, query: Tensor, goals: Tensor, guided: Tensor) -> Tensor:
        """See `Network.velocity`. `query` (WIDTH,) is the scene decoder's trajectory query."""
        group_count, dtype = len(goals), self.token_weight.dtype
        phases = time * self.frequencies[None]
        time_term = self.time_projection(self.time(torch.cat([phases.sin(), phases.cos()], dim=1)))
        tokens = [
            query.to(dtype).expand(group_count, 1, -1),
            torch.where(guided[:, None], embed_points(goals, WIDTH), 0.0).to(dtype)[:, None],
            self.pose_bias.expand(group_count, FLOW_POSE_COUNT, -1),
        ]
        constant_terms = [apply_linear(torch.cat(tokens, dim=1), self.token_weight) + time_term]
        constant_terms += [layer(constant_terms[0]) for layer in self._first_projections]

        padded = functional.pad(state, (0, PADDING_COLUMNS, CONTEXT_TOKEN_COUNT, 0)).to(dtype)
        batches = padded.split(max(1, CPU_BATCH_SIZE // group_count), dim=1) if uses_cpu_kernels(padded) else [padded]
        return torch.cat([self._compute_velocity(batch.contiguous(), constant_terms) for batch in batches], dim=1)

    def _compute_velocity(self, padded_state: Tensor, constant_terms: list[Tensor]) -> Tensor:
        """`constant_terms` (G, 14, WIDTH) are the tokens, queries, keys and values for a state of zeros."""
        tokens, *projections = (
            apply_linear(padded_state, weight).add_(term[:, None]).flatten(0, 1)
            for weight, term in zip(self.pose_weights, constant_terms, strict=True)
        )
        for layer in self.layers:
            tokens, projections = layer(tokens, *projections), []
        return self.head(tokens).unflatten(0, padded_state.shape[:2])


def _compute_frequencies(exponent_divisor: int) -> Tensor:
    return (10000.0 ** (-torch.arange(WIDTH // 2, dtype=torch.float64) / exponent_divisor)).float()


def _deinterleave_channels(channels: Tensor) -> Tensor:
    """Reorder the first axis so that each head has its even channels before its odd ones.

    Applied to both queries and keys, this preserves the logits and lets the rotation operate on contiguous halves.
    """
    return channels.unflatten(0, (HEAD_COUNT, -1, 2)).transpose(1, 2).flatten(0, 2)
