"""Execution of a model's stages: eagerly on a CPU, and as CUDA graphs on a GPU.

A stage is a function from named tensors to named tensors, all of fixed shapes. Every value that may change between
cycles, tunable settings included, is one of its inputs, so a stage is captured or exported once.
"""

import gc
from typing import Final, Protocol

import numpy as np
import torch
from torch import Tensor

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Arrays, Stage, Tensors
from goalflow_ros.model.device import translate_device_errors

INPUT_ALIGNMENT_BYTES: Final = 64
GRAPH_TOLERANCE: Final = 1e-3  # a graph runs the same kernels as the eager stage


class InferenceModule(Protocol):
    """The part of `Network` that a backend calls."""

    def prepare(self, settings: ModelSettings, device: torch.device) -> None: ...


class TorchBackend:
    def __init__(self, device: torch.device) -> None:
        self.device_name = str(device)
        self.needs_warm_up = device.type == "cuda"
        self._device = device
        self._runners: dict[str, StageRunner] = {}

    def prepare_network(self, network: InferenceModule, settings: ModelSettings) -> None:
        with translate_device_errors(self._device):
            network.prepare(settings, self._device)

    def run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        with translate_device_errors(self._device), torch.inference_mode():
            if self._device.type == "cpu":
                outputs = stage(
                    {key: torch.from_numpy(np.require(value, requirements=["C", "W"])) for key, value in inputs.items()}
                )
                return {key: value.float().numpy() for key, value in outputs.items()}
            with torch.cuda.device(self._device):
                if name not in self._runners:
                    self._runners[name] = StageRunner(stage, inputs, self._device)
                return self._runners[name].replay_graph(inputs)


class InputBuffer:
    """Named arrays of fixed shapes, packed into one pinned host buffer and one device buffer for a single copy."""

    def __init__(self, example_inputs: Arrays, device: torch.device) -> None:
        sizes = [-(-array.nbytes // INPUT_ALIGNMENT_BYTES) * INPUT_ALIGNMENT_BYTES for array in example_inputs.values()]
        offsets = np.cumsum([0, *sizes]).tolist()
        self._host_buffer = torch.zeros(offsets[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._device_buffer = self._host_buffer.to(device)

        def create_views(buffer: Tensor) -> Tensors:
            return {
                name: buffer[offset : offset + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
                for offset, (name, array) in zip(offsets, example_inputs.items(), strict=False)
            }

        self._host_arrays = {name: view.numpy() for name, view in create_views(self._host_buffer).items()}
        self.device_tensors = create_views(self._device_buffer)

    def upload_inputs(self, inputs: Arrays) -> None:
        for name, host_array in self._host_arrays.items():
            np.copyto(host_array, inputs[name], casting="no")
        self._device_buffer.copy_(self._host_buffer, non_blocking=True)


class StageRunner:
    """One stage as a CUDA graph, with one upload before it and one download after it."""

    def __init__(self, stage: Stage, example_inputs: Arrays, device: torch.device) -> None:
        """Capture the graph, and verify it against the eager stage on `example_inputs`."""
        self._inputs = InputBuffer(example_inputs, device)
        self._inputs.upload_inputs(example_inputs)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # the eager run selects kernels and allocates this stream's workspaces
            eager_outputs = stage(self._inputs.device_tensors)
            expected = _pack_outputs(eager_outputs)
        torch.cuda.current_stream().wait_stream(stream)

        gc.collect()  # destroying an unreachable graph or pinned buffer during the capture would invalidate it
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._device_outputs = _pack_outputs(stage(self._inputs.device_tensors))
        self._graph.replay()
        if not torch.allclose(self._device_outputs, expected, GRAPH_TOLERANCE, GRAPH_TOLERANCE, equal_nan=True):
            difference = float((self._device_outputs - expected).abs().max())
            raise GoalflowError(f"the CUDA graph differs from the eager model by {difference:.3g} on {device}")

        self._host_outputs = torch.empty(len(expected), dtype=torch.float32, pin_memory=True)
        parts = self._host_outputs.split([output.numel() for output in eager_outputs.values()])
        self._host_arrays = {
            name: part.view(output.shape).numpy()
            for part, (name, output) in zip(parts, eager_outputs.items(), strict=True)
        }

    def replay_graph(self, inputs: Arrays) -> Arrays:
        self._inputs.upload_inputs(inputs)
        self._graph.replay()
        self._host_outputs.copy_(self._device_outputs)
        return {name: array.copy() for name, array in self._host_arrays.items()}


def _pack_outputs(outputs: Tensors) -> Tensor:
    return torch.cat([output.float().flatten() for output in outputs.values()])
