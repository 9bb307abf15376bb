import time
from typing import get_args

import numpy as np
import pytest
import street

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_SIZE, STATE_TIMES_S, YAW_RATE, X
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.messages import inputs, outputs
from goalflow_ros.messages.commands import COMMAND_OUTPUTS
from goalflow_ros.ros.follower_outputs import OUTPUT_FACTORIES

pytestmark = pytest.mark.ros
NODE_NAME, TRAJECTORY_TOPIC = "goalflow_follower", "goalflow_planner/trajectory"
BASE_FRAME = BaseFrameInfo("odom", "base_link", np.zeros(2), 0.0)


def start_follower(probe, **follower_settings):
    settings = Settings(follower=follower_settings) if follower_settings else Settings()
    return probe.launcher.start_node("goalflow_ros.ros.follower_node", settings)


def build_messages(stamp_ns, ego_state, planned_states):
    return {
        "/clock": inputs.build_clock(stamp_ns),
        "odom": inputs.build_odometry(stamp_ns, ego_state),
        TRAJECTORY_TOPIC: outputs.build_trajectory(Trajectory(stamp_ns, planned_states), BASE_FRAME),
    }


def build_accelerating_messages(tick):
    """Return the messages of a tick whose plan accelerates from 5 m/s at 1 m/s^2."""
    states, ego_state = np.zeros((len(STATE_TIMES_S), STATE_SIZE)), street.create_frame(tick).state
    states[:, X], states[:, SPEED] = 5 * STATE_TIMES_S + STATE_TIMES_S**2 / 2, 5 + STATE_TIMES_S
    states[:, ACCELERATION] = 1.0
    return build_messages(street.get_stamp_ns(tick), ego_state, to_parent_frame(states, ego_state))


def connect_inputs(probe, messages):
    for topic, spec in messages.items():
        probe.advertise(topic, spec.type)
    probe.wait_for_subscribers()
    probe.flush_node(NODE_NAME)


def publish_and_wait(probe, messages, condition):
    """Publish `messages` once. Repeat /clock until `condition()` holds, because its subscription is best effort."""
    probe.publish_all(messages.items())
    probe.flush_node(NODE_NAME)
    probe.repeat_until(lambda _: probe.publish("/clock", messages["/clock"]), condition)


def test_every_output_setting_has_topic_and_factory():
    allowed_values = get_args(type(Settings().follower).model_fields["output"].annotation)
    assert set(allowed_values) == COMMAND_OUTPUTS.keys() == OUTPUT_FACTORIES.keys()


def test_follower_logs_type_mismatch(probe):
    probe.advertise("odom", "geometry_msgs/msg/PoseStamped")
    probe.subscribe(*COMMAND_OUTPUTS["twist_stamped"])
    follower = start_follower(probe, output="twist")
    expected_message = "/odom is geometry_msgs/msg/PoseStamped, not nav_msgs/msg/Odometry"
    probe.wait_until(lambda: expected_message in follower.log_path.read_text())
    expected_message = "probe expects geometry_msgs/msg/TwistStamped on /cmd_vel, but follower.output is 'twist'"
    probe.wait_until(lambda: expected_message in follower.log_path.read_text())


def test_follower_commands_only_when_engaged_and_brakes_on_stale_input_and_shutdown(probe):
    def has_acceleration(expected):
        if not commands:
            return False
        drive = commands[-1].drive
        has_expected_direction = np.sign(drive.speed - street.EGO_SPEED_MPS) == np.sign(expected)
        return has_expected_direction and drive.acceleration == pytest.approx(expected, abs=0.1)

    follower = start_follower(probe)
    commands = probe.subscribe(*COMMAND_OUTPUTS["ackermann"])
    connect_inputs(probe, build_accelerating_messages(0))
    observation_end_time = time.monotonic() + 0.25  # ten periods of the follower's watchdog timer
    publish_and_wait(probe, build_accelerating_messages(0), lambda: time.monotonic() > observation_end_time)
    assert not commands

    probe.set_engaged(True)
    steps = [(None, 1), (TRAJECTORY_TOPIC, -4), (None, 1), ("odom", -4), (None, 1)]
    for index, (omitted_topic, acceleration) in enumerate(steps, 1):
        messages = build_accelerating_messages(10 * index)
        messages.pop(omitted_topic, None)
        publish_and_wait(probe, messages, lambda expected=acceleration: has_acceleration(expected))
    assert follower.stop() == 0
    probe.wait_until(lambda: has_acceleration(-4))


def test_twist_output_is_silent_until_engaged_limits_speed_and_stops(probe):
    settings = Settings(follower={"output": "twist_stamped"}, vehicle={"max_speed": 5.1})
    follower = probe.launcher.start_node("goalflow_ros.ros.follower_node", settings)
    commands = probe.subscribe(*COMMAND_OUTPUTS["twist_stamped"])
    connect_inputs(probe, build_accelerating_messages(0))
    observation_end_time = time.monotonic() + 0.25
    publish_and_wait(probe, build_accelerating_messages(0), lambda: time.monotonic() > observation_end_time)
    assert not commands

    probe.set_engaged(True)
    for index, omitted_topic in enumerate([None, TRAJECTORY_TOPIC, None, "odom", None], 1):
        messages = build_accelerating_messages(10 * index)
        messages.pop(omitted_topic, None)
        speed = 0.0 if omitted_topic else 5.1
        publish_and_wait(probe, messages, lambda expected=speed: commands and commands[-1].twist.linear.x == expected)
    probe.set_engaged(False)
    probe.wait_until(lambda: commands[-1].twist.linear.x == 0)
    assert follower.stop() == 0


def start_lockstep_follower(probe, output):
    """Return an engaged follower that has sent a command, its commands, and a tick that accelerates to the left."""
    pytest.importorskip("carla_msgs")
    follower = start_follower(probe, output=output, lockstep=True)
    states, ego_state = np.zeros((len(STATE_TIMES_S), STATE_SIZE)), np.zeros(STATE_SIZE)
    states[:, X], states[:, SPEED], states[:, YAW_RATE] = 6 * STATE_TIMES_S, 6.0, 0.3
    ego_state[SPEED] = 5.0
    messages = build_messages(10**9, ego_state, states)
    commands = probe.subscribe(*COMMAND_OUTPUTS[output])
    connect_inputs(probe, messages)
    probe.set_engaged(True)
    probe.wait_until(lambda: commands)
    return follower, commands, messages


@pytest.mark.carla
def test_pedal_output_brakes_before_first_plan_and_on_shutdown(probe):
    follower, commands, messages = start_lockstep_follower(probe, "carla")
    assert (commands[0].throttle, commands[0].brake) == (0, 1)
    publish_and_wait(probe, messages, lambda: commands[-1].throttle > 0)
    assert commands[-1].steer < 0
    assert follower.stop() == 0
    probe.wait_until(lambda: commands[-1].throttle == 0 and commands[-1].brake > 0.4)


@pytest.mark.carla
def test_carla_ackermann_output_brakes_on_disengage(probe):
    _, commands, messages = start_lockstep_follower(probe, "carla_ackermann")
    publish_and_wait(probe, messages, lambda: commands[-1].speed == 6)
    assert commands[-1].steering_angle > 0
    probe.set_engaged(False)
    probe.wait_until(lambda: commands[-1].speed == 0 and commands[-1].acceleration < 0)
