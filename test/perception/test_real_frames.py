"""Default settings on four real sensor rigs. Only the extrinsics and the road height are given."""

import json

import numpy as np
import pytest
import shapely

from goalflow_ros.common.state import STATE_SIZE
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame
from goalflow_ros.world import WorldBuilder

# Missing from the metadata: the LiDAR's position in the base frame, and that frame's lateral offset, m.
LIDAR_ORIGINS_M = {"av2": (1.35, 0, 1.64), "ddad": (1.45, 0, 1.55)}
BASE_OFFSETS_M = {"kitti": 0.31}


def load_frame(directory):
    metadata = json.loads((directory / "frame.json").read_text())
    rig, sensor_to_base = directory.parent.name.split("_")[0], np.array(metadata["lidar"]["T_base_lidar"])
    shift = np.array([0, BASE_OFFSETS_M.get(rig, 0), -metadata["ground_z"]])
    points = np.load(directory / "lidar.npz")["xyz"] @ sensor_to_base[:3, :3].T + sensor_to_base[:3, 3] + shift
    state = np.zeros(STATE_SIZE)
    if metadata["T_world_base"]:
        pose = np.array(metadata["T_world_base"])
        state[:4] = *pose[:2, 3], np.arctan2(pose[1, 0], pose[0, 0]), metadata["velocity"][0]
    origin = LIDAR_ORIGINS_M.get(rig, sensor_to_base[:3, 3]) + shift
    labels = np.array([[*(box["center"] + shift), box["yaw"], *box["size"]] for box in metadata["boxes"]])
    return Frame(metadata["stamp_ns"] or 0, state, {}, points.astype(np.float32), origin, np.zeros(2)), labels, metadata


@pytest.fixture(scope="module")
def clips(real_data):
    """For each clip: the frame, labels, metadata and obstacle polygons of each sweep."""
    clips = {}
    for clip in sorted((real_data / "sensors").iterdir()):
        builder, clips[clip.name] = WorldBuilder(Settings()), []
        for directory in sorted(clip.iterdir()):
            frame, labels, metadata = load_frame(directory)
            obstacles = builder.update(frame).obstacles
            shapes = shapely.polygons(compute_box_corners(obstacles.pose[:, 0], obstacles.size))
            clips[clip.name].append((frame, labels, metadata, shapely.STRtree(shapes)))
    return clips


def test_labeled_boxes_are_covered(clips):
    """Covered means that most of a box's points lie within obstacles."""
    fractions = []
    for name, sweeps in clips.items():
        start_index = len(fractions)
        for frame, labels, _, shapes in sweeps:
            for x, y, z, yaw, *size in labels[np.hypot(*labels[:, :2].T) < 30]:
                local = np.c_[to_local_frame(frame.points[:, :2], np.array([x, y, yaw])), frame.points[:, 2] - z]
                inside = frame.points[(np.abs(local) <= np.divide(size, 2)).all(axis=1), :2]
                if len(inside) >= 10:
                    fractions.append(len(set(shapes.query(shapely.points(inside), "intersects")[0])) / len(inside))
        print(
            f"{name}: {np.sum(np.array(fractions[start_index:]) > 0.5)} of {len(fractions) - start_index} boxes covered"
        )
    is_covered = np.array(fractions) > 0.5
    print(
        f"all: {is_covered.sum()} of {len(is_covered)}; the minimum covered fraction of points is {min(fractions):.2f}"
    )
    assert is_covered.mean() >= 0.95


def test_recorded_trajectory_is_free_of_false_obstacles(clips):
    """Labeled objects are exempt. Without a recorded trajectory, 4 s of straight driving are assumed."""
    vehicle, checked_count = Settings().vehicle, 0
    for name, sweeps in clips.items():
        for _, labels, metadata, shapes in sweeps:
            if metadata["velocity"] is None:
                continue
            line = Polyline(np.array([[0, 0, 0], *(metadata["future"] or [[4 * metadata["velocity"][0], 0, 0]])]))
            poses = advance_poses(line.interpolate_poses(np.linspace(0, line.length, 200)), vehicle.center)
            swept = shapely.union_all(
                shapely.polygons(compute_box_corners(poses, np.array([vehicle.length, vehicle.width])))
            )
            labeled_area = shapely.union_all(
                shapely.polygons(compute_box_corners(labels[:, [0, 1, 3]], labels[:, 4:6] + 0.6))
            )
            false_obstacles = shapes.query(swept.difference(labeled_area), "intersects")
            print(f"{name}: {len(false_obstacles)} obstacles on {line.length:.0f} m of free road")
            assert len(false_obstacles) == 0
            checked_count += 1
    assert checked_count
