"""The effective sensor range, and the speed limit when precipitation or spray degrades it."""

import math
from collections import deque
from typing import Final

from goalflow_ros.config import Settings
from goalflow_ros.perception.pipeline import Perception

RANGE_HOLD_S: Final = 0.5  # the drivable range is the maximum over this time, since the last ring is intermittent
CLUTTER_TIME_CONSTANT_S: Final = 1.0
CLUTTER_HYSTERESIS: Final = 0.5  # poor visibility ends below this fraction of `world.max_clutter`
MAX_DEGRADED_RANGE_M: Final = 35.0  # in clutter, the few returns of a more distant object resemble noise
MIN_SPEED_LIMIT_MPS: Final = 2.0  # lower speeds are left to the observed-space rule


class VisibilityMonitor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._ranges: deque[tuple[float, float]] = deque(maxlen=64)  # time and drivable range
        self._clutter_fraction = 0.0
        self._is_poor = False

    def update(self, perception: Perception, time: float) -> tuple[float, float, str]:
        """Return `World.sight` in m, a speed limit in m/s that may be infinite, and the reason for that limit."""
        weight = 1 - math.exp((self._ranges[-1][0] - time) / CLUTTER_TIME_CONSTANT_S) if self._ranges else 1.0
        self._clutter_fraction += weight * (perception.clutter_fraction - self._clutter_fraction)
        self._ranges.append((time, perception.drivable_range))
        drivable_range = max(distance for past_time, distance in self._ranges if time - past_time <= RANGE_HOLD_S)
        sensor_range = min(perception.sensor_range, drivable_range)
        threshold = self.settings.world.max_clutter * (CLUTTER_HYSTERESIS if self._is_poor else 1.0)
        self._is_poor = self._clutter_fraction > threshold
        if not self._is_poor:
            return sensor_range, math.inf, ""
        distance = max(min(drivable_range, MAX_DEGRADED_RANGE_M) - self.settings.vehicle.front, 0.0)
        limit = max(math.sqrt(2 * self.settings.gate.comfortable_deceleration * distance), MIN_SPEED_LIMIT_MPS)
        warning = (
            f"poor visibility: {self._clutter_fraction:.1%} of the LiDAR returns are airborne noise and the road is "
            f"visible for {distance:.0f} m, so the speed is limited to {limit:.1f} m/s"
        )
        return sensor_range, limit, warning
