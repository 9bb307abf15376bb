"""Compatibility with stored models: the names that files use, and the upgrade from format version 1."""

from typing import TYPE_CHECKING, Final, TypeVar

from goalflow_ros.model.backend import Tensors

if TYPE_CHECKING:
    from torch import nn

Weight = TypeVar("Weight")  # a tensor or an array

# Name in the code -> name in files. The stored names are part of the format and must never change.
# `options` holds the keys of that field of card.json. Every other entry is a class in `goalflow_ros.model`, whose
# attribute names make up the keys of weights.safetensors and of training checkpoints.
STORED_NAMES: Final = {
    "options": {"has_lane_network": "finds_lanes"},
    "compact.network.CompactNetwork": {"imitation_head": "peaks"},
    "compact.encoder.SceneEncoder": {
        "fine_encoder": "near",
        "coarse_encoder": "wide",
        "raster_head": "overview",
        "fine_drivable_head": "fits_near",
        "coarse_drivable_head": "fits_wide",
        "camera_encoder": "camera",
        "navigation_encoder": "guidance",
        "clearance_encoder": "sides",
        "scene_projection": "mix",
        "object_condition": "object_setting",
        "object_encoder": "objects",
        "object_projection": "object_mix",
        "offset_head": "line",
    },
    "compact.encoder.LateralOffsetHead": {
        "input_convolution": "room",
        "status_projection": "setting",
        "scene_projection": "summary",
    },
    "lanes.network.LaneNetwork": {
        "fine_encoder": "near",
        "goal_encoder": "aim",
        "coarse_encoder": "wide",
        "global_projection": "summary",
        "local_projection": "close_up",
        "side_head": "side",
        "decoder": "lane",
    },
    "released.network.ReleasedNetwork": {"scene_decoder": "scene_reader"},
    "released.backbone.AggregationBlock": {"convolutions": "chain", "aggregation": "mix"},
    "released.decoders.DecoderLayer": {"self_attention": "own", "cross_attention": "cross"},
    "released.decoders.SceneDecoder": {
        "channel_reduction": "narrow",
        "convolution_16": "at_16",
        "convolution_64": "at_64",
        "semantic_convolution": "refine",
        "semantic_classifier": "classify",
    },
    "released.denoiser.DenoiserLayer": {"query_rotation": "turn_query", "key_rotation": "turn_key"},
    "released.denoiser.Denoiser": {
        "token_weight": "from_token",
        "time_projection": "from_time",
        "pose_bias": "empty_row",
        "pose_weights": "from_row",
    },
}

# Architecture -> prefixes of the stored keys that version 1 lacks. Their initial values do not change any output.
ADDED_IN_VERSION_2: Final = {"compact": ("encoder.line.",)}


def export_state_dict(module: "nn.Module") -> Tensors:
    """Return `module.state_dict()` under the stored keys."""
    return {find_stored_key(module, key): tensor for key, tensor in module.state_dict().items()}


def import_state_dict(module: "nn.Module", stored_tensors: Tensors, assign: bool = False) -> None:
    """Load `stored_tensors`, which has every key of `export_state_dict(module)`, into `module`."""
    tensors = {
        key: stored_tensors[find_stored_key(module, key)].to(tensor.dtype)
        for key, tensor in module.state_dict().items()
    }
    module.load_state_dict(tensors, assign=assign)


def upgrade_weights(
    stored_tensors: dict[str, Weight], initial_tensors: dict[str, Weight], architecture: str, version: int
) -> dict[str, Weight]:
    """Return `stored_tensors` of format `version`, with the entries of `initial_tensors` that were added since."""
    prefixes = ADDED_IN_VERSION_2.get(architecture, ()) if version == 1 else ()
    return {key: tensor for key, tensor in initial_tensors.items() if key.startswith(prefixes)} | stored_tensors


def find_stored_key(module: "nn.Module", key: str) -> str:
    """Return the key that files use for `key` of `module.state_dict()`."""
    name, _, remainder = key.partition(".")
    class_paths = (f"{cls.__module__}.{cls.__name__}" for cls in type(module).__mro__)
    tables = (STORED_NAMES.get(path.removeprefix("goalflow_ros.model."), {}) for path in class_paths)
    stored_name = next((table[name] for table in tables if name in table), name)
    return f"{stored_name}.{find_stored_key(getattr(module, name), remainder)}" if remainder else stored_name
