"""The recent ego states, and the detection of jumps in time or pose."""

from collections import deque
from typing import Final

import numpy as np

from goalflow_ros.common.state import HEADING, SPEED, YAW_RATE, Floats
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame, wrap_angle

PAST_TIMES_S: Final = np.array([-1.5, -1.0, -0.5, 0.0])
MAX_FRAME_GAP_S: Final = 1.0
# Tolerances against dead reckoning: a constant, plus a rate times the interval between the two frames.
MAX_POSITION_JUMP_M, POSITION_TOLERANCE_MPS = 0.5, 2.0
MAX_HEADING_JUMP_RAD, HEADING_TOLERANCE_RADPS = 0.1, 0.5


class EgoHistory:
    """States (11,) in the odometry frame, with their stamps."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, Floats]] = deque(maxlen=256)

    def append(self, stamp_ns: int, state: Floats) -> None:
        self._samples.append((stamp_ns, state))

    def is_continuous(self, stamp_ns: int, state: Floats) -> bool:
        """Return whether `state` agrees with dead reckoning from the last sample; False if there is none."""
        if not self._samples:
            return False
        last_stamp_ns, last_state = self._samples[-1]
        dt = (stamp_ns - last_stamp_ns) * 1e-9
        mean_state = (last_state + state) / 2
        heading_change = wrap_angle(state[HEADING] - last_state[HEADING])
        expected = advance_poses(last_state[:3] + np.array([0, 0, heading_change / 2]), mean_state[SPEED] * dt)
        return bool(
            0 < dt <= MAX_FRAME_GAP_S
            and np.hypot(*(state[:2] - expected[:2])) < MAX_POSITION_JUMP_M + POSITION_TOLERANCE_MPS * dt
            and abs(heading_change - mean_state[YAW_RATE] * dt) < MAX_HEADING_JUMP_RAD + HEADING_TOLERANCE_RADPS * dt
        )

    def interpolate_past_states(self) -> Floats:
        """Return the states (4, 11) at PAST_TIMES_S in the latest axle frame, or (0, 11) if the history is shorter."""
        latest_stamp_ns, latest_state = self._samples[-1]
        times = np.array([stamp_ns - latest_stamp_ns for stamp_ns, _ in self._samples]) * 1e-9
        if times[0] > PAST_TIMES_S[0] + 1e-3:
            return np.zeros((0, len(latest_state)))
        fractional_indices = np.interp(PAST_TIMES_S, times, np.arange(len(times)))
        before, after = (
            to_local_frame(np.array([self._samples[int(index)][1] for index in indices]), latest_state)
            for indices in (fractional_indices, np.ceil(fractional_indices))
        )
        return before + (fractional_indices % 1)[:, None] * (after - before)
