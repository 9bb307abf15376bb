"""A synthetic street for timing, ray-cast without SUMO or Embree so that the core installation suffices.

The ego vehicle follows a leader along a straight two-lane street, past parked vehicles, facades and oncoming traffic.
"""

from collections.abc import Iterator
from typing import Final

import cv2
import numpy as np

from goalflow_ros.common.jit import as_contiguous_array, jit_compile
from goalflow_ros.common.state import SPEED, STATE_SIZE, STEP_S, Bytes, Floats, Integers, X
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.outputs import STEP_NS
from goalflow_ros.simulation.sensors.rig import SensorRig

FRAME_COUNT: Final = 300
START_NS: Final = 1_000_000_000
SPEED_MPS: Final = 8.0
STREET_X_M: Final = (-80.0, 420.0)
ROAD_Y_M: Final = (-4.5, 5.25)  # a parking lane, the ego lane around y = 0, and the oncoming lane
LANE_WIDTH_M: Final = 3.5
VEHICLE_SIZE_M: Final = (4.5, 1.8, 1.5)
CURB_HEIGHT_M: Final = 0.12
MAP_RESOLUTION_M: Final = 0.25
GROUND, SKY = -1, -2  # hit indices that are not boxes


class SyntheticStreet:
    """`seed` determines the positions of the parked vehicles, the traffic and the facades."""

    def __init__(self, seed: int, rig: SensorRig) -> None:
        self._rig = rig
        self._rng = rng = np.random.default_rng(seed)
        (start, end), (right, left) = STREET_X_M, ROAD_Y_M
        length, center = end - start, (start + end) / 2
        # Each row is x, y, length, width, height and the velocity along x, in the odometry frame.
        rows = [(center, y, length, 40.0, CURB_HEIGHT_M, 0.0) for y in (right - 20, left + 20)]
        rows.append((28.0, 0.0, *VEHICLE_SIZE_M, SPEED_MPS))
        for x in np.arange(start, end, 20.0):
            rows.append((x + rng.uniform(0, 12), right + 1.0, *VEHICLE_SIZE_M, 0.0))
            rows += [(x, y, rng.uniform(12, 19), 10.0, rng.uniform(5, 12), 0.0) for y in (right - 9, left + 9)]
        rows += [
            (x + rng.uniform(0, 30), LANE_WIDTH_M, *VEHICLE_SIZE_M, -SPEED_MPS) for x in np.arange(20, 2 * end, 50)
        ]
        self._boxes = np.array(rows)
        self._colors = np.vstack([rng.integers(60, 230, (len(rows), 3)), [170, 200, 235], [85] * 3]).astype(np.uint8)

    def create_latched_messages(self, sensors_only: bool) -> list[tuple[str, MessageSpec]]:
        """Return the extrinsics and the goal and, unless `sensors_only`, the route and the drivable area."""
        frame = self._create_frame(0)
        if sensors_only:
            return inputs.build_latched_messages(frame)
        (start, end), (right, left) = STREET_X_M, ROAD_Y_M
        cells = np.ones((round((left - right) / MAP_RESOLUTION_M), round((end - start) / MAP_RESOLUTION_M)), bool)
        return [
            (
                "drivable_area",
                inputs.build_drivable_area(START_NS, cells, MAP_RESOLUTION_M, np.array([start, right, 0.0])),
            ),
            ("route", inputs.build_route(START_NS, np.array([[-10.0, 0.0], frame.destination]))),
            *inputs.build_latched_messages(frame),
        ]

    def generate_frames(self) -> Iterator[Frame]:
        return map(self._create_frame, range(FRAME_COUNT))

    def _create_frame(self, index: int) -> Frame:
        rig, time_s = self._rig, index * STEP_S
        state = np.zeros(STATE_SIZE)
        state[[X, SPEED]] = SPEED_MPS * time_s, SPEED_MPS
        x, y, length, width, height, velocity = self._boxes.T
        x = x + velocity * time_s - state[X]
        bounds = np.c_[x - length / 2, y - width / 2, np.zeros_like(x), x + length / 2, y + width / 2, height]
        visible_indices = np.flatnonzero(np.abs(x) - length / 2 < rig.lidar_range)

        distances, _ = _cast_rays(
            as_contiguous_array(rig.lidar_origin), as_contiguous_array(rig.lidar_rays), bounds, visible_indices
        )
        has_return = distances < rig.lidar_range
        ranges = distances[has_return] + self._rng.normal(0, rig.range_noise, has_return.sum())
        points = (rig.lidar_origin + rig.lidar_rays[has_return] * ranges[:, None]).astype(np.float32)
        cameras = {
            name: Camera(self._render_image(name, bounds, visible_indices), "rgb", rig.cameras[name])
            for name in rig.cameras
        }
        destination = np.array([STREET_X_M[1] - 40, 0.0])
        return Frame(START_NS + index * STEP_NS, state, cameras, points, rig.lidar_origin, destination)

    def _render_image(self, camera_name: str, bounds: Floats, visible_indices: Integers) -> Bytes:
        calibration, rays = self._rig.cameras[camera_name], self._rig.camera_rays[camera_name]
        origin, directions = as_contiguous_array(calibration.mount[:3, 3]), as_contiguous_array(rays.reshape(-1, 3))
        distances, hit_indices = _cast_rays(origin, directions, bounds, visible_indices)
        colors = self._colors[hit_indices]
        y = origin[1] + directions[:, 1] * np.where(hit_indices == GROUND, distances, 0.0)
        colors[(hit_indices == GROUND) & (np.abs(np.abs(y) - LANE_WIDTH_M / 2) < 0.08)] = 230  # lane markings
        colors += self._rng.integers(6, size=colors.shape, dtype=np.uint8)  # avoids the frozen-camera fault
        return np.asarray(cv2.resize(colors.reshape(rays.shape), (calibration.width, calibration.height)))


@jit_compile
def _cast_rays(origin: Floats, directions: Floats, bounds: Floats, box_indices: Integers) -> tuple[Floats, Integers]:
    """Return the distance in m (N,) and the hit index (N,) of unit `directions` (N, 3), by the slab method.

    `bounds` (M, 6) are the minimum and maximum corners of axis-aligned boxes on the plane z = 0, in the axle frame.
    """
    distances, hit_indices = np.full(len(directions), np.inf), np.full(len(directions), SKY)
    for ray in range(len(directions)):
        inverse = 1 / directions[ray, 0], 1 / directions[ray, 1], 1 / directions[ray, 2]
        if directions[ray, 2] < 0:
            distances[ray], hit_indices[ray] = -origin[2] * inverse[2], GROUND
        for box in box_indices:
            near_distance, far_distance = 0.0, distances[ray]
            for axis in range(3):
                first = (bounds[box, axis] - origin[axis]) * inverse[axis]
                second = (bounds[box, axis + 3] - origin[axis]) * inverse[axis]
                near_distance, far_distance = (
                    max(near_distance, min(first, second)),
                    min(far_distance, max(first, second)),
                )
            if near_distance < far_distance:
                distances[ray], hit_indices[ray] = near_distance, box
    return distances, hit_indices
