"""`goalflow eval-prediction`: the prediction models against the futures in recorded scenes."""

from pathlib import Path
from typing import Annotated

import typer

from goalflow_ros.cli import common
from goalflow_ros.cli.commands.eval import SplitChoice


def command(
    scenario_directory: Annotated[
        Path, typer.Option("--scenarios", metavar="DIR", help="Directory of recorded scenes.")
    ],
    split: Annotated[SplitChoice, typer.Option(help="Recorded scenes to evaluate.")] = SplitChoice.ALL,
    as_json: common.JsonOption = False,
) -> None:
    """Measure the error of each prediction model on recorded scenes."""
    from goalflow_ros.evaluation.prediction_error import (
        ERROR_NAMES,
        compute_prediction_errors,
        summarize_prediction_errors,
    )
    from goalflow_ros.evaluation.scenario_selection import get_scene_name, list_split_files
    from goalflow_ros.evaluation.tables import format_table
    from goalflow_ros.visualization.evaluation_report import Table

    files = list_split_files(scenario_directory, None if split is SplitChoice.ALL else split.value)
    errors = [compute_prediction_errors(file) for file in common.track_progress(files, "Predicting")]
    summary = summarize_prediction_errors(list(map(get_scene_name, files)), errors)
    rows: list[tuple[str, ...]] = [
        (
            model,
            *(
                "{:.2f} ({:+.2f} to {:+.2f})".format(error["value"], *error["difference_interval"])
                for error in model_errors.values()
            ),
        )
        for model, model_errors in summary["models"].items()
    ]
    title = f"Mean errors in m of {summary['samples']} samples in {summary['scenes']} scenes"
    table = format_table(Table("", ("", *ERROR_NAMES), rows))
    common.print_result(summary, as_json, f"{title} (95% interval of the difference from the first row)\n{table}")
