"""The camera rig of nuPlan's vehicles, which defines the panorama input of both models."""

from typing import Final

import numpy as np

from goalflow_ros.config.model import NUPLAN_ORIGIN_HEIGHT_M
from goalflow_ros.frame import Calibration

_INTRINSICS: Final = np.array([[1545.0, 0.0, 960.0], [0.0, 1545.0, 560.0], [0.0, 0.0, 1.0]])
_DISTORTION: Final = np.array([-0.356123, 0.172545, -0.00213, 0.000464, -0.05231])
_EXTRINSICS: Final = {  # optical frame -> nuPlan's ego frame
    "front": [
        [-0.00785972, -0.02271912, 0.99971099, 1.65506747],
        [-0.99994262, 0.00745516, -0.00769211, -0.01168732],
        [-0.00727825, -0.99971409, -0.02277642, 1.49112208],
    ],
    "left": [
        [0.81776776, -0.0057693, 0.57551942, 1.63069485],
        [-0.57553938, -0.01377628, 0.81765802, 0.11956747],
        [0.0032112, -0.99988846, -0.01458626, 1.48117884],
    ],
    "right": [
        [-0.82454901, 0.01165722, 0.56567043, 1.61828343],
        [-0.56528395, 0.02532491, -0.82450755, -0.15532203],
        [-0.02393702, -0.9996113, -0.01429199, 1.49007665],
    ],
}


def _create_calibration(rows: list[list[float]]) -> Calibration:
    sensor_to_base = np.array([*rows, [0.0, 0.0, 0.0, 1.0]])
    sensor_to_base[2, 3] += NUPLAN_ORIGIN_HEIGHT_M
    return Calibration(1920, 1080, _INTRINSICS, _DISTORTION, sensor_to_base)


NUPLAN_RIG: Final = {name: _create_calibration(rows) for name, rows in _EXTRINSICS.items()}  # in the axle frame

# The panorama is the horizontal concatenation of these crops of the three images.
PANORAMA_ROWS: Final = range(28, 1052)
PANORAMA_COLUMNS: Final = {"left": range(416, 1504), "front": range(1920), "right": range(416, 1504)}
