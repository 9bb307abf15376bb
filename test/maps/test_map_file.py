"""`map.file` in replay, the doctor, the Python API and `goalflow map`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import street
from lanelet_town import STOP_LINE_M, WEST, get_light_id, write_lanelet_town
from typer.testing import CliRunner

import goalflow_ros
from goalflow_ros.bags.playback import PlaybackOptions
from goalflow_ros.cli.main import app
from goalflow_ros.common.state import SPEED
from goalflow_ros.doctor.runner import diagnose_bag
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.maps.loading import load_hd_map
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import Level
from goalflow_ros.replay.running import ReplayJob, replay_bag
from goalflow_ros.simulation.map_scenario import MapEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.visualization.map_view import is_map_drawing

START_POSE, GOAL = np.array([-32.0, -1.75, 0.0]), np.array([50.0, -1.75])


@pytest.fixture
def settings(tmp_path):
    return goalflow_ros.load_settings(overrides={"map.file": write_lanelet_town(tmp_path)})


def write_town_bag(path):
    """Write an approach to the western light, with the odometry in the frame `map`."""

    def edit_message(tick, topic, spec):
        if topic == "goal_pose":
            return topic, inputs.build_goal(street.get_stamp_ns(tick), GOAL, "map")
        if topic == "odom":
            return topic, street.replace_fields(spec, header=spec.fields["header"] | {"frame_id": "map"})
        return topic, spec

    return street.write_bag(path, 6, edit_message, origin=START_POSE)


@pytest.mark.parametrize("state", [goalflow_ros.LightState.RED, goalflow_ros.LightState.GREEN])
def test_map_router_plan_stops_only_at_red_light(settings, state):
    frame = replace(street.create_frame(0, origin=START_POSE), destination=GOAL)
    routed_frame = goalflow_ros.MapRouter(settings).route_frame(frame, {get_light_id(WEST): state})
    plan = goalflow_ros.create_planner(settings, street.ConstantSpeedGenerator()).compute_plan(routed_frame)
    is_before_line = plan.trajectory.states[-1, 0] + settings.vehicle.front < -STOP_LINE_M
    assert is_before_line == (state is goalflow_ros.LightState.RED)


def test_replay_routes_on_map_file(settings, tmp_path):
    plans = []
    planner = street.FaultInjectingPlanner(settings, lambda plan: plans.append(plan) or plan)
    replay_bag(ReplayJob(write_town_bag(tmp_path / "in"), tmp_path / "out", settings=settings), lambda _: None, planner)
    assert "traffic light 900 has no state" in plans[-1].reason
    assert plans[-1].trajectory.states[-1, SPEED] < street.EGO_SPEED_MPS / 2


def test_doctor_reports_invalid_map_file(settings, tmp_path):
    (tmp_path / "lanelet2_map.osm").write_text("<osm/>")
    findings = diagnose_bag(write_town_bag(tmp_path / "in"), PlaybackOptions(), settings, list)
    errors = [finding.message for finding in findings if finding.level is Level.ERROR]
    assert any("lanelet2_map.osm: the map has no driving lane" in message for message in errors), errors


def test_map_environment_counts_red_light_violations(settings):
    hd_map, counts = load_hd_map(settings.map), {}
    for is_red in (True, False):
        environment = MapEnvironment(hd_map, 0, settings, create_standard_rig())
        while bool(environment.get_red_light_arcs()) != is_red:
            environment.step_to_state(environment.state)
        evaluator = MetricsEvaluator(environment)
        environment.state = np.r_[environment.destination, np.zeros(8)]
        evaluator.record_step()
        counts[is_red] = evaluator.compute_result().red_lights
    assert counts[True] > 0
    assert counts[False] == 0


def test_map_command_drives_route_through_light_and_draws_it(settings, tmp_path):
    image_path = tmp_path / "town.png"
    arguments = ["map", settings.map.file, "--routes", "1", "--workers", "1", "--draw", str(image_path), "--json"]
    result = CliRunner().invoke(app, [*arguments, "--set", "inputs.cycle_period=0.3"], catch_exceptions=False)
    summary = json.loads(result.stdout)
    assert (summary["segments"], summary["light_ids"]) == (20, [900, 901, 902, 903])
    assert [(route["success"], route["lights"]) for route in summary["routes"]] == [(True, 1)]
    assert result.exit_code == 0
    assert is_map_drawing(image_path)
