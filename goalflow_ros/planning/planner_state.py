"""Everything that the planner carries from one cycle to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.model.camera_rig import RigSummary, find_rig_mismatches
from goalflow_ros.planning.constraints.providers import ConstraintProvider
from goalflow_ros.planning.router import Router
from goalflow_ros.planning.stop_hysteresis import StopHysteresis
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.scene import World
from goalflow_ros.scoring.pdm_scorer import PreviousRollout


class WorldSource(Protocol):
    """The part of `WorldBuilder` that the planner uses."""

    session_id: int

    def update(self, frame: Frame) -> World: ...

    def update_settings(self, settings: Settings) -> None: ...


class PlanHistory:
    """The latest published trajectories. The getters transform them into the axle frame of `frame`."""

    def __init__(self) -> None:
        self._latest: Trajectory | None = None
        self._latest_from_network: Trajectory | None = None
        self._latest_non_stop: Trajectory | None = None
        self._session_id: int | None = None

    def set_session(self, session_id: int) -> None:
        """Discard the trajectories if `session_id` is new: after a pose jump they are displaced from the road."""
        if session_id != self._session_id:
            self._latest = self._latest_from_network = self._latest_non_stop = None
            self._session_id = session_id

    def add_trajectory(self, trajectory: Trajectory, source: TrajectorySource) -> None:
        self._latest = trajectory
        if source.is_network:
            self._latest_from_network = trajectory
        if source is not TrajectorySource.STOP:
            self._latest_non_stop = trajectory

    def get_previous_rollouts(self, frame: Frame) -> tuple[PreviousRollout | None, PreviousRollout | None]:
        """Return the latest trajectory, and the latest that the generator produced, each with its age."""
        return _to_previous_rollout(self._latest, frame), _to_previous_rollout(self._latest_from_network, frame)

    def get_stop_path(self, frame: Frame) -> Floats | None:
        """Return the states (41, 11) that a stop follows. Following earlier stops would accumulate lateral drift."""
        return None if self._latest_non_stop is None else to_local_frame(self._latest_non_stop.states, frame.state)


class CameraRigMonitor:
    """Compares the cameras with those that the model was trained on, whenever the set of cameras changes."""

    def __init__(self, trained_rig: RigSummary | None) -> None:
        self.diagnostics: dict[str, str] = {}  # replaced, never mutated, because another thread reads it
        self._trained_rig = trained_rig
        self._camera_names: set[str] = set()

    def check_cameras(self, cameras: Mapping[str, Camera]) -> None:
        if self._trained_rig is None:
            return
        if "front" not in cameras:
            raise GoalflowError(f"frame.cameras has the keys {sorted(cameras)}; the model requires 'front'")
        if cameras.keys() != self._camera_names:
            self._camera_names = set(cameras)
            calibrations = {name: camera.calibration for name, camera in cameras.items()}
            self.diagnostics = {"warning": "; ".join(find_rig_mismatches(self._trained_rig, calibrations))}


@dataclass(frozen=True)
class PlannerState:
    """The stateful stages of the cycle. `Planner.reset` replaces this object, so no state can survive a reset."""

    rig_monitor: CameraRigMonitor
    world_builder: WorldSource
    router: Router
    constraint_providers: list[ConstraintProvider]
    stop_hysteresis: StopHysteresis = field(default_factory=StopHysteresis)
    history: PlanHistory = field(default_factory=PlanHistory)


def _to_previous_rollout(trajectory: Trajectory | None, frame: Frame) -> PreviousRollout | None:
    if trajectory is None or trajectory.stamp_ns >= frame.stamp_ns:
        return None
    return to_local_frame(trajectory.states, frame.state), (frame.stamp_ns - trajectory.stamp_ns) * 1e-9
