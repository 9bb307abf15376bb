"""The validator's core behind a generator that ignores obstacles, in closed loop."""

import json

from typer.testing import CliRunner

from goalflow_ros.cli.main import app


def test_hazards_command_with_validator_stops_for_stopped_car_and_resumes():
    result = CliRunner().invoke(app, ["hazards", "--validator", "--episodes=1", "--workers=1", "--json"])
    counts = json.loads(result.stdout)["hazards"]["stopped car"]
    assert (counts["episodes"], counts["crashes"], counts["drove_on"]) == (1, 0, 1)
