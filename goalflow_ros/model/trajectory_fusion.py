"""M3's fusion of the selected candidate with the shadow trajectory, which is sampled without a goal point."""

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.config.model import ModelSettings


def fuse_trajectories(main: Floats, shadow: Floats | None, goal: Floats, settings: ModelSettings) -> Floats:
    """Return `main` (8, 3), `shadow` (8, 3) or their blend, according to `settings.fusion`. Inputs are not copied."""
    if shadow is None or settings.fusion == "none":
        return main
    shadow_endpoint = shadow[-1, :2]
    deviation = np.hypot(*(shadow_endpoint - goal))
    if settings.fusion != "blend" and deviation > settings.cond_threshold * np.hypot(*shadow_endpoint):
        return shadow
    return main if settings.fusion == "threshold" else settings.beta * main + (1 - settings.beta) * shadow
