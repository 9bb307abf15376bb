import subprocess
import sys

import libsumo
import numpy as np
import pytest
import shapely
from simulated_scenes import open_environment

from goalflow_ros.common.state import SPEED
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.simulation.agents.sumo_traffic import EGO_ID
from goalflow_ros.simulation.generated_scenario import FIRST_TRAINING_SEED, TRAFFIC_JAM_SEED_INTERVAL


def test_episode_is_deterministic_for_seed():
    def simulate_episode():
        with open_environment(2001) as environment:
            for _ in range(20):
                environment.step(ControlCommand(0.0, 1.0, 0.0))
            frame = environment.render_frame()
            return frame.points, frame.cameras["left"].image, environment.dynamic_objects.pose

    for first, second in zip(simulate_episode(), simulate_episode(), strict=True):
        assert first.size
        assert np.array_equal(first, second)


@pytest.mark.parametrize("first_seed", [0, FIRST_TRAINING_SEED])
@pytest.mark.parametrize("is_training_scenario", [False, True])
def test_traffic_jam_depends_on_training_argument_and_not_on_seed_range(first_seed, is_training_scenario):
    seed = first_seed + TRAFFIC_JAM_SEED_INTERVAL - 1
    with open_environment(seed, is_training_scenario=is_training_scenario) as environment:
        is_traffic_jam = environment.town.is_highway and environment.state[SPEED] == 0
    assert is_traffic_jam == is_training_scenario


@pytest.mark.parametrize("steering", [-0.1, 0.03])
def test_sumo_maps_off_road_ego_to_lane(steering):
    with open_environment(2005) as environment:
        while environment.route_deviation < 12:
            environment.step(ControlCommand(steering, 1.0, 0.0))
            assert libsumo.vehicle.getLaneID(EGO_ID)


def test_opendrive_town_keeps_coordinates_and_synchronizes_lights_with_sumo(real_data):
    map_path = real_data / "maps" / "Town02.xodr"
    with open_environment(2000, opendrive=map_path, has_traffic_lights=True, time_step_s=0.05) as environment:
        lane_points = shapely.multipoints([point for lane in environment.town.lanes for point in lane.getShape()])
        expected_bounds = -7.46, -306.56, 193.74, -105.39  # from CARLA's OpenDRIVE reader
        assert np.allclose(lane_points.bounds, expected_bounds, atol=0.2)
        evaluator, light = MetricsEvaluator(environment), environment.traffic_lights[0]
        for _ in range(200):
            environment.step(ControlCommand(0.0, -1.0, 0.0))
            evaluator.record_step()
            links = libsumo.lane.getLinks(light.edge.getLanes()[-1].getID())
            assert {link[5] for link in links} == {light.get_color(environment.time)[0]}
        assert len(evaluator.states) == 101


def test_simulator_import_prints_nothing():
    command = [sys.executable, "-c", "import goalflow_ros.simulation.agents.sumo_traffic"]
    assert subprocess.check_output(command) == b""
