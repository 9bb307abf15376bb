"""`goalflow map`: loads a map file, draws it, and drives routes on it in closed loop."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from goalflow_ros.cli import common

if TYPE_CHECKING:
    from goalflow_ros.maps.lanes import Lanes


def command(
    map_path: Annotated[Path, typer.Argument(metavar="FILE", help="An OpenDRIVE (.xodr) or Lanelet2 (.osm) map.")],
    route_count: Annotated[
        int, typer.Option("--routes", metavar="N", min=0, max=10_000, help="Number of random routes to drive.")
    ] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the first route.")] = 0,
    image_path: Annotated[
        Path | None, typer.Option("--draw", metavar="PNG", help="Draw the map and the driven routes.")
    ] = None,
    worker_count: common.WorkersOption = 2,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Check a map file: load it, draw it, and drive routes on it. Exits with 1 if a route fails."""
    options = {"map.file": map_path, "model": model, "device": device}
    settings = common.read_simulation_settings(config, assignments, **options)
    import numpy as np

    from goalflow_ros.common.safe_output import OutputFile
    from goalflow_ros.maps.loading import load_hd_map
    from goalflow_ros.visualization.map_view import draw_map, is_map_drawing

    output = image_path and OutputFile(image_path, "map", is_map_drawing, [map_path, *([config] if config else [])])
    if output:
        output.check_writable()
    start_time = time.perf_counter()
    hd_map = load_hd_map(settings.map)
    load_time_s = time.perf_counter() - start_time
    summary: dict[str, Any] = {**_summarize_lanes(hd_map.graph.lanes), "load_time": round(load_time_s, 2)}
    lines = [
        "{segments} lane segments, {length:,.0f} m, loaded in {load_time:.2f} s".format_map(summary),
        "{dead_ends} dead ends, {stop_signs} stop signs, {yield_signs} yield signs".format_map(summary),
        f"Traffic light ids: {' '.join(map(str, summary['light_ids'])) or 'none'}",
    ]
    results = []
    if route_count:
        from goalflow_ros.common.parallel import map_parallel
        from goalflow_ros.evaluation.map_routes import drive_map_route

        drive_route = partial(drive_map_route, hd_map=hd_map, settings=settings)
        pending = map_parallel(drive_route, list(range(seed, seed + route_count)), worker_count, None)
        for result in pending:
            results.append(result)
            typer.echo(_describe_route(result), err=True)
        lines += _format_results(results)
    if output:
        output.write_bytes(draw_map(hd_map, [(np.array(result["path"]), result["success"]) for result in results]))
        lines.append(f"Drawing: {image_path}")
    common.print_result(summary | {"routes": results}, as_json, "\n".join(lines))
    if not all(result["success"] for result in results):
        raise typer.Exit(1)


def _summarize_lanes(lanes: "Lanes") -> dict[str, Any]:
    import numpy as np

    from goalflow_ros.maps.lanes import StopType

    ids = {item: sorted({line.source_id for line in lanes.stop_lines if line.type == item}) for item in StopType}
    sources, first_links = np.unique(lanes.links[:, 0], return_index=True)
    steps = lanes.poses[lanes.links[first_links, 1], :2] - lanes.poses[sources, :2]
    return {
        "segments": len(lanes.source_ids),
        "length": round(float(np.hypot(*steps.T).sum())),
        "dead_ends": len(lanes.poses) - len(sources),
        "light_ids": ids[StopType.LIGHT],
        "stop_signs": len(ids[StopType.STOP]),
        "yield_signs": len(ids[StopType.YIELD]),
    }


def _format_results(results: list[dict[str, Any]]) -> list[str]:
    successes, distance, lights, red_lights = (
        sum(result[key] for result in results) for key in ("success", "distance", "lights", "red_lights")
    )
    return [
        f"{successes} of {len(results)} routes succeeded: {distance:,.0f} m, {lights} lights, {red_lights} run on red",
        *(_describe_route(result) for result in results if not result["success"]),
    ]


def _describe_route(result: dict[str, Any]) -> str:
    from goalflow_ros.evaluation.statistics import describe_failure

    outcome = "{distance:.0f} m in {duration:.0f} s, {lights} lights".format_map(result)
    if not result["success"]:
        outcome = f"{describe_failure(result)}; ended at {tuple(result['path'][-1])} {result['last_reason']}"
    return f"seed {result['seed']}: {outcome.strip()}"
