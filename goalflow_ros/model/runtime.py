"""Selection of the backend that runs a model."""

from dataclasses import dataclass

from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Backend
from goalflow_ros.model.card import ModelCard, read_card
from goalflow_ros.model.compact.backend import load_compact_graphs
from goalflow_ros.model.files import find_model_directory
from goalflow_ros.model.frontend import Frontend


@dataclass(frozen=True)
class ModelRuntime:
    card: ModelCard
    frontend: Frontend
    backend: Backend


def load_runtime(settings: ModelSettings) -> ModelRuntime:
    """Load `settings.model` for inference. torch is imported only if the compact model's graphs cannot run it."""
    directory = find_model_directory(settings.model)
    card = read_card(directory)
    settings = card.apply_settings(settings)
    if (graphs := load_compact_graphs(directory, card, settings)) is not None:
        return ModelRuntime(card, *graphs)
    from goalflow_ros.model.folder import load_model

    model = load_model(directory, allow_exported=True)
    return ModelRuntime(card, model.network, model.create_backend(settings))
