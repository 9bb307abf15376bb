"""The inputs on which the exporters trace a model."""

import numpy as np

from goalflow_ros.common.state import STATE_SIZE
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.scene import Boxes, Obstacles, World


def create_example_inputs() -> tuple[Frame, World, NavigationTarget]:
    """Return an empty scene. Only the shapes of its features matter."""
    cameras = {
        name: Camera(np.zeros((calibration.height, calibration.width, 3), np.uint8), "rgb", calibration)
        for name, calibration in NUPLAN_RIG.items()
    }
    state, points, destination = np.zeros(STATE_SIZE), np.zeros((0, 3), np.float32), np.array([100.0, 0.0])
    boxes = Boxes(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros((0, 3)), np.zeros((0, 2)))
    return (
        Frame(0, state, cameras, points, np.array([0.0, 0.0, 2.0]), destination),
        World(state, Obstacles.forecast(boxes), speed_limit=10.0, cloud=points),
        NavigationTarget(DrivingCommand.STRAIGHT, destination, 100.0, np.inf, destination),
    )
