import json

import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

from goalflow_ros.cli.main import app
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.evaluation.scenario_selection import select_generated_scenarios
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners
from goalflow_ros.simulation.families.catalog import FAMILIES, SCRIPT_GENERATORS, generate_script
from goalflow_ros.simulation.families.environment import ScriptedEnvironment
from goalflow_ros.simulation.families.script import SCRIPT_TIMES_S, compute_starting_arcs
from goalflow_ros.simulation.sensors.rig import create_standard_rig

VEHICLE = Settings().vehicle
STEPS = np.arange(0, 150, 2)
SEEDS = range(6)


def compute_ego_footprints(script, arcs):
    centers = advance_poses(script.path.interpolate_poses(arcs), VEHICLE.center)
    return shapely.polygons(compute_box_corners(centers, np.array([VEHICLE.length, VEHICLE.width])))


def has_contact(script, ego_arcs):
    """Return whether the ego vehicle touches an actor if it is at `ego_arcs` at STEPS."""
    corners = [
        compute_box_corners(actor.path.interpolate_poses(actor.arcs[STEPS]), np.array(actor.size))
        for actor in script.actors
    ]
    return shapely.intersects(shapely.polygons(corners), compute_ego_footprints(script, ego_arcs)).any()


@pytest.mark.parametrize("scenario_type", SCRIPT_GENERATORS)
def test_route_is_on_road_and_comfortable_braking_avoids_every_actor(scenario_type):
    for seed in SEEDS:
        script = generate_script(scenario_type, seed, VEHICLE)
        footprints = compute_ego_footprints(script, np.arange(script.start_arc, script.finish_arc, 2.0))
        assert shapely.contains(script.road.ground.road, footprints).all()
        braking_times_s = np.clip(SCRIPT_TIMES_S[STEPS] - 0.5, 0.0, script.speed / 3.0)
        distances = script.speed * (np.minimum(SCRIPT_TIMES_S[STEPS], 0.5) + braking_times_s) - 1.5 * braking_times_s**2
        assert not has_contact(script, script.start_arc + distances)


@pytest.mark.parametrize("scenario_type", [*FAMILIES["ncap"], *FAMILIES["blocked-lane"]])
def test_constant_speed_leads_to_contact(scenario_type):
    for seed in SEEDS:
        script = generate_script(scenario_type, seed, VEHICLE)
        assert has_contact(script, script.start_arc + script.speed * SCRIPT_TIMES_S[STEPS])


def test_starting_actor_waits_and_then_arrives_on_time():
    arcs = compute_starting_arcs(speed=2.0, time_s=5.0, distance=6.0, acceleration_distance=1.5)
    assert arcs[[0, 12]] - arcs[50] == pytest.approx([-6.0, -6.0])
    assert np.diff(arcs).max() == pytest.approx(2.0 * STEP_S)


def test_contact_ends_episode_as_failure_with_impact_speed():
    script = generate_script("cpna", 0, VEHICLE)
    environment = ScriptedEnvironment(script, Settings(), create_standard_rig(), sensor_seed=0)
    evaluator, predicted_pose = MetricsEvaluator(environment), environment.get_true_futures().pose[0, 40]
    while not evaluator.is_episode_over:
        environment.step_to_state(environment.state + np.eye(11)[0] * script.speed * STEP_S)
        evaluator.record_step()
    result = evaluator.compute_result()
    assert evaluator.objects[40].pose[0] == pytest.approx(predicted_pose)
    assert not result.success
    assert (result.impact_speed, result.first_fault) == pytest.approx((script.speed, 5.0), abs=0.11)


def test_seed_selects_scenario_type():
    scenarios = select_generated_scenarios(len(FAMILIES["junction"]), 13, [], ["junction"])
    assert {scenario.scenario_type for scenario in scenarios} == set(FAMILIES["junction"])
    assert select_generated_scenarios(1, 15, [], ["junction"]) == scenarios[2:3]
    with pytest.raises(GoalflowError, match="expected one of blocked-lane"):
        select_generated_scenarios(1, 0, [], ["roundabout"])


def test_eval_reports_each_scenario_type(tmp_path):
    arguments = [
        "eval",
        "--generated=2",
        "--family=closed-road",
        "--family=ccrm",
        "--planner=pdm-closed",
        "--workers=1",
    ]
    summary = json.loads(CliRunner().invoke(app, [*arguments, f"--out={tmp_path / 'report.html'}", "--json"]).stdout)
    assert {name: group["successes"] for name, group in summary["groups"].items()} == {"ccrm": 1, "closed-road": 1}
    assert "stops_within_1_m" not in summary
