"""95% confidence intervals and significance tests for episodes that are correlated within a scene."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from goalflow_ros.common.state import Floats

RESAMPLE_COUNT: Final = 4000
INTERVAL_PERCENTILES: Final = (2.5, 97.5)
MIN_WEIGHT: Final = 1e-9
TIE_TOLERANCE: Final = 1e-9


class SceneBootstrap:
    """The cluster bootstrap: a resample draws whole scenes with replacement. Arguments hold one value per episode."""

    def __init__(self, scene_names: Sequence[str]) -> None:
        names, self._scene_indices = np.unique(scene_names, return_inverse=True)
        self.scene_count, self.episode_count = len(names), len(scene_names)
        probabilities = np.full(self.scene_count, 1 / self.scene_count)
        # Each row (scene_count,) holds how often one resample draws each scene.
        self._draw_counts = np.random.default_rng(0).multinomial(self.scene_count, probabilities, RESAMPLE_COUNT)

    def compute_mean_interval(self, values: ArrayLike, weights: ArrayLike = 1.0) -> list[float]:
        """Return the percentile interval of the weighted mean of `values`."""
        return np.percentile(self._resample_means(values, weights), INTERVAL_PERCENTILES).tolist()

    def compute_total_interval(self, values: ArrayLike) -> list[float]:
        """Return the percentile interval of the sum of `values` over `episode_count` episodes."""
        return [bound * self.episode_count for bound in self.compute_mean_interval(values)]

    def compute_count_interval(self, flags: Sequence[bool]) -> list[float]:
        """Return Wilson's interval of the number of true `flags`, at the effective sample size.

        That size is the binomial variance over the bootstrap variance, limited to the range from `scene_count` to
        `episode_count`. If all flags are equal, their correlation is unknown, and it is `scene_count`.
        """
        rate, variance = float(np.mean(flags)), float(self._resample_means(flags, 1.0).var())
        size = rate * (1 - rate) / variance if variance > TIE_TOLERANCE else 0.0
        size, z = (
            min(max(size, self.scene_count), self.episode_count),
            NormalDist().inv_cdf(INTERVAL_PERCENTILES[1] / 100),
        )
        half_width = z * np.sqrt(rate * (1 - rate) / size + (z / (2 * size)) ** 2)
        bounds = (rate + z**2 / (2 * size) + np.array([-half_width, half_width])) / (1 + z**2 / size)
        return (self.episode_count * np.clip(bounds, 0.0, 1.0)).tolist()

    def compute_p_value(self, differences: ArrayLike) -> float:
        """Return the two-sided p-value of the paired permutation test, which flips the sign of whole scenes."""
        totals = self._sum_by_scene(differences)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (RESAMPLE_COUNT, self.scene_count))
        extreme_count = np.count_nonzero(np.abs(signs @ totals) >= abs(totals.sum()) - TIE_TOLERANCE)
        return float((extreme_count + 1) / (RESAMPLE_COUNT + 1))

    def _resample_means(self, values: ArrayLike, weights: ArrayLike) -> Floats:
        total_weights = self._draw_counts @ self._sum_by_scene(weights)
        totals = self._draw_counts @ self._sum_by_scene(np.multiply(values, weights))
        return totals / np.maximum(total_weights, MIN_WEIGHT)

    def _sum_by_scene(self, values: ArrayLike) -> Floats:
        weights = np.broadcast_to(np.asarray(values, float), self.episode_count)
        return np.bincount(self._scene_indices, weights).astype(float)
