"""The other end of a validator node's topics: the clock, the sensors, the upstream planner and the controller."""

from dataclasses import replace

import numpy as np
import street
from ros_probe import find_status, import_interface
from upstream_messages import TYPE_BY_FORM, build_message, create_motion

from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.inputs.decoders.trajectory import TRAJECTORY_DECODERS
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.validator.supervisor import MESSAGE_TYPES

TICK_PERIOD_S = 0.3  # wall-clock time; the node's timeouts use /clock
WALL_DISTANCE_M = 17.0


def add_wall(points):
    """Return `points` (N, 3), axle frame, with a wall across the lane."""
    y, z = np.meshgrid(np.arange(-0.75, 0.75, 0.05), np.arange(0.3, 1.5, 0.1))
    return np.r_[points, np.c_[np.full(y.size, WALL_DISTANCE_M), y.ravel(), z.ravel()]].astype(np.float32)


class UpstreamPeer:
    """Each expectation publishes ticks until it is met, because messages can be lost during discovery."""

    def __init__(self, probe, form, input_topic, output_topic, qos=20, has_tf=True):
        self.probe, self.form, self.tick, self.sent = probe, form, 0, []
        self._has_tf = has_tf
        self.message_type = MESSAGE_TYPES[TYPE_BY_FORM[form]]
        for topic, spec in self._build_sensor_messages():
            probe.advertise(topic, spec.type)
        probe.advertise("trajectory", self.message_type, qos, input_topic)
        self.outputs = probe.subscribe(output_topic, self.message_type)
        self.diagnostics = probe.subscribe("/diagnostics", OUTPUT_TYPES["/diagnostics"])

    def publish_trajectory(self, **motion_options):
        from rclpy.serialization import deserialize_message

        motion = create_motion(street.EGO_SPEED_MPS, origin=street.create_frame(self.tick).state, **motion_options)
        spec = build_message(self.form, street.get_stamp_ns(self.tick), *motion)
        self.sent.append(deserialize_message(spec.to_cdr(), import_interface(self.message_type)))
        self.probe.publish("trajectory", spec)

    def publish_tick(self, has_trajectory=True, has_sensors=True, has_wall=False, **motion_options):
        self.tick += 1
        self.probe.publish_all(self._build_sensor_messages(has_wall)[: None if has_sensors else 1])
        if has_trajectory:
            self.publish_trajectory(**motion_options)

    def expect_forwarding(self, **tick_options):
        def is_forwarding():
            return find_status(self.diagnostics, "state").message == "driving" and self.outputs[-1] in self.sent

        self._repeat_ticks(is_forwarding, tick_options)

    def expect_stop(self, expected_text, **tick_options):
        def is_stopping():
            state = find_status(self.diagnostics, "state").message
            return state.startswith("stopping") and expected_text in state and self.outputs[-1] not in self.sent

        self._repeat_ticks(is_stopping, tick_options)
        message = self.outputs[-1]
        stop = TRAJECTORY_DECODERS[TYPE_BY_FORM[self.form]](message, read_stamp_ns(message.header.stamp))
        assert np.array_equal(*stop.positions[-2:]) if stop.speeds is None else stop.speeds[-1] == 0

    def _repeat_ticks(self, condition, tick_options):
        self.outputs.clear()
        self.probe.repeat_until(
            lambda _: self.publish_tick(**tick_options), lambda: self.outputs and condition(), TICK_PERIOD_S
        )

    def _build_sensor_messages(self, has_wall=False):
        """Return the clock first, then the extrinsics, the odometry and the cloud."""
        frame = replace(street.create_frame(self.tick), cameras={})
        frame = replace(frame, points=add_wall(frame.points)) if has_wall else frame
        clock = "/clock", inputs.build_clock(frame.stamp_ns)
        extrinsics = inputs.build_latched_messages(frame)[:1] if self._has_tf else []
        return [clock, *extrinsics, *inputs.build_sensor_messages(frame)]
