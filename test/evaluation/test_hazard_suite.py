"""One episode of each hazard, and the assumptions of the hazard suite."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.state import SPEED, STATE_SIZE, STEP_S, YAW_RATE
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.hazard_suite import run_hazard_episode
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.scene import Boxes
from goalflow_ros.simulation.hazard_scenario import (
    HAZARD_NAMES,
    MAX_EGO_SPEED_MPS,
    MIN_EGO_SPEED_MPS,
    ONSET_TIME_S,
    REACTION_TIME_S,
    generate_hazard,
)
from goalflow_ros.simulation.sensors.lidar_effects import LidarEffects
from goalflow_ros.simulation.sensors.lidar_patterns import LIDAR_PATTERNS
from goalflow_ros.simulation.sensors.raycast import RaycastScene
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.simulation.sensors.rolling_lidar import RollingLidar

FIRST_SEED = 429 * len(HAZARD_NAMES)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + len(HAZARD_NAMES)), ids=HAZARD_NAMES)
def test_ego_stops_for_hazard_and_resumes_after_it_clears(seed):
    result = run_hazard_episode(seed, Settings(), enforce_validation=True)
    assert not result.crashed
    assert result.drove_on == result.clears


@pytest.mark.parametrize(
    "seed",
    [39, 45, 66, 143],
    ids=["drop-off at speed", "low false returns near the bumper", "sparse animal", "sparse pedestrian"],
)
def test_ego_passes_marginal_episode(seed):
    assert not run_hazard_episode(seed, Settings(), enforce_validation=True).has_failed


def test_ego_collides_without_validation():
    options = ["hazards", "--episodes=6", f"--seed={FIRST_SEED}", "--no-gate", "--workers=1", "--json"]
    result = json.loads(subprocess.check_output([sys.executable, "-m", "goalflow_ros.cli", *options]))
    assert list(result["hazards"]) == list(HAZARD_NAMES[:6])
    assert result["crashes"] >= 5


@given(st.sampled_from(HAZARD_NAMES), st.floats(MIN_EGO_SPEED_MPS, MAX_EGO_SPEED_MPS), st.integers(0, 2**31))
def test_generated_hazard_is_avoidable_by_braking(name, initial_speed, seed):
    vehicle = Settings().vehicle
    hazard, arc_length, speed = (
        generate_hazard(name, initial_speed, vehicle, np.random.default_rng(seed)),
        0.0,
        initial_speed,
    )
    for time_s in np.arange(100) * STEP_S:
        is_braking = time_s > ONSET_TIME_S + REACTION_TIME_S - STEP_S / 2
        next_speed = max(speed - vehicle.max_deceleration * STEP_S * is_braking, 0.0)
        hazard = hazard.advance_step(time_s, False, initial_speed)
        arc_length, speed = arc_length + STEP_S * (speed + next_speed) / 2, next_speed
        assert arc_length + vehicle.front + 1.5 < hazard.arc_length - hazard.size[0] / 2


def test_rolling_sweep_is_deskewed():
    """Without deskewing, the returns from the wall would spread over more than 1 m at 25 m/s in a curve."""
    previous_state = np.zeros(STATE_SIZE)
    previous_state[[SPEED, YAW_RATE]] = 25, 0.1
    state = np.r_[2.5, 0.0125, 0.01, previous_state[SPEED:]]
    wall = Boxes(np.zeros(1, int), np.zeros(1, int), np.array([[1, 80, 3]]), np.array([[15.5, 0, 0]]), np.zeros((1, 2)))
    lidar = RollingLidar(
        replace(create_standard_rig(), range_noise=0.0),
        LIDAR_PATTERNS["32 beams, dense horizon"],
        np.random.default_rng(0),
    )
    points = lidar.render_sweep(10**9, previous_state, state, RaycastScene(wall), LidarEffects())
    assert len(points) > 1000
    assert to_parent_frame(points[:, :2], state)[:, 0] == pytest.approx(15, abs=0.03)
