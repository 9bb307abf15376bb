"""Synthetic frames that exercise every stage of the planner, so that no real cycle compiles or loads code."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import numpy as np
import shapely

import goalflow_ros.common.compilation_notice  # noqa: F401
from goalflow_ros.common.state import SPEED, STATE_COUNT, STATE_SIZE, X
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.model.nuplan import NUPLAN_RIG
from goalflow_ros.scene import Layer, Lights, RoadMap, World
from goalflow_ros.world.ego_history import PAST_TIMES_S

FRAME_COUNT: Final = 3
FRAME_RATE_HZ: Final = 10
EGO_SPEED_MPS: Final = 10.0


def create_warmup_frames() -> Iterator[Frame]:
    """Yield frames that approach a moving wall too near for any valid candidate. The second frame has no route."""
    azimuths, radii = np.meshgrid(np.linspace(-np.pi, np.pi, 720), np.geomspace(4.5, 60, 24))
    ground = np.stack([radii * np.cos(azimuths), radii * np.sin(azimuths), 0 * radii], axis=-1).reshape(-1, 3)
    wall_y, wall_z = np.meshgrid(np.linspace(-1, 1, 40), np.linspace(0.3, 1.5, 8))
    cameras = {
        name: Camera(np.zeros((calibration.height, calibration.width, 3), np.uint8), "rgb", calibration)
        for name, calibration in NUPLAN_RIG.items()
    }
    road = Polygons.from_shapely([shapely.box(-20, -4, 200, 4), shapely.box(-20, -2, 200, 2)])
    intersection = Polygons.from_shapely([shapely.box(30, -4, 40, 4)])
    for index in range(FRAME_COUNT):
        state = np.zeros(STATE_SIZE)
        state[[X, SPEED]] = index * EGO_SPEED_MPS / FRAME_RATE_HZ, EGO_SPEED_MPS
        wall = np.stack([np.full_like(wall_z, 8 - 0.6 * index), wall_y, wall_z], axis=-1).reshape(-1, 3)
        yield Frame(
            stamp_ns=10**9 + index * 10**9 // FRAME_RATE_HZ,
            state=state,
            cameras=cameras,
            points=np.concatenate([ground, wall]).astype(np.float32),
            lidar_origin=np.array([1.3, 0.0, 2.0]),
            destination=np.array([150.0, 0.0]),
            route=None if index == 1 else np.array([[-10.0, 0.0], [200.0, 0.0]]),
            road=RoadMap(road, np.array([Layer.DRIVABLE_AREA, Layer.LANE], np.int8), np.array([False, True])),
            lights=Lights(intersection, np.ones((1, STATE_COUNT), bool)),
        )


def add_ego_history(world: World) -> World:
    """Return `world` with the past states that history comfort requires, which the frames are too few to provide."""
    return replace(world, past_times=PAST_TIMES_S, past_states=np.tile(world.ego, (len(PAST_TIMES_S), 1)))
