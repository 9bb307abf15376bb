"""Loading and saving of a model directory: weights, goal vocabulary and model card."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import compute_sha256
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Backend, Tensors
from goalflow_ros.model.card import CARD_FILE, ModelCard, read_card, write_card
from goalflow_ros.model.device import select_device
from goalflow_ros.model.file_checks import check_tensors, format_names, translate_read_errors
from goalflow_ros.model.files import VOCABULARY_FILE, WEIGHTS_FILE, find_model_directory, read_goal_poses, verify_hashes
from goalflow_ros.model.inference import TorchBackend
from goalflow_ros.model.migrations import export_state_dict, import_state_dict, upgrade_weights
from goalflow_ros.model.network import Network
from goalflow_ros.model.onnx_backend import OnnxBackend

# The card's `architecture` -> its subclass of `Network`. One entry here registers an architecture.
ARCHITECTURES: Final = {
    "compact": "goalflow_ros.model.compact.network:CompactNetwork",
    "released": "goalflow_ros.model.released.network:ReleasedNetwork",
}


@dataclass(frozen=True)
class Model:
    network: Network
    card: ModelCard
    directory: Path

    def create_backend(self, settings: ModelSettings) -> Backend:
        """Return the ONNX Runtime backend for an exported model, and the torch backend for any other."""
        if not self.card.onnx_files:
            return TorchBackend(select_device(settings.device))
        return OnnxBackend({self.directory / name: self.card.sha256[name] for name in self.card.onnx_files}, settings)


def load_model(name_or_path: str | Path, allow_exported: bool = False) -> Model:
    """Return the model with every weight loaded, on the CPU, or raise an error that names the invalid file.

    The network of an exported model has no weights, so it must only run through `Model.create_backend`.
    """
    directory = find_model_directory(name_or_path)
    card = read_card(directory)
    network = _create_network(directory, card)
    if not card.onnx_files:
        _load_weights(directory, card, network)
    elif allow_exported:
        verify_hashes(directory, card, [*card.onnx_files, VOCABULARY_FILE])
    else:
        raise GoalflowError(f"{directory} is an exported model, which has no {WEIGHTS_FILE}; use the original model")
    return Model(network.eval(), card, directory)


def save_model(directory: Path, network: Network, card: ModelCard) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    weights_path = directory / WEIGHTS_FILE
    try:
        save_file({key: tensor.cpu().contiguous() for key, tensor in export_state_dict(network).items()}, weights_path)
    except SafetensorError as error:
        raise GoalflowError(f"cannot write {weights_path}: {error}") from error
    save_vocabulary_and_card(directory, network.vocabulary, card, [WEIGHTS_FILE])
    weights_path.chmod((directory / CARD_FILE).stat().st_mode)  # safetensors creates its files with mode 0600


def save_vocabulary_and_card(directory: Path, vocabulary: Tensor, card: ModelCard, file_names: list[str]) -> ModelCard:
    """Write `vocabulary` (K, 3), then `card` with the hashes of it and of `file_names`. Return the written card."""
    np.save(directory / VOCABULARY_FILE, vocabulary.float().cpu().numpy())
    hashes = {name: compute_sha256(directory / name) for name in (*file_names, VOCABULARY_FILE)}
    card = card.model_copy(update={"sha256": hashes})
    write_card(directory, card)
    return card


def read_vocabulary(path: Path) -> Tensor:
    """Return the float32 goal poses (K, 3) of a `.npy` file."""
    return torch.from_numpy(read_goal_poses(path))


def _create_network(directory: Path, card: ModelCard) -> Network:
    if card.architecture not in ARCHITECTURES:
        raise GoalflowError(
            f"{directory / CARD_FILE} is not a valid card: "
            f"architecture is {card.architecture!r}; it must be one of {format_names(ARCHITECTURES)}"
        )
    vocabulary = read_vocabulary(directory / VOCABULARY_FILE)
    network_class = pkgutil.resolve_name(ARCHITECTURES[card.architecture])
    with translate_read_errors(directory / CARD_FILE):
        return network_class(vocabulary, **card.options)


def _load_weights(directory: Path, card: ModelCard, network: Network) -> None:
    path, expected = directory / WEIGHTS_FILE, export_state_dict(network)
    weights = upgrade_weights(_read_tensors(path), expected, card.architecture, card.version)
    check_tensors(weights, {key: tensor.shape for key, tensor in expected.items()}, path)
    if unknown_keys := weights.keys() - expected.keys():
        raise GoalflowError(f"{path} has keys that a {card.architecture} model does not: {format_names(unknown_keys)}")
    verify_hashes(directory, card, [WEIGHTS_FILE, VOCABULARY_FILE])
    import_state_dict(network, weights, assign=True)


def _read_tensors(path: Path) -> Tensors:
    """Return copies that do not depend on the file. One memory map for all tensors would double the resident size."""

    def read_tensor(key: str) -> Tensor:
        with safe_open(path, "pt") as file:
            return file.get_tensor(key).clone()

    with translate_read_errors(path), safe_open(path, "pt") as file:
        return {key: read_tensor(key) for key in file.keys()}  # noqa: SIM118
