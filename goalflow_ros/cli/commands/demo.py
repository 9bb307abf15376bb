"""`goalflow demo`: one simulated episode, written as an animation."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

DEFAULT_SEED = 11  # an episode with dense traffic
DEFAULT_OUTPUT_PATH = Path("out/demo.gif")


def command(
    no_ros: Annotated[bool, typer.Option("--no-ros", help="Run in one process, without ROS 2.")] = False,
    seed: common.SeedOption = DEFAULT_SEED,
    sensors_only: common.SensorsOnlyOption = False,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="GIF", help="Output path of the animation.")
    ] = DEFAULT_OUTPUT_PATH,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Drive to a goal in simulated traffic and write an animation."""
    settings = common.read_simulation_settings(config, assignments, model=model, device=device)
    from goalflow_ros.common.safe_output import OutputFile
    from goalflow_ros.evaluation.demo import run_demo_in_process, run_demo_with_ros
    from goalflow_ros.visualization.animation import assemble_animation
    from goalflow_ros.visualization.image_recognition import is_demo_animation

    output = OutputFile(output_path, "demo", is_demo_animation, [config] if config else [])
    output.check_writable()
    typer.echo("Starting. Unless `goalflow compile` has run, the first start compiles for a few minutes.", err=True)
    run_demo = run_demo_in_process if no_ros else run_demo_with_ros
    consume_progress = partial(common.run_with_progress, description="Driving")
    with tempfile.TemporaryDirectory(prefix="goalflow_demo_") as image_directory:
        result = run_demo(seed, sensors_only, settings, Path(image_directory), consume_progress)
        output.write_bytes(assemble_animation(Path(image_directory)))
    result["animation"] = str(output_path)
    common.print_result(result, as_json, _format_result(result))
    if not result["success"]:
        raise GoalflowError("the ego vehicle did not reach its goal safely")


def _format_result(result: dict[str, Any]) -> str:
    processes = f"three ROS 2 nodes in domain {result['ros_domain']}" if "ros_domain" in result else "one process"
    plan_counts = ", ".join(f"{count} {source}" for source, count in result["sources"].items())
    return "\n".join(
        [
            f"Drove {result['distance']:.0f} m in {result['duration']:.0f} s, with {processes}.",
            f"{'Reached' if result['reached_goal'] else 'Missed'} the goal, {result['goal_error']:.1f} m from it.",
            f"At-fault collisions: {result['at_fault_collisions']}. "
            f"Left the road: {'yes' if result['off_road'] else 'no'}. PDM score: {result['score']:.2f}.",
            f"Plans: {plan_counts}.",
            f"Animation: {result['animation']}",
        ]
    )
