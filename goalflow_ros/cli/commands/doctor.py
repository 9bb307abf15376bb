"""`goalflow doctor`: checks the planner's inputs and the system."""

import textwrap
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from goalflow_ros.cli import common
from goalflow_ros.common.errors import GoalflowError

DEFAULT_LIVE_DURATION_S = 3.0


def command(
    bag: Annotated[
        Path | None, typer.Argument(help="Bag to check. Default: the live system in your ROS domain.")
    ] = None,
    duration: Annotated[
        float | None, typer.Option(min=0.5, max=1e6, help="Duration to check, in s. Default: 3, or the whole bag.")
    ] = None,
    namespace: Annotated[str, typer.Option(help="Namespace of the planner on a live system.")] = "",
    topic_mappings: common.MapOption = None,
    model: common.ModelOption = None,
    device: common.DeviceOption = None,
    config: common.ConfigOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Check a live system or a bag for faults that would stop the planner."""
    settings = common.read_settings(config, assignments, model=model, device=device)
    from goalflow_ros.bags.playback import PlaybackOptions
    from goalflow_ros.doctor.runner import diagnose_bag, diagnose_live_system, group_by_check

    if bag:
        consume_progress = partial(common.run_with_progress, description="Reading")
        options = PlaybackOptions(duration=duration, maps=topic_mappings or [])
        findings = diagnose_bag(bag, options, settings, consume_progress)
    else:
        typer.echo("Checking the input topics, then the model.", err=True)
        findings = diagnose_live_system(duration or DEFAULT_LIVE_DURATION_S, namespace, topic_mappings or [], settings)
    checks = {
        check: {
            "level": max(finding.level for finding in group).name.lower() if group else "unchecked",
            "findings": [finding.message for finding in group],
        }
        for check, group in group_by_check(findings).items()
        if group or check != "planner"
    }
    failed_checks = [check for check, result in checks.items() if result["level"] == "error"]
    lines = [
        f"{result['level']:10}{check:15}" + textwrap.indent("\n".join(result["findings"]), " " * 25).lstrip()
        for check, result in checks.items()
    ]
    common.print_result({"ok": not failed_checks, "checks": checks}, as_json, "\n".join(map(str.rstrip, lines)))
    if failed_checks:
        raise GoalflowError(f"the planner would not drive; failed checks: {', '.join(failed_checks)}")
