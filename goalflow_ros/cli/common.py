"""Options and output helpers shared by the subcommands."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from goalflow_ros.config import Settings

Item = TypeVar("Item")

ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="YAML", help="ROS parameter file.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one parameter. Repeatable.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
ModelOption = Annotated[str | None, typer.Option("--model", metavar="DIR", help="Model directory.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Random seed of the town, the route and the traffic.")]
SensorsOnlyOption = Annotated[bool, typer.Option("--sensors-only", help="Give the planner no route and no map.")]
DeviceOption = Annotated[str | None, typer.Option("--device", help="Compute device: auto, cpu, cuda or cuda:N.")]
MapOption = Annotated[
    list[str] | None, typer.Option("--map", metavar="INPUT:=TOPIC", help="Read an input from this topic. Repeatable.")
]
WorkersOption = Annotated[int, typer.Option("--workers", min=1, max=1024, help="Number of worker processes.")]
RayOption = Annotated[
    str | None,
    typer.Option("--ray", metavar="ADDRESS", help="Run on an existing Ray cluster (auto or HOST:PORT), not locally."),
]


def read_settings(config: Path | None, assignments: list[str] | None, **options: Any) -> "Settings":
    """Load the settings. In increasing precedence: `config`, `assignments`, and the `options` that are not None."""
    from goalflow_ros.config.loading import load_settings

    return load_settings(config, assignments or [], {key: value for key, value in options.items() if value is not None})


def read_simulation_settings(config: Path | None, assignments: list[str] | None, **options: Any) -> "Settings":
    """Load the settings without the scene directory and the map file of `config`, which belong to the real vehicle.

    Simulated stops would displace the real ones in that directory, and the map would replace the simulated road.
    """
    return read_settings(config, ["supervision.scene_folder=", "map.file=", *(assignments or [])], **options)


def print_result(result: Mapping[str, Any], as_json: bool, text: str) -> None:
    print(json.dumps(result, allow_nan=False) if as_json else text)


def print_step(description: str) -> None:
    typer.echo(f"{description} ...", err=True)


def track_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items` while showing a progress bar on stderr."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


def run_with_progress(completed_fractions: Iterable[float], description: str) -> None:
    """Exhaust `completed_fractions`, which yields values from 0 to 1, while showing a progress bar."""

    def iterate_percent_steps() -> Iterator[int]:
        percent = 0
        for fraction in completed_fractions:
            previous_percent, percent = percent, max(percent, round(100 * fraction))
            yield from range(previous_percent, percent)

    for _ in track_progress(iterate_percent_steps(), description, 100):
        pass
