"""The authors' goal scorer (`navi`) and flow-matching planner (`traj`), combined into one network."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Final, Literal

import numpy as np
import torch
from torch import Tensor

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import LATERAL_ACCELERATION, SPEED, Bytes, Floats
from goalflow_ros.config.model import NUPLAN_ORIGIN_HEIGHT_M, ModelSettings
from goalflow_ros.frame import Frame
from goalflow_ros.model.auxiliary_detections import AuxiliaryDetections, decode_auxiliary_heads
from goalflow_ros.model.backend import Arrays, Tensors
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.model.network import DTYPES, Encoding, Network
from goalflow_ros.model.panorama import PanoramaStitcher
from goalflow_ros.model.released import cuda
from goalflow_ros.model.released.backbone import Fusion, ImageEncoder
from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.decoders import GoalScorer, SceneDecoder
from goalflow_ros.model.released.denoiser import STATE_WIDTH, Denoiser
from goalflow_ros.model.released.kernels import is_native_on_cpu, prepack_weight
from goalflow_ros.model.released.layers import Linear, OutputLinear, create_frozen_parameter
from goalflow_ros.scene import World

PANORAMA_SIZE: Final = (512, 2048)
PIXEL_MEAN: Final = (0.406, 0.456, 0.485)  # ImageNet's values in BGR order, applied to RGB as in training
PIXEL_STD: Final = (0.225, 0.224, 0.229)
RASTER_SIZE: Final = 256
RASTER_RANGE_M: Final = 32  # in each direction
RASTER_HEIGHT_RANGE_M: Final = (np.float32(0.2), np.float32(100.0))  # above nuPlan's origin
MAX_POINTS_PER_CELL: Final = 5

SharedPart = Literal["nothing", "image encoder", "backbone"]


def rasterize_lidar(points: Floats, origin_height: float) -> Floats:
    """Return the point densities (256, 256) in [0, 1] of axle-frame `points` (N, 3). Rows run along x."""
    x, y, z = np.asarray(points, dtype=np.float32).T
    z = z - np.float32(origin_height)
    min_height, max_height = RASTER_HEIGHT_RANGE_M
    is_inside = (z > min_height) & (z < max_height) & (np.abs(x) <= RASTER_RANGE_M) & (np.abs(y) <= RASTER_RANGE_M)
    half_size = RASTER_SIZE // 2
    cells_per_meter = half_size // RASTER_RANGE_M
    rows, columns = (
        np.minimum(np.floor(coordinates[is_inside] * cells_per_meter), half_size - 1).astype(int) + half_size
        for coordinates in (x, y)
    )
    counts = np.bincount(rows * RASTER_SIZE + columns, minlength=RASTER_SIZE**2).reshape(RASTER_SIZE, RASTER_SIZE)
    return np.minimum(counts, MAX_POINTS_PER_CELL).astype(np.float32) / MAX_POINTS_PER_CELL


class ReleasedNetwork(Network):
    """`shared` names the part that is equal in both checkpoints, which is stored and computed once.

    Without the readers `traj` and `navi`, the weights are meta tensors and must be loaded.
    """

    state_width = STATE_WIDTH
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        vocabulary: Tensor,
        shared: SharedPart = "nothing",
        traj: CheckpointReader | None = None,
        navi: CheckpointReader | None = None,
    ) -> None:
        super().__init__(vocabulary)
        traj, navi = traj or CheckpointReader(), navi or CheckpointReader()
        self.image_encoder = ImageEncoder(traj / "_backbone.image_encoder")
        self.fusion = Fusion(traj / "_backbone")
        self.scene_decoder = SceneDecoder(traj)
        self.denoiser = Denoiser(traj)
        self.goal_image_encoder = ImageEncoder(navi / "_backbone.image_encoder") if shared == "nothing" else None
        self.goal_fusion = Fusion(navi / "_backbone") if shared != "backbone" else None
        self.goal_scorer = GoalScorer(navi, vocabulary)
        self.register_buffer("pixel_mean", torch.tensor(PIXEL_MEAN), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(PIXEL_STD), persistent=False)
        self._stitcher = PanoramaStitcher(*PANORAMA_SIZE)
        self._origin_height = NUPLAN_ORIGIN_HEIGHT_M

    def configure_features(self, settings: ModelSettings) -> None:
        self._origin_height = settings.origin_height

    def check_settings(self, settings: ModelSettings) -> None:
        """Accept all settings: this architecture has both auxiliary heads."""

    def get_default_precision(self, device_name: str) -> str:
        return "fp32" if device_name == "cpu" else "fp16"  # the authors trained in mixed fp16

    def get_export_precisions(self) -> tuple[str, ...]:
        return ("fp32", "fp16")

    def create_autocast(self, precision: str, device_name: str) -> AbstractContextManager[object]:
        """Return a null context: `prepare` converts the weights, and each layer casts its input."""
        return nullcontext()

    def decode_auxiliary_detections(self, extras: Arrays) -> AuxiliaryDetections:
        return decode_auxiliary_heads(extras)

    def prepare(self, settings: ModelSettings, device: torch.device) -> None:
        """Convert the weights to `settings.precision` in place. A different precision then requires a reload."""
        if device.type == "cpu" and not is_native_on_cpu(DTYPES[settings.precision]):
            raise GoalflowError(f"precision is {settings.precision}, but this CPU does not support it; use fp32")
        self._convert_weights(settings.precision, device)
        for module in self.modules():
            if isinstance(module, Linear):
                module.prepacked_weight = prepack_weight(module.weight)
        super().prepare(settings, device)

    def prepare_export(self, settings: ModelSettings) -> None:
        self._convert_weights(settings.precision, torch.device("cpu"))

    def _convert_weights(self, precision: str, device: torch.device) -> None:
        dtype = DTYPES[precision]
        if (current_dtype := self.denoiser.token_weight.dtype) not in (torch.float32, dtype):
            raise GoalflowError(
                f"precision is {precision}, but the weights are already {current_dtype}; reload the model"
            )
        for module in self.modules():
            for name, weights in list(module.named_parameters(recurse=False)):
                setattr(
                    module,
                    name,
                    create_frozen_parameter(weights.to(device, None if isinstance(module, OutputLinear) else dtype)),
                )

    def features(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> Arrays:
        command, motion = (
            np.eye(len(DrivingCommand))[navigation_target.command],
            frame.state[SPEED : LATERAL_ACCELERATION + 1],
        )
        return {
            "panorama": self._stitcher(frame.cameras),
            "lidar": rasterize_lidar(frame.points, self._origin_height),
            "status": np.concatenate([command, motion]).astype(np.float32),
        }

    def encode(self, features: Tensors) -> Encoding:
        image = (features["panorama"] / 255 - self.pixel_mean) / self.pixel_std
        raster, status = features["lidar"], features["status"]
        shared_tokens = self.image_encoder(image) if self.goal_image_encoder is None else None
        shared_bev = self.fusion(shared_tokens, raster) if self.goal_fusion is None else None

        def compute_bev(image_encoder: Any, fusion: Any) -> Tensor:
            if shared_bev is not None:
                return shared_bev
            return fusion(image_encoder(image) if shared_tokens is None else shared_tokens, raster)

        (query, auxiliary_outputs), (imitation, drivable) = cuda.run_concurrently(
            lambda: self.scene_decoder(compute_bev(self.image_encoder, self.fusion), status),
            lambda: self.goal_scorer(compute_bev(self.goal_image_encoder, self.goal_fusion), status),
            image.device,
        )
        return Encoding(query, imitation, drivable, auxiliary_outputs)

    def velocity(self, state: Tensor, time: Tensor, context: Tensor, goals: Tensor, guided: Tensor) -> Tensor:
        return self.denoiser(state, time, context, goals, guided)

    def render_debug_images(self, features: Arrays) -> dict[str, Bytes]:
        lidar_image = np.rint(features["lidar"][::-1, ::-1] * 255).astype(np.uint8)
        return {"panorama": features["panorama"], "lidar": np.dstack([lidar_image] * 3)}
