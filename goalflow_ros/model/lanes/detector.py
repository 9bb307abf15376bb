"""Autoregressive detection of the ego lane: each BEV window starts on the segment predicted in the previous one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, Bytes, Floats, Integers
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.model.backend import Arrays, Backend, Tensors
from goalflow_ros.model.lanes.bev_accumulator import BevAccumulator
from goalflow_ros.model.lanes.features import (
    PATCHES_SHAPE,
    POINT_SPACING_M,
    STEP_COUNT,
    crop_window,
    encode_destinations,
    extract_patches,
)
from goalflow_ros.vehicle.braking import CURVE_APPROACH_DECELERATION_MPS2

if TYPE_CHECKING:
    from goalflow_ros.model.lanes.network import LaneNetwork

WINDOW_COUNT: Final = 4
WINDOW_STRIDE: Final = 7  # centerline points between the starts of two windows
ARC_LENGTHS_M: Final = POINT_SPACING_M * np.arange((WINDOW_COUNT - 1) * WINDOW_STRIDE + STEP_COUNT + 1)
# In m, m and rad. The windows are quantized to integers, which amplifies a rounding error in their pose to millimeters
# of lane. Snapping the pose keeps the lane independent of the origin of the odometry frame.
WINDOW_POSE_RESOLUTION: Final = np.array([2.0**-9, 2.0**-9, 2.0**-12])
# Weights of a segment's points where segments overlap: a squared triangular window.
BLEND_WEIGHTS: Final = np.minimum(np.arange(1, STEP_COUNT + 2), np.arange(STEP_COUNT + 1, 0, -1)) ** 2.0

# The previous lane is discarded if the ego pose deviates more from it.
MAX_LATERAL_OFFSET_M: Final = 2.6
MAX_HEADING_ERROR_RAD: Final = 0.8
SMOOTHING_TIME_S: Final = 0.2  # time constant of the low-pass filter on the centerline and the speed limit

# The traffic side is a log-odds sum over the drive, because it is not observable in a junction.
SIDE_OBSERVATION_DISTANCE_M: Final = 10.0  # the distance traveled that counts as one independent observation
MAX_SIDE_LOGIT: Final = 40.0
MAX_STANDSTILL_SIDE_LOGIT: Final = 2.0  # observations at standstill are correlated, so they count only up to this
STANDSTILL_EQUIVALENT_SPEED_MPS: Final = 0.5


@dataclass(frozen=True)
class DetectedLane:
    centerline: Polyline  # odometry frame, about 66 m from the ego's projection on
    speed_limit: float  # m/s, for the visible and the possibly occluded curves ahead


class LaneDetector:
    def __init__(self, backend: Backend, network: "LaneNetwork | None" = None) -> None:
        """A `backend` that runs ONNX graphs needs no `network`."""
        self._backend = backend
        self._network, self._accumulator = network, BevAccumulator()
        self.reset()

    def reset(self) -> None:
        self._accumulator.reset()
        self._previous_lane: DetectedLane | None = None
        self._previous_stamp_ns = 0
        self._left_hand_logit = 0.0

    def warm_up(self) -> None:
        """Run the network once on an empty window, so that the backend captures or exports its stage."""
        self._run_network(np.zeros(PATCHES_SHAPE, np.int8), encode_destinations(np.zeros(2)), 0.0)

    def detect_lane(self, frame: Frame, cloud: Floats, traffic_side: str = "auto") -> DetectedLane:
        """`cloud` (N, 3) has axle-frame x, y and the height above the ground."""
        bev, previous_poses = self._accumulator.add_frame(frame, cloud), self._sample_previous_lane(frame)
        start_pose = np.zeros(3) if previous_poses is None else previous_poses[0]
        side_prior = {"left": 1.0, "right": -1.0}.get(traffic_side, float(np.tanh(self._left_hand_logit / 2)))
        destination = to_local_frame(frame.destination, frame.state)
        points, speed_limit, left_hand_logit = self._predict_centerline(bev, start_pose, destination, side_prior)

        observation_weight = 0.5
        if self._previous_lane is not None:
            elapsed_s = (frame.stamp_ns - self._previous_stamp_ns) * 1e-9
            is_side_uncertain = abs(self._left_hand_logit) < MAX_STANDSTILL_SIDE_LOGIT
            speed = max(frame.state[SPEED], STANDSTILL_EQUIVALENT_SPEED_MPS * is_side_uncertain)
            observation_weight = elapsed_s * speed / SIDE_OBSERVATION_DISTANCE_M
            previous_weight = np.exp(-elapsed_s / SMOOTHING_TIME_S)
            speed_limit += previous_weight * (self._previous_lane.speed_limit - speed_limit)
            if previous_poses is not None:
                points += previous_weight * (previous_poses[:, :2] - points)
        logit_sum = self._left_hand_logit + observation_weight * left_hand_logit
        self._left_hand_logit = float(np.clip(logit_sum, -MAX_SIDE_LOGIT, MAX_SIDE_LOGIT))
        lane = DetectedLane(Polyline(to_parent_frame(points, frame.state)), speed_limit)
        self._previous_lane, self._previous_stamp_ns = lane, frame.stamp_ns
        return lane

    def _sample_previous_lane(self, frame: Frame) -> Floats | None:
        """Return axle-frame poses (34, 3) along the previous lane, or None if the ego vehicle has left it."""
        if self._previous_lane is None:
            return None
        centerline = self._previous_lane.centerline
        arc_lengths = centerline.project_point(frame.state, frame.state[HEADING]) + ARC_LENGTHS_M
        poses = to_local_frame(centerline.interpolate_poses(arc_lengths), frame.state)
        is_in_lane = np.hypot(*poses[0, :2]) < MAX_LATERAL_OFFSET_M and abs(poses[0, HEADING]) < MAX_HEADING_ERROR_RAD
        return poses if is_in_lane else None

    def _predict_centerline(
        self, bev: Bytes, pose: Floats, destination: Floats, side_prior: float
    ) -> tuple[Floats, float, float]:
        """Return axle-frame points (34, 2), their speed limit, and the first window's logit of left-hand traffic."""
        weighted_sums, weights = np.zeros((len(ARC_LENGTHS_M), 2)), np.zeros((len(ARC_LENGTHS_M), 1))
        speed_limits, left_hand_logits = [], []
        for window_index in range(WINDOW_COUNT):
            pose = np.round(pose / WINDOW_POSE_RESOLUTION) * WINDOW_POSE_RESOLUTION
            patches = extract_patches(crop_window(bev, pose))
            outputs = self._run_network(patches, encode_destinations(to_local_frame(destination, pose)), side_prior)
            points, start = to_parent_frame(outputs["points"], pose), window_index * WINDOW_STRIDE
            weighted_sums[start : start + STEP_COUNT + 1] += BLEND_WEIGHTS[:, None] * points
            weights[start : start + STEP_COUNT + 1] += BLEND_WEIGHTS[:, None]
            braking_term = 2 * CURVE_APPROACH_DECELERATION_MPS2 * ARC_LENGTHS_M[start]
            speed_limits.append(np.sqrt(np.exp(2 * outputs["log_speed"]) + braking_term))
            left_hand_logits.append(float(outputs["left_hand_logit"]))
            if window_index + 1 < WINDOW_COUNT:
                pose = Polyline(points).interpolate_poses(POINT_SPACING_M * WINDOW_STRIDE)
        return weighted_sums / weights, float(min(speed_limits)), left_hand_logits[0]

    def _run_network(self, patches: Integers, goal_features: Floats, side_prior: float) -> Arrays:
        inputs: Arrays = {
            "window": patches,
            "destination": goal_features,
            "traffic_side": np.array(side_prior, np.float32),
        }
        return self._backend.run_stage("lanes", self._predict_segment, inputs)

    def _predict_segment(self, inputs: Tensors) -> Tensors:
        """The lane stage: run the network on one window, without a batch axis."""
        assert self._network is not None
        segment = self._network(inputs["window"][None], inputs["destination"][None], inputs["traffic_side"][None])
        return {name: batch[0] for name, batch in segment._asdict().items()}
