"""Conversion of the authors' two Lightning checkpoints and their goal vocabulary to a model directory."""

import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import torch

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import OutputDirectory, compute_sha256
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Tensors
from goalflow_ros.model.camera_rig import summarize_rig
from goalflow_ros.model.card import CARD_FILE, CARD_SETTINGS, ModelCard, read_card
from goalflow_ros.model.file_checks import check_tensors, format_names, is_finite
from goalflow_ros.model.files import MODEL_FILES
from goalflow_ros.model.folder import read_vocabulary, save_model
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.model.released.checkpoint_reader import CheckpointReader
from goalflow_ros.model.released.network import ReleasedNetwork, SharedPart

KEY_PREFIX: Final = "agent._goalflow_model."
GOAL_COUNT: Final = 8192
IDENTIFYING_KEYS: Final = {"traj": "trajectory_encoder.weight", "navi": "_im_mlp.0.weight"}  # unique to each role
UNUSED_KEY_PATTERN: Final = re.compile(  # tensors of the authors' models on which no output of this package depends
    r"num_batches_tracked$|\.fpn_(lateral|output)[234]\.|^voc_mlp\.|^_query_embedding\.|^_bev_semantic_head\."
    r"|^_backbone\.(c5_conv|up_conv[45])\."
)
RELEASED_SETTINGS: Final = {
    "theta": 4.5,
    "ep_point_weight": 0.5,
    "topk": 15,
    "anchor_size": 384,
    "infer_steps": 5,
    "alpha": 3.0,
    "test_scale": 0.1,
    "use_nearest": True,
    "ep_score_weight": 0.2,
    "fusion": "threshold",
    "cond_threshold": 1.0,
}
PRESETS: Final = {"realtime": {"anchor_size": 128, "infer_steps": 1}}


@dataclass(frozen=True)
class CheckpointPair:
    """Two validated checkpoints. The dictionaries are keyed by role: `traj` or `navi`."""

    tensors: dict[str, Tensors]
    unknown_keys: dict[str, list[str]]  # ignored by the import
    shared: SharedPart


def import_weights(
    traj_path: Path,
    navi_path: Path,
    vocabulary_path: Path,
    output_directory: Path,
    settings: ModelSettings,
    report_progress: Callable[[str], None],
) -> CheckpointPair:
    """Validate all inputs, then write the model directory. The explicitly set `settings` become the card's."""
    report_progress("Checking the files")
    input_paths = [traj_path, navi_path, vocabulary_path]
    output = OutputDirectory(output_directory, "import-weights", MODEL_FILES, input_paths, _find_legacy_import)
    output.check_replaceable()
    vocabulary = read_vocabulary(vocabulary_path)
    if len(vocabulary) != GOAL_COUNT:
        raise GoalflowError(
            f"{vocabulary_path} has {len(vocabulary)} goals; the released goal scorer was trained with {GOAL_COUNT}"
        )
    checkpoints = read_checkpoints(traj_path, navi_path)

    report_progress("Folding the weights and decoding the vocabulary")
    readers = {role: CheckpointReader(tensors) for role, tensors in checkpoints.tensors.items()}
    network = ReleasedNetwork(vocabulary, checkpoints.shared, **readers)
    if non_finite_keys := [key for key, tensor in network.state_dict().items() if not is_finite(tensor)]:
        raise GoalflowError(f"the checkpoints' values lead to NaN or infinity in {format_names(non_finite_keys)}")

    report_progress(f"Writing {output_directory}")
    card = ModelCard(
        architecture="released",
        options={"shared": checkpoints.shared},
        settings=RELEASED_SETTINGS | settings.model_dump(include=CARD_SETTINGS, exclude_unset=True),
        presets=PRESETS,
        rig=summarize_rig(NUPLAN_RIG),
        training={"imported_from": [path.name for path in input_paths]},
    )
    with output.stage_result() as staging_directory:
        save_model(staging_directory, network, card)
    return checkpoints


def read_checkpoints(traj_path: Path, navi_path: Path) -> CheckpointPair:
    """Read both checkpoints, and raise `GoalflowError` unless they contain every tensor that the network needs."""
    paths = {"traj": _resolve_checkpoint_path(traj_path), "navi": _resolve_checkpoint_path(navi_path)}
    tensors = {role: _read_checkpoint(path, role) for role, path in paths.items()}
    meta_readers = {role: CheckpointReader() for role in paths}
    ReleasedNetwork(torch.zeros(GOAL_COUNT, 3), "nothing", **meta_readers)  # records the expected shapes
    unknown_keys = {}
    for role, path in paths.items():
        expected_shapes = meta_readers[role].requested_shapes
        check_tensors(tensors[role], expected_shapes, path)
        extra_keys = tensors[role].keys() - expected_shapes.keys()
        unknown_keys[role] = sorted(key for key in extra_keys if not UNUSED_KEY_PATTERN.search(key))
    backbone_keys = [key for key in meta_readers["navi"].requested_shapes if key.startswith("_backbone.")]
    unequal_keys = [key for key in backbone_keys if not torch.equal(tensors["traj"][key], tensors["navi"][key])]
    return CheckpointPair(tensors, unknown_keys, _find_shared_part(unequal_keys))


def _find_legacy_import(directory: Path) -> list[Path]:
    """Return the files of a model that version 0.1.0 imported, as far as they still match the hashes on its card."""
    try:
        card = read_card(directory)
        unchanged_names = [name for name, digest in card.sha256.items() if compute_sha256(directory / name) == digest]
    except (OSError, GoalflowError):
        return []
    return [directory / name for name in (CARD_FILE, *unchanged_names)] if "imported_from" in card.training else []


def _resolve_checkpoint_path(path: Path) -> Path:
    """Accept both of the authors' spellings, `epoch=54-step=18260` and `epoch_54-step_18260`."""
    variants = (path.parent / re.sub(r"(epoch|step)[=_]", rf"\1{separator}", path.name) for separator in "=_")
    for candidate in (path, *variants):
        if candidate.is_file():
            return candidate
    raise GoalflowError(f"there is no checkpoint {path}")


def _read_checkpoint(path: Path, role: str) -> Tensors:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        type_name = ", ".join(re.findall(r"GLOBAL (\S+)", str(error))[:1]) or "objects"
        raise GoalflowError(f"{path} contains {type_name} besides tensors; unpickling could execute code") from error
    except (RuntimeError, OSError, EOFError, ValueError) as error:
        raise GoalflowError(f"{path} is not a complete PyTorch checkpoint; the download may be truncated") from error
    state_dict = checkpoint.get("state_dict") if isinstance(checkpoint, dict) else None
    if not isinstance(state_dict, dict):
        raise GoalflowError(f"{path} is not a Lightning checkpoint: it has no state_dict")
    tensors = {str(key).removeprefix(KEY_PREFIX): value for key, value in state_dict.items() if torch.is_tensor(value)}
    actual_roles = [name for name, key in IDENTIFYING_KEYS.items() if key in tensors]
    if actual_roles and role not in actual_roles:
        raise GoalflowError(
            f"{path} was given as --{role}, but it is the {actual_roles[0]} checkpoint; swap the two options"
        )
    return tensors


def _find_shared_part(unequal_keys: list[str]) -> SharedPart:
    if any(key.startswith("_backbone.image_encoder.") for key in unequal_keys):
        return "nothing"
    return "image encoder" if unequal_keys else "backbone"
