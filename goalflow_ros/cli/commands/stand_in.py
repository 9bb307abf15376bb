"""`goalflow stand-in`: closed-loop evaluation against a mock of CARLA's ROS bridge."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

SOURCE_DIRECTORY = Path(__file__).parents[3]
INSTALL_DIRECTORY = Path(sys.prefix, "share", "goalflow_ros")
CONFIG_DIRECTORY = (SOURCE_DIRECTORY if (SOURCE_DIRECTORY / "package.xml").is_file() else INSTALL_DIRECTORY) / "config"


def command(
    towns: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="OpenDRIVE files.")],
    routes: Annotated[int, typer.Option(min=1, max=1000, help="Number of routes per town.")] = 1,
    seed: common.SeedOption = 0,
    length: Annotated[float, typer.Option(min=20, max=2000, help="Minimum route length, in m.")] = 300.0,
    mass: Annotated[float, typer.Option(min=0.3, max=3, help="Scale factor of the vehicle's mass.")] = 1.0,
    drag: Annotated[float, typer.Option(min=0, max=5, help="Scale factor of the vehicle's driving resistance.")] = 1.0,
    delay: Annotated[float, typer.Option(min=0, max=1, help="Actuation delay, in s.")] = 0.0,
    asynchronous: Annotated[
        bool, typer.Option("--asynchronous", help="Step in real time, without waiting for commands.")
    ] = False,
    own_route: Annotated[
        bool, typer.Option("--own-route", help="Publish no waypoints; the planner routes on the map.")
    ] = False,
    stopover: Annotated[bool, typer.Option("--stopover", help="Add an intermediate goal to each route.")] = False,
    objects: Annotated[Path, typer.Option(metavar="JSON", help="Sensor definition file.")] = CONFIG_DIRECTORY
    / "objects.json",
    image_width: Annotated[
        int, typer.Option(min=16, max=4096, help="Image width in pixels; overrides --objects.")
    ] = 128,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = CONFIG_DIRECTORY / "carla.yaml",
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Evaluate routes with traffic and lights against a mock of CARLA's ROS bridge."""
    settings = common.read_simulation_settings(config, assignments, model=model, device=device)
    from goalflow_ros.simulation.carla_mock.options import MockOptions
    from goalflow_ros.simulation.carla_mock.runner import evaluate_routes, summarize_routes

    options = MockOptions(
        towns=[town.absolute() for town in towns],
        objects=objects,
        routes=routes,
        seed=seed,
        length=length,
        mass=mass,
        drag=drag,
        delay=delay,
        synchronous=not asynchronous,
        waypoints=not own_route,
        stopover=stopover,
        image_width=image_width,
    )
    route_results = []
    for route in evaluate_routes(options, settings, partial(common.run_with_progress, description="Driving")):
        route_results.append(route)
        typer.echo(_format_route_result(route), err=True)
    summaries_by_town = {
        town.stem: summarize_routes([route for route in route_results if route["town"] == town.stem]) for town in towns
    }
    result = summarize_routes(route_results) | {"towns": summaries_by_town, "results": route_results}
    common.print_result(
        result, as_json, "\n".join(f"{name}: {_format_town_summary(town)}" for name, town in summaries_by_town.items())
    )
    if not result["success"]:
        raise GoalflowError("the ego vehicle completed no route")


def _format_route_result(route: dict[str, Any]) -> str:
    status = "completed" if route["success"] else f"FAILED at {route['progress']:.0%} ({route.get('last_state')})"
    title = f"{route['town']} seed {route['seed']}, {route['length']} m in {route['duration']} s"
    return f"{title}: {status}; {_format_faults(route)}"


def _format_town_summary(town: dict[str, Any]) -> str:
    return f"{town['success']} of {town['routes']} routes completed; {_format_faults(town)} on the worst route"


def _format_faults(metrics: dict[str, Any]) -> str:
    return (
        "{at_fault_collisions} at-fault collisions, {off_road:d} off the road, {red_lights} red lights run, "
        "{missed_ticks} of {ticks} ticks missed, tracking error (p95) {tracking_error_p95} m"
    ).format(**metrics)
