"""Detection of sweeps that the driver has already deskewed."""

import numpy as np
import pytest

from goalflow_ros.common.state import SPEED, STATE_SIZE, X
from goalflow_ros.inputs.deskew import DeskewDetector


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("mode", "is_skewed", "expected"),
    [("auto", True, True), ("auto", False, False), ("always", False, True), ("never", True, False)],
)
def test_deskew_detector_distinguishes_skewed_from_deskewed_sweeps(seed, mode, is_skewed, expected):
    rng, detector, state = np.random.default_rng(seed), DeskewDetector(mode), np.zeros(STATE_SIZE)
    landmarks = rng.uniform([-30, -15, 1], [50, 15, 2], (200, 3))
    state[SPEED], start_phase = rng.uniform(5, 20), rng.random()
    for step in range(15):
        state[X] = state[SPEED] * step / 10
        points = (landmarks + rng.normal(0, 0.02, landmarks.shape) - [state[X], 0, 0]).T.copy()
        times = 0.1 * ((np.arctan2(points[1], points[0]) / (2 * np.pi) + start_phase) % 1)
        points[0] -= is_skewed * state[SPEED] * times
        detector.observe_sweep(points, times, state)
    assert detector.needs_deskew == expected
