"""The follower's command formats, one class per value of `follower.output`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from goalflow_ros.config import Settings
from goalflow_ros.control.pedal_controller import PedalController
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.inputs.decoders.odometry import OdometrySample
from goalflow_ros.inputs.decoders.primitives import pose_to_matrix, read_pose
from goalflow_ros.messages.commands import (
    build_stamped_ackermann,
    build_unstamped_ackermann,
    build_vehicle_control,
    build_velocity_command,
)
from goalflow_ros.messages.message_builder import MessageSpec


class FollowerOutput(ABC):
    """Converts control commands into the messages of one vehicle interface."""

    brakes_on_disengage = False  # True if the receiver would keep applying the last command

    def on_odometry(self, message: Any, sample: OdometrySample, settings: Settings) -> None:  # noqa: B027
        """Called with each accepted Odometry message and its decoded `sample`."""

    def on_odometry_lost(self) -> None:  # noqa: B027
        """Called before each command that is computed without valid odometry."""

    @abstractmethod
    def build_message(
        self, command: ControlCommand, speed_mps: float, stamp_ns: int, frame_id: str, settings: Settings
    ) -> MessageSpec:
        """Return the message for `command`, given the current speed and the base frame."""


class AckermannOutput(FollowerOutput):
    """AckermannDriveStamped, with the acceleration as a signed value or as a magnitude."""

    def __init__(self, is_signed: bool) -> None:
        self._is_signed = is_signed

    def build_message(
        self, command: ControlCommand, speed_mps: float, stamp_ns: int, frame_id: str, settings: Settings
    ) -> MessageSpec:
        return build_stamped_ackermann(stamp_ns, frame_id, command, speed_mps, self._is_signed)


class TwistOutput(FollowerOutput):
    """Twist or TwistStamped, for a mobile base that controls its own velocity."""

    brakes_on_disengage = True

    def __init__(self, is_stamped: bool) -> None:
        self._is_stamped = is_stamped

    def build_message(
        self, command: ControlCommand, speed_mps: float, stamp_ns: int, frame_id: str, settings: Settings
    ) -> MessageSpec:
        return build_velocity_command(stamp_ns, frame_id, command, settings.vehicle.wheelbase, self._is_stamped)


class CarlaAckermannOutput(FollowerOutput):
    """AckermannDrive, for `carla_ackermann_control`."""

    brakes_on_disengage = True

    def build_message(
        self, command: ControlCommand, speed_mps: float, stamp_ns: int, frame_id: str, settings: Settings
    ) -> MessageSpec:
        return build_unstamped_ackermann(command)


class CarlaPedalOutput(FollowerOutput):
    """CarlaEgoVehicleControl, computed by an adaptive pedal controller."""

    brakes_on_disengage = True

    def __init__(self) -> None:
        self._controller = PedalController()

    def on_odometry(self, message: Any, sample: OdometrySample, settings: Settings) -> None:
        pose = message.pose.pose
        slope = float(pose_to_matrix(read_pose(pose.position, pose.orientation, "the pose"))[2, 0])  # its sine
        self._controller.update_state(sample.stamp_ns, sample.state, slope, settings)

    def on_odometry_lost(self) -> None:
        self._controller.reset_motion()

    def build_message(
        self, command: ControlCommand, speed_mps: float, stamp_ns: int, frame_id: str, settings: Settings
    ) -> MessageSpec:
        return build_vehicle_control(stamp_ns, frame_id, self._controller.compute_pedal_command(command, settings))


OUTPUT_FACTORIES: dict[str, Callable[[], FollowerOutput]] = {
    "ackermann": partial(AckermannOutput, is_signed=True),
    "ackermann_magnitude": partial(AckermannOutput, is_signed=False),
    "carla": CarlaPedalOutput,
    "carla_ackermann": CarlaAckermannOutput,
    "twist": partial(TwistOutput, is_stamped=False),
    "twist_stamped": partial(TwistOutput, is_stamped=True),
}
