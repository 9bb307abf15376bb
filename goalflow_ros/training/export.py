"""Export of a model's stages to ONNX files with fixed shapes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxscript  # noqa: F401 (torch imports it only after the slow trace)
import torch
from torch import Tensor, nn

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import OutputDirectory
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.backend import Arrays, Stage
from goalflow_ros.model.card import CARD_FILE, CARD_SETTINGS, EXPORTED_SETTINGS, ModelCard
from goalflow_ros.model.files import VOCABULARY_FILE
from goalflow_ros.model.folder import load_model, save_vocabulary_and_card
from goalflow_ros.model.network import Network
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.training.example_inputs import create_example_inputs

OPSET_VERSION: Final = 18


def export_model(settings: ModelSettings, output_directory: Path, report_progress: Callable[[str], None]) -> ModelCard:
    """Write `settings.model` as a model directory that has ONNX files in place of weights, and return its card.

    `settings.device` is the target; the export itself needs no GPU.
    """
    model = load_model(settings.model)
    input_files = [model.directory / name for name in (CARD_FILE, *model.card.sha256)]
    output = OutputDirectory(output_directory, "export", [CARD_FILE, VOCABULARY_FILE], input_files)
    with output.stage_result() as staging_directory:
        exporter = _ExportBackend(model.network, staging_directory, settings.device, report_progress)
        generator = GoalFlowGenerator(model.network, model.card.apply_settings(settings), backend=exporter)
        generator.generate_candidates(*create_example_inputs())
        if (lane_detector := generator.create_lane_detector()) is not None:
            lane_detector.warm_up()
        card_keys = (generator.settings.model_fields_set | EXPORTED_SETTINGS) & CARD_SETTINGS
        card = model.card.model_copy(
            update={"settings": generator.settings.model_dump(include=card_keys), "presets": {}}
        )
        return save_vocabulary_and_card(staging_directory, model.network.vocabulary, card, exporter.file_names)


class _ExportBackend:
    """Traces each stage at its first call, and returns zeros of the output shapes without computing anything."""

    needs_warm_up = True

    def __init__(
        self, network: Network, output_directory: Path, device_name: str, report_progress: Callable[[str], None]
    ) -> None:
        self.device_name = "cpu" if device_name == "cpu" else "cuda:0"
        self._network = network
        self._output_directory = output_directory
        self._report_progress = report_progress
        self._outputs: dict[str, Arrays] = {}

    @property
    def file_names(self) -> list[str]:
        return [f"{name}.onnx" for name in self._outputs]

    def prepare_network(self, network: Any, settings: ModelSettings) -> None:
        precisions = self._network.get_export_precisions()
        if settings.precision not in precisions:
            raise GoalflowError(f"precision is {settings.precision}; this model exports in {' or '.join(precisions)}")
        self._network.prepare_export(settings)

    def run_stage(self, name: str, stage: Stage, inputs: Arrays) -> Arrays:
        if name not in self._outputs:
            self._report_progress(f"Exporting {name}.onnx")
            program, self._outputs[name] = trace_stage(self._network, stage, inputs)
            program.save(self._output_directory / f"{name}.onnx", external_data=False)
        return dict(self._outputs[name])


def trace_stage(
    network: Network,
    stage: Stage,
    inputs: Arrays,
    dynamic_axes: Mapping[str, dict[int, Any]] | None = None,
    optimize: bool = True,
) -> tuple[torch.onnx.ONNXProgram, Arrays]:
    """Return the graph of `stage`, and zeros of its output shapes for `inputs`.

    `dynamic_axes` maps input names to axes and their `torch.export.Dim`. Without `optimize`, each initializer is an
    unmodified entry of `network`, under its name with the prefix `network.`.
    """
    outputs: Arrays = {}

    def run_positional(*tensors: Tensor) -> tuple[Tensor, ...]:
        results = stage(dict(zip(inputs, tensors, strict=True)))
        for name, result in results.items():
            outputs[name] = np.zeros(
                [size if isinstance(size, int) else size.node.hint for size in result.shape], np.float32
            )
        return tuple(result.float() for result in results.values())

    arguments = tuple(torch.from_numpy(np.array(array, order="C")) for array in inputs.values())
    shapes = None if dynamic_axes is None else (tuple(dynamic_axes.get(name) for name in inputs),)
    with torch.no_grad():
        module = _StageModule(network, run_positional)
        traced = torch.export.export(module, arguments, dynamic_shapes=shapes, strict=False)
    program = torch.onnx.export(
        traced,
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=OPSET_VERSION,
        dynamo=True,
        optimize=optimize,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    return program, outputs


class _StageModule(nn.Module):
    """Registers `network` as a submodule, so that the exporter finds the weights that `function` reads."""

    def __init__(self, network: Network, function: Callable[..., tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.network = network
        self._function = function

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self._function(*tensors)
