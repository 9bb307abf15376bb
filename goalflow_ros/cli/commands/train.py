"""`goalflow train`: trains or fine-tunes the compact model."""

from pathlib import Path
from typing import Annotated

import typer

from goalflow_ros.cli import common

FINE_TUNING_LEARNING_RATE = 2e-4
DEFAULT_DATA_DIRECTORY = Path("out/episodes")


def command(
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="Model directory to write.")],
    data_directory: Annotated[
        Path, typer.Option("--data", metavar="DIR", help="Cache directory of the training samples.")
    ] = DEFAULT_DATA_DIRECTORY,
    episode_count: Annotated[
        int, typer.Option("--episodes", min=0, help="Number of training episodes. Uncached ones are simulated first.")
    ] = 400,
    bags: Annotated[list[Path] | None, typer.Option(metavar="BAG", help="Fine-tune on this bag. Repeatable.")] = None,
    topic_mappings: common.MapOption = None,
    step_count: Annotated[int, typer.Option("--steps", min=1, help="Number of optimizer steps.")] = 6000,
    initial_model: Annotated[
        str | None,
        typer.Option(
            "--start",
            metavar="DIR",
            help="Initial model, which also drives the new episodes. Default with --bags or --lanes: compact.",
        ),
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(min=1e-9, max=1, help="Peak learning rate. Default: 0.002, or 0.0002 with --bags.")
    ] = None,
    train_lanes: Annotated[
        bool, typer.Option("--lanes", help="Train only the lane detector, which is used when there is no route.")
    ] = False,
    worker_count: common.WorkersOption = 2,
    ray_address: common.RayOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Train the compact model in the simulator or on bags.

    Repeating the command resumes an interrupted run.
    """
    initial_model = initial_model or ("compact" if bags or train_lanes else None)
    settings = common.read_settings(config, assignments, device=device, model=initial_model)
    from goalflow_ros.training.config import TrainingConfig
    from goalflow_ros.training.pipeline import train_model
    from goalflow_ros.training.trainer import LEARNING_RATE

    training_config = TrainingConfig(
        output_directory,
        data_directory,
        episode_count,
        step_count,
        initial_model,
        bags=tuple(bags or ()),
        learning_rate=learning_rate or (FINE_TUNING_LEARNING_RATE if bags else LEARNING_RATE),
        topic_mappings=tuple(topic_mappings or ()),
        worker_count=worker_count,
        ray_address=ray_address,
        train_lanes=train_lanes,
    )
    if summary := train_model(training_config, settings, common.track_progress):
        text = f"Wrote {output_directory}, trained on {summary['samples']} samples. Losses: {summary['losses']}"
        common.print_result(summary, as_json, text)
