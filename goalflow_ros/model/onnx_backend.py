"""Execution of an exported model through ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import onnxruntime

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Arrays, Stage, parse_device_index

CPU_PROVIDER: Final = "CPUExecutionProvider"
GPU_PROVIDERS: Final = {"cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}

Providers = list[tuple[str, dict[str, Any]]]  # names and options, in order of preference


class OnnxBackend:
    """Runs the file `<stage name>.onnx` in place of each stage. `file_hashes` maps those paths to their SHA-256."""

    needs_warm_up = True

    def __init__(self, file_hashes: Mapping[Path, str], settings: ModelSettings) -> None:
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        self.device_name = "cpu"
        for path, file_hash in file_hashes.items():
            providers = select_providers(settings, onnxruntime.get_available_providers(), file_hash)
            session = create_session(path, create_session_options(), providers)
            requested, loaded = providers[0][0], session.get_providers()[0]
            if loaded != requested and settings.device != "auto":
                raise GoalflowError(f"device is {settings.device}, but ONNX Runtime could not initialize {requested}")
            if loaded != CPU_PROVIDER:
                self.device_name = f"cuda:{parse_device_index(settings.device)}"
            self._sessions[path.stem] = session

    def prepare_network(self, network: Any, settings: ModelSettings) -> None:
        """Do nothing: the ONNX files contain the weights; `network` only computes features."""

    def run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        if name not in self._sessions:
            raise GoalflowError(f"the exported model has no {name}.onnx; run `goalflow export` again")
        return run_session(self._sessions[name], inputs, f"{name}.onnx", self.device_name)


def create_session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    # Spinning workers would occupy the cores that perception and DDS need between two stages.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def create_session(
    path: Path, options: onnxruntime.SessionOptions, providers: Providers
) -> onnxruntime.InferenceSession:
    try:
        session = onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise GoalflowError(f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {error}") from error
    session.disable_fallback()
    return session


def run_session(session: onnxruntime.InferenceSession, inputs: Arrays, file_name: str, device_name: str) -> Arrays:
    """Return all outputs by name. Entries of `inputs` that the graph does not read are ignored."""
    try:
        outputs = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})
    except Exception as error:
        raise GoalflowError(f"{file_name} failed on {device_name}: {error}") from error
    return {node.name: output for node, output in zip(session.get_outputs(), outputs, strict=True)}


def select_providers(settings: ModelSettings, available_providers: list[str], file_hash: str) -> Providers:
    """Return the execution providers for `settings.device` and `settings.execution_provider`."""
    cpu: Providers = [(CPU_PROVIDER, {})]
    requested = GPU_PROVIDERS[settings.execution_provider]
    if settings.device == "cpu" or (settings.device == "auto" and GPU_PROVIDERS["cuda"] not in available_providers):
        return cpu
    if settings.device != "auto" and requested not in available_providers:
        raise GoalflowError(
            f"device is {settings.device}, but ONNX Runtime has no {requested}, only {', '.join(available_providers)}; "
            "install onnxruntime-gpu in place of onnxruntime"
        )
    device = {"device_id": parse_device_index(settings.device)}
    # TF32 would change fp32 results, and autotuned kernels would differ between replays.
    cuda: Providers = [(GPU_PROVIDERS["cuda"], device | {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"})]
    if settings.execution_provider == "cuda" or requested not in available_providers:
        return cuda + cpu
    # ONNX Runtime does not key its engine cache by the weights, so each file gets its own directory.
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "goalflow_ros", file_hash)
    cache_directory.mkdir(parents=True, exist_ok=True)
    cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache_directory)}
    return [(requested, device | cache), *cuda, *cpu]
