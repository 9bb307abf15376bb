"""Execution of any compact model on a CPU through ONNX Runtime, without torch.

The graphs in `graphs/` belong to the architecture, not to one model: their initializers are external, and are fed from
a model directory. `tools/export_graphs.py` writes them.
"""

from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime
from pydantic import BaseModel
from safetensors import safe_open

from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Arrays, Stage
from goalflow_ros.model.card import ModelCard
from goalflow_ros.model.compact.frontend import CompactGraphFrontend
from goalflow_ros.model.device_name import resolve_device_name
from goalflow_ros.model.file_checks import check_tensors, translate_read_errors
from goalflow_ros.model.files import VOCABULARY_FILE, WEIGHTS_FILE, read_goal_poses, verify_hashes
from goalflow_ros.model.migrations import upgrade_weights
from goalflow_ros.model.onnx_backend import CPU_PROVIDER, create_session, create_session_options, run_session

GRAPH_DIRECTORY: Final = Path(__file__).parent / "graphs"
MANIFEST_FILE: Final = "manifest.json"
VOCABULARY_KEY: Final = "vocabulary"  # the name of that initializer; the others have their keys in WEIGHTS_FILE
LANE_KEY_PREFIX: Final = "lanes."
SAMPLER_DIMENSIONS: Final = ("goal_count", "candidate_count")  # the dynamic axes of `initial_states` and `goals`
SUPPORTED_DTYPES: Final = {"F32", "I64"}  # safetensors' names; batch norms have integer counters


class GraphManifest(BaseModel, frozen=True):
    source_sha256: str  # of the torch code that was traced
    settings: dict[str, int]  # the settings that are constants of the graphs
    vocabulary_size: int
    weight_shapes: dict[str, tuple[int, ...]]  # by stored key, for a model with a lane network
    initializers: dict[str, list[str]]  # graph name -> keys of its external initializers


class CompactBackend:
    """Creates one session per stage name, at its first call. `weights` holds all initializers by key."""

    device_name = "cpu"
    needs_warm_up = True

    def __init__(self, weights: Arrays, manifest: GraphManifest) -> None:
        self._weights, self._manifest = weights, manifest  # the sessions may refer to the memory of `weights`
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}

    def prepare_network(self, network: Any, settings: ModelSettings) -> None:
        """Do nothing: ONNX Runtime folds the batch norms when it creates a session."""

    def run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        graph_name = name.partition("_")[0]
        if name not in self._sessions:
            self._sessions[name] = self._create_session(graph_name, inputs)
        return run_session(self._sessions[name], inputs, f"{graph_name}.onnx", self.device_name)

    def _create_session(self, graph_name: str, inputs: Arrays) -> onnxruntime.InferenceSession:
        options = create_session_options()
        options.intra_op_num_threads = 1  # the operators are too small to parallelize
        if graph_name == "sampler":  # with fixed sizes, the shape computations are folded into constants
            sizes = len(inputs["goals"]), len(inputs["initial_states"])
            for dimension, size in zip(SAMPLER_DIMENSIONS, sizes, strict=True):
                options.add_free_dimension_override_by_name(dimension, size)
        keys = self._manifest.initializers[graph_name]
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(self._weights[key]) for key in keys]
        options.add_external_initializers(keys, values)
        return create_session(GRAPH_DIRECTORY / f"{graph_name}.onnx", options, [(CPU_PROVIDER, {})])


def read_manifest() -> GraphManifest:
    with translate_read_errors(path := GRAPH_DIRECTORY / MANIFEST_FILE):
        return GraphManifest.model_validate_json(path.read_bytes())


def load_compact_graphs(
    directory: Path, card: ModelCard, settings: ModelSettings
) -> tuple[CompactGraphFrontend, CompactBackend] | None:
    """Return None if the graphs do not fit the model or `settings`. `load_model` then loads it, or names its fault."""
    if card.architecture != "compact" or card.onnx_files or card.options.keys() - {"has_lane_network"}:
        return None
    manifest, has_lane_network = read_manifest(), bool(card.options.get("has_lane_network"))
    if (
        settings.precision not in ("auto", "fp32")
        or settings.model_dump(include=set(manifest.settings)) != manifest.settings
        or resolve_device_name(settings.device) != "cpu"
    ):
        return None
    vocabulary, stored_weights = read_goal_poses(directory / VOCABULARY_FILE), _read_weights(directory / WEIGHTS_FILE)
    if len(vocabulary) != manifest.vocabulary_size or stored_weights is None:
        return None
    shapes = {
        key: shape
        for key, shape in manifest.weight_shapes.items()
        if has_lane_network or not key.startswith(LANE_KEY_PREFIX)
    }
    zeros: Arrays = {key: np.zeros(shapes[key], np.float32) for key in shapes.keys() - stored_weights.keys()}
    weights = upgrade_weights(stored_weights, zeros, card.architecture, card.version)
    if weights.keys() != shapes.keys():
        return None
    check_tensors(weights, shapes, directory / WEIGHTS_FILE)
    verify_hashes(directory, card, [WEIGHTS_FILE, VOCABULARY_FILE])
    initializers: Arrays = {key: np.asarray(array, np.float32) for key, array in weights.items()}
    backend = CompactBackend(initializers | {VOCABULARY_KEY: vocabulary}, manifest)
    return CompactGraphFrontend(vocabulary, has_lane_network), backend


def _read_weights(path: Path) -> Arrays | None:
    """Return copies that do not depend on the file, or None if a tensor has a dtype outside SUPPORTED_DTYPES."""
    with translate_read_errors(path), safe_open(path, "np") as file:
        keys = file.keys()
        if {file.get_slice(key).get_dtype() for key in keys} - SUPPORTED_DTYPES:
            return None
        return {key: np.array(file.get_tensor(key)) for key in keys}
