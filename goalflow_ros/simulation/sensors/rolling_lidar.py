"""A LiDAR with motion distortion. Its timestamped points are decoded and deskewed by the planner's input code."""

from typing import Final

import numpy as np
from scipy.spatial.transform import Rotation

from goalflow_ros.common.state import ACCELERATION, HEADING, SPEED, STEP_S, YAW_RATE, Floats
from goalflow_ros.geometry.transforms import wrap_angle
from goalflow_ros.inputs.decoders.point_cloud import read_cloud
from goalflow_ros.messages.inputs import FLOAT32, LIDAR_FRAME, build_point_cloud
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.simulation.sensors.lidar_effects import LidarEffects
from goalflow_ros.simulation.sensors.lidar_patterns import LidarPattern
from goalflow_ros.simulation.sensors.raycast import RaycastScene
from goalflow_ros.simulation.sensors.renderer import TILT_RAD_PER_MPS2
from goalflow_ros.simulation.sensors.rig import SensorRig

GROUND_HEIGHT_M: Final = 0.01  # a return below this height is on the road surface


class RollingLidar:
    """`rig` defines the origin, the range and the noise; `pattern` defines the rays."""

    def __init__(self, rig: SensorRig, pattern: LidarPattern, rng: np.random.Generator) -> None:
        self._rig, self._pattern, self._rng = rig, pattern, rng
        self._sensor_to_base = np.eye(4)
        self._sensor_to_base[:3, 3] = rig.lidar_origin

    def render_sweep(
        self, stamp_ns: int, start_state: Floats, state: Floats, scene: RaycastScene, effects: LidarEffects
    ) -> Floats:
        """Return the points (N, 3) in the axle frame of the sweep from `start_state` to `state`."""
        rig, delta = self._rig, state - start_state
        rays, fractions = self._pattern.get_rays(stamp_ns * 1e-9)
        delta[HEADING] = wrap_angle(delta[HEADING])
        states, block_size = start_state + fractions[:, None] * delta, rays.shape[1]
        tilts = TILT_RAD_PER_MPS2 * np.c_[states[:, SPEED] * states[:, YAW_RATE], -states[:, ACCELERATION]]
        rotations = Rotation.from_euler("xyz", np.c_[tilts, states[:, HEADING]]).as_matrix().astype(np.float32)
        block_origins = rotations @ rig.lidar_origin + np.c_[states[:, :2], np.zeros(len(states))]
        origins = block_origins.repeat(block_size, axis=0)
        directions = (rays @ rotations.transpose(0, 2, 1)).reshape(-1, 3)
        ranges, rays = scene.cast_rays(origins, directions).distance, rays.reshape(-1, 3)
        is_ground = origins[:, 2] + directions[:, 2] * np.minimum(ranges, rig.lidar_range) < GROUND_HEIGHT_M
        ranges = effects.apply(ranges, rays, is_ground, self._rng)
        hit_indices = np.flatnonzero(ranges < rig.lidar_range)
        ranges = ranges[hit_indices] + rig.range_noise * self._rng.standard_normal(len(hit_indices), np.float32)
        rows = np.c_[rays[hit_indices] * ranges[:, None], (fractions[hit_indices // block_size] - 1) * STEP_S]
        return read_cloud(_build_timestamped_cloud(stamp_ns, rows).to_message(), self._sensor_to_base, state).points


def _build_timestamped_cloud(stamp_ns: int, rows: Floats) -> MessageSpec:
    """Return a PointCloud2 of `rows` (N, 4): x, y and z in m, and the time relative to `stamp_ns` in s."""
    names = "x", "y", "z", "time"
    fields = {
        "fields": [{"name": name, "offset": 4 * i, "datatype": FLOAT32, "count": 1} for i, name in enumerate(names)],
        "width": len(rows),
        "point_step": 16,
        "row_step": 16 * len(rows),
        "data": np.ascontiguousarray(rows, dtype="<f4").view(np.uint8),
    }
    empty_cloud = build_point_cloud(stamp_ns, LIDAR_FRAME, rows[:0, :3])
    return MessageSpec(empty_cloud.type, empty_cloud.fields | fields)
