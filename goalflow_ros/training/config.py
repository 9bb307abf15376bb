"""The options of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final

LEARNING_RATE: Final = 2e-3


@dataclass(frozen=True)
class TrainingConfig:
    output_directory: Path
    data_directory: Path
    episode_count: int
    step_count: int
    initial_model: str | None = None  # provides the initial weights, and drives the new episodes
    bags: tuple[Path, ...] = ()
    learning_rate: float = LEARNING_RATE
    topic_mappings: tuple[str, ...] = ()  # INPUT:=TOPIC, for every bag
    worker_count: int = 1
    ray_address: str | None = None
    train_lanes: bool = False  # train only the lane network of `initial_model`
