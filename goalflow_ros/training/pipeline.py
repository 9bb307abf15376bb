"""One training round: generate the missing samples, fit the network, and write the model directory."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
import torch
from torch import distributed
from torch.utils.tensorboard import SummaryWriter

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import OutputDirectory
from goalflow_ros.config import Settings
from goalflow_ros.model.camera_rig import summarize_rig
from goalflow_ros.model.card import CARD_FILE, ModelCard
from goalflow_ros.model.compact.network import CompactNetwork
from goalflow_ros.model.device import select_device
from goalflow_ros.model.files import MODEL_FILES
from goalflow_ros.model.folder import load_model, save_model
from goalflow_ros.model.lanes.network import LaneNetwork
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.training import trainer
from goalflow_ros.training.config import TrainingConfig
from goalflow_ros.training.data.bag_labeling import get_bag_samples_path, load_bag_rig
from goalflow_ros.training.data.cache import ProgressReporter, prepare_dataset
from goalflow_ros.training.data.dataset import PlanningDataset
from goalflow_ros.training.data.lane_dataset import LaneDataset
from goalflow_ros.training.lane_losses import LaneLosses
from goalflow_ros.training.losses import PlanningLosses
from goalflow_ros.training.process_group import get_rank

# The imitation score is sharply peaked, and the released `theta` and `ep_point_weight` would dominate it.
MODEL_SETTINGS: Final = {"theta": 0.3, "ep_point_weight": 0.0, "topk": 4, "infer_steps": 2}
CARD_NOTES: Final = {
    "data": "Generated towns and highways of the project's simulator, labeled by its expert from the true state.",
    "method": "Imitation, drivable-area and flow-matching losses. In every round after the first, the previous model "
    "drives the new episodes (DAgger). Samples are augmented with synthetic agents. Bags are labeled by their own "
    "odometry. The lane network is trained separately, on bird's-eye views along generated routes.",
    "limits": "The only real sensor data in its training are the bags of its rounds. It has no traffic light or sign "
    "input, never reverses, and changes lanes only to follow its route or reach its destination.",
}
CHECKPOINT_FILE: Final = "checkpoint.pt"
LOSS_AVERAGING_STEPS: Final = 200  # the card reports the mean losses of the last steps
LOG_INTERVAL_STEPS: Final = 20
BARRIER_TIMEOUT: Final = timedelta(days=2)  # the other ranks wait while rank 0 generates the samples


class TrainingSetup(NamedTuple):
    network: CompactNetwork  # saved after training
    loss_module: torch.nn.Module  # contains the part of `network` that is trained
    dataset: trainer.BatchSampler


def train_model(config: TrainingConfig, settings: Settings, report_progress: ProgressReporter) -> dict[str, Any] | None:
    """Return the summary of this round that is added to the card. Under torchrun, only rank 0 writes and returns it."""
    if (config.output_directory / CARD_FILE).exists():
        raise GoalflowError(f"{config.output_directory} already contains a model; pass another --out")
    output = OutputDirectory(config.output_directory, "train", MODEL_FILES)
    output.check_replaceable()
    initial_network, initial_card = _load_initial_model(config)

    with _join_process_group(select_device(settings.device)) as device:
        sample_paths = prepare_dataset(config, settings, report_progress)
        torch.manual_seed(0)
        if config.train_lanes and initial_network is not None:
            setup = _set_up_lane_training(sample_paths, initial_network)
        else:
            setup = _set_up_planning_training(sample_paths, initial_network, device)
        setup.loss_module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        mean_losses = _run_training(setup, config, report_progress)
        if get_rank() != 0:
            return None
        batch_size = trainer.BATCH_SIZE * (distributed.get_world_size() if distributed.is_initialized() else 1)

    summary = {
        "part": "lanes" if config.train_lanes else "driver",
        "episodes": config.episode_count,
        "bags": len(config.bags),
        "samples": len(setup.dataset),
        "steps": config.step_count,
        "batch": batch_size,
        "losses": mean_losses,
    }
    if initial_network is not None and not config.train_lanes:
        setup.network.lanes = initial_network.lanes
    with output.stage_result() as staging_directory:
        card = _create_card(config, settings, initial_card, setup.network, summary)
        save_model(staging_directory, setup.network, card)
    (config.output_directory / CHECKPOINT_FILE).unlink(missing_ok=True)
    return summary


def _load_initial_model(config: TrainingConfig) -> tuple[CompactNetwork | None, ModelCard | None]:
    if config.train_lanes and (config.initial_model is None or config.bags):
        raise GoalflowError("--lanes needs a model in --start, and cannot be combined with --bags")
    if config.initial_model is None:
        return None, None
    model = load_model(config.initial_model)
    if not isinstance(model.network, CompactNetwork):
        raise GoalflowError(
            f"{config.initial_model} is a {model.card.architecture} model; only compact models can be trained"
        )
    return model.network, model.card


def _set_up_planning_training(
    sample_paths: list[Path], initial_network: CompactNetwork | None, device: torch.device
) -> TrainingSetup:
    """Train everything except the lane network."""
    dataset = PlanningDataset(sample_paths)
    network = CompactNetwork(trainer.cluster_goals(dataset, initial_network.vocabulary if initial_network else None))
    if initial_network is not None:  # no weight depends on a particular goal, so the vocabulary may change
        initial_weights = initial_network.state_dict()
        network.load_state_dict({key: initial_weights[key] for key in network.state_dict()})
    return TrainingSetup(network, PlanningLosses(network.to(device)), dataset)


def _set_up_lane_training(sample_paths: list[Path], network: CompactNetwork) -> TrainingSetup:
    network.lanes = network.lanes or LaneNetwork()
    return TrainingSetup(network, LaneLosses(network.lanes), LaneDataset(sample_paths))


def _run_training(setup: TrainingSetup, config: TrainingConfig, report_progress: ProgressReporter) -> dict[str, float]:
    """Fit the network, log to TensorBoard on rank 0, and return the mean losses of the last steps."""
    directory, is_main_process = config.output_directory, get_rank() == 0
    directory.mkdir(parents=True, exist_ok=True)
    steps = trainer.fit_network(
        setup.loss_module, setup.dataset, config.step_count, directory / CHECKPOINT_FILE, config.learning_rate
    )
    recent_losses = deque[dict[str, float]](maxlen=LOSS_AVERAGING_STEPS)
    with SummaryWriter(directory / "logs") if is_main_process else nullcontext() as writer:
        for step, losses in report_progress(steps, "Training", config.step_count) if is_main_process else steps:
            recent_losses.append(losses)
            if writer is not None and step % LOG_INTERVAL_STEPS == 0:
                for name, loss in losses.items():
                    writer.add_scalar(f"loss/{name}", loss, step)
    names = recent_losses[0] if recent_losses else ()
    return {name: round(float(np.mean([losses[name] for losses in recent_losses])), 4) for name in names}


def _create_card(
    config: TrainingConfig,
    settings: Settings,
    initial_card: ModelCard | None,
    network: CompactNetwork,
    summary: dict[str, Any],
) -> ModelCard:
    if initial_card is not None and config.train_lanes:
        rig, model_settings = initial_card.rig, initial_card.settings
    elif config.bags:
        samples_path = get_bag_samples_path(config.data_directory, config.bags[0], config.topic_mappings, settings)
        rig, model_settings = load_bag_rig(samples_path), MODEL_SETTINGS
    else:
        rig, model_settings = summarize_rig(create_standard_rig().cameras), MODEL_SETTINGS
    previous_rounds = [] if initial_card is None else initial_card.training.get("rounds", [])
    return ModelCard(
        architecture="compact",
        options={"has_lane_network": network.lanes is not None},
        settings=model_settings,
        rig=rig,
        training=CARD_NOTES | {"rounds": [*previous_rounds, summary]},
    )


@contextmanager
def _join_process_group(device: torch.device) -> Iterator[torch.device]:
    """Yield the device of this process. Under torchrun, initialize the process group first."""
    if not distributed.is_torchelastic_launched():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group(timeout=BARRIER_TIMEOUT)
    try:
        yield device
    finally:
        distributed.destroy_process_group()
