"""Validation and weight sharing in `import-weights`. Each tensor of these checkpoints is one broadcast value."""

import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
import torch

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.files import SHIPPED_MODEL_DIRECTORY
from goalflow_ros.model.released.checkpoints import KEY_PREFIX, import_weights, read_checkpoints
from goalflow_ros.model.released.network import ReleasedNetwork

IMAGE_KEY = "_backbone.image_encoder.bottom_up.stem.stem_1/norm.running_mean"
LIDAR_KEY = "_backbone.lidar_encoder.bn1.running_var"
HEAD_KEY = "_backbone.c5_conv.bias"  # the goal scorer does not use its copy


@pytest.fixture
def write_checkpoint(goldens, tmp_path):
    def write_file(role, changes=None):
        manifest = json.loads((goldens / "network" / f"manifest_{role}.json").read_text())
        state_dict = {key: torch.ones(()).expand(entry["shape"]) for key, entry in manifest.items()}
        state_dict |= {KEY_PREFIX + key: tensor for key, tensor in (changes or {}).items()}
        torch.save({"state_dict": state_dict}, tmp_path / f"{role}.ckpt")
        return tmp_path / f"{role}.ckpt"

    return write_file


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder_mlp.2.bias": None}, "traj.ckpt lacks decoder_mlp.2.bias$"),
        ({"_bev_downscale.bias": torch.ones(256)}, r"_bev_downscale.bias is \(256,\) and should be \(1024,\)"),
        ({LIDAR_KEY: torch.full((64,), np.inf)}, f"NaN or infinity in {LIDAR_KEY}"),
        ({"note": Fraction(1, 3)}, "contains fractions.Fraction besides tensors"),
    ],
)
def test_invalid_tensor_is_rejected_by_key(write_checkpoint, changes, message):
    with pytest.raises(GoalflowError, match=message):
        read_checkpoints(write_checkpoint("traj", changes), write_checkpoint("navi"))


def test_swapped_missing_and_truncated_files_are_rejected(write_checkpoint, tmp_path):
    traj_path, navi_path, invalid_path = write_checkpoint("traj"), write_checkpoint("navi"), tmp_path / "other.ckpt"
    with pytest.raises(GoalflowError, match="given as --traj, but it is the navi checkpoint"):
        read_checkpoints(navi_path, traj_path)
    with pytest.raises(GoalflowError, match="there is no checkpoint"):
        read_checkpoints(traj_path, invalid_path)
    for content in (traj_path.read_bytes()[:-500], b"<html>quota exceeded</html>", b""):
        invalid_path.write_bytes(content)
        with pytest.raises(GoalflowError, match=r"other\.ckpt is not a complete PyTorch checkpoint"):
            read_checkpoints(invalid_path, navi_path)
    torch.save([torch.ones(1)], invalid_path)
    with pytest.raises(GoalflowError, match="no state_dict"):
        read_checkpoints(invalid_path, navi_path)


@pytest.mark.parametrize(
    ("unequal_key", "shared"), [(HEAD_KEY, "backbone"), (LIDAR_KEY, "image encoder"), (IMAGE_KEY, "nothing")]
)
def test_only_equal_parts_are_shared(write_checkpoint, unequal_key, shared):
    checkpoints = read_checkpoints(write_checkpoint("traj"), write_checkpoint("navi", {unequal_key: torch.zeros(64)}))
    assert (checkpoints.shared, checkpoints.unknown_keys) == (shared, {"traj": [], "navi": []})
    network = ReleasedNetwork(torch.zeros(8192, 3), shared)
    assert (network.goal_image_encoder is None) == (unequal_key != IMAGE_KEY)
    assert (network.goal_fusion is None) == (unequal_key == HEAD_KEY)


@pytest.mark.parametrize(
    ("is_imported", "is_changed", "message"),
    [(True, False, "missing.npy is missing"), (True, True, "not written by"), (False, False, "not written by")],
)
def test_import_replaces_only_unchanged_import_of_version_0_1_0(tmp_path, is_imported, is_changed, message):
    directory = shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "model")
    card = json.loads((directory / "card.json").read_text())
    if is_imported:
        (directory / "card.json").write_text(json.dumps(card | {"training": {"imported_from": []}}))
    if is_changed:
        (directory / "weights.safetensors").write_text("fine-tuned")
    missing_path = tmp_path / "missing.npy"  # reported only once the output directory has been accepted
    with pytest.raises(GoalflowError, match=message):
        import_weights(missing_path, missing_path, missing_path, directory, ModelSettings(), print)
    assert (directory / "weights.safetensors").exists()
