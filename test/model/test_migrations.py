"""Model directories that earlier versions wrote."""

import hashlib
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import compute_sha256
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.card import CARD_FILE
from goalflow_ros.model.compact.backend import CompactBackend
from goalflow_ros.model.compact.network import CompactNetwork
from goalflow_ros.model.files import MODEL_FILES, WEIGHTS_FILE
from goalflow_ros.model.folder import load_model, save_model
from goalflow_ros.model.migrations import export_state_dict
from goalflow_ros.model.released.network import ReleasedNetwork
from goalflow_ros.model.runtime import load_runtime
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.training.example_inputs import create_example_inputs

COMMITS_BY_VERSION = {1: "8adcfd2", 2: "9d1de2c"}
# Of the stored keys and shapes at commit 9d1de2c, in the order of registration, which optimizer states depend on.
LAYOUT_HASHES = {"compact": "097964bee5f3ed8d", "released": "1dfeb56f7a044616"}


def extract_shipped_model(version, directory):
    directory.mkdir()
    for name in MODEL_FILES:
        command = ["git", "show", f"{COMMITS_BY_VERSION[version]}:goalflow_ros/models/compact/{name}"]
        try:
            (directory / name).write_bytes(subprocess.check_output(command, cwd=Path(__file__).parent))
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"commit {COMMITS_BY_VERSION[version]} is not available in this checkout")
    return directory


def assert_offset_head_outputs_zeros(network):
    outputs = network.encoder.offset_head(torch.rand(2, 8, 36), torch.rand(2, 56, 3), torch.ones(2, 14))
    assert not any(output.any() for output in outputs)


def test_version_2_directory_round_trips_byte_for_byte(tmp_path):
    original = extract_shipped_model(2, tmp_path / "original")
    model = load_model(original)
    assert model.network.lanes is not None
    save_model(tmp_path / "saved", model.network, model.card)
    for name in MODEL_FILES:
        assert compute_sha256(tmp_path / "saved" / name) == compute_sha256(original / name), name


def test_version_1_directory_loads_every_tensor(tmp_path):
    directory = extract_shipped_model(1, tmp_path / "original")
    model, expected = load_model(directory), load_file(directory / WEIGHTS_FILE)
    actual = {key: tensor for key, tensor in export_state_dict(model.network).items() if ".line." not in key}
    assert model.card.version == 1
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert_offset_head_outputs_zeros(model.network)


@pytest.mark.parametrize("version", COMMITS_BY_VERSION)
def test_stored_directory_runs_on_packaged_graphs(version, tmp_path):
    directory = extract_shipped_model(version, tmp_path / "original")
    runtime = load_runtime(ModelSettings(model=str(directory), device="cpu"))
    settings, inputs = runtime.card.apply_settings(ModelSettings(device="cpu")), create_example_inputs()
    assert isinstance(runtime.backend, CompactBackend)
    actual = GoalFlowGenerator(runtime.frontend, settings, backend=runtime.backend).generate_candidates(*inputs)
    expected = GoalFlowGenerator(load_model(directory).network, settings).generate_candidates(*inputs)
    np.testing.assert_allclose(actual.candidates, expected.candidates, atol=1e-3)


def test_offset_head_is_optional_only_in_version_1(tmp_path):
    model = load_model("compact")
    save_model(tmp_path, model.network, model.card)
    weights = {key: tensor for key, tensor in export_state_dict(model.network).items() if ".line." not in key}
    save_file(weights, tmp_path / WEIGHTS_FILE)
    card = json.loads((tmp_path / CARD_FILE).read_text())
    card["sha256"][WEIGHTS_FILE] = compute_sha256(tmp_path / WEIGHTS_FILE)
    (tmp_path / CARD_FILE).write_text(json.dumps(card))
    with pytest.raises(GoalflowError, match=r"lacks encoder\.line"):
        load_model(tmp_path)

    (tmp_path / CARD_FILE).write_text(json.dumps(card | {"version": 1}))
    network = load_model(tmp_path).network
    loaded_weights = export_state_dict(network)
    assert all(torch.equal(loaded_weights[key], tensor) for key, tensor in weights.items())
    assert_offset_head_outputs_zeros(network)


@pytest.mark.parametrize("architecture", LAYOUT_HASHES)
def test_stored_keys_are_unchanged(architecture):
    vocabulary = torch.zeros(8192, 3)
    network = ReleasedNetwork(vocabulary) if architecture == "released" else CompactNetwork(vocabulary, True)
    layout = json.dumps([(key, list(tensor.shape)) for key, tensor in export_state_dict(network).items()])
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == LAYOUT_HASHES[architecture]
