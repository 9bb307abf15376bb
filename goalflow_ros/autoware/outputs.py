"""Builds the messages that the planner publishes to Autoware."""

import uuid
from typing import Final

import numpy as np

from goalflow_ros.autoware.trajectory import TRAJECTORY_TYPE, build_trajectory_fields
from goalflow_ros.autoware.turn_signals import TurnSignal, compute_turn_signal
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config.autoware import AutowareSettings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.maps.map_input import MapInput
from goalflow_ros.messages.message_builder import Fields, MessageSpec
from goalflow_ros.messages.primitives import build_time
from goalflow_ros.planning.types import Plan, TrajectorySource

TRAJECTORY_TOPIC: Final = "~/autoware/trajectory"
CANDIDATES_TOPIC: Final = "~/autoware/candidate_trajectories"
TURN_INDICATORS_TOPIC: Final = "~/autoware/turn_indicators"
AUTOWARE_OUTPUT_TYPES: Final = {
    TRAJECTORY_TOPIC: TRAJECTORY_TYPE,
    TURN_INDICATORS_TOPIC: "autoware_vehicle_msgs/msg/TurnIndicatorsCommand",
    CANDIDATES_TOPIC: "autoware_internal_planning_msgs/msg/CandidateTrajectories",
}
MIN_ENDPOINT_DISTANCE_M: Final = 1.0  # between published candidates


def get_output_types(settings: AutowareSettings) -> dict[str, str]:
    """Return the message type of each topic that `settings` enable."""
    return {
        topic: message_type
        for topic, message_type in AUTOWARE_OUTPUT_TYPES.items()
        if settings.enabled and (topic != CANDIDATES_TOPIC or settings.candidate_count)
    }


class AutowareOutputs:
    """Holds the turn signal, which a stop without a frame keeps, and the generator id, which `generator_name` sets."""

    def __init__(self, generator_name: str) -> None:
        self._generator_name = generator_name
        self._generator_id = {"uuid": list(uuid.uuid5(uuid.NAMESPACE_URL, generator_name).bytes)}
        self._turn_signal = TurnSignal.DISABLE

    def update_turn_signal(self, plan: Plan, frame: Frame, map_input: MapInput | None, distance_m: float) -> None:
        self._turn_signal = TurnSignal.DISABLE if plan.arrived else compute_turn_signal(frame, map_input, distance_m)

    def build_turn_indicators(self, plan: Plan) -> MessageSpec:
        return MessageSpec(AUTOWARE_OUTPUT_TYPES[TURN_INDICATORS_TOPIC], self._build_turn_indicator_fields(plan))

    def build_candidates(self, plan: Plan, base_frame: BaseFrameInfo, max_count: int) -> MessageSpec:
        shared_fields = {
            "generator_id": self._generator_id,
            "turn_indicators_command": self._build_turn_indicator_fields(plan),
        }
        fields = {
            "candidate_trajectories": [
                build_trajectory_fields(trajectory, base_frame) | shared_fields
                for trajectory in select_candidates(plan, max_count)
            ],
            "generator_info": [{"generator_id": self._generator_id, "generator_name": {"data": self._generator_name}}],
        }
        return MessageSpec(AUTOWARE_OUTPUT_TYPES[CANDIDATES_TOPIC], fields)

    def _build_turn_indicator_fields(self, plan: Plan) -> Fields:
        return {"stamp": build_time(plan.trajectory.stamp_ns), "command": self._turn_signal}


def select_candidates(plan: Plan, max_count: int) -> list[Trajectory]:
    """Return the plan, then valid rollouts by farthest-point sampling of their endpoints. A stop has no alternative."""
    candidates = [plan.trajectory]
    if plan.source is TrajectorySource.STOP or plan.debug_info is None:
        return candidates
    rollouts = to_parent_frame(plan.debug_info.rollouts[plan.debug_info.safe], plan.trajectory.states[0])
    distances_m = np.full(len(rollouts), np.inf)
    while len(rollouts) and len(candidates) < max_count:
        distances_m = np.minimum(distances_m, np.hypot(*(rollouts[:, -1, :2] - candidates[-1].states[-1, :2]).T))
        if distances_m.max() < MIN_ENDPOINT_DISTANCE_M:
            break
        candidates.append(Trajectory(plan.trajectory.stamp_ns, rollouts[np.argmax(distances_m)]))
    return candidates
