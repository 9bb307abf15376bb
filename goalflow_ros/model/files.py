"""The files of a model directory. This module does not import torch."""

from pathlib import Path
from typing import Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import compute_sha256
from goalflow_ros.common.state import Floats
from goalflow_ros.model.card import CARD_FILE, ModelCard
from goalflow_ros.model.file_checks import is_finite, translate_read_errors

WEIGHTS_FILE: Final = "weights.safetensors"
VOCABULARY_FILE: Final = "vocabulary.npy"
MODEL_FILES: Final = (CARD_FILE, WEIGHTS_FILE, VOCABULARY_FILE)
SHIPPED_MODEL_DIRECTORY: Final = Path(__file__).parent.parent / "models" / "compact"
MAX_GOAL_COUNT: Final = 65536


def find_model_directory(name_or_path: str | Path) -> Path:
    """Return the existing directory that the setting `model` names."""
    directory = SHIPPED_MODEL_DIRECTORY if name_or_path == "compact" else Path(name_or_path).expanduser()
    if not directory.is_dir():
        raise GoalflowError(
            f"there is no model directory {directory}; `goalflow import-weights` and `goalflow train` create one"
        )
    return directory


def read_goal_poses(path: Path) -> Floats:
    """Return the float32 goal poses (K, 3) of a `.npy` file."""
    with translate_read_errors(path):
        poses = np.lib.format.open_memmap(path, mode="r")
    if poses.dtype.kind != "f" or poses.shape[1:] != (3,) or not 0 < len(poses) <= MAX_GOAL_COUNT:
        raise GoalflowError(
            f"{path} contains {poses.dtype} {poses.shape}; "
            f"a goal vocabulary is a float array (K, 3) with 1 <= K <= {MAX_GOAL_COUNT}"
        )
    vocabulary = np.array(poses, dtype=np.float32, order="C")
    if not is_finite(vocabulary):
        raise GoalflowError(f"{path} contains NaN or infinity")
    return vocabulary


def verify_hashes(directory: Path, card: ModelCard, file_names: list[str]) -> None:
    for name in file_names:
        with translate_read_errors(path := directory / name):
            if compute_sha256(path) != card.sha256.get(name):
                raise GoalflowError(f"{path} is damaged or another model's: its SHA-256 is not the one in {CARD_FILE}")
