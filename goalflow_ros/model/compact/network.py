"""The compact network: one scene encoder with heads for M1's two scores and M0's velocity field."""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalflow_ros.common.state import FLOW_POSE_COUNT, HORIZON_S, POSE_INTERVAL_S
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Backend, Tensors
from goalflow_ros.model.bev_grid import TRAINING_VEHICLE
from goalflow_ros.model.compact.encoder import SCENE_WIDTH, SceneEncoder, sample_raster
from goalflow_ros.model.compact.features import PATH_POINT_COUNT
from goalflow_ros.model.compact.frenet import (
    LATERAL_OFFSET,
    LATERAL_SLOPE,
    append_lateral_offsets,
    interpolate_columns,
    interpolate_path,
    project_onto_path,
    to_local_coordinates,
)
from goalflow_ros.model.compact.frontend import CompactFrontend
from goalflow_ros.model.flow_matching import normalize_poses
from goalflow_ros.model.inference import TorchBackend
from goalflow_ros.model.lanes.detector import LaneDetector
from goalflow_ros.model.lanes.network import LaneNetwork
from goalflow_ros.model.layers import ResidualMlp, create_mlp, fold_batch_norms
from goalflow_ros.model.network import Encoding, Network

MODE_COUNT: Final = 3  # mixture components of the imitation score
FLOW_WIDTH: Final = 160
GOAL_FEATURE_COUNT: Final = 8


class CompactNetwork(CompactFrontend, Network):
    """The context is the concatenation of the scene embedding, the ego speed and the reference path.

    Both heads predict Frenet coordinates along that path, which a small network learns much faster than x and y.
    """

    def __init__(self, vocabulary: Tensor, has_lane_network: bool = False) -> None:
        super().__init__(vocabulary)
        self.encoder = SceneEncoder()
        self.imitation_head = create_mlp(SCENE_WIDTH, SCENE_WIDTH, 5 * MODE_COUNT)
        self.flow_condition = create_mlp(SCENE_WIDTH + GOAL_FEATURE_COUNT, SCENE_WIDTH, FLOW_WIDTH)
        self.flow_state = nn.Linear(3 * FLOW_POSE_COUNT + 1, FLOW_WIDTH)
        self.flow = nn.Sequential(ResidualMlp(FLOW_WIDTH), nn.SiLU(), nn.Linear(FLOW_WIDTH, 3 * (FLOW_POSE_COUNT - 1)))
        self.lanes = LaneNetwork() if has_lane_network else None

    def prepare(self, settings: ModelSettings, device: torch.device) -> None:
        super().prepare(settings, device)
        fold_batch_norms(self)
        if device.type == "cpu":  # the operators are too small to parallelize, and a preempted worker stalls them
            torch.set_num_threads(1)

    def create_lane_detector(self, backend: Backend | None = None) -> LaneDetector | None:
        """Without a `backend`, the lane network runs in torch on the device of its weights."""
        if self.lanes is None:
            return None
        return LaneDetector(backend or TorchBackend(self.lanes.output.weight.device), self.lanes)

    def encode(self, features: Tensors) -> Encoding:
        batch = self.encode_batch({name: tensor[None] for name, tensor in features.items()}, self.vocabulary)
        return Encoding(batch.context[0], batch.imitation[0], batch.drivable[0])

    def encode_batch(self, inputs: Tensors, goals: Tensor) -> Encoding:
        """Encode `inputs` (B, ...) and score the goal poses `goals` (K, 3). Every output has a batch axis."""
        scene, lateral_offsets, drivable_map = self.encoder(inputs)
        context = pack_context(scene, inputs["speed"], append_lateral_offsets(inputs["path"], lateral_offsets))
        x, y, heading = goals.unbind(-1)
        center_offset = TRAINING_VEHICLE.center
        centers = torch.stack([x + center_offset * heading.cos(), y + center_offset * heading.sin()], -1)
        drivable_logits = sample_raster(drivable_map, centers.expand(len(scene), 1, -1, -1))[:, 0, 0]
        return Encoding(context, self._compute_imitation_logits(context, goals), drivable_logits)

    def velocity(self, state: Tensor, time: Tensor, context: Tensor, goals: Tensor, guided: Tensor) -> Tensor:
        """A rectified flow is linear in time, so its velocity follows from the predicted final state."""
        times, contexts = time.expand(state.shape[:2]), context.expand(goals.shape[0], -1)
        final_state = _stack_poses(normalize_poses(*self._predict_poses(state, times, contexts, goals, guided)))
        return (final_state - state) / (1 - time)

    def denoise(self, state: Tensor, time: Tensor, context: Tensor, goals: Tensor, guided: Tensor) -> Tensor:
        """Predict the final poses (B, N, 12, 3) from `state` (B, N, 12, 3) at `time` (B, N). The rest is (B, ...)."""
        return _stack_poses(self._predict_poses(state, time, context, goals, guided))

    def _predict_poses(
        self, state: Tensor, time: Tensor, context: Tensor, goals: Tensor, guided: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return x, y and heading (B, N, 11) of the poses after the current one."""
        scene, speed, path = unpack_context(context)
        goal_features = _encode_goals(goals, speed[:, 0], path) * guided[:, None]
        condition = self.flow_condition(torch.cat([scene, goal_features], dim=1))
        hidden = condition[:, None] + self.flow_state(torch.cat([state.flatten(2), time[..., None]], dim=2))
        outputs = self.flow(hidden).float().unflatten(2, (3, FLOW_POSE_COUNT - 1))
        accelerations, offset_residuals, heading_residuals = outputs.unbind(2)

        speeds = speed[..., None] + POSE_INTERVAL_S * (accelerations.cumsum(2) - accelerations / 2)
        arc_lengths = POSE_INTERVAL_S * _clamp_speeds(speeds).cumsum(2)
        columns = interpolate_columns(path, arc_lengths.flatten(1)).unflatten(2, arc_lengths.shape[1:])
        x, y, heading, lateral_offset, lateral_slope = columns.unbind()
        # Offsets and headings are relative to the path's start, so an arc length of 0 gives the ego pose.
        start = path[:, :1, None]
        motion_gate = torch.tanh(arc_lengths / 3)
        start_offset = to_local_coordinates(start, torch.zeros_like(start))[1] - start[..., LATERAL_OFFSET]
        start_heading = start[..., 2] + start[..., LATERAL_SLOPE]
        offsets = start_offset + lateral_offset + offset_residuals * (motion_gate * 0.3 + arc_lengths / 8)
        headings = heading + lateral_slope - start_heading + 0.2 * motion_gate * heading_residuals
        return x - offsets * heading.sin(), y + offsets * heading.cos(), headings

    def _compute_imitation_logits(self, context: Tensor, goals: Tensor) -> Tensor:
        """Return logits (B, K) of a mixture whose modes each have a weight, a Frenet position and two scales."""
        scene, speed, path = unpack_context(context)
        parameters = self.imitation_head(scene).float().unflatten(1, (5, MODE_COUNT))
        log_weights, arc_residuals, offset_residuals, longitudinal_log_scales, lateral_log_scales = parameters.unbind(1)
        arc_lengths = functional.leaky_relu(HORIZON_S * speed + 8 * arc_residuals, 0.1)
        modes = interpolate_path(path, arc_lengths)
        longitudinal, lateral = to_local_coordinates(modes[:, :, None], goals)
        longitudinal = longitudinal / (2 * longitudinal_log_scales.clamp(-2, 3).exp())[..., None]
        mode_offsets = modes[..., LATERAL_OFFSET] + offset_residuals * (1 + arc_lengths / 8)
        lateral = (lateral - mode_offsets[..., None]) / lateral_log_scales.clamp(-2, 3).exp()[..., None]
        logits = log_weights[..., None] - 3 * (1 + longitudinal.square() + lateral.square()).sqrt()
        max_logits = logits.detach().amax(1)  # ONNX Runtime's ReduceLogSumExp is not vectorized
        return max_logits + (logits - max_logits[:, None]).exp().sum(1).log()


def pack_context(scene: Tensor, speed: Tensor, path: Tensor) -> Tensor:
    return torch.cat([scene, speed, path.flatten(1)], dim=1)


def unpack_context(context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scene embedding (B, SCENE_WIDTH), the ego speed (B, 1) and the path (B, P, 5)."""
    path = context[:, SCENE_WIDTH + 1 :].unflatten(1, (PATH_POINT_COUNT, -1))
    return context[:, :SCENE_WIDTH], context[:, SCENE_WIDTH : SCENE_WIDTH + 1], path


def _stack_poses(coordinates: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """Return (B, N, 12, 3) for three `coordinates` (B, N, 11), with zeros for the current pose in row 0."""
    return functional.pad(torch.stack(coordinates, dim=-1), (0, 0, 1, 0))


def _encode_goals(goals: Tensor, speed: Tensor, path: Tensor) -> Tensor:
    """Return (B, 8) the Frenet coordinates of `goals` (B, 2), and the accelerations that reach them and stop there."""
    arc_length, offset = project_onto_path(path, goals)
    acceleration = 2 * (arc_length - HORIZON_S * speed) / HORIZON_S**2
    stop_deceleration = (speed.square() / (2 * arc_length.clamp(min=0.1))).clamp(max=8)
    values = [
        arc_length / 20,
        arc_length.clamp(max=6) / 3,
        acceleration,
        stop_deceleration / 2,
        offset / 4,
        offset.clamp(-2, 2),
        8 * offset / (8 + arc_length.abs()),
        torch.ones_like(arc_length),
    ]
    return torch.stack(values, dim=1)


def _clamp_speeds(speeds: Tensor) -> Tensor:
    """Apply a ReLU with the gradient of a leaky ReLU, so that a predicted standstill still receives a gradient."""
    leaky_speeds = functional.leaky_relu(speeds, 0.1)
    return leaky_speeds + (speeds.relu() - leaky_speeds).detach()
