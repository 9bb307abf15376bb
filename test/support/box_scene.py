"""Ray-cast LiDAR frames of boxes that move at constant velocity, for the perception tests."""

import numpy as np
from transforms3d.euler import euler2mat

from goalflow_ros.common.state import SPEED, STATE_SIZE
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.scene import Boxes
from goalflow_ros.simulation.sensors.raycast import RaycastScene
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.world import WorldBuilder

RIG = create_standard_rig()
FLAT_PROFILE = ((-300, 0), (600, 0))


class BoxScene:
    """The ego vehicle drives along x at `speed`, from `start_pose` in the odometry frame.

    A box is (x, y, length, width, height), optionally followed by (vx, vy), with its underside at `base_height`.
    `profile` has the (x, z) knots of the ground, and `pitch` tilts the sensor.
    """

    def __init__(self, *boxes, speed=0.0, profile=FLAT_PROFILE, base_height=0.0, pitch=0.0, start_pose=(0, 0, 0)):
        self._rows = np.array([(*box, 0, 0)[:7] for box in boxes], dtype=float).reshape(-1, 7)
        self._speed, self._base_height, self._pitch = speed, base_height, pitch
        self._start_pose = np.array(start_pose, dtype=float)
        right, left = ([(x, y, z) for x, z in profile] for y in (-200, 200))
        strips = [right[:-1], right[1:], left[1:]], [right[:-1], left[1:], left[:-1]]
        self._ground = np.concatenate([np.stack(strip, axis=1) for strip in strips])

    def render_frame(self, time=0.0):
        rows, count = self._rows, len(self._rows)
        poses = np.c_[rows[:, :2] + time * rows[:, 5:], np.zeros(count)]
        boxes = Boxes(np.arange(count), np.zeros(count, int), rows[:, 2:5], poses, rows[:, 5:])
        rotation = euler2mat(0, self._pitch, 0)
        origin = rotation @ RIG.lidar_origin + [self._speed * time, 0, 0]
        scene = RaycastScene(boxes, self._base_height, self._ground)
        ranges = scene.cast_rays(origin, RIG.lidar_rays @ rotation.T).distance
        ranges += np.random.default_rng(round(time * 1000)).normal(0, RIG.range_noise, len(ranges))
        is_hit = ranges < RIG.lidar_range
        points = (RIG.lidar_rays[is_hit] * ranges[is_hit, None] + RIG.lidar_origin).astype(np.float32)
        state = np.zeros(STATE_SIZE)
        state[0], state[SPEED] = self._speed * time, self._speed
        state = to_parent_frame(state, self._start_pose)
        return Frame(round((100 + time) * 1e9), state, {}, points, RIG.lidar_origin, np.zeros(2))

    def build_worlds(self, duration=0.0, rate=10):
        """Return the world of each frame from 0 to `duration` s, at `rate` Hz."""
        builder = WorldBuilder(Settings())
        return [builder.update(self.render_frame(step / rate)) for step in range(round(duration * rate) + 1)]


def build_world(frame):
    return WorldBuilder(Settings()).update(frame)
