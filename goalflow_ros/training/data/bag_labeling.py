"""Training samples from a recorded bag. The label of a frame is the trajectory that the odometry shows after it."""

import hashlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.bags.playback import Playback, PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.baselines.expert.planner import ExpertPlan
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import FLOW_POSE_COUNT, POSE_INTERVAL_S, SPEED, Bytes, Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import Calibration, Frame
from goalflow_ros.geometry.polyline import Polyline, compute_arc_lengths
from goalflow_ros.geometry.transforms import advance_poses, to_local_frame
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.model.backend import Arrays
from goalflow_ros.model.camera_rig import RigSummary, summarize_rig
from goalflow_ros.model.compact.features import PANORAMA_SIZE
from goalflow_ros.model.panorama import PanoramaStitcher
from goalflow_ros.model.runtime import load_runtime
from goalflow_ros.planning.routing.lane_route import LaneRouteProvider
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.scene import World
from goalflow_ros.supervision.supervisor import CLOCK_TOLERANCE_NS
from goalflow_ros.training.data.dataset import create_sample, save_samples
from goalflow_ros.world import SensorFault
from goalflow_ros.world.builder import WorldBuilder

LABEL_TIMES_S: Final = np.arange(FLOW_POSE_COUNT) * POSE_INTERVAL_S
SAMPLE_INTERVAL_NS: Final = 400_000_000
MIN_POINT_SPACING_M: Final = 0.5  # the heading between closer positions is dominated by noise
PATH_EXTENSION_M: Final = 1.0  # at both ends of a label's path, so that a stationary vehicle has one too
REVERSING_SPEED_MPS: Final = -0.3  # a sample is dropped if its label reaches this speed


def get_bag_samples_path(data_directory: Path, bag: Path, topic_mappings: tuple[str, ...], settings: Settings) -> Path:
    """Return the cache file of `bag`. Its name hashes the bag's path and modification time, and the other arguments."""
    if not bag.exists():
        raise GoalflowError(f"there is no bag {bag}")
    identity = f"{bag.resolve()} {bag.stat().st_mtime_ns} {topic_mappings} {settings.model_dump_json()}"
    return data_directory / f"bag_{hashlib.sha256(identity.encode()).hexdigest()[:16]}.npz"


def collect_bag_samples(bag: Path, data_directory: Path, topic_mappings: tuple[str, ...], settings: Settings) -> None:
    """Label the frames of `bag`, and save them at `get_bag_samples_path`."""
    labeler = OdometryLabeler(settings)
    with open_bag(bag) as reader:
        for frame in iterate_frames(Playback(reader, PlaybackOptions(maps=list(topic_mappings)), settings), settings):
            labeler.add_frame(frame)
    if not labeler.samples:
        raise GoalflowError(
            f"{bag} has no {LABEL_TIMES_S[-1]} s of unbroken forward driving; `goalflow replay` shows its faults"
        )
    samples_path = get_bag_samples_path(data_directory, bag, topic_mappings, settings)
    samples_path.with_suffix(".json").write_text(summarize_rig(labeler.calibrations).model_dump_json())
    save_samples(samples_path, labeler.samples)


def load_bag_rig(samples_path: Path) -> RigSummary:
    """Return the cameras of the bag whose samples are in `samples_path`."""
    return RigSummary.model_validate_json(samples_path.with_suffix(".json").read_bytes())


def iterate_frames(playback: Playback, settings: Settings) -> Iterator[Frame]:
    """Yield the frames that `goalflow replay` would plan on, and skip those that cannot be decoded or routed."""
    synchronizer, route_planner, clock_ns = InputSynchronizer(settings), RoutePlanner(), 0
    synchronizer.set_source_topics(playback.topic_mapping)
    for event in playback.iterate_events():
        if event.now_ns < clock_ns - CLOCK_TOLERANCE_NS:
            synchronizer.reset()
        clock_ns = event.now_ns
        synchronizer.wait_for_map()
        if frame := _take_frame(synchronizer, route_planner, clock_ns, settings):
            yield frame
        if event.topic:
            synchronizer.receive_message(event.topic, event.message, clock_ns)


class _PendingSample(NamedTuple):
    frame: Frame
    world: World
    panorama: Bytes


class OdometryLabeler:
    """Buffers each sampled frame until the odometry covers its label. Without a route, it uses the detected lane."""

    def __init__(self, settings: Settings) -> None:
        self.samples: list[Arrays] = []
        self.calibrations: dict[str, Calibration] = {}  # of the latest frame
        self._settings = settings
        self._world_builder = WorldBuilder(settings)
        self._panorama_stitcher = PanoramaStitcher(*PANORAMA_SIZE)
        model = load_runtime(settings.model_copy(update={"device": "cpu"}))
        self._lane_route_provider = LaneRouteProvider(model.frontend.create_lane_detector(model.backend))
        self._rng = np.random.default_rng(0)
        self._last_stamp_ns = 0
        self._start_session()

    def _start_session(self) -> None:
        self._session_id = self._world_builder.session_id
        self._pending: deque[_PendingSample] = deque()
        self._odometry: deque[tuple[int, Floats]] = deque()  # stamps and states since the oldest pending sample
        self._next_sample_ns = 0

    def add_frame(self, frame: Frame) -> None:
        """Record the state of `frame`, and append each pending sample whose label is now complete to `samples`."""
        if frame.stamp_ns - self._last_stamp_ns > 2 * self._settings.inputs.timeout * 1e9:
            self._world_builder.reset()  # as the supervisor does after such a gap
        self._last_stamp_ns = frame.stamp_ns
        try:
            world = self._world_builder.update(frame)
        except SensorFault:
            return
        if self._world_builder.session_id != self._session_id:  # a label must not span a gap or an odometry jump
            self._start_session()
        frame, world = self._lane_route_provider.compute_route(frame, world, self._session_id, self._settings)
        self.calibrations = {name: camera.calibration for name, camera in frame.cameras.items()}
        self._odometry.append((frame.stamp_ns, frame.state))
        if frame.stamp_ns >= self._next_sample_ns:
            if self._next_sample_ns:  # the tracker has no velocities yet in a session's first frames
                self._pending.append(_PendingSample(frame, world, self._panorama_stitcher(frame.cameras)))
            self._next_sample_ns = frame.stamp_ns + SAMPLE_INTERVAL_NS
        while self._pending and frame.stamp_ns >= self._pending[0].frame.stamp_ns + LABEL_TIMES_S[-1] * 1e9:
            self._label_sample(*self._pending.popleft())

    def _label_sample(self, frame: Frame, world: World, panorama: Bytes) -> None:
        while self._odometry[0][0] < frame.stamp_ns:
            self._odometry.popleft()
        times_s = np.array([stamp_ns - frame.stamp_ns for stamp_ns, _ in self._odometry]) * 1e-9
        states = to_local_frame(np.array([state for _, state in self._odometry]), frame.state)
        if states[:, SPEED].min() > REVERSING_SPEED_MPS:
            label = _create_label(times_s, states)
            self.samples.append(create_sample(frame, world, panorama, label, False, self._settings, self._rng))


def _take_frame(
    synchronizer: InputSynchronizer, route_planner: RoutePlanner, now_ns: int, settings: Settings
) -> Frame | None:
    snapshot = None
    try:
        snapshot = synchronizer.take_snapshot(now_ns)
        if snapshot:
            return route_planner.route_frame(snapshot.decode_frame(), snapshot.map_input, settings)
    except InvalidMessageError as error:
        if snapshot:
            synchronizer.record_error(error)
    except GoalflowError:  # such as a goal that the map has no route to
        pass
    return None


def _create_label(times_s: Floats, states: Floats) -> ExpertPlan:
    """Return the path of `states` (K, 11), axle frame, and its arc lengths at LABEL_TIMES_S."""
    arc_lengths = compute_arc_lengths(states)
    _, indices = np.unique(arc_lengths // MIN_POINT_SPACING_M, return_index=True)
    start_pose, end_pose = advance_poses(states[0], -PATH_EXTENSION_M), advance_poses(states[-1], PATH_EXTENSION_M)
    path = Polyline(np.vstack([start_pose, states[indices, :3], end_pose]))
    return ExpertPlan(path, PATH_EXTENSION_M + np.interp(LABEL_TIMES_S, times_s, arc_lengths))
