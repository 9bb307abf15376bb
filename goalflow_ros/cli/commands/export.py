"""`goalflow export`: exports a model to ONNX."""

import logging
import warnings
from pathlib import Path
from typing import Annotated

import typer

from goalflow_ros.cli import common


def command(
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="Model directory to write.")],
    model: common.ModelOption = None,
    device: Annotated[
        str | None, typer.Option(help="Target device, cuda or cpu. It determines precision=auto.")
    ] = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Export a model to ONNX files for ONNX Runtime and TensorRT.

    The files have fixed shapes. The export does not require a GPU.
    """
    settings = common.read_settings(config, assignments, model=model, device=device)
    from goalflow_ros.training.export import export_model

    # The exporter reports torchvision's absence and torch's own deprecations for every stage.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")
    card = export_model(settings, output_directory, common.print_step)
    summary = {"model": str(output_directory), "files": card.onnx_files, "settings": card.settings}
    file_names = ", ".join(card.onnx_files)
    text = f"Wrote {file_names} in {card.settings['precision']}. Use them with --model {output_directory}"
    common.print_result(summary, as_json, text)
