"""GoalFlowAgent on seeded weights, through NAVSIM's own input and output classes. Skips without NAVSIM."""

import shutil

import numpy as np
import pytest
import torch
from navsim_caches import import_navsim
from numpy.testing import assert_allclose
from seeded_model import import_seeded_model, load_synthetic_module

import goalflow_ros.navsim
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.planning import goalflow_generator

pytestmark = pytest.mark.parity


@pytest.fixture(scope="module", autouse=True)
def navsim():
    return import_navsim()


@pytest.fixture(scope="module")
def synthetic(goldens):
    return load_synthetic_module(goldens)


@pytest.fixture(scope="module")
def model_directory(synthetic, tmp_path_factory):
    directory = tmp_path_factory.mktemp("released") / "model"
    import_seeded_model(synthetic, directory)
    yield directory
    shutil.rmtree(directory)


def create_agent_input(navsim, synthetic, seed, sensor_names):
    """Return the AgentInput of the last history frame, with only the sensors that the agent requests."""
    cameras = {
        f"cam_{key}": navsim.Camera(synthetic.image(key, seed) if f"cam_{key}" in sensor_names else None)
        for key in ("f0", "l0", "l1", "l2", "r0", "r1", "r2", "b0")
    }
    cloud = np.pad(synthetic.points(seed).T, [(0, 3), (0, 0)]) if "lidar_pc" in sensor_names else None
    status = synthetic.status(seed)
    ego_status = navsim.EgoStatus(np.zeros(3), status[4:6], status[6:], status[:4].astype(int))
    return navsim.AgentInput([ego_status], [navsim.Cameras(**cameras)], [navsim.Lidar(cloud)])


def test_agent_matches_authors_trajectory(navsim, synthetic, model_directory, goldens, monkeypatch):
    case = np.load(goldens / "network/case_0.npz")
    seed = int(case["input_seed"])
    monkeypatch.setattr(goalflow_generator, "sample_noise", lambda *_: torch.from_numpy(synthetic.noise(seed, 32)))
    agent = goalflow_ros.navsim.GoalFlowAgent(model_directory, {"anchor_size": 32, "device": "cpu"})
    agent.initialize()
    sensor_names = agent.get_sensor_config().get_sensors_at_iteration(3)
    trajectory = agent.compute_trajectory(create_agent_input(navsim, synthetic, seed, sensor_names))
    assert isinstance(trajectory, navsim.Trajectory)
    assert_allclose(trajectory.poses, case["trajectory"], atol=5e-4)
    for missing_name in ("cam_l0", "lidar_pc"):
        with pytest.raises(GoalflowError, match=f"{missing_name} of the last frame"):
            agent.compute_trajectory(create_agent_input(navsim, synthetic, seed, set(sensor_names) - {missing_name}))


def test_agent_rejects_compact_model_and_other_sampling(navsim):
    with pytest.raises(GoalflowError, match="requires the 'released' model"):
        goalflow_ros.navsim.GoalFlowAgent("compact").initialize()
    with pytest.raises(GoalflowError, match="trajectory_sampling is"):
        goalflow_ros.navsim.GoalFlowAgent("model", trajectory_sampling=navsim.sampling)
