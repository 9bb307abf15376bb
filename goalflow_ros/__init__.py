"""GoalFlow as a motion planner, for ROS 2 and as a Python library. docs/python.md describes the public API.

Each public name is imported on first use, so importing the package loads neither torch nor rclpy.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goalflow_ros import navsim as navsim
    from goalflow_ros.api import TrajectorySelection as TrajectorySelection
    from goalflow_ros.api import create_planner as create_planner
    from goalflow_ros.api import load_scene as load_scene
    from goalflow_ros.api import load_settings as load_settings
    from goalflow_ros.api import select_trajectory as select_trajectory
    from goalflow_ros.api import validate_trajectories as validate_trajectories
    from goalflow_ros.common.errors import GoalflowError as GoalflowError
    from goalflow_ros.common.trajectory import Trajectory as Trajectory
    from goalflow_ros.config import Settings as Settings
    from goalflow_ros.control.trajectory_follower import ControlCommand as ControlCommand
    from goalflow_ros.control.trajectory_follower import compute_control_command as compute_control_command
    from goalflow_ros.frame import Calibration as Calibration
    from goalflow_ros.frame import Camera as Camera
    from goalflow_ros.frame import Frame as Frame
    from goalflow_ros.maps.stop_lines import LightState as LightState
    from goalflow_ros.model.navigation_target import DrivingCommand as DrivingCommand
    from goalflow_ros.model.navigation_target import NavigationTarget as NavigationTarget
    from goalflow_ros.planning.generator import Alternatives as Alternatives
    from goalflow_ros.planning.generator import CandidateSet as CandidateSet
    from goalflow_ros.planning.generator import TrajectoryGenerator as TrajectoryGenerator
    from goalflow_ros.planning.planner import Planner as Planner
    from goalflow_ros.planning.routing.map_router import MapRouter as MapRouter
    from goalflow_ros.planning.types import Plan as Plan
    from goalflow_ros.planning.types import TrajectorySource as TrajectorySource
    from goalflow_ros.safety.check import ValidationResult as ValidationResult
    from goalflow_ros.safety.scene_file import Scene as Scene
    from goalflow_ros.scene import Boxes as Boxes
    from goalflow_ros.scene import Kind as Kind
    from goalflow_ros.scene import Layer as Layer
    from goalflow_ros.scene import Lights as Lights
    from goalflow_ros.scene import Obstacles as Obstacles
    from goalflow_ros.scene import Polygons as Polygons
    from goalflow_ros.scene import RoadMap as RoadMap
    from goalflow_ros.scene import World as World
    from goalflow_ros.scoring.batch import score_trajectories as score_trajectories
    from goalflow_ros.scoring.pdm_scorer import Scores as Scores
    from goalflow_ros.world import SensorFault as SensorFault

_NAMES_BY_MODULE = {
    "api": (
        "TrajectorySelection",
        "create_planner",
        "load_scene",
        "load_settings",
        "select_trajectory",
        "validate_trajectories",
    ),
    "common.errors": ("GoalflowError",),
    "common.trajectory": ("Trajectory",),
    "config": ("Settings",),
    "control.trajectory_follower": ("ControlCommand", "compute_control_command"),
    "frame": ("Calibration", "Camera", "Frame"),
    "maps.stop_lines": ("LightState",),
    "model.navigation_target": ("DrivingCommand", "NavigationTarget"),
    "planning.generator": ("Alternatives", "CandidateSet", "TrajectoryGenerator"),
    "planning.planner": ("Planner",),
    "planning.routing.map_router": ("MapRouter",),
    "planning.types": ("Plan", "TrajectorySource"),
    "safety.check": ("ValidationResult",),
    "safety.scene_file": ("Scene",),
    "scene": ("Boxes", "Kind", "Layer", "Lights", "Obstacles", "Polygons", "RoadMap", "World"),
    "scoring.batch": ("score_trajectories",),
    "scoring.pdm_scorer": ("Scores",),
    "world": ("SensorFault",),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # a type checker reads the imports above, and reports any other name as an error
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name == "navsim":
            return importlib.import_module(f"{__name__}.navsim")
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULE_BY_NAME, "navsim"})
