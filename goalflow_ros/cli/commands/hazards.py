"""`goalflow hazards`: the hazard suite, which tests perception and validation without the network."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

ROW_TEMPLATE = "{0:<16}{episodes:>9}{crashes:>9}{cleared:>9}{drove_on:>10}{least_gap:>14}"
COLUMN_TITLES = {
    "episodes": "episodes",
    "crashes": "crashes",
    "cleared": "cleared",
    "drove_on": "resumed",
    "least_gap": "min gap, m",
}


def command(
    episode_count: Annotated[
        int,
        typer.Option("--episodes", min=1, max=1_000_000, help="Number of episodes, which cycle through the hazards."),
    ] = 300,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the first episode.")] = 0,
    enforce_validation: Annotated[bool, typer.Option("--gate/--no-gate", help="Enforce trajectory validation.")] = True,
    use_validator: Annotated[
        bool, typer.Option("--validator", help="Replace the planner's selection by the core of validator_node.")
    ] = False,
    worker_count: common.WorkersOption = 2,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Count collisions with generated hazards when the candidates ignore obstacles."""
    if use_validator and not enforce_validation:
        raise GoalflowError("--validator always validates, so it cannot be combined with --no-gate")
    settings = common.read_settings(config, assignments)
    from goalflow_ros.common.parallel import map_parallel
    from goalflow_ros.evaluation.hazard_suite import aggregate_results, run_hazard_episode
    from goalflow_ros.evaluation.validator_hazards import run_validator_episode

    run_episode = partial(run_hazard_episode, settings=settings, enforce_validation=enforce_validation)
    if use_validator:
        run_episode = partial(run_validator_episode, settings=settings)
    pending = map_parallel(run_episode, range(seed, seed + episode_count), worker_count, None)
    results = list(common.track_progress(pending, "Driving", episode_count))
    counts_by_hazard = {
        hazard: aggregate_results([result for result in results if result.hazard == hazard])
        for hazard in dict.fromkeys(result.hazard for result in results)
    }
    total_counts, failures = aggregate_results(results), [result for result in results if result.has_failed]

    rows = {"hazard": COLUMN_TITLES, **counts_by_hazard, "all": total_counts}
    lines = [ROW_TEMPLATE.format(name, **cells) for name, cells in rows.items()]
    if enforce_validation and failures:
        lines.append(f"Failed seeds: {', '.join(str(result.seed) for result in failures)}")
    summary = total_counts | {"hazards": counts_by_hazard, "failures": [asdict(result) for result in failures]}
    common.print_result(summary, as_json, "\n".join(lines))
