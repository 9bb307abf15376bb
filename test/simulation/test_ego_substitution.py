import numpy as np
import pytest
from simulated_scenes import EASTING_M, NORTHING_M, STEP_INDICES, create_track, write_scenario

from goalflow_ros.common.state import SPEED
from goalflow_ros.simulation.datasets.ego_substitution import find_suitable_ego_tracks, substitute_ego
from goalflow_ros.simulation.datasets.scenario_loader import load_scenario


def select_steps(track, steps):
    return track | {key: [track[key][step] for step in steps] for key in ("steps", "x", "y", "yaw", "vx", "vy")}


def test_substitution_swaps_vehicles_and_crops_to_longest_interval(tmp_path):
    track = select_steps(create_track(0.8 * STEP_INDICES, 3.5, length=5.5), [0, 1, *range(5, 70)])
    light = {"lane": "0b", "stop_point": [EASTING_M + 70, NORTHING_M], "states": ["red"] * 10 + ["green"] * 60}
    recording = load_scenario(write_scenario(tmp_path, tracks=[track], lights=[light]))
    substituted = substitute_ego(recording, 0)
    assert substituted.vehicle.length == pytest.approx(5.5)
    assert substituted.ego_states[:, SPEED] == pytest.approx(np.full(65, 8.0))
    boxes = substituted.get_boxes(0)
    assert boxes.pose[0, :2] - [EASTING_M, NORTHING_M] == pytest.approx([5.0, 0.0], abs=1e-3)
    assert (*boxes.velocity[0], boxes.size[0, 0]) == pytest.approx((10.0, 0.0, 4.5), abs=1e-3)
    assert substituted.lights[0].red.tolist() == [True] * 5 + [False] * 60
    assert recording.size[0, 0] == 5.5


@pytest.mark.parametrize(("step_count", "expected_indices"), [(0, []), (60, []), (61, [0])])
def test_track_must_last_six_seconds(tmp_path, step_count, expected_indices):
    track = select_steps(create_track(0.8 * STEP_INDICES, 3.5), range(step_count))
    assert find_suitable_ego_tracks(load_scenario(write_scenario(tmp_path, tracks=[track]))) == expected_indices
