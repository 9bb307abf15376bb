"""`goalflow import-weights`: converts the released GoalFlow checkpoints."""

from pathlib import Path
from typing import Annotated

import typer

from goalflow_ros.cli import common


def command(
    trajectory_checkpoint: Annotated[
        Path,
        typer.Option("--traj", metavar="FILE", help="Trajectory checkpoint: goalflow_traj_epoch=54-step=18260.ckpt"),
    ],
    goal_checkpoint: Annotated[
        Path,
        typer.Option("--navi", metavar="FILE", help="Goal point checkpoint: goalflow_navi_epoch=99-step=132500.ckpt"),
    ],
    vocabulary: Annotated[Path, typer.Option(metavar="FILE", help="Goal vocabulary: cluster_points_8192_.npy")],
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="Model directory to write.")],
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Convert the GoalFlow authors' checkpoints to a model directory.

    Model parameters given with --config or --set become the model's defaults.
    """
    settings = common.read_settings(config, assignments)
    from goalflow_ros.model.file_checks import format_names
    from goalflow_ros.model.released.checkpoints import import_weights

    result = import_weights(
        trajectory_checkpoint, goal_checkpoint, vocabulary, output_directory, settings, common.print_step
    )
    lines = [
        f"Ignored unknown keys of {role}: {format_names(keys)}" for role, keys in result.unknown_keys.items() if keys
    ]
    lines += [
        f"Identical in both checkpoints, and computed once: {result.shared}",
        f"Wrote {output_directory}. Use it with --model {output_directory}; "
        "--set preset=realtime selects 128 candidates and 1 step.",
    ]
    summary = {"model": str(output_directory), "shared": result.shared, "unknown_keys": result.unknown_keys}
    common.print_result(summary, as_json, "\n".join(lines))
