"""The validator node's inputs: the planner's sensors without cameras, goal and map, and the upstream trajectory."""

from typing import Any, Final

from goalflow_ros.common.state import Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.map import MapSettings
from goalflow_ros.inputs.decoders.primitives import get_frame_id, read_stamp_ns
from goalflow_ros.inputs.decoders.trajectory import TRAJECTORY_DECODERS, UpstreamTrajectory
from goalflow_ros.inputs.errors import InputError, InputErrorType, InvalidMessageError
from goalflow_ros.inputs.health import InputHealth
from goalflow_ros.inputs.latched_inputs import LatchedInputs, LatchedMessage
from goalflow_ros.inputs.message_buffer import NO_MESSAGE_ERROR, NS_PER_S
from goalflow_ros.inputs.message_types import get_accepted_types
from goalflow_ros.inputs.synchronizer import EGO_STATE_TOPICS, InputSynchronizer
from goalflow_ros.inputs.topics import GRID_UPDATE_TOPIC, get_cloud_topics

TRAJECTORY_TOPIC: Final = "trajectory"
OPTIONAL_TOPICS: Final = (*EGO_STATE_TOPICS, "objects", "drivable_area", GRID_UPDATE_TOPIC)


def get_sensor_types(settings: Settings) -> dict[str, tuple[str, ...]]:
    """Return the accepted message types of each input other than TRAJECTORY_TOPIC."""
    topics = {"odom", *get_cloud_topics(settings.inputs), "/tf", "/tf_static", *OPTIONAL_TOPICS}
    accepted_types = get_accepted_types(settings.inputs, "autoware_" if settings.autoware.enabled else "")
    return {topic: types for topic, types in accepted_types.items() if topic in topics}


class ValidatorInputs(InputSynchronizer):
    """An error of the trajectory does not block snapshots, so that perception continues and the stop is validated."""

    def __init__(self, settings: Settings) -> None:
        settings = _remove_map(settings)
        super().__init__(settings)
        self.trajectory_message: Any = None  # the latest, as it was received
        self.is_untimed_path = settings.validator.message_type == "path"  # of the latest that could be decoded
        self._trajectory_input = _TrajectoryInput(settings, self._frame_resolver)
        self._sensor_topics = get_sensor_types(settings).keys()
        self._received_count = self._rejected_count = 0

    def update_settings(self, settings: Settings) -> None:
        super().update_settings(_remove_map(settings))
        self._trajectory_input.update_settings(settings, self._frame_resolver)

    def receive_message(self, topic: str, message: Any, now_ns: int) -> None:
        if topic != TRAJECTORY_TOPIC:
            super().receive_message(topic, message, now_ns)
            return
        self.trajectory_message = message
        self._trajectory_input.receive_message(topic, message, now_ns)
        self._received_count += 1
        if (trajectory := self._trajectory_input.get_content(topic)) is None:
            self._rejected_count += 1
        else:
            self.is_untimed_path = trajectory.times_s is None and trajectory.speeds is None

    def get_health(self, now_ns: int) -> list[InputHealth]:
        """Return the health of the sensor inputs."""
        return [entry for entry in super().get_health(now_ns) if entry.topic in self._sensor_topics]

    def get_trajectory_health(self, now_ns: int, timeout_s: float) -> InputHealth:
        """`timeout_s` is `validator.timeout`."""
        latched, odometry = self._trajectory_input.latest, self.latest_odometry
        if latched is None:
            return InputHealth(TRAJECTORY_TOPIC, NO_MESSAGE_ERROR)
        age_s, error = (now_ns - latched.stamp_ns) / NS_PER_S, latched.error
        if error is None and timeout_s and abs(now_ns - latched.arrival_ns) > timeout_s * NS_PER_S:
            error = InputError(InputErrorType.STALE, f"stale: no message within validator.timeout, {timeout_s} s")
        if error is None and timeout_s and age_s > timeout_s:
            error = InputError(InputErrorType.STALE, f"stale: its stamp is older than validator.timeout, {timeout_s} s")
        if error is None and odometry and latched.frame_id:
            error = self._frame_resolver.check_frame(latched.frame_id, odometry)
        return InputHealth(
            TRAJECTORY_TOPIC,
            error,
            age_s=age_s,
            received_count=self._received_count,
            rejected_count=self._rejected_count,
        )

    def transform_trajectory(self, stamp_ns: int) -> UpstreamTrajectory:
        """Return the healthy trajectory in the odometry frame at `stamp_ns`. Raises `InvalidMessageError`."""
        transform = self._trajectory_input.lookup_transform(TRAJECTORY_TOPIC, self.odometry_buffer, stamp_ns)
        trajectory: UpstreamTrajectory = self._trajectory_input.get_content(TRAJECTORY_TOPIC)
        return trajectory.apply_transform(transform)

    def lookup_trajectory_frame(self, stamp_ns: int) -> tuple[str, Floats] | None:
        """Return the latest trajectory's frame id and its transform (4, 4) to the odometry frame, if both are known."""
        latched, odometry, resolver = self._trajectory_input.latest, self.latest_odometry, self._frame_resolver
        if not (latched and latched.frame_id and odometry) or resolver.check_frame(latched.frame_id, odometry):
            return None
        try:
            return latched.frame_id, resolver.lookup_odometry_transform(latched.frame_id, odometry, stamp_ns)
        except InvalidMessageError:
            return None


class _TrajectoryInput(LatchedInputs):
    """Stores the latest trajectory, and transforms it like any other latched input."""

    @property
    def latest(self) -> LatchedMessage | None:
        return self._messages.get(TRAJECTORY_TOPIC)

    def receive_message(self, topic: str, message: Any, now_ns: int) -> None:
        latched = LatchedMessage(get_frame_id(message), read_stamp_ns(message.header.stamp) or now_ns, now_ns)
        self._messages[topic] = latched
        try:
            latched.content = TRAJECTORY_DECODERS[self._settings.validator.message_type](message, latched.stamp_ns)
        except InvalidMessageError as error:
            latched.error = error.input_error


def _remove_map(settings: Settings) -> Settings:
    """Return `settings` without `map.file`, which a parameter file may set for the planner."""
    return settings.model_copy(update={"map": MapSettings()})
