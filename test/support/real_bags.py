"""Builds bags from short clips of real sensor data: JPEG images, LiDAR clouds, and extrinsics on /tf_static.

`python test/support/real_bags.py SENSOR_DIR OUTPUT_DIR` replays them live, and measures and draws each plan.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import street

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.common.state import SPEED, STATE_SIZE
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.frame import Calibration
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders.primitives import matrix_to_planar_pose
from goalflow_ros.messages import inputs, primitives
from goalflow_ros.messages.message_builder import TYPESTORE, MessageSpec
from goalflow_ros.replay.baseline import read_paths
from goalflow_ros.replay.running import ReplayJob, replay_bag

LEAD_IN_FRAME_COUNT = 10  # synthesized by translating the first cloud along the ego's motion
GROUND_TOLERANCE_M = 0.2
GOAL_DISTANCE_M = 150.0
CLIP_NAMES = ("nuscenes_0061", "ddad_02")
CLIP_CAMERA_NAMES = {"front": "front", "left": "front_left", "right": "front_right"}


class PlanMeasurement(NamedTuple):
    """The plan for one recorded frame, in that frame's base frame."""

    frame: dict
    source: str
    path: np.ndarray  # (41, 2) m
    swept_area: shapely.Geometry
    clearance_m: float  # to the nearest labeled box


def write_bag(clip_directory, bag_path):
    """Write the lead-in and the clip, and return the clip's frame metadata."""
    frame_paths = sorted(clip_directory.glob("*/frame.json"))
    frames = [json.loads(path.read_text()) | {"directory": path.parent} for path in frame_paths]
    first_frame = frames[0]
    extrinsics = {"lidar": np.array(first_frame["lidar"]["T_base_lidar"])}
    for name, clip_name in CLIP_CAMERA_NAMES.items():
        extrinsics[name] = np.array(first_frame["cameras"][clip_name]["T_base_optical"])
    # The goal is straight ahead of the recorded pose at 4 s, or of the first pose if the clip has no future.
    final_pose = np.array(first_frame["future"][-1] if first_frame["future"] else [0.0, 0.0, 0.0])
    goal = to_parent_frame(advance_poses(final_pose, GOAL_DISTANCE_M), _get_ego_pose(first_frame))
    start_ns = first_frame["stamp_ns"] - (LEAD_IN_FRAME_COUNT + 1) * street.TICK_NS
    lead_in = [(first_frame, lead_ticks) for lead_ticks in range(LEAD_IN_FRAME_COUNT, 0, -1)]
    with BagWriter(bag_path) as bag:
        bag.write_message("/tf_static", inputs.build_transforms(start_ns, extrinsics), start_ns)
        bag.write_message("goal_pose", inputs.build_goal(start_ns, goal), start_ns)
        for frame, lead_ticks in [*lead_in, *((frame, 0) for frame in frames)]:
            for topic, spec, stamp_ns in sorted(_build_messages(frame, lead_ticks), key=lambda message: message[2]):
                bag.write_message(topic, spec, stamp_ns)
    return frames


def measure_plans(frames, output_directory):
    paths, vehicle = dict(read_paths(output_directory)), VehicleSettings()
    for frame, source in zip(frames, _read_plan_sources(output_directory)[-len(frames) :], strict=True):
        path = to_local_frame(paths[frame["stamp_ns"]], _get_ego_pose(frame))
        headings = np.arctan2(*np.gradient(path, axis=0).T[::-1])
        centers = advance_poses(np.c_[path, headings], vehicle.center)
        footprints = shapely.polygons(compute_box_corners(centers, np.array([vehicle.length, vehicle.width])))
        swept_area = shapely.union_all(footprints)
        clearance_m = float(shapely.distance(swept_area, _create_box_polygons(frame)).min())
        yield PlanMeasurement(frame, source, path, swept_area, clearance_m)


def draw_plan(plan, image_path):
    """Draw the cloud in gray, labeled boxes in orange, the recorded trajectory in green and the plan in blue."""
    frame, image = plan.frame, np.full((640, 1440, 3), 20, np.uint8)
    orange, green, blue = (60, 170, 255), (90, 220, 90), (255, 200, 80)

    def to_pixels(points):
        return (np.asarray(points)[:, :2] * [16, -16] + [160, 320]).astype(np.int32)

    lidar_to_base, points = _load_cloud(frame)
    points = points @ lidar_to_base[:3, :3].T + lidar_to_base[:3, 3]
    for (column, row), height in zip(to_pixels(points).tolist(), points[:, 2] - frame["ground_z"], strict=True):
        if height < 2.5:
            cv2.circle(image, (column, row), 1, (110 if height < 0.3 else 255,) * 3, cv2.FILLED)
    for polygons, color in ((_create_box_polygons(frame), orange), (shapely.get_parts(plan.swept_area), blue)):
        cv2.polylines(image, [to_pixels(polygon.exterior.coords) for polygon in polygons], True, color, 2)
    cv2.polylines(image, [to_pixels(plan.path)], False, blue, 2)
    cv2.polylines(image, [to_pixels([[0, 0, 0], *(frame["future"] or [])])], False, green, 2)
    cv2.imwrite(str(image_path), image)


def _get_ego_pose(frame):
    return matrix_to_planar_pose(np.array(frame["T_world_base"]))


def _load_cloud(frame):
    """Return the LiDAR's extrinsics (4, 4), and the points (N, 3) in the LiDAR frame."""
    return np.array(frame["lidar"]["T_base_lidar"]), np.load(frame["directory"] / "lidar.npz")["xyz"]


def _create_box_polygons(frame):
    """Return the labeled boxes in the base frame."""
    poses = np.array([[*box["center"][:2], box["yaw"]] for box in frame["boxes"]])
    return shapely.polygons(compute_box_corners(poses, np.array([box["size"] for box in frame["boxes"]])))


def _build_messages(frame, lead_ticks):
    """Yield (topic, message, stamp in ns) for `frame`, extrapolated `lead_ticks` into the past."""
    lead_time_ns, lead_distance = lead_ticks * street.TICK_NS, frame["velocity"][0] * lead_ticks / 10
    stamp_ns, state = frame["stamp_ns"] - lead_time_ns, np.zeros(STATE_SIZE)
    state[:3], state[SPEED] = advance_poses(_get_ego_pose(frame), -lead_distance), frame["velocity"][0]
    yield "odom", inputs.build_odometry(stamp_ns, state), stamp_ns
    for name, clip_name in CLIP_CAMERA_NAMES.items():
        camera = frame["cameras"][clip_name]
        image_stamp_ns = camera["stamp_ns"] - lead_time_ns
        calibration = Calibration(camera["width"], camera["height"], np.array(camera["K"]), np.zeros(0), np.eye(4))
        data = np.fromfile(frame["directory"] / camera["file"], np.uint8)
        fields = {"header": primitives.build_header(image_stamp_ns, name), "format": "jpeg", "data": data}
        yield f"camera/{name}/camera_info", inputs.build_camera_info(image_stamp_ns, name, calibration), image_stamp_ns
        yield f"camera/{name}/image/compressed", MessageSpec("sensor_msgs/msg/CompressedImage", fields), image_stamp_ns
    lidar_to_base, points = _load_cloud(frame)
    x, y, z = (points @ lidar_to_base[:3, :3].T + lidar_to_base[:3, 3]).T
    # Self-returns and ground rings move with the sensor. Translated rings would put its blind zone ahead of the ego.
    is_self_return = (x > -1.2) & (x < 4.1) & (np.abs(y) < 1.15)
    is_ground = np.abs(z - frame["ground_z"]) < GROUND_TOLERANCE_M
    translations = ~(is_self_return | is_ground)[:, None] * lead_distance * lidar_to_base[0, :3]
    yield "points", inputs.build_point_cloud(stamp_ns, "lidar", points + translations), stamp_ns


def _read_plan_sources(output_directory):
    """Return the source of each plan, from the diagnostics in a replay's output."""
    sources_by_plan_count = {}
    with open_bag(output_directory / "bag") as bag:
        for _, _, data in bag.read_messages(["/diagnostics"]):
            statuses = TYPESTORE.deserialize_cdr(data, "diagnostic_msgs/msg/DiagnosticArray").status
            values = {entry.key: entry.value for status in statuses for entry in status.values}
            sources_by_plan_count[values["plans"]] = values.get("source")
    return list(sources_by_plan_count.values())


def main():
    sensor_directory, output_directory = map(Path, sys.argv[1:])
    for clip_name in CLIP_NAMES:
        clip_output = output_directory / clip_name
        frames = write_bag(sensor_directory / clip_name, clip_output / "input")
        summary = replay_bag(ReplayJob(clip_output / "input", clip_output, live=True, overwrite=True))
        print(f"{clip_name}: {summary.cycles} of {LEAD_IN_FRAME_COUNT + len(frames)} frames planned, {summary.sources}")
        for index, plan in enumerate(measure_plans(frames, clip_output)):
            draw_plan(plan, image_path := output_directory / f"{clip_name}_{index}.png")
            print(f"  {plan.source}, {plan.path[-1, 0]:.1f} m ahead, {plan.clearance_m:.2f} m clearance: {image_path}")


if __name__ == "__main__":
    main()
