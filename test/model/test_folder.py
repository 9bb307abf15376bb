import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.model.camera_rig import summarize_rig
from goalflow_ros.model.card import CARD_FILE, ModelCard
from goalflow_ros.model.compact.network import CompactNetwork
from goalflow_ros.model.files import SHIPPED_MODEL_DIRECTORY, VOCABULARY_FILE, WEIGHTS_FILE
from goalflow_ros.model.folder import ARCHITECTURES, load_model, save_model
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.model.runtime import load_runtime

CARD = ModelCard(
    architecture="compact",
    settings={"topk": 3, "infer_steps": 2, "theta": 1},
    presets={"fast": {"infer_steps": 1, "anchor_size": 8}},
    rig=summarize_rig(NUPLAN_RIG),
    training={"epochs": 2},
)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return CompactNetwork(torch.rand(64, 3))


@pytest.fixture
def model_directory(network, tmp_path):
    save_model(tmp_path, network, CARD)
    return tmp_path


# Each of these returns a function that corrupts a model directory.
def edit_weights(modify):
    def corrupt(directory):
        weights = {key: tensor.clone() for key, tensor in load_file(directory / WEIGHTS_FILE).items()}
        modify(weights, min(key for key, tensor in weights.items() if tensor.is_floating_point()))
        save_file(weights, directory / WEIGHTS_FILE)

    return corrupt


def edit_card(**changes):
    def corrupt(directory):
        path = directory / CARD_FILE
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return corrupt


def delete_file(name):
    return lambda directory: (directory / name).unlink()


def truncate_file(name):
    return lambda directory: (directory / name).write_bytes((directory / name).read_bytes()[:-50])


def replace_vocabulary(array):
    return lambda directory: np.save(directory / VOCABULARY_FILE, array)


CORRUPTIONS_BY_MESSAGE = {
    "card.json is missing": delete_file(CARD_FILE),
    "weights.safetensors is missing": delete_file(WEIGHTS_FILE),
    "vocabulary.npy is missing": delete_file(VOCABULARY_FILE),
    "card.json is not a valid card: Invalid JSON": truncate_file(CARD_FILE),
    "cannot read .*weights.safetensors": truncate_file(WEIGHTS_FILE),
    "cannot read .*vocabulary.npy": truncate_file(VOCABULARY_FILE),
    "version: Input should be 1 or 2": edit_card(version=3),
    "architecture is 'os:system'; it must be one of compact, released": edit_card(architecture="os:system"),
    "topk: Input should be greater": edit_card(settings={"topk": 0}),
    "cannot set device": edit_card(presets={"invalid": {"device": "cuda"}}),
    "card.json.*depth": edit_card(options={"depth": 3}),
    "weights.safetensors lacks [a-z]": edit_weights(lambda weights, key: weights.pop(key)),
    r"is \(1, 1\) and should be": edit_weights(lambda weights, key: weights.update({key: torch.zeros(1, 1)})),
    "a compact model does not: extra": edit_weights(lambda weights, key: weights.update(extra=torch.zeros(1))),
    "NaN or infinity in [a-z]": edit_weights(lambda weights, key: weights[key].fill_(np.nan)),
    "weights.safetensors is damaged or another model's": edit_weights(lambda weights, key: weights[key].add_(1)),
    "vocabulary.npy is damaged or another model's": replace_vocabulary(np.ones((64, 3), np.float32)),
    r"contains float64 \(64, 2\)": replace_vocabulary(np.ones((64, 2))),
    "vocabulary.npy contains NaN": replace_vocabulary(np.full((64, 3), np.nan)),
    "cannot read .*Python objects": replace_vocabulary(np.array([[{}, {}, {}]])),
}


def test_saved_model_round_trips(model_directory, network):
    model = load_model(str(model_directory))
    torch.testing.assert_close(model.network.state_dict(), network.state_dict(), atol=0, rtol=0)
    assert torch.equal(model.network.vocabulary, network.vocabulary)
    assert model.card.model_copy(update={"sha256": {}}) == CARD


@pytest.mark.parametrize("message", CORRUPTIONS_BY_MESSAGE)
def test_load_model_names_corrupt_part(model_directory, message):
    CORRUPTIONS_BY_MESSAGE[message](model_directory)
    with pytest.raises(GoalflowError, match=message):
        load_model(model_directory)


@pytest.mark.parametrize("message", CORRUPTIONS_BY_MESSAGE)
def test_load_runtime_names_corrupt_part_of_shipped_model(tmp_path, message):
    directory = shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "model")
    CORRUPTIONS_BY_MESSAGE[message](directory)
    with pytest.raises(GoalflowError, match=message):
        load_runtime(Settings(model=str(directory), device="cpu"))


def test_load_model_names_missing_directory(tmp_path):
    with pytest.raises(GoalflowError, match=r"no model directory .*missing"):
        load_model(tmp_path / "missing")


def test_one_registry_entry_adds_architecture(model_directory, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "custom", ARCHITECTURES["compact"])
    edit_card(architecture="custom")(model_directory)
    assert load_model(model_directory).card.architecture == "custom"


def test_apply_settings_prefers_user_then_preset_then_card():
    settings = CARD.apply_settings(Settings(topk=15, anchor_size=4, preset="fast", speed_limit=9))
    assert (settings.topk, settings.anchor_size, settings.infer_steps, settings.theta) == (15, 4, 1, 1.0)
    assert settings.speed_limit == 9
    assert CARD.apply_settings(Settings()).infer_steps == 2


def test_apply_settings_rejects_unknown_preset():
    with pytest.raises(GoalflowError, match="no preset 'realtime', only default, fast"):
        CARD.apply_settings(Settings(preset="realtime"))
