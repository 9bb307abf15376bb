"""Synthetic frames for tests of the planning cycle."""

from dataclasses import replace

import numpy as np

from goalflow_ros.common.state import SPEED, STATE_SIZE
from goalflow_ros.planning.warmup import create_warmup_frames


def create_frame_factory():
    """Return a function that creates frames of flat ground. `walls` are (x, min_y, max_y) in the axle frame."""
    template = next(create_warmup_frames())
    ground = template.points[template.points[:, 2] == 0]

    def create_frame(time_s=0.0, speed=8.0, pose=(0.0, 0.0, 0.0), destination=(200.0, 0.0), route=None, walls=()):
        state = np.zeros(STATE_SIZE)
        state[:3], state[SPEED] = pose, speed
        points = [ground]
        for x, min_y, max_y in walls:
            y, z = np.meshgrid(np.arange(min_y, max_y, 0.05), np.arange(0.3, 1.5, 0.1))
            points.append(np.c_[np.full(y.size, x), y.ravel(), z.ravel()])
        return replace(
            template,
            stamp_ns=round((1 + time_s) * 1e9),
            state=state,
            points=np.concatenate(points).astype(np.float32),
            destination=np.array(destination, dtype=float),
            route=None if route is None else np.array(route, dtype=float),
            road=None,
            lights=None,
        )

    return create_frame
