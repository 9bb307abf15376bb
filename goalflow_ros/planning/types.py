"""The result of a planning cycle."""

from dataclasses import dataclass, field
from enum import Enum

from goalflow_ros.common.state import Bools, Bytes, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.scene import Boxes, RoadMap, World


class TrajectorySource(str, Enum):
    """The fallback level that produced a plan."""

    NETWORK = "network"  # the generator's primary candidates
    ALTERNATIVE = "alternative"  # the generator's candidates for another goal point
    SLOWED = "slowed"
    PREVIOUS = "previous"
    STOP = "stop"
    UPSTREAM = "upstream"  # the validator node's input

    @property
    def is_network(self) -> bool:
        return self in (TrajectorySource.NETWORK, TrajectorySource.ALTERNATIVE, TrajectorySource.UPSTREAM)


@dataclass(frozen=True)
class PlannerDebugInfo:
    """Intermediate results of a cycle in the axle frame, for visualization, diagnostics and scene files."""

    world: World  # as the validator saw it
    navigation_target: NavigationTarget
    vocabulary: Floats  # (K, 2) goal vocabulary
    goal_scores: Floats  # (K,)
    goal_point: Floats  # (2,)
    candidates: Floats  # (N, 8, 3) of every fallback level that was evaluated
    rollouts: Floats  # (N, 41, 11)
    safe: Bools  # (N,)
    debug_images: dict[str, Bytes] = field(default_factory=dict)  # the network's inputs as RGB images
    detected_vehicles: Boxes | None = None  # from the network's auxiliary heads
    detected_road: RoadMap | None = None  # from the network's auxiliary heads
    detected_lane: Floats | None = None  # (K, 3) the reference path, if no route is published


@dataclass(frozen=True)
class Plan:
    """The result of one planning cycle."""

    trajectory: Trajectory  # the validated rollout, or a controlled stop
    source: TrajectorySource
    reason: str = ""  # why the primary candidate was rejected or retimed, why the vehicle stops, or a route warning
    arrived: bool = False
    speed_limit: float | None = None  # the target speed, which anticipates the limits on the reference path, m/s
    scores: dict[str, float | None] = field(default_factory=dict)  # PDM sub-scores; None if not evaluated
    rejection_counts: dict[str, int] = field(default_factory=dict)  # rejected candidates by violation type
    timings_ms: dict[str, float] = field(default_factory=dict)  # by stage
    debug_info: PlannerDebugInfo | None = None  # None for a stop that the supervisor generated
