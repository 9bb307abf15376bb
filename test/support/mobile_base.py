"""A velocity-controlled robot among box obstacles, with the messages that its drivers and Nav2 would publish."""

import numpy as np
import shapely
import street

from goalflow_ros.common.state import HEADING, SPEED, STATE_SIZE, STEP_S, YAW_RATE
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import rotate_vectors, to_parent_frame
from goalflow_ros.messages import inputs, primitives
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.vehicle.bicycle_model import integrate_pose

LIDAR_ORIGIN = np.array([0.3, 0.0, 0.7])  # m, axle frame
LIDAR_RANGE_M, OBSTACLE_HEIGHT_M = 30.0, 1.5
VELOCITY_LAG_S = 0.2
COSTMAP_RESOLUTION_M, COSTMAP_SIZE_CELLS = 0.05, 400
INSCRIBED_RADIUS_M, INFLATION_RADIUS_M = 0.3, 1.2


def build_costmap(stamp_ns, costs, origin=(0.0, 0.0, 0.0), is_raw=False, frame_id="odom", resolution_m=0.05):
    """Return `costs` (rows, columns), bytes in the type's own scale, as a Costmap or an OccupancyGrid."""
    (height, width), header = costs.shape, primitives.build_header(stamp_ns, frame_id)
    info = {"resolution": resolution_m, "origin": primitives.build_pose(origin)}
    if is_raw:
        metadata = info | {"size_x": width, "size_y": height}
        return MessageSpec("nav2_msgs/msg/Costmap", {"header": header, "metadata": metadata, "data": costs})
    info |= {"width": width, "height": height}
    return MessageSpec("nav_msgs/msg/OccupancyGrid", {"header": header, "info": info, "data": costs.astype(np.int8)})


def build_costmap_update(stamp_ns, costs, x, y, is_raw=False, frame_id="odom"):
    height, width = costs.shape
    fields = {"header": primitives.build_header(stamp_ns, frame_id), "x": x, "y": y}
    if is_raw:
        return MessageSpec("nav2_msgs/msg/CostmapUpdate", fields | {"size_x": width, "size_y": height, "data": costs})
    fields |= {"width": width, "height": height, "data": costs.astype(np.int8)}
    return MessageSpec("map_msgs/msg/OccupancyGridUpdate", fields)


class MobileBase:
    """`obstacles` and `keepout_zones` are (N, 4): x_min, y_min, x_max, y_max in m. The LiDAR sees only the former."""

    def __init__(self, vehicle, obstacles=(), keepout_zones=()):
        self.tick, self.state, self._vehicle = 0, np.zeros(STATE_SIZE), vehicle
        self._obstacles = np.reshape(obstacles, (-1, 4)).astype(float)
        self._lethal_boxes = np.r_[self._obstacles, np.reshape(keepout_zones, (-1, 4))]
        self.min_clearance_m = np.inf  # of the footprint from the obstacles and the keepout zones

    @property
    def stamp_ns(self):
        return street.get_stamp_ns(self.tick)

    def apply_twist(self, linear_x, angular_z):
        """Advance by one tick, in which the velocities follow the command with a first-order lag."""
        state, previous, vehicle = self.state, self.state[[SPEED, YAW_RATE]], self._vehicle
        velocities = previous + ([linear_x, angular_z] - previous) * (1 - np.exp(-STEP_S / VELOCITY_LAG_S))
        state[:3] = integrate_pose(*state[:3], *(previous + velocities) / 2 * STEP_S)
        state[[SPEED, YAW_RATE]] = velocities
        self.tick += 1
        outline = shapely.box(-vehicle.rear, -vehicle.width / 2, vehicle.front, vehicle.width / 2)
        footprint = shapely.Polygon(to_parent_frame(shapely.get_coordinates(outline), state))
        distances = shapely.distance(footprint, shapely.box(*self._lethal_boxes.T))
        self.min_clearance_m = distances.min(initial=self.min_clearance_m)

    def build_static_transforms(self):
        return inputs.build_latched_messages(self.create_frame())[0]

    def build_sensor_messages(self):
        return inputs.build_sensor_messages(self.create_frame())

    def build_rolling_costmap(self):
        """Return an inflated OccupancyGrid that is centered on the robot."""
        corner = (np.round(self.state[:2] / COSTMAP_RESOLUTION_M) - COSTMAP_SIZE_CELLS // 2) * COSTMAP_RESOLUTION_M
        x, y = corner[:, None] + (np.arange(COSTMAP_SIZE_CELLS) + 0.5) * COSTMAP_RESOLUTION_M
        distances = np.full((len(y), len(x)), np.inf)
        for x_min, y_min, x_max, y_max in self._lethal_boxes:
            offsets = x - np.clip(x, x_min, x_max), (y - np.clip(y, y_min, y_max))[:, None]
            distances = np.minimum(distances, np.hypot(*offsets))
        costs = np.interp(distances, [INSCRIBED_RADIUS_M, INFLATION_RADIUS_M], [99, 0]).astype(np.uint8)
        return build_costmap(self.stamp_ns, np.where(distances == 0, 100, costs), corner)

    def create_frame(self):
        cameras = {"front": street.create_camera(0.0, self.tick)}
        return Frame(self.stamp_ns, self.state.copy(), cameras, self._render_sweep(), LIDAR_ORIGIN, np.zeros(2))

    def _render_sweep(self):
        """Return the points (N, 3) of a 32-beam LiDAR in the axle frame, by ray casting against the boxes."""
        azimuths = np.linspace(-np.pi, np.pi, 360, endpoint=False) + 1e-4
        slopes = np.tan(np.radians(np.linspace(-30, 8.75, 32)))[:, None]
        directions = np.c_[np.cos(azimuths), np.sin(azimuths)]
        rays = rotate_vectors(directions, self.state[HEADING])[:, None, None]
        crossings = (self._obstacles.reshape(-1, 2, 2) - to_parent_frame(LIDAR_ORIGIN[:2], self.state)) / rays
        entries, exits = crossings.min(axis=2).max(axis=2), crossings.max(axis=2).min(axis=2)
        wall_ranges = np.where((entries > 0) & (entries < exits), entries, 1e3).min(axis=1, initial=1e3)
        ranges = np.minimum(wall_ranges, LIDAR_ORIGIN[2] / np.maximum(-slopes, 1e-6))
        points = LIDAR_ORIGIN + np.dstack([ranges[..., None] * directions, ranges * slopes])
        points = points[(ranges < LIDAR_RANGE_M) & (points[..., 2] < OBSTACLE_HEIGHT_M)]
        return (points + np.random.default_rng(self.tick).normal(0, 0.005, points.shape)).astype(np.float32)


def slice_path(points, position):
    """Return the part of `points` (K, 2) from `position` (2,) on, snapped to cell centers as by a grid planner."""
    start_index = np.argmin(np.hypot(*(points - position).T))
    cells = np.floor(np.r_[[position], points[start_index + 1 : -1]] / COSTMAP_RESOLUTION_M)
    return np.r_[(cells + 0.5) * COSTMAP_RESOLUTION_M, points[-1:]]
