"""`goalflow record`: writes a simulated episode as a bag."""

from pathlib import Path
from typing import Annotated

import typer

from goalflow_ros.cli import common


def command(
    bag_path: Annotated[Path, typer.Option("--out", metavar="DIR", help="Bag to write. It must not exist yet.")],
    seed: common.SeedOption = 0,
    duration: Annotated[float, typer.Option(min=0.1, help="Maximum duration to record, in s.")] = 600.0,
    width: Annotated[int, typer.Option(min=32, max=3840, help="Width of the 16:9 images, in pixels.")] = 320,
    points: Annotated[int, typer.Option(min=10_000, max=1_000_000, help="Number of LiDAR rays per sweep.")] = 30_000,
    jpeg: Annotated[bool, typer.Option("--jpeg", help="Compress the images as JPEG.")] = False,
    sensors_only: common.SensorsOnlyOption = False,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Record the planner's inputs to a bag while the expert drives in simulation."""
    settings = common.read_settings(config, assignments)
    from goalflow_ros.evaluation.bag_recorder import record_expert_episode
    from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
    from goalflow_ros.simulation.sensors.rig import create_standard_rig

    with GeneratedEnvironment(seed, settings, create_standard_rig(width, points)) as environment:
        progress = record_expert_episode(environment, bag_path, duration, jpeg, sensors_only)
        common.run_with_progress(progress, "Recording")
    frame_count = environment.step_count
    summary = {"bag": str(bag_path), "frames": frame_count}
    common.print_result(summary, as_json, f"Wrote {frame_count} frames to {bag_path}")
