import pytest
from simulated_scenes import create_box, open_environment

from goalflow_ros.common.state import SPEED
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.scene import Kind


@pytest.fixture
def environment():
    with open_environment(2004) as environment:
        yield environment


def evaluate_straight_episode(environment, initial_speed, accelerations, objects):
    """Apply one of `accelerations` per step, with `objects` in place of the simulated traffic."""
    environment.state[SPEED] = initial_speed
    evaluator = MetricsEvaluator(environment)
    for acceleration in accelerations:
        environment.step(ControlCommand(0.0, acceleration, 0.0))
        environment.dynamic_objects = objects
        evaluator.record_step()
    return evaluator.compute_result()


def test_evaluator_detects_road_departure():
    with open_environment(2003) as environment:
        evaluator = MetricsEvaluator(environment)
        while not evaluator.is_episode_over:
            environment.step(ControlCommand(-0.15, 1.0, 0.0))
            evaluator.record_step()
        result = evaluator.compute_result()
    assert result.off_road
    assert (result.success, result.score) == (False, 0)


def test_evaluator_counts_collision_once(environment):
    parked_vehicle = create_box(advance_poses(environment.state, 20.0))
    result = evaluate_straight_episode(environment, 4.0, [0.0] * 70, parked_vehicle)
    assert (result.at_fault_collisions, result.contacts, result.success) == (1, 1, False)


@pytest.mark.parametrize(("obstacle_distance", "expected_count"), [(200.0, 1), (22.0, 0)])
def test_evaluator_counts_hard_braking_only_without_hazard(environment, obstacle_distance, expected_count):
    obstacle = create_box(environment.route.interpolate_poses(environment.ego_arc + obstacle_distance))
    result = evaluate_straight_episode(environment, 8.0, [0.0] * 9 + [-7.0] * 21, obstacle)
    assert (result.needless_brakes, result.contacts) == (expected_count, 0)


def test_evaluator_counts_red_light_violation_and_cyclist_contact(environment, monkeypatch):
    monkeypatch.setattr(environment, "get_red_light_arcs", lambda: [environment.start_arc + 8])
    cyclist = create_box(advance_poses(environment.state, 14.0), Kind.BICYCLE)
    result = evaluate_straight_episode(environment, 5.0, [0.0] * 25, cyclist)
    assert (result.red_lights, result.vulnerable_contacts) == (1, 1)
