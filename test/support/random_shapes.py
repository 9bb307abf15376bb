"""Random boxes for property tests, each as a kernel `Box` and as the equivalent Shapely polygon."""

import numpy as np
import shapely
from hypothesis import strategies as st

from goalflow_ros.geometry.collision import Box
from goalflow_ros.geometry.transforms import compute_box_corners

RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def create_box_pair(pose, size):
    (x, y, heading), (length, width) = pose, size
    box = Box(x, y, np.cos(heading), np.sin(heading), length / 2, width / 2)
    return box, shapely.Polygon(compute_box_corners(np.asarray(pose), np.asarray(size)))


def sample_box_pair(rng):
    return create_box_pair(rng.uniform(-5, 5, 3), rng.uniform(0.05, 6, 2))
