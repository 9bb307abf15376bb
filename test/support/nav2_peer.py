"""The test's side of a Nav2 system: the robot, the costmap, a mock planner server and an action client."""

import math

import numpy as np
from mobile_base import slice_path
from ros_probe import STARTUP_TIMEOUT_S, find_status, import_interface

from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.messages import inputs
from goalflow_ros.messages.commands import COMMAND_OUTPUTS
from goalflow_ros.messages.outputs import OUTPUT_TYPES

COSTMAP_TOPIC, COSTMAP_PERIOD_TICKS = "global_costmap/costmap", 10
MAX_TICK_COUNT = 300
GOAL_RETRY_PERIOD_S = 20.0
TICK_TIMEOUT_S = 5.0  # wall-clock time


def to_ros_message(spec):
    from rclpy.serialization import deserialize_message

    return deserialize_message(spec.to_cdr(), import_interface(spec.type))


class Nav2Peer:
    """Steps `robot` in lockstep with the planner. `cloud_topic` is the LiDAR's topic after remapping."""

    def __init__(self, probe, robot, output="twist", cloud_topic="points"):
        from rclpy.action import ActionClient, ActionServer

        from goalflow_ros.ros.qos import LATCHED_QOS

        self.probe, self.robot = probe, robot
        self.has_path, self.path_request_count = True, 0
        self._navigate_class = import_interface("nav2_msgs/action/NavigateToPose")
        self._path_class = import_interface("nav2_msgs/action/ComputePathToPose")
        self._client = ActionClient(probe.node, self._navigate_class, "navigate_to_pose")
        self._server = ActionServer(probe.node, self._path_class, "compute_path_to_pose", self._compute_path)
        self.commands = probe.subscribe(*COMMAND_OUTPUTS[output])
        self._trajectories = probe.subscribe("goalflow_planner/trajectory", OUTPUT_TYPES["~/trajectory"])
        self.diagnostics = probe.subscribe("/diagnostics", OUTPUT_TYPES["/diagnostics"])
        probe.advertise("plan", "nav_msgs/msg/Path")
        probe.advertise("goal_pose", "geometry_msgs/msg/PoseStamped")
        for topic, spec in [robot.build_static_transforms(), (COSTMAP_TOPIC, robot.build_rolling_costmap())]:
            probe.advertise(topic, spec.type, LATCHED_QOS)
            probe.publish(topic, spec)
        for topic, spec in self._build_tick_messages():
            probe.advertise(topic, spec.type, ros_name=cloud_topic if topic == "points" else topic)

    def wait_for_planner(self):
        """Publish the inputs of the resting robot until the planner lacks only a goal."""

        def publish_next_tick(_):
            self.robot.apply_twist(0.0, 0.0)
            self.probe.publish_all(self._build_tick_messages())

        def is_waiting_for_goal():
            has_costmap = find_status(self.diagnostics, "input drivable_area").name
            return (
                has_costmap and find_status(self.diagnostics, "state").message == "waiting: goal_pose: no message yet"
            )

        self.probe.wait_until(self._client.server_is_ready, STARTUP_TIMEOUT_S)
        self.probe.wait_for_subscribers()
        self.probe.repeat_until(publish_next_tick, is_waiting_for_goal)

    def close(self):
        self._client.destroy()
        self._server.destroy()

    def get_twist(self):
        return getattr(self.commands[-1], "twist", self.commands[-1])

    def build_goal(self, offset):
        """Return the PoseStamped at `offset` (2,) m from the robot, along the axes of the odometry frame."""
        return inputs.build_goal(self.robot.stamp_ns, self.robot.state[:2] + offset)

    def send_goal(self, goal, on_feedback=None):
        """Return the goal handle. The request is retried, because a server drops its response to a new client."""
        request, futures = self._navigate_class.Goal(pose=to_ros_message(goal)), []
        self.probe.repeat_until(
            lambda _: futures.append(self._client.send_goal_async(request, on_feedback)),
            lambda: futures[-1].done(),
            GOAL_RETRY_PERIOD_S,
        )
        return futures[-1].result()

    def wait_for_result(self, future):
        self.probe.wait_until(future.done)
        return future.result()

    def drive_until(self, condition, max_tick_count=MAX_TICK_COUNT):
        for _ in range(max_tick_count):
            if condition():
                return
            self.run_tick()
        assert condition(), f"not met after {max_tick_count} ticks: {find_status(self.diagnostics, 'state').message}"

    def run_tick(self):
        """Apply the last command for one tick, and wait until the follower has received that tick's trajectory.

        A tick gets no trajectory if its cloud is consumed before its clock arrives, and the goal then changes.
        Repeating its messages would not help, so another tick follows after TICK_TIMEOUT_S.
        """

        def publish_next_tick(_):
            twist = self.get_twist() if self.commands else None
            self.robot.apply_twist(*((twist.linear.x, twist.angular.z) if twist else (0.0, 0.0)))
            if self.robot.tick % COSTMAP_PERIOD_TICKS == 0:
                self.probe.publish(COSTMAP_TOPIC, self.robot.build_rolling_costmap())
            self.probe.publish_all(self._build_tick_messages())

        def has_new_trajectory():
            return any(read_stamp_ns(message.header.stamp) > start_ns for message in self._trajectories[start_count:])

        start_ns, start_count = self.robot.stamp_ns, len(self._trajectories)
        self.probe.repeat_until(publish_next_tick, has_new_trajectory, TICK_TIMEOUT_S)
        self.probe.flush_node("goalflow_follower")

    def _build_tick_messages(self):
        return [("/clock", inputs.build_clock(self.robot.stamp_ns)), *self.robot.build_sensor_messages()]

    def _compute_path(self, goal_handle):
        """Respond with a straight path from the robot's position, and publish it on `plan`, as Nav2 does."""
        self.path_request_count += 1
        result, position, goal = self._path_class.Result(), self.robot.state[:2], goal_handle.request.goal.pose.position
        if not self.has_path:
            goal_handle.abort()
            return result
        line = Polyline(np.array([position, [goal.x, goal.y]]))
        points = line.interpolate_poses(np.linspace(0, line.length, math.ceil(line.length / 0.05) + 1))[:, :2]
        path = inputs.build_route(self.robot.stamp_ns, slice_path(points, position))
        self.probe.publish("plan", path)
        result.path = to_ros_message(path)
        goal_handle.succeed()
        return result
