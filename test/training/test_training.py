"""Sample generation, the optimization loop and whole training rounds. The tests share one generated episode."""

import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.bag_recorder import record_expert_episode
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.model.bev_grid import CELL_SIZE_M, COLUMN_COUNT, LATERAL_RANGE_M, REAR_RANGE_M, ROW_COUNT
from goalflow_ros.model.compact.network import CompactNetwork
from goalflow_ros.model.flow_inputs import create_initial_state, create_time_grid, sample_noise
from goalflow_ros.model.flow_matching import (
    decode_poses,
    integrate_flow,
)
from goalflow_ros.model.folder import load_model
from goalflow_ros.simulation.generated_scenario import FIRST_TRAINING_SEED, GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig, sample_random_rig
from goalflow_ros.training import trainer
from goalflow_ros.training.data.cache import TrainingConfig, _check_cached_settings, prepare_dataset
from goalflow_ros.training.data.dagger import SYNTHETIC_SAMPLE_COUNT, collect_episode
from goalflow_ros.training.data.dataset import PlanningDataset
from goalflow_ros.training.data.lane_dataset import LaneDataset
from goalflow_ros.training.losses import PlanningLosses
from goalflow_ros.training.pipeline import train_model


def ignore_progress(items, description, total):
    return items


def prepare_samples(config, **settings):
    return prepare_dataset(config, Settings(**settings), ignore_progress)


def run_round(config):
    return train_model(config, Settings(), ignore_progress)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("episodes")
    prepare_samples(TrainingConfig(directory, directory, episode_count=1, step_count=1))
    return directory


@pytest.fixture(scope="module")
def dataset(data_directory):
    return PlanningDataset(sorted(data_directory.glob("*.npz")))


@pytest.fixture(scope="module")
def create_loss_module(dataset):
    """A function that returns the losses of a new network, always with the same initial weights."""
    vocabulary = trainer.cluster_goals(dataset)

    def create_module():
        torch.manual_seed(0)
        return PlanningLosses(CompactNetwork(vocabulary))

    return create_module


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(trainer, "BATCH_SIZE", 8)


def test_mirrored_labels_stay_on_road(dataset):
    batch = dataset.sample_batch(200, np.random.default_rng(0))
    cells = (batch["future"][:, :7, :2].numpy() + np.array([REAR_RANGE_M, LATERAL_RANGE_M])) // CELL_SIZE_M
    rows, columns = np.clip(cells.astype(int), 0, [ROW_COUNT - 1, COLUMN_COUNT - 1]).T
    assert batch["road"].numpy()[np.arange(200), rows, columns].mean() > 0.99
    assert (batch["future"][:, 0].abs() < 0.05).all()


def test_synthetic_agents_never_increase_expert_progress(dataset):
    distances = np.hypot(*dataset.arrays["future"][:, 8, :2].T).reshape(-1, 1 + SYNTHETIC_SAMPLE_COUNT)
    reductions = distances[:, :1] - distances[:, 1:]
    assert reductions.min() > -0.5
    assert 0.05 < (reductions > 2).mean() < 0.6


def test_dataset_rejects_samples_without_offset_labels(tmp_path):
    np.savez(tmp_path / "episode.npz", raster=np.zeros(1))
    with pytest.raises(GoalflowError, match="earlier version"):
        PlanningDataset([tmp_path / "episode.npz"])


def test_blocked_lidar_ends_episode_and_keeps_earlier_samples(tmp_path, monkeypatch):
    render_frame = GeneratedEnvironment.render_frame

    def render_blocked_frame(environment, with_cameras):
        frame = render_frame(environment, with_cameras)
        return frame if environment.time < 2 else replace(frame, points=frame.points[frame.points[:, 0] < 0])

    monkeypatch.setattr(GeneratedEnvironment, "render_frame", render_blocked_frame)
    collect_episode(FIRST_TRAINING_SEED, tmp_path, Settings(), None)
    assert len(PlanningDataset(list(tmp_path.iterdir()))) == 3 * (1 + SYNTHETIC_SAMPLE_COUNT)


def test_cache_of_released_version_is_accepted(tmp_path):
    cached = Settings().model_dump(include={"vehicle", "speed_limit"}) | {"world": {"min_height": 0.12, "memory": 30.0}}
    (tmp_path / "settings.json").write_text(json.dumps(cached))
    _check_cached_settings(tmp_path, Settings())
    with pytest.raises(GoalflowError, match=r"world\.min_height=0\.12, but the current value is 0\.2"):
        _check_cached_settings(tmp_path, Settings(world={"min_height": 0.2}))


def test_cache_of_other_vehicle_is_rejected(data_directory):
    with pytest.raises(GoalflowError, match=r"generated with vehicle\.\w+=.*, but the current value is"):
        prepare_samples(TrainingConfig(data_directory, data_directory, 1, 1), vehicle={"width": 1.8})


def test_ray_generates_identical_samples(dataset, ray_address, tmp_path):
    actual = PlanningDataset(prepare_samples(TrainingConfig(tmp_path, tmp_path, 1, 1, ray_address=ray_address)))
    for key, expected in dataset.arrays.items():
        assert np.array_equal(actual.arrays[key], expected), key


def test_fit_network_reduces_every_loss(dataset, create_loss_module, tmp_path):
    steps = trainer.fit_network(create_loss_module(), dataset, 160, tmp_path / "checkpoint.pt")
    history = [losses for _, losses in steps]
    for name in ("imitation", "drivable", "flow"):
        values = [losses[name] for losses in history]
        assert np.mean(values[-20:]) < 0.8 * np.mean(values[:20]), name


def test_resumed_run_gives_same_weights(dataset, create_loss_module, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 3)
    expected, resumed = create_loss_module(), create_loss_module()
    steps = trainer.fit_network(expected, dataset, 6, tmp_path / "checkpoint.pt")
    list(itertools.islice(steps, 4))
    checkpoint_path = shutil.copyfile(tmp_path / "checkpoint.pt", tmp_path / "interrupted.pt")
    list(steps)

    assert "_network.encoder.line.room.weight" in torch.load(checkpoint_path)["network"]  # a stored key
    assert len(list(trainer.fit_network(resumed, dataset, 6, checkpoint_path))) == 3
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict())
    with pytest.raises(GoalflowError, match="from a run with 6 steps, but this run has 7"):
        next(trainer.fit_network(resumed, dataset, 7, checkpoint_path))


@pytest.mark.parametrize("content", [b"user data", {"state_dict": {}}])
def test_unrelated_checkpoint_is_rejected_and_kept(dataset, create_loss_module, tmp_path, content):
    path = tmp_path / "checkpoint.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    original_bytes = path.read_bytes()
    with pytest.raises(GoalflowError, match="not a checkpoint of `goalflow train`"):
        next(trainer.fit_network(create_loss_module(), dataset, 1, path))
    assert path.read_bytes() == original_bytes


def test_two_rounds_write_model_and_logs(data_directory, tmp_path):
    run_round(TrainingConfig(tmp_path / "first", data_directory, 1, 2))
    run_round(TrainingConfig(tmp_path / "second", data_directory, 2, 2, str(tmp_path / "first")))
    assert [entry["episodes"] for entry in load_model(tmp_path / "second").card.training["rounds"]] == [1, 2]
    assert EventAccumulator(str(tmp_path / "second" / "logs")).Reload().Scalars("loss/flow")[0].value > 0
    with pytest.raises(GoalflowError, match="already contains a model"):
        run_round(TrainingConfig(tmp_path / "second", data_directory, 1, 2))


def test_torchrun_trains_in_two_processes(data_directory, tmp_path):
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29517"
    arguments = f"{torchrun} -m goalflow_ros.cli train --episodes 1 --steps 2 --json".split()
    command = [sys.executable, *arguments, "--data", data_directory, "--out", tmp_path / "model"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 1), result.stderr
    assert load_model(tmp_path / "model").card.training["rounds"][0]["batch"] == 128


def test_fine_tuning_labels_bag_by_odometry(tmp_path):
    rig = sample_random_rig(np.random.default_rng(1))
    with GeneratedEnvironment(2003, Settings(), rig) as environment:
        states = [environment.state for _ in record_expert_episode(environment, tmp_path / "bag", 7.0, False, True)]
    config = TrainingConfig(tmp_path / "tuned", tmp_path / "data", 0, 3, "compact", (tmp_path / "bag",), 1e-5)
    labels = PlanningDataset(prepare_samples(config)).arrays["future"]
    assert len(labels) == 3  # at 0.4, 0.8 and 1.2 s
    assert np.allclose(labels[0, :, :2], to_local_frame(np.array(states[3:59:5]), states[3])[:, :2], atol=0.1)

    assert run_round(config)["bags"] == 1
    initial, tuned = load_model("compact"), load_model(config.output_directory)
    assert tuned.card.rig.cameras["front"].position == pytest.approx(rig.cameras["front"].mount[:3, 3], abs=0.01)
    weight_changes = tuned.network.imitation_head[0].weight - initial.network.imitation_head[0].weight
    assert 0 < weight_changes.abs().max() < 1e-3


def test_short_bag_is_rejected(tmp_path):
    with GeneratedEnvironment(2003, Settings(), create_standard_rig()) as environment:
        list(record_expert_episode(environment, tmp_path / "bag", 1.0, False, True))
    with pytest.raises(GoalflowError, match=r"has no 5\.5 s of \w+ forward driving"):
        prepare_samples(TrainingConfig(tmp_path, tmp_path, 0, 1, bags=(tmp_path / "bag",)))


def test_lane_network_trains_separately_and_is_kept_by_later_rounds(data_directory, tmp_path):
    run_round(TrainingConfig(tmp_path / "lanes", tmp_path / "lane_data", 1, 3, "compact", train_lanes=True))
    run_round(TrainingConfig(tmp_path / "planning", data_directory, 1, 2, str(tmp_path / "lanes")))
    shipped, after_lanes, after_planning = (
        load_model(name).network for name in ("compact", tmp_path / "lanes", tmp_path / "planning")
    )
    assert not torch.equal(after_lanes.lanes.output.weight, shipped.lanes.output.weight)
    torch.testing.assert_close(after_lanes.encoder.state_dict(), shipped.encoder.state_dict())
    torch.testing.assert_close(after_planning.lanes.state_dict(), after_lanes.lanes.state_dict())

    # The shipped network's predictions agree with the labels in both the mirrored and the unmirrored half.
    batch = LaneDataset(list((tmp_path / "lane_data").glob("*.npz"))).sample_batch(64, np.random.default_rng(0))
    points = shipped.lanes(batch["patches"], batch["goal_features"], batch["side_prior"]).points
    assert (points - batch["points"])[:, 0, 1].abs().view(2, -1).median(dim=1).values.max() < 0.25


@torch.no_grad()
def test_shipped_flow_follows_any_goal_and_shadow_ignores_it(dataset):
    network = load_model("compact").network
    batch = dataset.sample_batch(16, np.random.default_rng(1))
    initial_state = create_initial_state(torch.from_numpy(sample_noise(1, 3, 0)), 0.1).expand(3, -1, -1, -1)

    def compute_goal_error(context, goal):
        goals, guided = torch.stack([goal, goal, goal + 9]), torch.tensor([True, False, False])
        final_state = integrate_flow(
            lambda state, time: network.velocity(state, time, context, goals, guided),
            initial_state,
            torch.from_numpy(create_time_grid(2, 3)),
        )
        main_endpoint, shadow_endpoint, other_shadow_endpoint = decode_poses(final_state)[:, 0, 8, :2]
        torch.testing.assert_close(shadow_endpoint, other_shadow_endpoint)
        return (main_endpoint - goal).norm()

    contexts = network.encode_batch(batch, network.vocabulary).context
    assert np.median(list(map(compute_goal_error, contexts, batch["other"][:, 8, :2]))) < 0.7
