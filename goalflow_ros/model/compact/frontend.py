"""The compact model's features and debug images. This module does not import torch."""

from functools import cached_property

import cv2
import numpy as np

from goalflow_ros.common.state import Bytes, Floats
from goalflow_ros.frame import Frame
from goalflow_ros.model.backend import Arrays, Backend
from goalflow_ros.model.compact.features import PANORAMA_SIZE, compute_features, rasterize_road
from goalflow_ros.model.frontend import Frontend
from goalflow_ros.model.lanes.detector import LaneDetector
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.model.panorama import PanoramaStitcher
from goalflow_ros.scene import World


class CompactFrontend(Frontend):
    state_width = 3

    @cached_property
    def _stitcher(self) -> PanoramaStitcher:
        return PanoramaStitcher(*PANORAMA_SIZE)

    def features(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> Arrays:
        features = compute_features(world, rasterize_road(world), navigation_target)
        return features | {"panorama": self._stitcher(frame.cameras)}

    def render_debug_images(self, features: Arrays) -> dict[str, Bytes]:
        """In `lidar`, high obstacles are red, low obstacles green and the ground blue."""
        height_bands = features["raster"][:3].view(np.uint8) * 3
        return {"panorama": features["panorama"], "lidar": cv2.flip(cv2.merge(list(height_bands[::-1])), -1)}


class CompactGraphFrontend(CompactFrontend):
    """Replaces `CompactNetwork` for a backend that runs ONNX graphs. `vocabulary` (K, 3) holds the goal poses."""

    def __init__(self, vocabulary: Floats, has_lane_network: bool) -> None:
        self._vocabulary, self._has_lane_network = vocabulary, has_lane_network

    def get_goal_points(self) -> Floats:
        return self._vocabulary[:, :2]

    def create_lane_detector(self, backend: Backend) -> LaneDetector | None:
        return LaneDetector(backend) if self._has_lane_network else None
