import shutil
from functools import cache

import numpy as np
import pytest
import torch
from seeded_model import import_seeded_model, load_synthetic_module

from goalflow_ros.common.state import FLOW_POSE_COUNT, STATE_SIZE
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.model.flow_matching import encode_poses
from goalflow_ros.model.navigation_target import DrivingCommand, NavigationTarget
from goalflow_ros.model.network import Encoding, Network
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.scene import Boxes, Obstacles, World


class StraightLineNetwork(Network):
    """Scores goals near (20, 0) and within 4 m of the x axis highest. Its analytic flow ends in straight lines."""

    state_width = 6

    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.preferred_goal = torch.nn.Parameter(torch.tensor([20.0, 0.0]))

    def features(self, frame, world, navigation_target):
        return {"flag": np.ones(3, dtype=np.uint8), "shadow_end": np.array([16.0, 1.0], dtype=np.float32)}

    def encode(self, features):
        points = self.vocabulary[:, :2]
        imitation = -(points - self.preferred_goal).square().sum(-1)
        drivable = 20 * (4.5 - points[:, 1].abs())
        return Encoding(features["shadow_end"].clone(), imitation, drivable, {"flags": features["flag"].sum()})

    def velocity(self, state, time, context, goals, guided):
        endpoints = torch.nn.functional.pad(torch.where(guided[:, None], goals, context), (0, 1))
        poses = endpoints[:, None, None] * torch.arange(FLOW_POSE_COUNT, device=state.device)[:, None] / 8
        return 0.9999 * (encode_poses(poses, 6) - state) / (1 - time)  # leaves a small residual of the noise


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes, and runs only with -m slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    if item.get_closest_marker("slow") and item.config.getoption("markexpr") != "slow":
        pytest.skip("it takes minutes; select it with -m slow")


@pytest.fixture
def toy_network():
    x, y = torch.meshgrid(torch.arange(41.0), torch.arange(-8.0, 9.0), indexing="ij")
    return StraightLineNetwork(torch.stack([x, y, 0 * x], dim=-1).flatten(0, 1))


@pytest.fixture(scope="session")
def synthetic(goldens):
    """The module that generates the seeded weights and inputs of the goldens."""
    return load_synthetic_module(goldens)


@pytest.fixture(scope="session")
def released_directory(synthetic, tmp_path_factory):
    """A released model with seeded weights, imported from Lightning checkpoints."""
    directory = tmp_path_factory.mktemp("released") / "model"
    report = import_seeded_model(synthetic, directory)
    assert report["unknown_keys"] == {"traj": ["unknown.weight"], "navi": ["unknown.weight"]}
    assert report["shared"] == "nothing"
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def seeded_inputs(synthetic):
    """A function from a seed to a frame of nuPlan's rig, its world and a navigation target. Results are shared."""

    @cache
    def create_inputs(seed):
        keys = {"front": "f0", "left": "l0", "right": "r0"}
        cameras = {name: Camera(synthetic.image(key, seed), "rgb", NUPLAN_RIG[name]) for name, key in keys.items()}
        status, state, destination = synthetic.status(seed), np.zeros(STATE_SIZE), np.array([500.0, 0.0])
        state[3:7] = status[4:]
        frame = Frame(0, state, cameras, synthetic.points(seed), np.array([1.5, 0.0, 2.0]), destination)
        no_boxes = Boxes(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros((0, 3)), np.zeros((0, 2)))
        world = World(state, Obstacles.forecast(no_boxes), speed_limit=14.0, cloud=frame.points)
        command = DrivingCommand(status[:4].argmax())
        return frame, world, NavigationTarget(command, destination, 500.0, np.inf, destination)

    return create_inputs
