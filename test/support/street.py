"""A synthetic episode on a straight street between two walls, and a planner for it that needs no model.

Time is counted in ticks of 0.1 s, which may be fractional.
"""

from dataclasses import replace

import numpy as np

from goalflow_ros.bags.writer import BagWriter
from goalflow_ros.common.state import POSE_COUNT, POSE_INTERVAL_S, SPEED, STATE_SIZE, X
from goalflow_ros.config import Settings
from goalflow_ros.frame import OPTICAL_TO_BODY, Calibration, Camera, Frame
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.messages import inputs
from goalflow_ros.planning.factory import create_planner
from goalflow_ros.planning.generator import CandidateSet, TrajectoryGenerator
from goalflow_ros.supervision.planner_wrapper import PlannerWrapper

START_NS, TICK_NS = 1_700_000_000 * 10**9, 10**8
EGO_SPEED_MPS = 5.0
ORIGIN = np.array([100.0, -40.0, 0.6])  # the ego pose at tick 0, odometry frame
LIDAR_ORIGIN = np.array([1.4, 0.0, 2.0])  # m, axle frame
CAMERA_YAWS_RAD = {"front": 0.0, "left": 0.96, "right": -0.96}
WALL_OFFSET_M = 9.0


def get_stamp_ns(tick):
    return START_NS + round(tick * TICK_NS)


def create_camera(yaw, tick, width=64, height=36):
    """Return a pinhole camera whose image is a color gradient with a blue level that depends on `tick`."""
    extrinsics = planar_pose_to_matrix(np.array([1.7, 0.0, yaw]), 1.5)
    extrinsics[:3, :3] = extrinsics[:3, :3] @ OPTICAL_TO_BODY
    intrinsics = np.array([[0.8 * width, 0, width / 2], [0, 0.8 * width, height / 2], [0, 0, 1]])
    rows, columns = np.mgrid[:height, :width]
    channels = [40 + 150 * columns / width, 200 - 150 * rows / height, np.full_like(rows, 60 + int(tick) * 7 % 120)]
    calibration = Calibration(width, height, intrinsics, np.zeros(0), extrinsics)
    return Camera(np.dstack(channels).astype(np.uint8), "rgb", calibration)


def create_cloud(tick):
    """Return the points (N, 3) of the road and the walls in the axle frame, with noise seeded by `tick`."""
    azimuth, radius = np.meshgrid(np.linspace(-np.pi, np.pi, 360, endpoint=False), np.geomspace(4.5, 60, 20))
    x, y = LIDAR_ORIGIN[0] + (radius * np.cos(azimuth)).ravel(), (radius * np.sin(azimuth)).ravel()
    ground = np.c_[x, y, np.zeros_like(x)]
    wall_grid = np.meshgrid(np.linspace(-20, 50, 240), [-WALL_OFFSET_M, WALL_OFFSET_M], [0.4, 0.8, 1.2, 1.6])
    points = np.r_[ground[np.abs(y) < WALL_OFFSET_M], np.stack(wall_grid, axis=-1).reshape(-1, 3)]
    return (points + np.random.default_rng(round(tick * 10)).normal(0, 0.005, points.shape)).astype(np.float32)


def create_frame(tick, speed=EGO_SPEED_MPS, origin=ORIGIN):
    state = np.zeros(STATE_SIZE)
    state[[X, SPEED]] = speed * tick / 10, speed
    cameras = {name: create_camera(yaw, tick) for name, yaw in CAMERA_YAWS_RAD.items()}
    destination = to_parent_frame(np.array([600.0, 0.0]), origin)
    return Frame(
        get_stamp_ns(tick), to_parent_frame(state, origin), cameras, create_cloud(tick), LIDAR_ORIGIN, destination
    )


def build_messages(tick, jpeg=False, **frame_options):
    """Return the (topic, spec) pairs of `tick`. Tick 0 includes the extrinsics and the goal."""
    frame = create_frame(tick, **frame_options)
    return (inputs.build_latched_messages(frame) if tick == 0 else []) + inputs.build_sensor_messages(frame, jpeg)


def write_bag(
    path,
    tick_count=12,
    edit=lambda tick, topic, spec: (topic, spec),
    lag_ns=0,
    add_messages=lambda tick: [],
    **message_options,
):
    """`edit` returns the (topic, spec) to write instead of each message, or a false value to omit it.

    `add_messages` returns further (topic, spec) pairs, which are written first in their tick.
    """
    with BagWriter(path) as bag:
        for tick in range(tick_count):
            for index, (topic, spec) in enumerate([*add_messages(tick), *build_messages(tick, **message_options)]):
                if edited := edit(tick, topic, spec):
                    bag.write_message(*edited, get_stamp_ns(tick) + lag_ns + index * 1000)
    return path


def replace_fields(spec, **fields):
    return spec._replace(fields=spec.fields | fields)


class ConstantSpeedGenerator(TrajectoryGenerator):
    """Generates one straight candidate at the current speed."""

    def generate_candidates(self, frame, world, navigation_target):
        poses = np.zeros((1, POSE_COUNT, 3))
        poses[..., X] = frame.state[SPEED] * POSE_INTERVAL_S * np.arange(1, POSE_COUNT + 1)
        debug_images = {"lidar": np.ones((4, 6, 3), np.uint8)}
        return CandidateSet(poses, vocabulary=np.array([[20.0, 0.0]]), debug_images=debug_images)


class FaultInjectingPlanner(PlannerWrapper):
    """Plans with `ConstantSpeedGenerator`, and returns `inject_fault(plan)` instead of each plan."""

    def __init__(self, settings=None, inject_fault=lambda plan: plan):
        planner = create_planner(settings or Settings(), ConstantSpeedGenerator())
        super().__init__(planner)
        self.warm_up = planner.warm_up
        self.inject_fault = inject_fault

    def compute_plan(self, frame):
        return self.inject_fault(super().compute_plan(frame))


def inject_nan(plan):
    return replace(plan, trajectory=replace(plan.trajectory, states=plan.trajectory.states * np.nan))


def inject_exception(plan):
    raise RuntimeError("injected exception")
