import numpy as np
import pytest
import shapely
from simulated_scenes import create_box, open_environment

from goalflow_ros.baselines.expert.path_optimizer import optimize_path
from goalflow_ros.baselines.expert.planner import ExpertPlanner
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.closed_loop import run_closed_loop
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners


@pytest.mark.parametrize("seed", [2008, 2020, 2021, 2026])  # with 2008, a stopped vehicle protrudes into a turn
def test_expert_reaches_goal(seed):
    with open_environment(seed) as environment:
        evaluator = MetricsEvaluator(environment)
        assert max(run_closed_loop(evaluator, ExpertPlanner(environment).compute_trajectory)) > 0.99
        result = evaluator.compute_result()
    assert result.success
    assert result.score > 0.9
    assert result.goal_error < 1


def test_optimize_path_passes_parked_vehicle_and_returns_to_route():
    route, vehicle = Polyline(np.c_[np.arange(200.0), np.zeros(200)]), Settings().vehicle
    path = optimize_path(route, np.full(200, 10.0), shapely.box(-9, -2, 209, 6), create_box([100, -1.5, 0]), vehicle)
    center_poses = advance_poses(path.interpolate_poses(path.arc_lengths), vehicle.center)
    footprints = shapely.polygons(compute_box_corners(center_poses, np.array([5.176, 2.297])))
    assert shapely.distance(footprints, shapely.box(98, -2.5, 102, -0.5)).min() > 0.35
    assert np.abs(path.xy[np.r_[:60, 150:200], 1]).max() < 0.05
