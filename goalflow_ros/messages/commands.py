"""Builders of the follower's command messages: for a vehicle, a mobile base, and CARLA."""

from goalflow_ros.common.state import STEP_S
from goalflow_ros.control.pedal_controller import PedalCommand
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.messages import primitives
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.vehicle.bicycle_model import compute_yaw_rate

# The topic and the message type for each value of `follower.output`.
COMMAND_OUTPUTS = {
    "ackermann": ("ackermann_cmd", "ackermann_msgs/msg/AckermannDriveStamped"),
    "ackermann_magnitude": ("ackermann_cmd", "ackermann_msgs/msg/AckermannDriveStamped"),
    "carla": ("vehicle_control_cmd", "carla_msgs/msg/CarlaEgoVehicleControl"),
    "carla_ackermann": ("ackermann_cmd", "ackermann_msgs/msg/AckermannDrive"),
    "twist": ("cmd_vel", "geometry_msgs/msg/Twist"),
    "twist_stamped": ("cmd_vel", "geometry_msgs/msg/TwistStamped"),
}
MIN_ACCELERATION_MPS2 = 0.001  # the message defines 0 as "as quickly as possible"


def build_stamped_ackermann(
    stamp_ns: int, frame_id: str, command: ControlCommand, speed: float, signed: bool
) -> MessageSpec:
    """Return an AckermannDriveStamped for a vehicle that currently moves at `speed` m/s.

    The message defines the acceleration as a magnitude, and takes its direction from the target speed. The target
    therefore differs from `speed` by at least one time step of `command.acceleration`. With `signed`, a deceleration
    is negative, for drivers that read the sign and would otherwise accelerate.
    """
    acceleration = max(abs(command.acceleration), MIN_ACCELERATION_MPS2)
    if command.acceleration > 0:
        target_speed = max(command.speed, speed + STEP_S * acceleration)
    else:
        target_speed = max(min(command.speed, speed - STEP_S * acceleration), 0.0)
        acceleration = -acceleration if signed else acceleration
    drive = {"steering_angle": command.steering, "speed": target_speed, "acceleration": acceleration}
    return MessageSpec(
        COMMAND_OUTPUTS["ackermann"][1], {"header": primitives.build_header(stamp_ns, frame_id), "drive": drive}
    )


def build_velocity_command(
    stamp_ns: int, frame_id: str, command: ControlCommand, wheelbase: float, stamped: bool
) -> MessageSpec:
    """Return a Twist or a TwistStamped with the target speed, and the yaw rate that the steering angle gives at it."""
    twist = primitives.build_twist(command.speed, 0.0, compute_yaw_rate(command.speed, command.steering, wheelbase))
    if not stamped:
        return MessageSpec(COMMAND_OUTPUTS["twist"][1], twist)
    return MessageSpec(
        COMMAND_OUTPUTS["twist_stamped"][1], {"header": primitives.build_header(stamp_ns, frame_id), "twist": twist}
    )


def build_vehicle_control(stamp_ns: int, frame_id: str, pedals: PedalCommand) -> MessageSpec:
    return MessageSpec(
        COMMAND_OUTPUTS["carla"][1], {"header": primitives.build_header(stamp_ns, frame_id), **vars(pedals)}
    )


def build_unstamped_ackermann(command: ControlCommand) -> MessageSpec:
    """Return an AckermannDrive with a signed acceleration, which CARLA's node expects despite the definition."""
    fields = {"steering_angle": command.steering, "speed": command.speed, "acceleration": command.acceleration}
    return MessageSpec(COMMAND_OUTPUTS["carla_ackermann"][1], fields)
