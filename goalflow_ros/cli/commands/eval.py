"""`goalflow eval`: closed-loop evaluation on generated or recorded scenarios."""

from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

DEFAULT_OUTPUT_PATH = Path("out/eval.html")
# The parameters of `command` that only affect how episodes are driven.
DRIVING_PARAMETERS = (
    *("seed", "max_junction_count", "planner", "objects", "no_gate", "sensors_only", "ablated_sensor", "open_loop"),
    *("worker_count", "ray_address", "model", "device", "config", "assignments"),
)


class PlannerChoice(str, Enum):
    GOALFLOW = "goalflow"
    LATTICE = "lattice"
    PDM_CLOSED = "pdm-closed"
    EXPERT = "expert"
    HUMAN = "human"


class ObjectChoice(str, Enum):
    PERCEIVED = "perceived"
    TRUE = "true"
    FUTURE = "future"


class SensorChoice(str, Enum):
    CAMERAS = "cameras"
    LIDAR = "lidar"


class SplitChoice(str, Enum):
    ALL = "all"
    DEVELOPMENT = "development"
    HELD_OUT = "held-out"


class EgoChoice(str, Enum):
    RECORDED = "recorded"
    ALL = "all"


def command(
    context: typer.Context,
    scenario_directory: Annotated[
        Path | None, typer.Option("--scenarios", metavar="DIR", help="Directory of recorded scenes to evaluate.")
    ] = None,
    split: Annotated[
        SplitChoice, typer.Option(help="Recorded scenes to evaluate. held-out does not list or animate failures.")
    ] = SplitChoice.ALL,
    ego: Annotated[
        EgoChoice, typer.Option(help="Ego vehicle of a recorded scene: the recording one, or each suitable one.")
    ] = EgoChoice.RECORDED,
    episode_count: Annotated[
        int | None, typer.Option("--generated", metavar="N", min=1, help="Number of generated episodes to evaluate.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the first generated episode.")] = 0,
    map_paths: Annotated[
        list[Path] | None,
        typer.Option("--map", metavar="XODR", help="Generate the episodes on this OpenDRIVE map or directory of maps."),
    ] = None,
    family_names: Annotated[
        list[str] | None,
        typer.Option("--family", metavar="NAME", help="Generate blocked-lane, junction or ncap episodes. Repeatable."),
    ] = None,
    max_junction_count: Annotated[
        int | None, typer.Option("--junctions", min=0, help="Maximum number of junctions on a generated route.")
    ] = None,
    planner: Annotated[
        PlannerChoice,
        typer.Option(help="Planner to evaluate. All except goalflow and lattice receive the ground truth."),
    ] = PlannerChoice.GOALFLOW,
    objects: Annotated[
        ObjectChoice, typer.Option(help="Objects that lattice receives. future adds their true futures to true.")
    ] = ObjectChoice.PERCEIVED,
    baseline: Annotated[
        str | None,
        typer.Option("--against", metavar="PLANNER|JSON", help="Paired comparison with a planner or a saved result."),
    ] = None,
    result_path: Annotated[
        Path | None, typer.Option("--results", metavar="JSON", help="Report this saved --json output; drive nothing.")
    ] = None,
    no_gate: Annotated[bool, typer.Option("--no-gate", help="Do not enforce trajectory validation.")] = False,
    sensors_only: common.SensorsOnlyOption = False,
    ablated_sensor: Annotated[
        SensorChoice | None,
        typer.Option("--blank", help="Remove this sensor from the network's input. The validator still receives it."),
    ] = None,
    open_loop: Annotated[bool, typer.Option(help="Also score plans along the recorded ego trajectory.")] = True,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="HTML", help="Output path of the report.")
    ] = DEFAULT_OUTPUT_PATH,
    worker_count: common.WorkersOption = 2,
    ray_address: common.RayOption = None,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Evaluate a planner in closed loop on generated or recorded scenes."""
    if result_path is not None:
        _reject_driving_options(context)
    settings = common.read_simulation_settings(config, assignments, model=model, device=device)
    from goalflow_ros.common.parallel import map_parallel
    from goalflow_ros.common.safe_output import OutputFile
    from goalflow_ros.evaluation.comparison import compare_results, require_common_scenes
    from goalflow_ros.evaluation.result_file import load_results
    from goalflow_ros.evaluation.runner import EvaluationConfig, evaluate_scenario
    from goalflow_ros.evaluation.scenario_selection import select_generated_scenarios, select_recorded_scenarios
    from goalflow_ros.evaluation.statistics import EpisodeRecord, aggregate_results
    from goalflow_ros.visualization.evaluation_report import is_evaluation_page

    sources = [scenario_directory, episode_count, result_path]
    if sum(source is not None for source in sources) != 1 or (map_paths and episode_count is None):
        raise GoalflowError("give either --scenarios DIR, --generated N with or without --map, or --results JSON")
    if scenario_directory is None and (split, ego) != (SplitChoice.ALL, EgoChoice.RECORDED):
        raise GoalflowError("--split and --ego require --scenarios DIR")
    if family_names and (episode_count is None or map_paths or max_junction_count is not None):
        raise GoalflowError("--family requires --generated N, without --map or --junctions")
    if baseline == PlannerChoice.HUMAN and episode_count is not None:
        raise GoalflowError("--against human requires --scenarios DIR, because only recorded scenes have a driver")
    baseline_path = _parse_baseline_path(baseline, is_driving=result_path is None)
    baseline_results = load_results(baseline_path) if baseline_path else []
    scenarios = []
    if scenario_directory is not None:
        split_name = None if split is SplitChoice.ALL else split.value
        scenarios = select_recorded_scenarios(scenario_directory, split_name, ego is EgoChoice.ALL)
    elif episode_count is not None:
        scenarios = select_generated_scenarios(episode_count, seed, map_paths or [], family_names or [])
    if baseline is not None and scenarios:
        scene_names = {scenario.name for scenario in scenarios}
        require_common_scenes(scene_names, {result["scene"] for result in baseline_results} or scene_names)
    output = OutputFile(
        output_path, "eval", is_evaluation_page, list(filter(None, [config, result_path, baseline_path]))
    )
    output.check_writable()

    def evaluate_scenarios(evaluation_config: EvaluationConfig) -> list[EpisodeRecord]:
        evaluate = partial(evaluate_scenario, config=evaluation_config)
        pending = map_parallel(evaluate, scenarios, worker_count, ray_address)
        return list(common.track_progress(pending, f"Driving {evaluation_config.planner}", len(scenarios)))

    shows_failures = split is not SplitChoice.HELD_OUT
    evaluation_config = EvaluationConfig(
        settings,
        planner.value,
        objects=objects.value,
        enforce_validation=not no_gate,
        sensors_only=sensors_only,
        ablated_sensor=ablated_sensor.value if ablated_sensor else None,
        max_junction_count=max_junction_count,
        open_loop=open_loop,
        renders_failures=shows_failures,
    )
    results = load_results(result_path) if result_path else evaluate_scenarios(evaluation_config)
    summary = aggregate_results(results) | {"report": str(output_path)}
    if baseline is not None:
        baseline_results = baseline_results or evaluate_scenarios(
            EvaluationConfig(
                settings, baseline, max_junction_count=max_junction_count, open_loop=False, renders_failures=False
            )
        )
        summary["comparison"] = {"baseline": baseline} | compare_results(results, baseline_results)
    page, text = _render_reports(str(result_path or planner.value), summary, results if shows_failures else None)
    output.write_bytes(page.encode(errors="replace"))
    common.print_result(summary, as_json, text)


def _reject_driving_options(context: typer.Context) -> None:
    """Raise `GoalflowError` if the command line has an option that `--results` would ignore."""
    names = [
        "/".join([*parameter.opts, *parameter.secondary_opts])
        for parameter in context.command.params
        if parameter.name in DRIVING_PARAMETERS
        and (source := context.get_parameter_source(parameter.name))
        and source.name == "COMMANDLINE"
    ]
    if names:
        raise GoalflowError(f"--results drives no episode, so it cannot be combined with {', '.join(names)}")


def _parse_baseline_path(baseline: str | None, is_driving: bool) -> Path | None:
    """Return the result file that `--against` names, or None if the option is absent or names a planner."""
    planner_names = [choice.value for choice in PlannerChoice]
    if baseline is None or (is_driving and baseline in planner_names):
        return None
    if not Path(baseline).exists():
        alternatives = f", or one of {', '.join(planner_names)}" if is_driving else ", because --results is given"
        raise GoalflowError(f"--against is {baseline!r}; expected an existing result file{alternatives}")
    return Path(baseline)


def _render_reports(name: str, summary: dict[str, Any], results: list[dict[str, Any]] | None) -> tuple[str, str]:
    """Return the HTML page and the plain text. They list the failures among `results`, unless it is None."""
    from goalflow_ros.evaluation.statistics import describe_failure, format_episode_name
    from goalflow_ros.evaluation.tables import create_tables, format_table
    from goalflow_ros.visualization.evaluation_report import render_evaluation_page

    title = f"{name} drove {summary['episodes']} episodes, {summary['distance'] / 1000:.1f} km."
    tables = create_tables(summary)
    failures = [
        (f"{format_episode_name(result)}: {describe_failure(result)}", result.get("animation"))
        for result in results or []
        if not result["success"]
    ]
    lines = [title, *map(format_table, tables), *(caption for caption, _ in failures), f"Report: {summary['report']}"]
    return render_evaluation_page(title, tables, None if results is None else failures), "\n".join(lines)
