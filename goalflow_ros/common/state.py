"""Array types, the planning time grid and the columns of a vehicle state.

Units are meters, seconds and radians. The *axle frame* has its origin on the road under the center of the rear axle,
x forward, y left and z up. The *odometry frame* is the fixed frame in which odometry reports the ego vehicle.
"""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

STEP_S: Final = 0.1  # interval between the states of a trajectory
STATE_COUNT: Final = 41  # states of a trajectory, from 0 s to HORIZON_S
HORIZON_S: Final = 4.0
POSE_INTERVAL_S: Final = 0.5  # interval between the poses of a candidate
POSE_COUNT: Final = 8  # poses of a candidate, from 0.5 s to the horizon
FLOW_POSE_COUNT: Final = 12  # poses of a flow state and of a training label, from 0 s to 5.5 s
CANDIDATE_POSE_SLICE: Final = slice(1, POSE_COUNT + 1)  # the flow poses that form a candidate
STATE_TIMES_S: Final = np.arange(STATE_COUNT) * STEP_S

# Columns of a state, which refers to the rear axle. Velocity and acceleration are in the body frame.
X, Y, HEADING, SPEED, LATERAL_SPEED, ACCELERATION, LATERAL_ACCELERATION = range(7)
STEERING, STEERING_RATE, YAW_RATE, YAW_ACCELERATION = range(7, 11)
STATE_SIZE: Final = 11
