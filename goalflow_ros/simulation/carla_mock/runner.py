"""Runs the CARLA mock with the nodes, remappings and parameters of `carla.launch.py`."""

import json
from collections.abc import Iterator
from typing import Any

from goalflow_ros.carla.topic_mapping import create_bridge_configuration
from goalflow_ros.config import Settings
from goalflow_ros.config.updates import apply_changes
from goalflow_ros.node_launcher import (
    NodeLauncher,
    NodeProcess,
    ProgressConsumer,
    format_remap_arguments,
    open_isolated_launcher,
)
from goalflow_ros.simulation.carla_mock.options import MockOptions

SUMMED_KEYS = (
    *("success", "reached_goal", "at_fault_collisions", "red_lights", "off_road"),
    *("stops_at_red", "ticks", "missed_ticks"),
)
MAXIMIZED_KEYS = "tracking_error_p95", "route_offset_p95"

RouteResult = dict[str, Any]


def evaluate_routes(
    options: MockOptions, settings: Settings, consume_progress: ProgressConsumer
) -> Iterator[RouteResult]:
    """Yield the result of each route. The same node processes run all routes in all towns."""
    bridge = create_bridge_configuration(options.objects, options.role_name, lockstep=options.synchronous)
    settings = apply_changes(settings, bridge.parameters)
    remap_arguments = format_remap_arguments([("__ns", bridge.namespace), *bridge.remappings])
    with open_isolated_launcher() as launcher:
        objects_file = launcher.directory / "objects.json"
        objects_file.write_text(json.dumps(bridge.objects))
        launcher.start_node("goalflow_ros.ros.planner_node", settings, *remap_arguments)
        launcher.start_node("goalflow_ros.ros.follower_node", settings, *remap_arguments)
        launcher.start_node("goalflow_ros.ros.carla_adapter", settings, *remap_arguments, use_sim_time=False)
        mock_node = start_mock_node(launcher, options.model_copy(update={"objects": objects_file}))
        yield from read_route_results(launcher, mock_node, consume_progress)


def start_mock_node(launcher: NodeLauncher, options: MockOptions) -> NodeProcess:
    return launcher.start_node(
        "goalflow_ros.ros.tools.carla_mock_node", Settings(), options.model_dump_json(), use_sim_time=False
    )


def read_route_results(
    launcher: NodeLauncher, mock_node: NodeProcess, consume_progress: ProgressConsumer
) -> Iterator[RouteResult]:
    """Yield each result that `mock_node` prints. `consume_progress` is called once per route."""
    lines = launcher.read_output_lines(mock_node)
    pending_results: list[RouteResult] = []

    def iterate_progress() -> Iterator[float]:
        for line in lines:
            if line.startswith("{"):
                pending_results.append(json.loads(line))
                return
            if line[:1].isdigit():
                yield float(line)

    while True:
        consume_progress(iterate_progress())
        if not pending_results:
            return
        yield pending_results.pop()


def summarize_routes(routes: list[RouteResult]) -> dict[str, Any]:
    """Return the sum of each count, and the maximum of each percentile, over `routes`."""
    sums = {key: sum(route[key] for route in routes) for key in SUMMED_KEYS}
    maxima = {
        key: max((route[key] for route in routes if route[key] is not None), default=None) for key in MAXIMIZED_KEYS
    }
    return {"routes": len(routes), **sums, **maxima}
