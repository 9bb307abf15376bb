"""The part of an architecture that runs in NumPy, before and after its stages. This module does not import torch."""

from abc import ABC, abstractmethod
from typing import ClassVar

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Bytes, Floats
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.frame import Frame
from goalflow_ros.model.auxiliary_detections import AuxiliaryDetections
from goalflow_ros.model.backend import Arrays, Backend
from goalflow_ros.model.lanes.detector import LaneDetector
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.scene import World


class Frontend(ABC):
    """All that the generator needs if its backend runs ONNX graphs. `Network` adds the torch modules."""

    state_width: ClassVar[int]  # W, the column count of a flow state; a multiple of 3

    @abstractmethod
    def get_goal_points(self) -> Floats:
        """Return the positions (K, 2) of the goal vocabulary, in the axle frame."""

    @abstractmethod
    def features(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> Arrays:
        """Compute the network's inputs on the CPU. Shapes and dtypes must be the same in every cycle."""

    def check_settings(self, settings: ModelSettings) -> None:
        """Raise `GoalflowError` if `settings` request an output that this architecture does not have."""
        if settings.heads_as_objects or settings.heads_as_map:
            raise GoalflowError("heads_as_objects and heads_as_map need the released model; this one has no such heads")

    def configure_features(self, settings: ModelSettings) -> None:  # noqa: B027 (optional)
        """Store the settings that `features` depends on."""

    def get_default_precision(self, device_name: str) -> str:
        """Return the precision that `auto` selects on `device_name`, which is `cpu` or `cuda:N`."""
        return "fp32"

    def decode_auxiliary_detections(self, extras: Arrays) -> AuxiliaryDetections | None:
        """Return the vehicles and the road in `Encoding.extras`, or None if the network has no such heads."""
        return None

    def create_lane_detector(self, backend: Backend) -> LaneDetector | None:
        """Return a new detector that runs on `backend`, or None if the model has no lane network."""
        return None

    def render_debug_images(self, features: Arrays) -> dict[str, Bytes]:
        """Return `features` as RGB images (H, W, 3) named `panorama` and `lidar`."""
        return {}
