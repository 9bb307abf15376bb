import numpy as np
import pytest
from simulated_scenes import EASTING_M, NORTHING_M, STEP_INDICES, create_track, write_scenario

from goalflow_ros.config import Settings
from goalflow_ros.simulation.datasets.scenario_loader import load_scenario
from goalflow_ros.simulation.log_replay import LogReplayEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig


def create_environment(directory, **options):
    return LogReplayEnvironment(load_scenario(write_scenario(directory, **options)), Settings(), create_standard_rig())


def test_route_follows_recorded_lane_change_and_extends_beyond_map(tmp_path):
    environment = create_environment(tmp_path, ego_y=0.4 + 3.0 / (1 + np.exp((35 - STEP_INDICES) / 5)))
    x, y = (environment.route.xy - [EASTING_M, NORTHING_M]).T
    assert np.abs(y[x < 12]).max() < 0.01
    assert np.abs(y[x > 55] - 3.5).max() < 0.01
    assert np.abs(np.diff(y)).max() < 0.2
    assert environment.destination[0] - EASTING_M > 250
    assert environment.road_surface.bounds[2] - EASTING_M > 300


def test_route_follows_recorded_trajectory_without_lanes(tmp_path):
    environment = create_environment(tmp_path, ego_y=1.0, has_lanes=False)
    assert np.abs(environment.route.xy[:, 1] - NORTHING_M - 1.0).max() < 0.01


@pytest.mark.parametrize(("ego_speed", "lane_limit", "expected"), [(10, None, 14), (17.3, None, 18), (17.3, 11.0, 11)])
def test_speed_limit_prefers_lane_limit_to_setting_and_recorded_speed(tmp_path, ego_speed, lane_limit, expected):
    assert create_environment(tmp_path, ego_speed=ego_speed, speed_limit=lane_limit).settings.speed_limit == expected


def test_lidar_is_accurate_at_large_map_coordinates(tmp_path):
    points = create_environment(tmp_path, tracks=[create_track(10.0, 3.13)]).render_frame().points
    side_points = points[(points[:, 2] > 0.4) & (points[:, 2] < 1.3) & (points[:, 0] > 9.6)]
    assert np.median(side_points[:, 1]) == pytest.approx(3.13 - 0.9, abs=0.01)
