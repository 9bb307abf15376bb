"""GoalFlow's released model as a NAVSIM agent, for NAVSIM v1 and v2."""

import inspect
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import (
    ACCELERATION,
    LATERAL_ACCELERATION,
    POSE_COUNT,
    POSE_INTERVAL_S,
    SPEED,
    STATE_SIZE,
)
from goalflow_ros.config.loading import load_settings
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.model.folder import load_model
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.model.trajectory_fusion import fuse_trajectories
from goalflow_ros.navsim.imports import import_navsim_module
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.scene import Boxes, Obstacles, World

AbstractAgent: Any = import_navsim_module("navsim.agents.abstract_agent", "GoalFlowAgent").AbstractAgent
navsim_types: Any = import_navsim_module("navsim.common.dataclasses", "GoalFlowAgent")

NAVSIM_CAMERA_NAMES: Final = {"front": "cam_f0", "left": "cam_l0", "right": "cam_r0"}
MIN_TORCH_VERSION: Final = "2.5.0a0"
CURRENT_FRAME_INDEX: Final = 3  # the last of NAVSIM's four history frames
NO_OBSTACLES: Final = Obstacles.forecast(
    Boxes(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros((0, 3)), np.zeros((0, 2)))
)


class GoalFlowAgent(AbstractAgent):
    """The paper's pipeline: goal scoring, flow matching and selection, without this package's validator.

    Args:
        model: The directory that `goalflow import-weights` or `goalflow export` wrote.
        overrides: Settings by name, such as {"device": "cuda", "seed": 1}. The defaults are the authors'.
        trajectory_sampling: Accepted for NAVSIM's configuration files. It must be 8 poses at 0.5 s.
    """

    def __init__(
        self, model: Path | str, overrides: Mapping[str, Any] | None = None, trajectory_sampling: Any = None
    ) -> None:
        sampling = navsim_types.TrajectorySampling(num_poses=POSE_COUNT, interval_length=POSE_INTERVAL_S)
        if trajectory_sampling not in (None, sampling):
            raise GoalflowError(f"trajectory_sampling is {trajectory_sampling}; the model predicts {sampling}")
        takes_sampling = "trajectory_sampling" in inspect.signature(AbstractAgent.__init__).parameters  # version 2
        super().__init__(*([sampling] if takes_sampling else []))
        # NAVSIM's point clouds are already in nuPlan's ego frame.
        self._settings = load_settings(None, [], {"origin_height": 0.0, **(overrides or {}), "model": str(model)})
        self._generator: GoalFlowGenerator | None = None

    def name(self) -> str:
        return type(self).__name__

    def get_sensor_config(self) -> Any:
        config = navsim_types.SensorConfig.build_no_sensors()
        for sensor_name in (*NAVSIM_CAMERA_NAMES.values(), "lidar_pc"):
            setattr(config, sensor_name, [CURRENT_FRAME_INDEX])
        return config

    def initialize(self) -> None:
        self._generator = self._load_generator()

    def compute_trajectory(self, agent_input: Any) -> Any:
        """Return NAVSIM's Trajectory for its AgentInput."""
        generator = self._generator = self._generator or self._load_generator()
        frame = _convert_agent_input(agent_input)
        command = DrivingCommand(int(np.argmax(agent_input.ego_statuses[-1].driving_command)))
        target = NavigationTarget(command, frame.destination, math.inf, math.inf, np.zeros(2))
        result = generator.generate_candidates(frame, World(frame.state, NO_OBSTACLES), target)
        best_poses = result.candidates[result.costs.argmin()]
        poses = fuse_trajectories(best_poses, result.shadow, result.goal_point, generator.settings)
        return navsim_types.Trajectory(np.asarray(poses, np.float32))

    def _load_generator(self) -> GoalFlowGenerator:
        if torch.__version__ < MIN_TORCH_VERSION:  # NAVSIM pins an older one
            raise GoalflowError(
                f"GoalFlowAgent requires torch {MIN_TORCH_VERSION} or later, but {torch.__version__} is installed"
            )
        model = load_model(self._settings.model, allow_exported=True)
        if model.card.architecture != "released":
            raise GoalflowError(
                f"the model {self._settings.model} has the architecture '{model.card.architecture}'; "
                "GoalFlowAgent requires the 'released' model that `goalflow import-weights` writes"
            )
        settings = model.card.apply_settings(self._settings)
        return GoalFlowGenerator(model.network, settings, backend=model.create_backend(settings))


def _convert_agent_input(agent_input: Any) -> Frame:
    """The authors crop the images without calibration. Passing the nominal rig for every vehicle does the same."""
    cameras = {}
    for name, navsim_name in NAVSIM_CAMERA_NAMES.items():
        image, calibration = getattr(agent_input.cameras[-1], navsim_name).image, NUPLAN_RIG[name]
        if (shape := np.shape(image)) != (calibration.height, calibration.width, 3):
            raise GoalflowError(
                f"{navsim_name} of the last frame has the shape {shape}; expected {calibration.height} x "
                f"{calibration.width} x 3. Load 4 history frames with the agent's sensor config"
            )
        cameras[name] = Camera(np.ascontiguousarray(image, np.uint8), "rgb", calibration)
    if (cloud := agent_input.lidars[-1].lidar_pc) is None:
        raise GoalflowError("lidar_pc of the last frame is missing; the released model requires LiDAR")
    status, state = agent_input.ego_statuses[-1], np.zeros(STATE_SIZE)
    state[SPEED:ACCELERATION], state[ACCELERATION : LATERAL_ACCELERATION + 1] = (
        status.ego_velocity,
        status.ego_acceleration,
    )
    return Frame(0, state, cameras, np.asarray(cloud[:3].T, np.float32), np.zeros(3), np.zeros(2))
