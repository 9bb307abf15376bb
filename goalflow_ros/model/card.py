"""The model card, `card.json`: a model's architecture, default settings, training rig and file hashes."""

from pathlib import Path
from typing import Annotated, Any, Final, Literal, TypeVar

from pydantic import BaseModel, StringConstraints, field_serializer, field_validator

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.camera_rig import RigSummary
from goalflow_ros.model.file_checks import format_names, translate_read_errors
from goalflow_ros.model.migrations import STORED_NAMES

CARD_FILE: Final = "card.json"
USER_ONLY_SETTINGS: Final = {"model", "device", "preset", "execution_provider"}
CARD_SETTINGS: Final = ModelSettings.model_fields.keys() - USER_ONLY_SETTINGS
EXPORTED_SETTINGS: Final = {"topk", "anchor_size", "infer_steps", "precision"}  # constants of the ONNX graphs

AnySettings = TypeVar("AnySettings", bound=ModelSettings)
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.]*$")]


class ModelCard(BaseModel, frozen=True, extra="forbid"):
    """The field names are the keys of `card.json`."""

    version: Literal[1, 2] = 2  # of the directory format
    architecture: str  # a key of `folder.ARCHITECTURES`
    options: dict[str, Any] = {}  # keyword arguments of the network's constructor
    settings: dict[str, Any] = {}  # override the defaults
    presets: dict[str, dict[str, Any]] = {}  # override `settings`; selected by the setting `preset`
    rig: RigSummary  # the cameras of the training data
    training: dict[str, Any] = {}  # free-form metadata
    sha256: dict[FileName, str] = {}  # of every other file of the model

    @property
    def onnx_files(self) -> list[str]:
        """The file names of an exported model's graphs, which replace its weights. Empty for any other model."""
        return [name for name in self.sha256 if name.endswith(".onnx")]

    def apply_settings(self, settings: AnySettings) -> AnySettings:
        """Return `settings` with the values of the card and its selected preset for every field that is unset."""
        presets: dict[str, dict[str, Any]] = {"default": {}, **self.presets}
        if settings.preset not in presets:
            raise GoalflowError(f"the model has no preset {settings.preset!r}, only {format_names(presets)}")
        card_values = self.settings | presets[settings.preset]
        user_values = settings.model_dump(include=settings.model_fields_set & ModelSettings.model_fields.keys())
        if self.onnx_files:
            for key in sorted(EXPORTED_SETTINGS & card_values.keys()):
                if user_values.pop(key, card_values[key]) not in (card_values[key], "auto"):
                    raise GoalflowError(
                        f"{key} is {getattr(settings, key)}, but the model was exported with {key}={card_values[key]}; "
                        "remove the setting or run `goalflow export` with it"
                    )
        return settings.model_copy(update={key: card_values[key] for key in card_values.keys() - user_values.keys()})

    @field_validator("options")
    @classmethod
    def _parse_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        names = {stored_name: name for name, stored_name in STORED_NAMES["options"].items()}
        return {names.get(key, key): value for key, value in options.items()}

    @field_serializer("options")
    def _serialize_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return {STORED_NAMES["options"].get(key, key): value for key, value in options.items()}

    @field_validator("settings")
    @classmethod
    def _check_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        if reserved_keys := USER_ONLY_SETTINGS & values.keys():
            raise ValueError(f"a card cannot set {format_names(reserved_keys)}")
        return ModelSettings(**values).model_dump(exclude_unset=True)

    @field_validator("presets")
    @classmethod
    def _check_presets(cls, presets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {name: cls._check_settings(values) for name, values in presets.items()}


def read_card(directory: Path) -> ModelCard:
    with translate_read_errors(path := directory / CARD_FILE):
        return ModelCard.model_validate_json(path.read_bytes())


def write_card(directory: Path, card: ModelCard) -> None:
    (directory / CARD_FILE).write_text(card.model_dump_json(indent=2) + "\n")
