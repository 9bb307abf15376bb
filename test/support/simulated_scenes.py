"""Generated environments, boxes and recorded-scene files for the simulation and evaluation tests."""

import gzip
import json

import numpy as np

from goalflow_ros.config import Settings
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig

BOX_ID = 7
STEP_INDICES = np.arange(70)
EASTING_M, NORTHING_M = 400_000.0, 5_000_000.0  # the origin of recorded scenes, at the magnitude of UTM coordinates


def open_environment(seed, **options):
    return GeneratedEnvironment(seed, Settings(), create_standard_rig(), **options)


def create_box(pose, object_type=Kind.VEHICLE):
    """Return one stationary box of 4 m by 2 m."""
    size = np.array([[4, 2, 1.5]])
    return Boxes(np.array([BOX_ID]), np.array([object_type]), size, np.array([pose]), np.zeros((1, 2)))


def create_track(x, y, **extra_fields):
    """Return a vehicle track. `x` and `y` are in m from the origin: scalars, or one value per step."""
    x, y = np.broadcast_arrays(x, y, STEP_INDICES)[:2]
    vx, vy = np.gradient(x, 0.1), np.gradient(y, 0.1)
    series = {"x": x + EASTING_M, "y": y + NORTHING_M, "yaw": np.arctan2(vy, vx), "vx": vx, "vy": vy}
    fields = {"id": "a", "type": "vehicle", "length": 4.5, "width": 1.8, "height": 1.5, "steps": STEP_INDICES.tolist()}
    return fields | {key: values.tolist() for key, values in series.items()} | extra_fields


def write_scenario(
    directory, name="scene", tracks=(), ego_y=0.0, ego_speed=10.0, speed_limit=None, has_lanes=True, lights=()
):
    """Write a scene with two eastbound lanes, at y = 0 and y = 3.5 m, that end at x = 75 m. Return its path."""
    road = [[EASTING_M + x, NORTHING_M + y] for x, y in ((-60, -2), (75, -2), (75, 5.5), (-60, 5.5))]
    lanes = [_create_lane(f"{y}a", -60, 20, y, [f"{y}b"], speed_limit) for y in (0, 3.5)]
    lanes += [_create_lane(f"{y}b", 20, 75, y, [], None) for y in (0, 3.5)]
    document = {
        "id": name,
        "dt": 0.1,
        "num_steps": len(STEP_INDICES),
        "ego": create_track(ego_speed * STEP_INDICES / 10, ego_y, rear_axle_to_center=1.4),
        "tracks": list(tracks),
        "lanes": lanes if has_lanes else [],
        "lights": list(lights),
        "drivable": [{"outer": road, "holes": []}],
    }
    path = directory / f"{name}.json.gz"
    path.write_bytes(gzip.compress(json.dumps(document).encode()))
    return path


def _create_lane(lane_id, start_x, end_x, y, successors, speed_limit):
    lines = {
        name: [[EASTING_M + x, NORTHING_M + y + offset] for x in (start_x, end_x)]
        for name, offset in (("centerline", 0), ("left", 1.75), ("right", -1.75))
    }
    return {"id": lane_id, "type": "vehicle", **lines, "successors": successors, "speed_limit": speed_limit}
