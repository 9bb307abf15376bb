"""Degradations of simulated LiDAR ranges: dropouts, precipitation, a dark road and a blocked sector."""

from dataclasses import dataclass

import numpy as np

from goalflow_ros.common.state import Bools, Floats

MIN_PARTICLE_RANGE_M, MEAN_PARTICLE_RANGE_M = 1.0, 5.0


@dataclass(frozen=True)
class LidarEffects:
    dropout_probability: float = 0.0
    stray_probability: float = 0.0  # of a return from an airborne particle, at an exponentially distributed range
    ground_range: float = np.inf  # maximum range of returns from a wet or dark road, m
    blocked_sector: tuple[float, float] = (0.0, 0.0)  # azimuths, rad

    def apply(self, ranges: Floats, directions: Floats, is_ground: Bools, rng: np.random.Generator) -> Floats:
        """Return the degraded `ranges` (N,) in m of rays along `directions` (N, 3). Infinity is no return."""
        azimuths, draws = np.arctan2(directions[:, 1], directions[:, 0]), rng.random(len(ranges))
        ranges = np.where(
            (draws < self.dropout_probability) | (is_ground & (ranges > self.ground_range)), np.inf, ranges
        )
        particle_indices = np.flatnonzero(1 - draws < self.stray_probability)
        particle_ranges = MIN_PARTICLE_RANGE_M + rng.exponential(
            MEAN_PARTICLE_RANGE_M - MIN_PARTICLE_RANGE_M, len(particle_indices)
        )
        ranges[particle_indices] = np.minimum(ranges[particle_indices], particle_ranges)
        ranges[(azimuths > self.blocked_sector[0]) & (azimuths < self.blocked_sector[1])] = np.inf
        return ranges
